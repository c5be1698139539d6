/** DescribeTransactions. An id that a request repeats is answered once. Groups are not listed among the partitions. */
import { describeTransactionsApi } from '#protocol/generated/describe-transactions';
import { defineHandler } from '../handler.ts';

export const describeTransactions = defineHandler({
  api: describeTransactionsApi,
  versions: [0, 0],
  async handle({ transactionalIds }, { broker, principal, errorOf }) {
    const states = Array.from(new Set(transactionalIds), async (transactionalId) => {
      try {
        const { state, timeoutMs, startedAtMs, ...rest } = await broker.transactions.describe(
          principal,
          transactionalId,
        );
        return {
          ...rest,
          transactionState: state,
          transactionTimeoutMs: timeoutMs,
          transactionStartTimeMs: startedAtMs,
        };
      } catch (error) {
        return { transactionalId, errorCode: errorOf(error).errorCode };
      }
    });
    return { transactionStates: await Promise.all(states) };
  },
});
