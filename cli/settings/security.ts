/** Which listener speaks TLS and needs a login, and the settings that would leave one open by mistake. */
import { MAX_PASSWORD_BYTES } from '#broker/auth/limits';
import { type Address, formatAddress } from '#runtime/network';
import type { ClientAuth } from '#runtime/node/tls';
import type { KafkaListener } from './kafka-listeners.ts';
import { isLoopback, type ListenerName } from './security-values.ts';
import type { SettingValues } from './table.ts';
import { refusal } from './values.ts';

export interface OAuthPlan {
  jwks: string;
  issuer: string;
  audience: string;
  userClaim: string;
}

/** What a listener asks of client certificates. Undefined for plain text. */
export function tlsOf(values: SettingValues, listener: ListenerName | KafkaListener): ClientAuth | undefined {
  if (values.tlsCert === undefined) return undefined;
  if (typeof listener === 'string') {
    if (values.plaintext?.includes(listener)) return undefined;
    return listener === 'peer' ? 'required' : values.tlsClientAuth;
  }
  if (listener.tls === undefined) return values.tlsClientAuth;
  return ({ off: undefined, on: 'optional', mutual: 'required' } as const)[listener.tls];
}

export function oauthOf({
  oauthJwks,
  oauthIssuer,
  oauthAudience,
  oauthUserClaim,
}: SettingValues): OAuthPlan | undefined {
  if (oauthJwks === undefined || oauthIssuer === undefined || oauthAudience === undefined) return undefined;
  return { jwks: oauthJwks, issuer: oauthIssuer, audience: oauthAudience, userClaim: oauthUserClaim };
}

function checkListener(values: SettingValues, { name, tls, mechanisms }: KafkaListener): void {
  const needs = (flag: string): Error => refusal(`the options of the listener ${name} need --${flag}`);
  if (tls !== undefined && tls !== 'off' && values.tlsCert === undefined) throw needs('tls-cert');
  if (tls === 'mutual' && values.tlsCa === undefined) throw needs('tls-ca');
  if (mechanisms && !values.auth) throw needs('auth');
  if (mechanisms?.includes('OAUTHBEARER') && values.oauthJwks === undefined) throw needs('oauth-jwks');
}

function checkExposure(values: SettingValues): void {
  const check = (what: string, address: Address, listener: ListenerName | KafkaListener): void => {
    const needsLogin = values.auth && (typeof listener === 'string' || listener.auth !== 'off');
    if (needsLogin || isLoopback(address.host) || tlsOf(values, listener) === 'required') return;
    const remedy = values.auth ? 'drop its auth=off' : 'add --auth';
    throw refusal(
      `${what} ${formatAddress(address)} lets in anyone who can reach it; ${remedy}, or --allow-anonymous on a network that you trust`,
    );
  };
  for (const name of ['kafka', 'grpc', 'http'] as const) check(`--${name}`, values[name], name);
  for (const each of values.kafkaListeners ?? []) check(`the listener ${each.name} at`, each.address, each);
}

export function checkSecurity(values: SettingValues): void {
  if (!values.auth && values.adminPassword !== undefined) throw refusal('--admin-password needs --auth');
  if (!values.auth && values.oauthJwks !== undefined) throw refusal('--oauth-jwks needs --auth');
  if (Buffer.byteLength(values.adminPassword ?? '') > MAX_PASSWORD_BYTES) {
    throw refusal(`--admin-password has more than ${MAX_PASSWORD_BYTES} bytes`);
  }
  if (values.tlsCa === undefined) {
    if (values.tlsClientAuth === 'required') throw refusal('--tls-client-auth required needs --tls-ca');
    if (values.etcd && tlsOf(values, 'peer')) {
      throw refusal("brokers check each other's certificates; add --tls-ca, or --plaintext peer");
    }
  }
  for (const listener of values.kafkaListeners ?? []) checkListener(values, listener);
  if (!values.allowAnonymous) checkExposure(values);
}
