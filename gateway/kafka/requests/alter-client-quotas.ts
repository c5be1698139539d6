/** AlterClientQuotas. Gaps: no quotas for addresses, request time or mutations. */
import type { QuotaChange } from '#broker/auth/quotas';
import { attempt } from '#broker/topics/outcome';
import { alterClientQuotasApi } from '#protocol/generated/alter-client-quotas';
import { WeirError } from '#runtime/errors';
import { defineHandler } from '../handler.ts';
import { entityOf } from '../quota-entities.ts';

export const alterClientQuotas = defineHandler({
  api: alterClientQuotasApi,
  versions: [0, 1],
  async handle({ entries, validateOnly }, { broker, principal, errorOf }) {
    const changes = entries.map(({ entity, ops }) =>
      attempt((): QuotaChange => {
        const edits = ops.map(({ key, value, remove }) => ({ key, rate: remove ? null : value }));
        return { entity: entityOf(entity), edits };
      }),
    );
    const readable = changes.filter((change): change is QuotaChange => !(change instanceof WeirError));
    const outcomes = await broker.quotas.alter(principal, readable, { validateOnly });
    let next = 0;
    return {
      entries: changes.map((change, index) => {
        const refusal = change instanceof WeirError ? change : outcomes[next++];
        return { entity: entries[index]!.entity, ...(refusal ? errorOf(refusal) : { errorMessage: null }) };
      }),
    };
  },
  refuse: ({ entries }, error) => ({ entries: entries.map(({ entity }) => ({ entity, ...error })) }),
});
