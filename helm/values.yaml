image:
  # Build the Dockerfile, and push it where your nodes can pull it.
  repository: weir
  # The chart's appVersion by default.
  tag: ''
  pullPolicy: IfNotPresent
  pullSecrets: []

# Ignored while autoscaling is on.
replicas: 3

# A broker is one event loop: add brokers rather than cores.
resources:
  requests: { cpu: '1', memory: 1Gi }
  limits: { memory: 2Gi }

bucket:
  # s3://NAME[/PREFIX]. Required, unless minio.enabled.
  url: ''
  # For a store other than Amazon S3.
  endpoint: ''
  region: us-east-1
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Without one, the pod's own identity is used.
  existingSecret: ''

serviceAccount:
  create: true
  name: ''
  # For workload identity, such as eks.amazonaws.com/role-arn.
  annotations: {}

wal:
  # How much a broker may hold that is not yet in the bucket.
  size: 1Gi
  # persistent, or emptyDir. With emptyDir a deleted pod is a lost disk. That is safe one at a time, but if a broker and its
  # mirror go together without draining, the acknowledged writes of the last seconds are lost.
  volume: persistent
  # It also holds copies of peers' WALs and the metadata replica: allow three times wal.size, plus 2Gi.
  volumeSize: 8Gi
  storageClass: ''

durability: wal
# How long a stopping broker may take to hand over and flush.
drainSeconds: 50

# Further flags of `weir serve`, without their dashes, such as `flush-interval: 1s`.
settings: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

clusterSecret:
  # A Secret with the key cluster-secret. Without one, it is generated at install and kept through upgrades. Tools that
  # render the chart without reading the cluster (helm template, Argo CD) would generate a new one each time: give them one.
  existingSecret: ''

# Set adminSecret, or else allowAnonymous.
auth:
  # A Secret with the key password, for the first administrator. It turns authentication and ACLs on.
  adminSecret: ''
  adminUser: admin
  # More users that no ACL binds.
  administrators: []
  # Lets in anyone who can reach the brokers.
  allowAnonymous: false
  # Bearer tokens. Give all of the first three, or none.
  oauth:
    jwksUrl: ''
    issuer: ''
    audience: ''
    userClaim: sub

tls:
  # A Secret with tls.crt, tls.key and ca.crt, as cert-manager writes it. It turns TLS on for every listener, and brokers
  # take up its changes without a restart. The certificate serves as a server's and as a client's, and must name
  # FULLNAME.NAMESPACE.svc.cluster.local, *.FULLNAME-brokers.NAMESPACE.svc.cluster.local and any external hosts.
  # A client certificate that ca.crt vouches for logs in as its common name, so use an authority of Weir's own.
  existingSecret: ''
  # optional, or required: clients must show a certificate that ca.crt vouches for.
  clientAuth: optional

zones:
  # Reads the zone from the node's label, which needs a ClusterRole that may get nodes.
  discover: true
  label: topology.kubernetes.io/zone
  # ScheduleAnyway, or DoNotSchedule.
  whenUneven: ScheduleAnyway

clusterDomain: cluster.local

# Kafka clients outside the cluster. Each broker gets a Service of its own. gRPC clients need only the shared one.
external:
  enabled: false
  # NodePort: broker N is advertised at its node's address and firstNodePort + N.
  # LoadBalancer: at `host` and `port`.
  type: NodePort
  # Kubernetes hands out 30086 and above at random first, so a fixed port there may be taken.
  firstNodePort: 30010
  # {n} stands for the broker's number, here and in the annotations: weir-{n}.example.com.
  host: ''
  port: 9094
  annotations: {}

service:
  type: ClusterIP
  annotations: {}

autoscaling:
  enabled: false
  minReplicas: 3
  maxReplicas: 12
  targetCpuPercent: 60

etcd:
  # Three members, reachable only from the brokers where network policies are enforced.
  bundled: true
  image: quay.io/coreos/etcd:v3.5.21
  volumeSize: 4Gi
  storageClass: ''
  resources:
    requests: { cpu: 100m, memory: 256Mi }
  external:
    urls: []
    # A Secret with ca.crt, and with tls.crt and tls.key if clientCertificate is on.
    tlsSecret: ''
    clientCertificate: false
    # A Secret with username and password.
    authSecret: ''

# One MinIO on one volume, for trials only.
minio:
  enabled: false
  image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
  volumeSize: 20Gi
  storageClass: ''
  resources:
    requests: { cpu: 250m, memory: 512Mi }

# These need the Prometheus operator, and Grafana's dashboard sidecar.
monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  interval: 15s
  # By which your Prometheus selects the monitor and the rules.
  labels: {}

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ''

# For every pod of the chart. On OpenShift, set the ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  seccompProfile: { type: RuntimeDefault }
