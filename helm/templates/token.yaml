{{- if not .Values.auth.existingSecret }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (include "subgate.tokenSecret" .) }}
apiVersion: v1
kind: Secret
metadata: {{- include "subgate.metadata" (list . "-token") | nindent 2 }}
  annotations:
    # Retained on uninstall, like the volume, because clients still use the token.
    helm.sh/resource-policy: keep
data:
  token: {{ dig "data" "token" "" $installed | default (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
