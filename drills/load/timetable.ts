/** When each record of a writer is due. Latency counts from then, so a writer that is held up hides nothing. */
import { setTimeout as delay } from 'node:timers/promises';

const TICK_MS = 10;

export class Timetable {
  /** By sequence number: how long after it was due a record was acknowledged, and was read or worked on. */
  readonly latenciesMs = { ack: [] as number[], delivery: [] as number[] };
  private readonly perTick: number;

  constructor(
    private readonly clock: { nowMs(): number },
    private readonly startMs: number,
    perSecond: number,
  ) {
    this.perTick = (perSecond * TICK_MS) / 1000;
  }

  dueMs(sequence: number): number {
    return this.startMs + Math.floor(sequence / this.perTick) * TICK_MS;
  }

  /** Waits until `sequence` is due, and returns how many records from it on are. */
  async due(sequence: number): Promise<number> {
    for (let leftMs; (leftMs = this.dueMs(sequence) - this.clock.nowMs()) > 0;) await delay(Math.ceil(leftMs));
    const ticks = Math.floor((this.clock.nowMs() - this.startMs) / TICK_MS) + 1;
    return Math.max(1, Math.ceil(ticks * this.perTick) - sequence);
  }

  /** The first time counts. */
  note(kind: keyof Timetable['latenciesMs'], sequence: number): void {
    const nowMs = this.clock.nowMs();
    if (nowMs >= this.dueMs(sequence)) this.latenciesMs[kind][sequence] ??= nowMs - this.dueMs(sequence);
  }

  /** Of the records that were due in `span`. */
  during(kind: keyof Timetable['latenciesMs'], { fromMs, toMs }: Span): number[] {
    const firstAt = (atMs: number): number =>
      Math.max(0, Math.ceil(Math.ceil((atMs - this.startMs) / TICK_MS) * this.perTick));
    return this.latenciesMs[kind].slice(firstAt(fromMs), firstAt(toMs)).filter((value) => value !== undefined);
  }
}

export interface Span {
  fromMs: number;
  toMs: number;
}

export const ALWAYS: Span = { fromMs: 0, toMs: Infinity };

/** NaN if there are no values. A share of 1 gives the largest. */
export function percentile(values: readonly number[], share: number): number {
  return Float64Array.from(values).sort()[Math.ceil(share * values.length) - 1] ?? NaN;
}

const MAX_POINTS = 400;
const SHORTEST_STEP_MS = 250;

/** Adds a point to a series for each step of `span`. */
export function plot(
  add: (value: number | null, atMs: number) => void,
  span: Span,
  valueOf: (step: Span) => number,
): void {
  const stepMs = Math.max(SHORTEST_STEP_MS, (span.toMs - span.fromMs) / MAX_POINTS);
  for (let { fromMs } = span; fromMs < span.toMs; fromMs += stepMs) {
    const value = valueOf({ fromMs, toMs: fromMs + stepMs });
    add(Number.isNaN(value) ? null : value, fromMs + stepMs / 2);
  }
}
