import type { Handler } from './handler.ts';
import { alterUserScramCredentials } from './requests/alter-user-scram-credentials.ts';
import { describeUserScramCredentials } from './requests/describe-user-scram-credentials.ts';
import { saslAuthenticate } from './requests/sasl-authenticate.ts';
import { saslHandshake } from './requests/sasl-handshake.ts';

export const authRequests: readonly Handler[] = [
  alterUserScramCredentials,
  describeUserScramCredentials,
  saslAuthenticate,
  saslHandshake,
];
