import type { SegmentRow } from '#metadata/rows';
import type { Metadata, RowChange } from '#metadata/types';
import { unpackRanges } from '#objectstore/packed-ranges';
import type { LocatedRange, SegmentRange } from '#objectstore/segment-types';
import { type Clock, yieldToLoop } from '#runtime/clock';
import { shardIdOf, startColumnOf, streamIdsOf } from './stream-ids.ts';

/** Packed ranges to expand between two turns of the event loop, and what reading a row counts for. */
const SLICE_BYTES = 200_000;
const ROW_COST_BYTES = 100;

/** What one entry does to one stream. */
interface Edit {
  readonly added: LocatedRange[];
  fromOffset: number;
}

/** What the bucket holds of one stream. The ranges are in order, and each ends above `startOffset`. */
export class StoredStream {
  /** Only ever appended to or replaced, so that a reader may keep it across an `await`. */
  ranges: LocatedRange[] = [];
  sizeBytes = 0;
  /** Runs when `startOffset` has advanced. */
  onTrim: (() => void) | undefined;

  constructor(public startOffset: number) {}

  get endOffset(): number {
    return this.ranges.at(-1)?.endOffset ?? this.startOffset;
  }

  /** The place of the first range that ends above `offset`, or the count of ranges. */
  firstEndingAbove(offset: number): number {
    let low = 0;
    let high = this.ranges.length;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.ranges[middle]!.endOffset > offset) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  /** Raises the start, and takes out the ranges below it. */
  trim(startOffset: number): void {
    this.startOffset = startOffset;
    const count = this.firstEndingAbove(startOffset);
    if (count === 0) return;
    for (let at = 0; at < count; at++) this.sizeBytes -= this.ranges[at]!.sizeBytes;
    this.ranges = this.ranges.slice(count);
  }

  /** Takes out the ranges in the objects `removedKeys`, and puts in `added`. None of either starts below `fromOffset`. */
  update({ added, fromOffset }: Edit, removedKeys?: ReadonlySet<string>): void {
    const only = added.length === 1 ? added[0] : undefined;
    if (!removedKeys && only && only.startOffset >= this.endOffset) {
      this.ranges.push(only);
      this.sizeBytes += only.sizeBytes;
      return;
    }
    const first = this.firstEndingAbove(fromOffset);
    const before = this.ranges.slice(first);
    const after = before
      .concat(added)
      .filter((range) => range.endOffset > this.startOffset && !removedKeys?.has(range.key))
      .sort((a, b) => a.startOffset - b.startOffset);
    this.ranges = this.ranges.slice(0, first).concat(after);
    this.sizeBytes += sizeOf(after) - sizeOf(before);
  }
}

/**
 * Expands the packed segment rows for the streams that somebody here needs, and follows the replica from then on. It is
 * in step with the view at every moment, so a decision may use it.
 */
export class SegmentIndex {
  private readonly streams = new Map<number, StoredStream>();
  readonly close: () => void;

  constructor(private readonly metadata: Metadata) {
    this.close = metadata.onChange((changes) => this.follow(changes));
  }

  /**
   * Starts following these streams, whose shards exist. One pass over the segments serves them all. It is made in
   * slices, since a pause as long as the index would cost a broker its lease.
   */
  async track(streamIds: readonly number[], { clock, signal }: { clock: Clock; signal: AbortSignal }): Promise<void> {
    if (streamIds.length === 0) return;
    const { view } = this.metadata;
    const found = new Map(streamIds.map((id): [number, LocatedRange[]] => [id, []]));
    const changedKeys = new Set<string>();
    const stopNoting = this.metadata.onChange((changes) => {
      for (const { table, before, after } of changes) if (table === 'segments') changedKeys.add((after ?? before)!.id);
    });
    try {
      const first = streamIds.reduce((a, b) => Math.min(a, b));
      const last = streamIds.reduce((a, b) => Math.max(a, b));
      let sliceBytes = 0;
      for (const segment of view.segmentsOfStreams(first, last)) {
        gather(segment, found);
        sliceBytes += ROW_COST_BYTES + segment.ranges.length;
        if (sliceBytes < SLICE_BYTES) continue;
        sliceBytes = 0;
        await yieldToLoop(clock);
        signal.throwIfAborted();
      }
    } finally {
      stopNoting();
    }
    // The pass may or may not have met the rows that changed during it, so those are taken as they are now.
    if (changedKeys.size > 0) {
      for (const [id, ranges] of found)
        found.set(
          id,
          ranges.filter(({ key }) => !changedKeys.has(key)),
        );
    }
    for (const key of changedKeys) {
      const segment = view.segments.get(key);
      if (segment) gather(segment, found);
    }
    for (const [id, added] of found) {
      const stream = new StoredStream(view.shards.get(shardIdOf(id))?.[startColumnOf(id)] ?? 0);
      if (added.length > 0) stream.update({ added, fromOffset: 0 });
      this.streams.set(id, stream);
    }
  }

  untrack(streamId: number): void {
    this.streams.delete(streamId);
  }

  get(streamId: number): StoredStream | undefined {
    return this.streams.get(streamId);
  }

  private follow(changes: readonly RowChange[]): void {
    if (this.streams.size === 0) return;
    const touched = new Map<number, Edit>();
    const touch = ({ streamId, startOffset }: SegmentRange): Edit => {
      let edit = touched.get(streamId);
      if (!edit) touched.set(streamId, (edit = { added: [], fromOffset: startOffset }));
      edit.fromOffset = Math.min(edit.fromOffset, startOffset);
      return edit;
    };
    const trimmed: StoredStream[] = [];
    let removedKeys: Set<string> | undefined;
    for (const change of changes) {
      if (change.table === 'segments' && change.after && !change.before) {
        for (const range of unpackRanges(change.after.ranges)) {
          if (this.streams.has(range.streamId)) touch(range).added.push(locate(range, change.after));
        }
      } else if (change.table === 'segments' && change.before && !change.after) {
        (removedKeys ??= new Set()).add(change.before.id);
        for (const range of unpackRanges(change.before.ranges)) {
          if (range.endOffset > (this.streams.get(range.streamId)?.startOffset ?? Infinity)) touch(range);
        }
      } else if (change.table === 'shards' && change.after) {
        for (const id of streamIdsOf([change.after])) {
          const stream = this.streams.get(id);
          const startOffset = change.after[startColumnOf(id)];
          if (!stream || startOffset <= stream.startOffset) continue;
          stream.trim(startOffset);
          trimmed.push(stream);
        }
      }
    }
    for (const [id, edit] of touched) this.streams.get(id)?.update(edit, removedKeys);
    for (const stream of trimmed) stream.onTrim?.();
  }
}

function sizeOf(ranges: readonly LocatedRange[]): number {
  return ranges.reduce((sum, range) => sum + range.sizeBytes, 0);
}

/** Adds the segment's ranges to the lists of their streams, where there are any. */
function gather(segment: SegmentRow, lists: ReadonlyMap<number, LocatedRange[]>): void {
  for (const range of unpackRanges(segment.ranges)) lists.get(range.streamId)?.push(locate(range, segment));
}

function locate(range: SegmentRange, segment: SegmentRow): LocatedRange {
  const { streamId, startOffset, endOffset, position, sizeBytes, maxTimestamp } = range;
  const { id: key, sizeBytes: segmentBytes } = segment;
  return { streamId, startOffset, endOffset, position, sizeBytes, maxTimestamp, key, segmentBytes };
}
