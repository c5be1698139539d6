/** What the rest of the broker asks about imported topics. */
import type { ImportRow, ImportStage } from '#metadata/rows';
import type { View } from '#metadata/types';
import { invalid } from '#runtime/errors';

const WHY_CLOSED: Partial<Record<ImportStage, string>> = {
  copying: 'is being copied from another cluster, and takes no writes until `weir migrate cutover`',
  returning: 'is being copied back to the cluster that it came from, and takes no writes',
  returned: 'has gone back to the cluster that it came from, and takes no writes',
};

export function importOfShard(view: View, shardId: number): ImportRow | undefined {
  if (view.imports.size === 0) return undefined;
  const topicId = view.shards.get(shardId)?.topicId;
  return topicId ? view.imports.get(topicId) : undefined;
}

/** Throws if a migration has closed the partition to producers. */
export function checkWritable(view: View, shardId: number): void {
  const row = importOfShard(view, shardId);
  const why = row && WHY_CLOSED[row.stage];
  if (why) throw invalid('INVALID_REQUEST', `The topic ${view.topics.get(row.id)?.name} ${why}`);
}

/** A rollback that resumes finds its place by counting records, so retention and compaction wait for it. */
export function isReturning(view: View, shardId: number): boolean {
  return importOfShard(view, shardId)?.stage === 'returning';
}
