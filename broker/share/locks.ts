/** The records that one member holds in one partition. */
import { invalid, type WeirError } from '#runtime/errors';
import type { Verdict } from '../queues/core/machine.ts';
import { OffsetSet } from '../queues/core/offset-set.ts';
import type { PartitionQueue } from '../queues/owner/partition-queue.ts';
import { firstUnfinishedOffset } from '../queues/owner/report.ts';
import { ACKNOWLEDGE, type AcknowledgementBatch } from './types.ts';

/** By Kafka's number. Its release is a failed delivery, which counts. */
const ACTIONS: readonly Verdict['action'][] = ['ack', 'ack', 'nack', 'reject', 'renew'];
const PRUNE_SLACK = 1024;

/** Leases on the offsets `[start, end)`, whose serials count up from `serial`. */
export interface LeaseRun {
  readonly start: number;
  readonly end: number;
  readonly serial: number;
  readonly attempt: number;
}

/** Why these acknowledgements are malformed, if they are. */
export function flawOf(
  batches: readonly AcknowledgementBatch[],
  renewal: 'allowed' | 'unannounced',
): WeirError | undefined {
  let previousOffset = -1;
  for (const { firstOffset, lastOffset, acknowledgeTypes: types } of batches) {
    if (firstOffset <= previousOffset || lastOffset < firstOffset) {
      return invalid('INVALID_REQUEST', 'acknowledged ranges must rise, and not overlap');
    }
    if (types.length !== 1 && types.length !== lastOffset - firstOffset + 1) {
      return invalid('INVALID_REQUEST', 'a range has one type of acknowledgement, or one for each offset');
    }
    if (types.some((type) => !ACTIONS[type] || (type === ACKNOWLEDGE.renew && renewal === 'unannounced'))) {
      return invalid(
        'INVALID_REQUEST',
        'a type of acknowledgement is unknown, or renews in a request that does not say so',
      );
    }
    previousOffset = lastOffset;
  }
  return undefined;
}

export class Locks {
  /** What the member was given. Both keep leases that have ended until the next pruning. */
  private runs: LeaseRun[] = [];
  private serials = new OffsetSet();
  private pruneAtLength = PRUNE_SLACK;

  constructor(private readonly queue: PartitionQueue) {}

  holds(offset: number): boolean {
    return !this.queue.closed && this.serials.has(this.queue.machine.serialOf(offset));
  }

  /** Call it in the turn of the `take`. */
  add(runs: readonly LeaseRun[]): void {
    if (this.runs.length >= this.pruneAtLength) {
      const kept = this.runs.filter((run) => this.mayBeOpen(run) && this.openIn([run]).length > 0);
      this.forgetAll();
      this.remember(kept);
      this.pruneAtLength = 2 * kept.length + PRUNE_SLACK;
    }
    this.remember(runs);
  }

  /** All or nothing. As in Kafka, offsets below the first unfinished one are passed over. The caller commits. */
  acknowledge(batches: readonly AcknowledgementBatch[]): void {
    const { queue, serials } = this;
    const verdicts: Verdict[] = [];
    const accepted: { start: number; end: number; serial: number }[] = [];
    const startOffset = firstUnfinishedOffset(queue);
    for (const { firstOffset, lastOffset, acknowledgeTypes: types } of batches) {
      let run: (typeof accepted)[number] | undefined;
      for (let offset = Math.max(firstOffset, startOffset); offset <= lastOffset; offset++) {
        const serial = queue.machine.serialOf(offset);
        if (!serials.has(serial)) {
          throw invalid('INVALID_RECORD_STATE', `the member holds no lock on offset ${offset}; it may have run out`);
        }
        const action = ACTIONS[types[types.length === 1 ? 0 : offset - firstOffset]!]!;
        if (action !== 'ack') verdicts.push({ action, offset, serial });
        else if (run?.end === offset && run.serial + offset - run.start === serial) run.end++;
        else accepted.push((run = { start: offset, end: offset + 1, serial }));
      }
    }
    for (const { start, end, serial } of accepted) {
      queue.machine.ackRun(start, end);
      serials.remove(serial, serial + end - start);
    }
    queue.settle(verdicts);
  }

  /** Gives back, uncounted, records that never reached the member. */
  release(runs: readonly LeaseRun[]): void {
    const open = this.openIn(runs);
    if (open.length > 0) this.queue.settle(open.map((lease) => ({ action: 'release', ...lease })));
  }

  /** Has the leases run out now. One of their records may be what ended the member, which the queue then finds out. */
  abandon(): void {
    const open = this.openIn(this.runs.filter((run) => this.mayBeOpen(run)));
    if (open.length > 0) this.queue.settle(open.map((lease) => ({ action: 'renew', durationMs: 0, ...lease })));
    this.forgetAll();
  }

  private remember(runs: readonly LeaseRun[]): void {
    for (const run of runs) {
      this.runs.push(run);
      this.serials.add(run.serial, run.serial + run.end - run.start);
    }
  }

  private forgetAll(): void {
    this.runs = [];
    this.serials = new OffsetSet();
  }

  private mayBeOpen({ start, end, serial }: LeaseRun): boolean {
    return this.serials.next(serial) < serial + end - start;
  }

  private openIn(runs: readonly LeaseRun[]): { offset: number; serial: number }[] {
    const { closed, machine } = this.queue;
    const open = [];
    for (const run of closed ? [] : runs) {
      for (let offset = run.start, { serial } = run; offset < run.end; offset++, serial++) {
        if (machine.isLeased(offset, serial)) open.push({ offset, serial });
      }
    }
    return open;
  }
}
