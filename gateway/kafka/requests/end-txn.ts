/** EndTxn, all versions. Version 5 gives the producer a new epoch (KIP-890). */
import { endTxnApi } from '#protocol/generated/end-txn';
import { defineHandler } from '../handler.ts';
import { withoutFenced } from '../transaction-answers.ts';

export const endTxn = defineHandler({
  api: endTxnApi,
  versions: [0, 5],
  handle({ committed, ...holder }, { broker, principal, version }) {
    const verdict = committed ? 'commit' : 'abort';
    return broker.transactions.end(principal, { ...holder, verdict, epochs: version < 5 ? 'keep' : 'bump' });
  },
  refuse: (_request, { errorCode }, { version }) => ({ errorCode: version < 2 ? withoutFenced(errorCode) : errorCode }),
});
