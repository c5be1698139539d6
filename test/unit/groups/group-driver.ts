import { expect } from 'vitest';
import { ClassicGroup } from '#broker/groups/classic-group';
import { INITIAL_REBALANCE_DELAY_MS } from '#broker/groups/limits';
import { WeirError } from '#runtime/errors';

export const SESSION_MS = 10_000;
export const REBALANCE_MS = 60_000;

export const offer = (...names: string[]) => names.map((name) => ({ name, metadata: Buffer.from(name) }));

export function joinRequest(fields = {}) {
  return {
    memberId: '',
    instanceId: null,
    clientId: 'client',
    sessionTimeoutMs: SESSION_MS,
    rebalanceTimeoutMs: REBALANCE_MS,
    protocolType: 'consumer',
    protocols: offer('range'),
    admission: 'at-once',
    canSkipAssignment: true,
    ...fields,
  };
}

/** A request in flight: `result` or `code` appears once it is answered. */
interface Reply {
  result?;
  code?: string;
}

/** Drives a ClassicGroup by hand, keeping its time. Members are named m1, m2… in the order in which ids are made. */
export class GroupDriver {
  nowMs = 0;
  spareBytes = Infinity;
  readonly stored = [];
  readonly unanswered = new Map<number, Reply>();
  private tickets = 0;
  private ids = 0;

  constructor(public group = new ClassicGroup()) {}

  join(fields = {}): Reply {
    const request = joinRequest(fields);
    const freshMemberId = request.memberId === '' ? `m${++this.ids}` : 'unused';
    return this.ask((call) => this.group.join(request, { ...call, freshMemberId, clientHost: 'host' }));
  }

  sync(memberId: string, generation: number, assignments = {}, fields = {}): Reply {
    const request = {
      ...{ memberId, generation, instanceId: null, protocolType: null, protocolName: null, ...fields },
      assignments: Object.entries(assignments).map(([id, text]) => ({ memberId: id, assignment: Buffer.from(text) })),
    };
    return this.ask((call) => this.group.sync(request, call));
  }

  heartbeat(memberId: string, generation: number, instanceId = null) {
    return codeOf(() => this.group.heartbeat({ memberId, generation, instanceId }, this.nowMs));
  }

  commit(memberId: string, generation: number, instanceId = null) {
    return codeOf(() => this.group.allowCommit({ memberId, generation, instanceId }, this.nowMs));
  }

  leave(memberId: string, instanceId = null) {
    const [refusal] = this.group.leave([{ memberId, instanceId }], this.nowMs);
    this.collect();
    return refusal?.code ?? 'NONE';
  }

  advance(durationMs: number) {
    const endMs = this.nowMs + durationMs;
    for (let deadlineMs; (deadlineMs = this.group.nextDeadlineMs()) <= endMs;) {
      this.nowMs = Math.max(this.nowMs, deadlineMs);
      this.group.expire(this.nowMs);
      this.collect();
    }
    this.nowMs = endMs;
  }

  /** Lets time pass while `members`, as arguments of `heartbeat`, keep their sessions. */
  advanceWithHeartbeats(durationMs: number, ...members) {
    for (let leftMs = durationMs; leftMs > 0; leftMs -= 1000) {
      for (const member of members) this.heartbeat(...member);
      this.advance(Math.min(1000, leftMs));
    }
  }

  /** Brings an empty group to generation 1. The first member leads, and `mN` is assigned the text `for mN`. */
  stabilize(...members) {
    const joins = members.map((fields) => this.join(fields));
    this.advance(INITIAL_REBALANCE_DELAY_MS);
    const ids = joins.map(({ result }) => result.memberId);
    for (const id of ids) this.sync(id, 1, Object.fromEntries(ids.map((each) => [each, `for ${each}`])));
    expect(this.group.state).toBe('Stable');
    return this;
  }

  /** Forgets all but what was last given out for the journal. */
  restart() {
    this.unanswered.clear();
    this.group = new ClassicGroup(this.stored.at(-1));
    this.group.resume(this.nowMs);
  }

  memberIds() {
    return this.group.describe().members.map(({ memberId }) => memberId);
  }

  private ask(send): Reply {
    const reply: Reply = {};
    const ticket = ++this.tickets;
    const code = codeOf(() => send({ ticket, nowMs: this.nowMs, spareBytes: this.spareBytes }));
    if (code === 'NONE') this.unanswered.set(ticket, reply);
    else reply.code = code;
    this.collect();
    return reply;
  }

  private collect() {
    const { joins, syncs, generation } = this.group.takeEffects();
    if (generation) this.stored.push(generation);
    for (const { ticket, outcome } of [...joins, ...syncs]) {
      const reply = this.unanswered.get(ticket);
      if (!this.unanswered.delete(ticket)) throw new Error(`ticket ${ticket} was not waiting for an answer`);
      Object.assign(reply, outcome instanceof WeirError ? { code: outcome.code } : { result: outcome });
    }
  }
}

function codeOf(action: () => void) {
  try {
    action();
    return 'NONE';
  } catch (error) {
    if (!(error instanceof WeirError) || error.kind === 'bug') throw error;
    return error.code;
  }
}
