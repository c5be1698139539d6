/**
 * A partition's records by offset, through a cache that the broker's subscriptions share.
 *
 * - A span's bytes are lent. Once it is spent and has left the cache, they go back in a later turn, and it covers nothing.
 *   So check `covers` after a wait, and copy what must outlast the turn.
 */
import { baseOffsetOf, batchSizeBytes, codecOf, endOffsetOf, recordCountOf } from '#protocol/batch-header';
import { MAX_PLAIN_BYTES, plainPayloadOf } from '#protocol/compression/payload';
import { unreadableBatch } from '#protocol/find-by-time';
import { hasQueueHeaders } from '#protocol/queue-headers';
import { RecordFinder, type StoredRecord, recordsIn } from '#protocol/records';
import { WeirError } from '#runtime/errors';
import type { Runtime } from '#runtime/runtime';
import { KiB, MiB } from '#runtime/sizes';
import type { Stream } from '#broker/streams/types';
import type { CommittedLog } from '#broker/topics/committed-log';

export const RUN_READ_BYTES = MiB;
/** For a record whose neighbours are not wanted. */
export const LONE_READ_BYTES = 16 * KiB;
const SPANS_PER_PARTITION = 64;
const BATCH_OVERHEAD_BYTES = 256;
/** What a record counts for in a reply, beside its key, value and headers. */
const RECORD_OVERHEAD_BYTES = 128;

export interface Batch {
  readonly bytes: Buffer;
  readonly baseOffset: number;
  readonly endOffset: number;
  /** Its payload, if that had to be decompressed. */
  plain?: Buffer;
  finder?: RecordFinder;
  isPlain?: boolean;
}

/** All that the log held from `startOffset` to `endOffset`, when it was read. */
export interface Span {
  readonly startOffset: number;
  endOffset: number;
  readonly batches: readonly Batch[];
  /** The aborted transactions that had been forgotten by then. */
  readonly forgottenBelow: number;
  sizeBytes: number;
  readonly loan?: Buffer;
  /** Whether a reader has got to its last batch. Until then, one may be waiting to use it. */
  isSpent?: boolean;
}

/** Whether the batch has a record at each offset, and none has a header that subscriptions act on. */
export function isPlain(batch: Batch): boolean {
  const { bytes, baseOffset, endOffset } = batch;
  return (batch.isPlain ??=
    codecOf(bytes) === 0 && recordCountOf(bytes) === endOffset - baseOffset && !hasQueueHeaders(bytes));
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

  constructor(
    private readonly budgetBytes: number,
    private readonly runtime: Pick<Runtime, 'buffers' | 'clock'>,
  ) {}

  readonly allocate = (sizeBytes: number): Buffer => this.runtime.buffers.take(sizeBytes);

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
    if (!span.isSpent) return;
    this.runtime.clock.defer(() => {
      if (span.loan && this.runtime.buffers.giveBack(span.loan)) span.endOffset = span.startOffset;
    });
  }
}

export class RecordSource {
  private readonly spans: Span[] = [];
  private removals = 0;
  /** How many offsets the last batch that was read spans. Records closer than this are likely to come in one read. */
  batchOffsets = 1;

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
    const bytes = log.read(offset, { maxBytes, endOffset, oversized: 'whole', allocate: this.cache.allocate });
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

  batchIn(span: Span, offset: number): Batch | undefined {
    const { batches } = span;
    const index = batches.length === 1 ? 0 : bisect(batches, ({ endOffset }) => endOffset > offset);
    const batch = batches[index];
    if (index === batches.length - 1) span.isSpent = true;
    return batch && batch.baseOffset <= offset && offset < batch.endOffset ? batch : undefined;
  }

  /** A copy. Undefined if the log no longer holds it. */
  recordIn(span: Span, offset: number): StoredRecord | undefined {
    const batch = this.batchIn(span, offset);
    if (!batch || offset < this.log.startOffset || recordCountOf(batch.bytes) === 0) return undefined;
    if (!batch.finder) {
      batch.finder = new RecordFinder(batch.bytes, this.plainOf(span, batch));
      this.cache.grow(span, BATCH_OVERHEAD_BYTES + batch.finder.sizeBytes);
    }
    return batch.finder.find(offset);
  }

  /** They point into the span. */
  recordsOf(span: Span, batch: Batch): Iterable<StoredRecord> {
    return recordCountOf(batch.bytes) === 0 ? [] : recordsIn(batch.bytes, this.plainOf(span, batch));
  }

  /** The records at the first of some rising offsets, and at as many more as fit. Null for one that is gone. */
  async read(offsets: readonly number[], maxBytes: number): Promise<(StoredRecord | null)[]> {
    const records: (StoredRecord | null)[] = [];
    let span: Span | undefined;
    for (const [index, offset] of offsets.entries()) {
      while (!span || !covers(span, offset)) span = await this.spanAt(offset, readBytesFor(offsets, index));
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

  private plainOf(span: Span, batch: Batch): Buffer | undefined {
    if (batch.plain || codecOf(batch.bytes) === 0) return batch.plain;
    batch.plain = plainPayloadOf(batch.bytes, MAX_PLAIN_BYTES, unreadableBatch);
    if (!batch.plain) throw unreadableBatch(`it decompresses to more than ${MAX_PLAIN_BYTES} bytes`);
    this.cache.grow(span, batch.plain.length);
    return batch.plain;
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
      sizeBytes: bytes.length + batches.length * BATCH_OVERHEAD_BYTES,
      loan: bytes,
      isSpent: false,
    };
    if (batches.length === 0) return span;
    this.batchOffsets = batches[0]!.endOffset - batches[0]!.baseOffset;
    this.cache.add(span, this.spans);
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
