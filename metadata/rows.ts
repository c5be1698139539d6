import type { Address } from '#runtime/network';

export type Durability = 'wal' | 'object';

/** Cluster-wide values, such as the next id of each kind. */
export interface SettingRow {
  id: string;
  value: string;
}

export interface TopicRow {
  /** Kafka's topic id, in URL-safe base64. Never reused. */
  id: string;
  name: string;
  /** The shard of each partition, by partition number. */
  shardIds: number[];
  /** Only the configs set on this topic, under Kafka's names. */
  configs: Record<string, string>;
  createdAtMs: number;
}

/** A loss that an operator accepted: from `epoch` on, offsets at or above `offset` hold other records than before. */
export interface Loss {
  epoch: number;
  offset: number;
}

/** In this order. Only an `open` topic takes producers' writes. */
export type ImportStage = 'copying' | 'open' | 'returning' | 'returned';

/** A topic that came from another cluster. Offsets are by partition. */
export interface ImportRow {
  /** The topic's id. */
  id: string;
  stage: ImportStage;
  sourceClusterId: string;
  /** Empty if the source has no topic ids. */
  sourceTopicId: string;
  /** Where the source started when the import began. */
  startOffsets: number[];
  /** Where both sides ended at the cutover. */
  cutoverOffsets: number[];
  /** Where the source ended when the rollback began. */
  returnOffsets: number[];
}

/** How far a partition has been compacted. */
export interface CompactionState {
  /** Below this, each key has one record, and no aborted batch is left. */
  cleanOffset: number;
  /** All that was in the bucket at this time, and older than the least compaction lag, lies below `cleanOffset`. */
  cleanedAtMs: number;
  /** Tombstones and markers below each `endOffset` count their `delete.retention.ms` from `sinceMs`. Both rise. */
  expiries: { endOffset: number; sinceMs: number }[];
}

/**
 * The unit of ownership: a partition or a coordinator slot. Its log is the stream `2 * id`, which a slot leaves empty,
 * and its journal is the stream `2 * id + 1`. Ids are never reused.
 */
export interface ShardRow {
  id: number;
  /** Null for a coordinator slot. */
  topicId: string | null;
  /** The partition or slot number. */
  number: number;
  /** An incarnation, or 0 while nobody owns it. */
  owner: number;
  /** Kafka's leader epoch. It rises with each new owner. */
  epoch: number;
  /** The node that a planned move is taking it to. */
  targetNodeId: number | null;
  /** The balancer leaves it alone until then, since an operator placed it. */
  heldUntilMs: number;
  /** Whether its owner may acknowledge from the WAL. Only then can a lost WAL cost it acknowledged writes. */
  exposed: boolean;
  logStart: number;
  journalStart: number;
  losses: Loss[];
  /** Null until its first compaction. */
  compaction: CompactionState | null;
}

export interface Endpoints {
  kafka: Address;
  /** The further Kafka listeners. */
  kafkaListeners?: readonly (Address & { name: string })[];
  grpc: Address | null;
  http: Address | null;
  peer: Address | null;
}

/** The holder of an incarnation's mirror copy. */
export interface Mirror {
  nodeId: number;
  walId: string;
}

/** One start of a broker. Ids are never reused, and an id without a row counts as fenced. */
export interface IncarnationRow {
  id: number;
  nodeId: number;
  zone: string | null;
  endpoints: Endpoints;
  walId: string;
  /** `lone` acknowledges from its WAL alone; `cluster` only with a mirror. */
  mode: 'lone' | 'cluster';
  /** `recovered`: all that it acknowledged is committed, so its shards may be given to others. */
  state: 'live' | 'fenced' | 'recovered';
  draining: boolean;
  mirror: Mirror | null;
  /** Rises with each change of `mirror`. */
  mirrorEpoch: number;
  /** The WALs whose holders found their copy of its frames damaged. */
  damagedWalIds: string[];
  /** Its WAL is committed up to here. */
  committedPosition: number;
  /** Each of its uploads numbered below this is in the index or has been given up. */
  uploadFloor: number;
  /** The newest version of each stored and peer format that it reads. */
  formats: Record<string, number>;
}

/** A segment in the bucket. A row never changes: a rewrite replaces it. */
export interface SegmentRow {
  /** The object's key. */
  id: string;
  sizeBytes: number;
  /** 0 as flushed; a rewrite is one above its highest input. */
  level: number;
  createdAtMs: number;
  firstStreamId: number;
  lastStreamId: number;
  /** Its ranges, as `packRanges` writes them. */
  ranges: Buffer;
}

/** An object that has left the index. It is deleted once readers have had a grace period to finish with it. */
export interface GarbageRow {
  /** The object's key. */
  id: string;
  retiredAtMs: number;
}

/**
 * `shared`: any worker gets any record. `key_shared`: the records of a key go out one at a time, in order. `failover`:
 * one worker is active and the others stand by. `exclusive`: a second worker is refused.
 */
export type SubscriptionMode = 'shared' | 'key_shared' | 'failover' | 'exclusive';

/** One test of a record's key, or of its last header of this name, against any of `values` as UTF-8. */
export interface RecordFilter {
  /** Null for the key. */
  header: string | null;
  /** `exists` and `missing` take no values. */
  test: 'equals' | 'not-equals' | 'prefix' | 'exists' | 'missing';
  values: string[];
}

export interface SubscriptionSettings {
  /** `shared` by default. */
  mode: SubscriptionMode;
  /** 30 s by default. */
  leaseMs: number;
  /** 5 by default; 0 for no limit. */
  maxAttempts: number;
  /** The delay after the first failed attempt: 1 s by default. */
  backoffMs: number;
  /** 2 by default. */
  backoffMultiplier: number;
  /** 10 minutes by default. */
  maxBackoffMs: number;
  /** The share of each delay, 0 to 1, that may be taken off at random: 0.2 by default. */
  backoffJitter: number;
  /** `dlq.<name>` by default. Empty drops dead letters, and counts them. */
  deadLetterTopic: string;
  /** `weighted`, the default: each level gets twice the share of the one below. */
  priorities: 'weighted' | 'strict';
  /** From a record's timestamp or its scheduled time, unless it says when it expires. 0, the default, for none. */
  ttlMs: number;
  /** `drop` by default. */
  onExpiry: 'drop' | 'dead-letter';
  /** How long a dedup id is remembered, by the records' timestamps: 5 minutes by default; 0 for not at all. */
  dedupWindowMs: number;
  /** A record is delivered if it passes all of them. */
  filters: RecordFilter[];
  /** Deliveries across all brokers. 0, the default, for no limit. */
  maxPerSecond: number;
  /** Open leases across all brokers. 0, the default, for no limit. */
  maxInFlight: number;
}

/** Where a subscription starts in one partition. Its owner drops any state of an earlier generation. */
export interface SubscriptionStart {
  generation: number;
  offset: number;
  /** Where the partition ended then, 0 by default. A gap from there on is a record that compaction took away. */
  endOffset?: number;
}

export interface SubscriptionRow {
  /** Never reused. */
  id: number;
  name: string;
  topicId: string;
  settings: SubscriptionSettings;
  paused: boolean;
  /** By partition number. A partition that was added later starts at generation 0 and offset 0. */
  starts: SubscriptionStart[];
  /** Rises with each change of the row, so that a broker can tell that its replica is behind a caller's. */
  revision: number;
  createdAtMs: number;
}

/** The configs set on a group, under Kafka's names. Its members and offsets are in its coordinator's journal. */
export interface GroupRow {
  /** The group id. */
  id: string;
  configs: Record<string, string>;
}

/** The removal of one key's records, which every broker helps with. */
export interface ErasureRow {
  /** Never reused. */
  id: number;
  /** In this order. `dead-letters` comes again for each level of dead-letter topics. */
  stage: 'records' | 'dead-letters' | 'disks' | 'bucket' | 'done';
  /** In hex: the SHA-256 of the salt and the key. Both are emptied once the records are gone. */
  salt: string;
  keyDigest: string;
  /** The topic's name, and then those of the dead-letter topics reached so far. */
  topics: string[];
  /** As of the start, in case a subscription is deleted meanwhile. */
  deadLetterTopics: string[];
  /** The partitions that are left. Each one's owner sets where the erasure ends. */
  targets: { shardId: number; endOffset: number | null }[];
  erasedRecords: number;
  /** The incarnations that have scrubbed their disks, and the brokers of the start that have not. */
  scrubbedBy: number[];
  unscrubbedNodeIds: number[];
  warnings: string[];
  /** Damage that holds it up. */
  problem: string | null;
}

export type ResourceType = 'topic' | 'group' | 'cluster' | 'transactional-id' | 'delegation-token' | 'user';
export type PatternType = 'literal' | 'prefixed';
export type AclOperation =
  | 'all'
  | 'read'
  | 'write'
  | 'create'
  | 'delete'
  | 'alter'
  | 'describe'
  | 'cluster-action'
  | 'describe-configs'
  | 'alter-configs'
  | 'idempotent-write'
  | 'create-tokens'
  | 'describe-tokens'
  | 'two-phase-commit';

/** One of Kafka's ACLs. */
export interface AclRow {
  /** A digest of the other fields. */
  id: string;
  principal: string;
  host: string;
  resourceType: ResourceType;
  patternType: PatternType;
  resourceName: string;
  operation: AclOperation;
  permission: 'allow' | 'deny';
}

/** How far back a principal may read the topics that a pattern names. */
export interface ReplayRow {
  /** A digest of the principal and the pattern. */
  id: string;
  principal: string;
  patternType: PatternType;
  resourceName: string;
  maxAgeMs: number;
}

export type ScramMechanism = 'SCRAM-SHA-256' | 'SCRAM-SHA-512';

/** What RFC 5802 has a server keep of a password. Bytes are in base64. */
export interface ScramCredential {
  mechanism: ScramMechanism;
  iterations: number;
  salt: string;
  storedKey: string;
  serverKey: string;
}

export interface UserRow {
  /** The name, without `User:`. */
  id: string;
  /** Never reused, so that a new user of the same name does not take over the connections of a deleted one. */
  serial: number;
  /** At least one, and at most one for each mechanism. */
  credentials: ScramCredential[];
}

/** Whom a quota is for. A name of null stands for the default, and an absent one for no such part. */
export interface QuotaEntity {
  user?: string | null;
  clientId?: string | null;
}

export interface QuotaRow {
  /** The entity, as `quotaIdOf` writes it. */
  id: string;
  entity: QuotaEntity;
  /** Bytes a second on each broker, under Kafka's names. */
  rates: Record<string, number>;
}

export type SchemaType = 'AVRO' | 'JSON' | 'PROTOBUF';
export type Compatibility = 'NONE' | `${'BACKWARD' | 'FORWARD' | 'FULL'}${'' | '_TRANSITIVE'}`;
export type RegistryMode = 'READWRITE' | 'READONLY' | 'READONLY_OVERRIDE' | 'IMPORT';

export interface SchemaReference {
  /** What the referring schema calls it: a type's name, a `$ref` or an import's path. */
  name: string;
  subject: string;
  version: number;
}

/** A schema of the registry. It lasts as long as some version names it. */
export interface SchemaRow {
  id: number;
  schemaType: SchemaType;
  text: string;
  links: SchemaReference[];
  annotations: Record<string, unknown>;
}

/** One version of a subject, with what is needed of its schema to decide without reading it. */
export interface VersionRow {
  /** The version, a colon and the subject. */
  id: string;
  subject: string;
  version: number;
  schemaId: number;
  digest: string;
  normalDigest: string;
  sizeBytes: number;
  /** The versions that its schema refers to. */
  referredIds: string[];
  deleted: boolean;
}

/** A subject's own settings, where null inherits. The empty id has those of the whole registry. */
export interface SubjectRow {
  id: string;
  compatibility: Compatibility | null;
  normalize: boolean | null;
  mode: RegistryMode | null;
}

export interface Rows {
  schemas: SchemaRow;
  versions: VersionRow;
  subjects: SubjectRow;
  acls: AclRow;
  replays: ReplayRow;
  settings: SettingRow;
  topics: TopicRow;
  imports: ImportRow;
  groups: GroupRow;
  users: UserRow;
  quotas: QuotaRow;
  shards: ShardRow;
  incarnations: IncarnationRow;
  segments: SegmentRow;
  garbage: GarbageRow;
  erasures: ErasureRow;
  subscriptions: SubscriptionRow;
}
