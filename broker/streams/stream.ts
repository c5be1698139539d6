/**
 * One stream at its owner.
 *
 * - The tail index holds every batch above `committedOffset`, and older ones while the WAL's memory still has them.
 * - Batches become safe in order: by a commit of this owner's own, or by `Safety` if nothing before them waits for one.
 * - `committedOffset` moves only by this owner's settled commits, never by what the replica shows.
 */
import { baseOffsetOf, endOffsetOf, maxTimestampOf } from '#protocol/batch-header';
import type { Durability } from '#metadata/rows';
import { assert } from '#runtime/assert';
import { WeirError } from '#runtime/errors';
import { Queue } from '#runtime/queue';
import { deferred, type Deferred } from '#runtime/waiting';
import { frameBatch } from './batch-frame.ts';
import type { StoredStream } from './segment-index.ts';
import type { StreamReader } from './stream-reader.ts';
import { TailIndex } from './tail-index.ts';
import type { Trimmer } from './trimmer.ts';
import type { ReadOptions, StoredRange, Stream } from './types.ts';
import type { WalWriter } from './wal-writer.ts';

/** What all streams of a broker share. */
export interface StreamServices {
  readonly writer: WalWriter;
  readonly reader: StreamReader;
  readonly trimmer: Trimmer;
}

/** The shard, as its streams see it. */
export interface StreamOwner {
  readonly epoch: number;
  readonly durability: Durability;
  /** Why appends are refused, if they are. */
  readonly refusal: WeirError | undefined;
  /** Why the shard closed, if it has. */
  readonly closure: WeirError | undefined;
}

interface Waiter extends Deferred<void> {
  endOffset: number;
}

/** What one append costs, beyond its bytes. */
const APPEND_WORK_BYTES = 4096;
const DONE = Promise.resolve();

export class OwnedStream implements Stream {
  readonly tail = new TailIndex();
  committedOffset: number;
  safeOffset: number;
  nextOffset: number;
  /** The end of what has been cut into segments, as an offset and as a tail entry. */
  sealedOffset: number;
  sealedEntry = 0;
  /** The end of the last batch that could be acknowledged from the WAL. */
  exposedOffset = 0;
  /** Start offsets, each to be set by the commit that reaches its `whenEndOffset`. */
  trimsOnCommit: { startOffset: number; whenEndOffset: number }[] | undefined;
  /** The work done for this stream so far, counted in bytes written. The balancer compares brokers by it. */
  workBytes = 0;
  /** Whether the writer has this stream in its list of those that wait for the WAL. */
  awaitingWal = false;

  private safeEntry = 0;
  /** The end of the last batch that only a commit makes safe. */
  private commitBarrierOffset = 0;
  private safeWaiters: Queue<Waiter> | undefined;
  private commitWaiters: Waiter[] | undefined;
  private listeners: Set<() => void> | undefined;

  constructor(
    readonly id: number,
    readonly owner: StreamOwner,
    readonly stored: StoredStream,
    private readonly services: StreamServices,
  ) {
    this.committedOffset = this.safeOffset = this.nextOffset = this.sealedOffset = stored.endOffset;
    stored.onTrim = () => this.notify();
  }

  get startOffset(): number {
    return this.stored.startOffset;
  }

  get sizeBytes(): number {
    const { tail, stored } = this;
    return stored.sizeBytes + tail.bytesBetween(tail.firstEndingAbove(stored.endOffset), tail.end);
  }

  /** The number of the first tail entry that is not safe. */
  get unsafeEntry(): number {
    return this.safeEntry;
  }

  append(batch: Buffer): void {
    const { owner } = this;
    if (owner.refusal) throw owner.refusal;
    const baseOffset = baseOffsetOf(batch);
    const endOffset = endOffsetOf(batch);
    assert(baseOffset >= this.nextOffset && endOffset > baseOffset, 'a batch continues its stream');
    const { durability } = owner;
    const frame = frameBatch({ streamId: this.id, epoch: owner.epoch, startOffset: this.nextOffset }, batch);
    const position = this.services.writer.append(this, frame, durability) - batch.length;
    this.tail.push({ baseOffset, endOffset, position, sizeBytes: batch.length, maxTimestamp: maxTimestampOf(batch) });
    this.nextOffset = endOffset;
    this.workBytes += batch.length + APPEND_WORK_BYTES;
    if (durability === 'object') this.commitBarrierOffset = endOffset;
    else this.exposedOffset = endOffset;
  }

  whenSafe(endOffset: number): Promise<void> {
    if (endOffset <= this.safeOffset) return DONE;
    if (this.owner.closure) return Promise.reject(this.outcomeUnknown());
    const waiters = (this.safeWaiters ??= new Queue());
    // Waiters are woken in order, so one for an earlier offset shares the first that covers it.
    let covering: Waiter | undefined;
    for (let at = waiters.length - 1; at >= 0 && waiters.at(at)!.endOffset >= endOffset; at--) {
      covering = waiters.at(at);
    }
    if (!covering) waiters.push((covering = this.waiter(endOffset)));
    return covering.promise;
  }

  whenCommitted(endOffset: number): Promise<void> {
    if (endOffset <= this.committedOffset) return DONE;
    if (this.owner.closure) return Promise.reject(this.outcomeUnknown());
    const waiter = this.waiter(endOffset);
    (this.commitWaiters ??= []).push(waiter);
    this.services.writer.hurry();
    return waiter.promise;
  }

  watch(listener: () => void): () => void {
    const listeners = (this.listeners ??= new Set());
    listeners.add(listener);
    return () => void listeners.delete(listener);
  }

  read(offset: number, options: ReadOptions): Buffer | Promise<Buffer> {
    return this.services.reader.read(this, offset, options);
  }

  findByTime(timestamp: number, fromOffset: number): Promise<Buffer | undefined> {
    return this.services.reader.findByTime(this, timestamp, fromOffset);
  }

  bytesAfter(offset: number): number {
    const { tail, stored } = this;
    const entry = tail.firstEndingAbove(offset);
    if (entry > tail.first || offset >= this.committedOffset) return tail.bytesBetween(entry, this.safeEntry);
    let bytes = tail.bytesBetween(tail.firstEndingAbove(stored.endOffset), this.safeEntry);
    for (let at = stored.firstEndingAbove(offset); at < stored.ranges.length; at++) {
      const { startOffset, endOffset, sizeBytes } = stored.ranges[at]!;
      bytes += Math.ceil(sizeBytes * Math.min(1, (endOffset - offset) / (endOffset - startOffset)));
    }
    return bytes;
  }

  maxTimestamp(): number {
    const { tail } = this;
    let largest = this.ranges().reduce((most, range) => Math.max(most, range.maxTimestamp), -1);
    for (let entry = tail.firstEndingAbove(this.committedOffset); entry < this.safeEntry; entry++) {
      largest = Math.max(largest, tail.maxTimestamp(entry));
    }
    return largest;
  }

  ranges(): readonly StoredRange[] {
    const { stored, committedOffset } = this;
    if (stored.endOffset <= committedOffset) return stored.ranges;
    return stored.ranges.slice(0, stored.firstEndingAbove(committedOffset));
  }

  uncache(offset: number): void {
    const { tail } = this;
    const committedEntry = tail.firstEndingAbove(this.committedOffset);
    tail.dropBefore(Math.min(tail.firstEndingAbove(offset - 1) + 1, committedEntry));
  }

  async trim(offset: number): Promise<void> {
    assert(offset <= this.safeOffset, 'a trim stays within what is safe');
    if (offset <= this.startOffset) return this.services.trimmer.whenSettled();
    await this.whenCommitted(offset);
    await this.services.trimmer.trim(this, offset);
  }

  /**
   * Takes as safe the batches that lie in the WAL's span `(fromPosition, toPosition]`, in order. Returns whether a later
   * span could make more of them safe before the next commit does.
   */
  advance(fromPosition: number, toPosition: number): boolean {
    const { tail } = this;
    if (this.commitBarrierOffset > this.committedOffset) return false;
    let entry = this.safeEntry;
    if (entry === tail.end || tail.position(entry) < fromPosition) return false;
    while (entry < tail.end && tail.position(entry) < toPosition) entry++;
    this.makeSafe(entry);
    return entry < tail.end;
  }

  /** This owner's commit of the tail entries below `endEntry` has settled. */
  commit(endEntry: number): void {
    if (this.owner.closure) return;
    this.committedOffset = this.tail.endOffset(endEntry - 1);
    this.trimsOnCommit &&= this.trimsOnCommit.filter((trim) => trim.whenEndOffset > this.committedOffset);
    this.makeSafe(endEntry);
    if (!this.commitWaiters) return;
    this.commitWaiters = this.commitWaiters.filter((waiter) => {
      if (waiter.endOffset <= this.committedOffset) waiter.resolve();
      return waiter.endOffset > this.committedOffset;
    });
  }

  /** The owner has closed. */
  close(): void {
    const waiters = this.commitWaiters ?? [];
    for (let waiter; (waiter = this.safeWaiters?.shift());) waiters.push(waiter);
    this.commitWaiters = undefined;
    for (const waiter of waiters) waiter.reject(this.outcomeUnknown());
    this.notify();
  }

  private makeSafe(endEntry: number): void {
    if (endEntry <= this.safeEntry || this.owner.closure) return;
    this.safeEntry = endEntry;
    this.safeOffset = this.tail.endOffset(endEntry - 1);
    const waiters = this.safeWaiters;
    while (waiters && (waiters.peek()?.endOffset ?? Infinity) <= this.safeOffset) waiters.shift()!.resolve();
    this.notify();
  }

  private notify(): void {
    if (this.listeners?.size) for (const listener of [...this.listeners]) listener();
  }

  private waiter(endOffset: number): Waiter {
    assert(endOffset <= this.nextOffset, 'a wait is for what has been appended');
    const { promise, resolve, reject } = deferred();
    return { promise, resolve, reject, endOffset };
  }

  private outcomeUnknown(): WeirError {
    const message = `the write may or may not have been kept: ${this.owner.closure?.message}`;
    return new WeirError('unknown-outcome', message, { code: 'NOT_LEADER_OR_FOLLOWER' });
  }
}
