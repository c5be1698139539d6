/**
 * Moves the WAL to the bucket.
 *
 * - A segment holds exactly the frames of one span of the WAL, and spans follow each other without a gap.
 * - Uploads overlap; commits are in order. The WAL is released only by a settled commit.
 */
import type { Draft, Metadata, View } from '#metadata/types';
import { alignedBuffer } from '#runtime/aligned';
import { assert } from '#runtime/assert';
import { yieldToLoop, type Timer } from '#runtime/clock';
import { Queue } from '#runtime/queue';
import type { Runtime } from '#runtime/runtime';
import type { Tasks } from '#runtime/tasks';
import { Condition } from '#runtime/waiting';
import {
  continuesStreams,
  draftSegment,
  uploadSegment,
  type EpochRun,
  type UploadedSegment,
} from './segment-commit.ts';
import { fillSegment } from './segment-fill.ts';
import type { SegmentIndex } from './segment-index.ts';
import { shardIdOf, startColumnOf } from './stream-ids.ts';
import type { OwnedStream } from './stream.ts';
import type { Uploads } from './uploads.ts';
import type { WalWriter } from './wal-writer.ts';

const MAX_UPLOADS = 3;
/** Segments that are uploaded and wait for the metadata log hold no memory, but they are bounded too. */
const MAX_UNCOMMITTED = 64;
const MAX_RANGES_IN_ENTRY = 32_768;
const MAX_CACHED_FLIGHTS = 256;

export interface FlusherOptions {
  runtime: Runtime;
  tasks: Tasks;
  metadata: Metadata;
  index: SegmentIndex;
  uploads: Uploads;
  writer: WalWriter;
  incarnationId: number;
  segmentBytes: number;
  flushIntervalMs: number;
}

interface Share extends EpochRun {
  stream: OwnedStream;
  firstEntry: number;
  endEntry: number;
  endOffset: number;
}

interface Flight {
  position: number;
  endPosition: number;
  shares: Share[];
  /** When its oldest frame was first seen. */
  sinceMs: number;
  /** Null if every stream in the span has been deleted. */
  uploaded?: UploadedSegment | null;
}

export class Flusher {
  private sealedPosition = 0;
  private readonly flights = new Queue<Flight>();
  /** Committed flights whose frames may still be in memory, and so in tail indexes. */
  private readonly cached = new Queue<Flight>();
  private readonly spareBuffers: Buffer[] = [];
  private readonly landed = new Condition();
  private uploading = 0;
  private age: { sinceMs: number; timer: Timer; due: boolean } | undefined;

  constructor(private readonly options: FlusherOptions) {
    options.tasks.spawn('committing segments', (signal) => this.commitInOrder(signal));
    options.tasks.signal.addEventListener('abort', () => this.age?.timer.cancel());
  }

  /** How long the oldest uncommitted frame has waited. */
  get unflushedAgeMs(): number {
    const sinceMs = this.flights.peek()?.sinceMs ?? this.age?.sinceMs;
    return sinceMs === undefined ? 0 : this.options.runtime.clock.monotonicMs() - sinceMs;
  }

  /** Cuts the segments that are due. Call it whenever the writer has made progress. */
  poke(): void {
    const { writer, tasks } = this.options;
    while (!tasks.signal.aborted && writer.log.durablePosition > this.sealedPosition) {
      const age = (this.age ??= this.startAge());
      if (this.uploading >= MAX_UPLOADS || this.flights.length >= MAX_UNCOMMITTED) return;
      const cut = writer.cuts.peek() ?? Infinity;
      const wanted = age.due || writer.hurryPosition > this.sealedPosition;
      if (cut <= writer.log.durablePosition) this.seal(cut, age.sinceMs);
      else if (wanted && this.flights.length === 0) this.seal(writer.log.durablePosition, age.sinceMs);
      else return;
      if (writer.log.durablePosition > this.sealedPosition && writer.cuts.length > 0) continue;
      age.timer.cancel();
      this.age = undefined;
    }
  }

  private startAge(): NonNullable<Flusher['age']> {
    const { clock } = this.options.runtime;
    const timer = clock.after(this.options.flushIntervalMs, () => {
      age.due = true;
      this.poke();
    });
    const age = { sinceMs: clock.monotonicMs(), timer, due: false };
    return age;
  }

  private seal(endPosition: number, sinceMs: number): void {
    const { writer, tasks, runtime } = this.options;
    const shares: Share[] = [];
    for (const stream of writer.unsealed) {
      const { tail, sealedEntry: firstEntry, sealedOffset: startOffset, id: streamId } = stream;
      const endEntry = tail.firstFromPosition(endPosition);
      if (endEntry === tail.end || stream.owner.closure) writer.unsealed.delete(stream);
      if (endEntry <= firstEntry || stream.owner.closure) continue;
      const endOffset = tail.endOffset(endEntry - 1);
      const sizeBytes = tail.bytesBetween(firstEntry, endEntry);
      shares.push({
        stream,
        streamId,
        epoch: stream.owner.epoch,
        startOffset,
        endOffset,
        sizeBytes,
        firstEntry,
        endEntry,
      });
      stream.sealedEntry = endEntry;
      stream.sealedOffset = endOffset;
    }
    shares.sort((a, b) => a.streamId - b.streamId);
    const flight: Flight = { position: this.sealedPosition, endPosition, shares, sinceMs };
    this.flights.push(flight);
    this.sealedPosition = endPosition;
    writer.sealedAt(endPosition);
    this.uploading++;
    // Nothing after a segment can be committed without it, so any failure here ends the incarnation.
    tasks.spawn('flushing', (signal) =>
      this.upload(flight, signal).catch((error) => signal.aborted || runtime.fatal(error)),
    );
  }

  private async upload(flight: Flight, signal: AbortSignal): Promise<void> {
    const { runtime, writer, uploads, segmentBytes } = this.options;
    const sizeBytes = flight.shares.reduce((sum, share) => sum + share.sizeBytes, 0);
    if (sizeBytes === 0) {
      // The caller is in the middle of `poke`.
      await yieldToLoop(runtime.clock);
      flight.uploaded = null;
    } else {
      const pooled = sizeBytes <= segmentBytes;
      const buffer = pooled ? (this.spareBuffers.pop() ?? alignedBuffer(segmentBytes)) : Buffer.allocUnsafe(sizeBytes);
      const data = buffer.subarray(0, sizeBytes);
      await fillSegment(runtime, writer.log, flight, data);
      flight.uploaded = await uploadSegment(uploads, { data, runs: flight.shares }, signal);
      if (pooled) this.spareBuffers.push(buffer);
    }
    this.uploading--;
    this.landed.notify();
    this.poke();
  }

  private async commitInOrder(signal: AbortSignal): Promise<never> {
    const { metadata, writer, runtime } = this.options;
    for (;;) {
      await this.landed.until(() => this.flights.peek()?.uploaded !== undefined, signal);
      const ready = this.readyFlights();
      try {
        await metadata.change((draft, view) => this.decide(draft, view, ready), { signal, lane: 'reserved' });
      } catch (error) {
        if (!signal.aborted) runtime.fatal(error);
        throw error;
      }
      for (const flight of ready) {
        this.flights.shift();
        this.cached.push(flight);
        flight.uploaded?.upload.finish();
        flight.uploaded = null;
        for (const { stream, endEntry } of flight.shares) stream.commit(endEntry);
      }
      this.forgetUncached();
      const streams = ready.flatMap((flight) => flight.shares.map((share) => share.stream));
      writer.committedAt(ready.at(-1)!.endPosition, streams);
    }
  }

  private readyFlights(): Flight[] {
    const ready: Flight[] = [];
    let ranges = 0;
    for (let flight; (flight = this.flights.at(ready.length))?.uploaded !== undefined && flight;) {
      ranges += flight.shares.length;
      if (ready.length > 0 && ranges > MAX_RANGES_IN_ENTRY) break;
      ready.push(flight);
    }
    return ready;
  }

  private decide(draft: Draft, view: View, flights: readonly Flight[]): void {
    const { index, uploads, incarnationId: owner, runtime } = this.options;
    const segments = flights.flatMap((flight) => flight.uploaded ?? []);
    assert(continuesStreams(segments, { view, index, owner }), "a live owner's segments continue its streams");
    for (const segment of segments) draftSegment(draft, segment, runtime.clock.nowMs());
    for (const { stream, endOffset } of flights.flatMap((flight) => flight.shares)) {
      const trim = stream.trimsOnCommit?.findLast(({ whenEndOffset }) => whenEndOffset <= endOffset);
      const row = view.shards.get(shardIdOf(stream.id));
      if (trim && row) draft.patch('shards', [row.id], { [startColumnOf(stream.id)]: trim.startOffset });
    }
    draft.patch('incarnations', [owner], { committedPosition: flights.at(-1)!.endPosition });
    uploads.draftFloor(
      draft,
      segments.map((segment) => segment.upload),
    );
  }

  /** Drops committed batches from the tail indexes once memory no longer holds them. */
  private forgetUncached(): void {
    const { cachedPosition } = this.options.writer.log;
    while ((this.cached.peek()?.endPosition ?? Infinity) <= cachedPosition || this.cached.length > MAX_CACHED_FLIGHTS) {
      for (const { stream, endEntry } of this.cached.shift()!.shares) stream.tail.dropBefore(endEntry);
    }
  }
}
