{{- $labels := include "weir.labels" (list . "broker") -}}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "weir.serviceAccount" . | quote }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{- toYaml .Values.serviceAccount.annotations | nindent 4 }}
{{- end }}
{{- if .Values.zones.discover }}
{{- $role := printf "%s-%s-zone" .Release.Namespace (include "weir.name" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels: {{- $labels | nindent 4 }}
rules:
  - { apiGroups: [''], resources: [nodes], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels: {{- $labels | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }} }
subjects:
  - { kind: ServiceAccount, name: {{ include "weir.serviceAccount" . | quote }}, namespace: {{ .Release.Namespace | quote }} }
{{- end }}
