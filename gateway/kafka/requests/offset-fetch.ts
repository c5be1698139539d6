/**
 * OffsetFetch 0–9. Version 2 can ask for all topics, and 8 for many groups. Gap: version 10, which names topics by id.
 * What a request repeats is answered once, so that a small request cannot ask for an answer of any size.
 */
import { NO_POSITION } from '#broker/groups/offsets';
import type { FetchedPosition } from '#broker/groups/pending-offsets';
import type { TopicPartition } from '#broker/groups/types';
import { ErrorCode } from '#protocol/generated/error-codes';
import {
  offsetFetchApi,
  type OffsetFetchRequest,
  type OffsetFetchRequestTopic,
  type OffsetFetchResponseTopic,
} from '#protocol/generated/offset-fetch';
import { defineHandler, type RequestContext } from '../handler.ts';

interface Question {
  groupId: string;
  topics: readonly OffsetFetchRequestTopic[] | null;
}

interface GroupAnswer {
  groupId: string;
  errorCode: number;
  topics: OffsetFetchResponseTopic[];
}

function distinctPartitions(topics: readonly OffsetFetchRequestTopic[]): TopicPartition[] {
  const byTopic = new Map<string, Set<number>>();
  for (const { name, partitionIndexes } of topics) {
    const indexes = byTopic.get(name) ?? new Set();
    for (const index of partitionIndexes) indexes.add(index);
    byTopic.set(name, indexes);
  }
  return [...byTopic].flatMap(([topic, indexes]) => Array.from(indexes, (partition) => ({ topic, partition })));
}

function toTopics(positions: readonly FetchedPosition[], errorCode: number): OffsetFetchResponseTopic[] {
  const topics = new Map<string, OffsetFetchResponseTopic>();
  for (const position of positions) {
    const { topic: name, partition, isUnstable } = position;
    const { offset, leaderEpoch, metadata } = isUnstable ? NO_POSITION : position;
    const topic = topics.get(name) ?? { name, partitions: [] };
    topic.partitions.push({
      partitionIndex: partition,
      committedOffset: offset,
      committedLeaderEpoch: leaderEpoch,
      metadata,
      errorCode: isUnstable ? ErrorCode.UNSTABLE_OFFSET_COMMIT : errorCode,
    });
    topics.set(name, topic);
  }
  return [...topics.values()];
}

async function answer(
  { groupId, topics }: Question,
  { requireStable }: OffsetFetchRequest,
  context: RequestContext,
): Promise<GroupAnswer> {
  const { broker, principal, version, errorOf } = context;
  const asked = topics && distinctPartitions(topics);
  try {
    const positions = await (asked
      ? broker.groups.fetchOffsets(principal, groupId, asked)
      : broker.groups.fetchAllOffsets(principal, groupId));
    const shown = requireStable ? positions : positions.map((position) => ({ ...position, isUnstable: false }));
    return { groupId, errorCode: ErrorCode.NONE, topics: toTopics(shown, ErrorCode.NONE) };
  } catch (error) {
    const { errorCode } = errorOf(error);
    // Before version 2, only partitions can carry an error.
    const carriers = version < 2 && asked ? asked.map((partition) => ({ ...partition, ...NO_POSITION })) : [];
    return { groupId, errorCode, topics: toTopics(carriers, errorCode) };
  }
}

export const offsetFetch = defineHandler({
  api: offsetFetchApi,
  versions: [0, 9],
  async handle(request, context) {
    if (context.version < 8) return answer(request, request, context);
    const questions = new Map(request.groups.map((question) => [question.groupId, question]));
    return {
      groups: await Promise.all(Array.from(questions.values(), (question) => answer(question, request, context))),
    };
  },
});
