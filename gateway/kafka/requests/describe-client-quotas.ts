/** DescribeClientQuotas. Gap: there are no quotas for addresses, so a filter on them matches nothing. */
import { describeClientQuotasApi } from '#protocol/generated/describe-client-quotas';
import { invalid } from '#runtime/errors';
import { defineHandler } from '../handler.ts';
import { fieldsOf, partsOf } from '../quota-entities.ts';

const [EXACT, DEFAULT, ANY] = [0, 1, 2];

export const describeClientQuotas = defineHandler({
  api: describeClientQuotasApi,
  versions: [0, 1],
  handle({ components, strict }, { broker, principal }) {
    const quotas = broker.quotas.list(principal);
    if (components.some(({ entityType }) => entityType === 'ip')) return { errorMessage: null, entries: [] };
    const fields = fieldsOf(components);
    if (components.some(({ matchType }) => matchType < EXACT || matchType > ANY)) {
      throw invalid('INVALID_REQUEST', 'A match is 0 for a name, 1 for the default or 2 for any');
    }
    const matching = quotas.filter(
      ({ entity }) =>
        (!strict || partsOf(entity).length === fields.length) &&
        components.every(({ matchType, match }, index) => {
          const name = entity[fields[index]!];
          return matchType === ANY ? name !== undefined : name === (matchType === DEFAULT ? null : match);
        }),
    );
    const entries = matching.map(({ entity, rates }) => ({
      entity: partsOf(entity),
      values: Object.entries(rates).map(([key, value]) => ({ key, value })),
    }));
    return { errorMessage: null, entries };
  },
  refuse: (_, error) => ({ ...error, entries: null }),
});
