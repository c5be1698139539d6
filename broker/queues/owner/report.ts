/** What a queue tells about itself. */
import { abortable } from '#runtime/waiting';
import { asRefusal } from '#broker/topics/outcome';
import type { LetterPlace, QueueReport } from '../calls.ts';
import { COUNTERS } from '../core/deltas.ts';
import type { PartitionQueueStats } from '../types.ts';
import type { PartitionQueue } from './partition-queue.ts';

type Counts = Record<(typeof COUNTERS)[number], number>;

const firstRecords = new WeakMap<PartitionQueue, { offset: number; timestamp: number }>();

export function firstUnfinishedOffset({ ledger }: PartitionQueue): number {
  return Math.min(ledger.cursor, ledger.backlog.unfinished.first);
}

/** The age is that of the record which `findOldest` last found, if that is still the first. */
export function statsOf(queue: PartitionQueue): PartitionQueueStats {
  const { site, ledger } = queue;
  const { unfinished, leasedCount, timers, parked, dying } = ledger.backlog;
  const unscanned = Math.max(0, site.stableOffset - ledger.cursor);
  const first = firstRecords.get(queue);
  const timestamp = first?.offset === firstUnfinishedOffset(queue) ? first.timestamp : -1;
  return {
    ...(Object.fromEntries(COUNTERS.map((name, index) => [name, ledger.counts[index]])) as Counts),
    ready: unfinished.size - timers.size - parked.size - dying.size + unscanned,
    unscanned,
    // A record on its way to the dead-letter topic is not finished yet, and must show somewhere.
    inFlight: leasedCount + dying.size,
    delayed: timers.size + parked.size - leasedCount,
    oldestAgeMs: timestamp < 0 ? 0 : Math.max(0, Math.floor(site.services.context.runtime.clock.nowMs() - timestamp)),
    partition: site.partition,
    firstUnfinishedOffset: firstUnfinishedOffset(queue),
    endOffset: site.stableOffset,
  };
}

/** Reads the first unfinished record, unless it is known. */
export async function findOldest(queue: PartitionQueue, signal: AbortSignal): Promise<void> {
  const offset = firstUnfinishedOffset(queue);
  if (offset >= queue.site.stableOffset || firstRecords.get(queue)?.offset === offset) return;
  const [record] = await abortable(queue.read([offset], 0), signal);
  firstRecords.set(queue, { offset, timestamp: record?.timestamp ?? -1 });
}

export async function reportOn(queue: PartitionQueue): Promise<QueueReport> {
  const { site, ledger, undertaker } = queue;
  const warnings: string[] = [];
  await site.services.router
    .within({ timeoutMs: 2000 }, (signal) => findOldest(queue, signal))
    .catch((error: unknown) => warnings.push(`The oldest record's age is unknown: ${asRefusal(error).message}`));
  if (queue.trouble) warnings.push(`Records cannot be read: ${queue.trouble.message}`);
  if (undertaker.problem) warnings.push(undertaker.problem);
  if (queue.isOverBudget && ledger.cursor < site.stableOffset) {
    warnings.push('The memory budget for subscriptions is used up: new records wait until earlier ones are finished');
  }
  const stats = statsOf(queue);
  await queue.commit();
  return { stats, warnings };
}

/** The first places, at or after `from`, of the dead letters that have not been redriven. */
export function listLetters({ ledger }: PartitionQueue, from: LetterPlace, limit: number): LetterPlace[] {
  const places: LetterPlace[] = [];
  for (const [shardId, offsets] of [...ledger.letters].sort(([a], [b]) => a - b)) {
    if (shardId < from[0]) continue;
    for (const offset of offsets.list(shardId === from[0] ? from[1] : 0, limit - places.length)) {
      places.push([shardId, offset]);
    }
  }
  return places;
}
