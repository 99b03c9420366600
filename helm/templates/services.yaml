{{- $tls := not (empty .Values.tls.secretName) -}}
apiVersion: v1
kind: Service
metadata: {{- include "subgate.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "subgate.selector" (list . "gateway") | nindent 4 }}
  ports:
    - name: grpc
      port: {{ .Values.service.grpcPort }}
      targetPort: grpc
      appProtocol: {{ .Values.service.grpcAppProtocol | default (ternary "tls" "grpc" $tls) | quote }}
    - name: http
      port: {{ .Values.service.httpPort }}
      targetPort: http
      appProtocol: {{ ternary "https" "http" $tls }}
---
# A separate Service, so that a LoadBalancer does not expose the metrics.
apiVersion: v1
kind: Service
metadata: {{- include "subgate.metadata" (list . "-admin" (dict "app.kubernetes.io/component" "admin")) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "subgate.selector" (list . "gateway") | nindent 4 }}
  ports:
    - {name: admin, port: 9464, targetPort: admin, appProtocol: http}
