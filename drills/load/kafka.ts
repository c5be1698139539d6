/** KafkaJS, the stock Kafka client of the drills. */
import kafkajs, { type Kafka, type KafkaConfig } from 'kafkajs';
import type { Target } from '../target.ts';

export function kafkaFor({ bootstrap }: Pick<Target, 'bootstrap'>, config: Partial<KafkaConfig> = {}): Kafka {
  const timeouts = { connectionTimeout: 5000, requestTimeout: 10_000 };
  return new kafkajs.Kafka({ brokers: bootstrap, logLevel: kafkajs.logLevel.NOTHING, ...timeouts, ...config });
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
