import { batchSizeBytes, baseOffsetOf, hasValidCrc } from '#protocol/batch-header';
import { corrupt, invalid, kindOf, retriable } from '#runtime/errors';
import { KiB, MiB } from '#runtime/sizes';
import type { FrameLog } from '#wal/types';
import type { ColdReader } from './cold-reader.ts';
import type { OwnedStream } from './stream.ts';
import type { ReadOptions } from './types.ts';

const NOTHING = Buffer.alloc(0);
/** Batches closer than this in the WAL are read in one call, with what lies between. */
const NEARBY_BYTES = 64 * KiB;
const MAX_SPAN_BYTES = 4 * MiB;
const MAX_SPANS = 32;
/** What a byte read costs, beside a byte written. */
const READ_WORK = 0.5;

/** Finds a stream's batches: in the WAL's memory, else in its files, else in the bucket. */
export class StreamReader {
  readonly bytesRead = { memory: 0, wal: 0, bucket: 0 };

  constructor(
    private readonly log: FrameLog,
    private readonly cold: ColdReader,
  ) {}

  read(stream: OwnedStream, offset: number, options: ReadOptions): Buffer | Promise<Buffer> {
    checkReadable(stream, offset);
    const { tail } = stream;
    const endOffset = Math.min(options.endOffset ?? Infinity, stream.safeOffset);
    if (offset >= endOffset) return NOTHING;

    const first = tail.firstEndingAbove(offset);
    const inTail = first < tail.end && (first > tail.first || tail.baseOffset(first) <= offset);
    const cached = first < tail.end && tail.position(first) >= this.log.cachedPosition;
    if (offset < stream.committedOffset && !(inTail && cached)) {
      return this.readBucket(stream, offset, { ...options, endOffset });
    }

    let end = first;
    let sizeBytes = 0;
    for (; end < stream.unsafeEntry && tail.baseOffset(end) < endOffset; end++) {
      const grown = sizeBytes + tail.sizeBytes(end);
      if (grown > options.maxBytes && (end > first || options.oversized === 'nothing')) break;
      sizeBytes = grown;
    }
    if (end === first) return NOTHING;
    if (!cached) return this.readWal(stream, first, end);
    const bytes = options.allocate?.(sizeBytes) ?? Buffer.allocUnsafe(sizeBytes);
    for (let entry = first, at = 0; entry < end; at += tail.sizeBytes(entry++)) {
      this.log.copyCached(tail.position(entry), tail.sizeBytes(entry), bytes, at);
    }
    return this.count(stream, 'memory', bytes);
  }

  async findByTime(stream: OwnedStream, timestamp: number, fromOffset: number): Promise<Buffer | undefined> {
    const { stored, tail } = stream;
    for (let offset = fromOffset; ;) {
      offset = Math.max(offset, stream.startOffset);
      checkReadable(stream, offset);
      if (offset >= stream.committedOffset) {
        let entry = tail.firstEndingAbove(offset);
        while (entry < stream.unsafeEntry && tail.maxTimestamp(entry) < timestamp) entry++;
        if (entry >= stream.unsafeEntry) return undefined;
        return this.read(stream, Math.max(offset, tail.baseOffset(entry)), { maxBytes: 1, oversized: 'whole' });
      }
      const { ranges } = stored;
      let at = stored.firstEndingAbove(offset);
      while (at < ranges.length && ranges[at]!.maxTimestamp < timestamp) at++;
      const range = ranges[at];
      if (!range || range.startOffset >= stream.committedOffset) {
        offset = stream.committedOffset;
        continue;
      }
      const batch = await this.cold.findByTime(range, timestamp, offset);
      if (batch && baseOffsetOf(batch) < stream.safeOffset) return batch;
      offset = Math.min(range.endOffset, stream.committedOffset);
    }
  }

  private async readBucket(stream: OwnedStream, offset: number, options: ReadOptions): Promise<Buffer> {
    const { stored } = stream;
    for (;;) {
      const at = stored.firstEndingAbove(offset);
      const range = stored.ranges[at];
      if (!range || range.startOffset > offset) {
        throw corrupt(`the index has no segment for offset ${offset} of stream ${stream.id}`);
      }
      try {
        return this.count(stream, 'bucket', await this.cold.read(stored.ranges, at, offset, options));
      } catch (error) {
        // The segment may have been rewritten or trimmed away while it was being read.
        checkReadable(stream, offset);
        const moved = stored.ranges[stored.firstEndingAbove(offset)]?.key !== range.key;
        if (!moved || kindOf(error) !== 'retriable') throw error;
      }
    }
  }

  /** Reads uncommitted batches that have left memory. Every read starts in this turn, before a release can pass them. */
  private async readWal(stream: OwnedStream, first: number, end: number): Promise<Buffer> {
    const { tail } = stream;
    const spans: Promise<Buffer[]>[] = [];
    for (let entry = first; entry < end && spans.length < MAX_SPANS;) {
      const position = tail.position(entry);
      const places: { at: number; sizeBytes: number }[] = [];
      let spanBytes = 0;
      do {
        places.push({ at: tail.position(entry) - position, sizeBytes: tail.sizeBytes(entry) });
        spanBytes = tail.position(entry) - position + tail.sizeBytes(entry++);
      } while (entry < end && spanBytes < MAX_SPAN_BYTES && tail.position(entry) - position - spanBytes < NEARBY_BYTES);
      const span = Buffer.allocUnsafe(spanBytes);
      const reading = this.log.read(position, span);
      spans.push(reading.then(() => places.map(({ at, sizeBytes }) => span.subarray(at, at + sizeBytes))));
      if (spanBytes >= MAX_SPAN_BYTES) break;
    }
    const batches = (await Promise.all(spans)).flat();
    if (!batches.every((batch) => batchSizeBytes(batch) === batch.length && hasValidCrc(batch))) {
      throw corrupt(`the WAL's copy of a batch of stream ${stream.id} is damaged`);
    }
    return this.count(stream, 'wal', Buffer.concat(batches));
  }

  private count(stream: OwnedStream, source: keyof StreamReader['bytesRead'], bytes: Buffer): Buffer {
    this.bytesRead[source] += bytes.length;
    stream.workBytes += bytes.length * READ_WORK;
    return bytes;
  }
}

function checkReadable(stream: OwnedStream, offset: number): void {
  const { closure } = stream.owner;
  if (closure) throw retriable('NOT_LEADER_OR_FOLLOWER', closure.message);
  if (offset < stream.startOffset) {
    throw invalid('OFFSET_OUT_OF_RANGE', `offset ${offset} is below the start of the log, ${stream.startOffset}`);
  }
}
