/** A partition's log as readers of committed records see it. */
import {
  baseOffsetOf,
  batchSizeBytes,
  endOffsetOf,
  isControl,
  isTransactional,
  producerIdOf,
} from '#protocol/batch-header';
import type { ReadOptions, Stream } from '../streams/types.ts';
import { type AbortedRange, AbortedRanges } from './aborted-ranges.ts';
import { UnstableTransactions } from './unstable-transactions.ts';

export interface CommittedRead {
  /** Whole data batches, none of them aborted. The first may start below the offset. They must not be changed. */
  batches: Buffer[];
  /** Where to read on. It passes markers, aborted batches and gaps, so it may advance although `batches` is empty. */
  nextOffset: number;
}

/** The offset after the last of some whole batches. */
export function endOfBatches(bytes: Buffer): number {
  let last = 0;
  for (let at = 0; at < bytes.length; at += batchSizeBytes(bytes, at)) last = at;
  return endOffsetOf(bytes, last);
}

export class CommittedLog {
  /** Both are kept by the partition's `ProducerState`. */
  readonly unstable = new UnstableTransactions();
  readonly aborted = new AbortedRanges();

  constructor(private readonly log: Stream) {}

  /** Kafka's last stable offset: every batch below it is safe and decided. It never falls. */
  get stableOffset(): number {
    const { log } = this;
    return Math.max(log.startOffset, this.unstable.stableOffset(log.safeOffset));
  }

  /** `listener` runs whenever `stableOffset` may have advanced, and on closing. Returns the way to stop. */
  watch(listener: () => void): () => void {
    return this.log.watch(listener);
  }

  /** The aborted transactions that reach into these offsets. */
  abortedBetween(startOffset: number, endOffset: number): AbortedRange[] {
    return this.aborted.overlapping(startOffset, endOffset);
  }

  /**
   * Whether the stored batch at `at`, which lies below `stableOffset`, holds records for an application: it is no marker
   * and is not aborted. Transactional batches that have been trimmed meanwhile do not count.
   */
  isCommittedData(bytes: Buffer, at = 0): boolean {
    if (!isTransactional(bytes, at)) return !isControl(bytes, at);
    if (isControl(bytes, at) || endOffsetOf(bytes, at) <= this.log.startOffset) return false;
    return !this.aborted.covers(producerIdOf(bytes, at), baseOffsetOf(bytes, at));
  }

  /** The batches that `isCommittedData` accepts, as views. */
  dataBatches(bytes: Buffer): Buffer[] {
    const batches: Buffer[] = [];
    for (let at = 0; at < bytes.length; at += batchSizeBytes(bytes, at)) {
      if (this.isCommittedData(bytes, at)) batches.push(bytes.subarray(at, at + batchSizeBytes(bytes, at)));
    }
    return batches;
  }

  /** As `Stream.read`, up to `stableOffset` at most, and without markers and aborted batches. */
  read(offset: number, options: ReadOptions): CommittedRead | Promise<CommittedRead> {
    const endOffset = Math.min(options.endOffset ?? Infinity, this.stableOffset);
    if (offset >= endOffset) return { batches: [], nextOffset: offset };
    const { forgottenBelow } = this.aborted;
    const sift = (bytes: Buffer): CommittedRead | Promise<CommittedRead> => {
      if (this.hasForgottenSince(forgottenBelow, offset)) return this.read(offset, options);
      if (bytes.length > 0) return { batches: this.dataBatches(bytes), nextOffset: endOfBatches(bytes) };
      return { batches: [], nextOffset: options.oversized === 'whole' ? endOffset : offset };
    };
    const bytes = this.log.read(offset, { ...options, endOffset });
    return bytes instanceof Promise ? bytes.then(sift) : sift(bytes);
  }

  /** If so, a read from `offset` that began at `forgottenBelow` may hold aborted batches that are no longer known. */
  hasForgottenSince(forgottenBelow: number, offset: number): boolean {
    return this.aborted.forgottenBelow > Math.max(forgottenBelow, offset);
  }
}
