/** DescribeTopicPartitions (KIP-966): topics by name, a page of partitions at a time. */
import { topicNamed } from '#broker/access/model';
import { describeTopicPartitionsApi } from '#protocol/generated/describe-topic-partitions';
import { WeirError, invalid } from '#runtime/errors';
import { operationBits } from '../acl-codes.ts';
import { defineHandler } from '../handler.ts';
import { placeOf } from '../topic-answers.ts';

const MAX_PAGE_PARTITIONS = 2000;

export const describeTopicPartitions = defineHandler({
  api: describeTopicPartitionsApi,
  versions: [0, 0],
  async handle({ topics: asked, cursor, responsePartitionLimit }, context) {
    const { broker, principal } = context;
    if (
      cursor &&
      (cursor.partitionIndex < 0 || (asked.length > 0 && !asked.some(({ name }) => name === cursor.topicName)))
    ) {
      throw invalid('INVALID_REQUEST', 'The cursor must name a partition of one of the topics asked for');
    }
    const wanted = (asked.length > 0 ? asked : broker.topics.list(principal)).map(({ name }) => name);
    const names = [...new Set(wanted)].filter((name) => name >= (cursor?.topicName ?? '')).sort();
    const outcomes = await broker.topics.find(principal, names);

    const topics = [];
    let left = Math.max(1, Math.min(responsePartitionLimit, MAX_PAGE_PARTITIONS));
    for (const [index, topic] of outcomes.entries()) {
      const name = names[index]!;
      if (topic instanceof WeirError) {
        topics.push({ name, errorCode: context.errorOf(topic).errorCode });
        continue;
      }
      if (left === 0) return { topics, nextCursor: { topicName: name, partitionIndex: 0 } };
      const first = name === cursor?.topicName ? cursor.partitionIndex : 0;
      const partitions = topic.shardIds
        .slice(first, first + left)
        .map((_, at) => ({ ...placeOf(topic, first + at, context), eligibleLeaderReplicas: [], lastKnownElr: [] }));
      topics.push({
        name,
        topicId: topic.id,
        partitions,
        isInternal: broker.access.isAuditTopic(topicNamed(name)),
        topicAuthorizedOperations: operationBits(context, topicNamed(name)),
      });
      left -= partitions.length;
      const partitionIndex = first + partitions.length;
      if (partitionIndex < topic.shardIds.length) return { topics, nextCursor: { topicName: name, partitionIndex } };
    }
    return { topics };
  },
  refuse: ({ topics }, { errorCode }) => ({ topics: topics.map(({ name }) => ({ name, errorCode })) }),
});
