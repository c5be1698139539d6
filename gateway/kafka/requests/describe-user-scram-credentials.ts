/** DescribeUserScramCredentials. No users, or none given, means all. */
import { SCRAM_MECHANISMS } from '#broker/auth/scram';
import { describeUserScramCredentialsApi } from '#protocol/generated/describe-user-scram-credentials';
import { invalid, WeirError } from '#runtime/errors';
import { defineHandler } from '../handler.ts';

export const describeUserScramCredentials = defineHandler({
  api: describeUserScramCredentialsApi,
  versions: [0, 0],
  handle({ users }, { broker, principal, errorOf }) {
    const counts = new Map<string, number>();
    for (const { name } of users ?? []) counts.set(name, (counts.get(name) ?? 0) + 1);
    const names = [...counts.keys()];
    const outcomes = names.length === 0 ? broker.users.list(principal) : broker.users.describe(principal, names);
    const results = outcomes.map((outcome, index) => {
      const user = outcome instanceof WeirError ? names[index]! : outcome.name;
      if (counts.get(user)! > 1) return { user, ...errorOf(invalid('DUPLICATE_RESOURCE', 'The user is named twice')) };
      if (outcome instanceof WeirError) return { user, ...errorOf(outcome) };
      const credentialInfos = outcome.credentials.map(({ mechanism, iterations }) => ({
        mechanism: SCRAM_MECHANISMS.indexOf(mechanism) + 1,
        iterations,
      }));
      return { user, errorMessage: null, credentialInfos };
    });
    return { errorMessage: null, results };
  },
  refuse: (_, error) => error,
});
