/** Sorts settlements by partition, and takes each lot to its owner. */
import type { SubscriptionRow, TopicRow } from '#metadata/rows';
import { type WeirError, invalid } from '#runtime/errors';
import { asRefusal, quoted } from '#broker/topics/outcome';
import { SETTLE } from '../calls.ts';
import { about } from '../catalog.ts';
import type { LeaseEnd } from '../core/lease-history.ts';
import type { Verdict } from '../core/machine.ts';
import { parseLease } from '../lease.ts';
import { MAX_DELAY_MS, MAX_ERROR_LENGTH } from '../limits.ts';
import type { SettleOutcome, Settlement } from '../types.ts';
import { badRequest, checkInteger, checkLeaseMs } from '../validation.ts';
import type { Front } from './front.ts';

const LOST: Record<LeaseEnd, string> = {
  lapsed: 'it ran out, and the record may have gone to another worker',
  acked: 'the record has been acked',
  returned: 'it has been settled in another way',
  unknown: 'it ended long ago, or before a seek or a purge',
};

function leaseLost(cause: string): WeirError {
  return invalid('LEASE_LOST', `The lease is not held: ${cause}`);
}

function verdictOf(settlement: Settlement, offset: number, serial: number): Verdict {
  const { action } = settlement;
  if (action === 'ack' || action === 'release') return { action, offset, serial };
  if (action === 'renew') {
    checkLeaseMs(settlement.leaseMs);
    return { action, offset, serial, durationMs: settlement.leaseMs };
  }
  // Through bytes, so that the cut keeps neither half a character nor the whole text alive.
  const error = Buffer.from(settlement.error?.slice(0, MAX_ERROR_LENGTH) ?? '').toString();
  if (action === 'reject') return { action, offset, serial, error };
  if (action !== 'nack') throw badRequest('A settlement is an ack, a nack, a release, a reject or a renewal');
  if (settlement.delayMs !== undefined) checkInteger('delayMs', settlement.delayMs, 0, MAX_DELAY_MS);
  return { action, offset, serial, error, durationMs: settlement.delayMs };
}

export async function settle(
  { router, context }: Front,
  { row, topic }: { row: SubscriptionRow; topic: TopicRow },
  settlements: readonly Settlement[],
  signal: AbortSignal,
): Promise<SettleOutcome[]> {
  const outcomes = new Array<SettleOutcome>(settlements.length).fill(undefined);
  const lots = new Map<number, { indexes: number[]; verdicts: Verdict[] }>();
  for (let index = 0; index < settlements.length; index++) {
    const settlement = settlements[index]!;
    try {
      const lease = parseLease(settlement.lease);
      if (!lease) throw badRequest(`${quoted(settlement.lease)} is not a lease`);
      if (lease.subscriptionId !== row.id) throw leaseLost('it is of another subscription');
      const verdict = verdictOf(settlement, lease.offset, lease.serial);
      let lot = lots.get(lease.partition);
      if (!lot) lots.set(lease.partition, (lot = { indexes: [], verdicts: [] }));
      lot.indexes.push(index);
      lot.verdicts.push(verdict);
    } catch (error) {
      outcomes[index] = asRefusal(error);
    }
  }
  const send = async (partition: number, verdicts: Verdict[]): Promise<[number, LeaseEnd][]> => {
    const { metadata } = context;
    if (partition >= topic.shardIds.length) await metadata.catchUp(signal);
    const shardId = (metadata.view.topics.get(topic.id) ?? topic).shardIds[partition];
    if (shardId === undefined) throw badRequest(`The lease names partition ${partition}, which does not exist`);
    return router.ask(shardId, SETTLE, { ...about(row), shardId, verdicts }, signal);
  };
  await Promise.all(
    Array.from(lots, async ([partition, { indexes, verdicts }]) => {
      const answer = await send(partition, verdicts).catch(asRefusal);
      if (Array.isArray(answer)) for (const [at, end] of answer) outcomes[indexes[at]!] = leaseLost(LOST[end]);
      else for (const index of indexes) outcomes[index] = answer;
    }),
  );
  return outcomes;
}
