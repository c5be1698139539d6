/**
 * Records that outlive their place in the log. A queue carries those in its journal: the few stragglers that would keep
 * `weir.retention=acked` from freeing what follows them, and redriven dead letters.
 */
import { type StoredRecord, buildBatch } from '#protocol/records';
import { invalid } from '#runtime/errors';
import { abortable } from '#runtime/waiting';
import { notLeader } from '#broker/topics/lookup';
import { settingsOf } from '#broker/topics/topic-configs';
import type { Revival } from '../calls.ts';
import { Op } from '../core/deltas.ts';
import { MAX_CARRIED_BYTES } from '../limits.ts';
import type { PartitionQueue } from './partition-queue.ts';
import type { SubscribedPartition } from './subscribed-partition.ts';

const STRAGGLERS_PER_ROUND = 4096;
/** Carrying a record must free this many others. */
const WORTH_CARRYING = 8;

/** Each queue's cursor at the round before. What lies below has had time to finish. */
const earlierCursors = new WeakMap<PartitionQueue, number>();

function batchOfOne(record: StoredRecord): Buffer {
  return buildBatch({ baseOffset: record.offset, records: [record] });
}

/** The first offsets that the queue needs the log to keep. */
function needed({ ledger }: PartitionQueue, limit: number): number[] {
  const { unfinished, carried } = ledger.backlog;
  const offsets = unfinished.list(0, limit + carried.size).filter((offset) => !carried.has(offset));
  return [...offsets, ledger.cursor].slice(0, limit);
}

async function carryStragglers(queue: PartitionQueue, signal: AbortSignal): Promise<void> {
  const { ledger, machine } = queue;
  const { backlog } = ledger;
  const settledOffset = earlierCursors.get(queue) ?? 0;
  earlierCursors.set(queue, ledger.cursor);
  const offsets = needed(queue, STRAGGLERS_PER_ROUND);
  const count = offsets.findLastIndex(
    (next, at) => at > 0 && offsets[at - 1]! < settledOffset && next - offsets[0]! > at * WORTH_CARRYING,
  );
  if (count <= 0 || backlog.carriedBytes >= MAX_CARRIED_BYTES) return;
  const reading = queue.read(offsets.slice(0, count), MAX_CARRIED_BYTES - backlog.carriedBytes);
  for (const record of await abortable(reading, signal)) {
    if (queue.closed || ledger.backlog !== backlog) return;
    if (record && backlog.unfinished.has(record.offset)) machine.carry(record, batchOfOne(record));
  }
  queue.wake();
}

function finishedOffset(site: SubscribedPartition): number {
  if (site.closed || site.queues.size === 0 || !settingsOf(site.topic).freesAcked) return 0;
  return Math.min(...[...site.queues.values()].map((queue) => needed(queue, 1)[0]!));
}

/** One round of `weir.retention=acked`. */
export async function freeFinished(site: SubscribedPartition, signal: AbortSignal): Promise<void> {
  const { log, journal } = site.shard;
  for (const queue of [...site.queues.values()]) await carryStragglers(queue, signal);
  if (finishedOffset(site) <= log.startOffset) return;
  // A subscription that this replica has not heard of yet may need the records.
  await site.services.context.metadata.catchUp(signal);
  const offset = finishedOffset(site);
  if (offset <= log.startOffset) return;
  site.releasedOffset = Math.max(site.releasedOffset, offset);
  await abortable(site.commit(), signal);
  // The trim goes to the bucket, so the acks and the carried records go first.
  await abortable(journal.whenCommitted(), signal);
  await abortable(site.host.trim(offset), signal);
}

/** Puts dead letters back, until the queue can carry no more. The caller commits. */
export function revive(queue: PartitionQueue, revivals: readonly Revival[]): { done: number; revived: number } {
  if (queue.closed) throw notLeader();
  const { site, ledger, machine } = queue;
  // A letter that was read before an erasure reached it would bring the record back.
  for (const { id, stage, topics } of site.services.context.metadata.view.erasures.all()) {
    if (stage === 'done' || !topics.includes(site.topic.name)) continue;
    throw invalid('POLICY_VIOLATION', `Erasure ${id} is under way in ${site.topic.name}; redrive once it is done`);
  }
  const keptOffset = settingsOf(site.topic).compacts ? Infinity : site.keptOffset;
  let done = 0;
  let revived = 0;
  for (const { place, record } of revivals) {
    const [shardId, offset] = place;
    if (ledger.letters.get(shardId)?.has(offset)) {
      const isGone = record.offset < keptOffset;
      if (queue.isOverBudget || (isGone && ledger.backlog.carriedBytes >= MAX_CARRIED_BYTES)) break;
      machine.revive(record, isGone ? batchOfOne(record) : undefined);
      machine.emit([Op.removeLetters, offset, offset + 1, shardId]);
      revived++;
    }
    done++;
  }
  queue.wake();
  return { done, revived };
}
