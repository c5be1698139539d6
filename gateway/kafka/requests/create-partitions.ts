/** CreatePartitions, all versions. */
import { createPartitionsApi } from '#protocol/generated/create-partitions';
import { defineHandler } from '../handler.ts';
import { statusOf } from '../topic-answers.ts';

export const createPartitions = defineHandler({
  api: createPartitionsApi,
  versions: [0, 3],
  async handle({ topics, timeoutMs, validateOnly }, context) {
    const growths = topics.map(({ name, count, assignments }) => ({
      name,
      partitions: count,
      // An empty list is taken for none.
      assignments: assignments?.length ? assignments.map(({ brokerIds }) => brokerIds) : null,
    }));
    const outcomes = await context.broker.topics.addPartitions(context.principal, growths, { timeoutMs, validateOnly });
    return { results: topics.map(({ name }, index) => ({ name, ...statusOf(outcomes[index], context) })) };
  },
});
