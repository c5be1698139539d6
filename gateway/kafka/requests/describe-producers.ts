/** DescribeProducers. A partition that a request repeats is answered once, so that the answer's size has a bound. */
import type { Outgoing } from '#protocol/api';
import { type PartitionResponse, describeProducersApi } from '#protocol/generated/describe-producers';
import { defineHandler } from '../handler.ts';

export const describeProducers = defineHandler({
  api: describeProducersApi,
  versions: [0, 0],
  async handle(request, { broker, principal, errorOf }) {
    const describe = async (topic: string, partitionIndex: number): Promise<Outgoing<PartitionResponse>> => {
      try {
        const producers = await broker.transactions.describeProducers(principal, { topic, partition: partitionIndex });
        const activeProducers = producers.map((producer) => ({
          ...producer,
          currentTxnStartOffset: producer.transactionStartOffset,
        }));
        return { partitionIndex, activeProducers };
      } catch (error) {
        return { partitionIndex, ...errorOf(error) };
      }
    };
    const asked = new Map<string, Set<number>>();
    for (const { name, partitionIndexes } of request.topics) {
      const indexes = asked.get(name) ?? new Set();
      for (const index of partitionIndexes) indexes.add(index);
      asked.set(name, indexes);
    }
    const topics = Array.from(asked, async ([name, indexes]) => ({
      name,
      partitions: await Promise.all(Array.from(indexes, (index) => describe(name, index))),
    }));
    return { topics: await Promise.all(topics) };
  },
});
