{{- $name := include "weir.name" . -}}
{{- $labels := merge (include "weir.labels" (list . "broker") | fromYaml) .Values.monitoring.labels | toYaml -}}
{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  # The headless Service, which also lists brokers that are not ready. The job is named weir.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "weir.selector" (list . "brokers") | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.monitoring.interval | quote }}
      {{- with .Values.tls.existingSecret }}
      scheme: https
      tlsConfig:
        serverName: {{ $name }}.{{ include "weir.domain" $ }}
        ca: { secret: { name: {{ quote . }}, key: ca.crt } }
      {{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels:
    {{- $labels | nindent 4 }}
    grafana_dashboard: '1'
data:
  weir.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
