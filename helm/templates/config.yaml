{{- $name := include "weir.name" . -}}
{{- $etcd := .Values.etcd.external -}}
{{- $s := dict "data-dir" "/var/lib/weir" "wal-size" .Values.wal.size "durability" .Values.durability -}}
{{- $s = merge $s (dict "kafka" "0.0.0.0:9092" "grpc" "0.0.0.0:9095" "http" "0.0.0.0:9090" "peer" "0.0.0.0:9096") -}}
{{- $_ := set $s "drain-timeout" (printf "%ds" (int .Values.drainSeconds)) -}}
{{- $_ := set $s "bucket" (.Values.bucket.url | default "s3://weir") -}}
{{- $_ := set $s "etcd-prefix" (printf "/weir/%s/%s" .Release.Namespace .Release.Name) -}}
{{- if .Values.minio.enabled -}}
{{- $_ := set $s "s3-endpoint" (printf "http://%s-minio.%s:9000" $name (include "weir.domain" .)) -}}
{{- else if .Values.bucket.endpoint -}}
{{- $_ := set $s "s3-endpoint" .Values.bucket.endpoint -}}
{{- end -}}
{{- $urls := $etcd.urls -}}
{{- range until (ternary 3 0 .Values.etcd.bundled) -}}
{{- $urls = append $urls (printf "http://%s:2379" (include "weir.etcdHost" (list $ (printf "%s-etcd-%d" $name .)))) -}}
{{- end -}}
{{- $_ := set $s "etcd" $urls -}}
{{- if $etcd.tlsSecret -}}
{{- $_ := set $s "etcd-ca" "/etc/weir/etcd/ca.crt" -}}
{{- if $etcd.clientCertificate -}}
{{- $s = merge $s (dict "etcd-cert" "/etc/weir/etcd/tls.crt" "etcd-key" "/etc/weir/etcd/tls.key") -}}
{{- end -}}
{{- end -}}
{{- if .Values.auth.adminSecret -}}
{{- $s = merge $s (dict "auth" true "admin-user" .Values.auth.adminUser) -}}
{{- with .Values.auth.administrators }}{{ $_ := set $s "administrators" . }}{{ end -}}
{{- else -}}
{{- $_ := set $s "allow-anonymous" true -}}
{{- end -}}
{{- $oauth := .Values.auth.oauth -}}
{{- if $oauth.jwksUrl -}}
{{- $s = merge $s (dict "oauth-jwks" $oauth.jwksUrl "oauth-issuer" $oauth.issuer) -}}
{{- $s = merge $s (dict "oauth-audience" $oauth.audience "oauth-user-claim" $oauth.userClaim) -}}
{{- end -}}
{{- if .Values.tls.existingSecret -}}
{{- $s = merge $s (dict "tls-cert" "/etc/weir/tls/tls.crt" "tls-key" "/etc/weir/tls/tls.key") -}}
{{- $s = merge $s (dict "tls-ca" "/etc/weir/tls/ca.crt" "tls-client-auth" .Values.tls.clientAuth) -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "weir.labels" (list . "broker") | nindent 4 }}
data:
  weir.yaml: | {{- mergeOverwrite $s .Values.settings | toYaml | nindent 4 }}
  {{- (.Files.Glob "files/{start.sh,zone.mjs}").AsConfig | nindent 2 }}
