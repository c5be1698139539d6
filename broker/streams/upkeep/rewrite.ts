/**
 * One rewrite: copies the live blocks of some segments into new ones, and swaps them in the index.
 *
 * - Every block is verified before it is copied. An input that is damaged or missing ends the rewrite with no change.
 * - The swap is one metadata entry, made only if every input is still indexed. Otherwise the outputs become garbage.
 * - It holds one output at a time, a few read buffers, and the inputs themselves only if together they are small.
 */
import type { SegmentRow } from '#metadata/rows';
import type { Draft, Metadata } from '#metadata/types';
import { packRanges, unpackRanges } from '#objectstore/packed-ranges';
import { findBlock, sealSegment, verifyBlock } from '#objectstore/segment';
import { SegmentMissing, type SegmentSource, fetchBytes, fetchIndex } from '#objectstore/segment-fetch';
import type { SegmentRun } from '#objectstore/segment-types';
import type { ObjectStore } from '#objectstore/store';
import { batchSizeBytes, endOffsetOf } from '#protocol/batch-header';
import { alignedBuffer } from '#runtime/aligned';
import { sleep, yieldToLoop } from '#runtime/clock';
import { corrupt, kindOf } from '#runtime/errors';
import { KiB, MiB } from '#runtime/sizes';
import { type TaskRuntime, persist } from '#runtime/tasks';
import type { Upload, Uploads } from '../uploads.ts';
import { type Input, type Output, type Piece, continues, countRuns, layOut } from './layout.ts';
import type { Scale } from './policy.ts';
import { startOf } from './survey.ts';

const READS_AT_ONCE = 4;
const READ_BYTES = 4 * MiB;
/** Reading through this many unwanted bytes is cheaper than another request. */
const GAP_BYTES = 256 * KiB;
/** Keeps the swap's entry under the metadata log's limit. */
const MAX_OUTPUT_RANGES = 40_000;
/** While the broker is busy, each step is followed by a rest of this many times its length. */
const BUSY_REST_RATIO = 4;
const LONGEST_REST_MS = 1000;

export interface RewriteContext {
  runtime: TaskRuntime;
  store: ObjectStore;
  metadata: Metadata;
  uploads: Uploads;
  scale: Scale;
  signal: AbortSignal;
  isBusy: () => boolean;
  /** Hears which input is to blame for a `corrupt` failure. */
  onUnreadable: (key: string) => void;
}

/** Adjacent pieces of one input. */
interface Read {
  input: Input;
  position: number;
  end: number;
  pieces: Piece[];
}

/** Moves segments from the index to the garbage. */
export function draftRetirement(draft: Draft, keys: readonly string[], retiredAtMs: number): void {
  if (keys.length > 0) draft.delete('segments', keys);
  for (const id of keys) draft.put('garbage', { id, retiredAtMs });
}

export class Rewrite {
  private readonly uploaded: Upload[] = [];

  constructor(
    private readonly context: RewriteContext,
    private inputs: readonly SegmentRow[],
  ) {}

  /** Resolves to the bytes written. */
  async run(): Promise<number> {
    try {
      const outputs = await this.plan();
      const largestBytes = Math.max(0, ...outputs.map(({ sizeBytes }) => sizeBytes));
      const buffer = largestBytes < MiB ? Buffer.allocUnsafe(largestBytes) : alignedBuffer(largestBytes);
      const scratch: Buffer[] = [];
      const rows: Omit<SegmentRow, 'createdAtMs'>[] = [];
      for (const output of outputs) {
        await this.eachOf(readsOf(output), (read, worker) => this.copy(read, buffer, scratch, worker));
        rows.push(await this.store(output, buffer));
      }
      await this.swap(rows);
      return this.uploaded.reduce((total, { sizeBytes }) => total + sizeBytes, 0);
    } finally {
      for (const upload of this.uploaded) upload.finish();
    }
  }

  private async plan(): Promise<Output[]> {
    const { scale } = this.context;
    const inputBytes = this.inputs.reduce((total, { sizeBytes }) => total + sizeBytes, 0);
    const piecesByStream = new Map<number, Piece[]>();
    await this.eachOf(this.inputs, (row) =>
      this.addPieces(piecesByStream, row, inputBytes <= scale.outputBytes ? row.sizeBytes : undefined),
    );
    const outputs = layOut(piecesByStream, scale);
    if (this.inputs.length <= 2 || countRuns(outputs) <= MAX_OUTPUT_RANGES) return outputs;
    this.inputs = this.inputs.slice(0, Math.ceil(this.inputs.length / 2));
    return this.plan();
  }

  private addPieces(byStream: Map<number, Piece[]>, row: SegmentRow, tailBytes: number | undefined): Promise<void> {
    const { store, signal, metadata } = this.context;
    const source = { store, signal, key: row.id, segmentBytes: row.sizeBytes };
    return this.reading(source, async () => {
      const { blocks, tail } = await fetchIndex(source, tailBytes);
      const input = { source, whole: tailBytes === undefined ? undefined : tail };
      for (const range of unpackRanges(row.ranges)) {
        const { streamId, endOffset } = range;
        let startOffset = Math.max(range.startOffset, startOf(metadata.view, streamId));
        if (startOffset >= endOffset) continue;
        const pieces = byStream.get(streamId) ?? [];
        byStream.set(streamId, pieces);
        for (
          let number = findBlock(blocks, { ...range, key: row.id }, startOffset);
          startOffset < endOffset;
          number++
        ) {
          const block = blocks[number];
          if (block?.streamId !== streamId || block.startOffset > startOffset || block.endOffset > endOffset) {
            throw corrupt(`segment ${row.id} and its row disagree about stream ${streamId}`);
          }
          pieces.push({ input, block, startOffset, target: 0 });
          startOffset = block.endOffset;
        }
      }
    });
  }

  private copy(read: Read, buffer: Buffer, scratch: Buffer[], worker: number): Promise<void> {
    const { source, whole } = read.input;
    const sizeBytes = read.end - read.position;
    return this.reading(source, async () => {
      let bytes = whole?.subarray(read.position);
      if (!bytes) {
        if ((scratch[worker]?.length ?? 0) < sizeBytes) scratch[worker] = Buffer.allocUnsafeSlow(sizeBytes);
        bytes = await fetchBytes(source, read.position, scratch[worker]!.subarray(0, sizeBytes));
      }
      for (const { block, target } of read.pieces) {
        const start = block.position - read.position;
        const blockBytes = bytes.subarray(start, start + block.sizeBytes);
        verifyBlock(blockBytes, block, source.key);
        buffer.set(blockBytes, target);
      }
    });
  }

  private async store(output: Output, buffer: Buffer): Promise<Omit<SegmentRow, 'createdAtMs'>> {
    const { uploads, signal } = this.context;
    const { runs, sizeBytes } = await this.closeUp(output, buffer);
    const data = buffer.subarray(0, sizeBytes);
    const { trailer, ranges } = sealSegment(data, runs);
    const upload = await uploads.upload([data, trailer], { signal, lane: 'cold' });
    this.uploaded.push(upload);
    return {
      id: upload.key,
      sizeBytes: upload.sizeBytes,
      level: Math.max(...this.inputs.map(({ level }) => level)) + 1,
      firstStreamId: runs[0]!.streamId,
      lastStreamId: runs.at(-1)!.streamId,
      ranges: packRanges(ranges),
    };
  }

  /** Drops the batches that lie wholly below their stream's start, and moves the rest together. */
  private async closeUp({ pieces }: Output, buffer: Buffer): Promise<{ runs: SegmentRun[]; sizeBytes: number }> {
    const runs: SegmentRun[] = [];
    let sizeBytes = 0;
    let yieldAtBytes = READ_BYTES;
    for (const [at, piece] of pieces.entries()) {
      const { block, startOffset, target } = piece;
      const end = target + block.sizeBytes;
      let from = target;
      while (endOffsetOf(buffer, from) <= startOffset) from += batchSizeBytes(buffer, from);
      if (from > sizeBytes) buffer.copyWithin(sizeBytes, from, end);
      sizeBytes += end - from;
      if (continues(pieces[at - 1], piece)) runs.at(-1)!.sizeBytes += end - from;
      else runs.push({ streamId: block.streamId, startOffset, sizeBytes: end - from });
      if (sizeBytes < yieldAtBytes) continue;
      yieldAtBytes = sizeBytes + READ_BYTES;
      await yieldToLoop(this.context.runtime.clock);
    }
    return { runs, sizeBytes };
  }

  private swap(rows: readonly Omit<SegmentRow, 'createdAtMs'>[]): Promise<void> {
    const { metadata, uploads, runtime, signal } = this.context;
    const nowMs = runtime.clock.nowMs();
    const inputKeys = this.inputs.map(({ id }) => id);
    return metadata.change(
      (draft, view) => {
        if (inputKeys.every((key) => view.segments.get(key))) {
          draftRetirement(draft, inputKeys, nowMs);
          for (const row of rows) draft.put('segments', { ...row, createdAtMs: nowMs });
        } else {
          for (const { id } of rows) draft.put('garbage', { id, retiredAtMs: nowMs });
        }
        uploads.draftFloor(draft, this.uploaded);
      },
      { signal },
    );
  }

  /** Waits out an outage, but not a missing object. */
  private async reading(source: SegmentSource, read: () => Promise<void>): Promise<void> {
    const { runtime, signal, metadata, onUnreadable } = this.context;
    const missing = await persist(runtime, { name: 'reading a segment to rewrite it', signal }, () =>
      read().catch((error: unknown) => {
        if (error instanceof SegmentMissing) return error;
        if (kindOf(error) === 'corrupt') onUnreadable(source.key);
        throw error;
      }),
    );
    if (!missing) return;
    await metadata.catchUp(signal);
    if (!metadata.view.segments.get(source.key)) throw missing;
    onUnreadable(source.key);
    throw corrupt(`${missing.message}, although the index lists it`);
  }

  /** Runs a few steps at once, resting after each. A failure is thrown only once all running steps have ended. */
  private async eachOf<T>(items: readonly T[], step: (item: T, worker: number) => Promise<void>): Promise<void> {
    const { runtime, signal, isBusy } = this.context;
    const { clock } = runtime;
    let next = 0;
    const work = async (worker: number): Promise<void> => {
      try {
        while (next < items.length && (worker === 0 || !isBusy())) {
          signal.throwIfAborted();
          const startMs = clock.monotonicMs();
          await step(items[next++]!, worker);
          const restMs = Math.min((clock.monotonicMs() - startMs) * BUSY_REST_RATIO, LONGEST_REST_MS);
          await (isBusy() ? sleep(clock, restMs, signal) : yieldToLoop(clock));
        }
      } catch (error) {
        next = items.length;
        throw error;
      }
    };
    const outcomes = await Promise.allSettled(Array.from({ length: READS_AT_ONCE }, (_, worker) => work(worker)));
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
  }
}

/** Inputs are sorted as outputs are, so what one output takes from one input mostly lies together. */
function readsOf({ pieces }: Output): Read[] {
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
