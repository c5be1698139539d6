/** SaslAuthenticate. From version 1, the answer tells the client by when to log in again (KIP-368). */
import { ErrorCode } from '#protocol/generated/error-codes';
import { saslAuthenticateApi } from '#protocol/generated/sasl-authenticate';
import { CLOSE_CONNECTION, defineHandler } from '../handler.ts';

const REFUSALS: readonly number[] = [ErrorCode.SASL_AUTHENTICATION_FAILED, ErrorCode.ILLEGAL_SASL_STATE];

export const saslAuthenticate = defineHandler({
  api: saslAuthenticateApi,
  versions: [0, 2],
  beforeLogin: true,
  async handle(request, { login, runtime }) {
    const authBytes = await login.step(request.authBytes);
    const leftMs = Math.max(1, Math.floor(login.expiresAtMs - runtime.clock.nowMs()));
    return { authBytes, sessionLifetimeMs: leftMs === Infinity ? 0 : leftMs };
  },
  // Clients give up at any error here, but try again after a close.
  refuse: (_, error) => (REFUSALS.includes(error.errorCode) ? error : CLOSE_CONNECTION),
});

/** A message after SaslHandshake version 0. Only a close can tell of a failure. */
export const bareSaslMessage = defineHandler({ ...saslAuthenticate, bare: true, refuse: undefined });
