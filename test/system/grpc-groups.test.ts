import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { kafkaJs } from '../clients/kafkajs.ts';
import { EpochMember, describeConsumers } from '../support/epoch-member.ts';
import {
  EARLIEST,
  LATEST,
  atOffsets,
  failureOf,
  grpcApi,
  newTopic,
  range,
  recordsOf,
  startMember,
  stepping,
  valuesOf,
} from '../support/grpc.ts';
import { createTopic, eventually } from '../support/kafka-requests.ts';
import { connectKafka } from '../support/kafka-wire.ts';
import { ShareMember, shareGroup } from '../support/share-member.ts';
import { startWeir } from '../support/weir.ts';

let weir, api;
beforeAll(async () => {
  weir = await startWeir();
  api = grpcApi(weir.ports.grpc);
});
afterAll(async () => {
  api?.close();
  await weir?.dispose();
});

/** A member that is led step by step. Its group has the topic's name. */
function join(topic: string, fields = {}) {
  const call = stepping(api.consume());
  const say = (kind, value) => call.send({ kind: { case: kind, value } });
  const hear = async (kind: string) => {
    const response = await call.next();
    expect(response.kind.case).toBe(kind);
    return response.kind.value;
  };
  const commit = (offset: number, partition = 0) => {
    say('commit', { offsets: [{ topic, partition, offset }] });
    return hear('committed');
  };
  const leave = async () => {
    call.end();
    while (await call.next());
  };
  say('join', { group: topic, topics: [topic], ...fields });
  onTestFinished(call.cancel);
  return { say, hear, commit, leave, next: call.next };
}

const publishEverywhere = (topic, partitionCount, prefix) =>
  api.publish({ topic, records: range(partitionCount).flatMap((n) => recordsOf([`${prefix}${n}`], { partition: n })) });

test('a member gets records as its credit allows, and its successor goes on from its commit', async () => {
  const topic = await newTopic(api);
  await api.publish({ topic, records: recordsOf(range(10)) });
  const first = join(topic, { credit: 3 });
  expect((await first.hear('assign')).partitions).toMatchObject([{ topic, partition: 0, offset: 0n }]);
  expect(await first.hear('batch')).toMatchObject({ records: { length: 3 }, nextOffset: 3n, endOffset: 10n });
  expect((await first.commit(3)).failure).toBeUndefined();
  expect((await first.commit(3, 1)).failure).toMatchObject({ name: 'ILLEGAL_GENERATION', retriable: false });
  first.say('credit', { records: 2 });
  expect(valuesOf((await first.hear('batch')).records)).toEqual(['3', '4']);
  first.say('commit', { offsets: [{ topic, partition: 0, offset: 4, metadata: 'note' }] });
  await first.leave();

  const second = join(topic);
  expect((await second.hear('assign')).partitions).toMatchObject([{ offset: 4n, metadata: 'note' }]);
  expect(valuesOf((await second.hear('batch')).records)).toEqual(range(6, 4).map(String));
});

test('a rebalance waits for the release, so that the last commit counts', async () => {
  const topic = await newTopic(api, { partitionCount: 2 });
  const first = join(topic, { releaseTimeoutMs: 60_000, credit: 0 });
  const { generation } = await first.hear('assign');
  await publishEverywhere(topic, 2, 'a');
  const second = join(topic, { credit: 0 });
  expect(await first.hear('revoke')).toMatchObject({ generation });
  for (const partition of [0, 1]) expect((await first.commit(1, partition)).failure).toBeUndefined();
  first.say('release', { generation });
  const shares = await Promise.all([first.hear('assign'), second.hear('assign')]);
  expect(
    shares.map(({ partitions }) => partitions.map(({ partition, offset }) => `${partition}@${offset}`).join()).sort(),
  ).toEqual(['0@1', '1@1']);
});

test('a group that starts at the latest misses nothing after that, and takes up new partitions', async () => {
  const topic = await newTopic(api);
  await publishEverywhere(topic, 1, 'old');
  const first = join(topic, { from: LATEST, credit: 0 });
  await first.hear('assign');
  await publishEverywhere(topic, 1, 'new');
  await first.leave();
  const member = startMember(api, { group: topic, topics: [topic], from: LATEST });
  await eventually(() => valuesOf(member.records)).toEqual(['new0']);
  await api.addPartitions({ name: topic, partitionCount: 3 });
  await eventually(() => member.partitions).toEqual([0, 1, 2]);
  await member.leave();
});

test.each(['gRPC', 'Kafka'])('a Kafka consumer shares a group with it, led by %s', async (leader) => {
  const topic = await newTopic(api, { partitionCount: 4 });
  const kafka = kafkaJs(weir.bootstrap);
  const [consumer, admin] = [
    kafka.consumer({ groupId: topic, heartbeatInterval: 100, maxWaitTimeInMs: 100 }),
    kafka.admin(),
  ];
  onTestFinished(() => Promise.all([consumer.disconnect(), admin.disconnect()]));
  const theirs = { values: [], partitions: [] };
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => (theirs.partitions = payload.memberAssignment[topic] ?? []));
  const startKafka = async () => {
    await consumer.subscribe({ topic, fromBeginning: true });
    await consumer.run({ eachMessage: async ({ message }) => void theirs.values.push(String(message.value)) });
  };
  if (leader === 'Kafka') await startKafka();
  const member = startMember(api, { group: topic, topics: [topic], clientId: 'ours' });
  await eventually(() => member.partitions.length).toBeGreaterThan(0);
  if (leader === 'gRPC') await startKafka();
  await eventually(() => [member.partitions.length, theirs.partitions.length]).toEqual([2, 2]);

  await publishEverywhere(topic, 4, 'v');
  await eventually(() => [...valuesOf(member.records), ...theirs.values].sort()).toEqual(['v0', 'v1', 'v2', 'v3']);
  const [described] = (await admin.describeGroups([topic])).groups;
  expect(described.members.map(({ clientId }) => clientId).sort()).toEqual(['kafkajs', 'ours']);
  const { members } = await api.describeGroup({ group: topic });
  expect(members.map(({ partitions }) => partitions.length)).toEqual([2, 2]);
  await member.leave();
});

async function newWire() {
  const wire = await connectKafka(weir.bootstrap);
  onTestFinished(() => void wire.socket.destroy());
  return wire;
}

test.each(['before', 'after'])(
  'a member of the consumer protocol (KIP-848) that joins %s shares with it',
  async (when) => {
    const wire = await newWire();
    const topic = await createTopic(wire, { partitions: 4 });
    const group = topic.name;
    const theirs = new EpochMember(wire, group, { subscribedTopicNames: [group] });
    if (when === 'before') await theirs.holding(4);
    const ours = startMember(api, { group, topics: [group], clientId: 'ours' });
    if (when === 'after') await eventually(() => ours.partitions).toHaveLength(4);
    await theirs.holding(2);
    const together = async () => {
      await theirs.heartbeat();
      return [...ours.partitions, ...theirs.partitionsOf(topic)].sort();
    };
    await eventually(together).toEqual(range(4));

    await publishEverywhere(group, 4, 'v');
    const own = ours.partitions.toSorted();
    await eventually(() => valuesOf(ours.records).sort()).toEqual(own.map((partition) => `v${partition}`));
    await eventually(() => ours.unansweredCommits).toBe(0);
    const described = await api.describeGroup({ group });
    expect(described.partitions.filter(({ committedOffset }) => committedOffset === 1n)).toHaveLength(2);
    const shares = described.members.map(({ clientId, partitions }) => [
      clientId,
      partitions.map((p) => p.partition).sort(),
    ]);
    expect(Object.fromEntries(shares)).toEqual({ ours: own, wire: theirs.partitionsOf(topic) });
    expect((await describeConsumers(wire, group)).members).toHaveLength(2);
    const reset = api.resetGroupOffsets({ group, topic: group, to: EARLIEST });
    expect(await failureOf(reset)).toMatchObject({ code: 'NON_EMPTY_GROUP' });

    await theirs.heartbeat({ memberEpoch: -1 });
    await eventually(() => valuesOf(ours.records).sort()).toEqual(['v0', 'v1', 'v2', 'v3']);
    await ours.leave();
  },
);

test('a share group is listed and described, and is neither joined nor moved as a consumer group', async () => {
  const wire = await newWire();
  const topic = await createTopic(wire);
  const group = await shareGroup(wire);
  await new ShareMember(wire, group, topic).holding(1);
  expect((await api.listGroups()).groups).toContainEqual(expect.objectContaining({ group, protocolType: 'share' }));
  expect(await api.describeGroup({ group })).toMatchObject({
    group: { state: 'Stable', protocolType: 'share' },
    members: [{ clientId: 'wire', partitions: [{ topic: topic.name, partition: 0 }] }],
  });
  for (const attempt of [
    () => join(topic.name, { group }).next(),
    () => api.resetGroupOffsets({ group, topic: topic.name, to: EARLIEST }),
  ]) {
    expect(await failureOf(attempt())).toMatchObject({ kind: 'invalid', message: expect.stringMatching(/share/) });
  }
});

test('a group is listed, measured, moved and deleted', async () => {
  const topic = await newTopic(api, { partitionCount: 2, configs: { 'retention.ms': 3_600_000 } });
  const group = topic;
  await api.publish({ topic, records: recordsOf(range(8), { partition: 0 }) });
  const reset = async (to, dryRun = false) =>
    (await api.resetGroupOffsets({ group, topic, to, dryRun })).offsets.map(({ offset }) => Number(offset));
  expect(await reset(LATEST, true)).toEqual([8, 0]);
  expect(await failureOf(api.describeGroup({ group }))).toMatchObject({ status: 'NOT_FOUND' });
  expect(await reset(EARLIEST)).toEqual([0, 0]);
  expect(await reset(atOffsets({ 0: 2 }))).toEqual([2]);
  expect(await failureOf(reset(atOffsets({ 0: 9 })))).toMatchObject({ status: 'OUT_OF_RANGE' });
  const described = await api.describeGroup({ group });
  expect(described).toMatchObject({ group: { state: 'Empty' }, lag: 6n, skew: 2 });
  expect(described.retentionLeftMs).toSatisfy((leftMs) => leftMs > 0 && leftMs <= 3_600_000);

  const { groups } = await api.listGroups();
  expect(groups.map((each) => each.group)).toContain(group);
  const { nextPageToken } = await api.listGroups({ pageSize: 1 });
  if (groups.length > 1)
    expect((await api.listGroups({ pageToken: nextPageToken })).groups).toHaveLength(groups.length - 1);

  const member = join(topic, { credit: 0 });
  await member.hear('assign');
  for (const attempt of [
    () => reset(LATEST),
    () => api.deleteGroup({ group }),
    () => api.deleteGroupOffsets({ group, topic }),
  ]) {
    expect(await failureOf(attempt())).toMatchObject({ status: 'FAILED_PRECONDITION' });
  }
  await member.leave();
  await api.deleteGroupOffsets({ group, topic });
  expect((await api.describeGroup({ group })).partitions).toEqual([]);
  await api.deleteGroup({ group });
  expect(await failureOf(api.describeGroup({ group }))).toMatchObject({ code: 'GROUP_ID_NOT_FOUND' });
});

test.each([
  [{ topics: [] }, 'INVALID_REQUEST'],
  [{ topics: ['no-such-topic'] }, 'UNKNOWN_TOPIC_OR_PARTITION'],
  [{ group: '' }, 'INVALID_GROUP_ID'],
  [{ sessionTimeoutMs: 5 }, 'INVALID_SESSION_TIMEOUT'],
  [{ from: atOffsets({ 0: 0 }) }, 'INVALID_REQUEST'],
])('a join with %j is refused', async (fields, code) => {
  expect(await failureOf(join(await newTopic(api), fields).next())).toMatchObject({ code, kind: 'invalid' });
});
