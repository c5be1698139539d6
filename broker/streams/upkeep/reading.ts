/** How upkeep reads segments: past the caches, every block verified, and slowly while live traffic needs the broker. */
import type { SegmentRow } from '#metadata/rows';
import type { Metadata } from '#metadata/types';
import { findBlock, verifyBlock } from '#objectstore/segment';
import { SegmentMissing, type SegmentSource, fetchBytes, fetchIndex } from '#objectstore/segment-fetch';
import type { SegmentRange } from '#objectstore/segment-types';
import type { ObjectStore } from '#objectstore/store';
import { sleep, yieldToLoop } from '#runtime/clock';
import { corrupt, kindOf } from '#runtime/errors';
import { KiB, MiB } from '#runtime/sizes';
import { type TaskRuntime, persist } from '#runtime/tasks';
import type { Input, Piece } from './layout.ts';
import { startOf } from './survey.ts';

export const READ_BYTES = 4 * MiB;
const READS_AT_ONCE = 4;
/** Reading through this many unwanted bytes is cheaper than another request. */
const GAP_BYTES = 256 * KiB;
/** While the broker is busy, each step is followed by a rest of this many times its length. */
const BUSY_REST_RATIO = 4;
const LONGEST_REST_MS = 1000;

export interface ReadingContext {
  runtime: TaskRuntime;
  store: ObjectStore;
  metadata: Metadata;
  signal: AbortSignal;
  isBusy: () => boolean;
  /** Hears which input is to blame for a `corrupt` failure. */
  onUnreadable: (key: string) => void;
}

/** Adjacent pieces of one input. */
export interface Read {
  input: Input;
  position: number;
  end: number;
  pieces: Piece[];
}

/** The blocks of some of a segment's ranges that are not trimmed away. `fetch` says how much comes with the index. */
export function livePieces(
  context: ReadingContext,
  row: SegmentRow,
  { ranges, fetch }: { ranges: readonly SegmentRange[]; fetch: 'index' | 'whole' },
): Promise<Piece[]> {
  const { store, signal, metadata } = context;
  const source = { store, signal, key: row.id, segmentBytes: row.sizeBytes };
  return reading(context, source, async () => {
    const { blocks, tail } = await fetchIndex(source, fetch === 'whole' ? row.sizeBytes : undefined);
    const input = { source, whole: fetch === 'whole' ? tail : undefined };
    const pieces: Piece[] = [];
    for (const range of ranges) {
      const { streamId, endOffset } = range;
      let startOffset = Math.max(range.startOffset, startOf(metadata.view, streamId));
      if (startOffset >= endOffset) continue;
      for (let number = findBlock(blocks, { ...range, key: row.id }, startOffset); startOffset < endOffset; number++) {
        const block = blocks[number];
        if (block?.streamId !== streamId || block.startOffset > startOffset || block.endOffset > endOffset) {
          throw corrupt(`segment ${row.id} and its row disagree about stream ${streamId}`);
        }
        pieces.push({ input, block, startOffset, target: 0 });
        startOffset = block.endOffset;
      }
    }
    return pieces;
  });
}

/** Inputs are sorted as outputs are, so what one output takes from one input mostly lies together. */
export function readsOf(pieces: readonly Piece[]): Read[] {
  const reads: Read[] = [];
  const latest = new Map<Input, Read>();
  for (const piece of pieces) {
    const { input, block } = piece;
    const end = block.position + block.sizeBytes;
    let read = latest.get(input);
    if (!read || block.position - read.end > GAP_BYTES || end - read.position > READ_BYTES) {
      read = { input, position: block.position, end, pieces: [] };
      latest.set(input, read);
      reads.push(read);
    }
    read.end = end;
    read.pieces.push(piece);
  }
  return reads;
}

/** Memory for one read at a time. */
export class Scratch {
  private buffer = Buffer.alloc(0);

  /** The verified bytes of each of the read's pieces. They last until the next call. */
  fetch(context: ReadingContext, read: Read): Promise<Buffer[]> {
    const { source, whole } = read.input;
    const sizeBytes = read.end - read.position;
    return reading(context, source, async () => {
      if (!whole && this.buffer.length < sizeBytes) this.buffer = Buffer.allocUnsafeSlow(sizeBytes);
      const bytes =
        whole?.subarray(read.position) ?? (await fetchBytes(source, read.position, this.buffer.subarray(0, sizeBytes)));
      return read.pieces.map(({ block }) => {
        const start = block.position - read.position;
        const blockBytes = bytes.subarray(start, start + block.sizeBytes);
        verifyBlock(blockBytes, block, source.key);
        return blockBytes;
      });
    });
  }
}

/** Waits out an outage, but not a missing object. It throws `SegmentMissing` only if the index has moved on too. */
async function reading<T>(context: ReadingContext, source: SegmentSource, read: () => Promise<T>): Promise<T> {
  const { runtime, signal, metadata, onUnreadable } = context;
  const outcome = await persist(runtime, { name: 'reading a segment to rewrite it', signal }, () =>
    read().catch((error: unknown) => {
      if (error instanceof SegmentMissing) return error;
      if (kindOf(error) === 'corrupt') onUnreadable(source.key);
      throw error;
    }),
  );
  if (!(outcome instanceof SegmentMissing)) return outcome;
  await metadata.catchUp(signal);
  if (!metadata.view.segments.get(source.key)) throw outcome;
  onUnreadable(source.key);
  throw corrupt(`${outcome.message}, although the index lists it`);
}

/** Runs one step, and then rests. */
export async function paced<T>({ runtime, signal, isBusy }: ReadingContext, step: () => Promise<T>): Promise<T> {
  const { clock } = runtime;
  signal.throwIfAborted();
  const startMs = clock.monotonicMs();
  const result = await step();
  const restMs = Math.min((clock.monotonicMs() - startMs) * BUSY_REST_RATIO, LONGEST_REST_MS);
  await (isBusy() ? sleep(clock, restMs, signal) : yieldToLoop(clock));
  return result;
}

/** Runs a few steps at once, resting after each. A failure is thrown only once all running steps have ended. */
export async function eachOf<T>(
  context: ReadingContext,
  items: readonly T[],
  step: (item: T, worker: number) => Promise<void>,
): Promise<void> {
  let next = 0;
  const work = async (worker: number): Promise<void> => {
    try {
      while (next < items.length && (worker === 0 || !context.isBusy())) {
        await paced(context, () => step(items[next++]!, worker));
      }
    } catch (error) {
      next = items.length;
      throw error;
    }
  };
  const outcomes = await Promise.allSettled(Array.from({ length: READS_AT_ONCE }, (_, worker) => work(worker)));
  for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
}
