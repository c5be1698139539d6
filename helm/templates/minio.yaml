{{- if .Values.minio.enabled }}
{{- $name := printf "%s-minio" (include "weir.name" .) }}
{{- $minio := list . "minio" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "weir.labels" $minio | nindent 4 }}
data:
  AWS_ACCESS_KEY_ID: {{ b64enc "weir" }}
  AWS_SECRET_ACCESS_KEY: {{ include "weir.generated" (list . $name "AWS_SECRET_ACCESS_KEY") }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "weir.labels" $minio | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: 1
  selector:
    matchLabels: {{- include "weir.selector" $minio | nindent 6 }}
  template:
    metadata:
      labels: {{- include "weir.labels" $minio | nindent 8 }}
    spec:
      {{- include "weir.pod" . | nindent 6 }}
      containers:
        - name: minio
          image: {{ .Values.minio.image | quote }}
          {{- include "weir.containerSecurity" . | nindent 10 }}
          command: [minio, server, /data/objects, --address, '0.0.0.0:9000']
          env:
            {{- include "weir.fromSecret" (list "MINIO_ROOT_USER" $name "AWS_ACCESS_KEY_ID") | nindent 12 }}
            {{- include "weir.fromSecret" (list "MINIO_ROOT_PASSWORD" $name "AWS_SECRET_ACCESS_KEY") | nindent 12 }}
            - { name: HOME, value: /data }
            - { name: MINIO_UPDATE, value: 'off' }
            - { name: MINIO_BROWSER, value: 'off' }
          resources: {{- toYaml .Values.minio.resources | nindent 12 }}
          ports:
            - { name: s3, containerPort: 9000 }
          readinessProbe:
            httpGet: { path: /minio/health/cluster, port: s3 }
            periodSeconds: 5
          volumeMounts:
            - { name: data, mountPath: /data }
  {{- include "weir.claim" .Values.minio | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "weir.labels" $minio | nindent 4 }}
spec:
  selector: {{- include "weir.selector" $minio | nindent 4 }}
  ports:
    - { name: s3, port: 9000 }
{{- end }}
