/** One real use of every version that the broker advertises. A new request type needs an entry in EXERCISES. */
import { describe, expect, test } from 'vitest';
import { describeConsumers, EpochMember } from '../support/epoch-member.ts';
import { commit, describeGroup, fetchOffset } from '../support/kafka-groups.ts';
import {
  batchOf,
  createTopic,
  deleteRecords,
  deleteTopic,
  describeTopic,
  endOfEpoch,
  eventually,
  fetchPartition,
  fetchValues,
  initProducer,
  LATEST,
  listOffset,
  produce,
  produceValues,
  requestTopic,
  RESOURCE,
  TIMEOUT_MS,
  untilServed,
  valuesIn,
} from '../support/kafka-requests.ts';
import { uniqueName } from '../support/kafka-target.ts';
import {
  committedValues,
  describeProducers,
  forceAbort,
  PROTOCOLS,
  TransactionalProducer,
} from '../support/kafka-transactions.ts';
import { APIS } from '../support/kafka-wire.ts';
import { ACCEPT, shareGroup, ShareMember, sharePosition } from '../support/share-member.ts';
import { connect, newMember, NODE, weirOnly, wire } from './broker.ts';

const OK = { error: 'NONE' };
const ANY_ACL = { resourceTypeFilter: 1, patternTypeFilter: 1, operation: 1, permissionType: 1 };
const NOW_MS = Date.now();

/** Holds a, b and c, and is only read. */
const shared = await createTopic(wire, { configs: { 'retention.bytes': 1_000_000 } });
await produceValues(wire, shared, ['a', 'b', 'c'], { timestamps: [NOW_MS - 2, NOW_MS - 1, NOW_MS] });

async function groupWithOffset(version?) {
  const groupId = uniqueName();
  expect(await commit(wire, groupId, shared, { committedOffset: 2, committedMetadata: 'note' }, { version })).toBe(
    'NONE',
  );
  return groupId;
}

async function quotaRound(version) {
  const entity = [{ entityType: 'client-id', entityName: uniqueName() }];
  const alter = async (op) =>
    (await wire.call('AlterClientQuotas', { entries: [{ entity, ops: [op] }] }, version)).entries[0].error;
  const components = [{ entityType: 'client-id', matchType: 0, match: entity[0].entityName }];
  const described = async () => (await wire.call('DescribeClientQuotas', { components }, version)).entries;
  const quota = { key: 'producer_byte_rate', value: 1024 };
  expect(await alter({ ...quota, value: -1 })).toBe('INVALID_REQUEST');
  expect(await alter({ ...quota, key: 'speed' })).toBe('INVALID_REQUEST');
  expect(await alter(quota)).toBe('NONE');
  await expect.poll(described).toEqual([{ entity, values: [quota] }]);
  expect(await alter({ ...quota, remove: true })).toBe('NONE');
  await expect.poll(described).toEqual([]);
}

async function userRound(version) {
  const credential = { name: uniqueName(), mechanism: 1 };
  const upsertion = { ...credential, iterations: 4096, salt: Buffer.from('salt'), saltedPassword: Buffer.alloc(32) };
  const alter = async (request) => (await wire.call('AlterUserScramCredentials', request, version)).results[0].error;
  const described = async () =>
    (await wire.call('DescribeUserScramCredentials', { users: [credential] }, version)).results[0];
  expect(await alter({ upsertions: [{ ...upsertion, iterations: 1 }] })).toBe('UNACCEPTABLE_CREDENTIAL');
  expect(await alter({ upsertions: [{ ...upsertion, mechanism: 9 }] })).toBe('UNSUPPORTED_SASL_MECHANISM');
  expect(await alter({ upsertions: [upsertion] })).toBe('NONE');
  await expect.poll(described).toMatchObject({ ...OK, credentialInfos: [{ mechanism: 1, iterations: 4096 }] });
  expect(await alter({ deletions: [credential] })).toBe('NONE');
  expect(await alter({ deletions: [credential] })).toBe('RESOURCE_NOT_FOUND');
  await expect.poll(described).toMatchObject({ error: 'RESOURCE_NOT_FOUND' });
}

const memberRound = (api) => async (version) => {
  const member = await (await newMember(uniqueName(), {}, { [api]: version })).lead();
  expect([await member.heartbeat(), await member.leave(), await member.heartbeat()]).toEqual([
    'NONE',
    'NONE',
    'UNKNOWN_MEMBER_ID',
  ]);
};

/** A member that has acquired a, b and c. */
async function sharer(versions?) {
  const member = await new ShareMember(wire, await shareGroup(wire), shared, versions).holding(1);
  expect(await member.next()).toEqual(['a@1', 'b@1', 'c@1']);
  return member;
}

const shareRound = (api) => async (version) => {
  const member = await sharer({ [api]: version });
  expect(await member.acknowledge([0, 1, ACCEPT])).toBe('NONE');
  const position = () => sharePosition(wire, member.groupId, shared, member.versions.DescribeShareGroupOffsets);
  await eventually(position).toMatchObject(
    member.versions.DescribeShareGroupOffsets === 0 ? { ...OK, lag: -1 } : { ...OK, lag: 1 },
  );
};

async function idleShareGroup() {
  const member = await sharer();
  await member.closeSession();
  await member.heartbeat({ memberEpoch: -1 });
  return member.groupId;
}

async function retentionBytesOf({ name }, version?) {
  const resources = [{ resourceType: RESOURCE.topic, resourceName: name, configurationKeys: ['retention.bytes'] }];
  return (await wire.call('DescribeConfigs', { resources }, version)).results[0].configs[0].value;
}

const alterRound = (api) => async (version) => {
  const topic = await createTopic(wire);
  const resources = [
    { resourceType: RESOURCE.topic, resourceName: topic.name, configs: [{ name: 'retention.bytes', value: '7' }] },
  ];
  expect(await wire.call(api, { resources }, version)).toMatchObject({ responses: [OK] });
  await eventually(() => retentionBytesOf(topic)).toBe('7');
};

async function openTransaction(versions = PROTOCOLS.older) {
  const [topic, producer] = [await createTopic(wire), await new TransactionalProducer(wire, versions).start()];
  await producer.send(topic, ['a']);
  return { topic, producer };
}

const transactionRound = (api) => async (version) => {
  const { topic, producer } = await openTransaction({ ...PROTOCOLS.older, [api]: version });
  const groupId = uniqueName();
  expect(await producer.sendOffset(groupId, topic, 7)).toBe('NONE');
  await producer.finish('commit');
  expect(await committedValues(wire, topic)).toEqual(['a']);
  expect(await fetchOffset(wire, groupId, topic)).toMatchObject({ committedOffset: 7 });
};

const EXERCISES = {
  async ApiVersions(version) {
    const answer = await wire.call('ApiVersions', { clientSoftwareName: 'wire', clientSoftwareVersion: '1' }, version);
    expect(answer).toMatchObject({ ...OK, apiKeys: [...wire.advertised.values()] });
  },
  async Metadata(version) {
    expect(await wire.call('Metadata', { topics: [{ name: shared.name }] }, version)).toMatchObject({
      brokers: [NODE],
      topics: [{ ...OK, name: shared.name, partitions: [{ ...OK, leaderId: 1 }] }],
    });
  },
  async Produce(version) {
    const topic = await createTopic(wire);
    const attempt = produce(await connect(), topic, batchOf(['a']), { version });
    if (version >= 3) expect(await attempt).toMatchObject({ ...OK, baseOffset: 0 });
    // Versions 0 to 2 are advertised only for old librdkafka's sake. Kafka closes the connection; an error is as good.
    else expect(await attempt.then(({ error }) => error, String)).toMatch(/UNSUPPORTED_|connection closed/);
    expect(await fetchValues(wire, topic)).toEqual(version >= 3 ? ['a'] : []);
  },
  async Fetch(version) {
    const fetched = await fetchPartition(wire, shared, {}, { version });
    expect([fetched.highWatermark, valuesIn(fetched)]).toEqual([3, ['a', 'b', 'c']]);
  },
  async ListOffsets(version) {
    const latest = await listOffset(wire, shared, LATEST, { version });
    if (version === 0) return expect(latest).toMatchObject({ ...OK, oldStyleOffsets: [3] });
    expect(latest).toMatchObject({ ...OK, offset: 3 });
    expect(await listOffset(wire, shared, NOW_MS - 1, { version })).toMatchObject({ offset: 1, timestamp: NOW_MS - 1 });
  },
  async OffsetForLeaderEpoch(version) {
    const { leaderEpoch } = (await describeTopic(wire, shared.name)).partitions[0];
    expect(await endOfEpoch(wire, shared, leaderEpoch, { version })).toMatchObject({ ...OK, endOffset: 3 });
  },
  async InitProducerId(version) {
    const producer = { ...(await initProducer(wire, version)), baseSequence: 0 };
    expect(await produce(wire, await createTopic(wire), batchOf(['a'], { producer }))).toMatchObject(OK);
  },

  // The later versions are between Kafka's brokers.
  AddPartitionsToTxn: (version) => transactionRound('AddPartitionsToTxn')(Math.min(version, 3)),
  AddOffsetsToTxn: transactionRound('AddOffsetsToTxn'),
  TxnOffsetCommit: transactionRound('TxnOffsetCommit'),
  EndTxn: transactionRound('EndTxn'),
  async DescribeTransactions() {
    const { producer } = await openTransaction();
    expect(await producer.describe()).toMatchObject({ ...OK, ...producer.holder, transactionState: 'Ongoing' });
  },
  async ListTransactions(version) {
    const { transactionalId, producerId } = (await openTransaction()).producer;
    await eventually(() => wire.call('ListTransactions', { producerIdFilters: [producerId] }, version)).toMatchObject({
      ...OK,
      transactionStates: [{ transactionalId, transactionState: 'Ongoing' }],
    });
  },
  async DescribeProducers() {
    const { topic, producer } = await openTransaction();
    expect(await describeProducers(wire, topic)).toMatchObject({
      activeProducers: [{ producerId: producer.producerId }],
    });
  },
  async WriteTxnMarkers(version) {
    const { topic, producer } = await openTransaction();
    expect(await forceAbort(wire, topic, producer.holder, version)).toBe('NONE');
    expect(await fetchPartition(wire, topic)).toMatchObject({ lastStableOffset: 2 });
  },

  async FindCoordinator(version) {
    const answer = await wire.call('FindCoordinator', { key: 'group', coordinatorKeys: ['group'] }, version);
    expect(version >= 4 ? answer.coordinators[0] : answer).toMatchObject({ ...OK, ...NODE });
  },
  JoinGroup: memberRound('JoinGroup'),
  SyncGroup: memberRound('SyncGroup'),
  Heartbeat: memberRound('Heartbeat'),
  LeaveGroup: memberRound('LeaveGroup'),
  async ConsumerGroupHeartbeat(version) {
    const member = new EpochMember(wire, uniqueName(), { subscribedTopicNames: [shared.name] }, version);
    if (version === 0) member.memberId = '';
    expect((await member.holding(1)).partitionsOf(shared)).toEqual([0]);
  },
  async ConsumerGroupDescribe(version) {
    const { groupId, memberId } = await new EpochMember(wire, uniqueName(), {
      subscribedTopicNames: [shared.name],
    }).holding(1);
    expect(await describeConsumers(wire, groupId, version)).toMatchObject({
      ...OK,
      groupState: 'Stable',
      assignorName: 'uniform',
      members: [{ memberId, assignment: { topicPartitions: [{ topicName: shared.name, partitions: [0] }] } }],
    });
  },
  ShareGroupHeartbeat: shareRound('ShareGroupHeartbeat'),
  ShareFetch: shareRound('ShareFetch'),
  ShareAcknowledge: shareRound('ShareAcknowledge'),
  DescribeShareGroupOffsets: shareRound('DescribeShareGroupOffsets'),
  async ShareGroupDescribe(version) {
    const { groupId, memberId } = await sharer();
    expect((await wire.call('ShareGroupDescribe', { groupIds: [groupId] }, version)).groups).toMatchObject([
      {
        ...OK,
        groupState: 'Stable',
        assignorName: 'simple',
        members: [{ memberId, subscribedTopicNames: [shared.name] }],
      },
    ]);
  },
  async AlterShareGroupOffsets(version) {
    const groupId = await idleShareGroup();
    const topics = [{ topicName: shared.name, partitions: [{ partitionIndex: 0, startOffset: 1 }] }];
    expect(await wire.call('AlterShareGroupOffsets', { groupId, topics }, version)).toMatchObject({
      ...OK,
      responses: [{ topicId: shared.topicId, partitions: [OK] }],
    });
    expect(await sharePosition(wire, groupId, shared)).toMatchObject({ startOffset: 1, lag: 2 });
  },
  async DeleteShareGroupOffsets(version) {
    const groupId = await idleShareGroup();
    const topics = [{ topicName: shared.name }];
    expect(await wire.call('DeleteShareGroupOffsets', { groupId, topics }, version)).toMatchObject({
      ...OK,
      responses: [OK],
    });
    expect(await sharePosition(wire, groupId, shared)).toMatchObject({ startOffset: -1 });
  },
  async OffsetCommit(version) {
    expect(await fetchOffset(wire, await groupWithOffset(version), shared)).toMatchObject({
      committedOffset: 2,
      metadata: 'note',
    });
  },
  async OffsetFetch(version) {
    expect(await fetchOffset(wire, await groupWithOffset(), shared, version)).toMatchObject({
      committedOffset: 2,
      metadata: 'note',
    });
  },
  async OffsetDelete(version) {
    const groupId = await groupWithOffset();
    const topics = [{ name: shared.name, partitions: [{ partitionIndex: 0 }] }];
    expect(await wire.call('OffsetDelete', { groupId, topics }, version)).toMatchObject(OK);
    expect(await fetchOffset(wire, groupId, shared)).toMatchObject({ committedOffset: -1 });
  },
  async DescribeGroups(version) {
    const { groupId, memberId } = await (await newMember()).lead();
    expect(await describeGroup(wire, groupId, version)).toMatchObject({
      ...OK,
      groupState: 'Stable',
      members: [{ memberId }],
    });
  },
  async ListGroups(version) {
    const groupId = await groupWithOffset();
    expect((await wire.call('ListGroups', {}, version)).groups).toContainEqual(expect.objectContaining({ groupId }));
  },
  async DeleteGroups(version) {
    const groupId = await groupWithOffset();
    expect(await wire.call('DeleteGroups', { groupsNames: [groupId] }, version)).toMatchObject({
      results: [{ ...OK, groupId }],
    });
    expect(await describeGroup(wire, groupId, 5)).toMatchObject({ groupState: 'Dead' });
  },

  async CreateTopics(version) {
    const created = await requestTopic(wire, { numPartitions: 2, replicationFactor: 1 }, { version });
    expect(created).toMatchObject(OK);
    await untilServed(wire, created, 1);
  },
  async DeleteTopics(version) {
    const { name } = await createTopic(wire);
    expect(await deleteTopic(wire, { name }, version)).toMatchObject({ ...OK, name });
    await eventually(() => describeTopic(wire, name)).toMatchObject({ error: 'UNKNOWN_TOPIC_OR_PARTITION' });
  },
  async CreatePartitions(version) {
    const topic = await createTopic(wire);
    const request = { topics: [{ name: topic.name, count: 2, assignments: null }], timeoutMs: TIMEOUT_MS };
    expect(await wire.call('CreatePartitions', request, version)).toMatchObject({ results: [OK] });
    await untilServed(wire, topic, 1);
  },
  async DeleteRecords(version) {
    const topic = await createTopic(wire);
    await produceValues(wire, topic, ['a', 'b']);
    expect(await deleteRecords(wire, topic, 1, version)).toMatchObject({ ...OK, lowWatermark: 1 });
  },
  async DescribeConfigs(version) {
    expect(await retentionBytesOf(shared, version)).toBe('1000000');
  },
  async ListConfigResources(version) {
    const { error, configResources } = await wire.call(
      'ListConfigResources',
      { resourceTypes: [RESOURCE.topic] },
      version,
    );
    expect([error, configResources.some(({ resourceName }) => resourceName === shared.name)]).toEqual([
      'NONE',
      version > 0,
    ]);
  },
  AlterConfigs: alterRound('AlterConfigs'),
  IncrementalAlterConfigs: alterRound('IncrementalAlterConfigs'),
  async DescribeCluster(version) {
    expect(await wire.call('DescribeCluster', {}, version)).toMatchObject({
      ...OK,
      brokers: [{ brokerId: 1, port: NODE.port }],
    });
  },
  async DescribeQuorum(version) {
    const topics = [{ topicName: '__cluster_metadata', partitions: [{ partitionIndex: 0 }] }];
    expect((await wire.call('DescribeQuorum', { topics }, version)).topics[0].partitions).toMatchObject([
      { ...OK, leaderId: 1, currentVoters: [{ replicaId: 1 }], observers: [] },
    ]);
  },
  async UpdateFeatures(version) {
    const setTo = async (maxVersionLevel) =>
      (await wire.call('UpdateFeatures', { featureUpdates: [{ feature: 'group.version', maxVersionLevel }] }, version))
        .error;
    expect([await setTo(1), await setTo(9)]).toEqual(['NONE', 'INVALID_UPDATE_VERSION']);
  },
  async AlterReplicaLogDirs(version) {
    const dirs = [{ path: '/no/such/folder', topics: [{ name: shared.name, partitions: [0] }] }];
    expect(await wire.call('AlterReplicaLogDirs', { dirs }, version)).toMatchObject({
      results: [{ partitions: [{ error: 'LOG_DIR_NOT_FOUND' }] }],
    });
  },
  async DescribeLogDirs(version) {
    const { results } = await wire.call(
      'DescribeLogDirs',
      { topics: [{ topic: shared.name, partitions: [0] }] },
      version,
    );
    expect(results[0].topics).toContainEqual({
      name: shared.name,
      partitions: [expect.objectContaining({ partitionSize: 85 })],
    });
  },
  async DescribeTopicPartitions(version) {
    expect(await wire.call('DescribeTopicPartitions', { topics: [{ name: shared.name }] }, version)).toMatchObject({
      topics: [{ ...OK, ...shared, partitions: [{ leaderId: 1 }] }],
      nextCursor: null,
    });
  },
  async AlterPartitionReassignments(version) {
    const partitions = [
      { partitionIndex: 0, replicas: [9] },
      { partitionIndex: 1, replicas: [1] },
    ];
    const topics = [{ name: shared.name, partitions }];
    expect(await wire.call('AlterPartitionReassignments', { topics }, version)).toMatchObject({
      ...OK,
      responses: [{ partitions: [{ error: 'INVALID_REPLICA_ASSIGNMENT' }, { error: 'UNKNOWN_TOPIC_OR_PARTITION' }] }],
    });
  },
  async SaslHandshake(version) {
    const answer = await (await connect()).call('SaslHandshake', { mechanism: 'PLAIN' }, version);
    expect(answer.error).toBe('ILLEGAL_SASL_STATE');
  },
  async SaslAuthenticate(version) {
    expect((await (await connect()).call('SaslAuthenticate', {}, version)).error).toBe('ILLEGAL_SASL_STATE');
  },
  AlterClientQuotas: quotaRound,
  DescribeClientQuotas: quotaRound,
  AlterUserScramCredentials: userRound,
  DescribeUserScramCredentials: userRound,
  // test/system/access.test.ts has a broker with authentication.
  async CreateAcls(version) {
    const acl = { resourceType: 2, resourceName: 't', principal: 'User:a', host: '*', operation: 3, permissionType: 3 };
    expect((await wire.call('CreateAcls', { creations: [acl] }, version)).results[0].error).toBe('SECURITY_DISABLED');
  },
  async DescribeAcls(version) {
    expect((await wire.call('DescribeAcls', ANY_ACL, version)).error).toBe('SECURITY_DISABLED');
  },
  async DeleteAcls(version) {
    const { filterResults } = await wire.call('DeleteAcls', { filters: [ANY_ACL] }, version);
    expect(filterResults[0].error).toBe('SECURITY_DISABLED');
  },
  async ElectLeaders(version) {
    const topicPartitions = [{ topic: shared.name, partitions: [0] }];
    expect(await wire.call('ElectLeaders', { topicPartitions }, version)).toMatchObject({
      replicaElectionResults: [{ topic: shared.name, partitionResult: [{ error: 'ELECTION_NOT_NEEDED' }] }],
    });
  },
  async ListPartitionReassignments(version) {
    expect(await wire.call('ListPartitionReassignments', {}, version)).toMatchObject({ ...OK, topics: [] });
  },
};

for (const [name, exercise] of Object.entries(EXERCISES)) {
  const versions = wire.versionsOf(name);
  if (versions.length > 0) describe(name, () => test.for(versions)('version %i', (version) => exercise(version)));
}

weirOnly('every request type that is advertised is exercised', () => {
  const exercised = Object.keys(EXERCISES).map((name) => APIS.get(name).key);
  expect([...wire.advertised.keys()].filter((key) => !exercised.includes(key))).toEqual([]);
});
