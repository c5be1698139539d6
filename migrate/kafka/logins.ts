/** The client's side of SASL: PLAIN (RFC 4616), SCRAM (RFC 5802) and OAUTHBEARER (RFC 7628). */
import { createHash, createHmac, pbkdf2, randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { promisify } from 'node:util';
import { refusal } from '#cli/settings/values';
import { messageOf, retriable } from '#runtime/errors';
import type { Properties } from './properties.ts';

/** Kafka's bounds. Fewer would let a false broker guess the password cheaply. */
const MIN_ITERATIONS = 4096;
const MAX_ITERATIONS = 16_384;
const TOKEN_TIMEOUT_MS = 20_000;
const JAAS_OPTION = /([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"']+))/g;

/** Sends one message, and gives the broker's answer. */
export type Exchange = (message: string) => Promise<string>;

export interface Login {
  mechanism: string;
  run(exchange: Exchange): Promise<void>;
}

interface Credentials {
  username: string;
  password: string;
}

function jaasOptions(text: string): Map<string, string> {
  const options = [...text.matchAll(JAAS_OPTION)];
  return new Map(options.map(([, name, a, b, bare]) => [name!, bare ?? (a ?? b)!.replace(/\\(.)/g, '$1')]));
}

async function scram(exchange: Exchange, hash: string, who: Credentials, extensions: string): Promise<void> {
  const hmac = (key: Buffer, text: string): Buffer => createHmac(hash, key).update(text).digest();
  const nonce = randomBytes(24).toString('hex');
  const first = `n=${who.username.replaceAll('=', '=3D').replaceAll(',', '=2C')},r=${nonce}${extensions}`;
  const challenge = await exchange(`n,,${first}`);
  const [, joined, salt, count] = /^r=([^,]+),s=([^,]+),i=(\d+)/.exec(challenge) ?? [];
  const iterations = Number(count);
  if (!joined?.startsWith(nonce) || iterations < MIN_ITERATIONS || iterations > MAX_ITERATIONS) {
    throw refusal("the broker's SCRAM challenge is not valid");
  }
  const sizeBytes = createHash(hash).digest().length;
  const salted = await promisify(pbkdf2)(who.password, Buffer.from(salt!, 'base64'), iterations, sizeBytes, hash);
  const last = `c=biws,r=${joined}`;
  const story = `${first},${challenge},${last}`;
  const key = hmac(salted, 'Client Key');
  const proof = hmac(createHash(hash).update(key).digest(), story).map((byte, at) => byte ^ key[at]!);
  const verdict = await exchange(`${last},p=${Buffer.from(proof).toString('base64')}`);
  if (verdict.split(',')[0] !== `v=${hmac(hmac(salted, 'Server Key'), story).toString('base64')}`) {
    throw refusal('the broker did not prove that it knows the password');
  }
}

async function fetchToken(url: string, { username, password }: Credentials, scope?: string): Promise<string> {
  const response = await fetch(url, {
    method: 'POST',
    headers: { authorization: `Basic ${btoa(`${encodeURIComponent(username)}:${encodeURIComponent(password)}`)}` },
    body: new URLSearchParams({ grant_type: 'client_credentials', ...(scope ? { scope } : {}) }),
    signal: AbortSignal.timeout(TOKEN_TIMEOUT_MS),
  }).catch((error: Error) => {
    throw retriable('NETWORK_EXCEPTION', `cannot reach the token endpoint: ${messageOf(error.cause ?? error)}`);
  });
  const { access_token: token } = (await response.json().catch(() => ({}))) as { access_token?: unknown };
  if (typeof token === 'string') return token;
  const message = `the token endpoint gave no token (HTTP ${response.status})`;
  throw response.status >= 500 ? retriable('NETWORK_EXCEPTION', message) : refusal(message);
}

function bearerLogin(properties: Properties, jaas: Map<string, string>): Login['run'] {
  const url = properties.get('sasl.oauthbearer.token.endpoint.url') ?? '';
  const setting = (name: string): string | undefined =>
    properties.get(`sasl.oauthbearer.client.credentials.client.${name}`, `sasl.oauthbearer.client.${name}`);
  const client = {
    username: setting('id') ?? jaas.get('clientId') ?? '',
    password: setting('secret') ?? jaas.get('clientSecret') ?? '',
  };
  const isFile = url.startsWith('file:');
  if (!isFile && !(/^https?:/.test(url) && client.username)) {
    throw refusal(
      'OAUTHBEARER needs sasl.oauthbearer.token.endpoint.url: a file: URL, or one with a client id and secret',
    );
  }
  const scope = properties.get('sasl.oauthbearer.scope') ?? jaas.get('scope');
  const extensions = [...jaas].flatMap(([name, value]) =>
    name.startsWith('extension_') ? `${name.slice('extension_'.length)}=${value}\x01` : [],
  );
  return async (exchange) => {
    const token = isFile ? (await readFile(new URL(url), 'utf8')).trim() : await fetchToken(url, client, scope);
    const complaint = await exchange(`n,,\x01auth=Bearer ${token}\x01${extensions.join('')}\x01`);
    if (complaint !== '') throw refusal(`the broker refused the token: ${complaint}`);
  };
}

export function loginOf(properties: Properties): Login {
  const mechanism = properties.get('sasl.mechanism', 'sasl.mechanisms')?.toUpperCase() || 'not set, which means GSSAPI';
  const jaas = jaasOptions(properties.get('sasl.jaas.config') ?? '');
  if (mechanism === 'OAUTHBEARER') return { mechanism, run: bearerLogin(properties, jaas) };
  if (!['PLAIN', 'SCRAM-SHA-256', 'SCRAM-SHA-512'].includes(mechanism)) {
    throw refusal(`sasl.mechanism is ${mechanism}; Weir speaks PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER`);
  }
  const username = jaas.get('username') ?? properties.get('sasl.username');
  const password = jaas.get('password') ?? properties.get('sasl.password');
  if (username === undefined || password === undefined) {
    throw refusal('sasl.jaas.config has no username and password; a line that goes on must end with a backslash');
  }
  if (mechanism === 'PLAIN') {
    return { mechanism, run: async (exchange) => void (await exchange(`\0${username}\0${password}`)) };
  }
  const extensions = jaas.get('tokenauth') === 'true' ? ',tokenauth=true' : '';
  const hash = `sha${mechanism.slice(-3)}`;
  return { mechanism, run: (exchange) => scram(exchange, hash, { username, password }, extensions) };
}
