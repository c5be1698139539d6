#!/usr/bin/env bash
# A queue's whole life with nothing but grpcurl, which learns the API from the broker by reflection.
set -euo pipefail
server=${1:-127.0.0.1:9095}

call() {
  echo "--- $1" >&2
  grpcurl -plaintext -d "$2" "$server" "$1"
}

grpcurl -plaintext "$server" list
grpcurl -plaintext "$server" describe weir.v1.QueueService.Receive
call grpc.health.v1.Health/Check '{}'

call weir.v1.TopicService/CreateTopic '{"name": "tour"}'
call weir.v1.SubscriptionService/CreateSubscription '{"name": "tour-jobs", "topic": "tour"}'

# JSON carries bytes in base64.
call weir.v1.PublishService/Publish "{\"topic\": \"tour\", \"records\": [{\"value\": \"$(printf hello | base64)\"}]}"

received=$(call weir.v1.QueueService/Receive '{"subscription": "tour-jobs", "wait_ms": 30000}')
echo "$received"
lease=$(sed -n 's/.*"lease": \(".*"\).*/\1/p' <<<"$received")
call weir.v1.QueueService/Settle \
  "{\"subscription\": \"tour-jobs\", \"settlements\": [{\"lease\": $lease, \"action\": \"SETTLE_ACTION_ACK\"}]}"
call weir.v1.SubscriptionService/GetSubscriptionStats '{"name": "tour-jobs"}'

# The job is finished, and the log still has the record.
call weir.v1.StreamService/Read '{"topic": "tour"}'
