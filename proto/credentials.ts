/** How a client says who it is, and how it knows the broker. */
import { isIP } from 'node:net';
import { checkServerIdentity } from 'node:tls';
import {
  type CallCredentials,
  type ChannelCredentials,
  type ChannelOptions,
  credentials,
  Metadata,
  type VerifyOptions,
} from '@grpc/grpc-js';
import { CLIENT_ID_HEADER } from './wire.ts';

/** PEM contents. */
export interface TlsOptions {
  /** The authorities that vouch for the broker. By default, Node's. */
  ca?: string | Buffer;
  /** A client certificate, and its key. */
  cert?: string | Buffer;
  key?: string | Buffer;
}

export interface SecurityOptions {
  username?: string;
  password?: string;
  /** A bearer token. A function is asked at every call, so it should keep its token until that nears its end. */
  token?: string | (() => string | Promise<string>);
  /** Plain text by default. */
  tls?: boolean | TlsOptions;
  /** The name that quotas know this client by. */
  clientId?: string;
}

/** What is wrong with these options, if anything. It quotes none of them. */
export function faultOf({ username, password, token, tls }: SecurityOptions): string | undefined {
  if ((username === undefined) !== (password === undefined)) return 'a user name and a password go together';
  if (username?.includes(':')) return 'a user name with a colon works only on the Kafka listeners';
  if (username !== undefined && token !== undefined) return 'give a password or a token, not both';
  if (typeof token === 'string' && !isToken(token)) return 'a token is printable ASCII without spaces';
  if (typeof tls === 'object' && !tls.cert !== !tls.key) return 'a client certificate and its key go together';
  return undefined;
}

function isToken(text: string): boolean {
  return /^[!-~]+$/.test(text);
}

/** The credentials of a channel to `address`, and the options that they need. */
export function channelOf(address: string, { tls }: SecurityOptions): [ChannelCredentials, ChannelOptions] {
  if (!tls) return [credentials.createInsecure(), {}];
  const { ca, key, cert }: TlsOptions = tls === true ? {} : tls;
  const [caBytes, keyBytes, certBytes] = [ca, key, cert].map((pem) => (pem ? Buffer.from(pem) : null));
  const host = address.replace(/^\[|\]?:\d+$/g, '');
  if (!isIP(host)) return [credentials.createSsl(caBytes, keyBytes, certBytes), {}];
  // grpc-js would send the address as the server's name, which TLS forbids and Node warns of. It is still what is checked.
  const verifying: VerifyOptions = { checkServerIdentity: (_, shown) => checkServerIdentity(host, shown) };
  const options = { 'grpc.ssl_target_name_override': 'unnamed.invalid', 'grpc.default_authority': address };
  return [credentials.createSsl(caBytes, keyBytes, certBytes, verifying), options];
}

/** What every call carries. */
export function headersOf({ username, password, token, clientId }: SecurityOptions): Metadata {
  const headers = new Metadata();
  if (clientId) headers.set(CLIENT_ID_HEADER, encodeURIComponent(clientId));
  if (typeof token === 'string') headers.set('authorization', `Bearer ${token}`);
  if (username !== undefined) {
    headers.set('authorization', `Basic ${Buffer.from(`${username}:${password}`).toString('base64')}`);
  }
  return headers;
}

export function callCredentialsOf({ token: provide }: SecurityOptions): CallCredentials | undefined {
  if (typeof provide !== 'function') return undefined;
  const fetchHeaders = async (): Promise<Metadata> => {
    const token = await provide();
    if (typeof token !== 'string' || !isToken(token)) throw new Error('the token function gave no token');
    return headersOf({ token });
  };
  return credentials.createFromMetadataGenerator((_, done) => {
    fetchHeaders().then(
      (headers) => done(null, headers),
      (error: unknown) => done(new Error(error instanceof Error ? error.message : String(error))),
    );
  });
}
