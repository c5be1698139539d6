/** SCRAM's keys and messages (RFC 5802). As in Kafka, a password is its UTF-8 bytes, without SASLprep. */
import { createHash, createHmac, pbkdf2, timingSafeEqual } from 'node:crypto';
import { promisify } from 'node:util';
import type { ScramCredential, ScramMechanism } from '#metadata/rows';
import { loginFailed } from './identity.ts';

export const SCRAM_MECHANISMS = ['SCRAM-SHA-256', 'SCRAM-SHA-512'] as const;
export const HASHES: Record<ScramMechanism, { name: string; sizeBytes: number }> = {
  'SCRAM-SHA-256': { name: 'sha256', sizeBytes: 32 },
  'SCRAM-SHA-512': { name: 'sha512', sizeBytes: 64 },
};

export interface Salting {
  mechanism: ScramMechanism;
  iterations: number;
  salt: Buffer;
}

const CLIENT_FIRST = /^([ny],(?:a=([^,]+))?,)(n=([^,]+),r=([\x21-\x2b\x2d-\x7e]{1,512})(?:,.*)?)$/s;
const CLIENT_FINAL = /^(c=([^,]*),r=([^,]+)(?:,[^,]*)*?),p=([A-Za-z0-9+/=]+)$/;

function hmac(mechanism: ScramMechanism, key: Buffer, text: string): Buffer {
  return createHmac(HASHES[mechanism].name, key).update(text).digest();
}

function digest(mechanism: ScramMechanism, bytes: Uint8Array): Buffer {
  return createHash(HASHES[mechanism].name).update(bytes).digest();
}

function bytesOf(base64: string): Buffer {
  return Buffer.from(base64, 'base64');
}

export function isSame(a: Buffer, b: Buffer): boolean {
  return a.length === b.length && timingSafeEqual(a, b);
}

/** The salted password is not kept, since it would do to log in with. */
export function credentialOf({ mechanism, iterations, salt }: Salting, saltedPassword: Buffer): ScramCredential {
  return {
    mechanism,
    iterations,
    salt: salt.toString('base64'),
    storedKey: digest(mechanism, hmac(mechanism, saltedPassword, 'Client Key')).toString('base64'),
    serverKey: hmac(mechanism, saltedPassword, 'Server Key').toString('base64'),
  };
}

/** Runs in Node's thread pool. */
export async function hashPassword(password: string, salting: Salting): Promise<ScramCredential> {
  const { name, sizeBytes } = HASHES[salting.mechanism];
  return credentialOf(salting, await promisify(pbkdf2)(password, salting.salt, salting.iterations, sizeBytes, name));
}

export async function isPasswordOf(credential: ScramCredential, password: string): Promise<boolean> {
  const { storedKey } = await hashPassword(password, { ...credential, salt: bytesOf(credential.salt) });
  return isSame(bytesOf(storedKey), bytesOf(credential.storedKey));
}

/** The server's side of one exchange. */
export class ScramExchange {
  readonly userName: string;
  readonly credential: ScramCredential;
  /** The answer to the client's first message. */
  readonly challenge: string;
  private readonly header: string;
  private readonly firstBare: string;
  private readonly nonce: string;

  constructor(clientFirst: string, serverNonce: string, find: (userName: string) => ScramCredential) {
    const [, header, actingAs, bare, name, clientNonce] = CLIENT_FIRST.exec(clientFirst) ?? [];
    if (!header || !bare || !name) throw loginFailed('that is not the first message of SCRAM without channel binding');
    if (actingAs !== undefined && actingAs !== name) throw loginFailed('a user cannot act as another');
    this.userName = name.replace(/=2C|=3D/g, (escape) => (escape === '=2C' ? ',' : '='));
    this.credential = find(this.userName);
    this.header = header;
    this.firstBare = bare;
    this.nonce = `${clientNonce}${serverNonce}`;
    this.challenge = `r=${this.nonce},s=${this.credential.salt},i=${this.credential.iterations}`;
  }

  /** The server's last message, or undefined if the proof is wrong. */
  finish(clientFinal: string): string | undefined {
    const [, unproved, binding = '', nonce = '', proof = ''] = CLIENT_FINAL.exec(clientFinal) ?? [];
    // Older releases of librdkafka send their own nonce twice.
    if (!unproved || !nonce.endsWith(this.nonce) || bytesOf(binding).toString() !== this.header) {
      throw loginFailed('that is not the last message of this SCRAM exchange');
    }
    const { mechanism, storedKey, serverKey } = this.credential;
    const transcript = `${this.firstBare},${this.challenge},${unproved}`;
    const signature = hmac(mechanism, bytesOf(storedKey), transcript);
    const clientKey = bytesOf(proof).map((byte, at) => byte ^ (signature[at] ?? 0));
    if (!isSame(digest(mechanism, clientKey), bytesOf(storedKey))) return undefined;
    return `v=${hmac(mechanism, bytesOf(serverKey), transcript).toString('base64')}`;
  }
}
