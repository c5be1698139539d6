import { isIP } from 'node:net';
import { checkServerIdentity } from 'node:tls';
import { WeirError, messageOf } from '#runtime/errors';
import type { Etcd } from './types.ts';

export const DEFAULT_ETCD_PREFIX = '/weir/';

/** PEM text, not paths. Without `ca`, the system's authorities are trusted. */
export interface EtcdTls {
  ca?: Buffer | undefined;
  cert?: Buffer | undefined;
  key?: Buffer | undefined;
}

export interface EtcdOptions {
  /** The members' client URLs: all `http://` or all `https://`. */
  urls: readonly string[];
  tls?: EtcdTls | undefined;
  username?: string | undefined;
  password?: string | undefined;
  /** Lets several clusters share one etcd. */
  prefix?: string | undefined;
}

/** Checks the options and loads the client library. The first call makes the connection. */
export async function connectEtcd({
  urls,
  tls = {},
  username,
  password,
  prefix = DEFAULT_ETCD_PREFIX,
}: EtcdOptions): Promise<Etcd> {
  const parsed = urls.map(parseUrl);
  const isSecure = parsed[0]?.protocol === 'https:';
  if (parsed.length === 0) refuse('etcd needs at least one URL');
  if (parsed.some(({ protocol }) => protocol !== parsed[0]?.protocol))
    refuse('the etcd URLs must be all http:// or all https://');
  if (!isSecure && (tls.ca ?? tls.cert ?? tls.key)) refuse('TLS files for etcd need https:// URLs');
  if (!tls.cert !== !tls.key) refuse('a client certificate for etcd and its key must be given together');
  if (tls.ca && !tls.ca.includes('CERTIFICATE-----')) refuse('the CA file for etcd holds no PEM certificate');
  if (!username !== !password) refuse('a user name for etcd and its password must be given together');

  const [{ credentials }, { Member }, { RemoteEtcd }] = await Promise.all([
    import('@grpc/grpc-js'),
    import('./member.ts'),
    import('./remote-etcd.ts'),
  ]);
  const user = username && password ? { name: username, password } : undefined;
  const members = parsed.map(({ hostname, port }) => {
    if (!isSecure) return new Member(`${hostname}:${port || 80}`, credentials.createInsecure(), user);
    const host = hostname.replace(/^\[|\]$/g, '');
    let channel;
    try {
      channel = credentials.createSsl(tls.ca, tls.key, tls.cert, {
        checkServerIdentity: (_, certificate) => checkServerIdentity(host, certificate),
      });
    } catch (error) {
      refuse(`the TLS files for etcd cannot be used: ${messageOf(error)}`);
    }
    // gRPC would send an IP address as the server's name, which TLS forbids. The certificate is still checked for it.
    const naming = isIP(host) ? { 'grpc.ssl_target_name_override': 'etcd' } : {};
    return new Member(`${hostname}:${port || 443}`, channel, user, naming);
  });
  const keyPrefix = prefix.endsWith('/') ? prefix : `${prefix}/`;
  const origins = parsed.map(({ origin }) => origin).join(',');
  return new RemoteEtcd(members, {
    prefix: keyPrefix,
    location: keyPrefix === DEFAULT_ETCD_PREFIX ? origins : `${origins} (prefix ${keyPrefix})`,
  });
}

function parseUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.username || url?.password) refuse('an etcd URL must not hold a user name or password; give them as options');
  if (!url || !['http:', 'https:'].includes(url.protocol) || url.href !== `${url.origin}/`) {
    refuse(`${JSON.stringify(text)} is not an etcd URL such as http://127.0.0.1:2379`);
  }
  return url;
}

function refuse(message: string): never {
  throw new WeirError('invalid', message);
}
