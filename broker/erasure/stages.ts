/** How an erasure goes from stage to stage. Pure: any broker may decide it. */
import type { ErasureRow, TopicRow } from '#metadata/rows';
import type { View } from '#metadata/types';

const DELETED_MEANWHILE = 'A topic was deleted meanwhile. Its records leave the bucket with it, in about an hour.';

export function targetsOf(topics: readonly TopicRow[]): ErasureRow['targets'] {
  return topics.flatMap(({ shardIds }) => shardIds.map((shardId) => ({ shardId, endOffset: null })));
}

/** The names of the topics that take dead letters from these. */
export function deadLetterTopicsOf(view: View, names: readonly string[]): string[] {
  const ids = new Set(names.map((name) => view.topicByName(name)?.id));
  const fed = [...view.subscriptions.all()].filter(({ topicId }) => ids.has(topicId));
  return [...new Set(fed.map(({ settings }) => settings.deadLetterTopic))].filter((name) => name !== '');
}

/**
 * What changes if the erasure's stage is complete.
 *
 * A topic's dead-letter topics come after it, since until then it can still send them the key. Disks come after all
 * topics, and the bucket's garbage last, since a rewrite that began earlier may have uploaded the key once more.
 */
export function nextStage(row: ErasureRow, view: View): Partial<ErasureRow> | undefined {
  if (row.stage === 'records' || row.stage === 'dead-letters') {
    if (row.targets.some(({ shardId }) => view.shards.get(shardId))) return undefined;
    if (row.targets.length > 0) return { targets: [], warnings: [...row.warnings, DELETED_MEANWHILE] };
    const names = new Set([...row.deadLetterTopics, ...deadLetterTopicsOf(view, row.topics)]);
    const next = [...names]
      .filter((name) => !row.topics.includes(name))
      .flatMap((name) => view.topicByName(name) ?? []);
    if (next.length === 0) return { stage: 'disks', targets: [], salt: '', keyDigest: '' };
    return {
      stage: 'dead-letters',
      targets: targetsOf(next),
      topics: [...row.topics, ...next.map(({ name }) => name)],
    };
  }
  if (row.stage !== 'disks') return undefined;
  const live = [...view.incarnations.all()].filter(({ state }) => state === 'live');
  if (!live.every(({ id }) => row.scrubbedBy.includes(id))) return undefined;
  const warnings = row.unscrubbedNodeIds.map(
    (nodeId) =>
      `Broker ${nodeId} left meanwhile. Its WAL folder may hold the records until it starts again or is deleted.`,
  );
  return { stage: 'bucket', warnings: [...row.warnings, ...warnings] };
}
