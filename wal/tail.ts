/**
 * The end of a log in memory: at once the staging area of its writes and its tail cache.
 *
 * - The byte at position p lies at `ring[p % ring.length]`, so blocks of the log are blocks of aligned memory.
 * - The ring holds [startPosition, ringEnd), and the spill holds [ringEnd, endPosition).
 * - Nothing at or above `keptPosition` is overwritten: those bytes are not on disk yet, and may be on their way there.
 */
import { assert, present } from '#runtime/assert';
import { Queue } from '#runtime/queue';
import { encodeFrame, frameBytes, type FrameStamp } from './frame.ts';
import type { FrameContent } from './types.ts';

export class Tail {
  endPosition = 0;
  ringEnd = 0;
  private keptPosition = 0;
  private readonly spill = new Queue<Buffer>();
  /** How much of the first spilled frame is in the ring already. */
  private spillTaken = 0;

  constructor(private readonly ring: Buffer) {}

  get startPosition(): number {
    return Math.max(0, this.ringEnd - this.ring.length);
  }

  get capacityBytes(): number {
    return this.ring.length;
  }

  append(content: FrameContent, stamp: FrameStamp): void {
    const sizeBytes = frameBytes(content);
    if (this.spill.length === 0 && sizeBytes <= this.contiguousRoom()) {
      encodeFrame(this.ring, this.ringEnd % this.ring.length, content, stamp);
      this.ringEnd = this.endPosition += sizeBytes;
      return;
    }
    // A frame that wraps around the ring, once in a lap, takes this way too.
    const frame = Buffer.allocUnsafe(sizeBytes);
    encodeFrame(frame, 0, content, stamp);
    this.endPosition += sizeBytes;
    this.spill.push(frame);
    this.drainSpill();
  }

  /** Allows the bytes below `position` to be overwritten. */
  keepFrom(position: number): void {
    this.keptPosition = position;
    this.drainSpill();
  }

  /** The ring's own memory for [start, end): no part, one, or two where it wraps. */
  views(start: number, end: number): Buffer[] {
    if (start >= end) return [];
    const at = start % this.ring.length;
    const first = this.ring.subarray(at, at + end - start);
    return first.length === end - start ? [first] : [first, this.ring.subarray(0, end - start - first.length)];
  }

  copy(position: number, length: number, target: Buffer, targetStart: number): void {
    const end = position + length;
    assert(position >= this.startPosition && end <= this.endPosition, 'a cached read lies within the cache');
    assert(targetStart + length <= target.length, 'a cached read fits its target');
    const shift = targetStart - position;
    const { ring } = this;
    for (const endInRing = Math.min(end, this.ringEnd); position < endInRing;) {
      const at = position % ring.length;
      position += ring.copy(target, position + shift, at, at + endInRing - position);
    }
    for (let index = 0, frameStart = this.ringEnd - this.spillTaken; position < end; index++) {
      const frame = present(this.spill.at(index), 'a spilled frame');
      if (position < frameStart + frame.length) {
        position += frame.copy(target, position + shift, position - frameStart, end - frameStart);
      }
      frameStart += frame.length;
    }
  }

  private contiguousRoom(): number {
    const { length } = this.ring;
    return Math.min(this.keptPosition + length - this.ringEnd, length - (this.ringEnd % length));
  }

  private drainSpill(): void {
    for (let frame = this.spill.peek(); frame && this.contiguousRoom() > 0; frame = this.spill.peek()) {
      const at = this.ringEnd % this.ring.length;
      const copied = frame.copy(this.ring, at, this.spillTaken, this.spillTaken + this.contiguousRoom());
      this.ringEnd += copied;
      this.spillTaken += copied;
      if (this.spillTaken === frame.length) {
        this.spill.shift();
        this.spillTaken = 0;
      }
    }
  }
}
