/**
 * The way into the WAL, for all streams of a broker. It knows how far the log is safe and how far it is committed.
 *
 * - `committedPosition <= log.durablePosition`, and both are ends of frames.
 * - Without a commit, a frame is safe only if it is durable here and lies in the span that `Safety` vouches for.
 */
import type { Durability } from '#metadata/rows';
import type { Clock } from '#runtime/clock';
import { Queue } from '#runtime/queue';
import { Condition } from '#runtime/waiting';
import { FRAME_OVERHEAD_BYTES } from '#wal/frame';
import type { FrameContent, FrameLog } from '#wal/types';
import { isLog } from './stream-ids.ts';
import type { OwnedStream } from './stream.ts';

/** Bounds the ranges in one commit entry, and the time that copying a segment holds the event loop. */
const MAX_FRAMES_IN_SEGMENT = 32_768;

/** What vouches for frames, besides this broker's own disk. */
export interface Safety {
  /** Durable frames in the span `(fromPosition, toPosition]` are safe. */
  readonly fromPosition: number;
  readonly toPosition: number;
  /** Whether the span is expected to keep up with the log. If not, acknowledgements wait for commits. */
  readonly flowing: boolean;
  /** A frame that may be acknowledged from the WAL has been appended. */
  appended(position: number, endPosition: number): void;
}

/** A lone broker's disk is enough. */
export const OWN_DISK: Safety = { fromPosition: 0, toPosition: Infinity, flowing: true, appended() {} };

/** Only commits make writes safe. */
export const NO_MIRROR: Safety = { fromPosition: Infinity, toPosition: 0, flowing: false, appended() {} };

export interface WriterOptions {
  clock: Clock;
  log: FrameLog;
  safety: Safety;
  segmentBytes: number;
  /** Told how long a sample of the writes of records took to become safe. */
  onLatency: (latencyMs: number) => void;
}

export class WalWriter {
  readonly log: FrameLog;
  committedPosition = 0;
  /** Streams with batches that are in no segment yet. */
  readonly unsealed = new Set<OwnedStream>();
  /** Where segments must end so as not to outgrow their size. */
  readonly cuts = new Queue<number>();
  /** Somebody waits for the log to be committed up to here. */
  hurryPosition = 0;
  /** Notified when `committedPosition` has advanced. */
  readonly committed = new Condition();
  /** Runs when there may be something to flush or room to grant. */
  onProgress: () => void = () => {};

  private safety: Safety;
  private awaitingWal: OwnedStream[] = [];
  private openSegment = { position: 0, frames: 0 };
  private probe: { position: number; startedAtMs: number } | undefined;

  constructor(private readonly options: WriterOptions) {
    this.log = options.log;
    this.safety = options.safety;
    this.log.onProgress = () => {
      this.advance();
      this.onProgress();
    };
  }

  /** Returns the frame's end position. */
  append(stream: OwnedStream, frame: FrameContent, durability: Durability): number {
    const position = this.log.endPosition;
    const frameBytes = FRAME_OVERHEAD_BYTES + frame.head.length + frame.body.length;
    const open = this.openSegment;
    const full = position + frameBytes - open.position > this.options.segmentBytes;
    if (position > open.position && (full || open.frames >= MAX_FRAMES_IN_SEGMENT)) {
      this.cuts.push(position);
      this.openSegment = { position, frames: 0 };
    }
    this.openSegment.frames++;
    const endPosition = this.log.append(frame);
    if (stream.sealedEntry === stream.tail.end) this.unsealed.add(stream);
    if (durability === 'object' || !this.safety.flowing) this.hurryPosition = endPosition;
    if (durability === 'wal') {
      this.safety.appended(position, endPosition);
      this.enlist(stream);
      // A reader of a backlog journals its leases or offsets, and must not be slowed down for their sake.
      if (isLog(stream.id)) this.probe ??= { position: endPosition, startedAtMs: this.options.clock.monotonicMs() };
    }
    return endPosition;
  }

  /** The flusher has cut a segment that ends at `position`. */
  sealedAt(position: number): void {
    if (this.cuts.peek() === position) this.cuts.shift();
    else if (position > this.openSegment.position) this.openSegment = { position, frames: 0 };
  }

  /** Asks for all that has been appended to be flushed at once. */
  hurry(): void {
    if (this.hurryPosition === this.log.endPosition) return;
    this.hurryPosition = this.log.endPosition;
    this.options.clock.defer(() => this.onProgress());
  }

  /** Resolves once all that has been appended by now is committed. */
  flush(signal: AbortSignal): Promise<void> {
    const position = this.log.endPosition;
    this.hurry();
    return this.committed.until(() => this.committedPosition >= position, signal);
  }

  /** From now on only `safety` vouches for frames. What an earlier one left unconfirmed waits for a commit. */
  rely(safety: Safety): void {
    this.safety = safety;
    this.probe = undefined;
    this.hurry();
  }

  /** Takes as safe what the disk and `Safety` now vouch for. */
  advance(): void {
    const { fromPosition } = this.safety;
    const toPosition = Math.min(this.log.durablePosition, this.safety.toPosition);
    if (this.probe && this.probe.position <= toPosition) {
      this.options.onLatency(this.options.clock.monotonicMs() - this.probe.startedAtMs);
      this.probe = undefined;
    }
    const streams = this.awaitingWal;
    if (streams.length === 0) return;
    this.awaitingWal = [];
    for (const stream of streams) {
      stream.awaitingWal = false;
      if (stream.advance(fromPosition, toPosition)) this.enlist(stream);
    }
  }

  /** A commit of the log up to `position`, with batches of `streams`, has settled. */
  committedAt(position: number, streams: Iterable<OwnedStream>): void {
    this.committedPosition = position;
    this.log.release(position);
    for (const stream of streams) if (stream.safeOffset < stream.nextOffset) this.enlist(stream);
    this.advance();
    this.committed.notify();
    this.onProgress();
  }

  private enlist(stream: OwnedStream): void {
    if (stream.awaitingWal) return;
    stream.awaitingWal = true;
    this.awaitingWal.push(stream);
  }
}
