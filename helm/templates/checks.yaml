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
