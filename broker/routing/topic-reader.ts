/**
 * Reads partitions from wherever they are served.
 *
 * - A reader has at most one fetch under way at each broker, and starts the next only when it has handed out all that
 *   the last one brought. So a reader that is not asked for more holds one fetch a broker and one opened batch.
 * - Each partition's records come in order and once, across moves and takeovers.
 */
import { batchSizeBytes, endOffsetOf, isControl } from '#protocol/batch-header';
import { MAX_PLAIN_BYTES, plainPayloadOf } from '#protocol/compression/payload';
import { type StoredRecord, recordsIn } from '#protocol/records';
import { WeirError, corrupt, isTransient, retriable } from '#runtime/errors';
import { Queue } from '#runtime/queue';
import { Condition } from '#runtime/waiting';
import type { Node } from '../cluster/types.ts';
import type { BrokerContext } from '../context.ts';
import type { Principal } from '../principal.ts';
import { withTimeout } from '../topics/deadline.ts';
import type { Fetched, PartitionRead } from '../topics/fetch.ts';
import { type Outcome, asRefusal } from '../topics/outcome.ts';
import { type Forwarding, type Packed, type Remote, unpack } from './forwarding.ts';
import { FORWARD_TIMEOUT_MS, MAX_PIECE_BYTES, READ_AHEAD_BYTES } from './limits.ts';

/** A partition that moves to a broker with a fetch under way waits this long at most. */
const FETCH_WAIT_MS = 1000;
const RETRY_MS = 50;
/** Counted for each record and header, above what framing them takes. */
const RECORD_OVERHEAD_BYTES = 48;
const HEADER_OVERHEAD_BYTES = 16;

/** `committed` leaves out the records of open and aborted transactions. */
export type Visibility = 'committed' | 'uncommitted';

export type FetchThere = Remote<
  { reads: PartitionRead[]; visibility: Visibility; maxWaitMs: number },
  Packed<Fetched>[]
>;

export interface Range {
  readonly topic: { readonly id: string; readonly name: string };
  readonly partition: number;
  readonly offset: number;
  /** Without it, the reader waits for new records, and waits out any outage. */
  readonly endOffset?: number;
}

/** Consecutive records of one partition. Their buffers are views of the broker's caches. */
export interface Piece {
  topic: string;
  partition: number;
  /** Empty if only the position has advanced. */
  records: StoredRecord[];
  nextOffset: number;
  /** How far the partition could be read. */
  endOffset: number;
}

export interface ReaderOptions {
  principal: Principal;
  visibility: Visibility;
  /** Where to go on in a partition that does not hold the offset. It may reject with `error`. */
  relocate(range: Range, error: WeirError): Promise<number>;
  /** Ends the reader. It must abort in the end, or a fetch may be left waiting. */
  signal: AbortSignal;
}

interface Cursor extends Range {
  offset: number;
  /** A fetch is under way for it, or has brought something that has not been handed out. */
  isBusy: boolean;
  retryAtMs: number;
  failingSinceMs: number | undefined;
}

/** What a fetch brought for one partition. */
interface Arrival {
  readonly cursor: Cursor;
  readonly nodeId: number;
  readonly records: Iterator<StoredRecord, undefined>;
  /** Taken from `records`, and left for the next piece. */
  held?: StoredRecord;
  readonly nextOffset: number;
  readonly endOffset: number;
}

function sizeOf({ key, value, headers }: StoredRecord): number {
  let sizeBytes = RECORD_OVERHEAD_BYTES + (key?.length ?? 0) + (value?.length ?? 0);
  for (const header of headers) {
    sizeBytes += HEADER_OVERHEAD_BYTES + Buffer.byteLength(header.key) + (header.value?.length ?? 0);
  }
  return sizeBytes;
}

function* recordsBetween(batches: Buffer, from: number, end: number): Generator<StoredRecord, undefined> {
  const damaged = (problem: string): WeirError => corrupt(`A stored record batch cannot be read: ${problem}`);
  for (let at = 0; at < batches.length; at += batchSizeBytes(batches, at)) {
    if (isControl(batches, at)) continue;
    const batch = batches.subarray(at, at + batchSizeBytes(batches, at));
    const plain = plainPayloadOf(batch, MAX_PLAIN_BYTES, damaged);
    if (!plain) throw damaged(`it decompresses to more than ${MAX_PLAIN_BYTES} bytes`);
    for (const record of recordsIn(batch, plain)) {
      if (record.offset >= end) return;
      if (record.offset >= from) yield record;
    }
  }
}

function endOfBatches(batches: Buffer, offset: number): number {
  let end = offset;
  for (let at = 0; at < batches.length; at += batchSizeBytes(batches, at)) end = endOffsetOf(batches, at);
  return end;
}

export class TopicReader {
  /** Those that were served longest ago come first. */
  private readonly cursors = new Set<Cursor>();
  private readonly arrivals = new Queue<Arrival>();
  /** For each broker in use: its fetch, and the arrivals from it. */
  private readonly uses = new Map<number, number>();
  private readonly changed = new Condition();
  private failure: Error | undefined;

  constructor(
    private readonly context: BrokerContext,
    private readonly forwarding: Forwarding,
    private readonly fetchThere: FetchThere,
    private readonly options: ReaderOptions,
  ) {}

  /** Whether every range has been read to its end. */
  get isDone(): boolean {
    return this.cursors.size === 0;
  }

  add(range: Range): void {
    if (range.offset === range.endOffset) return;
    this.cursors.add({ ...range, isBusy: false, retryAtMs: 0, failingSinceMs: undefined });
  }

  /** The next piece, or undefined if there was none for a moment. One call at a time. */
  async next(maxRecords = Infinity): Promise<Piece | undefined> {
    const { signal } = this.options;
    signal.throwIfAborted();
    if (this.arrivals.length === 0 && !this.failure) {
      const timeoutMs = this.startFetches() ? RETRY_MS : FETCH_WAIT_MS;
      await this.changed.next(signal, { clock: this.context.runtime.clock, timeoutMs });
    }
    const arrival = this.arrivals.peek();
    if (arrival) return this.cut(arrival, maxRecords);
    if (this.failure) throw this.failure;
    return undefined;
  }

  private cut(arrival: Arrival, maxRecords: number): Piece {
    const { cursor, endOffset } = arrival;
    const records: StoredRecord[] = [];
    let sizeBytes = 0;
    while ((arrival.held ??= arrival.records.next().value) && records.length < maxRecords) {
      sizeBytes += sizeOf(arrival.held);
      if (sizeBytes > MAX_PIECE_BYTES && records.length > 0) break;
      records.push(arrival.held);
      arrival.held = undefined;
    }
    cursor.offset = arrival.held?.offset ?? arrival.nextOffset;
    if (!arrival.held) this.finish(arrival);
    return { topic: cursor.topic.name, partition: cursor.partition, records, nextOffset: cursor.offset, endOffset };
  }

  private finish({ cursor, nodeId }: Arrival): void {
    this.arrivals.shift();
    cursor.isBusy = false;
    this.cursors.delete(cursor);
    if (cursor.offset !== cursor.endOffset) this.cursors.add(cursor);
    if (this.use(nodeId, -1) === 0) this.startFetches();
  }

  private use(nodeId: number, change: number): number {
    const count = (this.uses.get(nodeId) ?? 0) + change;
    if (count === 0) this.uses.delete(nodeId);
    else this.uses.set(nodeId, count);
    return count;
  }

  /** Returns whether a partition has to be tried again soon. */
  private startFetches(): boolean {
    const nowMs = this.context.runtime.clock.monotonicMs();
    const shares = new Map<number, { node: Node; cursors: Cursor[] }>();
    let isRetrying = false;
    for (const cursor of this.cursors) {
      if (cursor.isBusy) continue;
      const node = this.forwarding.leaderOf(cursor);
      if (!node) this.noteFailure(cursor, retriable('LEADER_NOT_AVAILABLE', 'no broker serves it now'));
      isRetrying ||= cursor.failingSinceMs !== undefined;
      if (!node || cursor.retryAtMs > nowMs || this.uses.has(node.nodeId)) continue;
      if (!shares.get(node.nodeId)?.cursors.push(cursor)) shares.set(node.nodeId, { node, cursors: [cursor] });
    }
    for (const { node, cursors } of shares.values())
      void this.fetch(node, cursors, isRetrying ? RETRY_MS : FETCH_WAIT_MS);
    return isRetrying;
  }

  /** Never rejects: `next` meets the failure. */
  private async fetch(node: Node, cursors: readonly Cursor[], maxWaitMs: number): Promise<void> {
    const { principal, visibility, signal } = this.options;
    this.use(node.nodeId, 1);
    const reads = cursors.map((cursor) => {
      cursor.isBusy = true;
      const { topic, partition, offset } = cursor;
      return { topic: { id: topic.id }, partition, offset, maxBytes: READ_AHEAD_BYTES };
    });
    try {
      const outcomes = await withTimeout({ clock: this.context.runtime.clock, stop: signal }, (limit) =>
        this.fetchThere(principal, node, { reads, visibility, maxWaitMs }, limit),
      ).then((packed) => packed.map(unpack), asRefusal);
      for (const [index, cursor] of cursors.entries()) {
        const outcome = outcomes instanceof WeirError ? outcomes : outcomes[index]!;
        if (outcome instanceof WeirError && outcome.code === 'OFFSET_OUT_OF_RANGE')
          await this.relocate(cursor, outcome);
        else this.accept(cursor, node, outcome);
      }
    } catch (error) {
      this.failure ??= error as Error;
    }
    this.use(node.nodeId, -1);
    this.changed.notify();
  }

  private accept(cursor: Cursor, { nodeId }: Node, outcome: Outcome<Fetched>): void {
    cursor.isBusy = false;
    if (outcome instanceof WeirError) return this.noteFailure(cursor, outcome);
    cursor.failingSinceMs = undefined;
    const { batches, stableOffset } = outcome;
    const nextOffset = Math.min(
      outcome.nextOffset ?? endOfBatches(batches, cursor.offset),
      cursor.endOffset ?? Infinity,
    );
    if (nextOffset <= cursor.offset) return;
    const endOffset = this.options.visibility === 'committed' ? stableOffset : outcome.endOffset;
    const records = recordsBetween(batches, cursor.offset, nextOffset);
    cursor.isBusy = true;
    this.use(nodeId, 1);
    this.arrivals.push({ cursor, nodeId, records, nextOffset, endOffset });
  }

  private async relocate(cursor: Cursor, error: WeirError): Promise<void> {
    cursor.offset = await this.options.relocate(cursor, error);
    cursor.isBusy = false;
    if (cursor.offset >= (cursor.endOffset ?? Infinity)) this.cursors.delete(cursor);
  }

  private noteFailure(cursor: Cursor, error: WeirError): void {
    if (!isTransient(error)) throw error;
    const nowMs = this.context.runtime.clock.monotonicMs();
    cursor.retryAtMs = nowMs + RETRY_MS;
    cursor.failingSinceMs ??= nowMs;
    if (cursor.endOffset === undefined || nowMs - cursor.failingSinceMs < FORWARD_TIMEOUT_MS) return;
    const what = `Partition ${cursor.partition} of the topic ${cursor.topic.name}`;
    throw retriable('REQUEST_TIMED_OUT', `${what} could not be read for ${FORWARD_TIMEOUT_MS} ms: ${error.message}`);
  }
}
