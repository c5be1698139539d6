import type { Histogram, MetricName, Metrics, Sample } from '#runtime/metrics';

type Reading = () => number | Iterable<Sample>;

/** Metrics that a test can read back. */
export class RecordedMetrics implements Metrics {
  private readonly readings = new Map<string, Reading>();

  counter({ name }: MetricName, read: Reading): void {
    this.readings.set(name, read);
  }

  gauge(metric: MetricName, read: Reading): void {
    this.counter(metric, read);
  }

  histogram(metric: MetricName): Histogram {
    let count = 0;
    this.counter(metric, () => count);
    return { observe: () => void count++ };
  }

  /** The sum over all labels; for a histogram, the number of observations. */
  value(name: string): number {
    const reading = this.readings.get(name)?.();
    if (reading === undefined) throw new Error(`there is no metric ${name}`);
    return typeof reading === 'number' ? reading : [...reading].reduce((total, { value }) => total + value, 0);
  }
}
