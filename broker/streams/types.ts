import type { Durability } from '#metadata/rows';

/** Part of the WAL is kept for `reserved` writes (checkpoints, offsets, acks, markers), so that records cannot starve them. */
export type WriteClass = 'records' | 'reserved';

export interface ReadOptions {
  /** Read no batch that starts at or above this. By default, and at most, `safeOffset`. */
  endOffset?: number;
  maxBytes: number;
  /** What to do when the first batch alone is larger than `maxBytes`. */
  oversized: 'whole' | 'nothing';
  /** Where the result's memory comes from, for a caller that can use it again. */
  allocate?: (sizeBytes: number) => Buffer;
}

/** A run of a stream that lies in one segment. */
export interface StoredRange {
  readonly startOffset: number;
  readonly endOffset: number;
  readonly sizeBytes: number;
  readonly maxTimestamp: number;
}

/**
 * An append-only run of Kafka v2 record batches, addressed by offset, as its owner sees it at one epoch.
 *
 * `startOffset <= committedOffset <= safeOffset <= nextOffset`, and none of them ever falls. Once the shard closes,
 * `append` and reads fail as `retriable`, and waits for what is not yet safe as `unknown-outcome`, both with the code
 * NOT_LEADER_OR_FOLLOWER.
 */
export interface Stream {
  readonly id: number;
  readonly startOffset: number;
  /** The end of what is in the bucket. */
  readonly committedOffset: number;
  /** The end of what may be acknowledged and shown. */
  readonly safeOffset: number;
  /** The end of what has been appended. */
  readonly nextOffset: number;
  /** The size of the committed ranges and the unflushed tail. */
  readonly sizeBytes: number;

  /**
   * Copies in one batch, whose CRC the caller has verified, and whose base offset is at or above `nextOffset`. Ask
   * `Shards.room` first.
   */
  append(batch: Buffer): void;
  /** Resolves once `safeOffset` has reached `endOffset`, which is at most `nextOffset`. */
  whenSafe(endOffset: number): Promise<void>;
  /** Resolves once `committedOffset` has reached `endOffset`, which is at most `nextOffset`. Hurries the flush. */
  whenCommitted(endOffset: number): Promise<void>;
  /** `listener` runs whenever `safeOffset` or `startOffset` has advanced, and on closing. Returns the way to stop. */
  watch(listener: () => void): () => void;

  /**
   * Whole safe batches, from the one that holds `offset` or the first after it. It may return fewer bytes than it could,
   * but none only at the end or by `oversized`. The result is a promise only when memory does not hold the answer, and
   * must not be changed. An offset below `startOffset` is `invalid`, with the code OFFSET_OUT_OF_RANGE.
   */
  read(offset: number, options: ReadOptions): Buffer | Promise<Buffer>;
  /** An estimate of the safe bytes from `offset` on, exact in the tail. */
  bytesAfter(offset: number): number;
  /** The first safe batch that ends above `fromOffset` and whose largest timestamp is at or above `timestamp`. */
  findByTime(timestamp: number, fromOffset: number): Promise<Buffer | undefined>;
  /** The largest timestamp of any safe batch that is still held, or -1. */
  maxTimestamp(): number;
  /** What is committed and not wholly trimmed, oldest first. */
  ranges(): readonly StoredRange[];
  /** From now on, committed batches that start below `offset` are read from the bucket, where they may be rewritten. */
  uncache(offset: number): void;

  /**
   * Durably raises `startOffset` to `offset`, at most `safeOffset`; it flushes first if need be. State derived from the
   * bytes below must be in a committed checkpoint already. Concurrent trims share one metadata entry.
   */
  trim(offset: number): Promise<void>;
}

/** One kind of state in a journal. It changes its memory first and appends the matching delta in the same turn. */
export interface JournalSection {
  /** From `SECTIONS`. */
  readonly id: number;
  /** Applies a stored entry, while the journal opens. Entries of a checkpoint come first, then deltas, in order. */
  replay(entry: Buffer): void;
  /** Entries that rebuild the present state from nothing, each at most `MAX_JOURNAL_ENTRY_BYTES`. */
  checkpoint(): Iterable<Buffer>;
}

/** The sections of all journals. These numbers are stored. */
export const SECTIONS = {
  producers: 1,
  groups: 2,
  queues: 4,
  queueSeats: 5,
  aborted: 6,
  transactions: 7,
  pendingOffsets: 8,
} as const;

export const MAX_JOURNAL_ENTRY_BYTES = 8 * 1024 * 1024;

/** A hidden stream of deltas and checkpoints. It checkpoints and trims itself. */
export interface Journal {
  /** Rises with every append, from one owner to the next too. */
  readonly nextOffset: number;
  /** Replays what is stored into `sections`. Call it once, before any append. An unknown section is `corrupt`. */
  open(sections: readonly JournalSection[]): Promise<void>;
  /** Appends deltas, which survive together or not at all. Ask `Shards.room('reserved')` first. Throws once closed. */
  append(section: JournalSection, ...entries: Buffer[]): void;
  /** Resolves once all appended so far is safe. Wait for it before acknowledging or showing state read from memory. */
  whenSafe(): Promise<void>;
  /** Resolves once all appended so far is in the bucket. Hurries the flush. */
  whenCommitted(): Promise<void>;
  /** Writes a checkpoint now, and resolves once all that came before it is trimmed. */
  renew(): Promise<void>;
}

/** A partition or coordinator slot that this broker owns, for one epoch. */
export interface Shard {
  readonly id: number;
  readonly epoch: number;
  readonly log: Stream;
  readonly journal: Journal;
  /** Aborts, with a `retriable` NOT_LEADER_OR_FOLLOWER error, when the shard moves, is deleted or the broker stops. */
  readonly signal: AbortSignal;
  /** What the next append waits for. It follows the metadata. */
  readonly durability: Durability;
}

/** What lives on a shard: a partition's state, or a coordinator's. */
export interface Tenant {
  /**
   * The shard is about to be handed over, and `Host` no longer gives this tenant out. Refuse new writes from now on, and
   * append what makes the next opening quick. Not called when the shard is lost or deleted.
   */
  handOver(): Promise<void>;
}

/** Opens the tenants of one kind of shard, lazily and once for each epoch. */
export interface Host<T extends Tenant> {
  /** The tenant, if it is open and serving. */
  peek(shardId: number): T | undefined;
  /** Rejects as `retriable`, with the code NOT_LEADER_OR_FOLLOWER, unless this broker owns and serves the shard. */
  open(shardId: number): Promise<T>;
  /** The tenants that are open. */
  opened(): Iterable<T>;
}

/** The shards that this broker owns. */
export interface Shards {
  /** Registers the one host for a kind of shard. A failed opening is tried again by the next `open`. */
  host<T extends Tenant>(kind: 'partition' | 'slot', open: (shard: Shard) => Promise<T>): Host<T>;
  /** A served shard, without opening its tenant: enough for sizes, offsets and ranges. */
  get(shardId: number): Shard | undefined;
  all(): Iterable<Shard>;
  /**
   * Undefined if the WAL has room for a write now. Otherwise a promise of room, granted in order of asking, which
   * rejects as `retriable` (REQUEST_TIMED_OUT) after `timeoutMs`. Append in the same turn, or right after the await.
   */
  room(writeClass: WriteClass, timeoutMs: number): Promise<void> | undefined;
}
