/**
 * What is known of one partition. An acknowledgement and a read are the same kind of fact: this offset holds this
 * record. So a write that was shown before it was safe, and then lost, fails just as a lost acknowledged one does.
 */
import {
  BATCH_HEADER_BYTES,
  batchSizeBytes,
  baseOffsetOf,
  hasValidCrc,
  isWholeBatch,
  recordCountOf,
} from '#protocol/batch-header';
import type { History, TopicModel, Witness } from './history.ts';
import { check } from './violation.ts';

/** Clocks of different machines differ by up to this. */
export const MAX_SKEW_MS = 500;
export const MAX_RECORDS_IN_BATCH = 4;

/** The batch's number in the history ends its bytes, before the last record's count of headers. */
const NUMBER_FROM_END = 5;
/** A broker sets the offset and the leader epoch, which come before this. */
const UNCHANGED_FROM = 16;

export interface SentBatch {
  readonly number: number;
  readonly partition: PartitionModel;
  /** A producer sends its batches to one partition in order of `number`. */
  readonly producerId: number;
  readonly bytes: Buffer;
  readonly recordCount: number;
  readonly timestamp: number;
  readonly firstSentMs: number;
  /** Where it is known to be. */
  baseOffset?: number;
}

export class PartitionModel {
  readonly name: string;
  /** By base offset. */
  readonly known = new Map<number, SentBatch>();
  /** The log is known to be safe up to here. */
  knownEnd = 0;
  /** Below this, not even an accepted loss may take anything. */
  flushedBelow = 0;
  /** The highest start that a broker has shown or confirmed. */
  knownStart = 0;
  /** The highest that it has confirmed. */
  confirmedStart = 0;
  /** The highest offset that anybody has asked to delete up to. */
  deletableBelow = 0;
  /** Retention by size measures back from the log's end, which a loss can take back. */
  private hadLoss = false;

  constructor(
    private readonly history: History,
    readonly topic: TopicModel,
    readonly index: number,
  ) {
    this.name = `${topic.plan.name}(${topic.id.slice(0, 4)})/${index}`;
  }

  get hasRetention(): boolean {
    return (this.topic.plan.retentionBytes ?? this.topic.plan.retentionMs) !== undefined;
  }

  /** `batch` was acknowledged at `baseOffset`, or read there. */
  saw(batch: SentBatch, baseOffset: number, witness: Witness): void {
    const isFlushed = this.topic.objectSinceMs <= batch.firstSentMs;
    if (!isFlushed && witness.era !== this.history.era) return;
    const endOffset = baseOffset + batch.recordCount;
    if (isFlushed) this.flushedBelow = Math.max(this.flushedBelow, endOffset);
    if (batch.baseOffset === baseOffset) return;

    const what = `${this.name}: batch ${batch.number} is at offset ${baseOffset}`;
    for (let offset = Math.max(0, baseOffset - MAX_RECORDS_IN_BATCH); offset < endOffset; offset++) {
      const other = this.known.get(offset);
      if (other && offset + other.recordCount > baseOffset) {
        check(false, `${what}, so batch ${other.number}, acknowledged or read at offset ${offset}, was lost`);
      }
    }
    check(batch.baseOffset === undefined, `${what}, but was at ${batch.baseOffset}: it was lost or doubled`);
    batch.baseOffset = baseOffset;
    this.known.set(baseOffset, batch);
    this.knownEnd = Math.max(this.knownEnd, endOffset);
  }

  /** Checks the bytes fetched from `offset`. Returns the offset after them. */
  sawFetched(offset: number, records: Buffer, highWatermark: number, witness: Witness): number {
    for (let at = 0; at < records.length; at += batchSizeBytes(records, at)) {
      check(isWholeBatch(records, at) && hasValidCrc(records, at), `${this.name}: damaged bytes at offset ${offset}`);
      const bytes = records.subarray(at, at + batchSizeBytes(records, at));
      const batch = bytes.length > BATCH_HEADER_BYTES && this.history.batches[numberIn(bytes)];
      check(
        batch && batch.partition === this && this.isAsSent(bytes, batch),
        `${this.name}: offset ${offset} holds a batch that nobody sent there`,
      );
      const baseOffset = baseOffsetOf(bytes);
      const follows =
        at === 0 ? baseOffset <= offset && offset < baseOffset + batch.recordCount : baseOffset === offset;
      check(follows, `${this.name}: a batch at offset ${baseOffset} came where ${offset} was due`);
      offset = baseOffset + batch.recordCount;
      check(offset <= highWatermark, `${this.name}: offset ${offset - 1} was read past the high watermark`);
      this.saw(batch, baseOffset, witness);
      this.history.count('batches read');
    }
    if (witness.era === this.history.era) this.knownEnd = Math.max(this.knownEnd, highWatermark);
    return offset;
  }

  /** Upkeep takes the deleted records out of a batch that DeleteRecords has cut through. */
  private isAsSent(bytes: Buffer, batch: SentBatch): boolean {
    const missing = batch.recordCount - recordCountOf(bytes);
    if (missing === 0) return batch.bytes.subarray(UNCHANGED_FROM).equals(bytes.subarray(UNCHANGED_FROM));
    const records = bytes.subarray(BATCH_HEADER_BYTES);
    return (
      baseOffsetOf(bytes) + missing <= this.deletableBelow && batch.bytes.subarray(-records.length).equals(records)
    );
  }

  /** A broker says that the log starts at `start`, so whatever is below must have been due to go. */
  sawStart(start: number): void {
    if (start <= this.knownStart) return;
    this.knownStart = start;
    const { retentionMs, retentionBytes } = this.topic.plan;
    if (start <= this.deletableBelow) return;
    this.history.count('trims by retention');
    if (retentionBytes !== undefined) return;
    check(retentionMs !== undefined, `${this.name}: the records below offset ${start} were lost`);
    const cutoffMs = this.history.world.runtime.clock.nowMs() + MAX_SKEW_MS - retentionMs;
    for (const [offset, { timestamp }] of this.known) {
      const isEarly = offset >= this.deletableBelow && offset < start && timestamp > cutoffMs;
      check(!isEarly, `${this.name}: retention took offset ${offset} too early`);
    }
  }

  forgetUnflushed(): void {
    this.hadLoss = true;
    // A trim flushes what it passes.
    this.knownEnd = this.flushedBelow = Math.max(this.flushedBelow, this.knownStart);
    for (const [offset, batch] of this.known) {
      if (offset < this.flushedBelow) continue;
      this.known.delete(offset);
      batch.baseOffset = undefined;
    }
  }

  /** Checks order and retention, once everything from `start` on has been read. */
  audit(start: number): void {
    const lastNumbers = new Map<number, number>();
    let heldBytes = 0;
    for (const [offset, batch] of this.inOrder()) {
      const last = lastNumbers.get(batch.producerId) ?? -1;
      check(
        last < batch.number,
        `${this.name}: batch ${batch.number} is at offset ${offset}, after its successor ${last}`,
      );
      lastNumbers.set(batch.producerId, batch.number);
      if (offset + batch.recordCount > start) heldBytes += batch.bytes.length;
    }
    const { retentionBytes } = this.topic.plan;
    if (retentionBytes !== undefined && start > this.deletableBelow && !this.hadLoss) {
      check(heldBytes >= retentionBytes, `${this.name}: retention left only ${heldBytes} of ${retentionBytes} bytes`);
    }
  }

  inOrder(): [number, SentBatch][] {
    return [...this.known].sort(([a], [b]) => a - b);
  }
}

/** A value that tells `numberIn` which batch it ends. */
export function valueFor(number: number, sizeBytes: number): Buffer {
  const value = Buffer.alloc(sizeBytes + 4, `${number} `);
  value.writeUInt32BE(number, sizeBytes);
  return value;
}

function numberIn(batch: Buffer): number {
  return batch.readUInt32BE(batch.length - NUMBER_FROM_END);
}
