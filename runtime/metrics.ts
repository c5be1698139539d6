export interface MetricName {
  /** Prometheus style: `weir_` first, base units last, `_total` on counters. */
  name: string;
  help: string;
}

/** Label values come from a bounded set. */
export type Labels = Readonly<Record<string, string>>;

export interface Sample {
  labels?: Labels;
  value: number;
}

export interface Histogram {
  observe(value: number): void;
}

/** Counters and gauges are read when scraped, so a hot path only adds to a number of its own. */
export interface Metrics {
  counter(metric: MetricName, read: () => number | Iterable<Sample>): void;
  gauge(metric: MetricName, read: () => number | Iterable<Sample>): void;
  histogram(metric: MetricName, bounds: readonly number[]): Histogram;
  /** A counter or a gauge as it is now, summed over its labels. */
  value(name: string): number;
}
