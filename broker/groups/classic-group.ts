/**
 * Kafka's classic group protocol, without I/O: requests and the time go in, `takeEffects` and `nextDeadlineMs` come out.
 * Eager and cooperative rebalancing differ only in what clients put in their metadata and assignments.
 *
 * - A method that throws has changed nothing but, at most, the caller's session.
 * - Every ticket that was accepted is answered exactly once, if `expire` is called at each deadline.
 * - All members share at least one protocol.
 * - `settled` is what a restart comes back to. A rebalance that has not reached its leader's sync is not in it.
 */
import { NO_BYTES } from '#protocol/api';
import { invalid, retriable, WeirError } from '#runtime/errors';
import { Effects } from './effects.ts';
import { INITIAL_REBALANCE_DELAY_MS, MAX_ASSIGNMENTS_BYTES, NEW_MEMBER_TIMEOUT_MS } from './limits.ts';
import { fencedInstance, metadataFor, Roster, sameProtocols, unknownMember, type Member } from './roster.ts';
import type {
  Generation,
  GroupDescription,
  GroupState,
  Joined,
  JoinRequest,
  MemberClaim,
  MemberIdentity,
  MemberRecord,
  Refusals,
  SyncRequest,
  SyncResult,
} from './types.ts';

/** The circumstances of a request that may have to wait. */
export interface Call {
  readonly ticket: number;
  readonly nowMs: number;
  /** How much the group may grow before its slot is full. */
  readonly spareBytes: number;
}

export interface JoinCall extends Call {
  readonly clientHost: string;
  /** The id for a client that comes without one. */
  readonly freshMemberId: string;
}

const BEFORE_FIRST_JOIN: Generation = { number: 0, protocolType: '', protocolName: '', leaderId: '', members: [] };

export function rebalancing(): WeirError {
  return retriable('REBALANCE_IN_PROGRESS', 'the group is rebalancing; join it again');
}

export function inconsistent(message: string): WeirError {
  return invalid('INCONSISTENT_GROUP_PROTOCOL', message);
}

export class ClassicGroup {
  state: GroupState;
  protocolType: string;
  private protocolName: string;
  private leaderId: string;
  private generation: number;
  private readonly roster = new Roster();
  private assignmentsBytes = 0;
  private effects = new Effects();
  /** When the members that have not joined, or after that not synced, are left behind. */
  private phaseEndsAtMs = Infinity;
  /** Set while the first rebalance of an empty group waits for more members. */
  private gathersUntilMs: number | undefined;

  /** Stored members have no session until `resume`. */
  constructor(public settled: Generation = BEFORE_FIRST_JOIN) {
    this.state = settled.members.length > 0 ? 'Stable' : 'Empty';
    this.protocolType = settled.protocolType;
    this.protocolName = settled.protocolName;
    this.leaderId = settled.leaderId;
    this.generation = settled.number;
    for (const record of settled.members) {
      this.roster.add({ record, expiresAtMs: Infinity, isNew: false, owesSync: false });
      this.assignmentsBytes += record.assignment.length;
    }
  }

  get sizeBytes(): number {
    return this.roster.sizeBytes + this.assignmentsBytes;
  }

  /** Whether nobody is in the group or about to be. */
  get isDeserted(): boolean {
    return this.state === 'Empty' && !this.roster.hasPending;
  }

  /** Gives every stored member a whole session to find its new coordinator. */
  resume(nowMs: number): void {
    for (const member of this.roster.members()) renewSession(member, nowMs);
    // It was a consumer group until a member left, whose partitions nobody has been given yet.
    if (this.state === 'Stable' && this.leaderId === '') this.prepareRebalance(nowMs);
  }

  /** The members as they are now, settled or not. */
  snapshot(): Generation {
    const { generation: number, protocolType, protocolName, leaderId } = this;
    return { number, protocolType, protocolName, leaderId, members: this.roster.members().map(({ record }) => record) };
  }

  /** A consumer group takes over: whoever waits here is sent to join that. */
  dismiss(): void {
    for (const member of this.roster.members()) this.effects.refuseWaiting(member, rebalancing());
  }

  takeEffects(): Effects {
    const { effects } = this;
    this.effects = new Effects();
    return effects;
  }

  /** When to call `expire`, or Infinity. Heartbeats and commits only ever move it later. */
  nextDeadlineMs(): number {
    return Math.min(this.roster.nextExpiryMs(), this.phaseEndsAtMs, this.gathersUntilMs ?? Infinity);
  }

  join(request: JoinRequest, call: JoinCall): void {
    this.checkProtocols(request);
    const hasId = request.memberId !== '';
    const isConfirming = request.instanceId === null && this.roster.isPending(request.memberId);
    const member = hasId && !isConfirming ? this.identify(request) : this.roster.find(request);
    const record: MemberRecord = {
      memberId: hasId ? request.memberId : call.freshMemberId,
      instanceId: member ? member.record.instanceId : request.instanceId,
      clientId: request.clientId,
      clientHost: call.clientHost,
      sessionTimeoutMs: request.sessionTimeoutMs,
      rebalanceTimeoutMs: request.rebalanceTimeoutMs < 0 ? request.sessionTimeoutMs : request.rebalanceTimeoutMs,
      protocols: request.protocols,
      assignment: member?.record.assignment ?? NO_BYTES,
    };
    this.roster.checkRoom(record, member, call.spareBytes);

    if (member && hasId) this.rejoin(member, record, call);
    else if (member) this.replaceStatic(member, record, { ...call, canSkipAssignment: request.canSkipAssignment });
    else if (!hasId && record.instanceId === null && request.admission === 'confirm-id') this.reserveId(record, call);
    else this.admit(record, request.protocolType, call);
    this.completeJoinIfReady(call.nowMs);
  }

  sync(request: SyncRequest, call: Call): void {
    const member = this.identifyInGeneration(request);
    const { protocolType, protocolName } = this;
    if (
      (request.protocolType ?? protocolType) !== protocolType ||
      (request.protocolName ?? protocolName) !== protocolName
    ) {
      throw inconsistent(`the group uses the ${protocolType} protocol ${protocolName}`);
    }
    if (this.state === 'PreparingRebalance') throw rebalancing();
    if (this.state === 'CompletingRebalance' && request.memberId === this.leaderId) this.assign(request, call);

    this.effects.answerSync(member, rebalancing());
    member.syncTicket = call.ticket;
    member.owesSync = false;
    if (this.state === 'Stable') this.answerSync(member, this.assignmentOf(member), call.nowMs);
  }

  heartbeat(claim: MemberClaim, nowMs: number): void {
    renewSession(this.identifyInGeneration(claim), nowMs);
    if (this.state === 'PreparingRebalance') throw rebalancing();
  }

  /** Throws unless `claim` may commit offsets. A member's commit counts as a heartbeat. */
  allowCommit(claim: MemberClaim, nowMs: number): void {
    if (claim.generation < 0 && this.state === 'Empty') return;
    const member = this.identifyInGeneration(claim);
    if (this.state === 'CompletingRebalance') throw rebalancing();
    renewSession(member, nowMs);
  }

  /** A transaction may commit during a rebalance: the next owner waits for its offsets (KIP-447). */
  allowTransactionalCommit(claim: MemberClaim): void {
    if (claim.generation >= 0 || this.state !== 'Empty') this.identifyInGeneration(claim);
  }

  /** An administrator removes a static member by its instance id alone. */
  leave(leavers: readonly MemberIdentity[], nowMs: number): Refusals {
    const refusals = leavers.map((leaver) => {
      if (this.roster.removePending(leaver.memberId)) return undefined;
      const member =
        leaver.memberId === '' ? (this.roster.find(leaver) ?? unknownMember()) : this.roster.identify(leaver);
      if (member instanceof WeirError) return member;
      this.evict(member, nowMs);
      return undefined;
    });
    this.completeJoinIfReady(nowMs);
    return refusals;
  }

  expire(nowMs: number): void {
    for (const member of this.roster.expire(nowMs)) this.evict(member, nowMs);
    if (this.state === 'PreparingRebalance') {
      if (nowMs >= Math.min(this.phaseEndsAtMs, this.gathersUntilMs ?? Infinity)) this.completeJoin(nowMs);
      else this.completeJoinIfReady(nowMs);
    } else if (nowMs >= this.phaseEndsAtMs) {
      this.phaseEndsAtMs = Infinity;
      for (const member of this.roster.members().filter(({ owesSync }) => owesSync)) this.evict(member, nowMs);
      this.completeJoinIfReady(nowMs);
    }
  }

  describe(): Pick<GroupDescription, 'protocolName' | 'members'> {
    const isStable = this.state === 'Stable';
    return {
      protocolName: isStable ? this.protocolName : '',
      members: this.roster.members().map(({ record }) => ({
        memberId: record.memberId,
        instanceId: record.instanceId,
        clientId: record.clientId,
        clientHost: record.clientHost,
        metadata: isStable ? this.metadataOf(record) : NO_BYTES,
        assignment: isStable ? record.assignment : NO_BYTES,
      })),
    };
  }

  /** What each member sent for its favourite protocol. */
  subscriptions(): Buffer[] {
    return this.roster.members().map(({ record }) => record.protocols[0]?.metadata ?? NO_BYTES);
  }

  private identify(identity: MemberIdentity): Member {
    const member = this.roster.identify(identity);
    if (member instanceof WeirError) throw member;
    return member;
  }

  private identifyInGeneration(claim: MemberClaim): Member {
    const member = this.identify(claim);
    if (claim.generation === this.generation) return member;
    throw invalid('ILLEGAL_GENERATION', `the group is at generation ${this.generation}, not ${claim.generation}`);
  }

  private checkProtocols({ protocolType, protocols }: JoinRequest): void {
    if (protocolType === '') throw inconsistent('a member needs a protocol type');
    if (this.roster.size > 0 && protocolType !== this.protocolType) {
      throw inconsistent(`the group's protocol type is ${this.protocolType}`);
    }
    if (!protocols.some(({ name }) => this.roster.allSupport(name))) {
      throw inconsistent('the member offers no protocol that all members support');
    }
  }

  private reserveId(record: MemberRecord, { ticket, nowMs }: Call): void {
    this.roster.addPending(record, nowMs + record.sessionTimeoutMs);
    this.effects.joins.push({ ticket, outcome: { kind: 'member-id-required', memberId: record.memberId } });
  }

  private admit(record: MemberRecord, protocolType: string, { ticket, nowMs }: Call): void {
    this.protocolType = protocolType;
    const expiresAtMs = nowMs + NEW_MEMBER_TIMEOUT_MS;
    this.roster.add({ record, expiresAtMs, joinTicket: ticket, isNew: true, owesSync: false });
    if (this.state === 'Empty' || this.gathersUntilMs !== undefined) {
      this.gathersUntilMs = nowMs + INITIAL_REBALANCE_DELAY_MS;
    }
    this.prepareRebalance(nowMs);
  }

  private rejoin(member: Member, record: MemberRecord, { ticket, nowMs }: Call): void {
    const hasChanged = !sameProtocols(member.record.protocols, record.protocols);
    this.effects.answerJoin(member, rebalancing());
    member.joinTicket = ticket;
    // A stable group's leader joins to ask for a new assignment. Anyone else with nothing new has lost an answer.
    const asksToAssign = this.state === 'Stable' && record.memberId === this.leaderId;
    if (this.state === 'PreparingRebalance' || hasChanged || asksToAssign) {
      this.roster.update(member, record);
      this.prepareRebalance(nowMs);
    } else {
      this.answerJoin(member, this.joined(member), nowMs);
    }
  }

  /** A static member has restarted, or its twin has started: the newcomer takes its place and its assignment. */
  private replaceStatic(member: Member, record: MemberRecord, call: Call & { canSkipAssignment: boolean }): void {
    const formerLeaderId = this.leaderId;
    if (member.record.memberId === formerLeaderId) this.leaderId = record.memberId;
    this.effects.refuseWaiting(member, fencedInstance());
    this.roster.update(member, record);
    member.joinTicket = call.ticket;

    if (this.state !== 'Stable' || this.roster.electProtocol() !== this.protocolName) {
      this.renameSettled(record);
      this.prepareRebalance(call.nowMs);
      return;
    }
    this.settle();
    const joined = this.joined(member);
    // A stable group ignores assignments. A leader that cannot be told so is kept from knowing that it leads.
    const outcome = call.canSkipAssignment
      ? { ...joined, skipAssignment: record.memberId === this.leaderId }
      : { ...joined, leaderId: formerLeaderId, members: [] };
    this.answerJoin(member, outcome, call.nowMs);
  }

  /** Stores a static member's new id mid-rebalance. Otherwise a restart would fence it in favour of its former self. */
  private renameSettled({ memberId, instanceId }: MemberIdentity): void {
    const { members, leaderId } = this.settled;
    const former = members.find((record) => record.instanceId === instanceId);
    if (!former) return;
    this.store({
      ...this.settled,
      leaderId: leaderId === former.memberId ? memberId : leaderId,
      members: members.map((record) => (record === former ? { ...record, memberId } : record)),
    });
  }

  private evict(member: Member, nowMs: number): void {
    this.effects.refuseWaiting(member, unknownMember());
    this.roster.remove(member);
    this.prepareRebalance(nowMs);
  }

  private prepareRebalance(nowMs: number): void {
    if (this.state === 'PreparingRebalance') return;
    this.state = 'PreparingRebalance';
    this.phaseEndsAtMs = nowMs + this.roster.longestRebalanceTimeoutMs();
    const reason = rebalancing();
    for (const member of this.roster.members()) this.answerSync(member, reason, nowMs);
  }

  private completeJoinIfReady(nowMs: number): void {
    if (this.state !== 'PreparingRebalance' || this.gathersUntilMs !== undefined || this.roster.hasPending) return;
    if (this.roster.members().every(hasJoined)) this.completeJoin(nowMs);
  }

  /** Starts the next generation. Static members that have not joined stay in it until their sessions end. */
  private completeJoin(nowMs: number): void {
    this.gathersUntilMs = undefined;
    for (const member of this.roster.members()) {
      if (!hasJoined(member) && member.record.instanceId === null) this.roster.remove(member);
    }
    const members = this.roster.members();
    if (members.length === 0) return this.becomeEmpty();

    const joiners = members.filter(hasJoined);
    const leader = joiners.find(({ record }) => record.memberId === this.leaderId) ?? joiners[0];
    // Only absent static members are left. Wait for one of them to come back, or for their sessions to end.
    if (!leader) {
      this.phaseEndsAtMs = nowMs + Math.max(this.roster.longestRebalanceTimeoutMs(), INITIAL_REBALANCE_DELAY_MS);
      return;
    }
    this.state = 'CompletingRebalance';
    this.generation++;
    this.leaderId = leader.record.memberId;
    this.protocolName = this.roster.electProtocol();
    this.phaseEndsAtMs = nowMs + this.roster.longestRebalanceTimeoutMs();
    for (const member of members) {
      member.owesSync = true;
      this.answerJoin(member, this.joined(member), nowMs);
    }
  }

  private becomeEmpty(): void {
    this.state = 'Empty';
    this.generation++;
    this.leaderId = '';
    this.protocolName = '';
    this.assignmentsBytes = 0;
    this.phaseEndsAtMs = Infinity;
    this.settle();
  }

  /** Takes the leader's assignments. A member that it left out gets an empty one. */
  private assign(request: SyncRequest, { nowMs, spareBytes }: Call): void {
    const sizeBytes = request.assignments.reduce((sum, { assignment }) => sum + assignment.length, 0);
    const allowedBytes = Math.min(MAX_ASSIGNMENTS_BYTES, this.assignmentsBytes + spareBytes);
    if (sizeBytes > allowedBytes) {
      throw invalid('GROUP_MAX_SIZE_REACHED', `the assignments take ${sizeBytes} bytes; ${allowedBytes} are allowed`);
    }
    const assignments = new Map(request.assignments.map(({ memberId, assignment }) => [memberId, assignment]));
    this.assignmentsBytes = sizeBytes;
    this.state = 'Stable';
    for (const member of this.roster.members()) {
      this.roster.update(member, { ...member.record, assignment: assignments.get(member.record.memberId) ?? NO_BYTES });
      this.answerSync(member, this.assignmentOf(member), nowMs);
    }
    this.settle();
  }

  private settle(): void {
    this.store(this.snapshot());
  }

  private store(generation: Generation): void {
    this.settled = generation;
    this.effects.generation = generation;
  }

  /** A session runs from the answer, since the member could send nothing while it waited. */
  private answerJoin(member: Member, outcome: Joined, nowMs: number): void {
    if (!hasJoined(member)) return;
    this.effects.answerJoin(member, outcome);
    member.isNew = false;
    renewSession(member, nowMs);
  }

  private answerSync(member: Member, outcome: SyncResult | WeirError, nowMs: number): void {
    if (member.syncTicket === undefined) return;
    this.effects.answerSync(member, outcome);
    renewSession(member, nowMs);
  }

  private joined({ record: { memberId } }: Member): Joined {
    const { generation, protocolType, protocolName, leaderId } = this;
    const members = (memberId === leaderId ? this.roster.members() : []).map(({ record }) => ({
      memberId: record.memberId,
      instanceId: record.instanceId,
      metadata: this.metadataOf(record),
    }));
    return {
      kind: 'joined',
      memberId,
      generation,
      protocolType,
      protocolName,
      leaderId,
      skipAssignment: false,
      members,
    };
  }

  private assignmentOf({ record }: Member): SyncResult {
    return { protocolType: this.protocolType, protocolName: this.protocolName, assignment: record.assignment };
  }

  private metadataOf(record: MemberRecord): Buffer {
    return metadataFor(record, this.protocolName) ?? NO_BYTES;
  }
}

function hasJoined(member: Member): boolean {
  return member.joinTicket !== undefined;
}

function renewSession(member: Member, nowMs: number): void {
  if (!member.isNew) member.expiresAtMs = nowMs + member.record.sessionTimeoutMs;
}
