/** ListTransactions, all versions. Version 1 filters by age, and 2 by a pattern. */
import { STATES } from '#broker/transactions/types';
import { listTransactionsApi } from '#protocol/generated/list-transactions';
import { defineHandler } from '../handler.ts';

/** Kafka has two more, which it never shows either. */
const KNOWN_STATES = new Set<string>([...STATES, 'Dead', 'PrepareEpochFence']);

export const listTransactions = defineHandler({
  api: listTransactionsApi,
  versions: [0, 2],
  async handle({ stateFilters, producerIdFilters, durationFilter, transactionalIdPattern }, { broker, principal }) {
    const found = await broker.transactions.list(principal, {
      states: stateFilters,
      producerIds: producerIdFilters,
      olderThanMs: durationFilter,
      pattern: transactionalIdPattern ?? '',
    });
    return {
      unknownStateFilters: [...new Set(stateFilters)].filter((state) => !KNOWN_STATES.has(state)),
      transactionStates: found.map(({ transactionalId, producerId, state }) => ({
        transactionalId,
        producerId,
        transactionState: state,
      })),
    };
  },
  refuse: (_request, { errorCode }) => ({ errorCode }),
});
