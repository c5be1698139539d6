import { describe, expect, test } from 'vitest';
import { consumerProtocolSubscription } from '#protocol/generated/consumer-protocol';
import { Writer } from '#protocol/writer';
import { commit, describeGroup, fetchOffset, fetchOffsets } from '../support/kafka-groups.ts';
import { createTopic, deleteTopic, eventually } from '../support/kafka-requests.ts';
import { uniqueName } from '../support/kafka-target.ts';
import { MISSING_TOPIC, newMember, wire } from './broker.ts';

const NOTHING_STORED = { error: 'NONE', committedOffset: -1, committedLeaderEpoch: -1, metadata: '' };

const topic = await createTopic(wire, { partitions: 2 });
const offsetOf = async (groupId, of = topic) => (await fetchOffset(wire, groupId, of)).committedOffset;

describe('from outside a group', () => {
  test('with nothing stored, the offset and epoch are -1 and the metadata is empty', async () => {
    expect(await fetchOffset(wire, uniqueName(), topic)).toMatchObject(NOTHING_STORED);
    expect(await fetchOffset(wire, uniqueName(), MISSING_TOPIC, 9)).toMatchObject(NOTHING_STORED);
    expect(await fetchOffsets(wire, uniqueName(), null)).toMatchObject({ error: 'NONE', topics: [] });
  });

  test('the last commit comes back, with its metadata and epoch, even if it is lower', async () => {
    const group = uniqueName();
    await commit(wire, group, topic, { committedOffset: 2 ** 40, committedLeaderEpoch: 3, committedMetadata: 'nöte' });
    expect(await fetchOffset(wire, group, topic)).toMatchObject({
      committedOffset: 2 ** 40,
      committedLeaderEpoch: 3,
      metadata: 'nöte',
    });
    await commit(wire, group, topic, { committedOffset: 0, committedMetadata: null });
    expect(await fetchOffset(wire, group, topic)).toMatchObject({ ...NOTHING_STORED, committedOffset: 0 });
    expect(await describeGroup(wire, group)).toMatchObject({ groupState: 'Empty', protocolType: '' });
  });

  test.for(['__proto__', 'a/../b "c"\n', ''])('the group id %j is text like any other', async (group) => {
    expect(await commit(wire, group, topic, { committedOffset: 5 })).toBe('NONE');
    expect(await offsetOf(group)).toBe(5);
  });

  test('one OffsetFetch gives all the offsets of several groups', async () => {
    const groups = [uniqueName(), uniqueName()];
    for (const [index, group] of groups.entries())
      await commit(wire, group, topic, { partitionIndex: index, committedOffset: 7 });
    const answer = await wire.call('OffsetFetch', { groups: groups.map((groupId) => ({ groupId, topics: null })) }, 9);
    expect(answer.groups).toMatchObject(
      groups.map((groupId, partitionIndex) => ({
        groupId,
        topics: [{ name: topic.name, partitions: [{ partitionIndex, committedOffset: 7 }] }],
      })),
    );
  });

  test('each partition of a commit succeeds or fails by itself', async () => {
    const groupId = uniqueName();
    const partitions = [
      { partitionIndex: 0, committedOffset: 1 },
      { partitionIndex: 1, committedOffset: 1, committedMetadata: 'x'.repeat(4097) },
      { partitionIndex: 2, committedOffset: 1 },
    ];
    const { topics } = await wire.call('OffsetCommit', { groupId, topics: [{ ...topic, partitions }] });
    expect(
      Object.fromEntries(topics[0].partitions.map(({ partitionIndex, error }) => [partitionIndex, error])),
    ).toEqual({
      0: 'NONE',
      1: 'OFFSET_METADATA_TOO_LARGE',
      2: 'UNKNOWN_TOPIC_OR_PARTITION',
    });
    expect((await fetchOffsets(wire, groupId, null)).topics).toMatchObject([{ partitions: [{ partitionIndex: 0 }] }]);
    expect(await commit(wire, groupId, MISSING_TOPIC, {}, { version: 9 })).toBe('UNKNOWN_TOPIC_OR_PARTITION');
  });
});

describe('from a member', () => {
  test('a commit needs the member, the generation and, for a static member, the instance', async () => {
    const member = await (await newMember(uniqueName(), { groupInstanceId: 'pod-1' })).lead();
    expect(await member.commit(topic, 1)).toBe('NONE');
    expect(await member.commit(topic, 2, { generationIdOrMemberEpoch: 9 })).toBe('ILLEGAL_GENERATION');
    expect(await member.commit(topic, 3, { memberId: 'made-up' })).toBe('FENCED_INSTANCE_ID');
    expect(await member.commit(topic, 4, { memberId: 'made-up', groupInstanceId: null })).toBe('UNKNOWN_MEMBER_ID');
    expect(await commit(wire, member.groupId, topic, { committedOffset: 5 })).toBe('UNKNOWN_MEMBER_ID');
    expect(await offsetOf(member.groupId)).toBe(1);
  });

  test('a commit is taken while a rebalance is prepared, and refused until the new assignment is out', async () => {
    const member = await (await newMember()).lead();
    const joining = (await newMember(member.groupId)).join();
    await member.heartbeatUntil('REBALANCE_IN_PROGRESS');
    expect(await member.commit(topic, 1)).toBe('NONE');
    await Promise.all([member.join(), joining]);
    expect(await member.commit(topic, 2)).toBe('REBALANCE_IN_PROGRESS');
    await member.sync();
    expect(await member.commit(topic, 3)).toBe('NONE');
  });

  test('a commit to a group that does not exist is refused', async () => {
    const stale = { memberId: 'gone', generationIdOrMemberEpoch: 1 };
    expect(await commit(wire, uniqueName(), topic, {}, { ...stale, version: 8 })).toBe('ILLEGAL_GENERATION');
    expect(await commit(wire, uniqueName(), topic, {}, { ...stale, version: 9 })).toBe('GROUP_ID_NOT_FOUND');
  });
});

describe('deleting', () => {
  const deleteOffset = (groupId, { name }) =>
    wire.call('OffsetDelete', { groupId, topics: [{ name, partitions: [{ partitionIndex: 0 }] }] });
  const outcome = (error) => ({ error: 'NONE', topics: [{ partitions: [{ error }] }] });

  test('a group takes its offsets with it', async () => {
    const group = uniqueName();
    await commit(wire, group, topic, { committedOffset: 1 });
    await wire.call('DeleteGroups', { groupsNames: [group] });
    expect(await offsetOf(group)).toBe(-1);
  });

  test('a topic takes its offsets with it, so that one of the same name starts afresh', async () => {
    const [group, old] = [uniqueName(), await createTopic(wire)];
    await commit(wire, group, old, { committedOffset: 1 });
    await deleteTopic(wire, { name: old.name });
    await eventually(() => fetchOffsets(wire, group, null, 9)).toMatchObject({ topics: [] });
    expect(await offsetOf(group, await createTopic(wire, { name: old.name }))).toBe(-1);
  });

  test('OffsetDelete spares the topics that consumers are subscribed to', async () => {
    const other = await createTopic(wire);
    const subscription = new Writer().int16(0);
    consumerProtocolSubscription.write(subscription, { topics: [topic.name] }, 0);
    const protocols = [{ name: 'range', metadata: subscription.toBuffer() }];
    const member = await (await newMember(uniqueName(), { protocolType: 'consumer', protocols })).lead();
    for (const each of [topic, other]) await member.commit(each, 1);

    expect(await deleteOffset(member.groupId, topic)).toMatchObject(outcome('GROUP_SUBSCRIBED_TO_TOPIC'));
    expect(await deleteOffset(member.groupId, other)).toMatchObject(outcome('NONE'));
    expect(await deleteOffset(member.groupId, MISSING_TOPIC)).toMatchObject(outcome('UNKNOWN_TOPIC_OR_PARTITION'));
    expect([await offsetOf(member.groupId), await offsetOf(member.groupId, other)]).toEqual([1, -1]);
  });

  test('OffsetDelete refuses an unknown group, and a live one that is not of consumers', async () => {
    const { groupId } = await (await newMember()).lead();
    expect(await deleteOffset(groupId, topic)).toMatchObject({ error: 'NON_EMPTY_GROUP' });
    expect(await deleteOffset(uniqueName(), topic)).toMatchObject({ error: 'GROUP_ID_NOT_FOUND' });
  });
});
