import type { SegmentRow } from '#metadata/rows';
import type { Metadata, RowChange } from '#metadata/types';
import { unpackRanges } from '#objectstore/packed-ranges';
import type { LocatedRange, SegmentRange } from '#objectstore/segment-types';
import { shardIdOf, startColumnOf, streamIdsOf } from './stream-ids.ts';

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

  /** Starts following these streams, whose shards exist. One pass over the segments serves them all. */
  track(streamIds: readonly number[]): void {
    if (streamIds.length === 0) return;
    const added = new Map<number, LocatedRange[]>();
    for (const id of streamIds) {
      const row = this.metadata.view.shards.get(shardIdOf(id));
      this.streams.set(id, new StoredStream(row?.[startColumnOf(id)] ?? 0));
      added.set(id, []);
    }
    const first = streamIds.reduce((a, b) => Math.min(a, b));
    const last = streamIds.reduce((a, b) => Math.max(a, b));
    for (const segment of this.metadata.view.segmentsOfStreams(first, last)) {
      for (const range of locate(segment, added)) added.get(range.streamId)?.push(range);
    }
    for (const [id, ranges] of added)
      if (ranges.length > 0) this.streams.get(id)?.update({ added: ranges, fromOffset: 0 });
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
        for (const range of locate(change.after, this.streams)) touch(range).added.push(range);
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

function locate(segment: SegmentRow, wanted: ReadonlyMap<number, unknown>): LocatedRange[] {
  return unpackRanges(segment.ranges)
    .filter((range) => wanted.has(range.streamId))
    .map((range) => ({
      streamId: range.streamId,
      startOffset: range.startOffset,
      endOffset: range.endOffset,
      position: range.position,
      sizeBytes: range.sizeBytes,
      maxTimestamp: range.maxTimestamp,
      key: segment.id,
      segmentBytes: segment.sizeBytes,
    }));
}
