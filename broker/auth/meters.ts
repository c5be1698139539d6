/**
 * Holds clients to their quotas, on this broker alone, as Kafka does. A transfer is never refused: it becomes a debt of
 * time, which the client's next transfer waits out.
 */
import type { QuotaEntity } from '#metadata/rows';
import type { Metadata } from '#metadata/types';
import { sleep } from '#runtime/clock';
import type { Runtime } from '#runtime/runtime';
import { MAX_METERS, MAX_NAME_BYTES } from './limits.ts';

export const QUOTA_KEYS = {
  produce: 'producer_byte_rate',
  fetch: 'consumer_byte_rate',
  cold: 'cold_read_byte_rate',
} as const;
export type Traffic = keyof typeof QUOTA_KEYS;
/** The quotas that a writer waits for, and a reader. */
export const WRITING: readonly Traffic[] = ['produce'];
export const READING: readonly Traffic[] = ['fetch', 'cold'];

/** So much of an unused allowance is kept. */
const BURST_MS = 1000;
/** Below clients' time-outs, which would have them send the same bytes again. */
const MAX_WAIT_MS = 10_000;
const MAX_DEBT_MS = 60_000;

/** A principal's name, and the name that its client gives itself. */
export interface Payer {
  readonly name: string;
  readonly clientId?: string;
}

export function quotaIdOf({ user, clientId }: QuotaEntity): string {
  return JSON.stringify({ user, clientId });
}

export class Meters {
  /** When each meter's bytes so far will have been paid for. The least recently used comes first. */
  private readonly paidAtMs = new Map<string, number>();
  private waitedMs = 0;

  constructor(
    private readonly runtime: Pick<Runtime, 'clock' | 'metrics'>,
    private readonly metadata: Pick<Metadata, 'view'>,
  ) {
    runtime.metrics.counter(
      { name: 'weir_throttled_seconds_total', help: 'Time that requests were held back by quotas.' },
      () => this.waitedMs / 1000,
    );
  }

  /** Whether there is any quota. Hot paths ask this first. */
  get isOn(): boolean {
    return this.metadata.view.quotas.size > 0;
  }

  /** In bytes a second. */
  rateOf(payer: Payer, traffic: Traffic): number {
    return this.find(payer, traffic)?.rate ?? Infinity;
  }

  /** Returns how long the client should now pause. */
  charge(payer: Payer, traffic: Traffic, sizeBytes: number): number {
    const meter = this.find(payer, traffic);
    if (!meter) return 0;
    const nowMs = this.runtime.clock.monotonicMs();
    const fromMs = Math.max(this.paidAtMs.get(meter.key) ?? -Infinity, nowMs - BURST_MS);
    const paidAtMs = Math.min(fromMs + (sizeBytes * 1000) / meter.rate, nowMs + MAX_DEBT_MS);
    this.paidAtMs.delete(meter.key);
    this.paidAtMs.set(meter.key, paidAtMs);
    if (this.paidAtMs.size > MAX_METERS) this.paidAtMs.delete(this.paidAtMs.keys().next().value!);
    return Math.min(Math.max(0, Math.ceil(paidAtMs - nowMs)), MAX_WAIT_MS);
  }

  /** Undefined if nothing is owed. The wait ends early, without an error, when `signal` aborts. */
  wait(payer: Payer, traffics: readonly Traffic[], signal: () => AbortSignal): Promise<void> | undefined {
    const owedMs = Math.max(...traffics.map((traffic) => this.charge(payer, traffic, 0)));
    if (owedMs === 0) return undefined;
    this.waitedMs += owedMs;
    return sleep(this.runtime.clock, owedMs, signal()).catch(() => {});
  }

  /** The most specific quota, in Kafka's order. Clients share a meter unless its entity tells them apart. */
  private find({ name, clientId: given = '' }: Payer, traffic: Traffic): { key: string; rate: number } | undefined {
    if (!this.isOn) return undefined;
    const own = { user: name.slice('User:'.length), clientId: given.slice(0, MAX_NAME_BYTES) };
    for (const user of [own.user, null, undefined]) {
      for (const clientId of [own.clientId, null, undefined]) {
        const rate = this.metadata.view.quotas.get(quotaIdOf({ user, clientId }))?.rates[QUOTA_KEYS[traffic]];
        if (rate === undefined) continue;
        const sharers = {
          user: user === null ? own.user : user,
          clientId: clientId === null ? own.clientId : clientId,
        };
        // With the rate in the key, a changed quota starts afresh.
        return { key: `${traffic} ${rate} ${quotaIdOf(sharers)}`, rate };
      }
    }
    return undefined;
  }
}
