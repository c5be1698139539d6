/** AddOffsetsToTxn, all versions. */
import { addOffsetsToTxnApi } from '#protocol/generated/add-offsets-to-txn';
import { defineHandler } from '../handler.ts';
import { withoutFenced } from '../transaction-answers.ts';

export const addOffsetsToTxn = defineHandler({
  api: addOffsetsToTxnApi,
  versions: [0, 4],
  async handle({ groupId, ...holder }, { broker, principal }) {
    await broker.transactions.addGroup(principal, holder, groupId);
    return {};
  },
  refuse: (_request, { errorCode }, { version }) => ({ errorCode: version < 2 ? withoutFenced(errorCode) : errorCode }),
});
