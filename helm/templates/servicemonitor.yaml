{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "subgate.metadata" (list . "" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  # Sets job="subgate", which the alert rules select.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "subgate.selector" (list . "admin") | nindent 6 }}
  endpoints:
    - {port: admin, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
