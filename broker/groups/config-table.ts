/** Every group config: Kafka's names, types and defaults, and Weir's own, which tune share groups. */
import type { TopicConfigSpec } from '../topics/config-table.ts';
import { BOOLEAN, int, oneOf, RATIO, type ValueRule } from '../topics/config-values.ts';
import { MAX_SESSION_TIMEOUT_MS, MIN_SESSION_TIMEOUT_MS } from './limits.ts';

const HOUR_MS = 3_600_000;
const ISO_DURATION =
  /^by_duration:P(?=.*\d)(?:(\d{1,6})D)?(?:T(?=\d)(?:(\d{1,9})H)?(?:(\d{1,9})M)?(?:(\d{1,12}(?:\.\d{1,9})?)S)?)?$/i;

/** How far back `by_duration:PnDTnHnMn.nS` reaches. Undefined for any other text. */
export function resetDurationMs(text: string): number | undefined {
  const parts = ISO_DURATION.exec(text)?.slice(1);
  const unitsMs = [24 * HOUR_MS, HOUR_MS, 60_000, 1000];
  return parts && Math.round(unitsMs.reduce((sum, unitMs, index) => sum + unitMs * Number(parts[index] ?? 0), 0));
}

const RESET: ValueRule = {
  type: 'string',
  expected: 'latest, earliest or by_duration:PnDTnHnMn.nS',
  normalize: (text) => (/^(latest|earliest)$/.test(text) || resetDurationMs(text) !== undefined ? text : undefined),
};

const DEAD_LETTER_TOPIC: ValueRule = {
  type: 'string',
  expected: 'empty, or the name of a topic that starts with dlq.',
  normalize: (text) => (/^(dlq\.[\w.-]{0,245})?$/.test(text) ? text : undefined),
};

const MULTIPLIER: ValueRule = {
  type: 'double',
  expected: 'a number from 1 to 100',
  normalize: (text) => (/^\d+(\.\d+)?$/.test(text) && Number(text) >= 1 && Number(text) <= 100 ? text : undefined),
};

const SESSION = int(MIN_SESSION_TIMEOUT_MS, MAX_SESSION_TIMEOUT_MS);
const INTERVAL = int(100, MAX_SESSION_TIMEOUT_MS);
const AT_ONCE = 'No effect: the coordinator assigns at once.';

type Row = [name: string, rule: ValueRule, defaultValue: string, documentation: string];

// prettier-ignore
const ROWS: Row[] = [
  ['consumer.assignment.interval.ms', int(0), '1000', AT_ONCE],
  ['consumer.assignor.offload.enable', BOOLEAN, 'true', AT_ONCE],
  ['consumer.heartbeat.interval.ms', INTERVAL, '5000', 'How often the members of a consumer group send heartbeats.'],
  ['consumer.session.timeout.ms', SESSION, '45000', 'A member of a consumer group is removed after this much silence.'],
  ['errors.deadletterqueue.copy.record.enable', BOOLEAN, 'false',
    'Whether a dead letter holds the key and value of its record, or only says where that lies.'],
  ['errors.deadletterqueue.topic.name', DEAD_LETTER_TOPIC, '', 'Where a share group puts the records that it gives up.'],
  ['share.assignment.interval.ms', int(0), '1000', AT_ONCE],
  ['share.assignor.offload.enable', BOOLEAN, 'true', AT_ONCE],
  ['share.auto.offset.reset', RESET, 'latest', 'Where a share group starts in a topic that is new to it.'],
  ['share.delivery.count.limit', int(1, 32_767), '5', 'A record is given up after this many deliveries.'],
  ['share.heartbeat.interval.ms', INTERVAL, '5000', 'How often the members of a share group send heartbeats.'],
  ['share.isolation.level', oneOf('read_committed', 'read_uncommitted'), 'read_uncommitted',
    'No effect: a share group never gets the records of open or aborted transactions.'],
  ['share.partition.max.record.locks', int(100), '2000', 'No effect: one slow record holds up no other.'],
  ['share.record.lock.duration.ms', int(1000, 12 * HOUR_MS), '30000', 'How long a consumer has to acknowledge a record.'],
  ['share.renew.acknowledge.enable', BOOLEAN, 'true', 'Whether consumers may renew their locks.'],
  ['share.session.timeout.ms', SESSION, '45000', 'A member of a share group is removed after this much silence.'],
  ['weir.backoff.jitter', RATIO, '0.2', 'The share of each backoff that may be taken off at random.'],
  ['weir.backoff.max.ms', int(0), '600000', 'The longest backoff.'],
  ['weir.backoff.ms', int(0), '0', 'How long a record waits after its first failed delivery.'],
  ['weir.backoff.multiplier', MULTIPLIER, '2', 'How much longer each further backoff is.'],
  ['weir.dedup.window.ms', int(0), '300000', 'How long the header weir-dedup-id is remembered.'],
  ['weir.order', oneOf('none', 'key'), 'none', 'With key, the records of a key go out one at a time, in order.'],
  ['weir.priorities', oneOf('weighted', 'strict'), 'weighted', 'How the header weir-priority is honoured.'],
  ['weir.ttl.ms', int(0), '0', 'A record older than this is dropped undelivered. 0 is no limit.'],
];

export const GROUP_CONFIGS: ReadonlyMap<string, TopicConfigSpec> = new Map(
  ROWS.map(([name, rule, defaultValue, documentation]) => {
    const brokerName = /^(consumer|share)\.(?!auto|isolation|renew)/.test(name) ? `group.${name}` : null;
    return [name, { rule, defaultValue, documentation, brokerName }];
  }),
);
