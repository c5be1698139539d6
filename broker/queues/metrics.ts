/** Each broker tells of the partitions that it owns, so a subscription's figure is the sum over brokers. */
import type { Sample } from '#runtime/metrics';
import { total } from './front/stats.ts';
import { MAX_METRIC_SERIES } from './limits.ts';
import type { QueueOwner } from './owner/owner.ts';
import { statsOf } from './owner/report.ts';
import type { QueueCounts } from './types.ts';

const GAUGES = [
  ['ready', 'ready_records', 'Records that wait for a worker or behind their key.'],
  ['inFlight', 'in_flight_records', 'Records that are leased.'],
  ['delayed', 'delayed_records', 'Records that are scheduled, or wait for a retry.'],
] as const;

const COUNTERS = [
  ['delivered', 'delivered', 'Deliveries, retries included.'],
  ['acked', 'acked', 'Records acked.'],
  ['retried', 'retried', 'Failed attempts with another to follow.'],
  ['deadLettered', 'dead_lettered', 'Records given up on.'],
  ['expired', 'expired', 'Records that expired before their delivery.'],
  ['duplicates', 'duplicates', 'Records dropped for their dedup id.'],
  ['lost', 'lost', 'Records removed from the topic before they were finished.'],
] as const;

export function exposeQueueMetrics(owner: QueueOwner): void {
  const { context, memory } = owner.services;
  const { metrics } = context.runtime;
  const samples = (read: (counts: QueueCounts) => number) => (): Sample[] => {
    const series = new Map<string, QueueCounts[]>();
    for (const queue of owner.queues()) {
      const name = series.has(queue.row.name) || series.size < MAX_METRIC_SERIES ? queue.row.name : '(other)';
      if (!series.has(name)) series.set(name, []);
      series.get(name)?.push(statsOf(queue));
    }
    return Array.from(series, ([subscription, parts]) => ({ labels: { subscription }, value: read(total(parts)) }));
  };
  for (const [field, name, help] of GAUGES) {
    metrics.gauge(
      { name: `weir_queue_${name}`, help },
      samples((counts) => counts[field]),
    );
  }
  for (const [field, name, help] of COUNTERS) {
    metrics.counter(
      { name: `weir_queue_${name}_total`, help },
      samples((counts) => counts[field]),
    );
  }
  const age = {
    name: 'weir_queue_oldest_age_seconds',
    help: 'Age of the first unfinished record, once it has stood for a while.',
  };
  metrics.gauge(
    age,
    samples((counts) => counts.oldestAgeMs / 1000),
  );
  metrics.gauge(
    { name: 'weir_queue_memory_bytes', help: 'Memory held by the state of subscriptions.' },
    () => memory.usedBytes,
  );
  metrics.gauge(
    { name: 'weir_queue_parked_records', help: 'Scheduled records whose times are kept only in the log.' },
    () => memory.parkedRecords,
  );
}
