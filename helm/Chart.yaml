apiVersion: v2
name: weir
description: A message broker for streams and queues whose data lives in S3-compatible storage
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: '>=1.27.0-0'
