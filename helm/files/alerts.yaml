# Prometheus rules for brokers scraped as the job "weir". docs/monitoring.md says what to do about each.
# Figures of a whole cluster are taken by namespace, so that clusters in different namespaces do not mix.
groups:
  - name: weir-brokers
    rules:
      - alert: WeirBrokerDown
        expr: up{job="weir"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: 'Broker {{ $labels.instance }} does not answer.'
      - alert: WeirNoBrokers
        expr: absent(up{job="weir"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No broker answers.
      - alert: WeirPartitionsUnavailable
        expr: max by (namespace) (weir_unavailable_partitions{job="weir"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $value }} partitions have no live owner.'
      - alert: WeirMirrorDown
        expr: weir_mirror_up{job="weir"} == 0 and weir_brokers{job="weir"} > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'Broker {{ $labels.instance }} has no mirror, so its acks wait for the bucket.'
      - alert: WeirFlushStalled
        expr: weir_unflushed_age_seconds{job="weir"} > 60
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: 'Writes at {{ $labels.instance }} have waited {{ $value | humanizeDuration }} for the bucket.'
      - alert: WeirWalFilling
        expr: weir_wal_used_bytes{job="weir"} / weir_wal_size_bytes{job="weir"} > 0.7
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: 'The WAL of {{ $labels.instance }} is {{ $value | humanizePercentage }} full.'
      - alert: WeirWritesHeld
        expr: weir_wal_held_writes{job="weir"} > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'Producers at {{ $labels.instance }} wait for room in the WAL.'
      - alert: WeirBucketFailing
        expr: >-
          sum without (operation) (rate(weir_bucket_failures_total{job="weir"}[5m]))
          / sum without (operation) (rate(weir_bucket_requests_total{job="weir"}[5m])) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $value | humanizePercentage }} of the requests from {{ $labels.instance }} to the bucket fail.'
      - alert: WeirSegmentsUnreadable
        expr: weir_segments{job="weir", state="unreadable"} > 0
        labels: { severity: critical }
        annotations:
          summary: 'Broker {{ $labels.instance }} found {{ $value }} damaged or missing segments.'
      - alert: WeirAcksSlow
        expr: histogram_quantile(0.99, rate(weir_ack_seconds_bucket{job="weir"}[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'The p99 of acks at {{ $labels.instance }} is {{ $value | humanizeDuration }}.'
      - alert: WeirBrokerBusy
        expr: rate(weir_event_loop_busy_seconds_total{job="weir"}[5m]) > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'Broker {{ $labels.instance }} is out of CPU.'

  - name: weir-readers
    rules:
      - alert: WeirGroupFallingBehind
        expr: >-
          min_over_time(max by (namespace, group) (weir_group_lag_records{job="weir"})[5m:1m])
          > max_over_time(max by (namespace, group) (weir_group_lag_records{job="weir"})[5m:1m] offset 10m) > 10000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'Group {{ $labels.group }} is {{ $value | humanize }} records behind, and losing ground.'
      - alert: WeirGroupNearRetention
        expr: >-
          min by (namespace, group) (weir_group_retention_headroom_seconds{job="weir"}) < 3600
          and max by (namespace, group) (deriv(weir_group_retention_headroom_seconds{job="weir"}[10m])) < -0.5
          or min by (namespace, group) (weir_group_retention_headroom_seconds{job="weir"}) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'In {{ $value | humanizeDuration }}, retention removes records that group {{ $labels.group }} has not read.'
      - alert: WeirQueueStale
        expr: >-
          max by (namespace, subscription) (weir_queue_oldest_age_seconds{job="weir"}) > 900
          and sum by (namespace, subscription) (min_over_time(weir_queue_ready_records{job="weir"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'Queue {{ $labels.subscription }} has a backlog, and a record that is {{ $value | humanizeDuration }} old.'
      # A queue's counts move between brokers with its partitions, so they are summed before they are compared.
      - alert: WeirDeadLetters
        expr: >-
          sum by (namespace, subscription) (weir_queue_dead_lettered_total{job="weir"})
          - max_over_time(sum by (namespace, subscription) (weir_queue_dead_lettered_total{job="weir"})[10m:1m] offset 10m) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: 'Queue {{ $labels.subscription }} gave up on {{ $value }} records.'
      - alert: WeirQueueLostRecords
        expr: >-
          sum by (namespace, subscription) (weir_queue_lost_total{job="weir"})
          - max_over_time(sum by (namespace, subscription) (weir_queue_lost_total{job="weir"})[10m:1m] offset 10m) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: '{{ $value }} records were removed before queue {{ $labels.subscription }} finished them.'
