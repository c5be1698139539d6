/** Gathers the batches of one span of the WAL into a segment's data, in steps between which requests are served. */
import { yieldToLoop } from '#runtime/clock';
import type { Runtime } from '#runtime/runtime';
import { MiB } from '#runtime/sizes';
import { parseFrames } from '#wal/frame';
import type { FrameLog } from '#wal/types';
import type { OwnedStream } from './stream.ts';

/** Small enough to stay in the processor's cache between reading, checking and copying. */
const STEP_BYTES = 2 * MiB;

type FillRuntime = Pick<Runtime, 'buffers' | 'clock'>;

export interface WalSpan {
  /** Where its first frame starts. */
  position: number;
  /** Entries of the streams' tail indexes, in the order in which the segment holds them. */
  shares: readonly { stream: OwnedStream; firstEntry: number; endEntry: number }[];
}

export async function fillSegment(runtime: FillRuntime, log: FrameLog, span: WalSpan, data: Buffer): Promise<void> {
  let at = 0;
  let stepEnd = 0;
  for (const { stream, firstEntry, endEntry } of span.shares) {
    for (let entry = firstEntry; entry < endEntry; entry++) {
      if (at >= stepEnd) {
        const before = log.endPosition;
        await yieldToLoop(runtime.clock);
        if (span.position < log.cachedPosition) return fillFromDisk(runtime, log, span, data);
        // The copy must outrun the writers.
        stepEnd = at + STEP_BYTES + 2 * (log.endPosition - before);
      }
      const sizeBytes = stream.tail.sizeBytes(entry);
      log.copyCached(stream.tail.position(entry), sizeBytes, data, at);
      at += sizeBytes;
    }
  }
}

/** For frames that have left memory. A batch ends its frame, so the ends of batches cut the span into whole frames. */
async function fillFromDisk({ buffers }: FillRuntime, log: FrameLog, span: WalSpan, data: Buffer): Promise<void> {
  const places: { from: number; to: number; at: number }[] = [];
  let at = 0;
  for (const { stream, firstEntry, endEntry } of span.shares) {
    for (let entry = firstEntry; entry < endEntry; entry++) {
      const from = stream.tail.position(entry);
      const sizeBytes = stream.tail.sizeBytes(entry);
      places.push({ from, to: from + sizeBytes, at });
      at += sizeBytes;
    }
  }
  places.sort((a, b) => a.from - b.from);
  for (let first = 0, position = span.position; first < places.length;) {
    let end = first + 1;
    while (end < places.length && places[end]!.to - position <= STEP_BYTES) end++;
    const frames = buffers.take(places[end - 1]!.to - position);
    await log.read(position, frames);
    // Damage found now still leaves the mirror's copy; damage committed would not.
    parseFrames(frames, position);
    for (; first < end; first++) {
      const { from, to, at } = places[first]!;
      frames.copy(data, at, from - position, to - position);
    }
    position += frames.length;
    buffers.giveBack(frames);
  }
}
