/**
 * Subscriptions: what a gateway may ask of `broker.queues`.
 *
 * Any broker answers any call. It forwards to the owners of the partitions and rides out moves and takeovers for up to
 * `timeoutMs`; past that it fails as `retriable` or `unknown-outcome`. Refusals carry one of the `QueueErrorCode`s, or
 * Kafka's code where the cause is the topic.
 */
import type { SubscriptionSettings } from '#metadata/rows';
import type { RecordHeader } from '#protocol/records';
import type { WeirError } from '#runtime/errors';
import type { Principal } from '../principal.ts';

export type { RecordFilter, SubscriptionMode, SubscriptionSettings } from '#metadata/rows';
export { QUEUE_HEADERS } from '#protocol/queue-headers';

/** All are of the kind `invalid`. */
export type QueueErrorCode =
  | 'SUBSCRIPTION_NOT_FOUND'
  | 'SUBSCRIPTION_ALREADY_EXISTS'
  /** A name, setting or argument is out of range; the message says which. */
  | 'INVALID_REQUEST'
  /** An exclusive subscription has its worker already. */
  | 'SUBSCRIPTION_IN_USE'
  /** The lease has ended or passed to another worker, so the settlement changed nothing. */
  | 'LEASE_LOST';

export interface CallOptions {
  /** 30 s by default. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** A place in every partition. `offsets` leaves the partitions that it does not name alone; at creation, at their end. */
export type Position =
  | { at: 'earliest' }
  | { at: 'latest' }
  | { at: 'time'; timestamp: number }
  | { at: 'offsets'; offsets: readonly { partition: number; offset: number }[] };

export interface NewSubscription {
  /** Unique in the cluster: 1 to 200 letters, digits, dots, dashes and underscores. */
  name: string;
  topic: string;
  /** `latest` by default. */
  from?: Position;
  /** What is absent or undefined takes its default. */
  settings?: Partial<SubscriptionSettings>;
}

export interface Subscription {
  name: string;
  topic: string;
  partitions: number;
  paused: boolean;
  createdAtMs: number;
  settings: SubscriptionSettings;
}

/** One record, leased to one worker. Its buffers may be views of the broker's caches: do not change them. */
export interface Delivery {
  /** The same through retries and redrive: `<partition>-<offset>` of the record as it was published. */
  id: string;
  /** Opaque text that settles this delivery, through any broker. */
  lease: string;
  leaseEndsAtMs: number;
  /** From 1. A redrive starts the count again. */
  attempt: number;
  partition: number;
  offset: number;
  timestamp: number;
  priority: number;
  key: Buffer | null;
  value: Buffer | null;
  headers: RecordHeader[];
}

export interface WorkerOptions extends CallOptions {
  /** Overrides the subscription's for this worker's deliveries. */
  leaseMs?: number;
  /** By default all of them, later ones too. */
  partitions?: readonly number[];
}

export interface ReceiveOptions {
  /** The credit: no more records than this are leased. At least 1; the broker may give fewer. */
  maxRecords: number;
  /** Of keys, values and headers, plus 128 for each record. A larger first record is given alone. 3 MiB by default. */
  maxBytes?: number;
  /** How long to wait for the first record. 0 takes only what is ready now. By default for ever. */
  waitMs?: number;
  /** Ends the wait with no records. Any that were on their way are released uncounted. */
  signal?: AbortSignal;
}

/** One worker's connection to a subscription. It counts as a worker until it closes. */
export interface WorkerSession {
  /**
   * Leases records, and resolves as soon as there are any and their deliveries are safe; with none once the wait or the
   * session has ended. One call at a time. It waits through a pause, a rate limit, standing by, moves and takeovers.
   * Rejects when the subscription is deleted, the broker stops, or stored records are damaged.
   */
  receive(options: ReceiveOptions): Promise<Delivery[]>;
  /**
   * Ends a waiting `receive`, and releases uncounted the deliveries in `unsent`, which never reached the worker. Those
   * that did stay leased until they are settled or their leases end. It never rejects, and may be repeated.
   */
  close(unsent?: readonly Delivery[]): Promise<void>;
}

export type Settlement =
  | { action: 'ack'; lease: string }
  /** A failed attempt: back after `delayMs`, by default the backoff, or a dead letter if it was the last. */
  | { action: 'nack'; lease: string; delayMs?: number; error?: string }
  /** Back at once, and the attempt is not counted. */
  | { action: 'release'; lease: string }
  /** A dead letter now. */
  | { action: 'reject'; lease: string; error?: string }
  /** The lease ends `leaseMs` from now, by default the subscription's. */
  | { action: 'renew'; lease: string; leaseMs?: number };

/** Undefined once the settlement is safe. A transient error may be retried: repeating an ack is not an error. */
export type SettleOutcome = WeirError | undefined;

/** Gauges first, then counts since the subscription was made. */
export interface QueueCounts {
  /** Waiting for a worker or behind their key. Includes `unscanned`. */
  ready: number;
  /** Not looked at yet, so some may turn out to be delayed, expired or filtered. */
  unscanned: number;
  inFlight: number;
  /** Scheduled, or waiting to be retried. */
  delayed: number;
  /** Since the timestamp of the first unfinished record; 0 if there is none. */
  oldestAgeMs: number;
  delivered: number;
  acked: number;
  /** Attempts that failed or whose lease ended, with another to follow. */
  retried: number;
  deadLettered: number;
  expired: number;
  duplicates: number;
  /** Removed by retention, compaction or DeleteRecords before they were finished. */
  lost: number;
}

export interface PartitionQueueStats extends QueueCounts {
  partition: number;
  /** Every record below it is finished. */
  firstUnfinishedOffset: number;
  endOffset: number;
}

export interface QueueStats extends QueueCounts {
  /** Open sessions on all brokers, those on stand-by included. It may be a second or two behind. */
  workers: number;
  partitions: PartitionQueueStats[];
  /** Sentences for an operator, such as that the memory budget has stopped the scan. */
  warnings: string[];
}

export interface DeadLetter {
  /** As its deliveries had it. */
  id: string;
  /** Where it lies in the dead-letter topic. */
  partition: number;
  offset: number;
  origin: { topic: string; partition: number; offset: number; timestamp: number };
  attempts: number;
  reason: 'max-attempts' | 'rejected' | 'expired';
  lastError: string;
  deadAtMs: number;
  key: Buffer | null;
  value: Buffer | null;
  /** As published. */
  headers: RecordHeader[];
}

export interface DeadLetterQuery extends CallOptions {
  /** 100 by default. A page also ends at 3 MiB. */
  limit?: number;
  /** From the page before. */
  pageToken?: string;
}

export interface DeadLetterPage {
  deadLetters: DeadLetter[];
  /** Undefined at the end. A page may be short, or even empty, before the end. */
  nextPageToken: string | undefined;
}

export interface RedriveOptions extends CallOptions {
  /** Only the dead letters with these ids. By default all that exist when the call starts. */
  ids?: readonly string[];
  /** Letters of records from before this time stay where they are. */
  oldestTimestamp?: number;
  /** Called with the count so far. `timeoutMs` bounds each step, not the whole. */
  onProgress?: (redriven: number) => void;
}

export interface PartitionLag {
  topic: string;
  partition: number;
  committedOffset: number;
  startOffset: number;
  endOffset: number;
  lag: number;
  /** Until retention by time removes the group's next record; 0 if it has. Null without lag, or without such a limit. */
  retentionLeftMs: number | null;
}

export interface GroupStats {
  group: string;
  lag: number;
  /** The largest partition's lag over the mean: 1 when even or without lag. */
  skew: number;
  /** The least of the partitions'. */
  retentionLeftMs: number | null;
  partitions: PartitionLag[];
}

export interface QueueOperations {
  /** Also makes the dead-letter topic, if it is missing. Deleting the topic deletes its subscriptions. */
  create(principal: Principal, subscription: NewSubscription, options?: CallOptions): Promise<Subscription>;
  /** Changes the settings that are given, for records scanned or settled from now on. `mode` cannot change. */
  update(
    principal: Principal,
    name: string,
    settings: Partial<SubscriptionSettings>,
    options?: CallOptions,
  ): Promise<Subscription>;
  /** The dead-letter topic stays. */
  delete(principal: Principal, name: string, options?: CallOptions): Promise<void>;
  describe(principal: Principal, name: string, options?: CallOptions): Promise<Subscription>;
  /** By name. */
  list(principal: Principal, options?: CallOptions & { topic?: string }): Promise<Subscription[]>;

  /** No delivery starts after it resolves. Open leases can still be settled. */
  pause(principal: Principal, name: string, options?: CallOptions): Promise<Subscription>;
  resume(principal: Principal, name: string, options?: CallOptions): Promise<Subscription>;
  /** Drops all that is unfinished, leased and delayed records too. Other readers of the topic keep them. */
  purge(principal: Principal, name: string, options?: CallOptions): Promise<{ purged: number }>;
  /** Forgets leases, retries and dedup ids; every record from `to` on is delivered again. */
  seek(principal: Principal, name: string, to: Position, options?: CallOptions): Promise<void>;

  /** The dead letters that have not been redriven, in the order of the dead-letter topic. */
  deadLetters(principal: Principal, name: string, query?: DeadLetterQuery): Promise<DeadLetterPage>;
  /** Puts dead letters back into this subscription alone, with their ids and a fresh count of attempts. */
  redrive(principal: Principal, name: string, options?: RedriveOptions): Promise<{ redriven: number }>;

  stats(principal: Principal, name: string, options?: CallOptions): Promise<QueueStats>;
  /** Of a consumer group, over the partitions that it has committed. An unknown group is GROUP_ID_NOT_FOUND. */
  groupStats(principal: Principal, group: string, options?: CallOptions): Promise<GroupStats>;

  /** Opens a session, for a streaming receive. Close it. */
  openWorker(principal: Principal, name: string, options?: WorkerOptions): Promise<WorkerSession>;
  /** A long poll: a session for one `receive`. Refused for failover and exclusive subscriptions, which need a session. */
  receive(principal: Principal, name: string, options: WorkerOptions & ReceiveOptions): Promise<Delivery[]>;
  /** One outcome for each settlement, in order. It rejects only for an unknown subscription or too many settlements. */
  settle(
    principal: Principal,
    name: string,
    settlements: readonly Settlement[],
    options?: CallOptions,
  ): Promise<SettleOutcome[]>;
}
