/** Checks JSON Web Tokens against the keys that their issuer publishes. Only a broker with `--oauth-jwks` loads this. */
import { createRemoteJWKSet, errors, jwtVerify, type JWTVerifyGetKey } from 'jose';
import { loginFailed, type TokenVerifier } from '#broker/auth/identity';
import { messageOf, retriable, WeirError } from '#runtime/errors';
import type { Logger } from '#runtime/log';
import type { OAuthPlan } from './settings/security.ts';

/** A token with an unknown key has the keys fetched again, but not more often than this. */
const REFETCH_MS = 10_000;
const KEYS_MAX_AGE_MS = 300_000;
const ALGORITHMS = [...['RS', 'PS', 'ES'].flatMap((kind) => [256, 384, 512].map((bits) => kind + bits)), 'EdDSA'];
/** An issuer's clock may be ahead of ours. The expiry gets no such grace: the identity holds to it. */
const CLOCK_TOLERANCE_SECONDS = 30;

/** jose's own messages may quote the token. */
function faultOf(error: unknown): string {
  if (error instanceof errors.JWTExpired) return 'has expired';
  if (error instanceof errors.JWTClaimValidationFailed) return `has a wrong or missing "${error.claim}"`;
  if (error instanceof errors.JWKSNoMatchingKey || error instanceof errors.JWSSignatureVerificationFailed) {
    return 'is not signed by a key of the issuer';
  }
  return 'is not a signed JSON Web Token of a kind that is accepted';
}

export function tokenVerifier({ jwks, issuer, audience, userClaim }: OAuthPlan, log: Logger): TokenVerifier {
  const keys = createRemoteJWKSet(new URL(jwks), { cooldownDuration: REFETCH_MS, cacheMaxAge: KEYS_MAX_AGE_MS });
  let loggedAtMs = -Infinity;
  const keyFor: JWTVerifyGetKey = (header, token) =>
    keys(header, token).catch((error: unknown) => {
      if (error instanceof errors.JWKSNoMatchingKey || error instanceof errors.JWKSMultipleMatchingKeys) throw error;
      if (performance.now() - loggedAtMs >= REFETCH_MS) {
        loggedAtMs = performance.now();
        log.warn({ cause: messageOf((error as Error).cause ?? error) }, 'cannot get the keys at --oauth-jwks');
      }
      throw retriable('BROKER_NOT_AVAILABLE', "the broker cannot get the keys of the token's issuer");
    });
  const rules = { issuer, audience, algorithms: ALGORITHMS, requiredClaims: ['exp'] };
  return async (token) => {
    const { payload } = await jwtVerify(token, keyFor, { ...rules, clockTolerance: CLOCK_TOLERANCE_SECONDS }).catch(
      (error: unknown) => {
        throw error instanceof WeirError ? error : loginFailed(`the token ${faultOf(error)}`);
      },
    );
    const name = payload[userClaim];
    if (typeof name !== 'string') throw loginFailed(`the token has no "${userClaim}" to name its user`);
    return { name, expiresAtMs: payload.exp! * 1000 };
  };
}
