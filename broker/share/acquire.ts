/** Leases a partition's records to a share session, and packs them as Kafka's clients read them. */
import {
  attributesOf,
  baseOffsetOf,
  endOffsetOf,
  leaderEpochOf,
  LOG_APPEND_TIME,
  recordCountOf,
} from '#protocol/batch-header';
import { buildBatch } from '#protocol/records';
import { present } from '#runtime/assert';
import type { Order, PartitionQueue } from '../queues/owner/partition-queue.ts';
import type { Batch } from '../queues/owner/record-source.ts';
import type { Delivery } from '../queues/types.ts';
import type { LeaseRun } from './locks.ts';
import type { ShareSession } from './sessions.ts';
import type { Acquired, Appetite } from './types.ts';

/** What is left of a request's limits. */
export interface Room {
  records: number;
  bytes: number;
  isEmpty: boolean;
}

/** Uses up `room`. Undefined if there is nothing now. Nothing may be shown before the queue's next commit. */
export function acquire(
  session: ShareSession,
  queue: PartitionQueue,
  room: Room,
  { mode, batchRecords, allocate }: Appetite,
): { runs: LeaseRun[]; acquired: Acquired } | undefined {
  if (queue.available(session) === 0) return undefined;
  const runs: LeaseRun[] = [];
  const batches: Buffer[] = [];
  const copyOf = (lent: Buffer): Buffer => {
    const copy = allocate?.(lent.length) ?? Buffer.allocUnsafe(lent.length);
    lent.copy(copy);
    return copy;
  };
  const fits = ({ bytes, baseOffset, endOffset }: Batch): boolean =>
    bytes.length <= room.bytes && room.records >= (mode === 'whole-batches' ? 1 : endOffset - baseOffset);
  for (let taken; room.records > 0 && (taken = queue.takeBatch(fits)); room.isEmpty = false) {
    const { bytes, baseOffset, endOffset } = taken.batch;
    runs.push({ start: baseOffset, end: endOffset, serial: taken.serial, attempt: 1 });
    batches.push(copyOf(bytes));
    room.records -= endOffset - baseOffset;
    room.bytes -= bytes.length;
  }
  if (room.records > 0 && (room.bytes > 0 || room.isEmpty)) {
    const deliveries = takeRecords(session, queue, room, mode);
    for (const { offset, attempt } of deliveries) {
      runs.push({ start: offset, end: offset + 1, serial: queue.machine.serialOf(offset), attempt });
    }
    for (const batch of pack(queue, deliveries, copyOf)) batches.push(batch);
  }
  if (runs.length === 0) return undefined;
  session.locksIn(queue).add(runs);
  const ranges = rangesOf(runs, batches, mode === 'whole-batches' ? batchRecords : Infinity);
  queue.readAhead();
  return { runs, acquired: { batches, ranges } };
}

/** The records that cannot go out as whole stored batches, in the order of their offsets. */
function takeRecords(session: ShareSession, queue: PartitionQueue, room: Room, mode: Appetite['mode']): Delivery[] {
  // A suspect goes out alone, so it waits for a request that starts with its partition.
  const order: Order = {
    ...room,
    leaseMs: undefined,
    takesSuspect: session.takesSuspect && room.isEmpty,
    deliveries: [],
  };
  const suspect = queue.take(order);
  const { deliveries } = order;
  if (deliveries.length === 0) return deliveries;
  if (!suspect && order.records === 0 && mode === 'whole-batches') finishBatch(queue, order);
  if (suspect) session.noteSuspect(queue, suspect.offset);
  Object.assign(room, { records: suspect ? 0 : order.records, bytes: order.bytes, isEmpty: false });
  return deliveries.sort((a, b) => a.offset - b.offset);
}

/** As Kafka reckons it: the log from the first record that could go out to its end. */
export function readyBytes(session: ShareSession, queue: PartitionQueue): number {
  if (queue.available(session) === 0) return 0;
  const { machine, site } = queue;
  return site.shard.log.bytesAfter(machine.nextReady(1)[0] ?? machine.nextSuspect()!);
}

/** Takes the rest of the last record's batch, as far as that is next in line anyway. */
function finishBatch(queue: PartitionQueue, order: Order): void {
  const { offset } = order.deliveries.at(-1)!;
  const next = queue.machine.nextReady(endOffsetOf(batchOf(queue, offset)) - offset - 1);
  const gapAt = next.findIndex((each, index) => each !== offset + 1 + index);
  Object.assign(order, { records: gapAt < 0 ? next.length : gapAt, takesSuspect: false });
  if (order.records > 0) queue.take(order);
  order.records = 0;
}

function batchOf(queue: PartitionQueue, offset: number): Buffer {
  return present(queue.batchOf(offset), 'the batch of a record that was just taken');
}

/**
 * A stored batch goes out as it is if at least half of it is wanted. Otherwise its wanted records are packed anew, so
 * that scattered retries cost their own bytes and not their batches'.
 */
function pack(queue: PartitionQueue, deliveries: readonly Delivery[], copyOf: (lent: Buffer) => Buffer): Buffer[] {
  const { carried } = queue.ledger.backlog;
  const batches: Buffer[] = [];
  for (let start = 0, end = 0; start < deliveries.length; start = end) {
    const stored = batchOf(queue, deliveries[start]!.offset);
    const endOffset = endOffsetOf(stored);
    let wantedBytes = 0;
    let isAsStored = baseOffsetOf(stored) > (deliveries[start - 1]?.offset ?? -1);
    for (; end < deliveries.length && deliveries[end]!.offset < endOffset; end++) {
      const { offset, key, value } = deliveries[end]!;
      wantedBytes += (key?.length ?? 0) + (value?.length ?? 0);
      // The log may have lost a record that the queue carries.
      isAsStored &&= carried.size === 0 || !carried.has(offset);
    }
    if (isAsStored && (end - start === recordCountOf(stored) || 2 * wantedBytes >= stored.length)) {
      batches.push(copyOf(stored));
    } else {
      const records = deliveries.slice(start, end);
      const attributes = attributesOf(stored) & LOG_APPEND_TIME;
      batches.push(
        buildBatch({ baseOffset: records[0]!.offset, records, attributes, leaderEpoch: leaderEpochOf(stored) }),
      );
    }
  }
  return batches;
}

/** A range that has `batchRecords` ends with its stored batch. */
function rangesOf(runs: readonly LeaseRun[], batches: readonly Buffer[], batchRecords: number): Acquired['ranges'] {
  const batchStarts = new Set(batches.map((batch) => baseOffsetOf(batch)));
  const ranges: Acquired['ranges'] = [];
  let last: Acquired['ranges'][number] | undefined;
  for (const { start, end, attempt } of runs) {
    if (last && start - last.firstOffset >= batchRecords && batchStarts.has(start)) last = undefined;
    if (last?.lastOffset === start - 1 && last.deliveryCount === attempt) last.lastOffset = end - 1;
    else ranges.push((last = { firstOffset: start, lastOffset: end - 1, deliveryCount: attempt }));
  }
  return ranges;
}
