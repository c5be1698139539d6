/**
 * A group whose coordinator assigns: a consumer group (KIP-848) or a share group (KIP-932). Pure. This is its state;
 * heartbeats.ts and classic-bridge.ts are the protocols that drive it.
 *
 * - In a consumer group no partition is assigned to, or being revoked from, two members at once.
 * - The epoch rises with each change of members, subscriptions or topics. Targets follow at the next `advance`.
 * - An instance id names at most one member.
 * - `takeChanges` gives all that a restart needs. Only deadlines are left out.
 */
import { createHash } from 'node:crypto';
import type { TopicRow } from '#metadata/rows';
import { invalid, type WeirError } from '#runtime/errors';
import { keyOf, listIn, sameKeys, type PartitionKey } from './assignment.ts';
import { ASSIGNORS, CONSUMER_ASSIGNORS, type AssignorName, type SubscribedTopic } from './assignors.ts';
import {
  AWAY_EPOCH,
  hasReachedTarget,
  NO_KEYS,
  reconcile,
  subscribeAlike,
  subscriptionBytes,
  type EpochMember,
} from './epoch-member.ts';
import { MAX_MATCHED_TOPICS, MAX_MEMBERS, MAX_MEMBERS_BYTES, MAX_PATTERNS_PER_GROUP } from './limits.ts';
import type { OffsetKey } from './offsets.ts';
import { fencedInstance, unknownMember } from './roster.ts';
import type { TopicSource } from './topic-index.ts';
import type { EpochGroupType, GroupState, MemberClaim, MemberIdentity } from './types.ts';

/** At least the stored size of one partition in a target, or held, if topics have a few partitions each. */
const PARTITION_BYTES = 16;

export interface EpochHeader {
  readonly type: EpochGroupType;
  readonly epoch: number;
  /** The epoch that the targets were computed for. */
  readonly targetEpoch: number;
  /** Stands for the topics and partition counts that the targets were computed from. */
  readonly topicsHash: string;
}

export type EpochChange =
  | { readonly kind: 'epoch'; readonly header: EpochHeader }
  | { readonly kind: 'member'; readonly member: EpochMember }
  | { readonly kind: 'member-removed'; readonly memberId: string };

/** The circumstances of a request. */
export interface EpochCall {
  readonly nowMs: number;
  /** How much the group may grow before its slot is full. */
  readonly spareBytes: number;
  readonly topics: TopicSource;
  /** From the group's configs. */
  readonly sessionTimeoutMs: number;
}

interface Seat {
  member: EpochMember;
  /** When its session ends, unless it is heard from. */
  expiresAtMs: number;
  /** When it is removed for not having done its part of a rebalance. */
  dueAtMs: number;
}

export class EpochGroup {
  private readonly seats = new Map<string, Seat>();
  private readonly byInstance = new Map<string, string>();
  private readonly holders = new Map<PartitionKey, string>();
  /** How many members use each. */
  private readonly patternUses = new Map<string, number>();
  private readonly changedIds = new Set<string>();
  private takenHeader: EpochHeader | undefined;
  private topicsVersion = -1;
  private subscriptionsBytes = 0;
  private partitionCount = 0;

  constructor(public header: EpochHeader) {}

  /** The epoch starts at 1, as in Kafka, so that no member that has joined is at 0. */
  static empty(type: EpochGroupType): EpochGroup {
    return new EpochGroup({ type, epoch: 1, targetEpoch: 1, topicsHash: '' });
  }

  get size(): number {
    return this.seats.size;
  }

  get sizeBytes(): number {
    return this.subscriptionsBytes + this.partitionCount * PARTITION_BYTES;
  }

  get state(): GroupState {
    const { type, epoch, targetEpoch } = this.header;
    if (this.size === 0) return 'Empty';
    if (type === 'share') return 'Stable';
    if (epoch > targetEpoch) return 'Assigning';
    return this.members().every((member) => hasReachedTarget(member, epoch)) ? 'Stable' : 'Reconciling';
  }

  /** The one that most members ask for. */
  get assignor(): AssignorName {
    if (this.header.type === 'share') return 'simple';
    const members = this.members();
    const votes = (name: string): number => members.filter(({ assignor }) => assignor === name).length;
    return CONSUMER_ASSIGNORS.reduce((best, next) => (votes(next) > votes(best) ? next : best));
  }

  members(): EpochMember[] {
    return Array.from(this.seats.values(), ({ member }) => member);
  }

  patterns(): string[] {
    return [...this.patternUses.keys()];
  }

  /** The member that holds the instance id, if there is one, and otherwise the member id. */
  find({ memberId, instanceId }: MemberIdentity): EpochMember | undefined {
    const id = instanceId === null ? memberId : this.byInstance.get(instanceId);
    return id === undefined ? undefined : this.seats.get(id)?.member;
  }

  /** The member that a request comes from. */
  identify(identity: MemberIdentity): EpochMember {
    const member = this.find(identity);
    if (!member) throw unknownMember();
    if (member.memberId !== identity.memberId) throw fencedInstance();
    return member;
  }

  isFreeFor({ memberId }: EpochMember, key: PartitionKey): boolean {
    return (this.holders.get(key) ?? memberId) === memberId;
  }

  /** Whether the targets are those of the present members and topics. */
  isCurrent(topics: TopicSource): boolean {
    return this.header.epoch === this.header.targetEpoch && this.topicsVersion === topics.version;
  }

  /**
   * Puts `next` in the place of `former`, brings the targets up to date, and takes the member one step towards its own.
   * If it throws, nothing has changed.
   */
  advance(
    { former, next }: { former: EpochMember | undefined; next: EpochMember },
    owned: ReadonlySet<PartitionKey> | undefined,
    call: EpochCall,
  ): EpochMember {
    const { memberId } = next;
    this.checkRoom(former, next, call);
    if (former && former.memberId !== memberId) this.remove(former.memberId);
    if (next !== former) this.put(next);
    if (!former || !subscribeAlike(former, next)) this.raiseEpoch();
    if (!this.isCurrent(call.topics)) this.retarget(call.topics);

    const seat = this.seats.get(memberId)!;
    const before = seat.member;
    const member = reconcile(before, this.header.type === 'share' ? NO_KEYS : owned, {
      targetEpoch: this.header.targetEpoch,
      isFree: (key) => this.isFreeFor(before, key),
    });
    if (member !== before) this.put(member);
    if (member.revoking !== before.revoking || member.revoking.size === 0) seat.dueAtMs = Infinity;
    if (member.revoking.size > 0) this.expectBy(member, call.nowMs);
    this.renewSession(member, call);
    return member;
  }

  renewSession(member: EpochMember, call: Pick<EpochCall, 'nowMs' | 'sessionTimeoutMs'>): void {
    const sessionTimeoutMs = member.classic?.sessionTimeoutMs ?? call.sessionTimeoutMs;
    this.seats.get(member.memberId)!.expiresAtMs = call.nowMs + sessionTimeoutMs;
  }

  /** Gives the member its rebalance time-out for its next step, unless it is being waited for already. */
  expectBy(member: EpochMember, nowMs: number): void {
    const seat = this.seats.get(member.memberId)!;
    if (seat.dueAtMs === Infinity) seat.dueAtMs = nowMs + member.rebalanceTimeoutMs;
  }

  stopExpecting({ memberId }: EpochMember): void {
    this.seats.get(memberId)!.dueAtMs = Infinity;
  }

  /** Gives every stored member a whole session to find its new coordinator. */
  resume(call: Pick<EpochCall, 'nowMs' | 'sessionTimeoutMs'>): void {
    for (const member of this.members()) {
      this.renewSession(member, call);
      if (member.revoking.size > 0) this.expectBy(member, call.nowMs);
    }
  }

  /** When to call `expire`, or Infinity. */
  nextDeadlineMs(): number {
    let earliestMs = Infinity;
    for (const { expiresAtMs, dueAtMs } of this.seats.values()) earliestMs = Math.min(earliestMs, expiresAtMs, dueAtMs);
    return earliestMs;
  }

  expire(nowMs: number): void {
    for (const { member, expiresAtMs, dueAtMs } of [...this.seats.values()]) {
      if (Math.min(expiresAtMs, dueAtMs) <= nowMs) this.evict(member);
    }
  }

  evict({ memberId }: EpochMember): void {
    this.remove(memberId);
    this.raiseEpoch();
  }

  /** An administrator removes a static member by its instance id alone. */
  leave(leaver: MemberIdentity): WeirError | undefined {
    const member = this.find(leaver);
    if (!member) return unknownMember();
    if (leaver.memberId !== '' && leaver.memberId !== member.memberId) return fencedInstance();
    this.evict(member);
    return undefined;
  }

  /**
   * Throws unless `claim` may commit these offsets. An old epoch is good for partitions that the member has held ever
   * since (KIP-1251). With no keys to go by, the epoch must be the present one.
   */
  allowCommit(claim: MemberClaim, keys: readonly OffsetKey[] | undefined): void {
    if (claim.generation < 0 && this.size === 0) return;
    const member = this.identify(claim);
    const { generation } = claim;
    if (generation === member.epoch && generation !== AWAY_EPOCH) return;
    const isHeldSince = ({ topicId, partition }: OffsetKey): boolean => {
      const key = keyOf(topicId, partition);
      return (member.assigned.get(key) ?? member.revoking.get(key) ?? Infinity) <= generation;
    };
    if (generation < member.epoch && keys?.every(isHeldSince)) return;
    const code = member.classic ? 'ILLEGAL_GENERATION' : 'STALE_MEMBER_EPOCH';
    throw invalid(code, `the member is at epoch ${member.epoch}, not ${generation}`);
  }

  /** The existing topics that members read, each with its subscribers' places in `members()`. */
  subscribedTopics(topics: TopicSource): Map<TopicRow, number[]> {
    const matches = new Map(this.patterns().map((pattern) => [pattern, topics.matching(pattern)]));
    const subscribers = new Map<TopicRow, number[]>();
    this.members().forEach(({ topicNames, pattern }, place) => {
      const named = topicNames.flatMap((name) => topics.byName(name) ?? []);
      for (const topic of new Set([...named, ...(matches.get(pattern) ?? [])])) listIn(subscribers, topic).push(place);
    });
    return subscribers;
  }

  put(member: EpochMember): void {
    const seat = this.seats.get(member.memberId);
    if (seat) this.count(seat.member, -1);
    this.count(member, 1);
    if (seat) seat.member = member;
    else this.seats.set(member.memberId, { member, expiresAtMs: Infinity, dueAtMs: Infinity });
    this.changedIds.add(member.memberId);
  }

  remove(memberId: string): void {
    const seat = this.seats.get(memberId);
    if (seat) this.count(seat.member, -1);
    this.seats.delete(memberId);
    this.changedIds.add(memberId);
  }

  /** What has changed since the last call. Its caller journals these together. */
  takeChanges(): EpochChange[] {
    const changes: EpochChange[] = this.header === this.takenHeader ? [] : [{ kind: 'epoch', header: this.header }];
    const ids = [...this.changedIds];
    for (const memberId of ids) if (!this.seats.has(memberId)) changes.push({ kind: 'member-removed', memberId });
    for (const { member } of ids.flatMap((id) => this.seats.get(id) ?? [])) changes.push({ kind: 'member', member });
    this.takenHeader = this.header;
    this.changedIds.clear();
    return changes;
  }

  private raiseEpoch(): void {
    this.header = { ...this.header, epoch: this.header.epoch + 1 };
  }

  private retarget(source: TopicSource): void {
    this.topicsVersion = source.version;
    const topics = Array.from(this.subscribedTopics(source), ([{ id, shardIds }, subscribers]): SubscribedTopic => {
      return { id, partitions: shardIds.length, subscribers };
    }).sort((a, b) => (a.id < b.id ? -1 : 1));
    const shape = topics.map(({ id, partitions }) => `${id}/${partitions}`).join();
    const topicsHash = createHash('sha256').update(shape).digest('base64url').slice(0, 22);
    if (this.header.epoch === this.header.targetEpoch) {
      if (topicsHash === this.header.topicsHash) return;
      this.raiseEpoch();
    }
    const members = this.members();
    const assignees = members.map(({ memberId, instanceId, target }) => ({ name: instanceId ?? memberId, target }));
    ASSIGNORS[this.assignor](assignees, topics).forEach((keys, place) => {
      const [member, target] = [members[place]!, new Set(keys)];
      if (!sameKeys(target, member.target)) this.put({ ...member, target });
    });
    this.header = { ...this.header, targetEpoch: this.header.epoch, topicsHash };
  }

  private checkRoom(former: EpochMember | undefined, next: EpochMember, { spareBytes, topics }: EpochCall): void {
    const refuse = (message: string): WeirError => invalid('GROUP_MAX_SIZE_REACHED', message);
    if (next.pattern !== '' && topics.matching(next.pattern).length > MAX_MATCHED_TOPICS) {
      throw refuse(`a pattern may match at most ${MAX_MATCHED_TOPICS} topics`);
    }
    if (next === former) return;
    const growthBytes = subscriptionBytes(next) - (former ? subscriptionBytes(former) : 0);
    if (!former && this.size >= MAX_MEMBERS) throw refuse(`a group has at most ${MAX_MEMBERS} members`);
    if (this.subscriptionsBytes + growthBytes > MAX_MEMBERS_BYTES) {
      throw refuse(`the subscriptions of a group take at most ${MAX_MEMBERS_BYTES} bytes`);
    }
    if (growthBytes > spareBytes) throw refuse('the coordinator slot is full; delete unused groups');
    if (next.pattern !== '' && !this.patternUses.has(next.pattern) && this.patternUses.size >= MAX_PATTERNS_PER_GROUP) {
      throw refuse(`the members of a group use at most ${MAX_PATTERNS_PER_GROUP} different patterns`);
    }
  }

  private count(member: EpochMember, sign: 1 | -1): void {
    const { memberId, instanceId, pattern, target, assigned, revoking } = member;
    this.subscriptionsBytes += sign * subscriptionBytes(member);
    this.partitionCount += sign * (target.size + assigned.size + revoking.size);
    const uses = (this.patternUses.get(pattern) ?? 0) + sign;
    if (pattern !== '' && uses > 0) this.patternUses.set(pattern, uses);
    else this.patternUses.delete(pattern);
    const note = (index: Map<string, string>, key: string): void => {
      if (sign > 0) index.set(key, memberId);
      else if (index.get(key) === memberId) index.delete(key);
    };
    if (instanceId !== null) note(this.byInstance, instanceId);
    if (this.header.type === 'share') return;
    for (const holdings of [assigned, revoking]) for (const key of holdings.keys()) note(this.holders, key);
  }
}
