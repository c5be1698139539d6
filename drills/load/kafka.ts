/** KafkaJS, the stock Kafka client of the drills. */
import kafkajs, { type Kafka, type KafkaConfig } from 'kafkajs';
import type { SecurityOptions } from '#proto/credentials';
import { type Target, tokenOf } from '../target.ts';

function saslOf(security: SecurityOptions): KafkaConfig['sasl'] {
  const { username, password = '', token } = security;
  if (username !== undefined) return { mechanism: 'scram-sha-256', username, password };
  if (token === undefined) return undefined;
  return { mechanism: 'oauthbearer', oauthBearerProvider: async () => ({ value: (await tokenOf(security))! }) };
}

export function kafkaFor(
  { bootstrap, security = {} }: Pick<Target, 'bootstrap' | 'security'>,
  config: Partial<KafkaConfig> = {},
): Kafka {
  const login = { ssl: security.tls, sasl: saslOf(security) };
  const timeouts = { connectionTimeout: 5000, requestTimeout: 10_000 };
  return new kafkajs.Kafka({
    brokers: bootstrap,
    logLevel: kafkajs.logLevel.NOTHING,
    ...login,
    ...timeouts,
    ...config,
  });
}

/** Naming the default keeps KafkaJS from warning that it has changed. */
export const PRODUCER = { allowAutoTopicCreation: false, createPartitioner: kafkajs.Partitioners.DefaultPartitioner };

/** Whether a stock client would give up and tell its user. */
export function isFinal(error: unknown): boolean {
  const { cause, name, retriable } = error as Error & { retriable?: boolean };
  if (cause) return isFinal(cause);
  return (
    ['KafkaJSOffsetOutOfRange', 'KafkaJSSASLAuthenticationError'].includes(name) ||
    (name === 'KafkaJSProtocolError' && !retriable)
  );
}
