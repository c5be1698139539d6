/** A share group's dead letters, in Kafka's form (KIP-1191). */
import type { View } from '#metadata/types';
import type { NewRecord } from '#protocol/records';
import { configsOf, configValue } from '../groups/configs.ts';
import type { Death } from '../queues/core/machine.ts';
import type { Origin } from '../queues/dead-letter.ts';
import { shareGroupOf } from './naming.ts';
import { DEAD_LETTER_COPYING } from './subscriptions.ts';

const MESSAGES: Record<Death['reason'], string> = {
  rejected: 'The consumer rejected the record',
  'max-attempts': 'The record reached the limit of deliveries',
  expired: 'The record expired',
};

export interface LetterForm {
  /** Whether letters hold their records, and so can be listed and redriven. */
  readonly hasRecord: boolean;
  restate(letter: NewRecord, offset: number, death: Death): NewRecord;
}

/** Undefined unless the subscription is a share group's. */
export function shareLetterForm(view: View, { subscription, topic, partition }: Origin): LetterForm | undefined {
  const group = shareGroupOf({ name: subscription });
  if (group === undefined) return undefined;
  const hasRecord = configValue(configsOf(view, group), DEAD_LETTER_COPYING) === 'true';
  return {
    hasRecord,
    restate(letter, offset, { attempts, reason }) {
      const facts = { topic, partition, offset, group, 'delivery.count': attempts, message: MESSAGES[reason] };
      const headers = Object.entries(facts).map(([name, fact]) => ({
        key: `__dlq.errors.${name}`,
        value: Buffer.from(String(fact)),
      }));
      if (!hasRecord) return { timestamp: letter.timestamp, value: null, headers };
      return { ...letter, headers: [...(letter.headers ?? []), ...headers] };
    },
  };
}
