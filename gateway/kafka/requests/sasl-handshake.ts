/** SaslHandshake. After version 0 the messages of SASL travel bare; after version 1, in SaslAuthenticate. */
import { saslHandshakeApi } from '#protocol/generated/sasl-handshake';
import { defineHandler } from '../handler.ts';

export const saslHandshake = defineHandler({
  api: saslHandshakeApi,
  versions: [0, 1],
  beforeLogin: true,
  handle({ mechanism }, { login, version }) {
    login.begin(mechanism, version === 0 ? 'bare' : 'requests');
    return { mechanisms: login.mechanisms };
  },
  refuse: (_, { errorCode }, { login }) => ({ errorCode, mechanisms: login.mechanisms }),
});
