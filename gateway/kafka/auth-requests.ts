import type { Handler } from './handler.ts';
import { alterClientQuotas } from './requests/alter-client-quotas.ts';
import { alterUserScramCredentials } from './requests/alter-user-scram-credentials.ts';
import { describeClientQuotas } from './requests/describe-client-quotas.ts';
import { describeUserScramCredentials } from './requests/describe-user-scram-credentials.ts';
import { saslAuthenticate } from './requests/sasl-authenticate.ts';
import { saslHandshake } from './requests/sasl-handshake.ts';

export const authRequests: readonly Handler[] = [
  alterClientQuotas,
  alterUserScramCredentials,
  describeClientQuotas,
  describeUserScramCredentials,
  saslAuthenticate,
  saslHandshake,
];
