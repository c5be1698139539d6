/** The figures of a subscription and of a consumer group, gathered from the brokers that have them. */
import type { SubscriptionRow, TopicRow } from '#metadata/rows';
import { invalid } from '#runtime/errors';
import type { Groups } from '#broker/groups/groups';
import { asRefusal, quoted } from '#broker/topics/outcome';
import { settingsOf } from '#broker/topics/topic-configs';
import { COUNT_WORKERS, GROUP_OFFSETS, READERS, REPORT, SPAN } from '../calls.ts';
import { about, slotKeyOf } from '../catalog.ts';
import { COUNTERS } from '../core/deltas.ts';
import { QUEUE_PRINCIPAL } from '../owner/log-calls.ts';
import type { GroupStats, PartitionLag, QueueCounts, QueueStats } from '../types.ts';
import type { Front } from './front.ts';

const SUMS = ['ready', 'unscanned', 'inFlight', 'delayed', ...COUNTERS] as const;
/** For figures that a report can do without. */
const ASIDE = { timeoutMs: 2000 };
const MAX_WARNINGS = 20;
const READERS_CHECK_MS = 60_000;

export function total(parts: readonly QueueCounts[]): QueueCounts {
  const sums = SUMS.map((name) => [name, parts.reduce((sum, part) => sum + part[name], 0)]);
  const oldestAgeMs = parts.reduce((most, part) => Math.max(most, part.oldestAgeMs), 0);
  return { ...(Object.fromEntries(sums) as QueueCounts), oldestAgeMs };
}

/** Answers other brokers' questions about the groups that this one coordinates. */
export function serveGroupOffsets({ context: { calls } }: Front, groups: Groups): void {
  calls.handle(GROUP_OFFSETS, async ({ group }) => {
    const positions = await groups.fetchAllOffsets(QUEUE_PRINCIPAL, group);
    // Refuses a group that does not exist.
    if (positions.length === 0) await groups.summary(QUEUE_PRINCIPAL, group);
    return positions.map(({ topic, partition, offset }) => ({ topic, partition, offset }));
  });
  calls.handle(READERS, async ({ topic }) => {
    const readers: string[] = [];
    for (const { groupId } of await groups.list(QUEUE_PRINCIPAL, { states: [], types: [] })) {
      const positions = await groups.fetchAllOffsets(QUEUE_PRINCIPAL, groupId);
      if (positions.some((position) => position.topic === topic)) readers.push(groupId);
    }
    return readers;
  });
}

/** What `weir.retention=acked` means for the groups that read a topic, if any do. */
async function warnOfReaders({ context, router }: Front, topic: TopicRow): Promise<string | undefined> {
  if (!settingsOf(topic).freesAcked) return undefined;
  const { calls, directory } = context;
  const answers = await router.within(ASIDE, (signal) =>
    Promise.all(
      directory.nodes().map((node) => calls.call(node, READERS, { topic: topic.name }, signal).catch(asRefusal)),
    ),
  );
  const readers = answers.flatMap((answer) => (Array.isArray(answer) ? answer : [])).sort();
  if (readers.length === 0) return undefined;
  const names = readers.slice(0, 5).map(quoted).join(', ');
  return `Consumer groups read ${topic.name} (${names}), but weir.retention=acked frees records without waiting for them`;
}

/** Logs that warning once for each topic, at the owner of its first partition. */
export function logReaders(front: Front): void {
  const { context, tasks, catalog } = front;
  const warned = new WeakSet<TopicRow>();
  tasks.every('looking for groups on queue topics', READERS_CHECK_MS, async () => {
    for (const topicId of [...catalog.subscribedTopicIds()]) {
      const topic = context.metadata.view.topics.get(topicId);
      if (!topic || warned.has(topic) || !context.shards.get(topic.shardIds[0]!)) continue;
      const warning = await warnOfReaders(front, topic);
      if (!warning) continue;
      warned.add(topic);
      context.runtime.log.warn({ topic: topic.name }, warning);
    }
  });
}

/** Workers at this broker are left for the caller to add. */
export async function gatherStats(
  front: Front,
  { row, topic }: { row: SubscriptionRow; topic: TopicRow },
  signal: AbortSignal,
): Promise<QueueStats> {
  const { router, holder, context } = front;
  const key = slotKeyOf(row.id);
  const [reports, workers, readers] = await Promise.all([
    Promise.all(topic.shardIds.map((shardId) => router.ask(shardId, REPORT, { ...about(row), shardId }, signal))),
    context.directory.peekSlot(key)
      ? router
          .within(ASIDE, (limit) => router.askCoordinator(key, COUNT_WORKERS, { ...about(row), holder }, limit))
          .catch(asRefusal)
      : 0,
    warnOfReaders(front, topic),
  ]);
  const partitions = reports.map(({ stats }) => stats);
  const counts = total(partitions);
  const warnings = [...new Set(reports.flatMap((report) => report.warnings))].slice(0, MAX_WARNINGS);
  if (counts.lost > 0) warnings.push(`${counts.lost} records were removed from the topic before they were finished`);
  if (readers) warnings.push(readers);
  if (typeof workers !== 'number') warnings.push(`Workers at other brokers are not counted: ${workers.message}`);
  return { ...counts, workers: typeof workers === 'number' ? workers : 0, partitions, warnings };
}

export async function gatherGroupStats(front: Front, group: string, signal: AbortSignal): Promise<GroupStats> {
  const { router, context } = front;
  const { metadata, directory } = context;
  await metadata.catchUp(signal);
  if (!directory.peekSlot(group)) throw invalid('GROUP_ID_NOT_FOUND', `There is no group ${quoted(group)}`);
  return measureLags(front, group, await router.askCoordinator(group, GROUP_OFFSETS, { group }, signal), signal);
}

export async function measureLags(
  { router, context: { metadata } }: Front,
  group: string,
  positions: readonly { topic: string; partition: number; offset: number }[],
  signal: AbortSignal,
): Promise<GroupStats> {
  const lags = positions.map(async ({ topic, partition, offset }): Promise<PartitionLag[]> => {
    const shardId = metadata.view.topicByName(topic)?.shardIds[partition];
    if (shardId === undefined || offset < 0) return [];
    const { startOffset, endOffset, retentionLeftMs } = await router.ask(shardId, SPAN, { shardId, offset }, signal);
    const lag = Math.max(0, endOffset - Math.max(offset, startOffset));
    return [{ topic, partition, committedOffset: offset, startOffset, endOffset, lag, retentionLeftMs }];
  });
  const partitions = (await Promise.all(lags)).flat();
  partitions.sort((a, b) => (a.topic === b.topic ? a.partition - b.partition : a.topic < b.topic ? -1 : 1));
  const lag = partitions.reduce((sum, part) => sum + part.lag, 0);
  const largest = partitions.reduce((most, part) => Math.max(most, part.lag), 0);
  const leftMs = partitions.reduce((least, part) => Math.min(least, part.retentionLeftMs ?? Infinity), Infinity);
  const skew = lag === 0 ? 1 : (largest * partitions.length) / lag;
  return { group, lag, skew, retentionLeftMs: leftMs === Infinity ? null : leftMs, partitions };
}
