/** Turns the settings for TLS and logins into what the listeners and the broker take. What is not set is not loaded. */
import type { AuthSettings } from '#broker/auth/identity';
import type { ListenerSecurity } from '#gateway/kafka/serve';
import type { Logger } from '#runtime/log';
import type { Network } from '#runtime/network';
import type { ConnectionLimits } from '#runtime/node/connection-limit';
import { nodeNetwork } from '#runtime/node/network';
import type { ListenerTls } from '#runtime/node/tls';
import type { KafkaListener } from './settings/kafka-listeners.ts';
import type { Plan } from './settings/plan.ts';
import type { ListenerName } from './settings/security-values.ts';
import { oauthOf, tlsOf } from './settings/security.ts';

const PEER_LIMITS = { total: 10_000, perAddress: 1000 };

export interface Security {
  auth: AuthSettings | undefined;
  limits: ConnectionLimits;
  peerNetwork: Network;
  tls(listener: ListenerName): ListenerTls | undefined;
  /** Of the main listener, by default. */
  kafka(listener?: KafkaListener): ListenerSecurity;
  close(): void;
}

export async function openSecurity(plan: Plan, log: Logger): Promise<Security> {
  const { tlsCert: cert, tlsKey: key, tlsCa: ca, adminUser, adminPassword } = plan;
  const oauth = oauthOf(plan);
  const verifyToken = oauth && (await import('./token-verifier.ts')).tokenVerifier(oauth, log);
  const keys = cert && key ? await (await import('#runtime/node/tls')).TlsKeys.open({ cert, key, ca }, log) : undefined;
  const limits = { total: plan.maxConnections, perAddress: plan.maxConnectionsPerAddress ?? plan.maxConnections };
  const networkOf = (listener: ListenerName | KafkaListener, bounds: ConnectionLimits): Network => {
    const clientAuth = tlsOf(plan, listener);
    return clientAuth ? keys!.network(clientAuth, bounds) : nodeNetwork;
  };
  return {
    auth: plan.auth ? { adminUser, adminPassword, verifyToken } : undefined,
    limits,
    peerNetwork: networkOf('peer', PEER_LIMITS),
    tls(listener) {
      const clientAuth = tlsOf(plan, listener);
      return clientAuth && { keys: keys!, clientAuth };
    },
    kafka: (listener) => ({
      network: networkOf(listener ?? 'kafka', limits),
      auth: listener?.auth,
      mechanisms: listener?.mechanisms,
    }),
    close: () => keys?.close(),
  };
}
