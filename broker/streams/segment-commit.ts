import type { Draft, View } from '#metadata/types';
import { packRanges } from '#objectstore/packed-ranges';
import { sealSegment, segmentChecksum } from '#objectstore/segment';
import type { SegmentRange, SegmentRun } from '#objectstore/segment-types';
import type { SegmentIndex } from './segment-index.ts';
import { shardIdOf } from './stream-ids.ts';
import type { Upload, Uploads } from './uploads.ts';

/** A stream's share of a segment, and the epoch that wrote it. */
export interface EpochRun extends SegmentRun {
  epoch: number;
}

/** A segment that is in the bucket and not yet in the index. */
export interface UploadedSegment {
  upload: Upload;
  runs: readonly EpochRun[];
  ranges: readonly SegmentRange[];
}

/** Seals and uploads `data`, which holds `runs` back to back in order of stream id. It waits out any outage. */
export async function uploadSegment(
  uploads: Uploads,
  { data, runs }: { data: Buffer; runs: readonly EpochRun[] },
  signal: AbortSignal,
): Promise<UploadedSegment> {
  const { trailer, ranges } = sealSegment(data, [...runs]);
  const checksum = (): number | undefined => segmentChecksum(data, trailer);
  return { upload: await uploads.upload([data, trailer], { signal, lane: 'live', checksum }), runs, ranges };
}

/**
 * Whether `segments`, in this order, may be committed in the name of `owner`: each range must match its stream's owner,
 * epoch and committed end. Ranges of deleted streams do not count, and upkeep frees them later.
 */
export function continuesStreams(
  segments: readonly UploadedSegment[],
  { view, index, owner }: { view: View; index: SegmentIndex; owner: number },
): boolean {
  const ends = new Map<number, number>();
  return segments.every(({ runs, ranges }) =>
    runs.every((run, at) => {
      const row = view.shards.get(shardIdOf(run.streamId));
      if (!row) return true;
      const endOffset = ends.get(run.streamId) ?? index.get(run.streamId)?.endOffset;
      ends.set(run.streamId, ranges[at]!.endOffset);
      return row.owner === owner && row.epoch === run.epoch && endOffset === run.startOffset;
    }),
  );
}

export function draftSegment(draft: Draft, { upload, ranges }: UploadedSegment, nowMs: number): void {
  draft.put('segments', {
    id: upload.key,
    sizeBytes: upload.sizeBytes,
    level: 0,
    createdAtMs: nowMs,
    firstStreamId: ranges[0]!.streamId,
    lastStreamId: ranges.at(-1)!.streamId,
    ranges: packRanges([...ranges]),
  });
}
