/** DeleteRecords, all versions. */
import { deleteRecordsApi } from '#protocol/generated/delete-records';
import { WeirError } from '#runtime/errors';
import { defineHandler } from '../handler.ts';

export const deleteRecords = defineHandler({
  api: deleteRecordsApi,
  versions: [0, 2],
  async handle(request, { broker, principal, errorOf }) {
    const deletions = request.topics.flatMap(({ name, partitions }) =>
      partitions.map(({ partitionIndex, offset }) => ({ topic: name, partition: partitionIndex, offset })),
    );
    const outcomes = await broker.topics.deleteRecords(principal, deletions, { timeoutMs: request.timeoutMs });
    let next = 0;
    const topics = request.topics.map(({ name, partitions }) => ({
      name,
      partitions: partitions.map(({ partitionIndex }) => {
        const outcome = outcomes[next++]!;
        if (outcome instanceof WeirError)
          return { partitionIndex, lowWatermark: -1, errorCode: errorOf(outcome).errorCode };
        return { partitionIndex, lowWatermark: outcome };
      }),
    }));
    return { topics };
  },
});
