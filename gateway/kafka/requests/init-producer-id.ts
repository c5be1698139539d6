/** InitProducerId 0–5. As in Kafka, a producer without a transactional id always gets a new id. */
import { initProducerIdApi } from '#protocol/generated/init-producer-id';
import { invalid } from '#runtime/errors';
import { defineHandler } from '../handler.ts';
import { withoutFenced } from '../transaction-answers.ts';

export const initProducerId = defineHandler({
  api: initProducerIdApi,
  versions: [0, 5],
  async handle({ transactionalId, transactionTimeoutMs, producerId, producerEpoch }, { broker, principal }) {
    if ((producerId === -1) !== (producerEpoch === -1)) {
      throw invalid('INVALID_REQUEST', 'A producer id and its epoch are given together');
    }
    if (transactionalId === null) return { producerId: await broker.topics.newProducerId(principal), producerEpoch: 0 };
    const current = producerId === -1 ? undefined : { producerId, producerEpoch };
    return broker.transactions.init(principal, { transactionalId, timeoutMs: transactionTimeoutMs, current });
  },
  refuse: (_request, { errorCode }, { version }) => ({
    errorCode: version < 4 ? withoutFenced(errorCode) : errorCode,
    producerId: -1,
    producerEpoch: -1,
  }),
});
