/**
 * Knows which segments need work, by following the metadata.
 *
 * - A segment is assessed when it appears, and again only after a stream that it may hold was trimmed or deleted.
 * - Streams' starts only rise, and ids are never reused. So what was found dead stays dead.
 * - A row that cannot be read is reported and never becomes a candidate.
 */
import type { SegmentRow } from '#metadata/rows';
import type { Metadata, RowChange, View } from '#metadata/types';
import { unpackRanges } from '#objectstore/packed-ranges';
import { largestTrailerBytes } from '#objectstore/segment';
import type { SegmentRange } from '#objectstore/segment-types';
import { yieldToLoop } from '#runtime/clock';
import { kindOf } from '#runtime/errors';
import type { TaskRuntime } from '#runtime/tasks';
import { type Assessment, type Candidate, type Decay, type Scale, isFull } from './policy.ts';

/** Packed ranges to look through between two turns of the event loop, and in one refresh. */
const SLICE_BYTES = 32_000;
const REFRESH_BYTES = 4_000_000;
const ROW_COST_BYTES = 200;
const LISTED_IN_SLICE = 512;

/** The first offset that a stream still holds. Infinity once it is deleted. */
export function startOf(view: View, streamId: number): number {
  const shard = view.shards.get(Math.floor(streamId / 2));
  if (!shard) return Infinity;
  return streamId % 2 === 0 ? shard.logStart : shard.journalStart;
}

function assess(row: SegmentRow, ranges: readonly SegmentRange[], view: View): Assessment {
  let liveBytes = 0;
  let liveRanges = 0;
  let largestStreamBytes = 0;
  let stream = { id: -1, sizeBytes: 0 };
  let decay: Decay = 'none';
  let end = 0;
  for (const { streamId, startOffset, endOffset, position, sizeBytes } of ranges) {
    const start = Math.max(startOf(view, streamId), startOffset);
    // Bytes that the row leaves out belonged to a stream that was deleted before the commit.
    if (position > end || (start > startOffset && streamId % 2 === 0)) decay = 'records';
    else if (start > startOffset && decay === 'none') decay = 'journal';
    end = position + sizeBytes;
    if (start >= endOffset) continue;
    liveRanges++;
    liveBytes += (sizeBytes * (endOffset - start)) / (endOffset - startOffset);
    stream = { id: streamId, sizeBytes: sizeBytes + (stream.id === streamId ? stream.sizeBytes : 0) };
    largestStreamBytes = Math.max(largestStreamBytes, stream.sizeBytes);
  }
  const dataBytes = Math.max(end, row.sizeBytes - largestTrailerBytes(ranges));
  if (dataBytes > end) decay = 'records';
  if (liveBytes * 2 <= dataBytes) decay = liveRanges === 0 ? 'wholly' : 'mostly';
  return { row, decay, liveBytes, liveRanges, largestStreamBytes };
}

/** What tells whether a trim can have touched a segment. */
interface Reach {
  firstStreamId: number;
  lastStreamId: number;
  /** Of a segment that holds one stream and has been assessed: its first offset. */
  startOffset: number;
}

export class Survey {
  private readonly spans = new Map<string, Reach>();
  /** In order of waiting, so that a long list is worked through fairly. */
  private readonly stale = new Set<string>();
  private readonly trimmedStreams = new Set<number>();
  private readonly found = new Map<string, Candidate>();
  private hasListed = false;
  readonly stop: () => void;

  constructor(
    private readonly runtime: TaskRuntime,
    private readonly metadata: Metadata,
    private readonly scale: Scale,
  ) {
    this.stop = metadata.onChange((changes) => {
      for (const change of changes) this.follow(change);
    });
  }

  get segmentCount(): number {
    return this.metadata.view.segments.size;
  }

  /** The segments that have dead bytes or are not full, oldest first. */
  candidates(): Candidate[] {
    return [...this.found.values()].sort(
      ({ row: a }, { row: b }) => a.createdAtMs - b.createdAtMs || (a.id < b.id ? -1 : 1),
    );
  }

  /** Assesses a bounded part of what has changed. */
  async refresh(signal: AbortSignal): Promise<void> {
    if (!this.hasListed) await this.list(signal);
    this.markTrimmed();
    let seenBytes = 0;
    let yieldAtBytes = SLICE_BYTES;
    for (const key of this.stale) {
      this.stale.delete(key);
      const row = this.metadata.view.segments.get(key);
      if (!row) {
        this.spans.delete(key);
        continue;
      }
      this.update(row);
      seenBytes += ROW_COST_BYTES + row.ranges.length;
      if (seenBytes >= REFRESH_BYTES) return;
      if (seenBytes < yieldAtBytes) continue;
      yieldAtBytes = seenBytes + SLICE_BYTES;
      await yieldToLoop(this.runtime.clock);
      signal.throwIfAborted();
    }
  }

  /** Takes in the segments that were there at the start. */
  private async list(signal: AbortSignal): Promise<void> {
    let count = 0;
    for (const row of this.metadata.view.segments.all()) {
      this.add(row);
      if (++count % LISTED_IN_SLICE !== 0) continue;
      await yieldToLoop(this.runtime.clock);
      signal.throwIfAborted();
    }
    this.hasListed = true;
  }

  private follow(change: RowChange): void {
    if (change.table === 'segments') {
      if (change.before) {
        for (const keys of [this.spans, this.stale, this.found]) keys.delete(change.before.id);
      }
      if (change.after) this.add(change.after);
    } else if (change.table === 'shards' && change.before) {
      const { before, after } = change;
      if (before.logStart !== after?.logStart) this.trimmedStreams.add(2 * before.id);
      if (before.journalStart !== after?.journalStart) this.trimmedStreams.add(2 * before.id + 1);
    }
  }

  private add({ id, firstStreamId, lastStreamId }: SegmentRow): void {
    this.spans.set(id, { firstStreamId, lastStreamId, startOffset: -1 });
    this.stale.add(id);
  }

  private markTrimmed(): void {
    if (this.trimmedStreams.size === 0) return;
    const trimmed = Float64Array.from(this.trimmedStreams).sort();
    this.trimmedStreams.clear();
    for (const [key, { firstStreamId, lastStreamId, startOffset }] of this.spans) {
      if (startOffset >= 0 && startOf(this.metadata.view, firstStreamId) <= startOffset) continue;
      let low = 0;
      for (let high = trimmed.length; low < high;) {
        const middle = (low + high) >>> 1;
        if (trimmed[middle]! < firstStreamId) low = middle + 1;
        else high = middle;
      }
      if ((trimmed[low] ?? Infinity) <= lastStreamId) this.stale.add(key);
    }
  }

  private update(row: SegmentRow): void {
    let ranges: SegmentRange[];
    try {
      ranges = unpackRanges(row.ranges);
    } catch (error) {
      if (kindOf(error) !== 'corrupt') throw error;
      this.spans.delete(row.id);
      return this.runtime.log.error(
        { err: error, key: row.id },
        'upkeep leaves a segment alone: its row is unreadable',
      );
    }
    const assessment = assess(row, ranges, this.metadata.view);
    if (row.firstStreamId === row.lastStreamId) this.spans.get(row.id)!.startOffset = ranges[0]?.startOffset ?? -1;
    if (assessment.decay === 'none' && isFull(assessment, this.scale)) return;
    const known = this.found.get(row.id);
    const decaySeenAtMs = known?.decay === assessment.decay ? known.decaySeenAtMs : this.runtime.clock.nowMs();
    this.found.set(row.id, { ...assessment, decaySeenAtMs });
  }
}
