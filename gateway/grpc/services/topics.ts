import { topicNamed } from '#broker/access/model';
import type { Erasure } from '#broker/erasure/erasures';
import { unwrap } from '#broker/routing/forwarding';
import type { TopicRow } from '#metadata/rows';
import {
  type ConfigSchema,
  type ErasureSchema,
  ErasureStage,
  type TopicSchema,
  TopicService,
} from '#proto/generated/weir/v1/topic_pb';
import { badRequest } from '../errors.ts';
import { type CallContext, type Method, type Reply, unary } from '../method.ts';
import { pageOf, positionOf, requiredPosition } from '../shapes.ts';

const { method } = TopicService;

const ERASURE_STAGES: Record<Erasure['stage'], ErasureStage> = {
  records: ErasureStage.RECORDS,
  'dead-letters': ErasureStage.DEAD_LETTERS,
  disks: ErasureStage.DISKS,
  bucket: ErasureStage.BUCKET,
  done: ErasureStage.DONE,
};

function erasureOf(erasure: Erasure): Reply<typeof ErasureSchema> {
  return { ...erasure, stage: ERASURE_STAGES[erasure.stage], problem: erasure.problem ?? undefined };
}

function topicOf({ name, id, shardIds }: TopicRow): Reply<typeof TopicSchema> & { name: string } {
  return { name, id, partitionCount: shardIds.length };
}

function configsOf({ broker, principal }: CallContext, topic: TopicRow): Reply<typeof ConfigSchema>[] {
  if (!broker.access.allows(principal, 'describe-configs', topicNamed(topic.name))) return [];
  return broker.topics.describeConfigs(principal, topic).map(({ name, value, source, documentation }) => ({
    name,
    value,
    isDefault: source !== 'topic',
    documentation,
  }));
}

function currentTopic({ broker, principal, signal }: CallContext, name: string): Promise<TopicRow> {
  return broker.routing.partitions.find(principal, name, { signal });
}

export const topicMethods: Method[] = [
  unary(method.createTopic, async ({ broker, principal }, { name, partitionCount, configs }) => {
    if (partitionCount < 0) throw badRequest(`A topic cannot have ${partitionCount} partitions`);
    const [outcome] = await broker.topics.create(principal, [{ name, partitions: partitionCount || -1, configs }]);
    const { id, partitions } = unwrap(outcome!);
    return { topic: { name, id, partitionCount: partitions } };
  }),

  unary(method.listTopics, ({ broker, principal }, request) => {
    const { items, nextPageToken } = pageOf(broker.topics.list(principal).map(topicOf), request, ({ name }) => name);
    return { topics: items, nextPageToken };
  }),

  unary(method.describeTopic, async (context, { name }) => {
    const topic = await currentTopic(context, name);
    const partitions = await context.broker.routing.partitions.describe(context.principal, topic, context.signal);
    return {
      topic: topicOf(topic),
      partitions: partitions.map(({ extent, ...partition }) => ({ ...partition, ...extent })),
      configs: configsOf(context, topic),
    };
  }),

  unary(method.configureTopic, async (context, { name, set, unset }) => {
    const edits = [...set, ...unset.map((config) => ({ name: config, value: null, operation: 'delete' as const }))];
    unwrap((await context.broker.topics.configure(context.principal, [{ name, mode: 'edit', edits }]))[0]);
    if (!context.broker.access.allows(context.principal, 'describe', topicNamed(name))) return {};
    return { configs: configsOf(context, await currentTopic(context, name)) };
  }),

  unary(method.addPartitions, async (context, { name, partitionCount }) => {
    unwrap((await context.broker.topics.addPartitions(context.principal, [{ name, partitions: partitionCount }]))[0]);
    return { topic: topicOf(await currentTopic(context, name)) };
  }),

  unary(method.listOffsets, async (context, request) => {
    const { broker, principal, signal } = context;
    const at = positionOf(request.at) ?? { at: 'latest' };
    const topic = await currentTopic(context, request.name);
    return { offsets: await broker.routing.partitions.offsetsWithin(principal, topic, { at, signal }) };
  }),

  unary(method.deleteRecords, async (context, request) => {
    const { broker, principal, signal } = context;
    const before = requiredPosition('before', request.before);
    const topic = await currentTopic(context, request.name);
    return { startOffsets: await broker.routing.partitions.deleteRecords(principal, topic, { before, signal }) };
  }),

  unary(method.eraseKey, async ({ broker, principal }, { name, key }) => {
    if (key === undefined) throw badRequest('The key is required');
    return { erasure: erasureOf(await broker.erasures.start(principal, { topic: name, key: Buffer.from(key) })) };
  }),

  unary(method.getErasure, async ({ broker, principal }, { id }) => ({
    erasure: erasureOf(await broker.erasures.describe(principal, Number(id))),
  })),

  unary(method.deleteTopic, async ({ broker, principal }, { name }) => {
    unwrap((await broker.topics.delete(principal, [name]))[0]);
    return {};
  }),
];
