/** AlterShareGroupOffsets 0. An offset past a partition's end is refused, for all of its topic. */
import { alterShareGroupOffsetsApi } from '#protocol/generated/alter-share-group-offsets';
import { invalid, WeirError } from '#runtime/errors';
import { defineHandler } from '../handler.ts';
import { statusOf } from '../topic-answers.ts';

export const alterShareGroupOffsets = defineHandler({
  api: alterShareGroupOffsetsApi,
  versions: [0, 0],
  async handle({ groupId, topics }, context) {
    const seeks = topics.map(({ topicName, partitions }) => ({
      name: topicName,
      offsets: partitions.map(({ partitionIndex, startOffset }) => ({
        partition: partitionIndex,
        offset: startOffset,
      })),
    }));
    const outcomes = await context.broker.shares.seek(context.principal, groupId, seeks);
    const unknown = invalid('UNKNOWN_TOPIC_OR_PARTITION', 'The topic has no such partition');
    const responses = topics.map(({ topicName, partitions }, index) => {
      const outcome = outcomes[index]!;
      const topic = outcome instanceof WeirError ? undefined : outcome;
      return {
        topicName,
        topicId: topic?.id,
        partitions: partitions.map(({ partitionIndex }) => ({
          partitionIndex,
          ...statusOf(topic && topic.shardIds[partitionIndex] === undefined ? unknown : outcome, context),
        })),
      };
    });
    return { responses };
  },
  refuse: (_, error) => error,
});
