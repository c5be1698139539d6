{{- $name := include "weir.name" . -}}
{{- $broker := list . "broker" -}}
{{- $v := .Values -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "weir.labels" $broker | nindent 4 }}
  annotations: {{- toYaml $v.service.annotations | nindent 4 }}
spec:
  type: {{ $v.service.type }}
  selector: {{- include "weir.selector" $broker | nindent 4 }}
  ports:
    - { name: kafka, port: 9092, targetPort: kafka }
    - { name: grpc, port: 9095, targetPort: grpc, appProtocol: {{ ternary "kubernetes.io/h2c" "https" (empty $v.tls.existingSecret) }} }
    - { name: http, port: 9090, targetPort: http }
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-brokers
  labels: {{- include "weir.labels" (list . "brokers") | nindent 4 }}
spec:
  clusterIP: None
  # Peers and clients must find a broker while it starts and while it drains.
  publishNotReadyAddresses: true
  selector: {{- include "weir.selector" $broker | nindent 4 }}
  ports:
    - { name: kafka, port: 9092, targetPort: kafka }
    - { name: grpc, port: 9095, targetPort: grpc }
    - { name: http, port: 9090, targetPort: http }
    - { name: peer, port: 9096, targetPort: peer }
{{- if $v.external.enabled }}
{{- range until (int (ternary $v.autoscaling.maxReplicas $v.replicas $v.autoscaling.enabled)) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-external-{{ . }}
  labels: {{- include "weir.labels" (list $ "external") | nindent 4 }}
  annotations: {{- toJson $v.external.annotations | replace "{n}" (toString .) | nindent 4 }}
spec:
  type: {{ $v.external.type }}
  externalTrafficPolicy: {{ ternary "Cluster" "Local" (and (eq $v.external.type "NodePort") (ne $v.external.host "")) }}
  publishNotReadyAddresses: true
  selector:
    {{- include "weir.selector" $broker | nindent 4 }}
    statefulset.kubernetes.io/pod-name: {{ $name }}-{{ . }}
  ports:
    - name: kafka
      port: {{ $v.external.port }}
      targetPort: external
      {{- if eq $v.external.type "NodePort" }}
      nodePort: {{ add $v.external.firstNodePort . }}
      {{- end }}
{{- end }}
{{- end }}
