/** OffsetForLeaderEpoch, all versions: how a consumer learns whether what it has read is still the log (KIP-320). */
import { offsetForLeaderEpochApi } from '#protocol/generated/offset-for-leader-epoch';
import { WeirError } from '#runtime/errors';
import { defineHandler } from '../handler.ts';

export const offsetForLeaderEpoch = defineHandler({
  api: offsetForLeaderEpochApi,
  versions: [0, 4],
  handle: (request, { broker, principal, errorOf }) => ({
    topics: request.topics.map(({ topic, partitions }) => ({
      topic,
      partitions: partitions.map(({ partition, currentLeaderEpoch, leaderEpoch }) => {
        const end = broker.topics.endOfEpoch(
          principal,
          { topic, partition, leaderEpoch: currentLeaderEpoch },
          leaderEpoch,
        );
        return end instanceof WeirError ? { partition, errorCode: errorOf(end).errorCode } : { partition, ...end };
      }),
    })),
  }),
});
