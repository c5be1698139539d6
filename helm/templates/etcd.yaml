{{- if .Values.etcd.bundled }}
{{- $name := printf "%s-etcd" (include "weir.name" .) }}
{{- $etcd := list . "etcd" }}
{{- $self := include "weir.etcdHost" (list . "$(POD_NAME)") }}
{{- $members := list }}
{{- range until 3 }}
{{- $member := printf "%s-%d" $name . }}
{{- $members = append $members (printf "%s=http://%s:2380" $member (include "weir.etcdHost" (list $ $member))) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "weir.labels" $etcd | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "weir.selector" $etcd | nindent 6 }}
  template:
    metadata:
      labels: {{- include "weir.labels" $etcd | nindent 8 }}
    spec:
      {{- include "weir.pod" . | nindent 6 }}
      topologySpreadConstraints: {{- include "weir.spread" $etcd | nindent 8 }}
      containers:
        - name: etcd
          image: {{ .Values.etcd.image | quote }}
          {{- include "weir.containerSecurity" . | nindent 10 }}
          command:
            - etcd
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/etcd/data
            - --listen-client-urls=http://0.0.0.0:2379
            - --advertise-client-urls=http://{{ $self }}:2379
            - --listen-peer-urls=http://0.0.0.0:2380
            - --initial-advertise-peer-urls=http://{{ $self }}:2380
            - --initial-cluster={{ join "," $members }}
            - --auto-compaction-retention=10m
          env: {{- include "weir.fromField" (list "POD_NAME" "metadata.name") | nindent 12 }}
          resources: {{- toYaml .Values.etcd.resources | nindent 12 }}
          ports:
            - { name: client, containerPort: 2379 }
            - { name: peer, containerPort: 2380 }
          readinessProbe:
            httpGet: { path: /health, port: client }
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - { name: data, mountPath: /var/lib/etcd }
  {{- include "weir.claim" .Values.etcd | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "weir.labels" $etcd | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "weir.selector" $etcd | nindent 4 }}
  ports:
    - { name: client, port: 2379 }
    - { name: peer, port: 2380 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "weir.labels" $etcd | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "weir.selector" $etcd | nindent 6 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "weir.labels" $etcd | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "weir.selector" $etcd | nindent 6 }}
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "weir.selector" $etcd | nindent 14 }}
        - podSelector:
            matchLabels: {{- include "weir.selector" (list . "broker") | nindent 14 }}
{{- end }}
