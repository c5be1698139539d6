/**
 * A dead letter as a record: the original's key, value and headers, then headers that tell its story. The original's own
 * `weir-` headers are renamed, so that a subscription to the dead-letter topic does not expire or deduplicate it.
 */
import type { TopicRow } from '#metadata/rows';
import type { Draft, View } from '#metadata/types';
import { QUEUE_HEADER_PREFIX } from '#protocol/queue-headers';
import type { NewRecord, StoredRecord } from '#protocol/records';
import { randomId } from '#runtime/random';
import { MiB } from '#runtime/sizes';
import type { BrokerContext } from '../context.ts';
import { CEILING_CONFIG, DEAD_LETTERS_CONFIG, DURABILITY_CONFIG } from '../topics/config-table.ts';
import { Decision } from '../topics/decisions.ts';
import type { Death } from './core/machine.ts';
import type { DeadLetter } from './types.ts';

const STORY = 'weir-dead-';
/** Names the topic that a dead letter came from. */
export const ORIGIN_TOPIC_HEADER = `${STORY}topic`;
const ORIGINAL = 'weir-original-';
/** A dead letter waits for a person, and one record of a compressed batch may be far larger than the batch. */
const CONFIGS = [
  { name: 'max.message.bytes', value: String(100 * MiB) },
  { name: DEAD_LETTERS_CONFIG, value: 'true' },
];

export interface Origin {
  subscription: string;
  topic: string;
  partition: number;
}

/** Drafts the dead-letter topic `name`, unless it exists or is empty. It inherits `origin`'s ceiling and durability. */
export function draftDeadLetterTopic(
  context: BrokerContext,
  draft: Draft,
  view: View,
  name: string,
  origin: TopicRow,
): void {
  if (name === '' || view.topicByName(name)) return;
  const { random, clock } = context.runtime;
  const fresh = { id: randomId(random), nowMs: clock.nowMs(), defaultPartitions: 1 };
  const ceiling = origin.configs[CEILING_CONFIG];
  const retention = (ceiling ? ['retention.ms', CEILING_CONFIG] : ['retention.ms']).map((config) => ({
    name: config,
    value: ceiling ?? '-1',
  }));
  const durability =
    origin.configs[DURABILITY_CONFIG] === 'object' ? [{ name: DURABILITY_CONFIG, value: 'object' }] : [];
  new Decision(context, view, draft).create({ name, configs: [...retention, ...durability, ...CONFIGS] }, fresh);
}

/** Where the dead letters of one partition go. It keeps their order. */
export function letterPartitionOf(deadLetterTopic: TopicRow, partition: number): number {
  return partition % deadLetterTopic.shardIds.length;
}

export function writeLetter(record: StoredRecord, origin: Origin, death: Death, nowMs: number): NewRecord {
  const { offset, timestamp, key, value } = record;
  const story = {
    ...origin,
    offset,
    timestamp,
    attempts: death.attempts,
    reason: death.reason,
    error: death.lastError,
  };
  const headers = [
    ...record.headers.map((header) =>
      header.key.startsWith(QUEUE_HEADER_PREFIX) ? { key: ORIGINAL + header.key, value: header.value } : header,
    ),
    ...Object.entries(story).map(([name, text]) => ({ key: STORY + name, value: Buffer.from(String(text)) })),
  ];
  return { timestamp: Math.floor(nowMs), key, value, headers };
}

/** After an accepted loss, another record may lie where a letter did. */
export function isLetterOf({ headers }: StoredRecord, subscription: string): boolean {
  return headers.some(({ key, value }) => key === `${STORY}subscription` && value?.toString() === subscription);
}

/** `partition` is of the dead-letter topic. */
export function readLetter({ offset, timestamp, key, value, headers }: StoredRecord, partition: number): DeadLetter {
  const told = (name: string): string =>
    headers.findLast((header) => header.key === STORY + name)?.value?.toString() ?? '';
  const origin = {
    topic: told('topic'),
    partition: Number(told('partition')),
    offset: Number(told('offset')),
    timestamp: Number(told('timestamp')),
  };
  const storyAt = headers.findIndex((header) => header.key.startsWith(STORY));
  return {
    id: `${origin.partition}-${origin.offset}`,
    partition,
    offset,
    origin,
    attempts: Number(told('attempts')),
    reason: told('reason') as DeadLetter['reason'],
    lastError: told('error'),
    deadAtMs: timestamp,
    key,
    value,
    headers: headers
      .slice(0, storyAt < 0 ? undefined : storyAt)
      .map((header) =>
        header.key.startsWith(ORIGINAL) ? { ...header, key: header.key.slice(ORIGINAL.length) } : header,
      ),
  };
}
