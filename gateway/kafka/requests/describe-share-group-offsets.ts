/** DescribeShareGroupOffsets 0–1. Version 1 has the lag (KIP-1226). */
import { describeShareGroupOffsetsApi } from '#protocol/generated/describe-share-group-offsets';
import { invalid, WeirError } from '#runtime/errors';
import { defineHandler } from '../handler.ts';

/** Each group is a look at every subscription. */
const MAX_GROUPS = 1000;

export const describeShareGroupOffsets = defineHandler({
  api: describeShareGroupOffsetsApi,
  versions: [0, 1],
  async handle(request, { broker, principal, errorOf }) {
    if (request.groups.length > MAX_GROUPS)
      throw invalid('POLICY_VIOLATION', `One request may describe at most ${MAX_GROUPS} groups`);
    const distinct = new Map(request.groups.map(({ groupId, topics }) => [groupId, topics]));
    const groups = Array.from(distinct, async ([groupId, asked]) => {
      const named = asked && new Map(asked.map(({ topicName: name, partitions }) => [name, { name, partitions }]));
      try {
        const topics = (await broker.shares.positions(principal, groupId, named && [...named.values()])).map(
          (topic) => ({
            topicName: topic.name,
            topicId: topic.topicId,
            partitions: topic.partitions.map(({ partition, position }) => ({
              partitionIndex: partition,
              ...(position instanceof WeirError ? { startOffset: -1, ...errorOf(position) } : position),
            })),
          }),
        );
        return { groupId, topics };
      } catch (error) {
        return { groupId, ...errorOf(error) };
      }
    });
    return { groups: await Promise.all(groups) };
  },
  refuse: ({ groups }, error) => ({ groups: groups.map(({ groupId }) => ({ groupId, ...error })) }),
});
