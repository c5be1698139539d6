/** AddPartitionsToTxn 0–3. The later versions are between Kafka's brokers. */
import {
  type AddPartitionsToTxnRequest,
  type AddPartitionsToTxnResponse,
  addPartitionsToTxnApi,
} from '#protocol/generated/add-partitions-to-txn';
import { codeOf } from '../group-answers.ts';
import { defineHandler } from '../handler.ts';
import { withoutFenced } from '../transaction-answers.ts';

/** `codeAt` takes a partition's place in the whole request. */
function answer(
  request: AddPartitionsToTxnRequest,
  codeAt: (index: number) => number,
): Partial<AddPartitionsToTxnResponse> {
  let index = 0;
  return {
    resultsByTopicV3AndBelow: request.v3AndBelowTopics.map(({ name, partitions }) => ({
      name,
      resultsByPartition: partitions.map((partitionIndex) => ({ partitionIndex, partitionErrorCode: codeAt(index++) })),
    })),
  };
}

export const addPartitionsToTxn = defineHandler({
  api: addPartitionsToTxnApi,
  versions: [0, 3],
  async handle(request, { broker, principal }) {
    const holder = {
      transactionalId: request.v3AndBelowTransactionalId,
      producerId: request.v3AndBelowProducerId,
      producerEpoch: request.v3AndBelowProducerEpoch,
    };
    const refs = request.v3AndBelowTopics.flatMap(({ name, partitions }) =>
      partitions.map((partition) => ({ topic: name, partition })),
    );
    const refusals = await broker.transactions.addPartitions(principal, holder, refs);
    return answer(request, (index) => codeOf(refusals[index]));
  },
  refuse: (request, { errorCode }, { version }) =>
    answer(request, () => (version < 2 ? withoutFenced(errorCode) : errorCode)),
});
