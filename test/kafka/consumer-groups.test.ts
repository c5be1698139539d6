/** KIP-848: groups whose coordinator assigns the partitions. */
import { describe, expect, test } from 'vitest';
import { readAssignment, writeAssignment } from '#broker/groups/subscription';
import { consumerProtocolSubscription } from '#protocol/generated/consumer-protocol';
import { Writer } from '#protocol/writer';
import {
  configureGroup,
  describeConsumers,
  EpochMember,
  GROUP_RESOURCE,
  groupConfigs,
} from '../support/epoch-member.ts';
import { commit, describeGroup, fetchOffset, fetchOffsets } from '../support/kafka-groups.ts';
import { createTopic, deleteTopic, eventually, retry, TIMEOUT_MS } from '../support/kafka-requests.ts';
import { uniqueName } from '../support/kafka-target.ts';
import { MISSING_TOPIC, newMember, weirOnly, wire } from './broker.ts';

const topic = await createTopic(wire, { partitions: 4 });
const memberOf = (groupId = uniqueName(), settings = {}) =>
  new EpochMember(wire, groupId, { subscribedTopicNames: [topic.name], ...settings });
const errorOf = async (answer) => (await answer).error;

/** Heartbeats in turn until each has its count. */
function settle(...pairs) {
  return retry(async () => {
    for (const [member] of pairs) await (member.memberEpoch === 0 ? member.join() : member.heartbeat());
    expect(pairs.map(([member]) => member.count)).toEqual(pairs.map(([, count]) => count));
  });
}

describe('rebalancing', () => {
  test('a partition reaches a new member only after the old one has given it up', async () => {
    const first = await memberOf().holding(4);
    const [all, epoch] = [first.assignment, first.memberEpoch];
    const second = await memberOf(first.groupId).holding(0);
    await retry(async () => {
      await first.heartbeat({ topicPartitions: all });
      expect(first.count).toBe(2);
    });
    await first.heartbeat({ topicPartitions: all });
    await second.heartbeat();
    expect([first.memberEpoch, second.count]).toEqual([epoch, 0]);
    expect(await describeConsumers(wire, first.groupId)).toMatchObject({ groupState: 'Reconciling' });

    await settle([first, 2], [second, 2]);
    expect([...first.partitionsOf(topic), ...second.partitionsOf(topic)].sort()).toEqual([0, 1, 2, 3]);
    expect(first.memberEpoch).toBe(second.memberEpoch);
    expect(await first.heartbeat()).toMatchObject({ assignment: null, heartbeatIntervalMs: 5000 });

    expect(await first.heartbeat({ memberEpoch: -1 })).toMatchObject({ error: 'NONE', memberEpoch: -1 });
    await second.holding(4);
  });

  test('a member that keeps revoked partitions past its rebalance time-out is removed', async () => {
    const first = await memberOf(undefined, { rebalanceTimeoutMs: 300 }).holding(4);
    const all = first.assignment;
    const second = await memberOf(first.groupId).holding(0);
    await eventually(() => errorOf(first.heartbeat({ topicPartitions: all }))).toBe('UNKNOWN_MEMBER_ID');
    await second.holding(4);
  });

  test('the epoch before the present one is good after a lost answer; any other is fenced until a new join', async () => {
    const first = await memberOf().holding(4);
    const before = first.memberEpoch;
    await settle([first, 2], [memberOf(first.groupId), 2]);
    const now = first.memberEpoch;
    expect(await first.heartbeat({ memberEpoch: before })).toMatchObject({ error: 'NONE', memberEpoch: now });
    expect(await errorOf(first.heartbeat({ memberEpoch: now + 1 }))).toBe('FENCED_MEMBER_EPOCH');
    expect(await first.join()).toMatchObject({ error: 'NONE', assignment: { topicPartitions: first.assignment } });
  });

  test('the range assignor gives a member the same numbers of each topic', async () => {
    const twin = await createTopic(wire, { partitions: 4 });
    const settings = { serverAssignor: 'range', subscribedTopicNames: [topic.name, twin.name] };
    const first = memberOf(undefined, settings);
    await settle([first, 4], [memberOf(first.groupId, settings), 4]);
    expect(first.partitionsOf(twin)).toEqual(first.partitionsOf(topic));
    expect(await describeConsumers(wire, first.groupId)).toMatchObject({ assignorName: 'range' });
  });

  test('a pattern matches whole names, and follows topics that are made, grown and deleted', async () => {
    const prefix = uniqueName();
    const first = await createTopic(wire, { name: `${prefix}-1` });
    await createTopic(wire, { name: `${prefix}-1x` });
    const member = await memberOf(undefined, {
      subscribedTopicNames: [],
      subscribedTopicRegex: `${prefix}-\\d`,
    }).holding(1);
    const second = await createTopic(wire, { name: `${prefix}-2`, partitions: 2 });
    await member.holding(3);
    await wire.call('CreatePartitions', {
      topics: [{ ...second, count: 4, assignments: null }],
      timeoutMs: TIMEOUT_MS,
    });
    await member.holding(5);
    await deleteTopic(wire, { name: first.name });
    await member.holding(4);
  });

  test('a static member keeps its partitions for its successor, and has no twin', async () => {
    const first = memberOf(undefined, { instanceId: 'a' });
    const other = memberOf(first.groupId);
    await settle([first, 2], [other, 2]);
    const successor = memberOf(first.groupId, { instanceId: 'a' });
    expect(await errorOf(successor.join())).toBe('UNRELEASED_INSTANCE_ID');
    expect(await first.heartbeat({ memberEpoch: -2 })).toMatchObject({ error: 'NONE', memberEpoch: -2 });
    expect(await successor.join()).toMatchObject({ error: 'NONE', memberEpoch: other.memberEpoch });
    expect(successor.partitionsOf(topic)).toEqual(first.partitionsOf(topic));
    expect(await other.heartbeat()).toMatchObject({ assignment: null, memberEpoch: successor.memberEpoch });
    expect(await errorOf(first.heartbeat({ memberEpoch: other.memberEpoch }))).toBe('FENCED_INSTANCE_ID');

    const removal = { groupId: first.groupId, members: [{ memberId: '', groupInstanceId: 'a' }] };
    expect(await wire.call('LeaveGroup', removal)).toMatchObject({ members: [{ error: 'NONE' }] });
    await other.holding(4);
  });

  test.each([
    [{ memberId: '' }, 'INVALID_REQUEST'],
    [{ groupId: '' }, 'INVALID_REQUEST'],
    [{ rebalanceTimeoutMs: -1 }, 'INVALID_REQUEST'],
    [{ subscribedTopicNames: null }, 'INVALID_REQUEST'],
    [{ topicPartitions: null }, 'INVALID_REQUEST'],
    [{ memberEpoch: -2 }, 'INVALID_REQUEST'],
    [{ memberEpoch: 3 }, 'GROUP_ID_NOT_FOUND'],
    [{ serverAssignor: 'sticky' }, 'UNSUPPORTED_ASSIGNOR'],
    [{ subscribedTopicRegex: '(a' }, 'INVALID_REGULAR_EXPRESSION'],
    [{ subscribedTopicRegex: '(a)\\1' }, 'INVALID_REGULAR_EXPRESSION'],
  ])('a join with %j is refused', async (fields, error) => {
    expect(await errorOf(memberOf().join(fields))).toBe(error);
  });

  weirOnly(
    'a pattern that would take a backtracking engine for ever is quick; an enormous one is refused',
    async () => {
      await createTopic(wire, { name: `${'a'.repeat(200)}-${uniqueName()}` });
      await memberOf(undefined, { subscribedTopicRegex: '(a+)+b' }).holding(4);
      const subscribedTopicRegex = `(${'abc'.repeat(1000)}){1000}`;
      expect(await errorOf(memberOf().join({ subscribedTopicRegex }))).toBe('INVALID_REGULAR_EXPRESSION');
    },
  );
});

describe('offsets', () => {
  test('a commit needs the member epoch, or an older one for a partition that is held ever since', async () => {
    const first = await memberOf().holding(4);
    const { groupId, memberId, memberEpoch: old } = first;
    const second = memberOf(groupId);
    await settle([first, 2], [second, 2]);
    const [[kept], [lost]] = [first.partitionsOf(topic), second.partitionsOf(topic)];
    expect([
      await first.commit(topic, 1, { partitionIndex: kept }),
      await first.commit(topic, 2, { partitionIndex: kept, epoch: old }),
      await first.commit(topic, 3, { partitionIndex: lost, epoch: old }),
      await first.commit(topic, 4, { partitionIndex: kept, epoch: first.memberEpoch + 1 }),
      await commit(wire, groupId, topic, { committedOffset: 5 }),
    ]).toEqual(['NONE', 'NONE', 'STALE_MEMBER_EPOCH', 'STALE_MEMBER_EPOCH', 'UNKNOWN_MEMBER_ID']);

    const fetchAt = async (memberEpoch) =>
      (await wire.call('OffsetFetch', { groups: [{ groupId, memberId, memberEpoch, topics: null }] })).groups[0];
    expect(await errorOf(fetchAt(old))).toBe('STALE_MEMBER_EPOCH');
    expect((await fetchAt(first.memberEpoch)).topics).toMatchObject([
      { topicId: topic.topicId, partitions: [{ partitionIndex: kept, committedOffset: 2 }] },
    ]);
  });

  test('an unknown topic id is said to be so', async () => {
    const groupId = uniqueName();
    expect(await commit(wire, groupId, MISSING_TOPIC, { committedOffset: 1 }, { version: 10 })).toBe(
      'UNKNOWN_TOPIC_ID',
    );
    expect(await fetchOffset(wire, groupId, MISSING_TOPIC, 10)).toMatchObject({ error: 'UNKNOWN_TOPIC_ID' });
  });

  test('the group and its offsets can be deleted only once its members have left', async () => {
    const member = await memberOf().holding(4);
    const { groupId } = member;
    await member.commit(topic, 1);
    const deleteGroup = async () => (await wire.call('DeleteGroups', { groupsNames: [groupId] })).results[0].error;
    const topics = [{ name: topic.name, partitions: [{ partitionIndex: 0 }] }];
    expect((await wire.call('OffsetDelete', { groupId, topics })).topics[0].partitions[0].error).toBe(
      'GROUP_SUBSCRIBED_TO_TOPIC',
    );
    expect(await deleteGroup()).toBe('NON_EMPTY_GROUP');
    expect(await errorOf(describeGroup(wire, groupId))).toBe('GROUP_ID_NOT_FOUND');
    await member.heartbeat({ memberEpoch: -1 });
    const { groups } = await wire.call('ListGroups', { typesFilter: ['Consumer'], statesFilter: ['empty'] });
    expect(groups).toContainEqual({ groupId, protocolType: 'consumer', groupState: 'Empty', groupType: 'consumer' });
    expect(await deleteGroup()).toBe('NONE');
    expect((await fetchOffsets(wire, groupId, null)).topics).toEqual([]);
  });
});

describe('a live switch of protocols', () => {
  function consumerProtocol(partitions) {
    const writer = new Writer().int16(3);
    const subscription = { topics: [topic.name], ownedPartitions: [{ topic: topic.name, partitions }] };
    consumerProtocolSubscription.write(writer, subscription, 3);
    return { protocolType: 'consumer', protocols: [{ name: 'cooperative-sticky', metadata: writer.toBuffer() }] };
  }
  const partitionsIn = ({ assignment }) =>
    readAssignment(assignment).assignedPartitions.flatMap((each) => each.partitions);

  test('a classic member gives up half to a new one, and leads again once that has left', async () => {
    const classic = await newMember();
    const { groupId } = classic;
    let held = [0, 1, 2, 3];
    await classic.join(consumerProtocol([]));
    await classic.sync([[classic, writeAssignment([{ topic: topic.name, partitions: held }])]]);
    expect(await classic.commit(topic, 7)).toBe('NONE');

    const modern = await memberOf(groupId).holding(0);
    const { members } = await describeConsumers(wire, groupId);
    expect(members.map(({ memberType }) => memberType).sort()).toEqual([0, 1]);
    await retry(async () => {
      if ((await classic.heartbeat()) === 'REBALANCE_IN_PROGRESS') {
        await classic.join(consumerProtocol(held));
        await modern.heartbeat();
        if (held.length === 4 && modern.count > 0) throw new Error('two members hold one partition');
        held = partitionsIn(await classic.sync());
      }
      await modern.heartbeat();
      expect([...held, ...modern.partitionsOf(topic)].sort()).toEqual([0, 1, 2, 3]);
      expect([held.length, await classic.heartbeat()]).toEqual([2, 'NONE']);
    });
    expect(await fetchOffset(wire, groupId, topic)).toMatchObject({ committedOffset: 7 });
    expect(await classic.commit(topic, 8)).toBe('NONE');

    await modern.heartbeat({ memberEpoch: -1 });
    await classic.heartbeatUntil('REBALANCE_IN_PROGRESS');
    expect(await classic.join(consumerProtocol(held))).toMatchObject({ error: 'NONE', leader: classic.memberId });
    expect(await describeGroup(wire, groupId)).toMatchObject({ error: 'NONE', protocolType: 'consumer' });
    expect(await fetchOffset(wire, groupId, topic)).toMatchObject({ committedOffset: 8 });
  });

  test('a group that is not of consumers stays as it is, and an empty consumer group takes any protocol', async () => {
    const worker = await (await newMember()).lead();
    const modern = memberOf(worker.groupId);
    expect([await errorOf(modern.join()), await worker.heartbeat()]).toEqual(['GROUP_ID_NOT_FOUND', 'NONE']);
    await worker.leave();
    await modern.holding(4);
    expect(await errorOf((await newMember(worker.groupId)).join())).toBe('INCONSISTENT_GROUP_PROTOCOL');
    await modern.heartbeat({ memberEpoch: -1 });
    await (await newMember(worker.groupId)).lead();
  });
});

describe('group configs', () => {
  test('are described with their source, listed, used, and deleted', async () => {
    const [groupId, name] = [uniqueName(), 'consumer.heartbeat.interval.ms'];
    expect((await groupConfigs(wire, groupId))[name]).toMatchObject({ value: '5000', configSource: 5 });
    expect(await configureGroup(wire, groupId, { [name]: 7000 })).toBe('NONE');
    expect((await groupConfigs(wire, groupId))[name]).toMatchObject({ value: '7000', configSource: 8 });
    const { configResources } = await wire.call('ListConfigResources', { resourceTypes: [GROUP_RESOURCE] });
    expect(configResources).toContainEqual({ resourceType: GROUP_RESOURCE, resourceName: groupId });
    const member = await memberOf(groupId).holding(4);
    expect(await member.heartbeat()).toMatchObject({ heartbeatIntervalMs: 7000 });
    expect(await configureGroup(wire, groupId, { [name]: null })).toBe('NONE');
    await eventually(() => member.heartbeat()).toMatchObject({ heartbeatIntervalMs: 5000 });
  });

  test.each([
    { 'no.such.config': 1 },
    { 'consumer.session.timeout.ms': 10 },
    { 'consumer.heartbeat.interval.ms': 50_000 },
    { 'share.auto.offset.reset': 'by_duration:yesterday' },
  ])('%j is refused', async (values) => {
    expect(await configureGroup(wire, uniqueName(), values)).toBe('INVALID_CONFIG');
  });
});
