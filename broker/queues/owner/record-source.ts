/** A partition's records by offset, through a cache that the broker's subscriptions share. */
import { baseOffsetOf, batchSizeBytes, codecOf, endOffsetOf, recordCountOf } from '#protocol/batch-header';
import { MAX_PLAIN_BYTES, plainPayloadOf } from '#protocol/compression/payload';
import { unreadableBatch } from '#protocol/find-by-time';
import { type StoredRecord, readRecords } from '#protocol/records';
import { WeirError } from '#runtime/errors';
import { KiB, MiB } from '#runtime/sizes';
import type { Stream } from '#broker/streams/types';
import type { CommittedLog } from '#broker/topics/committed-log';

export const RUN_READ_BYTES = MiB;
/** For a record whose neighbours are not wanted. */
export const LONE_READ_BYTES = 16 * KiB;
const SPANS_PER_PARTITION = 64;
const DECODED_RECORD_BYTES = 256;
/** What a record counts for in a reply, beside its key, value and headers. */
const RECORD_OVERHEAD_BYTES = 128;

export interface Batch {
  readonly bytes: Buffer;
  readonly baseOffset: number;
  readonly endOffset: number;
  records?: StoredRecord[];
}

/** All that the log held from `startOffset` to `endOffset`, when it was read. */
export interface Span {
  readonly startOffset: number;
  readonly endOffset: number;
  readonly batches: readonly Batch[];
  /** The aborted transactions that had been forgotten by then. */
  readonly forgottenBelow: number;
  sizeBytes: number;
}

export function weightOf({ key, value, headers }: StoredRecord): number {
  let sizeBytes = RECORD_OVERHEAD_BYTES + (key?.length ?? 0) + (value?.length ?? 0);
  for (const header of headers) sizeBytes += 8 + Buffer.byteLength(header.key) + (header.value?.length ?? 0);
  return sizeBytes;
}

/** The index of the first item of which `isReached` holds, given that it holds of all after it. */
function bisect<T>(items: readonly T[], isReached: (item: T) => boolean): number {
  let low = 0;
  for (let high = items.length; low < high;) {
    const middle = (low + high) >> 1;
    if (isReached(items[middle]!)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Bounds the spans of all partitions together. The oldest goes first, and the newest always stays. */
export class SpanCache {
  private readonly holders = new Map<Span, Span[]>();
  private sizeBytes = 0;

  constructor(private readonly budgetBytes: number) {}

  add(span: Span, holder: Span[]): void {
    if (holder.length >= SPANS_PER_PARTITION) this.drop(holder[0]!);
    holder.push(span);
    this.holders.set(span, holder);
    this.sizeBytes += span.sizeBytes;
    this.grow(span, 0);
  }

  grow(span: Span, sizeBytes: number): void {
    if (!this.holders.has(span)) return;
    span.sizeBytes += sizeBytes;
    this.sizeBytes += sizeBytes;
    if (this.sizeBytes <= this.budgetBytes) return;
    for (const oldest of this.holders.keys()) {
      if (this.sizeBytes <= this.budgetBytes) return;
      if (oldest !== span) this.drop(oldest);
    }
  }

  drop(span: Span): void {
    const holder = this.holders.get(span);
    if (!holder) return;
    holder.splice(holder.indexOf(span), 1);
    this.holders.delete(span);
    this.sizeBytes -= span.sizeBytes;
  }
}

export class RecordSource {
  private readonly spans: Span[] = [];
  private removals = 0;

  constructor(
    private readonly log: Stream,
    private readonly committed: CommittedLog,
    private readonly cache: SpanCache,
  ) {}

  /** The span that covers a safe offset. It is a promise only if memory does not hold it. */
  spanAt(offset: number, maxBytes: number): Span | Promise<Span> {
    const { log, spans, removals } = this;
    const { forgottenBelow } = this.committed.aborted;
    if (offset < log.startOffset)
      return { startOffset: offset, endOffset: log.startOffset, batches: [], forgottenBelow, sizeBytes: 0 };
    for (let at = spans.length - 1; at >= 0; at--) if (this.isCurrentAt(spans[at]!, offset)) return spans[at]!;
    const endOffset = log.safeOffset;
    const bytes = log.read(offset, { maxBytes, endOffset, oversized: 'whole' });
    if (!(bytes instanceof Promise)) return this.keep(offset, endOffset, forgottenBelow, bytes);
    return bytes.then(
      (read) =>
        removals === this.removals ? this.keep(offset, endOffset, forgottenBelow, read) : this.spanAt(offset, maxBytes),
      (error: unknown) => {
        const isTrimmed = error instanceof WeirError && error.code === 'OFFSET_OUT_OF_RANGE';
        if (isTrimmed && offset < log.startOffset) return this.spanAt(offset, maxBytes);
        throw error;
      },
    );
  }

  /** Whether the span covers `offset`, and its aborted batches from there on are still known as such. */
  isCurrentAt(span: Span, offset: number): boolean {
    return covers(span, offset) && !this.committed.hasForgottenSince(span.forgottenBelow, offset);
  }

  batchIn({ batches }: Span, offset: number): Batch | undefined {
    const batch = batches[batches.length === 1 ? 0 : bisect(batches, ({ endOffset }) => endOffset > offset)];
    return batch && batch.baseOffset <= offset && offset < batch.endOffset ? batch : undefined;
  }

  /** Undefined if the log no longer holds it. */
  recordIn(span: Span, offset: number): StoredRecord | undefined {
    const batch = this.batchIn(span, offset);
    if (!batch || offset < this.log.startOffset) return undefined;
    const records = this.recordsOf(span, batch);
    const guess = records[offset - batch.baseOffset];
    if (guess?.offset === offset) return guess;
    const found = records[bisect(records, (record) => record.offset >= offset)];
    return found?.offset === offset ? found : undefined;
  }

  recordsOf(span: Span, batch: Batch): StoredRecord[] {
    if (batch.records) return batch.records;
    const { bytes } = batch;
    if (recordCountOf(bytes) === 0) return (batch.records = []);
    const plain = plainPayloadOf(bytes, MAX_PLAIN_BYTES, unreadableBatch);
    if (!plain) throw unreadableBatch(`it decompresses to more than ${MAX_PLAIN_BYTES} bytes`);
    batch.records = readRecords(bytes, plain);
    this.cache.grow(span, (codecOf(bytes) === 0 ? 0 : plain.length) + batch.records.length * DECODED_RECORD_BYTES);
    return batch.records;
  }

  /** The records at the first of some rising offsets, and at as many more as fit. Null for one that is gone. */
  async read(offsets: readonly number[], maxBytes: number): Promise<(StoredRecord | null)[]> {
    const records: (StoredRecord | null)[] = [];
    let span: Span | undefined;
    for (const [index, offset] of offsets.entries()) {
      if (!span || !covers(span, offset)) span = await this.spanAt(offset, readBytesFor(offsets, index));
      const record = this.recordIn(span, offset) ?? null;
      maxBytes -= record ? weightOf(record) : 0;
      if (maxBytes < 0 && records.length > 0) break;
      records.push(record);
    }
    return records;
  }

  /** Records have been taken out of the log, so all that has been read, or is being read, is out of date. */
  forgetAll(): void {
    this.removals++;
    this.forgetBelow(Infinity);
  }

  /** Frees the spans that lie wholly below `offset`. */
  forgetBelow(offset: number): void {
    for (const span of this.spans.filter(({ endOffset }) => endOffset <= offset)) this.cache.drop(span);
  }

  private keep(offset: number, safeOffset: number, forgottenBelow: number, bytes: Buffer): Span {
    const batches: Batch[] = [];
    for (let at = 0; at < bytes.length; at += batchSizeBytes(bytes, at)) {
      const batch = bytes.subarray(at, at + batchSizeBytes(bytes, at));
      batches.push({ bytes: batch, baseOffset: baseOffsetOf(batch), endOffset: endOffsetOf(batch) });
    }
    const span = {
      startOffset: Math.min(offset, batches[0]?.baseOffset ?? offset),
      endOffset: batches.at(-1)?.endOffset ?? Math.max(safeOffset, offset + 1),
      batches,
      forgottenBelow,
      sizeBytes: bytes.length + batches.length * DECODED_RECORD_BYTES,
    };
    if (batches.length > 0) this.cache.add(span, this.spans);
    return span;
  }
}

export function covers(span: Span, offset: number): boolean {
  return span.startOffset <= offset && offset < span.endOffset;
}

/** How much to read at `offsets[index]`, by whether its neighbour is wanted next. */
export function readBytesFor(offsets: readonly number[], index: number): number {
  const gap = (offsets[index + 1] ?? Infinity) - offsets[index]!;
  return gap > 0 && gap <= 16 ? RUN_READ_BYTES : LONE_READ_BYTES;
}
