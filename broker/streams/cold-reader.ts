/**
 * Reads committed batches from the bucket, through a cache of its own, so that a replay evicts no live data.
 *
 * - Only whole batches from verified blocks are returned.
 * - A read waits for one extent at most, and then takes what else memory holds.
 * - A request brings along the neighbouring blocks that any reader is about to want. So readers of many streams with
 *   small ranges cost requests by the byte, not by the range.
 */
import { findBlock } from '#objectstore/segment';
import type { Block, LocatedRange } from '#objectstore/segment-types';
import type { ObjectStore } from '#objectstore/store';
import { BATCH_HEADER_BYTES, baseOffsetOf, batchSizeBytes, endOffsetOf, maxTimestampOf } from '#protocol/batch-header';
import { kindOf } from '#runtime/errors';
import type { Runtime } from '#runtime/runtime';
import { KiB, MiB } from '#runtime/sizes';
import { type TaskRuntime, Tasks } from '#runtime/tasks';
import { BlockCache, type CachedSegment, type Extent, type Span } from './block-cache.ts';
import { ColdBudget } from './cold-reader-budget.ts';
import { type Cursor, Cursors, RANGES_AHEAD } from './cold-reader-cursors.ts';
import type { ReadOptions } from './types.ts';

const MAX_READ_AHEAD_BYTES = 32 * MiB;
const SMALLEST_INDEX_CACHE_BYTES = 256 * KiB;
/** A request may carry unwanted blocks between wanted ones: this much, plus twice what is wanted. */
const FREE_WASTE_BYTES = 16 * KiB;
/** After this many readers without a history have missed in one segment, more are expected: a consumer is starting. */
const CROWD = 3;
/** A block of this size is worth a request of its own. */
const SMALL_BLOCK_BYTES = 64 * KiB;
const NOTHING = Buffer.alloc(0);

export interface ColdReaderOptions {
  runtime: TaskRuntime & Pick<Runtime, 'metrics' | 'buffers'>;
  store: ObjectStore;
  /** For blocks. Indexes get a quarter as much again. */
  cacheBytes: number;
}

/** What a read has gathered. */
class Gathering {
  readonly pieces: Buffer[] = [];
  sizeBytes = 0;
  isFull = false;

  constructor(
    public endOffset: number,
    private readonly limits: ReadOptions,
  ) {}

  /** Takes the batches of `bytes[from, to)` that follow what it has, and returns where they lie. */
  take(bytes: Buffer, from: number, to: number): { from: number; to: number } {
    const { endOffset = Infinity, maxBytes, oversized } = this.limits;
    let start = from;
    while (start < to && endOffsetOf(bytes, start) <= this.endOffset) start += batchSizeBytes(bytes, start);
    let at = start;
    while (at < to) {
      const sizeBytes = batchSizeBytes(bytes, at);
      const fits = this.sizeBytes + sizeBytes <= maxBytes || (this.sizeBytes === 0 && oversized === 'whole');
      if (!fits || baseOffsetOf(bytes, at) >= endOffset) break;
      this.endOffset = endOffsetOf(bytes, at);
      this.sizeBytes += sizeBytes;
      at += sizeBytes;
    }
    this.isFull = at < to || this.endOffset >= endOffset || this.sizeBytes + BATCH_HEADER_BYTES > maxBytes;
    return { from: start, to: at };
  }

  toBuffer(): Buffer {
    const bytes = this.limits.allocate?.(this.sizeBytes) ?? Buffer.allocUnsafe(this.sizeBytes);
    let at = 0;
    for (const piece of this.pieces) at += piece.copy(bytes, at);
    return bytes;
  }
}

export class ColdReader {
  private readonly tasks: Tasks;
  private readonly budget: ColdBudget;
  private readonly cache: BlockCache;
  private readonly cursors: Cursors;
  private readonly indexCacheBytes: number;
  private readonly largestExtentBytes: number;
  private readonly reads = { hit: 0, miss: 0 };

  constructor({ runtime, store, cacheBytes }: ColdReaderOptions) {
    this.tasks = new Tasks(runtime);
    this.budget = new ColdBudget(runtime.clock);
    this.indexCacheBytes = Math.max(cacheBytes / 4, SMALLEST_INDEX_CACHE_BYTES);
    this.largestExtentBytes = cacheBytes / 4;
    const capacity = { blockBytes: cacheBytes, indexBytes: this.indexCacheBytes };
    this.cache = new BlockCache({ store, buffers: runtime.buffers, budget: this.budget, tasks: this.tasks, capacity });
    // Cursors look twice as far as they read ahead, and the last third holds what is being served.
    this.cursors = new Cursors(runtime.clock, Math.min(cacheBytes / 3, MAX_READ_AHEAD_BYTES));
    this.register(runtime);
  }

  /**
   * Whole batches, from the one that holds `offset` or the first after it. `ranges` is the stream's sorted list, and
   * `ranges[at]` the first that ends above `offset`. A missing object is `retriable`, and damage `corrupt`.
   */
  async read(ranges: readonly LocatedRange[], at: number, offset: number, limits: ReadOptions): Promise<Buffer> {
    this.tasks.signal.throwIfAborted();
    if (limits.oversized === 'nothing' && limits.maxBytes < BATCH_HEADER_BYTES) return NOTHING;
    const cursor = this.cursors.begin(ranges, at, offset, limits.maxBytes);
    const { ranges: upcoming } = cursor;
    const range = upcoming[0]!;
    const gathering = new Gathering(offset, limits);
    try {
      const opening = this.cache.open(range);
      const segment = opening instanceof Promise ? await opening : opening;
      const number = findBlock(segment.blocks, range, offset);
      const extent = segment.extents[number] ?? this.fetchFor(cursor, segment, number);
      const isHit = extent.bytes && segment === opening;
      this.reads[isHit ? 'hit' : 'miss']++;
      if (!isHit) this.budget.noteMiss();
      extent.readers++;
      if (!extent.bytes) await extent.loaded;
      extent.readers--;
      this.gather(gathering, range, extent, number);
      this.gatherCached(gathering, upcoming);
    } catch (error) {
      // The batches before the damage are good. The next read starts at the damage, and reports it.
      if (gathering.sizeBytes === 0 || kindOf(error) !== 'corrupt') throw error;
    } finally {
      this.cursors.end(cursor, gathering);
    }
    const batches = gathering.toBuffer();
    if (cursor.reads > 1) this.readAhead(cursor);
    return batches;
  }

  /** The first batch of `range` that ends above `fromOffset` and whose largest time is at or above `timestamp`. */
  async findByTime(range: LocatedRange, timestamp: number, fromOffset: number): Promise<Buffer | undefined> {
    if (range.endOffset <= fromOffset || range.maxTimestamp < timestamp) return undefined;
    const segment = await this.cache.open(range);
    for (let number = findBlock(segment.blocks, range, fromOffset); holds(range, segment.blocks[number]); number++) {
      const block = segment.blocks[number]!;
      if (block.maxTimestamp < timestamp) continue;
      const extent = segment.extents[number] ?? this.fetchFor(undefined, segment, number);
      extent.readers++;
      if (!extent.bytes) await extent.loaded;
      extent.readers--;
      const bytes = this.cache.verified(extent, number);
      const start = block.position - extent.position;
      for (let at = start; at < start + block.sizeBytes; at += batchSizeBytes(bytes, at)) {
        if (endOffsetOf(bytes, at) > fromOffset && maxTimestampOf(bytes, at) >= timestamp) {
          return Buffer.from(bytes.subarray(at, at + batchSizeBytes(bytes, at)));
        }
      }
    }
    return undefined;
  }

  /** Frees what the cache holds of the segments that fail the test. */
  keepOnly(isWanted: (key: string) => boolean): void {
    for (const key of this.cache.keys()) if (!isWanted(key)) this.cache.forget(key);
  }

  /** Reports how long a live write waited for its acknowledgement. Cold reads slow down while that rises. */
  noteLiveLatency(latencyMs: number): void {
    this.budget.noteLiveLatency(latencyMs);
  }

  /** Reads that are still waiting fail as `retriable`. */
  stop(): Promise<void> {
    const stopped = this.tasks.stop();
    this.budget.stop();
    return stopped;
  }

  /** Takes one piece: what a loaded extent holds of `range`, from block `first` on. */
  private gather(gathering: Gathering, range: LocatedRange, extent: Extent, first: number): void {
    const { blocks } = extent.segment;
    let from: number | undefined;
    let to = 0;
    try {
      for (let number = first; number < extent.end && holds(range, blocks[number]) && !gathering.isFull; number++) {
        const start = blocks[number]!.position - extent.position;
        const taken = gathering.take(this.cache.verified(extent, number), start, start + blocks[number]!.sizeBytes);
        from ??= taken.from;
        to = taken.to;
      }
    } finally {
      if (from !== undefined && to > from) gathering.pieces.push(extent.bytes!.subarray(from, to));
    }
  }

  private gatherCached(gathering: Gathering, ranges: readonly LocatedRange[]): void {
    for (const range of ranges) {
      while (gathering.endOffset < range.endOffset) {
        const segment = gathering.isFull ? undefined : this.cache.peek(range.key);
        if (!segment) return;
        const number = findBlock(segment.blocks, range, gathering.endOffset);
        const extent = segment.extents[number];
        if (!extent?.bytes) return;
        this.gather(gathering, range, extent, number);
      }
    }
  }

  private fetchFor(cursor: Cursor | undefined, segment: CachedSegment, number: number): Extent {
    const isNewcomer = (cursor?.reads ?? 1) === 1 && segment.blocks[number]!.sizeBytes < SMALL_BLOCK_BYTES;
    const isCrowded = isNewcomer && ++segment.newcomers > CROWD;
    const wanted = (block: Block): boolean =>
      (isCrowded && block.sizeBytes < SMALL_BLOCK_BYTES) || this.cursors.awaits(block);
    return this.cache.fetch(segment, this.widen(segment, number, wanted));
  }

  /** The span around block `number` that one request should fetch. */
  private widen({ blocks, extents }: CachedSegment, number: number, wanted: (block: Block) => boolean): Span {
    const limitBytes = Math.min(this.budget.readBytes, this.largestExtentBytes);
    let wantedBytes = blocks[number]!.sizeBytes;
    let wastedBytes = 0;
    const furthest = (step: 1 | -1): number => {
      let reached = number;
      let gapBytes = 0;
      for (let next = number + step; next >= 0 && next < blocks.length && !extents[next]; next += step) {
        const block = blocks[next]!;
        if (wantedBytes + wastedBytes + gapBytes + block.sizeBytes > limitBytes) break;
        if (wanted(block)) {
          wantedBytes += block.sizeBytes;
          wastedBytes += gapBytes;
          gapBytes = 0;
          reached = next;
        } else {
          gapBytes += block.sizeBytes;
          if (wastedBytes + gapBytes > FREE_WASTE_BYTES + 2 * wantedBytes) break;
        }
      }
      return reached;
    };
    const end = furthest(1) + 1;
    return { first: furthest(-1), end };
  }

  /** Fetches what is missing in the cursor's window, as far as the budget has room. The next read tries the rest. */
  private readAhead(cursor: Cursor): void {
    if (this.tasks.signal.aborted) return;
    let leftBytes = this.cursors.windowBytes(cursor);
    let leftIndexBytes = this.indexCacheBytes / 2;
    let indexBytes = this.cache.peek(cursor.ranges[0]!.key)?.indexBytes ?? 0;
    for (const range of cursor.ranges.slice(0, RANGES_AHEAD)) {
      if (range.endOffset <= cursor.offset) continue;
      const segment = this.cache.peek(range.key);
      indexBytes = segment?.indexBytes ?? indexBytes;
      leftIndexBytes -= indexBytes;
      if (leftBytes <= 0 || leftIndexBytes < 0 || !this.budget.hasRoom()) return;
      if (segment) {
        leftBytes = this.readAheadIn(segment, range, cursor.offset, leftBytes);
      } else {
        leftBytes -= range.sizeBytes;
        if (!this.cache.isOpening(range.key)) this.openAhead(cursor, range);
      }
    }
  }

  /** Returns what is left of `windowBytes`. */
  private readAheadIn(segment: CachedSegment, range: LocatedRange, offset: number, windowBytes: number): number {
    const { blocks, extents } = segment;
    let leftBytes = windowBytes;
    let number: number;
    try {
      number = findBlock(blocks, range, offset);
    } catch {
      return 0; // The read that gets there reports it.
    }
    for (; holds(range, blocks[number]); number++) {
      leftBytes -= blocks[number]!.sizeBytes;
      if (leftBytes < 0) break;
      if (extents[number]) continue;
      if (!this.budget.hasRoom()) return 0;
      this.cache.fetch(
        segment,
        this.widen(segment, number, (block) => this.cursors.awaits(block)),
      );
    }
    return leftBytes;
  }

  private openAhead(cursor: Cursor, range: LocatedRange): void {
    this.tasks.spawn('reading ahead', async () => {
      const segment = await Promise.resolve(this.cache.open(range)).catch(() => undefined);
      if (!segment || this.tasks.signal.aborted) return;
      // Only this range: a walk of the whole window could evict and reopen indexes without end.
      if (range.endOffset > cursor.offset) {
        this.readAheadIn(segment, range, cursor.offset, this.cursors.windowBytes(cursor) - bytesBefore(range, cursor));
      }
    });
  }

  private register({ metrics }: Pick<Runtime, 'metrics'>): void {
    metrics.counter(
      {
        name: 'weir_cold_reads_total',
        help: 'Reads of flushed data, by whether the block cache could answer at once.',
      },
      () => Object.entries(this.reads).map(([result, value]) => ({ labels: { result }, value })),
    );
    metrics.gauge({ name: 'weir_block_cache_bytes', help: 'Memory held for reads of flushed data.' }, () => [
      { labels: { kind: 'blocks' }, value: this.cache.blockBytes },
      { labels: { kind: 'indexes' }, value: this.cache.indexBytes },
    ]);
    metrics.gauge(
      {
        name: 'weir_cold_read_budget_ratio',
        help: 'The share of their budget that live latency leaves to cold reads.',
      },
      () => this.budget.allowedShare,
    );
  }
}

/** For a block at or after the range's first. */
function holds(range: LocatedRange, block: Block | undefined): boolean {
  return block !== undefined && block.position < range.position + range.sizeBytes;
}

/** The size of the ranges that lie wholly between the cursor and `range`. */
function bytesBefore(range: LocatedRange, cursor: Cursor): number {
  let sizeBytes = 0;
  for (const other of cursor.ranges) {
    if (other.startOffset >= cursor.offset && other.endOffset <= range.startOffset) sizeBytes += other.sizeBytes;
  }
  return sizeBytes;
}
