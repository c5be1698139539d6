/**
 * Holds the indexes of segments, and extents: runs of adjacent blocks, each fetched by one request.
 *
 * - A block is in at most one extent, from the moment its fetch is asked for, so concurrent readers share a request.
 * - Bytes leave only through `verified`. An extent that fails, to load or to verify, is forgotten.
 * - An evicted extent's buffer is used again, unless a reader waits for it. So a reader copies out in one turn.
 * - Extents leave in the order they came. Under least-recently-used, what a replay has just finished with would
 *   outlive what has been read ahead for it.
 */
import { TAIL_BYTES, type SegmentSource, fetchBytes, fetchIndex } from '#objectstore/segment-fetch';
import type { Block, LocatedRange } from '#objectstore/segment-types';
import { verifyBlock } from '#objectstore/segment';
import type { ObjectStore } from '#objectstore/store';
import type { BufferPool } from '#runtime/buffer-pool';
import { kindOf } from '#runtime/errors';
import type { Tasks } from '#runtime/tasks';
import type { ColdBudget } from './cold-reader-budget.ts';

/** Estimates of what the bookkeeping takes in memory. */
const INDEX_BYTES_PER_BLOCK = 160;
const ENTRY_BYTES = 512;

export interface CachedSegment {
  readonly source: SegmentSource;
  readonly blocks: readonly Block[];
  /** By block number. */
  readonly extents: (Extent | undefined)[];
  readonly indexBytes: number;
  /** How many readers have come to it without a history, and missed. */
  newcomers: number;
}

/** The blocks numbered from `first` up to `end`. */
export interface Span {
  first: number;
  end: number;
}

export interface Extent extends Readonly<Span> {
  readonly segment: CachedSegment;
  readonly position: number;
  readonly sizeBytes: number;
  /** Set when `loaded` resolves. */
  bytes: Buffer | undefined;
  loaded: Promise<void>;
  /** How many wait for `loaded`. They count themselves. */
  readers: number;
  /** By block number, from `first`. */
  readonly isVerified: Uint8Array;
}

export interface BlockCacheOptions {
  store: ObjectStore;
  buffers: BufferPool;
  budget: ColdBudget;
  tasks: Tasks;
  capacity: { blockBytes: number; indexBytes: number };
}

export class BlockCache {
  blockBytes = 0;
  indexBytes = 0;
  /** In order of last use. */
  private readonly segments = new Map<string, CachedSegment>();
  private readonly opening = new Map<string, Promise<CachedSegment>>();
  /** The loaded ones, in order of arrival. */
  private readonly extents = new Set<Extent>();

  constructor(private readonly options: BlockCacheOptions) {}

  peek(key: string): CachedSegment | undefined {
    return this.segments.get(key);
  }

  isOpening(key: string): boolean {
    return this.opening.has(key);
  }

  /** The segment with its index. */
  open({ key, segmentBytes }: LocatedRange): CachedSegment | Promise<CachedSegment> {
    const cached = this.segments.get(key);
    if (cached) {
      this.segments.delete(key);
      this.segments.set(key, cached);
      return cached;
    }
    let opening = this.opening.get(key);
    if (!opening) {
      const { store, tasks } = this.options;
      opening = this.loadIndex({ store, key, segmentBytes, signal: tasks.signal });
      this.opening.set(key, opening);
      this.own(opening);
    }
    return opening;
  }

  /** Drops all that it has of a segment. */
  forget(key: string): void {
    const segment = this.segments.get(key);
    if (!segment) return;
    this.segments.delete(key);
    this.indexBytes -= segment.indexBytes;
    for (const extent of new Set(segment.extents)) if (extent?.bytes) this.evict(extent);
  }

  /** The segments that it has anything of. */
  keys(): string[] {
    return [...this.segments.keys()];
  }

  /** Starts to fetch blocks that are in no extent. */
  fetch(segment: CachedSegment, span: Span): Extent {
    const extent = this.addExtent(segment, span);
    const { position, sizeBytes } = extent;
    extent.loaded = this.options.budget
      .run(sizeBytes, () => fetchBytes(segment.source, position, this.options.buffers.take(sizeBytes)))
      .then(
        (bytes) => {
          this.fill(extent, bytes);
          if (extent.readers === 0) verifyEarly(extent);
        },
        (error: unknown) => {
          this.evict(extent);
          throw error;
        },
      );
    this.own(extent.loaded);
    return extent;
  }

  /** The bytes of a loaded extent, in which block `number` is now known to be sound. Throws `corrupt` otherwise. */
  verified(extent: Extent, number: number): Buffer {
    try {
      if (!extent.isVerified[number - extent.first]) verify(extent, number);
    } catch (error) {
      this.evict(extent);
      throw error;
    }
    return extent.bytes!;
  }

  private async loadIndex(source: SegmentSource): Promise<CachedSegment> {
    const { budget, capacity } = this.options;
    let blocks: Block[], tail: Buffer;
    try {
      ({ blocks, tail } = await budget.run(Math.min(TAIL_BYTES, source.segmentBytes), () => fetchIndex(source)));
    } finally {
      this.opening.delete(source.key);
    }
    const indexBytes = ENTRY_BYTES + blocks.length * INDEX_BYTES_PER_BLOCK;
    const segment = { source, blocks, extents: new Array<Extent | undefined>(blocks.length), indexBytes, newcomers: 0 };
    for (const oldest of this.segments.keys()) {
      if (this.indexBytes + indexBytes <= capacity.indexBytes) break;
      this.forget(oldest);
    }
    this.segments.set(source.key, segment);
    this.indexBytes += indexBytes;
    if (tail.length === source.segmentBytes) this.fill(this.addExtent(segment, { first: 0, end: blocks.length }), tail);
    return segment;
  }

  private addExtent(segment: CachedSegment, { first, end }: Span): Extent {
    const { position } = segment.blocks[first]!;
    const last = segment.blocks[end - 1]!;
    const extent: Extent = {
      segment,
      first,
      end,
      position,
      sizeBytes: last.position + last.sizeBytes - position,
      bytes: undefined,
      loaded: Promise.resolve(),
      readers: 0,
      isVerified: new Uint8Array(end - first),
    };
    segment.extents.fill(extent, first, end);
    return extent;
  }

  private fill(extent: Extent, bytes: Buffer): void {
    extent.bytes = bytes;
    this.extents.add(extent);
    this.blockBytes += costOf(extent);
    // An extent keeps its index alive, so it may not outlast that index's place in the cache.
    if (this.segments.get(extent.segment.source.key) !== extent.segment) this.evict(extent);
    for (const oldest of this.extents) {
      if (this.blockBytes <= this.options.capacity.blockBytes) break;
      this.evict(oldest);
      if (oldest.readers === 0) this.options.buffers.giveBack(oldest.bytes!);
    }
  }

  private evict(extent: Extent): void {
    if (this.extents.delete(extent)) this.blockBytes -= costOf(extent);
    const { extents } = extent.segment;
    if (extents[extent.first] === extent) extents.fill(undefined, extent.first, extent.end);
  }

  /** A failed fetch is reported by the readers that wait for it. One that nobody waits for is simply made again. */
  private own(fetch: Promise<unknown>): void {
    const ended = fetch.catch((error: unknown) => {
      if (kindOf(error) === 'bug') throw error;
    });
    this.options.tasks.spawn('reading from the bucket', () => ended);
  }
}

function verify(extent: Extent, number: number): void {
  const block = extent.segment.blocks[number]!;
  const start = block.position - extent.position;
  verifyBlock(extent.bytes!.subarray(start, start + block.sizeBytes), block, extent.segment.source.key);
  extent.isVerified[number - extent.first] = 1;
}

/** What was read ahead is verified while nobody waits for it, so that a fetch of many ranges is not one long turn. */
function verifyEarly(extent: Extent): void {
  try {
    for (let number = extent.first; number < extent.end; number++) verify(extent, number);
  } catch {
    // The read that gets there reports it.
  }
}

function costOf(extent: Extent): number {
  return ENTRY_BYTES + extent.bytes!.length;
}
