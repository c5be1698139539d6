/**
 * One walk over the segments that hold some spans of streams.
 *
 * Other rewrites go on meanwhile, here and on other brokers. So progress is kept in offsets, not in segments, and the
 * walk ends only when the index shows no range in the spans that it has not been through.
 */
import type { SegmentRow } from '#metadata/rows';
import { unpackRanges } from '#objectstore/packed-ranges';
import { SegmentMissing } from '#objectstore/segment-fetch';
import type { SegmentRange } from '#objectstore/segment-types';
import { yieldToLoop } from '#runtime/clock';
import { KiB } from '#runtime/sizes';
import { MAX_INPUTS } from './policy.ts';
import { Scratch, livePieces, paced, readsOf } from './reading.ts';
import type { RewriteContext } from './rewrite.ts';
import { startOf } from './survey.ts';
import type { Sieves, Span, Spans, Visit } from './types.ts';

/** A segment up to this size is fetched with its index. */
const WHOLE_BYTES = 512 * KiB;
/** Packed ranges to look through between two turns of the event loop. */
const SLICE_BYTES = 32_000;
/** Packed ranges that one rewrite takes in, which bounds the memory of its plan. */
const MAX_GROUP_RANGE_BYTES = 2_000_000;

/** The offsets of one stream that a walk has been through. */
class Coverage {
  /** In order, and apart. */
  private spans: Span[] = [];

  add(span: Span): void {
    const before = this.spans.filter(({ endOffset }) => endOffset < span.startOffset);
    const after = this.spans.filter(({ startOffset }) => startOffset > span.endOffset);
    const joined = this.spans.slice(before.length, this.spans.length - after.length);
    const startOffset = Math.min(span.startOffset, joined[0]?.startOffset ?? Infinity);
    const endOffset = Math.max(span.endOffset, joined.at(-1)?.endOffset ?? 0);
    this.spans = [...before, { startOffset, endOffset }, ...after];
  }

  /** The first offset from `offset` on that is not covered. */
  reach(offset: number): number {
    return this.spans.find((span) => span.startOffset <= offset && offset < span.endOffset)?.endOffset ?? offset;
  }
}

export interface PassRewriter {
  /** The keys in it are left alone by this broker's merges. */
  readonly reserved: Set<string>;
  /** Gives the inputs that it replaced. */
  readonly rewrite: (inputs: readonly SegmentRow[]) => Promise<readonly SegmentRow[]>;
}

export class Pass {
  private readonly coverage = new Map<number, Coverage>();
  private readonly scratch = new Scratch();

  constructor(
    private readonly context: RewriteContext,
    private readonly spans: Spans,
  ) {
    for (const streamId of spans.keys()) this.coverage.set(streamId, new Coverage());
  }

  async scan(visit: Visit): Promise<Map<number, number>> {
    await this.walk(async (row) => {
      if (!(await this.read(row, visit))) return 'stop';
      this.cover(row);
      return 'next';
    });
    const { view } = this.context.metadata;
    return new Map(
      [...this.spans].map(([streamId, { startOffset, endOffset }]) => {
        const reach = this.coverage.get(streamId)!.reach(Math.max(startOffset, startOf(view, streamId)));
        return [streamId, Math.min(reach, endOffset)];
      }),
    );
  }

  async sift(sieves: Sieves, { reserved, rewrite }: PassRewriter): Promise<void> {
    const { sifter, scale, metadata } = this.context;
    const probe: Visit = async (streamId, batches, span) => {
      const sieve = sieves.sieveOf(streamId, span);
      return sieve && (await sifter.run('catchesAny', batches, sieve)) ? span.startOffset : undefined;
    };
    const group: SegmentRow[] = [];
    const release = (): void => group.splice(0).forEach(({ id }) => reserved.delete(id));
    const rewriteGroup = async (): Promise<void> => {
      if (group.length === 0) return;
      const replaced = await rewrite(group).catch(unlessMissing([]));
      for (const row of replaced) this.cover(row);
      release();
    };
    const step = async (row: SegmentRow): Promise<'next'> => {
      const isTrimmed = this.openRanges(row).some(
        (range) => range.startOffset < startOf(metadata.view, range.streamId),
      );
      if (isTrimmed || !(await this.read(row, probe))) {
        group.push(row);
        reserved.add(row.id);
      } else {
        this.cover(row);
      }
      const sum = (sizeOf: (row: SegmentRow) => number): number => group.reduce((all, each) => all + sizeOf(each), 0);
      const isFull =
        group.length >= MAX_INPUTS ||
        sum(({ sizeBytes }) => sizeBytes) >= scale.mergeBytes ||
        sum(({ ranges }) => ranges.length) >= MAX_GROUP_RANGE_BYTES;
      if (isFull) await rewriteGroup();
      return 'next';
    };
    await this.walk(step, rewriteGroup).finally(release);
  }

  /** Takes the segments that are left in the order of their offsets. `afterLap` runs before it looks again. */
  private async walk(
    step: (row: SegmentRow) => Promise<'next' | 'stop'>,
    afterLap?: () => Promise<void>,
  ): Promise<void> {
    for (let keys = await this.keysLeft(); keys.length > 0; keys = await this.keysLeft()) {
      for (const key of keys) {
        const row = this.context.metadata.view.segments.get(key);
        const outcome = row && (await step(row).catch(unlessMissing(undefined)));
        if (outcome === 'stop') return;
        if (!outcome) break;
      }
      await afterLap?.();
    }
  }

  private async keysLeft(): Promise<string[]> {
    const { metadata, runtime, signal } = this.context;
    if (this.spans.size === 0) return [];
    const streamIds = Float64Array.from(this.spans.keys()).sort();
    const left: { key: string; offset: number }[] = [];
    let seenBytes = 0;
    for (const row of [...metadata.view.segmentsOfStreams(streamIds[0]!, streamIds.at(-1)!)]) {
      const [first] = this.openRanges(row);
      if (first) left.push({ key: row.id, offset: first.startOffset });
      if ((seenBytes += row.ranges.length) < SLICE_BYTES) continue;
      seenBytes = 0;
      await yieldToLoop(runtime.clock);
    }
    signal.throwIfAborted();
    return left.sort((a, b) => a.offset - b.offset).map(({ key }) => key);
  }

  /** The row's ranges that have offsets in the spans which are not yet covered. */
  private openRanges(row: SegmentRow): SegmentRange[] {
    return unpackRanges(row.ranges).filter(({ streamId, startOffset, endOffset }) => {
      const span = this.spans.get(streamId);
      if (!span) return false;
      return (
        this.coverage.get(streamId)!.reach(Math.max(startOffset, span.startOffset)) <
        Math.min(endOffset, span.endOffset)
      );
    });
  }

  private cover(row: SegmentRow): void {
    for (const range of this.openRanges(row)) this.coverage.get(range.streamId)!.add(range);
  }

  /** Visits a segment's open ranges, a block at a time. False if a visit stopped it. */
  private async read(row: SegmentRow, visit: Visit): Promise<boolean> {
    const { context } = this;
    const fetch = row.sizeBytes <= WHOLE_BYTES ? 'whole' : 'index';
    const pieces = (await livePieces(context, row, { ranges: this.openRanges(row), fetch })).filter(({ block }) => {
      const span = this.spans.get(block.streamId)!;
      return block.endOffset > span.startOffset && block.startOffset < span.endOffset;
    });
    for (const read of readsOf(pieces)) {
      const isThrough = await paced(context, async () => {
        const blocks = await this.scratch.fetch(context, read);
        for (const [at, { block }] of read.pieces.entries()) {
          const stopOffset = await visit(block.streamId, blocks[at]!, block);
          if (stopOffset === undefined) continue;
          this.stopAt(pieces, block, stopOffset);
          return false;
        }
        return true;
      });
      if (!isThrough) return false;
    }
    return true;
  }

  /** Covers what was visited of a segment before `stopOffset` in `last`. */
  private stopAt(pieces: readonly { block: SegmentRange }[], last: SegmentRange, stopOffset: number): void {
    for (const { block } of pieces) {
      const endOffset = block === last ? stopOffset : block.endOffset;
      if (endOffset > block.startOffset) this.coverage.get(block.streamId)!.add({ ...block, endOffset });
      if (block === last) return;
    }
  }
}

/** A segment that another rewrite has replaced is found again under its new key. */
function unlessMissing<T>(fallback: T): (error: unknown) => T {
  return (error) => {
    if (error instanceof SegmentMissing) return fallback;
    throw error;
  };
}
