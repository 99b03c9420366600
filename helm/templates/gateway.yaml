{{- $selector := include "subgate.selector" (list . "gateway") -}}
{{- $onNats := include "subgate.onNats" . -}}
apiVersion: apps/v1
{{- if $onNats }}
kind: Deployment
{{- else }}
# A StatefulSet starts a new pod only after the old one has released the data directory.
kind: StatefulSet
{{- end }}
metadata: {{- include "subgate.metadata" (list . "") | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ include "subgate.replicas" . }}
  {{- end }}
  {{- if $onNats }}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  {{- else }}
  serviceName: {{ include "subgate.fullname" . }}-admin
  # With the default policy, a pod that never becomes ready blocks the upgrade that would fix it.
  podManagementPolicy: Parallel
  {{- end }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (fromYaml $selector) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/settings" (include "subgate.restartChecksum" .)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "subgate.podSpec" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 10 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if and $onNats .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range .Values.topologySpreadConstraints }}
        - {{ set (deepCopy .) "labelSelector" (.labelSelector | default (dict "matchLabels" (fromYaml $selector))) | toJson }}
        {{- end }}
      {{- end }}
      containers:
        - name: subgate
          {{- include "subgate.container" . | nindent 10 }}
          args: [--config=/etc/subgate/settings.yaml]
          env:
            # For the CLI under `kubectl exec`.
            - {name: SUBGATE_SERVER, value: "unix:/run/subgate/grpc.sock"}
            - {name: SUBGATE_TOKEN_FILE, value: /etc/subgate/tokens/admin}
            {{- with .Values.nats.urlSecretName }}
            - name: SUBGATE_NATS_URL
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: url}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 9000}
            - {name: admin, containerPort: 9464}
          {{- range $probe, $path := dict "startupProbe" "/readyz" "readinessProbe" "/readyz" "livenessProbe" "/healthz" }}
          {{ $probe }}:
            httpGet: {path: {{ $path }}, port: admin}
            {{- with get $.Values $probe }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/subgate}
            - {name: settings, mountPath: /etc/subgate, readOnly: true}
            - {name: socket, mountPath: /run/subgate}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: data
          {{- if and .Values.persistence.enabled (not $onNats) }}
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default (include "subgate.fullname" .) | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: socket
          emptyDir: {}
        # Mounted without subPath, so that the kubelet propagates changes for the server to reload.
        - name: settings
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret:
                  name: {{ include "subgate.fullname" . }}-settings
              - secret:
                  name: {{ include "subgate.tokenSecret" . | quote }}
                  items: [{key: token, path: tokens/admin}]
              {{- range $identity := .Values.identities }}
              {{- with .token_secret }}
              - secret:
                  name: {{ quote .name }}
                  items: [{key: {{ .key | default "token" | quote }}, path: tokens/{{ $identity.name }}}]
              {{- end }}
              {{- end }}
              {{- with .Values.tls.secretName }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: tls.crt, path: tls/tls.crt}, {key: tls.key, path: tls/tls.key}]
              {{- end }}
              {{- with .Values.tls.clientCASecretName }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: ca.crt, path: tls/client-ca.crt}]
              {{- end }}
              {{- range $value, $keys := dict "credentialsSecretName" (list "user.creds") "caSecretName" (list "ca.crt") "tlsSecretName" (list "tls.crt" "tls.key") }}
              {{- with get $.Values.nats $value }}
              - secret:
                  name: {{ quote . }}
                  items:
                    {{- range $keys }}
                    - {key: {{ . }}, path: nats/{{ . }}}
                    {{- end }}
              {{- end }}
              {{- end }}
              {{- range $index, $bridge := .Values.bridges }}
              {{- with .password_secret }}
              - secret:
                  name: {{ quote .name }}
                  items: [{key: {{ .key | default "password" | quote }}, path: bridges/{{ $index }}/password}]
              {{- end }}
              {{- with .ca_secret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: ca.crt, path: bridges/{{ $index }}/ca.crt}]
              {{- end }}
              {{- with .tls_secret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: tls.crt, path: bridges/{{ $index }}/tls.crt}, {key: tls.key, path: bridges/{{ $index }}/tls.key}]
              {{- end }}
              {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
