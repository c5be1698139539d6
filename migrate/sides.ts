/** What every step of a migration works with. */
import { setTimeout as delay } from 'node:timers/promises';
import { printable } from '#cli/remote/output';
import { RpcError } from '#proto/connection';
import { isTransient } from '#runtime/errors';
import type { Source } from './kafka/source.ts';
import type { Target } from './target.ts';

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 1000;
const PATIENCE_MS = 30_000;

export interface Sides {
  readonly source: Source;
  readonly target: Target;
}

/** A line of progress. Results go to standard output instead. */
export function say(line: string): void {
  process.stderr.write(`${printable(line)}\n`);
}

export function isPassing(error: unknown): boolean {
  return error instanceof RpcError ? error.retriable : isTransient(error);
}

/** Repeats `work`, which must be harmless to repeat, through elections and restarts. */
export async function patiently<T>(work: () => Promise<T>): Promise<T> {
  let deadlineMs: number | undefined;
  for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
    try {
      return await work();
    } catch (error) {
      deadlineMs ??= performance.now() + PATIENCE_MS;
      if (!isPassing(error) || performance.now() > deadlineMs) throw error;
    }
    await delay(pauseMs);
  }
}

export function sum(numbers: readonly number[]): number {
  return numbers.reduce((total, number) => total + number, 0);
}

export function megabytes(sizeBytes: number): string {
  return `${(sizeBytes / 1e6).toLocaleString('en-US', { maximumFractionDigits: 1 })} MB`;
}
