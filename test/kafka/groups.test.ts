/** Classic consumer groups. Several tests wait for a session to end, so all run side by side. */
import { describe, expect, test } from 'vitest';
import { describeGroup, MIN_SESSION_TIMEOUT_MS, protocols } from '../support/kafka-groups.ts';
import { retry } from '../support/kafka-requests.ts';
import { uniqueName } from '../support/kafka-target.ts';
import { newMember, wire } from './broker.ts';

const newLeader = async (settings?, versions?) => (await newMember(uniqueName(), settings, versions)).lead();

async function newPair(followerSettings?, followerVersions?) {
  const leader = await newLeader();
  return [leader, await leader.admit(await newMember(leader.groupId, followerSettings, followerVersions))];
}

function untilGroup(groupId, expected) {
  return retry(async () => expect(await describeGroup(wire, groupId)).toMatchObject(expected));
}

const idsOf = (members) => members.map(({ memberId }) => memberId).sort();

describe.concurrent('joining', () => {
  test('the first member is given an id, joins with it, leads, and gets what it assigned', async () => {
    const member = await newMember();
    expect(await member.requestJoin()).toMatchObject({
      error: 'MEMBER_ID_REQUIRED',
      memberId: expect.stringMatching(/^wire-/),
    });
    expect(await member.requestJoin()).toMatchObject({
      error: 'NONE',
      generationId: 1,
      protocolType: 'test',
      protocolName: 'first',
      leader: member.memberId,
      members: [{ memberId: member.memberId, groupInstanceId: null, metadata: Buffer.from('for first') }],
    });
    expect(await describeGroup(wire, member.groupId)).toMatchObject({ groupState: 'CompletingRebalance' });
    expect(await member.sync([[member, 'all']])).toMatchObject({
      protocolName: 'first',
      assignment: Buffer.from('all'),
    });
    expect(await member.heartbeat()).toBe('NONE');
  });

  test("a second and a third join at once, and each gets the leader's assignment, early or late", async () => {
    const leader = await newLeader();
    const [early, late] = [await newMember(leader.groupId), await newMember(leader.groupId)];
    const joins = [early.join(), late.join()];
    await untilGroup(leader.groupId, { groupState: 'PreparingRebalance', members: { length: 3 } });
    expect(await leader.heartbeat()).toBe('REBALANCE_IN_PROGRESS');

    const [led, ...followed] = await Promise.all([leader.join(), ...joins]);
    expect(idsOf(led.members)).toEqual(idsOf([leader, early, late]));
    for (const answer of followed)
      expect(answer).toMatchObject({ generationId: 2, leader: leader.memberId, members: [] });

    const waiting = early.sync();
    const own = await leader.sync([
      [early, 'early'],
      [late, 'late'],
    ]);
    const assignments = [own, await waiting, await late.sync()].map(({ assignment }) => String(assignment));
    expect(assignments).toEqual(['', 'early', 'late']);
  });

  test('the protocol is one that every member has', async () => {
    const leader = await newLeader({ protocols: protocols('first', 'shared') });
    await leader.admit(await newMember(leader.groupId, { protocols: protocols('other', 'shared') }));
    const memberMetadata = Buffer.from('for shared');
    expect(await describeGroup(wire, leader.groupId)).toMatchObject({
      protocolData: 'shared',
      members: [{ memberMetadata }, { memberMetadata }],
    });
  });

  test('a follower that joins again unchanged starts no rebalance; with new metadata, as a cooperative one does, it starts one', async () => {
    const [leader, follower] = await newPair();
    expect(await follower.join()).toMatchObject({ error: 'NONE', generationId: 2 });
    expect(await leader.heartbeat()).toBe('NONE');

    const metadata = Buffer.from('has given up a partition');
    const joining = follower.join({ protocols: [{ name: 'first', metadata }] });
    await leader.heartbeatUntil('REBALANCE_IN_PROGRESS');
    expect((await leader.join()).members).toContainEqual(
      expect.objectContaining({ memberId: follower.memberId, metadata }),
    );
    expect(await joining).toMatchObject({ generationId: 3 });
  });

  test('a new member sends back those that wait for their assignment', async () => {
    const [leader, follower] = await newPair();
    const joining = leader.join();
    await follower.heartbeatUntil('REBALANCE_IN_PROGRESS');
    await Promise.all([joining, follower.join()]);
    const syncing = follower.sync();
    const arriving = (await newMember(leader.groupId)).join();
    expect(await syncing).toMatchObject({ error: 'REBALANCE_IN_PROGRESS' });
    await Promise.all([leader.join(), follower.join()]);
    expect(await arriving).toMatchObject({ error: 'NONE', generationId: 4 });
  });

  test.for([
    ['an empty group id', { groupId: '' }, 'INVALID_GROUP_ID'],
    ['a session that is too short', { sessionTimeoutMs: MIN_SESSION_TIMEOUT_MS - 1 }, 'INVALID_SESSION_TIMEOUT'],
    ['a session that is too long', { sessionTimeoutMs: 1_800_001 }, 'INVALID_SESSION_TIMEOUT'],
    ['another protocol type', { protocolType: 'other' }, 'INCONSISTENT_GROUP_PROTOCOL'],
    ['no protocol in common', { protocols: protocols('other') }, 'INCONSISTENT_GROUP_PROTOCOL'],
    ['no protocol at all', { protocols: [] }, 'INCONSISTENT_GROUP_PROTOCOL'],
    ['an id that the group never gave', { memberId: 'made-up' }, 'UNKNOWN_MEMBER_ID'],
  ])('%s is refused, and disturbs nobody', async ([, fields, error]) => {
    const leader = await newLeader();
    expect(await (await newMember(leader.groupId)).join(fields)).toMatchObject({ error, generationId: -1 });
    expect(await leader.heartbeat()).toBe('NONE');
  });

  test('heartbeats and syncs are checked against the member, the generation and the protocol', async () => {
    const leader = await newLeader();
    for (const [fields, error] of [
      [{ memberId: 'made-up' }, 'UNKNOWN_MEMBER_ID'],
      [{ groupId: uniqueName() }, 'UNKNOWN_MEMBER_ID'],
      [{ generationId: 7 }, 'ILLEGAL_GENERATION'],
    ]) {
      expect([await leader.heartbeat(fields), (await leader.sync([], fields)).error]).toEqual([error, error]);
    }
    expect(await leader.sync([], { protocolName: 'other' })).toMatchObject({ error: 'INCONSISTENT_GROUP_PROTOCOL' });
  });
});

describe.concurrent('leaving', () => {
  test('when the leader leaves another leads, and when the last leaves the group is empty', async () => {
    const [leader, follower] = await newPair();
    expect(await leader.leave()).toBe('NONE');
    expect(await leader.leave()).toBe('UNKNOWN_MEMBER_ID');
    expect(await follower.heartbeat()).toBe('REBALANCE_IN_PROGRESS');
    await follower.lead();
    await follower.leave();
    expect(await describeGroup(wire, leader.groupId)).toMatchObject({
      groupState: 'Empty',
      protocolType: 'test',
      members: [],
    });
  });

  test('a silent member is dropped when its session ends', async () => {
    const [leader, follower] = await newPair({ sessionTimeoutMs: MIN_SESSION_TIMEOUT_MS });
    await leader.heartbeatUntil('REBALANCE_IN_PROGRESS');
    expect(idsOf((await leader.join()).members)).toEqual([leader.memberId]);
    expect(await follower.heartbeat()).toBe('UNKNOWN_MEMBER_ID');
  });

  test('a member that does not join again within the rebalance time-out is dropped', async () => {
    const impatient = { rebalanceTimeoutMs: 5000 };
    const absent = await newLeader(impatient);
    const other = await newMember(absent.groupId, impatient);
    expect(await other.join()).toMatchObject({ leader: other.memberId, members: [{ memberId: other.memberId }] });
    expect(await absent.heartbeat()).toBe('UNKNOWN_MEMBER_ID');
  });

  test('a member id that is never used expires, and stops holding up the rebalance', async () => {
    const leader = await newLeader();
    const pending = await newMember(leader.groupId, { sessionTimeoutMs: MIN_SESSION_TIMEOUT_MS });
    expect(await pending.requestJoin()).toMatchObject({ error: 'MEMBER_ID_REQUIRED' });
    const startMs = performance.now();
    expect(await leader.join()).toMatchObject({ generationId: 2, members: [{ memberId: leader.memberId }] });
    expect(performance.now() - startMs).toBeLessThan(60_000);
    expect(await pending.requestJoin()).toMatchObject({ error: 'UNKNOWN_MEMBER_ID' });
  });

  test("JoinGroup v0's one time-out also bounds the rebalance", async () => {
    const [settings, versions] = [{ sessionTimeoutMs: MIN_SESSION_TIMEOUT_MS }, { JoinGroup: 0 }];
    const stubborn = await newLeader(settings, versions);
    const startMs = performance.now();
    const joining = (await newMember(stubborn.groupId, settings, versions)).join();
    // Its heartbeats keep its session alive, so only the rebalance time-out can end it.
    await stubborn.heartbeatUntil('UNKNOWN_MEMBER_ID');
    expect(performance.now() - startMs).toBeGreaterThan(MIN_SESSION_TIMEOUT_MS - 100);
    expect(await joining).toMatchObject({ error: 'NONE', members: { length: 1 } });
  });
});

describe.concurrent('static members', () => {
  const instance = { groupInstanceId: 'pod-1' };

  test('one that restarts gets its assignment back without a rebalance, and its twin is fenced', async () => {
    const [leader, old] = await newPair(instance);
    const restarted = await newMember(leader.groupId, instance);
    expect(await restarted.requestJoin()).toMatchObject({ error: 'NONE', generationId: 2, leader: leader.memberId });
    expect(await restarted.sync()).toMatchObject({ assignment: Buffer.from('follower') });
    expect(await leader.heartbeat()).toBe('NONE');

    const answers = [await old.heartbeat(), (await old.sync()).error, (await old.join()).error, await old.leave()];
    expect(answers).toEqual(Array(4).fill('FENCED_INSTANCE_ID'));
    expect(await restarted.heartbeat()).toBe('NONE');
  });

  test('a leader that restarts is told not to assign', async () => {
    const { groupId } = await newLeader(instance);
    const restarted = await newMember(groupId, instance);
    expect(await restarted.join()).toMatchObject({
      generationId: 1,
      leader: restarted.memberId,
      skipAssignment: true,
      members: [instance],
    });
    expect(await restarted.sync()).toMatchObject({ assignment: Buffer.from('all') });
  });

  test('a leader that restarts with a version that cannot be told so is not named leader', async () => {
    const old = await newLeader(instance);
    const restarted = await newMember(old.groupId, instance, { JoinGroup: 8 });
    expect(await restarted.join()).toMatchObject({ generationId: 1, leader: old.memberId, members: [] });
  });

  test('an operator removes one by its instance id', async () => {
    const [leader] = await newPair(instance);
    const members = [instance, { groupInstanceId: 'absent' }];
    expect(await wire.call('LeaveGroup', { groupId: leader.groupId, members })).toMatchObject({
      error: 'NONE',
      members: [{ ...instance, error: 'NONE' }, { error: 'UNKNOWN_MEMBER_ID' }],
    });
    expect(await leader.heartbeat()).toBe('REBALANCE_IN_PROGRESS');
  });
});

describe.concurrent('administering', () => {
  const deleteGroup = async (groupId) => (await wire.call('DeleteGroups', { groupsNames: [groupId] })).results[0].error;

  test('DescribeGroups shows each member', async () => {
    const { groupId, memberId } = await newLeader();
    expect(await describeGroup(wire, groupId)).toMatchObject({
      error: 'NONE',
      groupState: 'Stable',
      protocolType: 'test',
      protocolData: 'first',
      members: [{ memberId, clientId: 'wire', clientHost: '/127.0.0.1', memberAssignment: Buffer.from('all') }],
    });
  });

  test('an unknown group is Dead, and from version 6 not found', async () => {
    expect(await describeGroup(wire, uniqueName(), 5)).toMatchObject({
      error: 'NONE',
      groupState: 'Dead',
      members: [],
    });
    expect(await describeGroup(wire, uniqueName(), 6)).toMatchObject({ error: 'GROUP_ID_NOT_FOUND' });
  });

  test('ListGroups filters by state and by type, in any case', async () => {
    const { groupId } = await newLeader();
    const listed = async (filters) =>
      (await wire.call('ListGroups', filters)).groups.filter((group) => group.groupId === groupId);
    expect(await listed({})).toEqual([{ groupId, protocolType: 'test', groupState: 'Stable', groupType: 'classic' }]);
    expect(await listed({ statesFilter: ['STABLE'], typesFilter: ['Classic'] })).toHaveLength(1);
    expect(await listed({ statesFilter: ['Empty'] })).toEqual([]);
    expect(await listed({ typesFilter: ['share'] })).toEqual([]);
  });

  test('DeleteGroups takes only an empty group', async () => {
    const leader = await newLeader();
    expect(await deleteGroup(leader.groupId)).toBe('NON_EMPTY_GROUP');
    await leader.leave();
    expect(await deleteGroup(leader.groupId)).toBe('NONE');
    expect(await deleteGroup(leader.groupId)).toBe('GROUP_ID_NOT_FOUND');
  });
});
