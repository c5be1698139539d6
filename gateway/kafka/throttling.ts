/** Quotas on the wire. An answer says how long to pause (KIP-219); a client that does not, has its next request held. */
import type { Payer, Traffic } from '#broker/auth/meters';
import type { Fetched } from '#broker/topics/fetch';
import type { Outcome } from '#broker/topics/outcome';
import { WeirError } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import type { RequestContext } from './handler.ts';

function payerOf({ principal, clientId }: RequestContext): Payer {
  return { name: principal.name, clientId };
}

/** Undefined if the client owes nothing. */
export function heldBack(context: RequestContext, traffics: readonly Traffic[]): Promise<void> | undefined {
  const { meters } = context.broker;
  return meters.isOn ? meters.wait(payerOf(context), traffics, () => context.signal) : undefined;
}

/** Returns the answer's throttle time. */
export function charge(context: RequestContext, traffic: Traffic, sizeBytes: number): number {
  const { meters } = context.broker;
  return meters.isOn ? meters.charge(payerOf(context), traffic, sizeBytes) : 0;
}

/** About a second's worth, so that one answer does not run up a long debt. */
export function fetchLimitBytes(context: RequestContext): number {
  const { meters } = context.broker;
  if (!meters.isOn) return Infinity;
  const payer = payerOf(context);
  return Math.min(meters.rateOf(payer, 'fetch'), Math.max(meters.rateOf(payer, 'cold'), MiB));
}

export function chargeFetch(context: RequestContext, outcomes: readonly Outcome<Fetched>[]): number {
  if (!context.broker.meters.isOn) return 0;
  let [allBytes, coldBytes] = [0, 0];
  for (const outcome of outcomes) {
    if (outcome instanceof WeirError) continue;
    allBytes += outcome.batches.length;
    if (outcome.isCold) coldBytes += outcome.batches.length;
  }
  return Math.max(charge(context, 'fetch', allBytes), charge(context, 'cold', coldBytes));
}
