{{- $v := .Values -}}
{{- if not (or $v.bucket.url $v.minio.enabled) -}}
{{- fail "set bucket.url to s3://NAME, or minio.enabled=true for a trial" -}}
{{- end -}}
{{- if and $v.minio.enabled (or $v.bucket.endpoint $v.bucket.existingSecret) -}}
{{- fail "minio.enabled brings its own endpoint and credentials; unset it, or bucket.endpoint and bucket.existingSecret" -}}
{{- end -}}
{{- if eq $v.etcd.bundled (not (empty $v.etcd.external.urls)) -}}
{{- fail "set either etcd.bundled=true, or etcd.bundled=false and etcd.external.urls" -}}
{{- end -}}
{{- if lt (include "weir.mebibytes" $v.wal.volumeSize | atoi) (add (mul 3 (include "weir.mebibytes" $v.wal.size)) 2048) -}}
{{- fail "wal.volumeSize must be at least three times wal.size, plus 2Gi: it also holds copies of other brokers' WALs" -}}
{{- end -}}
{{- if gt (int $v.autoscaling.minReplicas) (int $v.autoscaling.maxReplicas) -}}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" -}}
{{- end -}}
{{- if and $v.external.enabled (eq $v.external.type "LoadBalancer") (not (contains "{n}" $v.external.host)) -}}
{{- fail "external.type=LoadBalancer needs external.host with {n} for the broker's number, such as weir-{n}.example.com" -}}
{{- end -}}
{{- if eq $v.auth.allowAnonymous (not (empty $v.auth.adminSecret)) -}}
{{- fail "set either auth.adminSecret to a Secret with the key password, or auth.allowAnonymous=true on a network that you trust" -}}
{{- end -}}
{{- $oauth := $v.auth.oauth -}}
{{- if and (or $oauth.jwksUrl $oauth.issuer $oauth.audience) (not (and $oauth.jwksUrl $oauth.issuer $oauth.audience $v.auth.adminSecret)) -}}
{{- fail "auth.oauth needs jwksUrl, issuer and audience, and auth.adminSecret" -}}
{{- end -}}
{{- if and (eq $v.tls.clientAuth "required") (not $v.tls.existingSecret) -}}
{{- fail "tls.clientAuth=required needs tls.existingSecret" -}}
{{- end -}}
