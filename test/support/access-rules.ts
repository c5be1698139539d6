/**
 * What each Kafka API, gRPC method and HTTP route takes. A rule is the rights, and a request about `name`, which is a
 * topic, a group, a subscription and a transactional id at once. A right is an operation and a type of resource.
 */
import { EARLIEST, LATEST, all, recordsOf, stepping } from './grpc.ts';
import { batchOf, fetchRequest, produceRequest } from './kafka-requests.ts';

export interface Rule {
  /** Empty if logging in is enough. */
  needs: string[];
  request: (subject, api?) => unknown;
  /** Without the rights it succeeds, and leaves the name out. */
  filters?: true;
}

const rule = (needs: string, request: Rule['request']): Rule => ({ needs: needs ? needs.split(', ') : [], request });
const list = (needs: string, request: Rule['request'] = () => ({})): Rule => ({
  ...rule(needs, request),
  filters: true,
});
const empty = () => ({});

const PARTITIONS = [{ partitionIndex: 0 }];
const ANY_ACL = { resourceTypeFilter: 1, patternTypeFilter: 1, operation: 1, permissionType: 1 };
const topicsOf = ({ name, topicId }, partitions = PARTITIONS) => [{ name, topicName: name, topicId, partitions }];
const indexed = ({ name, topicId }) => [{ name, topicId, partitionIndexes: [0] }];
const holder = ({ name }) => ({ transactionalId: name, producerId: 1, producerEpoch: 0 });
const member = ({ name }) => ({ groupId: name, memberId: 'member' });
const configs = ({ name }) => ({ resources: [{ resourceType: 2, resourceName: name, configurationKeys: null }] });
const joining = ({ name }) => ({
  groupId: `${name}-new`,
  memberId: 'member',
  memberEpoch: 0,
  subscribedTopicNames: [name],
});

/** These are served before a login. */
export const KAFKA_LOGIN = ['ApiVersions', 'SaslHandshake', 'SaslAuthenticate'];

// prettier-ignore
export const KAFKA_RULES: Record<string, Rule> = {
  DescribeCluster: rule('', empty),
  Metadata: rule('describe topic', ({ name }) => ({ topics: [{ name }] })),
  DescribeTopicPartitions: rule('describe topic', ({ name }) => ({ topics: [{ name }] })),
  Produce: rule('write topic', (topic) => produceRequest(topic, batchOf(['a']))),
  InitProducerId: rule('write transactional-id', ({ name }) => ({ transactionalId: name, transactionTimeoutMs: 1000 })),
  Fetch: rule('read topic', (topic) => fetchRequest(topic, [{}])),
  ListOffsets: rule('describe topic', (topic) => ({ topics: topicsOf(topic) })),
  OffsetForLeaderEpoch: rule('describe topic', ({ name }) => ({ topics: [{ topic: name, partitions: [{}] }] })),
  CreateTopics: rule('create topic', ({ name }) => ({ topics: [{ name: `${name}-new`, numPartitions: 1, replicationFactor: 1 }] })),
  DeleteTopics: rule('delete topic', ({ name }) => ({ topics: [{ name }] })),
  CreatePartitions: rule('alter topic', ({ name }) => ({ topics: [{ name, count: 2, assignments: null }] })),
  DeleteRecords: rule('delete topic', (topic) => ({ topics: topicsOf(topic) })),
  DescribeConfigs: rule('describe-configs topic', configs),
  AlterConfigs: rule('alter-configs topic', configs),
  IncrementalAlterConfigs: rule('alter-configs topic', configs),
  ListConfigResources: rule('describe-configs cluster', empty),
  DescribeProducers: rule('read topic', (topic) => ({ topics: indexed(topic) })),

  FindCoordinator: rule('describe group', ({ name }) => ({ coordinatorKeys: [name] })),
  JoinGroup: rule('read group', member),
  SyncGroup: rule('read group', member),
  Heartbeat: rule('read group', member),
  LeaveGroup: rule('read group', member),
  ConsumerGroupHeartbeat: rule('read group, describe topic', (topic) => ({ ...joining(topic), rebalanceTimeoutMs: 1000, topicPartitions: [] })),
  ShareGroupHeartbeat: rule('read group, describe topic', joining),
  OffsetCommit: rule('read group, read topic', (topic) => ({ groupId: topic.name, topics: topicsOf(topic), version: 9 })),
  OffsetFetch: rule('describe group, describe topic', (topic) => ({ groups: [{ groupId: topic.name, topics: indexed(topic) }], version: 9 })),
  OffsetDelete: rule('delete group, read topic', (topic) => ({ groupId: topic.name, topics: topicsOf(topic) })),
  DescribeGroups: rule('describe group', ({ name }) => ({ groups: [name] })),
  ConsumerGroupDescribe: rule('describe group', ({ name }) => ({ groupIds: [name] })),
  ShareGroupDescribe: rule('describe group', ({ name }) => ({ groupIds: [name] })),
  ListGroups: list('describe group'),
  DeleteGroups: rule('delete group', ({ name }) => ({ groupsNames: [name] })),
  ShareFetch: rule('read group, read topic', (topic) => ({ ...member(topic), maxRecords: 1, topics: topicsOf(topic) })),
  ShareAcknowledge: rule('read group', (topic) => ({ ...member(topic), shareSessionEpoch: 1 })),
  DescribeShareGroupOffsets: rule('describe group, describe topic', (topic) => ({ groups: [{ groupId: topic.name, topics: topicsOf(topic, [0]) }] })),
  AlterShareGroupOffsets: rule('read group, read topic', (topic) => ({ groupId: `${topic.name}-new`, topics: topicsOf(topic) })),
  DeleteShareGroupOffsets: rule('delete group, read topic', (topic) => ({ groupId: topic.name, topics: topicsOf(topic) })),

  AddPartitionsToTxn: rule('write transactional-id, write topic', (topic) => ({ v3AndBelowTransactionalId: topic.name, v3AndBelowTopics: topicsOf(topic, [0]) })),
  AddOffsetsToTxn: rule('write transactional-id, read group', (topic) => ({ ...holder(topic), groupId: topic.name })),
  TxnOffsetCommit: rule('write transactional-id, read group, read topic', (topic) => ({ ...holder(topic), groupId: topic.name, topics: topicsOf(topic), version: 5 })),
  EndTxn: rule('write transactional-id', holder),
  DescribeTransactions: rule('describe transactional-id', ({ name }) => ({ transactionalIds: [name] })),
  ListTransactions: list('describe transactional-id'),
  WriteTxnMarkers: rule('alter cluster', (topic) => ({ markers: [{ topics: indexed(topic) }] })),

  DescribeLogDirs: rule('describe cluster', empty),
  DescribeQuorum: rule('describe cluster', empty),
  ListPartitionReassignments: rule('describe cluster', empty),
  AlterPartitionReassignments: rule('alter cluster', empty),
  AlterReplicaLogDirs: rule('alter cluster', (topic) => ({ dirs: [{ path: '/bucket', topics: topicsOf(topic, [0]) }] })),
  ElectLeaders: rule('alter cluster', empty),
  UpdateFeatures: rule('alter cluster', empty),
  DescribeAcls: rule('describe cluster', () => ANY_ACL),
  CreateAcls: rule('alter cluster', ({ name }) => ({ creations: [{ resourceType: 2, resourceName: name, principal: 'User:x', host: '*', operation: 3, permissionType: 3 }] })),
  DeleteAcls: rule('alter cluster', () => ({ filters: [{ ...ANY_ACL, principalFilter: 'User:x', resourceNameFilter: null, hostFilter: null }] })),
  DescribeClientQuotas: rule('describe-configs cluster', empty),
  AlterClientQuotas: rule('alter-configs cluster', () => ({ entries: [{ entity: [{ entityType: 'user', entityName: 'x' }] }] })),
  DescribeUserScramCredentials: rule('describe cluster', () => ({ users: null })),
  AlterUserScramCredentials: rule('alter cluster', () => ({ deletions: [{ name: 'x', mechanism: 1 }] })),
};

/** Sends the requests, and takes as many responses before it hangs up. */
async function converse(call, requests, count = requests.length) {
  const stream = stepping(call);
  for (const request of requests) call.send(request);
  const responses = [];
  while (responses.length < count) responses.push(await stream.next());
  call.end();
  while (await stream.next());
  return responses;
}

const named = ({ name }) => ({ name });
const batch = ({ name }) => ({ topic: name, records: recordsOf(['a']) });
const limit = ({ name }) => ({ principal: 'User:x', topic: name, maxAgeMs: 1000 });

/** A unary method's rule gives its request. That of a stream makes the call. */
// prettier-ignore
export const GRPC_RULES: Record<string, Rule> = {
  whoAmI: rule('', empty),
  listUsers: rule('describe cluster', empty),
  setUserPassword: rule('alter cluster', ({ name }) => ({ name, password: 'long enough for anyone' })),
  deleteUser: rule('alter cluster', named),
  createAcls: rule('alter cluster', empty),
  listAcls: rule('describe cluster', empty),
  deleteAcls: rule('alter cluster', empty),
  setReplayLimit: rule('alter cluster', (topic) => ({ limit: limit(topic) })),
  listReplayLimits: rule('describe cluster', empty),
  deleteReplayLimit: rule('alter cluster', limit),
  getClusterStatus: rule('describe cluster', empty),
  listPendingMoves: rule('describe cluster', empty),
  listLostBrokers: rule('describe cluster', empty),
  drainBroker: rule('alter cluster', () => ({ nodeId: 9 })),
  movePartition: rule('alter cluster', ({ name }) => ({ topic: name, toNodeId: 1 })),
  acceptLoss: rule('alter cluster', empty),

  beginImport: rule('alter cluster', empty),
  listImports: rule('alter cluster', empty),
  importBatches: rule('alter cluster', empty),
  describeImport: rule('alter cluster, describe topic', batch),
  readBatches: rule('alter cluster, describe topic', batch),
  importPositions: rule('alter cluster, describe topic', batch),
  listReaders: rule('alter cluster, describe topic', batch),
  advanceImport: rule('alter cluster, describe topic', ({ name }) => ({ topic: name, stage: 2 })),

  createTopic: rule('create topic', ({ name }) => ({ name: `${name}-new` })),
  listTopics: list('describe topic'),
  describeTopic: rule('describe topic', named),
  configureTopic: rule('alter-configs topic', named),
  addPartitions: rule('alter topic', ({ name }) => ({ name, partitionCount: 2 })),
  listOffsets: rule('describe topic', named),
  deleteRecords: rule('delete topic', ({ name }) => ({ name, before: LATEST })),
  eraseKey: rule('delete topic', ({ name }) => ({ name, key: Buffer.from('key') })),
  getErasure: rule('describe topic', ({ erasureId }) => ({ id: erasureId })),
  deleteTopic: rule('delete topic', named),

  createProducer: rule('write topic', ({ name }) => ({ topic: name })),
  publish: rule('write topic', batch),
  publishStream: rule('write topic', (topic, api) => converse(api.publishStream(), [{ batch: batch(topic) }])),
  transact: rule('write transactional-id, write topic', (topic, api) => converse(api.transact(), [
    { kind: { case: 'start', value: { transactionalId: topic.name } } }, { kind: { case: 'publish', value: batch(topic) } },
  ])),
  read: rule('read topic', ({ name }, api) => all(api.read({ topic: name }))),
  consume: rule('read group, read topic', ({ name }, api) => converse(api.consume(), [
    { kind: { case: 'join', value: { group: `${name}-new`, topics: [name] } } },
  ], 2)),

  listGroups: list('describe group'),
  describeGroup: rule('describe group', ({ name }) => ({ group: name })),
  resetGroupOffsets: rule('read group, read topic', ({ name }) => ({ group: name, topic: name, to: EARLIEST })),
  deleteGroupOffsets: rule('delete group, read topic', ({ name }) => ({ group: name, topic: name })),
  deleteGroup: rule('delete group', ({ name }) => ({ group: name })),

  createSubscription: rule('alter-configs group, read topic', ({ name }) => ({ name: `${name}-new`, topic: name })),
  updateSubscription: rule('alter-configs group, read topic', named),
  seekSubscription: rule('alter-configs group, read topic', ({ name }) => ({ name, to: EARLIEST })),
  redrive: rule('alter-configs group, read topic', ({ name }, api) => all(api.redrive({ name }))),
  pauseSubscription: rule('alter-configs group', named),
  resumeSubscription: rule('alter-configs group', named),
  purgeSubscription: rule('delete group', named),
  deleteSubscription: rule('delete group', named),
  getSubscription: rule('describe group', named),
  getSubscriptionStats: rule('describe group', named),
  listSubscriptions: list('describe group'),
  listDeadLetters: rule('read group, read topic', named),
  receive: rule('read group, read topic', ({ name }) => ({ subscription: name })),
  receiveStream: rule('read group, read topic', ({ name }, api) => converse(api.receiveStream(), [{ start: { subscription: name } }])),
  settle: rule('read group, read topic', ({ name }) => ({ subscription: name })),
};

const about = ({ name }) => ({ query: `?name=${name}` });
const acting = (topic) => ({ ...about(topic), body: {} });

const schema = ({ name, schemaId }) => ({ subject: `${name}-value`, version: 1, id: schemaId });
const sending = (body) => (topic) => ({ ...schema(topic), body });
const posting = sending({ schema: '"string"' });

/** By method and path. A rule gives the path's parameters, and may give a `query` and a `body`. */
// prettier-ignore
export const HTTP_RULES: Record<string, Rule> = {
  'GET /': rule('', empty),
  'GET /main.js': rule('', empty),
  'GET /style.css': rule('', empty),
  'GET /icon.svg': rule('', empty),
  'GET /api/principal': rule('', empty),
  'GET /api/cluster': rule('describe cluster', empty),
  'GET /api/pulse': rule('describe cluster', empty),
  'GET /api/topics': list('describe topic'),
  'GET /api/topic': rule('describe topic', about),
  'GET /api/topic/records': rule('read topic', about),
  'GET /api/groups': list('describe group'),
  'GET /api/group': rule('describe group', about),
  'POST /api/group/reset': rule('read group, read topic', (topic) => ({ ...about(topic), body: { topic: topic.name, to: 'earliest', effect: 'store' } })),
  'GET /api/queues': list('describe group'),
  'GET /api/queue': rule('describe group', about),
  'GET /api/queue/dead-letters': rule('read group, read topic', about),
  'POST /api/queue/redrive': rule('alter-configs group, read topic', (topic) => ({ ...about(topic), body: { ids: 'all' } })),
  'POST /api/queue/pause': rule('alter-configs group', acting),
  'POST /api/queue/resume': rule('alter-configs group', acting),
  'POST /api/queue/purge': rule('delete group', acting),

  'GET /registry': rule('', empty),
  'GET /registry/contexts': rule('', empty),
  'GET /registry/schemas/types': rule('', empty),
  'GET /registry/schemas': list('describe topic', ({ name }) => ({ query: `?subjectPrefix=${name}` })),
  'GET /registry/schemas/ids/:id': rule('describe topic', schema),
  'GET /registry/schemas/ids/:id/schema': rule('describe topic', schema),
  'GET /registry/schemas/ids/:id/versions': rule('describe topic', schema),
  'GET /registry/schemas/ids/:id/subjects': rule('describe topic', schema),
  'GET /registry/subjects': list('describe topic'),
  'POST /registry/subjects/:subject': rule('describe topic', posting),
  'DELETE /registry/subjects/:subject': rule('alter-configs topic', schema),
  'GET /registry/subjects/:subject/versions': rule('describe topic', schema),
  'POST /registry/subjects/:subject/versions': rule('write topic', posting),
  'GET /registry/subjects/:subject/versions/:version': rule('describe topic', schema),
  'GET /registry/subjects/:subject/versions/:version/schema': rule('describe topic', schema),
  'GET /registry/subjects/:subject/versions/:version/referencedby': rule('describe topic', schema),
  'DELETE /registry/subjects/:subject/versions/:version': rule('alter-configs topic', schema),
  'POST /registry/compatibility/subjects/:subject/versions': rule('describe topic', posting),
  'POST /registry/compatibility/subjects/:subject/versions/:version': rule('describe topic', posting),
  'GET /registry/config': rule('describe cluster', empty),
  'PUT /registry/config': rule('alter-configs cluster', sending({ compatibility: 'BACKWARD' })),
  'DELETE /registry/config': rule('alter-configs cluster', empty),
  'GET /registry/mode': rule('describe cluster', empty),
  'PUT /registry/mode': rule('alter-configs cluster', sending({ mode: 'READWRITE' })),
  'DELETE /registry/mode': rule('alter-configs cluster', empty),
  'GET /registry/config/:subject': rule('describe topic', schema),
  'PUT /registry/config/:subject': rule('alter-configs topic', sending({ compatibility: 'BACKWARD' })),
  'DELETE /registry/config/:subject': rule('alter-configs topic', schema),
  'GET /registry/mode/:subject': rule('describe topic', schema),
  'PUT /registry/mode/:subject': rule('alter-configs topic', sending({ mode: 'READWRITE' })),
  'DELETE /registry/mode/:subject': rule('alter-configs topic', schema),
};
