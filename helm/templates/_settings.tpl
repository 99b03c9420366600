{{/* The server's settings file. */}}
{{- define "subgate.settings" -}}
{{- $host := .Values.listenHost }}
{{- $file := dict
      "grpc_listen" (list (printf "%s:50051" $host) "unix:/run/subgate/grpc.sock")
      "http_listen" (printf "%s:9000" $host)
      "admin_listen" (printf "%s:9464" $host)
      "public_url" (include "subgate.publicUrl" .)
      "data_dir" "/var/lib/subgate"
      "drain_time" (printf "%ds" (int .Values.drainSeconds))
      "allow_anonymous" .Values.auth.allowAnonymous }}

{{- if .Values.tls.secretName }}
  {{- $_ := set $file "tls_cert" "/etc/subgate/tls/tls.crt" }}
  {{- $_ := set $file "tls_key" "/etc/subgate/tls/tls.key" }}
{{- end }}
{{- if .Values.tls.clientCASecretName }}
  {{- $_ := set $file "tls_client_ca" "/etc/subgate/tls/client-ca.crt" }}
  {{- $_ := set $file "tls_client_auth" .Values.tls.clientAuth }}
{{- end }}

{{- with .Values.nats }}
  {{- with .url }}{{ $_ := set $file "nats_url" (splitList "," .) }}{{ end }}
  {{- if .credentialsSecretName }}{{ $_ := set $file "nats_credentials" "/etc/subgate/nats/user.creds" }}{{ end }}
  {{- if .caSecretName }}{{ $_ := set $file "nats_tls_ca" "/etc/subgate/nats/ca.crt" }}{{ end }}
  {{- if .tlsSecretName }}
    {{- $_ := set $file "nats_tls_cert" "/etc/subgate/nats/tls.crt" }}
    {{- $_ := set $file "nats_tls_key" "/etc/subgate/nats/tls.key" }}
  {{- end }}
{{- end }}

{{- $identities := list (dict "name" "admin" "token_file" "/etc/subgate/tokens/admin" "admin" true
      "publish" (list ">") "subscribe" (list ">" "$SUBGATE.>")) }}
{{- range .Values.identities }}
  {{- $identity := omit . "token_secret" }}
  {{- if .token_secret }}
    {{- $_ := set $identity "token_file" (printf "/etc/subgate/tokens/%s" .name) }}
  {{- end }}
  {{- $identities = append $identities $identity }}
{{- end }}
{{- $_ := set $file "identities" $identities }}

{{- $bridges := list }}
{{- range $index, $values := .Values.bridges }}
  {{- $bridge := omit . "password_secret" "ca_secret" "tls_secret" }}
  {{- $directory := printf "/etc/subgate/bridges/%d" $index }}
  {{- if .password_secret }}{{ $_ := set $bridge "password_file" (print $directory "/password") }}{{ end }}
  {{- if .ca_secret }}{{ $_ := set $bridge "tls_ca" (print $directory "/ca.crt") }}{{ end }}
  {{- if .tls_secret }}
    {{- $_ := set $bridge "tls_cert" (print $directory "/tls.crt") }}
    {{- $_ := set $bridge "tls_key" (print $directory "/tls.key") }}
  {{- end }}
  {{- $bridges = append $bridges $bridge }}
{{- end }}
{{- with $bridges }}{{ $_ := set $file "bridges" . }}{{ end }}

{{- with .Values.durables }}{{ $_ := set $file "durables" . }}{{ end }}
{{- with .Values.follow }}{{ $_ := set $file "follow" . }}{{ end }}
{{- merge $file .Values.settings | toYaml }}
{{- end }}

{{/* A hash of the settings that the server reads only at start-up. */}}
{{- define "subgate.restartChecksum" -}}
{{- $file := include "subgate.settings" . | fromYaml }}
{{- omit $file "identities" "durables" "allow_anonymous" "public_publish" "public_subscribe" | toYaml | sha256sum }}
{{- end }}

{{/* Validation that the schema cannot express, or cannot explain in its error. */}}
{{- define "subgate.check" -}}
{{- if not (include "subgate.onNats" .) }}
  {{- if or (gt (int .Values.replicaCount) 1) .Values.autoscaling.enabled }}
    {{- fail "more than one replica needs nats.url: without NATS each replica would be a broker of its own, and its subscribers would miss what is published to the others" }}
  {{- end }}
  {{- if or .Values.nats.credentialsSecretName .Values.nats.caSecretName .Values.nats.tlsSecretName }}
    {{- fail "the Secrets for NATS need nats.url or nats.urlSecretName" }}
  {{- end }}
{{- end }}
{{- if and .Values.nats.url .Values.nats.urlSecretName }}
  {{- fail "set nats.url or nats.urlSecretName, not both" }}
{{- end }}
{{- if gt (int .Values.autoscaling.minReplicas) (int .Values.autoscaling.maxReplicas) }}
  {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
{{- if and .Values.tls.clientCASecretName (not .Values.tls.secretName) }}
  {{- fail "tls.clientCASecretName needs tls.secretName" }}
{{- end }}
{{- $names := list "admin" }}
{{- range .Values.identities }}
  {{- if has .name $names }}
    {{- fail (printf "the identity %q is declared twice (the chart itself declares \"admin\")" .name) }}
  {{- end }}
  {{- $names = append $names .name }}
  {{- if not (or .token_secret .certificate) }}
    {{- fail (printf "the identity %q needs a token_secret or a certificate" .name) }}
  {{- end }}
  {{- if and .certificate (not $.Values.tls.clientCASecretName) }}
    {{- fail (printf "the identity %q has a certificate, which needs tls.clientCASecretName" .name) }}
  {{- end }}
{{- end }}
{{- $names = list }}
{{- range .Values.durables }}
  {{- if has .name $names }}{{ fail (printf "the durable %q is declared twice" .name) }}{{ end }}
  {{- $names = append $names .name }}
{{- end }}
{{- end }}
