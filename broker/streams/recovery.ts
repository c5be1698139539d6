import type { Metadata } from '#metadata/types';
import type { Runtime } from '#runtime/runtime';
import type { Frame } from '#wal/types';
import { unframeBatch } from './batch-frame.ts';
import { continuesStreams, draftSegment, uploadSegment, type EpochRun } from './segment-commit.ts';
import { SegmentIndex } from './segment-index.ts';
import { shardIdOf, streamIdsOf } from './stream-ids.ts';
import type { Uploads } from './uploads.ts';

const MAX_STREAMS_IN_SEGMENT = 32_768;

export interface RecoveryOptions {
  runtime: Runtime;
  metadata: Metadata;
  /** The holder's own. */
  uploads: Uploads;
  segmentBytes: number;
  /** The fenced incarnation that wrote the frames. */
  owner: number;
  /** Reads the sealed copy from its start. */
  scan: () => AsyncIterable<Frame[]> | Iterable<Frame[]>;
  signal: AbortSignal;
}

interface Run extends EpochRun {
  batches: Buffer[];
}

/**
 * Commits, in a fenced owner's name, the frames of a sealed copy that continue each stream's committed end. Frames after
 * a gap were never safe, and are dropped. If the copy is damaged, what precedes the damage is committed before the error.
 *
 * The owner's own WAL and its mirror's copy may be recovered at the same time. Both hold the same batch at each offset,
 * so whoever loses a race only starts again from the new ends.
 */
export async function commitSealedCopy(options: RecoveryOptions): Promise<void> {
  const { runtime, metadata, owner, signal } = options;
  const index = new SegmentIndex(metadata);
  try {
    const owned = [...metadata.view.shards.all()].filter((row) => row.owner === owner);
    await index.track(streamIdsOf(owned), { clock: runtime.clock, signal });
    while (metadata.view.incarnations.get(owner)?.state === 'fenced') {
      if (await commitOnePass(options, index)) return;
    }
  } finally {
    index.close();
  }
}

/** False if the streams changed under it. */
async function commitOnePass(options: RecoveryOptions, index: SegmentIndex): Promise<boolean> {
  const { metadata, owner, signal } = options;
  const ends = new Map<number, number>();
  const runs = new Map<number, Run>();
  let sizeBytes = 0;
  const commitRuns = (): Promise<boolean> => {
    const gathered = [...runs.values()];
    runs.clear();
    sizeBytes = 0;
    return commit(options, index, gathered);
  };

  try {
    for await (const frames of options.scan()) {
      signal.throwIfAborted();
      for (const frame of frames) {
        const { streamId, epoch, startOffset, endOffset, batch } = unframeBatch(frame);
        const row = metadata.view.shards.get(shardIdOf(streamId));
        if (row?.owner !== owner || row.epoch !== epoch) continue;
        if (startOffset !== (ends.get(streamId) ?? index.get(streamId)?.endOffset)) continue;
        ends.set(streamId, endOffset);
        const run = runs.get(streamId) ?? { streamId, epoch, startOffset, sizeBytes: 0, batches: [] };
        runs.set(streamId, run);
        run.batches.push(batch);
        run.sizeBytes += batch.length;
        sizeBytes += batch.length;
        const full = sizeBytes >= options.segmentBytes || runs.size >= MAX_STREAMS_IN_SEGMENT;
        if (full && !(await commitRuns())) return false;
      }
    }
  } catch (error) {
    if (!signal.aborted && !(await commitRuns())) return false;
    throw error;
  }
  return commitRuns();
}

async function commit(options: RecoveryOptions, index: SegmentIndex, runs: Run[]): Promise<boolean> {
  const { runtime, metadata, uploads, owner, signal } = options;
  if (runs.length === 0) return true;
  runs.sort((a, b) => a.streamId - b.streamId);
  const data = Buffer.concat(runs.flatMap((run) => run.batches));
  const segment = await uploadSegment(uploads, { data, runs }, signal);
  const committed = await metadata.change(
    (draft, view) => {
      if (view.incarnations.get(owner)?.state !== 'fenced') return false;
      if (!continuesStreams([segment], { view, index, owner })) return false;
      draftSegment(draft, segment, runtime.clock.nowMs());
      uploads.draftFloor(draft, [segment.upload]);
      return true;
    },
    { signal },
  );
  segment.upload.finish();
  return committed;
}
