/** OffsetDelete 0. */
import { offsetDeleteApi } from '#protocol/generated/offset-delete';
import { answerPartitions, codeOf } from '../group-answers.ts';
import { defineHandler } from '../handler.ts';

export const offsetDelete = defineHandler({
  api: offsetDeleteApi,
  versions: [0, 0],
  async handle({ groupId, topics }, { broker, principal }) {
    const asked = topics.flatMap(({ name, partitions }) =>
      partitions.map(({ partitionIndex }) => ({ topic: name, partition: partitionIndex })),
    );
    const refusals = await broker.groups.deleteOffsets(principal, groupId, asked);
    return { topics: answerPartitions(topics, (index) => codeOf(refusals[index])) };
  },
  refuse: (_, { errorCode }) => ({ errorCode }),
});
