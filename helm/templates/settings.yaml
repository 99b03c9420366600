{{- include "subgate.check" . -}}
{{- if and (include "subgate.onNats" .) (lookup "apps/v1" "StatefulSet" .Release.Namespace (include "subgate.fullname" .)) }}
  {{- if (lookup "apps/v1" "StatefulSet" .Release.Namespace (include "subgate.fullname" .)).spec.replicas }}
    {{- fail "this release keeps its messages on a volume, which gateways on NATS do not read. Stop the publishers, let consumers run until `subgate durable list` shows no backlog, upgrade with replicaCount=0, and then set nats.url" }}
  {{- end }}
{{- end -}}
# A Secret, because a followed URL and its headers may contain credentials.
apiVersion: v1
kind: Secret
metadata: {{- include "subgate.metadata" (list . "-settings") | nindent 2 }}
stringData:
  settings.yaml: |
    {{- include "subgate.settings" . | nindent 4 }}
