import type { WeirError } from '#runtime/errors';
import type { TopicPartitions } from './assignment.ts';

/** Kafka's names, which clients are shown. */
export type GroupState =
  'Empty' | 'PreparingRebalance' | 'CompletingRebalance' | 'Assigning' | 'Reconciling' | 'Stable';

/** The groups whose coordinator assigns the partitions. */
export type EpochGroupType = 'consumer' | 'share';

/** An assignment strategy that a member supports, with its subscription in that strategy's format. */
export interface Protocol {
  readonly name: string;
  readonly metadata: Buffer;
}

export interface MemberIdentity {
  /** Empty for a client that has none yet. */
  readonly memberId: string;
  /** Set for a static member (KIP-345). */
  readonly instanceId: string | null;
}

/** Who a request claims to be. A client outside the group has an empty member id and the generation -1. */
export interface MemberClaim extends MemberIdentity {
  readonly generation: number;
}

export interface JoinRequest extends MemberIdentity {
  readonly clientId: string;
  readonly sessionTimeoutMs: number;
  /** Negative if the client has none: the session time-out then serves for both. */
  readonly rebalanceTimeoutMs: number;
  readonly protocolType: string;
  /** In order of preference. */
  readonly protocols: readonly Protocol[];
  /** `confirm-id`: a new dynamic member is first given its id, and must join again with it (KIP-394). */
  readonly admission: 'at-once' | 'confirm-id';
  /** Whether a restarted static leader can be told to lead without assigning (KIP-814). */
  readonly canSkipAssignment: boolean;
}

export interface Joined {
  readonly kind: 'joined';
  readonly memberId: string;
  readonly generation: number;
  readonly protocolType: string;
  readonly protocolName: string;
  readonly leaderId: string;
  readonly skipAssignment: boolean;
  /** Empty for all but the leader. */
  readonly members: readonly (MemberIdentity & { readonly metadata: Buffer })[];
}

export type JoinResult = Joined | { readonly kind: 'member-id-required'; readonly memberId: string };

export interface SyncRequest extends MemberClaim {
  /** Checked against the group's, unless null. */
  readonly protocolType: string | null;
  readonly protocolName: string | null;
  readonly assignments: readonly { readonly memberId: string; readonly assignment: Buffer }[];
}

export interface SyncResult {
  readonly protocolType: string;
  readonly protocolName: string;
  readonly assignment: Buffer;
}

/** What is stored of a member. */
export interface MemberRecord extends MemberIdentity {
  readonly clientId: string;
  readonly clientHost: string;
  readonly sessionTimeoutMs: number;
  readonly rebalanceTimeoutMs: number;
  readonly protocols: readonly Protocol[];
  readonly assignment: Buffer;
}

/** A settled generation: stable if it has members, and otherwise empty. Names that do not apply are empty. */
export interface Generation {
  readonly number: number;
  readonly protocolType: string;
  readonly protocolName: string;
  readonly leaderId: string;
  readonly members: readonly MemberRecord[];
}

export interface GroupSummary {
  readonly groupId: string;
  readonly type: 'classic' | EpochGroupType;
  readonly state: GroupState;
  /** Empty for a group that has only ever stored offsets. */
  readonly protocolType: string;
}

export interface MemberDescription extends MemberIdentity {
  readonly clientId: string;
  readonly clientHost: string;
  readonly metadata: Buffer;
  readonly assignment: Buffer;
}

/** The protocol name, and each member's metadata and assignment, are empty unless the group is stable. */
export interface GroupDescription extends GroupSummary {
  readonly protocolName: string;
  readonly members: readonly MemberDescription[];
}

/** A heartbeat in a consumer or share group. Null, or a negative time-out, means no change since the last one. */
export interface EpochHeartbeat extends MemberIdentity {
  readonly type: EpochGroupType;
  /** 0 joins, -1 leaves, and -2 leaves a static member's place open. */
  readonly epoch: number;
  readonly clientId: string;
  readonly clientHost: string;
  readonly rackId: string | null;
  readonly rebalanceTimeoutMs: number;
  readonly topicNames: readonly string[] | null;
  /** In RE2's syntax, for whole topic names. Empty for none. */
  readonly pattern: string | null;
  readonly assignor: string | null;
  /** The partitions that the member holds now. */
  readonly owned: readonly TopicPartitions[] | null;
}

export interface HeartbeatOutcome {
  readonly memberId: string;
  readonly epoch: number;
  /** Null if the member knows it already. */
  readonly assignment: readonly TopicPartitions[] | null;
  readonly topicNames: readonly string[];
  /** More partitions will follow once other members have given them up. */
  readonly isWaiting: boolean;
}

export type NamedPartitions = TopicPartitions & { readonly topicName: string };

export interface EpochMemberDescription extends MemberIdentity {
  readonly protocol: 'classic' | EpochGroupType;
  readonly epoch: number;
  readonly clientId: string;
  readonly clientHost: string;
  readonly rackId: string | null;
  readonly topicNames: readonly string[];
  readonly pattern: string;
  readonly assignment: readonly NamedPartitions[];
  readonly target: readonly NamedPartitions[];
}

export interface EpochGroupDescription extends GroupSummary {
  readonly epoch: number;
  readonly targetEpoch: number;
  readonly assignor: string;
  readonly members: readonly EpochMemberDescription[];
}

export interface TopicPartition {
  readonly topic: string;
  /** If given, another topic that has taken the name does not count. */
  readonly topicId?: string;
  readonly partition: number;
}

/** Where a group will go on reading. With nothing stored, the offset and the epoch are -1 and the metadata is empty. */
export interface Position {
  readonly offset: number;
  readonly leaderEpoch: number;
  readonly metadata: string;
}

export type PartitionPosition = TopicPartition & Position;

/** For each item of a request, in order: why it was refused, or undefined. */
export type Refusals = (WeirError | undefined)[];
