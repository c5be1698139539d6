/** The records that one member holds in one partition. */
import { invalid, type WeirError } from '#runtime/errors';
import type { Verdict } from '../queues/core/machine.ts';
import type { PartitionQueue } from '../queues/owner/partition-queue.ts';
import { firstUnfinishedOffset } from '../queues/owner/report.ts';
import type { Delivery } from '../queues/types.ts';
import { ACKNOWLEDGE, type AcknowledgementBatch } from './types.ts';

/** By Kafka's number. Its release is a failed delivery, which counts. */
const ACTIONS: readonly Verdict['action'][] = ['ack', 'ack', 'nack', 'reject', 'renew'];
const PRUNE_SLACK = 4096;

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
  /** The serial number of each lease, by offset. It keeps leases that have run out until the next pruning. */
  private readonly serials = new Map<number, number>();
  private pruneAtSize = PRUNE_SLACK;

  constructor(private readonly queue: PartitionQueue) {}

  holds(offset: number): boolean {
    const serial = this.serials.get(offset);
    return serial !== undefined && !this.queue.closed && this.queue.machine.isLeased(offset, serial);
  }

  /** Call it in the turn of the `take`. */
  add(deliveries: readonly Delivery[]): void {
    const { serials } = this;
    if (serials.size >= this.pruneAtSize) {
      for (const offset of serials.keys()) if (!this.holds(offset)) serials.delete(offset);
      this.pruneAtSize = 2 * serials.size + PRUNE_SLACK;
    }
    const { rows } = this.queue.ledger.backlog;
    for (const { offset } of deliveries) serials.set(offset, rows.serial[rows.find(offset)]!);
  }

  /** All or nothing. As in Kafka, offsets below the first unfinished one are passed over. The caller commits. */
  acknowledge(batches: readonly AcknowledgementBatch[]): void {
    const verdicts: Verdict[] = [];
    const startOffset = firstUnfinishedOffset(this.queue);
    for (const { firstOffset, lastOffset, acknowledgeTypes: types } of batches) {
      for (let offset = Math.max(firstOffset, startOffset); offset <= lastOffset; offset++) {
        if (!this.holds(offset)) {
          throw invalid('INVALID_RECORD_STATE', `the member holds no lock on offset ${offset}; it may have run out`);
        }
        const action = ACTIONS[types[types.length === 1 ? 0 : offset - firstOffset]!]!;
        verdicts.push({ action, offset, serial: this.serials.get(offset)! });
      }
    }
    this.settle(verdicts);
  }

  /** Gives back, uncounted, records that never reached the member. */
  release(deliveries: readonly Delivery[]): void {
    const held = deliveries.filter(({ offset }) => this.holds(offset));
    this.settle(held.map(({ offset }) => ({ action: 'release', offset, serial: this.serials.get(offset)! })));
  }

  /** Has the leases run out now. One of their records may be what ended the member, which the queue then finds out. */
  abandon(): void {
    const held = [...this.serials].filter(([offset]) => this.holds(offset));
    this.settle(held.map(([offset, serial]) => ({ action: 'renew', offset, serial, durationMs: 0 })));
    this.serials.clear();
  }

  private settle(verdicts: readonly Verdict[]): void {
    if (verdicts.length === 0) return;
    this.queue.settle(verdicts);
    for (const { action, offset } of verdicts) if (action !== 'renew') this.serials.delete(offset);
  }
}
