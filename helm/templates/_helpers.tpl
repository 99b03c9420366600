{{/* At most 52 characters, as a StatefulSet adds 11 to its name in a label. */}}
{{- define "subgate.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-subgate" .Release.Name) (contains "subgate" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "subgate.labels" -}}
app.kubernetes.io/name: subgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "subgate.selector" -}}
app.kubernetes.io/name: subgate
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The fields of `metadata`. Takes (list $ SUFFIX) or (list $ SUFFIX LABELS). */}}
{{- define "subgate.metadata" -}}
{{- $ := first . -}}
name: {{ include "subgate.fullname" $ }}{{ index . 1 }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- merge (include "subgate.labels" $ | fromYaml) (index (append . dict) 2) | toYaml | nindent 2 }}
{{- end }}

{{/* Not empty if the gateways run on NATS. */}}
{{- define "subgate.onNats" }}{{ if or .Values.nats.url .Values.nats.urlSecretName }}true{{ end }}{{ end }}

{{- define "subgate.replicas" -}}
{{- if kindIs "invalid" .Values.replicaCount }}{{ if include "subgate.onNats" . }}2{{ else }}1{{ end }}
{{- else }}{{ int .Values.replicaCount }}{{ end }}
{{- end }}

{{- define "subgate.host" -}}
{{ include "subgate.fullname" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "subgate.tokenSecret" -}}
{{ .Values.auth.existingSecret | default (printf "%s-token" (include "subgate.fullname" .)) }}
{{- end }}

{{- define "subgate.publicUrl" -}}
{{- if .Values.publicUrl -}}
{{ .Values.publicUrl | trimSuffix "/" }}
{{- else if .Values.ingress.enabled -}}
http{{ if .Values.ingress.tlsSecretName }}s{{ end }}://{{ .Values.ingress.host }}
{{- else if .Values.httpRoute.enabled -}}
https://{{ .Values.httpRoute.host }}
{{- else -}}
http{{ if .Values.tls.secretName }}s{{ end }}://{{ include "subgate.host" . }}:{{ .Values.service.httpPort }}
{{- end }}
{{- end }}

{{- define "subgate.hubPaths" }}/hub /topics /callbacks{{ end }}

{{/* Pod fields shared by the gateway and the Helm test. */}}
{{- define "subgate.podSpec" -}}
serviceAccountName: {{ include "subgate.fullname" . }}
automountServiceAccountToken: false
# Kubernetes would set SUBGATE_* variables for the Services, in the prefix that settings use.
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $.Values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* Container fields shared by the gateway and the Helm test. */}}
{{- define "subgate.container" -}}
{{- with .Values.image -}}
image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
{{- end }}
