import type { Metric } from 'prom-client';
import { present } from '../assert.ts';
import type { Histogram, MetricName, Metrics, Sample } from '../metrics.ts';

/** A sample as prom-client takes it. Histograms name each of theirs. */
type NamedSample = Sample & { metricName?: string };

interface Family extends MetricName {
  type: 'counter' | 'gauge' | 'histogram';
  read: () => number | Iterable<NamedSample>;
}

class BucketCounts implements Histogram {
  /** One for each bound, and one for what is above them all. */
  private readonly counts: Float64Array;
  private sum = 0;

  constructor(private readonly bounds: readonly number[]) {
    this.counts = new Float64Array(bounds.length + 1);
  }

  observe(value: number): void {
    const { bounds } = this;
    let bucket = 0;
    while (bucket < bounds.length && value > bounds[bucket]!) bucket++;
    this.counts[bucket]!++;
    this.sum += value;
  }

  *samples(name: string): Iterable<NamedSample> {
    let total = 0;
    for (const [bucket, count] of this.counts.entries()) {
      total += count;
      yield { metricName: `${name}_bucket`, labels: { le: String(this.bounds[bucket] ?? '+Inf') }, value: total };
    }
    yield { metricName: `${name}_sum`, value: this.sum };
    yield { metricName: `${name}_count`, value: total };
  }
}

/** Keeps plain numbers. prom-client is loaded at the first scrape, and only formats them. */
export class NodeMetrics implements Metrics {
  private readonly families = new Map<string, Family>();

  counter(metric: MetricName, read: () => number | Iterable<Sample>): void {
    this.families.set(metric.name, { ...metric, type: 'counter', read });
  }

  gauge(metric: MetricName, read: () => number | Iterable<Sample>): void {
    this.families.set(metric.name, { ...metric, type: 'gauge', read });
  }

  histogram(metric: MetricName, bounds: readonly number[]): Histogram {
    const counts = new BucketCounts(bounds);
    this.families.set(metric.name, { ...metric, type: 'histogram', read: () => counts.samples(metric.name) });
    return counts;
  }

  value(name: string): number {
    const reading = present(this.families.get(name), `the metric ${name}`).read();
    return typeof reading === 'number' ? reading : [...reading].reduce((sum, { value }) => sum + value, 0);
  }

  /** Every metric, in Prometheus's text format. */
  async scrape(): Promise<{ contentType: string; body: string }> {
    const { Registry } = await import('prom-client');
    const registry = new Registry();
    for (const { read, ...family } of this.families.values()) {
      const reading = read();
      const values = typeof reading === 'number' ? [{ value: reading }] : [...reading];
      // The registry asks a metric only for its name and for `get`.
      registry.registerMetric({ name: family.name, get: () => ({ ...family, values }) } as unknown as Metric);
    }
    return { contentType: registry.contentType, body: await registry.metrics() };
  }
}

/** Adds the figures of this process, counted from its start. */
export function addProcessMetrics(metrics: Metrics): void {
  metrics.counter({ name: 'process_cpu_seconds_total', help: 'User and system CPU time.' }, () => {
    const { user, system } = process.cpuUsage();
    return (user + system) / 1e6;
  });
  metrics.gauge({ name: 'process_resident_memory_bytes', help: 'Resident memory.' }, () => process.memoryUsage.rss());
  metrics.gauge(
    { name: 'process_start_time_seconds', help: 'When the process started, since the epoch.' },
    () => performance.timeOrigin / 1000,
  );
  metrics.gauge(
    { name: 'nodejs_heap_size_used_bytes', help: 'JavaScript heap in use.' },
    () => process.memoryUsage().heapUsed,
  );
  metrics.counter(
    { name: 'weir_event_loop_busy_seconds_total', help: 'Time that the event loop spent working.' },
    () => performance.eventLoopUtilization().active / 1000,
  );
}
