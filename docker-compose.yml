# A trial cluster: MinIO, etcd and three brokers. `docker compose up --build --wait` starts it.
# Kafka clients on the host use 127.0.0.1:9092, and those in this network weir-1:9092. The console is at http://127.0.0.1:9090.
name: weir

x-broker: &broker
  build: .
  restart: unless-stopped
  stop_grace_period: 35s
  depends_on:
    minio: { condition: service_healthy }
    etcd: { condition: service_healthy }

x-settings: &settings
  WEIR_BUCKET: s3://weir
  WEIR_S3_ENDPOINT: http://minio:9000
  WEIR_ETCD: http://etcd:2379
  WEIR_CLUSTER_SECRET: ${WEIR_CLUSTER_SECRET:-trial-cluster-secret}
  # The ports are published on the host's loopback only.
  WEIR_ALLOW_ANONYMOUS: 'true'
  WEIR_KAFKA: 0.0.0.0:9092
  WEIR_GRPC: 0.0.0.0:9095
  WEIR_HTTP: 0.0.0.0:9090
  WEIR_PEER: 0.0.0.0:9096
  AWS_ACCESS_KEY_ID: weir-trial
  AWS_SECRET_ACCESS_KEY: &minio-password ${MINIO_PASSWORD:-trial-minio-secret}
  AWS_REGION: us-east-1

services:
  minio:
    image: ${MINIO_IMAGE:-quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z}
    entrypoint: [minio, server, /data, --address, '0.0.0.0:9000']
    restart: unless-stopped
    environment:
      MINIO_ROOT_USER: weir-trial
      MINIO_ROOT_PASSWORD: *minio-password
      MINIO_UPDATE: 'off'
      MINIO_BROWSER: 'off'
    volumes: [minio:/data]
    healthcheck: { test: [CMD, mc, ready, local], interval: 2s, retries: 30 }

  etcd:
    image: ${ETCD_IMAGE:-quay.io/coreos/etcd:v3.5.21}
    entrypoint:
      - etcd
      - --name=etcd
      - --data-dir=/var/lib/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --listen-peer-urls=http://0.0.0.0:2380
      - --initial-advertise-peer-urls=http://etcd:2380
      - --initial-cluster=etcd=http://etcd:2380
      - --auto-compaction-retention=10m
    restart: unless-stopped
    volumes: [etcd:/var/lib/etcd]
    healthcheck: { test: [CMD, etcdctl, endpoint, health], interval: 2s, retries: 30 }

  weir-1:
    <<: *broker
    environment:
      <<: *settings
      WEIR_NODE_ID: 1
      WEIR_ZONE: a
      WEIR_ADVERTISE_HOST: weir-1
      WEIR_KAFKA_LISTENERS: host=0.0.0.0:9094?advertise=127.0.0.1:9092
    ports: ['127.0.0.1:9092:9094', '127.0.0.1:9095:9095', '127.0.0.1:9090:9090']
    volumes: [weir-1:/var/lib/weir]

  weir-2:
    <<: *broker
    environment:
      <<: *settings
      WEIR_NODE_ID: 2
      WEIR_ZONE: b
      WEIR_ADVERTISE_HOST: weir-2
      WEIR_KAFKA_LISTENERS: host=0.0.0.0:9094?advertise=127.0.0.1:9192
    ports: ['127.0.0.1:9192:9094', '127.0.0.1:9195:9095', '127.0.0.1:9190:9090']
    volumes: [weir-2:/var/lib/weir]

  weir-3:
    <<: *broker
    environment:
      <<: *settings
      WEIR_NODE_ID: 3
      WEIR_ZONE: c
      WEIR_ADVERTISE_HOST: weir-3
      WEIR_KAFKA_LISTENERS: host=0.0.0.0:9094?advertise=127.0.0.1:9292
    ports: ['127.0.0.1:9292:9094', '127.0.0.1:9295:9095', '127.0.0.1:9290:9090']
    volumes: [weir-3:/var/lib/weir]

volumes:
  minio:
  etcd:
  weir-1:
  weir-2:
  weir-3:
