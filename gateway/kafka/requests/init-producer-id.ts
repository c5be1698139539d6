/** InitProducerId, for idempotent producers. As in Kafka, one without a transactional id always gets a new id. */
import { initProducerIdApi } from '#protocol/generated/init-producer-id';
import { invalid } from '#runtime/errors';
import { defineHandler } from '../handler.ts';

export const initProducerId = defineHandler({
  api: initProducerIdApi,
  versions: [0, 5],
  async handle({ transactionalId }, { broker, principal }) {
    if (transactionalId === '') throw invalid('INVALID_REQUEST', 'The transactional id is empty');
    if (transactionalId !== null) throw invalid('UNSUPPORTED_VERSION', 'Weir does not serve transactions');
    return { producerId: await broker.topics.newProducerId(principal), producerEpoch: 0 };
  },
  refuse: (_request, { errorCode }) => ({ errorCode, producerId: -1, producerEpoch: -1 }),
});
