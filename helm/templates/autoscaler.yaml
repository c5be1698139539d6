{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "weir.name" . }}
  labels: {{- include "weir.labels" (list . "broker") | nindent 4 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: StatefulSet, name: {{ include "weir.name" . }} }
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: {{ .Values.autoscaling.targetCpuPercent }} }
  behavior:
    # Balancing takes up to two minutes, and until then a new broker does not lower the others' load.
    scaleUp:
      stabilizationWindowSeconds: 120
    # One broker at a time, and only once the last has drained.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - { type: Pods, value: 1, periodSeconds: {{ min 1800 (add .Values.drainSeconds 120) }} }
{{- end }}
