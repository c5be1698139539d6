/** AlterUserScramCredentials. All the changes of one user succeed or fail together. */
import { SCRAM_MECHANISMS } from '#broker/auth/scram';
import type { UserChange } from '#broker/auth/users';
import { alterUserScramCredentialsApi } from '#protocol/generated/alter-user-scram-credentials';
import { invalid } from '#runtime/errors';
import { defineHandler } from '../handler.ts';

const UNKNOWN_MECHANISM = invalid('UNSUPPORTED_SASL_MECHANISM', 'Unknown SCRAM mechanism');

export const alterUserScramCredentials = defineHandler({
  api: alterUserScramCredentialsApi,
  versions: [0, 0],
  async handle({ deletions, upsertions }, { broker, principal, errorOf }) {
    const byName = new Map<string, UserChange>();
    const refused = new Set<string>();
    for (const item of [...deletions, ...upsertions] as (typeof deletions | typeof upsertions)[number][]) {
      const { name } = item;
      const mechanism = SCRAM_MECHANISMS[item.mechanism - 1];
      if (!byName.has(name)) byName.set(name, { name, set: [], remove: [] });
      if (!mechanism) refused.add(name);
      else if ('salt' in item) byName.get(name)!.set.push({ ...item, mechanism });
      else byName.get(name)!.remove.push(mechanism);
    }
    const changes = [...byName.values()].filter(({ name }) => !refused.has(name));
    const outcomes = await broker.users.alter(principal, changes);
    return {
      results: [
        ...outcomes.map((outcome, index) => ({
          user: changes[index]!.name,
          ...(outcome ? errorOf(outcome) : { errorMessage: null }),
        })),
        ...Array.from(refused, (user) => ({ user, ...errorOf(UNKNOWN_MECHANISM) })),
      ],
    };
  },
  refuse: ({ deletions, upsertions }, error) => ({
    results: Array.from(new Set([...deletions, ...upsertions].map(({ name }) => name)), (user) => ({ user, ...error })),
  }),
});
