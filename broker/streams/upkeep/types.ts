import type { Draft, View } from '#metadata/types';
import type { Sieve } from '#protocol/sieve';

export interface Span {
  readonly startOffset: number;
  readonly endOffset: number;
}

/** Committed offsets, by stream id. */
export type Spans = ReadonlyMap<number, Span>;

/** Which records a rewrite leaves out, besides those that are trimmed. */
export interface Sieves {
  /** For batches that lie in `span`. Undefined leaves them as they are. */
  sieveOf(streamId: number, span: Span): Sieve | undefined;
  /** Adds to the change that swaps a rewrite in. */
  onSwap?(draft: Draft, view: View, removedRecords: number): void;
}

/** Whole batches that lie in `span`. They last until the visit ends. Returns the offset at which to stop, if any. */
export type Visit = (streamId: number, batches: Buffer, span: Span) => Promise<number | undefined>;

/**
 * What compaction and erasure are built on. The calls work on many streams at once, a segment at a time, so their
 * requests grow with bytes and not with streams. They follow the data through merges, and wait out outages.
 */
export interface BucketWork {
  /** As `Tasks.every`. The work ends with upkeep: before the broker's last flush. Make the calls below from it. */
  every(name: string, intervalMs: number, work: (signal: AbortSignal) => Promise<void>): void;
  /** Visits the spans' batches, some perhaps twice. Gives, by stream id, the offset below which none was left out. */
  scan(spans: Spans, visit: Visit): Promise<Map<number, number>>;
  /** Rewrites the segments in which the sieves catch a record of the spans, or a part of the spans is trimmed. */
  sift(spans: Spans, sieves: Sieves): Promise<void>;
  /** Resolves once any rewrite that is under way on this broker has ended. */
  whenRewritten(): Promise<void>;
  /** Whether this broker is the one that deletes objects. */
  isCollector(): boolean;
  /** For the collector: resolves once every object that is outside the index by now is deleted. */
  whenCollected(): Promise<void>;
}
