/**
 * Guesses where the cold readers are, from the offsets that they ask for.
 *
 * A reader that goes on where it stopped earns a window to read ahead in. All windows together fit one budget. Cursors
 * only steer what is fetched early; no answer depends on them.
 */
import type { Block, LocatedRange } from '#objectstore/segment-types';
import type { Clock } from '#runtime/clock';

/** How many ranges are read ahead, at most. */
export const RANGES_AHEAD = 32;
/** Readers of neighbouring streams move in step only roughly, so a cursor looks further than it reads ahead. */
const RANGES_IN_SIGHT = RANGES_AHEAD + 16;
const CURSORS_PER_STREAM = 8;
const MAX_STREAMS = 32_768;
const IDLE_MS = 10_000;
/** The window, as a multiple of what the reader has taken so far. */
const WINDOW_GROWTH = 8;

export class Cursor {
  /** Where the last read began. */
  askedOffset = -1;
  /** Where the next read should begin. */
  offset = -1;
  /** Blocks from `offset` up to here are worth having, if a read of their neighbours can bring them along. */
  horizon = -1;
  /** From the range that holds `askedOffset` on. */
  ranges: readonly LocatedRange[] = [];
  /** Whether a reader is waiting for `offset`. */
  reading = false;
  reads = 0;
  takenBytes = 0;
  usedAtMs = 0;
}

export class Cursors {
  /** Both the streams and their cursors are in order of last use. */
  private readonly byStream = new Map<number, Cursor[]>();
  private count = 0;

  constructor(
    private readonly clock: Clock,
    private readonly budgetBytes: number,
  ) {}

  /** Notes the start of a read of up to `maxBytes`. */
  begin(ranges: readonly LocatedRange[], at: number, offset: number, maxBytes: number): Cursor {
    const nowMs = this.clock.monotonicMs();
    const cursor = this.take(ranges[at]!.streamId, offset, nowMs);
    cursor.ranges = ranges.slice(at, at + RANGES_IN_SIGHT);
    cursor.askedOffset = cursor.offset = offset;
    cursor.usedAtMs = nowMs;
    cursor.reading = true;
    cursor.reads++;
    this.forgetIdle(nowMs);
    const asked = offsetAfter(cursor.ranges.slice(0, 1), offset, maxBytes);
    cursor.horizon = Math.max(asked, offsetAfter(cursor.ranges, offset, 2 * this.windowBytes(cursor)));
    return cursor;
  }

  end(cursor: Cursor, taken: { endOffset: number; sizeBytes: number }): void {
    cursor.reading = false;
    cursor.offset = taken.endOffset;
    cursor.takenBytes += taken.sizeBytes;
    cursor.horizon = offsetAfter(cursor.ranges, cursor.offset, 2 * this.windowBytes(cursor));
  }

  windowBytes(cursor: Cursor): number {
    return Math.min(this.budgetBytes / Math.max(1, this.count), cursor.takenBytes * WINDOW_GROWTH);
  }

  /** Whether some reader is about to ask for this block. */
  awaits(block: Block): boolean {
    const fitsEarly = block.sizeBytes * this.count <= 3 * this.budgetBytes;
    return (this.byStream.get(block.streamId) ?? []).some(
      ({ offset, horizon, reading }) =>
        (reading || fitsEarly) && block.endOffset > offset && block.startOffset < horizon,
    );
  }

  /** The cursor that a read at `offset` continues, or a new one. A reader may use only part of what it was given. */
  private take(streamId: number, offset: number, nowMs: number): Cursor {
    const known = this.byStream.get(streamId) ?? [];
    const cursor =
      known.find((candidate) => candidate.offset === offset) ??
      known.find((candidate) => candidate.askedOffset <= offset && offset < candidate.offset) ??
      new Cursor();
    const kept = known.filter((other) => other !== cursor && nowMs - other.usedAtMs < IDLE_MS);
    if (kept.push(cursor) > CURSORS_PER_STREAM) kept.shift();
    this.count += kept.length - known.length;
    this.byStream.delete(streamId);
    this.byStream.set(streamId, kept);
    return cursor;
  }

  private forgetIdle(nowMs: number): void {
    for (const [streamId, cursors] of this.byStream) {
      if (this.byStream.size <= MAX_STREAMS && nowMs - cursors.at(-1)!.usedAtMs < IDLE_MS) return;
      this.byStream.delete(streamId);
      this.count -= cursors.length;
    }
  }
}

/** About the offset that lies `sizeBytes` after `offset`, and always above it. */
function offsetAfter(ranges: readonly LocatedRange[], offset: number, sizeBytes: number): number {
  let leftBytes = sizeBytes;
  let reached = offset;
  for (const range of ranges) {
    if (range.endOffset <= reached) continue;
    const bytesPerOffset = range.sizeBytes / (range.endOffset - range.startOffset);
    const from = Math.max(reached, range.startOffset);
    reached = Math.min(range.endOffset, from + leftBytes / bytesPerOffset);
    if (reached < range.endOffset) break;
    leftBytes -= (reached - from) * bytesPerOffset;
  }
  return Math.max(reached, offset + 1);
}
