/** Reads brokers' `/metrics`. */
import { refusal } from '#cli/settings/values';
import { messageOf } from '#runtime/errors';
import type { Target } from './target.ts';

const TIMEOUT_MS = 10_000;
const SAMPLE = /^(\w+)(\{.*\})? (\S+)$/gm;

/** The values of one metric, over all brokers. `label`, such as `zone="other"`, picks some of them. */
export type Reading = (name: string, label?: string) => number[];

export const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);

async function textAt(url: string): Promise<string> {
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) throw refusal(`status ${response.status}`);
    return await response.text();
  } catch (error) {
    throw refusal(`cannot read the metrics at ${url}: ${messageOf((error as Error).cause ?? error)}`);
  }
}

export async function readMetrics({ metricsUrls }: Target): Promise<Reading> {
  const samples = (await Promise.all(metricsUrls.map(textAt))).flatMap((text) => [...text.matchAll(SAMPLE)]);
  return (name, label = '') =>
    samples.flatMap(([, its, labels = '', value]) => (its === name && labels.includes(label) ? Number(value) : []));
}

/** How much counters have grown between two readings. */
export function growth(before: Reading, after: Reading): (name: string, label?: string) => number {
  return (name, label) => sum(after(name, label)) - sum(before(name, label));
}

/** For `drill.until`: whether all that was acknowledged before this call is in the bucket. */
export function flushedSinceNow(target: Target): () => Promise<boolean> {
  const sinceMs = performance.now();
  return async () => {
    const waitedSeconds = (performance.now() - sinceMs) / 1000;
    return (await readMetrics(target))('weir_unflushed_age_seconds').every((age) => age <= waitedSeconds);
  };
}
