import type { MemberClaim, PartitionPosition } from '#broker/groups/types';
import type { TransactionRef } from '#broker/topics/produce';
import type { Verdict } from '#protocol/markers';

/** Kafka's names, which clients are shown. Their places in this list are stored. */
export const STATES = ['Empty', 'Ongoing', 'PrepareCommit', 'PrepareAbort', 'CompleteCommit', 'CompleteAbort'] as const;
export type TransactionState = (typeof STATES)[number];

export interface ProducerIdentity {
  readonly producerId: number;
  readonly producerEpoch: number;
}

/** Who claims to hold a transactional id. */
export interface Holder extends ProducerIdentity {
  readonly transactionalId: string;
}

export interface InitRequest {
  readonly transactionalId: string;
  /** A transaction that is open for longer is aborted. */
  readonly timeoutMs: number;
  /** From a holder that only wants its next epoch, and is refused if it has been fenced (KIP-360). */
  readonly current?: ProducerIdentity;
}

export interface EndRequest extends Holder {
  readonly verdict: Verdict;
  /** `bump` gives each transaction its own epoch, which fences its delayed requests (KIP-890). */
  readonly epochs: 'bump' | 'keep';
}

export interface JoinRequest extends Holder, TransactionRef {
  /** Partitions, and the slots of groups. */
  readonly shardIds: readonly number[];
}

export interface OffsetsRequest extends Holder, TransactionRef {
  readonly groupId: string;
  /** A producer that does not know its consumer gives an empty member id and the generation -1. */
  readonly claim: MemberClaim;
  readonly positions: readonly PartitionPosition[];
}

export interface TransactionSummary extends Holder {
  readonly state: TransactionState;
  readonly timeoutMs: number;
  /** Of the newest transaction, or -1. */
  readonly startedAtMs: number;
}

export interface TransactionDescription extends TransactionSummary {
  readonly topics: { topic: string; partitions: number[] }[];
}

/** An empty list, a negative age and an empty pattern let everything through. */
export interface TransactionFilter {
  readonly states: readonly string[];
  readonly producerIds: readonly number[];
  readonly olderThanMs: number;
  /** In RE2's syntax, for the whole transactional id. */
  readonly pattern: string;
}

/** A producer as one partition knows it. Each field is -1 where there is no such thing. */
export interface ProducerDescription extends ProducerIdentity {
  readonly lastSequence: number;
  readonly lastTimestamp: number;
  readonly coordinatorEpoch: number;
  readonly transactionStartOffset: number;
}
