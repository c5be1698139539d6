/**
 * The shell around the groups of one slot: it journals what they decide, parks the requests that wait, and keeps time.
 *
 * - Memory changes, and the matching entries are appended, in one turn inside `Slot.write`.
 * - Each group with a deadline has one timer, set no later than that deadline.
 * - Once closed, it has no timer and no parked request, and takes no new one.
 */
import { asCoordinatorError, type Slot, type SlotState } from '#broker/slots/slot';
import { SECTIONS } from '#broker/streams/types';
import type { Timer } from '#runtime/clock';
import { invalid, type WeirError } from '#runtime/errors';
import type { Runtime } from '#runtime/runtime';
import { persist, type Tasks } from '#runtime/tasks';
import { abortable } from '#runtime/waiting';
import { classicHeartbeat, classicJoin, classicSync, downgrade, upgrade } from './classic-bridge.ts';
import { ClassicGroup, inconsistent, type Call, type JoinCall } from './classic-group.ts';
import { describeEpochs, summaryOf } from './descriptions.ts';
import { decodeEntry, encodeEntry, type GroupEntry } from './entries.ts';
import { EpochGroup, type EpochCall, type EpochChange } from './epoch-group.ts';
import { JOIN_EPOCH } from './epoch-member.ts';
import { emptyGroup, GroupTable, offsetDeletions, type Group } from './group-table.ts';
import { heartbeat, routineHeartbeat } from './heartbeats.ts';
import type { GivenOffset, OffsetKey, StoredOffset } from './offsets.ts';
import { Parked } from './parked.ts';
import { unknownMember } from './roster.ts';
import { CONSUMER_PROTOCOL, subscribedTopics } from './subscription.ts';
import type { TopicSource } from './topic-index.ts';
import type {
  EpochGroupDescription,
  EpochGroupType,
  EpochHeartbeat,
  Generation,
  GroupDescription,
  GroupSummary,
  HeartbeatOutcome,
  JoinRequest,
  JoinResult,
  MemberClaim,
  MemberIdentity,
  Refusals,
  SyncRequest,
  SyncResult,
} from './types.ts';

function notFound(groupId: string): WeirError {
  return invalid('GROUP_ID_NOT_FOUND', `there is no group ${JSON.stringify(groupId)}`);
}

function hasMembers(groupId: string): WeirError {
  return invalid('NON_EMPTY_GROUP', `the group ${JSON.stringify(groupId)} has members`);
}

function otherType(group: Group, wanted: string): WeirError {
  const message = `the group ${JSON.stringify(group.id)} is a ${summaryOf(group).type} group, not a ${wanted} group`;
  return invalid('GROUP_ID_NOT_FOUND', message);
}

function isShare({ epochs }: Group): boolean {
  return epochs?.header.type === 'share';
}

/** What consumer and share groups read from the metadata. */
export interface Surroundings {
  readonly topics: TopicSource;
  sessionTimeoutMs(groupId: string, type: EpochGroupType): number;
}

export class Coordinator implements SlotState {
  readonly id = SECTIONS.groups;
  private readonly table = new GroupTable();
  private readonly joins = new Parked<JoinResult>();
  private readonly syncs = new Parked<SyncResult>();
  private readonly timers = new Map<Group, Timer>();
  private lastTicket = 0;

  constructor(
    private readonly runtime: Runtime,
    private readonly slot: Slot,
    private readonly tasks: Tasks,
    private readonly surroundings: Surroundings,
  ) {}

  replay(entry: Buffer): void {
    this.table.apply(decodeEntry(entry));
  }

  checkpoint(): Iterable<Buffer> {
    return this.table.checkpoint().map(encodeEntry);
  }

  start(): void {
    const signals = [this.slot.signal, this.tasks.signal];
    if (signals.some(({ aborted }) => aborted)) return;
    const close = (): void => {
      for (const signal of signals) signal.removeEventListener('abort', close);
      for (const timer of this.timers.values()) timer.cancel();
      this.timers.clear();
      const reason: unknown = this.slot.signal.reason ?? asCoordinatorError(this.tasks.signal.reason);
      this.joins.refuseAll(reason);
      this.syncs.refuseAll(reason);
    };
    for (const signal of signals) signal.addEventListener('abort', close);
    for (const group of this.table.all()) {
      group.classic.resume(this.runtime.clock.monotonicMs());
      group.epochs?.resume(this.callTo(group));
      group.epochs?.takeChanges();
      this.setTimer(group);
    }
  }

  join(groupId: string, request: JoinRequest, origin: Omit<JoinCall, keyof Call>): Promise<JoinResult> {
    return this.write(() => {
      const group = request.memberId === '' ? this.existingOrNew(groupId) : this.groupOfMember(groupId);
      const call = { ...this.callTo(group), ...origin };
      if (isShare(group)) throw inconsistent(otherType(group, 'classic').message);
      if (group.epochs?.size) return this.carriedOut(group, classicJoin(group.epochs, request, call));
      group.classic.join(request, call);
      if (group.epochs) this.becomeClassic(group, group.classic);
      return this.awaitAnswer(group, this.joins, call);
    });
  }

  sync(groupId: string, request: SyncRequest): Promise<SyncResult> {
    return this.write(() => {
      const group = this.groupOfMember(groupId);
      const call = this.callTo(group);
      if (group.epochs) return classicSync(group.epochs, request, call);
      group.classic.sync(request, call);
      return this.awaitAnswer(group, this.syncs, call);
    });
  }

  /** An accepted heartbeat stores and shows nothing, so it does not wait: a slow journal must not end sessions. */
  async heartbeat(groupId: string, claim: MemberClaim): Promise<void> {
    this.slot.signal.throwIfAborted();
    try {
      const group = this.groupOfMember(groupId);
      if (group.epochs) classicHeartbeat(group.epochs, claim, this.callTo(group));
      else group.classic.heartbeat(claim, this.runtime.clock.monotonicMs());
    } catch (refusal) {
      await this.slot.read(() => Promise.reject(refusal));
    }
  }

  /** As `heartbeat`, one that brings and gets no news does not wait. */
  async epochHeartbeat(groupId: string, request: EpochHeartbeat): Promise<HeartbeatOutcome> {
    this.slot.signal.throwIfAborted();
    const known = this.table.get(groupId);
    const routine =
      known?.epochs?.header.type === request.type && routineHeartbeat(known.epochs, request, this.callTo(known));
    if (routine) return routine;
    return this.write(() => {
      const group = request.epoch === JOIN_EPOCH ? this.existingOrNew(groupId) : this.existing(groupId);
      const epochs = this.epochsOf(group, request);
      const outcome = heartbeat(epochs, request, this.callTo(group, request.type));
      group.classic.dismiss();
      group.epochs = epochs;
      return this.carriedOut(group, outcome);
    });
  }

  /** The patterns that the group's members subscribe to. */
  patternsOf(groupId: string): string[] {
    return this.table.get(groupId)?.epochs?.patterns() ?? [];
  }

  /** Rejects unless the group is a share group without members. */
  requireIdleShareGroup(groupId: string, missing: 'create' | 'refuse'): Promise<void> {
    return this.write(() => {
      const group = missing === 'create' ? this.existingOrNew(groupId) : this.existing(groupId);
      const epochs = this.epochsOf(group, { type: 'share', epoch: JOIN_EPOCH });
      if (epochs.size > 0) throw hasMembers(groupId);
      if (!group.epochs && this.table.spareBytes(group) === 0) {
        throw invalid('GROUP_MAX_SIZE_REACHED', 'the coordinator slot is full; delete unused groups');
      }
      group.epochs = epochs;
      this.carryOut(group);
    });
  }

  /** Undefined if there is no such group. It may not be safe yet, so it is no answer for a client. */
  typeOf(groupId: string): GroupSummary['type'] | undefined {
    const group = this.table.get(groupId);
    return group && (group.epochs?.header.type ?? 'classic');
  }

  leave(groupId: string, leavers: readonly MemberIdentity[]): Promise<Refusals> {
    return this.write(() => {
      const group = this.table.get(groupId);
      if (!group || isShare(group)) return leavers.map(unknownMember);
      const { classic, epochs } = group;
      const nowMs = this.runtime.clock.monotonicMs();
      return this.carriedOut(group, epochs ? leavers.map((each) => epochs.leave(each)) : classic.leave(leavers, nowMs));
    });
  }

  /** Stores all of `offsets` or none. */
  commit(groupId: string, claim: MemberClaim, offsets: readonly GivenOffset[]): Promise<void> {
    return this.write(() => {
      const group = claim.generation < 0 ? this.existingOrNew(groupId) : this.existing(groupId);
      this.allowCommit(group, claim, offsets);
      if (offsets.length === 0) return;
      this.checkRoom(group, offsets);
      this.storeOffsets(groupId, this.stamped(offsets));
    });
  }

  /** Throws unless a transaction may hold these offsets. A producer that names no member is not checked against any. */
  checkTransactionalCommit(groupId: string, claim: MemberClaim, offsets: readonly GivenOffset[]): void {
    const group = claim.generation < 0 ? this.existingOrNew(groupId) : this.existing(groupId);
    const namesMember = claim.generation >= 0 || claim.memberId !== '' || claim.instanceId !== null;
    if (isShare(group)) throw otherType(group, 'consumer');
    if (namesMember && group.epochs) group.epochs.allowCommit(claim, offsets);
    else if (namesMember) group.classic.allowTransactionalCommit(claim);
    this.checkRoom(group, offsets);
  }

  /** For offsets that are journalled in this turn. */
  stamped(offsets: readonly GivenOffset[]): StoredOffset[] {
    const sentAtMs = Math.floor(this.runtime.clock.nowMs());
    const { journalOffset } = this.slot;
    return offsets.map(({ topicId, partition, offset, leaderEpoch, shardEpoch, metadata }) => {
      return { topicId, partition, offset, leaderEpoch, shardEpoch, sentAtMs, journalOffset, metadata };
    });
  }

  /** Stores those that no later commit has overtaken. Only inside `Slot.write`. */
  storeOffsets(groupId: string, sent: readonly StoredOffset[]): void {
    const stored = this.table.get(groupId)?.offsets;
    const offsets = sent.filter((offset) => offset.journalOffset >= (stored?.get(offset)?.journalOffset ?? 0));
    this.record([{ kind: 'offsets', groupId, activeAtMs: this.runtime.clock.nowMs(), offsets }]);
  }

  /** Rejects if a member of a consumer group asks for offsets at another epoch than its own. */
  allowFetch(groupId: string, claim: MemberClaim): Promise<void> {
    return this.slot.read(() => {
      const epochs = this.table.get(groupId)?.epochs;
      if (epochs?.header.type === 'consumer') epochs.allowCommit(claim, undefined);
    });
  }

  /** The stored offset of each key, in order. */
  offsetsAt(groupId: string, keys: readonly (OffsetKey | undefined)[]): Promise<(StoredOffset | undefined)[]> {
    return this.slot.read(() => keys.map((key) => key && this.table.get(groupId)?.offsets.get(key)));
  }

  allOffsets(groupId: string): Promise<StoredOffset[]> {
    return this.slot.read(() => this.table.get(groupId)?.offsets.all() ?? []);
  }

  /** Deletes the offsets of topics that no member reads, and resolves to the topics that it kept for that reason. */
  deleteOffsets(groupId: string, keys: readonly (OffsetKey & { topic: string })[]): Promise<Set<string>> {
    return this.write(() => {
      const group = this.existing(groupId);
      const { classic, epochs, offsets } = group;
      if (isShare(group)) throw otherType(group, 'consumer');
      if (classic.state !== 'Empty' && classic.protocolType !== CONSUMER_PROTOCOL) throw hasMembers(groupId);
      const inUse = epochs
        ? new Set(Array.from(epochs.subscribedTopics(this.surroundings.topics).keys(), ({ name }) => name))
        : (subscribedTopics(classic.subscriptions()) ?? new Set(keys.map(({ topic }) => topic)));
      const stored = new Set(keys.flatMap((key) => (inUse.has(key.topic) ? [] : (offsets.get(key) ?? []))));
      this.record(offsetDeletions(groupId, [...stored]));
      return inUse;
    });
  }

  delete(groupId: string): Promise<void> {
    return this.write(() => {
      const group = this.existing(groupId);
      if (summaryOf(group).state !== 'Empty') throw hasMembers(groupId);
      this.clearTimer(group);
      this.record([{ kind: 'group-deleted', groupId }]);
    });
  }

  summary(groupId: string): Promise<GroupSummary> {
    return this.slot.read(() => summaryOf(this.existing(groupId)));
  }

  describe(groupId: string): Promise<GroupDescription> {
    return this.slot.read(() => {
      const group = this.existing(groupId);
      if (group.epochs) throw otherType(group, 'classic');
      return { ...summaryOf(group), ...group.classic.describe() };
    });
  }

  describeEpochs(groupId: string, type: EpochGroupType): Promise<EpochGroupDescription> {
    return this.slot.read(() => {
      const group = this.existing(groupId);
      if (group.epochs?.header.type !== type) throw otherType(group, type);
      return { ...summaryOf(group), ...describeEpochs(group.epochs, this.surroundings.topics) };
    });
  }

  list(): Promise<GroupSummary[]> {
    return this.slot.read(() => this.table.all().map(summaryOf));
  }

  /** Removes what has outlived its retention or its topic, with a write for each group, which keeps writes small. */
  async sweep(): Promise<void> {
    const due = (groupId: string): GroupEntry[] =>
      this.table.sweep(groupId, this.runtime.clock.nowMs(), this.surroundings.topics);
    for (const { id } of this.table.all()) {
      if (due(id).length > 0) await this.write(() => this.record(due(id)));
    }
  }

  private write<T>(change: () => T | Promise<T>): Promise<T> {
    return this.slot.write(() => {
      if (this.tasks.signal.aborted) throw asCoordinatorError(this.tasks.signal.reason);
      return change();
    });
  }

  private checkRoom(group: Group, offsets: readonly GivenOffset[]): void {
    if (group.offsets.growthBytes(offsets) <= this.table.spareBytes(group)) return;
    throw invalid('INVALID_COMMIT_OFFSET_SIZE', 'the coordinator slot is full; delete unused groups');
  }

  private existing(groupId: string): Group {
    const group = this.table.get(groupId);
    if (!group) throw notFound(groupId);
    return group;
  }

  private groupOfMember(groupId: string): Group {
    const group = this.table.get(groupId);
    if (!group) throw unknownMember();
    return group;
  }

  /** A new group enters the table only once a request to it is accepted. */
  private existingOrNew(groupId: string): Group {
    return this.table.get(groupId) ?? emptyGroup(groupId, this.runtime.clock.nowMs());
  }

  /** What the group is, or becomes if this request to it is accepted. */
  private epochsOf(group: Group, { type, epoch }: Pick<EpochHeartbeat, 'type' | 'epoch'>): EpochGroup {
    if (group.epochs?.header.type === type) return group.epochs;
    const isNew = this.table.get(group.id) !== group;
    if (!isNew && (group.epochs || type === 'share' || epoch !== JOIN_EPOCH)) throw otherType(group, type);
    if (group.classic.state === 'Empty') return EpochGroup.empty(type);
    const epochs = upgrade(group.classic.snapshot(), this.surroundings.topics);
    epochs.resume(this.callTo(group));
    return epochs;
  }

  private becomeClassic(group: Group, classic: ClassicGroup): void {
    Object.assign(group, { classic, epochs: undefined });
    this.journal(group, [{ kind: 'generation', generation: classic.settled }]);
  }

  private allowCommit(group: Group, claim: MemberClaim, keys: readonly OffsetKey[]): void {
    if (isShare(group)) throw otherType(group, 'consumer');
    if (group.epochs) group.epochs.allowCommit(claim, keys);
    else group.classic.allowCommit(claim, this.runtime.clock.monotonicMs());
  }

  private callTo(group: Group, type = group.epochs?.header.type ?? 'consumer'): Call & EpochCall {
    return {
      ticket: ++this.lastTicket,
      nowMs: this.runtime.clock.monotonicMs(),
      spareBytes: this.table.spareBytes(group),
      topics: this.surroundings.topics,
      sessionTimeoutMs: this.surroundings.sessionTimeoutMs(group.id, type),
    };
  }

  private awaitAnswer<Result>(group: Group, parked: Parked<Result>, { ticket }: Call): Promise<Result> {
    const answer = parked.park(ticket);
    this.carryOut(group);
    return answer;
  }

  private record(entries: readonly GroupEntry[]): void {
    if (entries.length === 0) return;
    for (const entry of entries) this.table.apply(entry);
    this.slot.append(this, ...entries.map(encodeEntry));
  }

  /** Each answered request resumes inside its own `Slot.write`, which holds the answer until the entry is safe. */
  private carryOut(group: Group): void {
    const { generation, joins, syncs } = group.classic.takeEffects();
    const classicRest = group.epochs && downgrade(group.epochs, this.surroundings.topics);
    if (classicRest) {
      this.becomeClassic(group, new ClassicGroup(classicRest));
      group.classic.resume(this.runtime.clock.monotonicMs());
    } else if (group.epochs) {
      group.classic = new ClassicGroup();
      this.journal(group, group.epochs.takeChanges());
    } else if (generation) {
      this.journal(group, [{ kind: 'generation', generation }]);
    }
    this.table.recount(group);
    this.joins.answer(joins);
    this.syncs.answer(syncs);
    this.setTimer(group);
  }

  private carriedOut<Result>(group: Group, result: Result): Result {
    this.carryOut(group);
    return result;
  }

  /** Appends changes that memory has already. */
  private journal(group: Group, changes: (EpochChange | { kind: 'generation'; generation: Generation })[]): void {
    if (changes.length === 0) return;
    const stamp = { groupId: group.id, activeAtMs: this.runtime.clock.nowMs() };
    if (changes.some(({ kind }) => kind === 'epoch' || kind === 'generation')) group.activeAtMs = stamp.activeAtMs;
    this.slot.append(this, ...changes.map((change) => encodeEntry({ ...change, ...stamp })));
  }

  private setTimer(group: Group): void {
    const { clock } = this.runtime;
    this.clearTimer(group);
    const deadlineMs = (group.epochs ?? group.classic).nextDeadlineMs();
    if (deadlineMs === Infinity) return;
    const delayMs = Math.max(1, Math.ceil(deadlineMs - clock.monotonicMs()));
    this.timers.set(
      group,
      clock.after(delayMs, () => this.expire(group)),
    );
  }

  private clearTimer(group: Group): void {
    this.timers.get(group)?.cancel();
    this.timers.delete(group);
  }

  private expire(group: Group): void {
    const name = 'expiring members of a group';
    const step = (): void => {
      if (this.table.get(group.id) !== group) return;
      (group.epochs ?? group.classic).expire(this.runtime.clock.monotonicMs());
      this.carryOut(group);
    };
    this.tasks.spawn(name, (stopping) =>
      persist(this.runtime, { name, signal: stopping }, async () => {
        if (!this.slot.signal.aborted) await abortable(this.write(step), stopping);
      }),
    );
  }
}
