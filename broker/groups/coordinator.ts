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
import { invalid, WeirError } from '#runtime/errors';
import type { Runtime } from '#runtime/runtime';
import { persist, type Tasks } from '#runtime/tasks';
import { abortable, deferred, type Deferred } from '#runtime/waiting';
import type { Call, JoinCall } from './classic-group.ts';
import type { Answer } from './effects.ts';
import { decodeEntry, encodeEntry, type GroupEntry } from './entries.ts';
import { emptyGroup, GroupTable, offsetDeletions, type Group } from './group-table.ts';
import type { OffsetKey, StoredOffset } from './offsets.ts';
import { unknownMember } from './roster.ts';
import { CONSUMER_PROTOCOL, subscribedTopics } from './subscription.ts';
import type {
  GroupDescription,
  GroupSummary,
  JoinRequest,
  JoinResult,
  MemberClaim,
  MemberIdentity,
  Refusals,
  SyncRequest,
  SyncResult,
} from './types.ts';

/** Requests that wait for a group's answer, by ticket. */
class Parked<Result> {
  private readonly waiting = new Map<number, Deferred<Result>>();

  park(ticket: number): Promise<Result> {
    const answer = deferred<Result>();
    this.waiting.set(ticket, answer);
    return answer.promise;
  }

  answer(answers: readonly Answer<Result>[]): void {
    for (const { ticket, outcome } of answers) {
      if (outcome instanceof WeirError) this.waiting.get(ticket)?.reject(outcome);
      else this.waiting.get(ticket)?.resolve(outcome);
      this.waiting.delete(ticket);
    }
  }

  refuseAll(reason: unknown): void {
    for (const answer of this.waiting.values()) answer.reject(reason);
    this.waiting.clear();
  }
}

function notFound(groupId: string): WeirError {
  return invalid('GROUP_ID_NOT_FOUND', `there is no group ${JSON.stringify(groupId)}`);
}

function hasMembers(groupId: string): WeirError {
  return invalid('NON_EMPTY_GROUP', `the group ${JSON.stringify(groupId)} has members`);
}

function summaryOf({ id, classic }: Group): GroupSummary {
  return { groupId: id, type: 'classic', state: classic.state, protocolType: classic.protocolType };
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
      this.setTimer(group);
    }
  }

  join(groupId: string, request: JoinRequest, origin: Omit<JoinCall, keyof Call>): Promise<JoinResult> {
    return this.write(() => {
      const group = request.memberId === '' ? this.existingOrNew(groupId) : this.groupOfMember(groupId);
      const call = this.callTo(group);
      group.classic.join(request, { ...call, ...origin });
      return this.awaitAnswer(group, this.joins, call);
    });
  }

  sync(groupId: string, request: SyncRequest): Promise<SyncResult> {
    return this.write(() => {
      const group = this.groupOfMember(groupId);
      const call = this.callTo(group);
      group.classic.sync(request, call);
      return this.awaitAnswer(group, this.syncs, call);
    });
  }

  /** An accepted heartbeat stores and shows nothing, so it does not wait: a slow journal must not end sessions. */
  async heartbeat(groupId: string, claim: MemberClaim): Promise<void> {
    this.slot.signal.throwIfAborted();
    try {
      this.groupOfMember(groupId).classic.heartbeat(claim, this.runtime.clock.monotonicMs());
    } catch (refusal) {
      await this.slot.read(() => Promise.reject(refusal));
    }
  }

  leave(groupId: string, leavers: readonly MemberIdentity[]): Promise<Refusals> {
    return this.write(() => {
      const group = this.table.get(groupId);
      if (!group) return leavers.map(unknownMember);
      const refusals = group.classic.leave(leavers, this.runtime.clock.monotonicMs());
      this.carryOut(group);
      return refusals;
    });
  }

  /** Stores all of `offsets` or none. */
  commit(groupId: string, claim: MemberClaim, offsets: readonly StoredOffset[]): Promise<void> {
    return this.write(() => {
      const { clock } = this.runtime;
      const group = claim.generation < 0 ? this.existingOrNew(groupId) : this.existing(groupId);
      group.classic.allowCommit(claim, clock.monotonicMs());
      if (offsets.length === 0) return;
      this.checkRoom(group, offsets);
      this.storeOffsets(groupId, offsets);
    });
  }

  /** Throws unless a transaction may hold these offsets. A producer that names no member is not checked against any. */
  checkTransactionalCommit(groupId: string, claim: MemberClaim, offsets: readonly StoredOffset[]): void {
    const group = claim.generation < 0 ? this.existingOrNew(groupId) : this.existing(groupId);
    const namesMember = claim.generation >= 0 || claim.memberId !== '' || claim.instanceId !== null;
    if (namesMember) group.classic.allowTransactionalCommit(claim);
    this.checkRoom(group, offsets);
  }

  /** Stores the offsets of a transaction that has committed. Only inside `Slot.write`. */
  storeOffsets(groupId: string, offsets: readonly StoredOffset[]): void {
    this.record([{ kind: 'offsets', groupId, activeAtMs: this.runtime.clock.nowMs(), offsets }]);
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
      const { classic, offsets } = this.existing(groupId);
      if (classic.state !== 'Empty' && classic.protocolType !== CONSUMER_PROTOCOL) throw hasMembers(groupId);
      const inUse = subscribedTopics(classic.subscriptions()) ?? new Set(keys.map(({ topic }) => topic));
      const stored = new Set(keys.flatMap((key) => (inUse.has(key.topic) ? [] : (offsets.get(key) ?? []))));
      this.record(offsetDeletions(groupId, [...stored]));
      return inUse;
    });
  }

  delete(groupId: string): Promise<void> {
    return this.write(() => {
      const group = this.existing(groupId);
      if (group.classic.state !== 'Empty') throw hasMembers(groupId);
      this.clearTimer(group);
      this.record([{ kind: 'group-deleted', groupId }]);
    });
  }

  describe(groupId: string): Promise<GroupDescription> {
    return this.slot.read(() => {
      const group = this.existing(groupId);
      return { ...summaryOf(group), ...group.classic.describe() };
    });
  }

  list(): Promise<GroupSummary[]> {
    return this.slot.read(() => this.table.all().map(summaryOf));
  }

  /** Removes what has outlived its retention or its topic, with a write for each group, which keeps writes small. */
  async sweep(topicExists: (topicId: string) => boolean): Promise<void> {
    const due = (groupId: string): GroupEntry[] => this.table.sweep(groupId, this.runtime.clock.nowMs(), topicExists);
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

  private checkRoom(group: Group, offsets: readonly StoredOffset[]): void {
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

  private callTo(group: Group): Call {
    const nowMs = this.runtime.clock.monotonicMs();
    return { ticket: ++this.lastTicket, nowMs, spareBytes: this.table.spareBytes(group) };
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
    this.table.recount(group);
    if (generation) {
      group.activeAtMs = this.runtime.clock.nowMs();
      const { id: groupId, activeAtMs } = group;
      this.slot.append(this, encodeEntry({ kind: 'generation', groupId, activeAtMs, generation }));
    }
    this.joins.answer(joins);
    this.syncs.answer(syncs);
    this.setTimer(group);
  }

  private setTimer(group: Group): void {
    const { clock } = this.runtime;
    this.clearTimer(group);
    const deadlineMs = group.classic.nextDeadlineMs();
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
      group.classic.expire(this.runtime.clock.monotonicMs());
      this.carryOut(group);
    };
    this.tasks.spawn(name, (stopping) =>
      persist(this.runtime, { name, signal: stopping }, async () => {
        if (!this.slot.signal.aborted) await abortable(this.write(step), stopping);
      }),
    );
  }
}
