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
}

export interface Endpoints {
  kafka: Address;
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

export interface Rows {
  settings: SettingRow;
  topics: TopicRow;
  shards: ShardRow;
  incarnations: IncarnationRow;
  segments: SegmentRow;
  garbage: GarbageRow;
}
