/** Every topic config: Kafka's names, types and defaults, and Weir's own. */
import { MiB } from '#runtime/sizes';
import { BOOLEAN, LONG_MAX, RATIO, type ValueRule, int, listOf, long, oneOf } from './config-values.ts';

export interface TopicConfigSpec {
  readonly rule: ValueRule;
  readonly defaultValue: string;
  /** The broker config that holds the default. */
  readonly brokerName: string | null;
  readonly documentation: string;
}

export const DURABILITY_CONFIG = 'weir.durability';
export const OWNER_CONFIG = 'weir.owner';
export const CEILING_CONFIG = 'weir.retention.ceiling.ms';
export const DEAD_LETTERS_CONFIG = 'errors.deadletterqueue.group.enable';

const NEVER = String(LONG_MAX);
const WEEK_MS = '604800000';
const SCHEMA_RULE = oneOf('none', 'topic', 'any');
const THROTTLED_REPLICAS = listOf(/^(\d+:\d+|\*)$/, 'partition:broker pairs, or *');

const PRINCIPAL: ValueRule = {
  type: 'string',
  expected: 'a principal such as User:alice, or empty',
  normalize: (text) => (/^(User:.+)?$/.test(text) ? text : undefined),
};

const NO_SEGMENTS = 'No effect: partitions share segments, which the broker sizes.';
const NO_REPLICAS = 'No effect: partitions have no replicas. See weir.durability.';
const NO_TIERS = 'No effect: all records live in the bucket.';
const ALWAYS_SYNCED = 'No effect: every write is durable before it is acknowledged.';
const STORED_AS_SENT = 'No effect: batches are stored as the producer compressed them.';

type Row = [name: string, rule: ValueRule, defaultValue: string, brokerName: string | null, documentation: string];

// prettier-ignore
const ROWS: Row[] = [
  ['cleanup.policy', listOf(/^(delete|compact)$/, 'delete and compact'), 'delete', 'log.cleanup.policy',
    'With delete, retention removes old records; with compact, a key keeps only its latest. An empty list keeps all.'],
  ['compression.gzip.level', int(-1, 9), '-1', 'compression.gzip.level', STORED_AS_SENT],
  ['compression.lz4.level', int(1, 17), '9', 'compression.lz4.level', STORED_AS_SENT],
  ['compression.type', oneOf('uncompressed', 'zstd', 'lz4', 'snappy', 'gzip', 'producer'), 'producer',
    'compression.type', STORED_AS_SENT],
  ['compression.zstd.level', int(-131072, 22), '3', 'compression.zstd.level', STORED_AS_SENT],
  ['delete.retention.ms', long(0), '86400000', 'log.cleaner.delete.retention.ms',
    'How long a compacted topic keeps a tombstone after the records that it deletes are gone.'],
  [DEAD_LETTERS_CONFIG, BOOLEAN, 'false', null, 'Whether a share group may be given this topic for its dead letters.'],
  ['file.delete.delay.ms', long(0), '60000', 'log.segment.delete.delay.ms', NO_SEGMENTS],
  ['flush.messages', long(1), NEVER, 'log.flush.interval.messages', ALWAYS_SYNCED],
  ['flush.ms', long(0), NEVER, 'log.flush.interval.ms', ALWAYS_SYNCED],
  ['follower.replication.throttled.replicas', THROTTLED_REPLICAS, '', null, NO_REPLICAS],
  ['index.interval.bytes', int(0), '4096', 'log.index.interval.bytes', NO_SEGMENTS],
  ['leader.replication.throttled.replicas', THROTTLED_REPLICAS, '', null, NO_REPLICAS],
  ['local.retention.bytes', long(-2), '-2', 'log.local.retention.bytes', NO_TIERS],
  ['local.retention.ms', long(-2), '-2', 'log.local.retention.ms', NO_TIERS],
  ['max.compaction.lag.ms', long(1), NEVER, 'log.cleaner.max.compaction.lag.ms',
    'How long a record may wait for compaction, whatever the dirty ratio. Weir waits 12 hours at most.'],
  ['max.message.bytes', int(0), String(MiB + 12), 'message.max.bytes',
    'The size limit of one record batch, after compression.'],
  ['message.timestamp.after.max.ms', long(0), '3600000', 'log.message.timestamp.after.max.ms',
    "How far a record's own time may be ahead of the broker's clock."],
  ['message.timestamp.before.max.ms', long(0), NEVER, 'log.message.timestamp.before.max.ms',
    "How far a record's own time may be behind the broker's clock."],
  ['message.timestamp.type', oneOf('CreateTime', 'LogAppendTime'), 'CreateTime', 'log.message.timestamp.type',
    "Whether records keep the producer's time or get the broker's."],
  ['min.cleanable.dirty.ratio', RATIO, '0.5', 'log.cleaner.min.cleanable.ratio',
    'The share of a partition that must be new since its last compaction for the next to start.'],
  ['min.compaction.lag.ms', long(0), '0', 'log.cleaner.min.compaction.lag.ms',
    'How long a record is safe from compaction.'],
  ['min.insync.replicas', int(1), '1', 'min.insync.replicas', NO_REPLICAS],
  ['preallocate', BOOLEAN, 'false', 'log.preallocate', NO_SEGMENTS],
  ['remote.log.copy.disable', BOOLEAN, 'false', null, NO_TIERS],
  ['remote.log.delete.on.disable', BOOLEAN, 'false', null, NO_TIERS],
  ['remote.storage.enable', BOOLEAN, 'false', null, NO_TIERS],
  ['retention.bytes', long(-LONG_MAX - 1n), '-1', 'log.retention.bytes',
    'A partition drops its oldest records while it would still hold this much. -1 is no limit.'],
  ['retention.ms', long(-1), WEEK_MS, 'log.retention.ms', 'Records older than this are dropped. -1 is no limit.'],
  ['segment.bytes', int(MiB), '1073741824', 'log.segment.bytes', NO_SEGMENTS],
  ['segment.index.bytes', int(4), '10485760', 'log.index.size.max.bytes', NO_SEGMENTS],
  ['segment.jitter.ms', long(0), '0', 'log.roll.jitter.ms', NO_SEGMENTS],
  ['segment.ms', long(1), WEEK_MS, 'log.roll.ms',
    'How long compaction leaves new records alone, if less than the usual 10 minutes. No other effect.'],
  ['unclean.leader.election.enable', BOOLEAN, 'false', 'unclean.leader.election.enable', NO_REPLICAS],
  [DURABILITY_CONFIG, oneOf('wal', 'object'), 'wal', DURABILITY_CONFIG,
    'Whether a write is acknowledged from the write-ahead log, or only once it is in the bucket.'],
  ['weir.max.backlog', long(-1), '-1', null,
    'Publishing is refused while a subscription has this many unfinished records in the partition. -1 is no limit.'],
  [OWNER_CONFIG, PRINCIPAL, '', null, 'Who answers for the topic, and may describe and configure it. By default its creator.'],
  ['weir.retention', oneOf('limits', 'acked'), 'limits', null,
    'With acked, a record stays until every subscription has finished it, whatever retention.ms and retention.bytes say.'],
  [CEILING_CONFIG, long(-1), '-1', null,
    'No config may keep records longer than this, and only an administrator can raise it. -1 is no ceiling.'],
  ['weir.schema.key', SCHEMA_RULE, 'none', null,
    'With topic, a key must fit a version of the subject TOPIC-key; with any, a schema of any subject. Null passes.'],
  ['weir.schema.value', SCHEMA_RULE, 'none', null,
    'With topic, a value must fit a version of the subject TOPIC-value; with any, a schema of any subject. Null passes.'],
];

export const TOPIC_CONFIGS: ReadonlyMap<string, TopicConfigSpec> = new Map(
  ROWS.map(([name, rule, defaultValue, brokerName, documentation]) => [
    name,
    { rule, defaultValue, brokerName, documentation },
  ]),
);
