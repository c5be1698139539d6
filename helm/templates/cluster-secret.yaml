{{- if not .Values.clusterSecret.existingSecret }}
{{- $name := printf "%s-cluster" (include "weir.name" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "weir.labels" (list . "broker") | nindent 4 }}
data:
  cluster-secret: {{ include "weir.generated" (list . $name "cluster-secret") }}
{{- end }}
