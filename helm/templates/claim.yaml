{{- if and .Values.persistence.enabled (not .Values.persistence.existingClaim) (not (include "subgate.onNats" .)) }}
# Separate from the StatefulSet's volumeClaimTemplates, whose size is immutable.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "subgate.metadata" (list . "") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.persistence.size | quote }}
{{- end }}
