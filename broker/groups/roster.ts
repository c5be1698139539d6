/**
 * Who is in a classic group. Pure.
 *
 * - An instance id names at most one member, and an id is a member's or pending, never both.
 * - `sizeBytes` is at least the stored size of the members, without their assignments.
 */
import { present } from '#runtime/assert';
import { invalid, type WeirError } from '#runtime/errors';
import { MAX_MEMBERS, MAX_MEMBERS_BYTES } from './limits.ts';
import type { MemberIdentity, MemberRecord, Protocol } from './types.ts';

const MEMBER_OVERHEAD_BYTES = 64;
const PROTOCOL_OVERHEAD_BYTES = 16;

export interface Member {
  record: MemberRecord;
  /** When its session ends, unless it is heard from. */
  expiresAtMs: number;
  /** The requests of this member that wait for an answer. */
  joinTicket?: number;
  syncTicket?: number;
  /** Its first join has not been answered. */
  isNew: boolean;
  /** It has been told of this generation and has not asked for its assignment. */
  owesSync: boolean;
}

export function unknownMember(): WeirError {
  return invalid('UNKNOWN_MEMBER_ID', 'the group has no such member');
}

export function fencedInstance(): WeirError {
  return invalid('FENCED_INSTANCE_ID', 'another member has joined with the same group instance id');
}

export function recordBytes({ memberId, instanceId, clientId, clientHost, protocols }: MemberRecord): number {
  let sizeBytes = MEMBER_OVERHEAD_BYTES + Buffer.byteLength(memberId + (instanceId ?? '') + clientId + clientHost);
  for (const { name, metadata } of protocols) {
    sizeBytes += PROTOCOL_OVERHEAD_BYTES + Buffer.byteLength(name) + metadata.length;
  }
  return sizeBytes;
}

export function metadataFor({ protocols }: MemberRecord, protocolName: string): Buffer | undefined {
  return protocols.find(({ name }) => name === protocolName)?.metadata;
}

export function sameProtocols(left: readonly Protocol[], right: readonly Protocol[]): boolean {
  return (
    left.length === right.length &&
    left.every(({ name, metadata }, index) => name === right[index]?.name && metadata.equals(right[index].metadata))
  );
}

export class Roster {
  private readonly byId = new Map<string, Member>();
  private readonly byInstance = new Map<string, Member>();
  /** Ids that were handed out and not yet used to join. */
  private readonly pending = new Map<string, { expiresAtMs: number; sizeBytes: number }>();
  private heldBytes = 0;

  get size(): number {
    return this.byId.size;
  }

  get sizeBytes(): number {
    return this.heldBytes;
  }

  get hasPending(): boolean {
    return this.pending.size > 0;
  }

  members(): Member[] {
    return [...this.byId.values()];
  }

  /** The member that holds the instance id, if there is one, and otherwise the member id. */
  find({ memberId, instanceId }: MemberIdentity): Member | undefined {
    return instanceId === null ? this.byId.get(memberId) : this.byInstance.get(instanceId);
  }

  /** The member that a request comes from, or the reason to refuse the request. */
  identify(identity: MemberIdentity): Member | WeirError {
    const member = this.find(identity);
    if (!member) return unknownMember();
    return member.record.memberId === identity.memberId ? member : fencedInstance();
  }

  /** Throws unless `record` fits, in place of the member or pending id that it succeeds. `spareBytes` is the slot's. */
  checkRoom(record: MemberRecord, succeeds: Member | undefined, spareBytes: number): void {
    const freedBytes = succeeds ? recordBytes(succeeds.record) : this.pending.get(record.memberId)?.sizeBytes;
    const growthBytes = recordBytes(record) - (freedBytes ?? 0);
    const refuse = (message: string): WeirError => invalid('GROUP_MAX_SIZE_REACHED', message);
    if (freedBytes === undefined && this.byId.size + this.pending.size >= MAX_MEMBERS) {
      throw refuse(`a group has at most ${MAX_MEMBERS} members`);
    }
    if (this.heldBytes + growthBytes > MAX_MEMBERS_BYTES) {
      throw refuse(`the subscriptions of a group take at most ${MAX_MEMBERS_BYTES} bytes`);
    }
    if (growthBytes > spareBytes) throw refuse('the coordinator slot is full; delete unused groups');
  }

  add(member: Member): void {
    const { record } = member;
    this.removePending(record.memberId);
    this.byId.set(record.memberId, member);
    if (record.instanceId !== null) this.byInstance.set(record.instanceId, member);
    this.heldBytes += recordBytes(record);
  }

  /** Gives a member new details, under a new member id if it is a static one that has restarted. */
  update(member: Member, record: MemberRecord): void {
    if (record.memberId !== member.record.memberId) {
      this.byId.delete(member.record.memberId);
      this.byId.set(record.memberId, member);
    }
    this.heldBytes += recordBytes(record) - recordBytes(member.record);
    member.record = record;
  }

  remove({ record }: Member): void {
    this.byId.delete(record.memberId);
    if (record.instanceId !== null) this.byInstance.delete(record.instanceId);
    this.heldBytes -= recordBytes(record);
  }

  isPending(memberId: string): boolean {
    return this.pending.has(memberId);
  }

  /** Holds the room that `record` will take. */
  addPending(record: MemberRecord, expiresAtMs: number): void {
    const sizeBytes = recordBytes(record);
    this.pending.set(record.memberId, { expiresAtMs, sizeBytes });
    this.heldBytes += sizeBytes;
  }

  removePending(memberId: string): boolean {
    this.heldBytes -= this.pending.get(memberId)?.sizeBytes ?? 0;
    return this.pending.delete(memberId);
  }

  /** Forgets the pending ids that are due, and returns the members that are. */
  expire(nowMs: number): Member[] {
    for (const [memberId, { expiresAtMs }] of this.pending) if (expiresAtMs <= nowMs) this.removePending(memberId);
    return this.members().filter((member) => expiryOf(member) <= nowMs);
  }

  nextExpiryMs(): number {
    let earliestMs = Infinity;
    for (const { expiresAtMs } of this.pending.values()) earliestMs = Math.min(earliestMs, expiresAtMs);
    for (const member of this.byId.values()) earliestMs = Math.min(earliestMs, expiryOf(member));
    return earliestMs;
  }

  longestRebalanceTimeoutMs(): number {
    return this.members().reduce((longestMs, { record }) => Math.max(longestMs, record.rebalanceTimeoutMs), 0);
  }

  allSupport(protocolName: string): boolean {
    for (const { record } of this.byId.values()) if (!metadataFor(record, protocolName)) return false;
    return true;
  }

  /** Each member votes for its favourite among the protocols that all support. A tie goes to the oldest voter. */
  electProtocol(): string {
    const members = this.members();
    const names = present(members[0], 'a voter').record.protocols.map(({ name }) => name);
    const common = new Set(names.filter((name) => this.allSupport(name)));
    const votes = new Map<string, number>();
    for (const { record } of members) {
      const favourite = record.protocols.find(({ name }) => common.has(name));
      const { name } = present(favourite, 'a common protocol');
      votes.set(name, (votes.get(name) ?? 0) + 1);
    }
    return [...votes].reduce((best, next) => (next[1] > best[1] ? next : best))[0];
  }
}

/** A member cannot send heartbeats while one of its requests waits, so only a new one expires then. */
function expiryOf(member: Member): number {
  const isWaiting = member.joinTicket !== undefined || member.syncTicket !== undefined;
  return isWaiting && !member.isNew ? Infinity : member.expiresAtMs;
}
