/**
 * OffsetFetch 0–10. Version 2 can ask for all topics and 8 for many groups; 9 has member epochs, and 10 topic ids.
 * What a request repeats is answered once, so that a small request cannot ask for an answer of any size.
 */
import { NO_POSITION } from '#broker/groups/offsets';
import type { FetchedPosition } from '#broker/groups/pending-offsets';
import type { TopicPartition } from '#broker/groups/types';
import { ErrorCode } from '#protocol/generated/error-codes';
import {
  offsetFetchApi,
  type OffsetFetchRequest,
  type OffsetFetchRequestGroup,
  type OffsetFetchRequestTopic,
  type OffsetFetchResponseTopic,
} from '#protocol/generated/offset-fetch';
import { WeirError } from '#runtime/errors';
import { namesOf } from '../group-answers.ts';
import { defineHandler, type RequestContext } from '../handler.ts';

interface Question {
  groupId: string;
  memberId?: string | null;
  memberEpoch?: number;
  topics: readonly OffsetFetchRequestTopic[] | null;
}

interface GroupAnswer {
  groupId: string;
  errorCode: number;
  topics: (OffsetFetchResponseTopic & { topicId?: string })[];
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
    const { topic: name, partition, isUnstable, isDenied } = position;
    const { offset, leaderEpoch, metadata } = isUnstable ? NO_POSITION : position;
    const topic = topics.get(name) ?? { name, partitions: [] };
    topic.partitions.push({
      partitionIndex: partition,
      committedOffset: offset,
      committedLeaderEpoch: leaderEpoch,
      metadata,
      errorCode: isDenied
        ? ErrorCode.TOPIC_AUTHORIZATION_FAILED
        : isUnstable
          ? ErrorCode.UNSTABLE_OFFSET_COMMIT
          : errorCode,
    });
    topics.set(name, topic);
  }
  return [...topics.values()];
}

async function answer(
  question: Question,
  { requireStable }: OffsetFetchRequest,
  context: RequestContext,
): Promise<GroupAnswer> {
  const { groupId, memberId = null, memberEpoch: generation = -1, topics } = question;
  const { broker, principal, version, errorOf } = context;
  const asked = topics && distinctPartitions(topics);
  try {
    if (memberId !== null || generation >= 0) {
      await broker.groups.allowFetch(principal, groupId, { memberId: memberId ?? '', instanceId: null, generation });
    }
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

async function answerById(
  question: OffsetFetchRequestGroup,
  request: OffsetFetchRequest,
  context: RequestContext,
): Promise<GroupAnswer> {
  const names = await namesOf(question.topics ?? [], context);
  const known = question.topics?.flatMap((topic) =>
    names.has(topic.topicId) ? { ...topic, name: names.get(topic.topicId)! } : [],
  );
  const named = await answer({ ...question, topics: known ?? null }, request, context);
  if (named.errorCode !== ErrorCode.NONE) return named;
  const rows = await context.broker.topics.find(
    context.principal,
    named.topics.map(({ name }) => name),
  );
  const found = named.topics.flatMap((topic, index) => {
    const row = rows[index]!;
    return row instanceof WeirError ? [] : { ...topic, topicId: row.id };
  });
  const unknown = (question.topics ?? []).flatMap(({ topicId, partitionIndexes }) => {
    const positions = names.has(topicId)
      ? []
      : partitionIndexes.map((partition) => ({ topic: '', partition, ...NO_POSITION }));
    return toTopics(positions, ErrorCode.UNKNOWN_TOPIC_ID).map((topic) => ({ ...topic, topicId }));
  });
  return { ...named, topics: [...found, ...unknown] };
}

export const offsetFetch = defineHandler({
  api: offsetFetchApi,
  versions: [0, 10],
  async handle(request, context) {
    if (context.version < 8) return answer(request, request, context);
    const questions = new Map(request.groups.map((question) => [question.groupId, question]));
    const answerOne = context.version >= 10 ? answerById : answer;
    return {
      groups: await Promise.all(Array.from(questions.values(), (question) => answerOne(question, request, context))),
    };
  },
});
