import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import {
  INITIAL_REBALANCE_DELAY_MS as DELAY_MS,
  MAX_ASSIGNMENTS_BYTES,
  MAX_MEMBERS,
  MAX_MEMBERS_BYTES,
  NEW_MEMBER_TIMEOUT_MS,
} from '#broker/groups/limits';
import { GroupDriver, offer, REBALANCE_MS, SESSION_MS } from './group-driver.ts';

const stable = (...members) => new GroupDriver().stabilize(...members);
const assigned = (reply) => reply.result?.assignment.toString();

describe('joining and syncing', () => {
  test('members that start together share the first rebalance, and only the leader sees them all', () => {
    const driver = new GroupDriver();
    const first = driver.join();
    driver.advance(DELAY_MS - 1);
    const second = driver.join();
    driver.advance(DELAY_MS - 1);
    expect(first).toEqual({});
    driver.advance(1);
    expect(first.result).toMatchObject({ generation: 1, leaderId: 'm1', protocolName: 'range' });
    expect(first.result.members.map(({ memberId }) => memberId)).toEqual(['m1', 'm2']);
    expect(second.result).toMatchObject({ memberId: 'm2', generation: 1, leaderId: 'm1', members: [] });
  });

  test('a stream of arrivals holds the first rebalance for no longer than the rebalance time-out', () => {
    const driver = new GroupDriver();
    const first = driver.join({ rebalanceTimeoutMs: 1000 });
    for (let count = 0; count < 10; count++) {
      driver.join({ rebalanceTimeoutMs: 1000 });
      driver.advance(100);
    }
    expect(first.result.members).toHaveLength(11);
  });

  test(`a second and a third member that join at once each get the leader's assignment`, () => {
    const driver = stable({});
    driver.join();
    driver.join();
    expect(driver.heartbeat('m1', 1)).toBe('REBALANCE_IN_PROGRESS');
    expect(driver.join({ memberId: 'm1' }).result.members).toHaveLength(3);
    const early = driver.sync('m2', 2);
    expect(early).toEqual({});
    const leader = driver.sync('m1', 2, { m2: 'b', m3: 'c', stranger: 'x' });
    expect([leader, early, driver.sync('m3', 2)].map(assigned)).toEqual(['', 'b', 'c']);
  });

  test('a member that arrives between join and sync sends the waiting syncs back to join', () => {
    const driver = stable({}, {});
    driver.join({ memberId: 'm1' });
    driver.join({ memberId: 'm2' });
    const waiting = driver.sync('m2', 2);
    driver.join();
    expect(waiting.code).toBe('REBALANCE_IN_PROGRESS');
    expect(driver.sync('m1', 2).code).toBe('REBALANCE_IN_PROGRESS');
  });

  test('a follower that lost its answer gets it again, while new metadata starts a cooperative second round', () => {
    const driver = stable({}, {});
    expect(driver.join({ memberId: 'm2' }).result.generation).toBe(1);
    expect(assigned(driver.sync('m2', 1))).toBe('for m2');
    driver.join({ memberId: 'm2', protocols: [{ name: 'range', metadata: Buffer.from('revoked') }] });
    const { result } = driver.join({ memberId: 'm1' });
    expect(result.generation).toBe(2);
    expect(result.members.map(({ metadata }) => metadata.toString())).toEqual(['range', 'revoked']);
  });

  test('a repeated join frees the one that it replaces', () => {
    const driver = stable({}, {});
    const abandoned = driver.join({ memberId: 'm1' });
    const repeated = driver.join({ memberId: 'm1' });
    driver.join({ memberId: 'm2' });
    expect([abandoned.code, repeated.result.generation]).toEqual(['REBALANCE_IN_PROGRESS', 2]);
  });

  test('the protocol is the most favoured of those that all support', () => {
    const driver = stable(
      { protocols: offer('rare', 'range', 'sticky') },
      { protocols: offer('rare', 'sticky', 'range') },
      { protocols: offer('sticky', 'range') },
    );
    expect(driver.group.describe().protocolName).toBe('sticky');
  });

  test.each([
    ['another protocol type', { protocolType: 'connect' }, 'INCONSISTENT_GROUP_PROTOCOL'],
    ['no protocol in common', { protocols: offer('sticky') }, 'INCONSISTENT_GROUP_PROTOCOL'],
    ['no protocols', { protocols: [] }, 'INCONSISTENT_GROUP_PROTOCOL'],
    ['an id that was never given', { memberId: 'stranger' }, 'UNKNOWN_MEMBER_ID'],
    ['an instance id that is not its own', { memberId: 'm1', instanceId: 'a' }, 'UNKNOWN_MEMBER_ID'],
  ])('a join with %s is refused and disturbs nobody', (_, fields, code) => {
    const driver = stable({});
    expect(driver.join(fields).code).toBe(code);
    expect(driver.heartbeat('m1', 1)).toBe('NONE');
  });

  test('syncs and heartbeats must name a member, its generation and its protocol', () => {
    const driver = stable({});
    expect(driver.heartbeat('m1', 2)).toBe('ILLEGAL_GENERATION');
    expect(driver.heartbeat('m9', 1)).toBe('UNKNOWN_MEMBER_ID');
    expect(driver.sync('m1', 0).code).toBe('ILLEGAL_GENERATION');
    expect(driver.sync('m1', 1, {}, { protocolName: 'sticky' }).code).toBe('INCONSISTENT_GROUP_PROTOCOL');
  });

  test('when the leader leaves another leads, and when the last leaves the group is stored as empty', () => {
    const driver = stable({}, {});
    expect(driver.leave('m1')).toBe('NONE');
    expect(driver.join({ memberId: 'm2' }).result.leaderId).toBe('m2');
    driver.leave('m2');
    expect(driver.stored.at(-1)).toMatchObject({ number: 3, protocolType: 'consumer', members: [] });
    expect(driver.leave('m2')).toBe('UNKNOWN_MEMBER_ID');
  });
});

describe('pending member ids', () => {
  test('a rebalance waits for an id that was handed out', () => {
    const driver = stable({});
    expect(driver.join({ admission: 'confirm-id' }).result).toEqual({ kind: 'member-id-required', memberId: 'm2' });
    expect(driver.heartbeat('m1', 1)).toBe('NONE');
    const leader = driver.join({ memberId: 'm1' });
    expect(leader).toEqual({});
    driver.join({ memberId: 'm2', admission: 'confirm-id' });
    expect(leader.result.members).toHaveLength(2);
  });

  test('an id that is left pending expires with its session', () => {
    const driver = stable({});
    driver.join({ admission: 'confirm-id' });
    const leader = driver.join({ memberId: 'm1' });
    driver.advance(SESSION_MS);
    expect(leader.result.members).toHaveLength(1);
    expect(driver.join({ memberId: 'm2' }).code).toBe('UNKNOWN_MEMBER_ID');
  });
});

describe('time-outs', () => {
  test('a silent member is removed when its session ends, and not before', () => {
    const driver = stable({}, {});
    driver.advanceWithHeartbeats(SESSION_MS - 1, ['m1', 1]);
    expect(driver.memberIds()).toEqual(['m1', 'm2']);
    driver.advance(1);
    expect(driver.memberIds()).toEqual(['m1']);
    expect(driver.heartbeat('m1', 1)).toBe('REBALANCE_IN_PROGRESS');
  });

  test.each([
    ['its rebalance time-out', REBALANCE_MS, REBALANCE_MS],
    ['its session time-out, if it has no other', -1, SESSION_MS],
  ])('a member that beats but does not join is waited for until %s', (_, rebalanceTimeoutMs, waitMs) => {
    const driver = stable({ rebalanceTimeoutMs }, { rebalanceTimeoutMs });
    const waiting = driver.join({ memberId: 'm1', rebalanceTimeoutMs });
    driver.advanceWithHeartbeats(waitMs - 1, ['m2', 1]);
    expect(waiting).toEqual({});
    driver.advance(1);
    expect(waiting.result.members).toHaveLength(1);
  });

  test('a leader that beats but never syncs is removed, which frees its followers', () => {
    const driver = new GroupDriver();
    driver.join();
    driver.join();
    driver.advance(DELAY_MS);
    const follower = driver.sync('m2', 1);
    driver.advanceWithHeartbeats(REBALANCE_MS, ['m1', 1]);
    expect([follower.code, driver.memberIds()]).toEqual(['REBALANCE_IN_PROGRESS', ['m2']]);
  });

  test('a new member does not wait for ever behind a very slow one', () => {
    const driver = stable({ rebalanceTimeoutMs: 2 ** 31 - 1 });
    const newcomer = driver.join();
    driver.advanceWithHeartbeats(NEW_MEMBER_TIMEOUT_MS, ['m1', 1]);
    expect(newcomer.code).toBe('UNKNOWN_MEMBER_ID');
  });
});

describe('static members', () => {
  const twoStatic = () => stable({ instanceId: 'a' }, { instanceId: 'b' });

  test('one that restarts gets its assignment with no rebalance, and its former self is fenced', () => {
    const driver = twoStatic();
    expect(driver.join({ instanceId: 'b' }).result).toMatchObject({ memberId: 'm3', generation: 1, leaderId: 'm1' });
    expect(assigned(driver.sync('m3', 1))).toBe('for m2');
    driver.restart();
    expect([driver.heartbeat('m1', 1, 'a'), driver.heartbeat('m3', 1, 'b')]).toEqual(['NONE', 'NONE']);
    expect(driver.heartbeat('m2', 1, 'b')).toBe('FENCED_INSTANCE_ID');
    expect(driver.commit('m2', 1, 'b')).toBe('FENCED_INSTANCE_ID');
    expect(driver.join({ memberId: 'm2', instanceId: 'b' }).code).toBe('FENCED_INSTANCE_ID');
  });

  test('a restarted leader is told to skip assigning, or else is not told that it leads', () => {
    const driver = twoStatic();
    expect(driver.join({ instanceId: 'a' }).result).toMatchObject({ leaderId: 'm3', skipAssignment: true });
    const { result } = driver.join({ instanceId: 'a', canSkipAssignment: false });
    expect(result).toMatchObject({ memberId: 'm4', leaderId: 'm3', skipAssignment: false, members: [] });
  });

  test('a twin fences the waiting join, and keeps its place if the coordinator restarts mid-rebalance', () => {
    const driver = twoStatic();
    const waiting = driver.join({ memberId: 'm1', instanceId: 'a' });
    driver.join({ instanceId: 'a' });
    expect(waiting.code).toBe('FENCED_INSTANCE_ID');
    driver.restart();
    expect([driver.heartbeat('m3', 1, 'a'), driver.heartbeat('m1', 1, 'a')]).toEqual(['NONE', 'FENCED_INSTANCE_ID']);
  });

  test('one that restarts with another favourite protocol starts a rebalance', () => {
    const driver = stable({ instanceId: 'a', protocols: offer('range', 'sticky') });
    const { result } = driver.join({ instanceId: 'a', protocols: offer('sticky', 'range') });
    expect(result).toMatchObject({ generation: 2, protocolName: 'sticky' });
  });

  test('one that misses a rebalance stays in the group, but does not lead it', () => {
    const driver = stable({ instanceId: 'a', sessionTimeoutMs: 10 * REBALANCE_MS });
    const newcomer = driver.join();
    driver.advance(REBALANCE_MS);
    expect(newcomer.result.leaderId).toBe('m2');
    expect(newcomer.result.members.map(({ instanceId }) => instanceId)).toEqual(['a', null]);
  });

  test('an administrator removes one by its instance id', () => {
    const driver = twoStatic();
    expect([driver.leave('m1', 'b'), driver.leave('', 'z')]).toEqual(['FENCED_INSTANCE_ID', 'UNKNOWN_MEMBER_ID']);
    expect([driver.leave('', 'b'), driver.memberIds()]).toEqual(['NONE', ['m1']]);
  });
});

describe('commits', () => {
  test('an outsider commits only to an empty group', () => {
    expect(new GroupDriver().commit('', -1)).toBe('NONE');
    expect(stable({}).commit('', -1)).toBe('UNKNOWN_MEMBER_ID');
  });

  test('a member commits while a rebalance gathers, but not between join and sync or from an old generation', () => {
    const driver = stable({});
    driver.join();
    expect(driver.commit('m1', 1)).toBe('NONE');
    driver.join({ memberId: 'm1' });
    expect([driver.commit('m1', 1), driver.commit('m1', 2)]).toEqual(['ILLEGAL_GENERATION', 'REBALANCE_IN_PROGRESS']);
  });
});

describe('limits', () => {
  test('pending ids count as members, and may still be used when the group is full', () => {
    const driver = new GroupDriver();
    for (let count = 0; count < MAX_MEMBERS; count++) driver.join({ admission: 'confirm-id' });
    expect(driver.join().code).toBe('GROUP_MAX_SIZE_REACHED');
    driver.join({ memberId: 'm1' });
    expect(driver.memberIds()).toEqual(['m1']);
  });

  test('oversized subscriptions and assignments are refused', () => {
    const driver = new GroupDriver();
    const protocols = [{ name: 'range', metadata: Buffer.alloc(MAX_MEMBERS_BYTES / 2) }];
    driver.join({ protocols });
    expect(driver.join({ protocols }).code).toBe('GROUP_MAX_SIZE_REACHED');
    driver.advance(DELAY_MS);
    expect(driver.sync('m1', 1, { m1: 'x'.repeat(MAX_ASSIGNMENTS_BYTES + 1) }).code).toBe('GROUP_MAX_SIZE_REACHED');
  });

  test('in a full slot a group rebalances but does not grow', () => {
    const driver = stable({});
    driver.spareBytes = 0;
    expect(driver.join().code).toBe('GROUP_MAX_SIZE_REACHED');
    driver.join({ memberId: 'm1' });
    expect(assigned(driver.sync('m1', 2, { m1: 'again' }))).toBe('again');
  });
});

test('whatever clients do, each request is answered once, a generation has one leader, and silence empties the group', () => {
  const step = fc.record({
    action: fc.constantFrom('arrive', 'arrive', 'rejoin', 'rejoin', 'sync', 'sync', 'heartbeat', 'leave', 'wait'),
    pick: fc.nat(7),
    instanceId: fc.constantFrom(null, null, 'a', 'b'),
    admission: fc.constantFrom('at-once', 'confirm-id'),
    protocols: fc.shuffledSubarray(['range', 'sticky'], { minLength: 1 }).map((names) => offer(...names)),
    rebalanceTimeoutMs: fc.constantFrom(-1, 0, 500, REBALANCE_MS),
    waitMs: fc.constantFrom(100, DELAY_MS, DELAY_MS, SESSION_MS / 2, REBALANCE_MS),
  });
  const property = fc.property(fc.array(step, { minLength: 20, maxLength: 80 }), (steps) => {
    const driver = new GroupDriver();
    const joins = [];
    const results = () => joins.map(({ result }) => result).filter((result) => result?.kind === 'joined');
    for (const { action, pick, waitMs, ...fields } of steps) {
      const known = joins.flatMap(({ result }) => result?.memberId ?? []);
      const memberId = known.at(-1 - (pick % known.length)) ?? 'stranger';
      const generation = Math.max(0, ...results().map((result) => result.generation));
      if (action === 'arrive') joins.push(driver.join(fields));
      else if (action === 'rejoin') joins.push(driver.join({ ...fields, memberId, instanceId: null }));
      else if (action === 'sync') driver.sync(memberId, generation, { [memberId]: 'work' });
      else if (action === 'heartbeat') driver.heartbeat(memberId, generation);
      else if (action === 'leave') driver.leave(memberId);
      else driver.advance(waitMs);
    }
    driver.advance(NEW_MEMBER_TIMEOUT_MS * 2);
    expect([driver.unanswered.size, driver.group.isDeserted, driver.group.sizeBytes]).toEqual([0, true, 0]);
    expect(driver.stored.at(-1)?.members ?? []).toEqual([]);
    const assigners = results().filter(({ members, skipAssignment }) => members.length > 0 && !skipAssignment);
    const leaders = new Set(assigners.map(({ generation, memberId }) => `${generation} ${memberId}`));
    expect(leaders.size).toBe(new Set(assigners.map(({ generation }) => generation)).size);
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});
