/** ListOffsets, all versions. Version 0, which sarama and old librdkafka send, gets a list of one offset. */
import type { OffsetQuery } from '#broker/topics/offsets';
import { listOffsetsApi } from '#protocol/generated/list-offsets';
import { WeirError } from '#runtime/errors';
import { defineHandler } from '../handler.ts';

/** Weir has one tier: the earliest local offset is the earliest, and none is tiered or waits to be (KIP-405, 1005, 1023). */
const SPECIAL_TIMES = new Map<number, OffsetQuery['at']>([
  [-1, 'latest'],
  [-2, 'earliest'],
  [-3, 'max-timestamp'],
  [-4, 'earliest'],
  [-5, 'nothing'],
  [-6, 'nothing'],
]);
const READ_COMMITTED = 1;

export const listOffsets = defineHandler({
  api: listOffsetsApi,
  versions: [0, 11],
  async handle(request, { broker, principal, errorOf }) {
    const isolation: OffsetQuery['isolation'] = request.isolationLevel === READ_COMMITTED ? 'committed' : 'uncommitted';
    const queries = request.topics.flatMap(({ name, partitions }) =>
      partitions.map(({ partitionIndex, currentLeaderEpoch, timestamp }) => ({
        topic: name,
        partition: partitionIndex,
        leaderEpoch: currentLeaderEpoch,
        at: SPECIAL_TIMES.get(timestamp) ?? timestamp,
        isolation,
      })),
    );
    const outcomes = await broker.topics.listOffsets(principal, queries, { timeoutMs: request.timeoutMs });
    let next = 0;
    const topics = request.topics.map(({ name, partitions }) => ({
      name,
      partitions: partitions.map(({ partitionIndex }) => {
        const outcome = outcomes[next++]!;
        if (outcome instanceof WeirError) return { partitionIndex, errorCode: errorOf(outcome).errorCode };
        return { partitionIndex, ...outcome, oldStyleOffsets: outcome.offset < 0 ? [] : [outcome.offset] };
      }),
    }));
    return { topics };
  },
});
