import type { Principal } from '#broker/principal';
import type { Position } from '#broker/queues/types';
import type { Partitions } from '#broker/routing/partitions';
import { withTimeout } from '#broker/topics/deadline';
import type { WeirError } from '#runtime/errors';
import { inWords, topicNamed } from '../model.ts';
import type { GuardParts } from './guard.ts';
import { REPLAY_PRINCIPAL, horizonOf } from './replay.ts';

export interface SeekParts extends GuardParts {
  readonly partitions: Partitions;
  /** Aborts when the broker stops. */
  readonly stop: AbortSignal;
}

export function replayDenial({ access }: GuardParts, principal: Principal, name: string, remedy = ''): WeirError {
  const resource = topicNamed(name);
  const limitMs = access.replayLimitMs(principal, name);
  return access.deny(principal, resource, `reach records older than ${limitMs} ms in ${inWords(resource)}${remedy}`);
}

/** Rejects if a subscription that starts at `to` would get records that are past the principal's replay limit. */
export async function checkSeek(parts: SeekParts, principal: Principal, name: string, to: Position): Promise<void> {
  const horizon = horizonOf(parts, principal, name);
  if (horizon === undefined || to.at === 'latest' || (to.at === 'time' && to.timestamp >= horizon)) return;
  const { partitions, context, stop } = parts;
  await withTimeout({ clock: context.runtime.clock, stop }, async (signal) => {
    const topic = await partitions.find(REPLAY_PRINCIPAL, name, { signal });
    const starts = await partitions.offsets(REPLAY_PRINCIPAL, topic, { at: to, signal });
    const floors = await partitions.offsets(REPLAY_PRINCIPAL, topic, {
      at: { at: 'time', timestamp: horizon },
      signal,
    });
    if (starts.some(({ partition, offset }) => offset < floors[partition]!.offset))
      throw replayDenial(parts, principal, name);
  });
}
