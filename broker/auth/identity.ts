import { invalid, WeirError } from '#runtime/errors';
import type { Principal } from '../principal.ts';
import { MAX_NAME_BYTES } from './limits.ts';

export const MECHANISMS = ['PLAIN', 'SCRAM-SHA-256', 'SCRAM-SHA-512', 'OAUTHBEARER'] as const;
export type Mechanism = (typeof MECHANISMS)[number];

/** What a client has proved. Whoever keeps a connection or a stream open on it asks `lapse` every second. */
export interface Identity {
  readonly principal: Principal;
  /** Infinity for a password. */
  readonly expiresAtMs: number;
  /** Why it holds no longer, if so. */
  lapse(): WeirError | undefined;
}

/** Checks a bearer token. Rejects with `loginFailed`, or as `retriable` while the keys cannot be had. */
export type TokenVerifier = (token: string) => Promise<{ name: string; expiresAtMs: number }>;

export interface AuthSettings {
  adminUser: string;
  adminPassword?: string;
  verifyToken?: TokenVerifier;
}

/** The message must hold nothing that the client sent: people type passwords into every field. */
export function loginFailed(message: string): WeirError {
  return invalid('SASL_AUTHENTICATION_FAILED', message);
}

/** Not a refusal, since the client may well have a newer token by now. */
export const EXPIRED = new WeirError('unknown-outcome', 'the token or certificate has expired', {
  code: 'SESSION_EXPIRED',
});

/** What is wrong with a user's name, if anything. The two reserved names mean more than one user in an ACL. */
export function faultOfName(name: string): string | undefined {
  if (name === '' || Buffer.byteLength(name) > MAX_NAME_BYTES || /\p{Cc}/u.test(name)) {
    return `a user's name is one line of 1 to ${MAX_NAME_BYTES} bytes`;
  }
  return name === 'ANONYMOUS' || name === '*' ? `the name ${name} is reserved` : undefined;
}
