import type { WeirError } from '#runtime/errors';
import type { Outcome } from '../topics/outcome.ts';
import type { ReadOptions } from '../streams/types.ts';

export interface SharePartition {
  readonly topicId: string;
  readonly partition: number;
}

/** Kafka's numbers. A gap is an acquired offset at which the client found no record. */
export const ACKNOWLEDGE = { gap: 0, accept: 1, release: 2, reject: 3, renew: 4 } as const;

export interface AcknowledgementBatch {
  readonly firstOffset: number;
  readonly lastOffset: number;
  /** One for the whole range, or one for each offset. */
  readonly acknowledgeTypes: readonly number[];
}

export interface PartitionAcknowledgements extends SharePartition {
  /** Rising. Empty if the request only adds the partition to the session. */
  readonly batches: readonly AcknowledgementBatch[];
}

export interface ShareAcknowledgeRequest {
  readonly groupId: string;
  readonly memberId: string;
  /** 0 opens the session, each request then counts one up, and -1 closes it. */
  readonly epoch: number;
  readonly partitions: readonly PartitionAcknowledgements[];
  /** Whether the request says that it renews locks. */
  readonly renews: boolean;
  /** Aborts when the client's connection ends, which closes the session. */
  readonly connection: AbortSignal;
  /** Says why a topic of the request or the session may not be used. */
  readonly refusalOf?: (topicId: string) => WeirError | undefined;
}

export interface Appetite extends Pick<ReadOptions, 'allocate'> {
  readonly maxRecords: number;
  readonly maxBytes: number;
  /** With less than this ready, the fetch waits, for `maxWaitMs` at most. */
  readonly minBytes: number;
  readonly maxWaitMs: number;
  /** The size of range that the member would like. */
  readonly batchRecords: number;
  /** `whole-batches` may go past `maxRecords`, to the end of a stored batch. */
  readonly mode: 'whole-batches' | 'record-limit';
}

export interface ShareFetchRequest extends ShareAcknowledgeRequest, Appetite {
  readonly forgotten: readonly SharePartition[];
}

export interface Acquired {
  /** In the order of their offsets. They may also hold records that were not acquired. They must not be changed. */
  readonly batches: Buffer[];
  readonly ranges: { firstOffset: number; lastOffset: number; deliveryCount: number }[];
}

export interface PartitionResult extends SharePartition {
  acquired?: Outcome<Acquired>;
  /** Why the partition's acknowledgements did not hold, or may not have. */
  refusal?: WeirError;
}

export interface ShareResult {
  readonly lockDurationMs: number;
  /** Those that the request named, and any other that has records or an error. */
  readonly partitions: PartitionResult[];
}

export interface SharePosition {
  /** Every record below it is finished. -1 if the group has not read the partition. */
  readonly startOffset: number;
  readonly leaderEpoch: number;
  /** The unfinished records, or -1. */
  readonly lag: number;
}

export interface TopicPositions {
  readonly name: string;
  /** Undefined if there is no such topic. */
  readonly topicId: string | undefined;
  readonly partitions: { readonly partition: number; readonly position: Outcome<SharePosition> }[];
}
