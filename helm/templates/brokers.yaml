{{- $name := include "weir.name" . -}}
{{- $broker := list . "broker" -}}
{{- $v := .Values -}}
{{- $scheme := include "weir.scheme" . | upper -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "weir.labels" $broker | nindent 4 }}
spec:
  serviceName: {{ $name }}-brokers
  {{- if $v.autoscaling.enabled }}
  # The autoscaler's present count. Without any, Kubernetes would go down to one broker.
  replicas: {{ dig "spec" "replicas" $v.autoscaling.minReplicas (lookup "apps/v1" "StatefulSet" .Release.Namespace $name) }}
  {{- else }}
  replicas: {{ $v.replicas }}
  {{- end }}
  # After a full outage a broker may need another's copy of its WAL, so none may wait for another to be ready.
  podManagementPolicy: Parallel
  # Time to find a mirror before the next broker of a rolling update stops.
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "weir.selector" $broker | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "weir.labels" $broker | fromYaml) $v.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
        {{- with $v.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "weir.pod" . | nindent 6 }}
      serviceAccountName: {{ include "weir.serviceAccount" . | quote }}
      # SIGTERM starts the drain.
      terminationGracePeriodSeconds: {{ add $v.drainSeconds 10 }}
      affinity: {{- toYaml $v.affinity | nindent 8 }}
      topologySpreadConstraints: {{- include "weir.spread" $broker | nindent 8 }}
      containers:
        - name: weir
          {{- include "weir.image" . | nindent 10 }}
          {{- include "weir.containerSecurity" . | nindent 10 }}
          command: [sh, /etc/weir/config/start.sh]
          resources: {{- toYaml $v.resources | nindent 12 }}
          ports:
            - { name: kafka, containerPort: 9092 }
            - { name: grpc, containerPort: 9095 }
            - { name: http, containerPort: 9090 }
            - { name: peer, containerPort: 9096 }
            {{- if $v.external.enabled }}
            - { name: external, containerPort: 9094 }
            {{- end }}
          env:
            {{- include "weir.fromField" (list "POD_NAME" "metadata.name") | nindent 12 }}
            - { name: WEIR_CONFIG, value: /etc/weir/config/weir.yaml }
            - { name: WEIR_ADVERTISE_HOST, value: '$(POD_NAME).{{ $name }}-brokers.{{ include "weir.domain" . }}' }
            {{- $secret := $v.clusterSecret.existingSecret | default (printf "%s-cluster" $name) }}
            {{- include "weir.fromSecret" (list "WEIR_CLUSTER_SECRET" $secret "cluster-secret") | nindent 12 }}
            {{- with $v.auth.adminSecret }}
            {{- include "weir.fromSecret" (list "WEIR_ADMIN_PASSWORD" . "password") | nindent 12 }}
            {{- end }}
            - { name: AWS_REGION, value: {{ $v.bucket.region | quote }} }
            {{- with ternary (printf "%s-minio" $name) $v.bucket.existingSecret $v.minio.enabled }}
            {{- include "weir.fromSecret" (list "AWS_ACCESS_KEY_ID" . "AWS_ACCESS_KEY_ID") | nindent 12 }}
            {{- include "weir.fromSecret" (list "AWS_SECRET_ACCESS_KEY" . "AWS_SECRET_ACCESS_KEY") | nindent 12 }}
            {{- end }}
            {{- with $v.etcd.external.authSecret }}
            {{- include "weir.fromSecret" (list "WEIR_ETCD_USER" . "username") | nindent 12 }}
            {{- include "weir.fromSecret" (list "WEIR_ETCD_PASSWORD" . "password") | nindent 12 }}
            {{- end }}
            {{- if $v.zones.discover }}
            {{- include "weir.fromField" (list "NODE_NAME" "spec.nodeName") | nindent 12 }}
            - { name: ZONE_LABEL, value: {{ $v.zones.label | quote }} }
            - { name: TOKEN_DIR, value: /etc/weir/token }
            {{- end }}
            {{- if $v.external.enabled }}
            {{- $isNodePort := eq $v.external.type "NodePort" }}
            - { name: EXTERNAL_LISTENER, value: '0.0.0.0:9094' }
            - { name: EXTERNAL_PORT, value: '{{ ternary $v.external.firstNodePort $v.external.port $isNodePort }}' }
            - { name: EXTERNAL_PORT_STEP, value: '{{ ternary 1 0 $isNodePort }}' }
            {{- with $v.external.host }}
            - { name: EXTERNAL_HOST, value: {{ quote . }} }
            {{- else }}
            {{- include "weir.fromField" (list "EXTERNAL_HOST" "status.hostIP") | nindent 12 }}
            {{- end }}
            {{- end }}
            {{- with $v.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          # /healthz answers from the first moment, also while a WAL is being recovered.
          startupProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
          volumeMounts:
            - { name: data, mountPath: /var/lib/weir }
            - { name: tmp, mountPath: /tmp }
            - { name: config, mountPath: /etc/weir/config, readOnly: true }
            {{- if $v.zones.discover }}
            - { name: token, mountPath: /etc/weir/token, readOnly: true }
            {{- end }}
            {{- if $v.etcd.external.tlsSecret }}
            - { name: etcd, mountPath: /etc/weir/etcd, readOnly: true }
            {{- end }}
            {{- if $v.tls.existingSecret }}
            - { name: tls, mountPath: /etc/weir/tls, readOnly: true }
            {{- end }}
            {{- with $v.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: config, configMap: { name: {{ $name }} } }
        {{- if eq $v.wal.volume "emptyDir" }}
        - { name: data, emptyDir: { sizeLimit: {{ $v.wal.volumeSize }} } }
        {{- end }}
        {{- if $v.zones.discover }}
        - name: token
          projected:
            sources:
              - serviceAccountToken: { path: token, expirationSeconds: 3600 }
              - configMap: { name: kube-root-ca.crt }
        {{- end }}
        {{- with $v.etcd.external.tlsSecret }}
        - { name: etcd, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- with $v.tls.existingSecret }}
        - { name: tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- with $v.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
  {{- if eq $v.wal.volume "persistent" }}
  {{- include "weir.claim" $v.wal | nindent 2 }}
  {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "weir.labels" $broker | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "weir.selector" $broker | nindent 6 }}
