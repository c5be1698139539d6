/**
 * One rewrite: copies the live blocks of some segments into new ones, and swaps them in the index.
 *
 * - Every block is verified before it is copied. An input that is damaged or missing ends the rewrite with no change.
 * - The swap is one metadata entry, made only if every input is still indexed. Otherwise the outputs become garbage.
 * - It holds one output at a time, a few read buffers, and the inputs themselves only if together they are small.
 * - Sieves take records out of a run, but never change where it starts or ends.
 */
import type { SegmentRow } from '#metadata/rows';
import type { Draft } from '#metadata/types';
import { packRanges, unpackRanges } from '#objectstore/packed-ranges';
import { sealSegment } from '#objectstore/segment';
import type { SegmentRun } from '#objectstore/segment-types';
import { baseOffsetOf, batchSizeBytes, endOffsetOf } from '#protocol/batch-header';
import type { Sifter } from '#protocol/sifter';
import { alignedBuffer } from '#runtime/aligned';
import { yieldToLoop } from '#runtime/clock';
import { MiB } from '#runtime/sizes';
import type { Upload, Uploads } from '../uploads.ts';
import { type Output, type Piece, continues, countRuns, layOut } from './layout.ts';
import type { Scale } from './policy.ts';
import { READ_BYTES, type ReadingContext, Scratch, eachOf, livePieces, paced, readsOf } from './reading.ts';
import type { Sieves } from './types.ts';

/** Keeps the swap's entry under the metadata log's limit. */
const MAX_OUTPUT_RANGES = 40_000;
/** A run goes to the sifter in slices of about this. */
const SIFT_BYTES = MiB;

export interface RewriteContext extends ReadingContext {
  uploads: Uploads;
  scale: Scale;
  sifter: Sifter;
}

export interface Rewritten {
  writtenBytes: number;
  /** None if the swap was refused, and only some if together they had too many ranges. */
  replaced: readonly SegmentRow[];
}

/** Moves segments from the index to the garbage. */
export function draftRetirement(draft: Draft, keys: readonly string[], retiredAtMs: number): void {
  if (keys.length > 0) draft.delete('segments', keys);
  for (const id of keys) draft.put('garbage', { id, retiredAtMs });
}

export class Rewrite {
  private readonly uploaded: Upload[] = [];
  private removedRecords = 0;

  constructor(
    private readonly context: RewriteContext,
    private inputs: readonly SegmentRow[],
    private readonly sieves?: Sieves,
  ) {}

  async run(): Promise<Rewritten> {
    const { context } = this;
    try {
      const outputs = await this.plan();
      const largestBytes = Math.max(0, ...outputs.map(({ sizeBytes }) => sizeBytes));
      const buffer = largestBytes < MiB ? Buffer.allocUnsafe(largestBytes) : alignedBuffer(largestBytes);
      const scratch: Scratch[] = [];
      const rows: Omit<SegmentRow, 'createdAtMs'>[] = [];
      for (const output of outputs) {
        await eachOf(context, readsOf(output.pieces), async (read, worker) => {
          const blocks = await (scratch[worker] ??= new Scratch()).fetch(context, read);
          for (const [at, { target }] of read.pieces.entries()) buffer.set(blocks[at]!, target);
        });
        rows.push(await this.store(output, buffer));
      }
      const replaced = (await this.swap(rows)) ? this.inputs : [];
      return { replaced, writtenBytes: this.uploaded.reduce((total, { sizeBytes }) => total + sizeBytes, 0) };
    } finally {
      for (const upload of this.uploaded) upload.finish();
    }
  }

  private async plan(): Promise<Output[]> {
    const { context } = this;
    const inputBytes = this.inputs.reduce((total, { sizeBytes }) => total + sizeBytes, 0);
    const fetch = inputBytes <= context.scale.outputBytes ? 'whole' : 'index';
    const piecesByStream = new Map<number, Piece[]>();
    await eachOf(context, this.inputs, async (row) => {
      for (const piece of await livePieces(context, row, { ranges: unpackRanges(row.ranges), fetch })) {
        const pieces = piecesByStream.get(piece.block.streamId);
        if (pieces) pieces.push(piece);
        else piecesByStream.set(piece.block.streamId, [piece]);
      }
    });
    const outputs = layOut(piecesByStream, context.scale);
    if (this.inputs.length <= 2 || countRuns(outputs) <= MAX_OUTPUT_RANGES) return outputs;
    this.inputs = this.inputs.slice(0, Math.ceil(this.inputs.length / 2));
    return this.plan();
  }

  private async store(output: Output, buffer: Buffer): Promise<Omit<SegmentRow, 'createdAtMs'>> {
    const { uploads, signal } = this.context;
    const { runs, sizeBytes } = await this.closeUp(output, buffer);
    const data = await this.sift(buffer.subarray(0, sizeBytes), runs);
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

  /** `data` without the records that the sieves catch or that are trimmed. It corrects the runs' sizes. */
  private async sift(data: Buffer, runs: readonly SegmentRun[]): Promise<Buffer> {
    const parts: Uint8Array[] = [];
    let copiedTo = 0;
    let at = 0;
    for (const run of runs) {
      const { streamId, startOffset } = run;
      const runEnd = at + run.sizeBytes;
      while (at < runEnd && (this.sieves || baseOffsetOf(data, at) < startOffset)) {
        const from = at;
        let last = at;
        for (; at < runEnd && at - from < SIFT_BYTES; at += batchSizeBytes(data, at)) last = at;
        const span = { startOffset: baseOffsetOf(data, from), endOffset: endOffsetOf(data, last) };
        const chosen = this.sieves?.sieveOf(streamId, span);
        if (!chosen && span.startOffset >= startOffset) continue;
        const sieve = { endOffset: 0, ...chosen, startOffset };
        const slice = data.subarray(from, at);
        const sifted = await paced(this.context, () => this.context.sifter.run('sift', slice, sieve));
        if (!sifted.batches) continue;
        parts.push(data.subarray(copiedTo, from), sifted.batches);
        copiedTo = at;
        run.sizeBytes += sifted.batches.length - slice.length;
        this.removedRecords += sifted.removedRecords;
      }
      at = runEnd;
    }
    return parts.length === 0 ? data : Buffer.concat([...parts, data.subarray(copiedTo)]);
  }

  /** False if an input has left the index. */
  private swap(rows: readonly Omit<SegmentRow, 'createdAtMs'>[]): Promise<boolean> {
    const { metadata, uploads, runtime, signal } = this.context;
    const nowMs = runtime.clock.nowMs();
    const inputKeys = this.inputs.map(({ id }) => id);
    return metadata.change(
      (draft, view) => {
        const isCurrent = inputKeys.every((key) => view.segments.get(key));
        if (isCurrent) {
          draftRetirement(draft, inputKeys, nowMs);
          for (const row of rows) draft.put('segments', { ...row, createdAtMs: nowMs });
          this.sieves?.onSwap?.(draft, view, this.removedRecords);
        } else {
          for (const { id } of rows) draft.put('garbage', { id, retiredAtMs: nowMs });
        }
        uploads.draftFloor(draft, this.uploaded);
        return isCurrent;
      },
      { signal },
    );
  }
}
