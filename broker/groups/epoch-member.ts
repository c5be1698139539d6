/** A member of a consumer (KIP-848) or share (KIP-932) group, and how it is walked towards its target. Pure. */
import { MAX_TOPIC_NAME_LENGTH } from '../topics/limits.ts';
import { sameKeys, type PartitionKey } from './assignment.ts';
import type { MemberIdentity, Protocol } from './types.ts';

export const JOIN_EPOCH = 0;
export const LEAVE_EPOCH = -1;
/** A static member leaves with this, and keeps its partitions for its successor until its session ends. */
export const AWAY_EPOCH = -2;

export const NO_KEYS: ReadonlySet<PartitionKey> = new Set();

/** Each partition with the member epoch at which the member got it. */
export type Holdings = ReadonlyMap<PartitionKey, number>;
export const NO_HOLDINGS: Holdings = new Map();

const MEMBER_OVERHEAD_BYTES = 128;
const NAME_OVERHEAD_BYTES = 8;

/** All of it is stored. */
export interface EpochMember extends MemberIdentity {
  readonly rackId: string | null;
  readonly clientId: string;
  readonly clientHost: string;
  readonly rebalanceTimeoutMs: number;
  /** Sorted, without repeats. */
  readonly topicNames: readonly string[];
  /** Empty for none. */
  readonly pattern: string;
  readonly assignor: string | null;
  /** Set for a member that speaks the classic protocol. */
  readonly classic: { readonly sessionTimeoutMs: number; readonly protocols: readonly Protocol[] } | null;
  readonly epoch: number;
  readonly previousEpoch: number;
  readonly target: ReadonlySet<PartitionKey>;
  readonly assigned: Holdings;
  /** It has been told to give these up, and has not yet said that it did. */
  readonly revoking: Holdings;
}

export function newMember({ memberId, instanceId }: MemberIdentity): EpochMember {
  return {
    memberId,
    instanceId,
    rackId: null,
    clientId: '',
    clientHost: '',
    rebalanceTimeoutMs: -1,
    topicNames: [],
    pattern: '',
    assignor: null,
    classic: null,
    epoch: JOIN_EPOCH,
    previousEpoch: -1,
    target: NO_KEYS,
    assigned: NO_HOLDINGS,
    revoking: NO_HOLDINGS,
  };
}

/** Leaves out what is too long to be a topic's name. */
export function distinctNames(names: readonly string[]): string[] {
  return [...new Set(names.filter(({ length }) => length <= MAX_TOPIC_NAME_LENGTH))].sort();
}

/** At least the stored size, without the partitions. */
export function subscriptionBytes(member: EpochMember): number {
  const { memberId, instanceId, rackId, clientId, clientHost, pattern, topicNames, classic } = member;
  const texts = [memberId, instanceId ?? '', rackId ?? '', clientId, clientHost, pattern, ...topicNames];
  let sizeBytes = texts.reduce((sum, text) => sum + NAME_OVERHEAD_BYTES + Buffer.byteLength(text), 0);
  for (const { name, metadata } of classic?.protocols ?? []) {
    sizeBytes += NAME_OVERHEAD_BYTES + Buffer.byteLength(name) + metadata.length;
  }
  return MEMBER_OVERHEAD_BYTES + sizeBytes;
}

/** Whether an assignor would see no difference between the two. */
export function subscribeAlike(left: EpochMember, right: EpochMember): boolean {
  return (
    left.pattern === right.pattern &&
    left.assignor === right.assignor &&
    left.topicNames.length === right.topicNames.length &&
    left.topicNames.every((name, index) => name === right.topicNames[index])
  );
}

export function hasReachedTarget(member: EpochMember, targetEpoch: number): boolean {
  return member.epoch === targetEpoch && member.revoking.size === 0 && member.assigned.size === member.target.size;
}

/**
 * One step towards the target: first give up what it must, at its old epoch; then take the new epoch and whatever
 * others have released. `owned` is what the member says that it holds, if it says. Returns `member` if nothing changes.
 */
export function reconcile(
  member: EpochMember,
  owned: ReadonlySet<PartitionKey> | undefined,
  { targetEpoch, isFree }: { targetEpoch: number; isFree: (key: PartitionKey) => boolean },
): EpochMember {
  const mayHold = (holdings: Holdings): boolean => [...holdings.keys()].some((key) => owned?.has(key) ?? true);
  if (hasReachedTarget(member, targetEpoch) || mayHold(member.revoking)) return member;
  const assigned = new Map<PartitionKey, number>();
  const revoking = new Map<PartitionKey, number>();
  member.assigned.forEach((epoch, key) => (member.target.has(key) ? assigned : revoking).set(key, epoch));
  if (mayHold(revoking)) return { ...member, assigned, revoking };

  for (const key of member.target) if (!assigned.has(key) && isFree(key)) assigned.set(key, targetEpoch);
  if (member.epoch === targetEpoch && member.revoking.size === 0 && sameKeys(assigned, member.assigned)) return member;
  const previousEpoch = member.epoch === targetEpoch ? member.previousEpoch : member.epoch;
  return { ...member, epoch: targetEpoch, previousEpoch, assigned, revoking: NO_HOLDINGS };
}
