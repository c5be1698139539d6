import { describe, expect, test } from 'vitest';
import { createTopic, describeTopic, eventually, produceValues } from '../support/kafka-requests.ts';
import { uniqueName } from '../support/kafka-target.ts';
import { MISSING_TOPIC, NODE, wire } from './broker.ts';

const NOT_ASKED_FOR = -(2 ** 31);
const operations = (...codes) => codes.reduce((bits, code) => bits | (1 << code), 0);

const namesIn = ({ topics }) => topics.map(({ name }) => name);

describe('Metadata', () => {
  test('describes a topic by its name or its id', async () => {
    const topic = await createTopic(wire, { partitions: 2 });
    const led = { error: 'NONE', leaderId: 1, replicaNodes: [1], isrNodes: [1], offlineReplicas: [] };
    for (const which of [{ name: topic.name }, { name: null, topicId: topic.topicId }]) {
      const { topics } = await wire.call('Metadata', { topics: [which] });
      expect(topics).toMatchObject([{ ...topic, error: 'NONE', isInternal: false, partitions: [led, led] }]);
      expect(topics[0].partitions.map(({ partitionIndex }) => partitionIndex).sort()).toEqual([0, 1]);
    }
  });

  test('null asks for all topics; an empty list for none, except in version 0', async () => {
    const { name } = await createTopic(wire);
    expect(namesIn(await wire.call('Metadata', { topics: null }))).toContain(name);
    expect(namesIn(await wire.call('Metadata', { topics: [] }))).toEqual([]);
    expect(namesIn(await wire.call('Metadata', { topics: [] }, 0))).toContain(name);
  });

  test('answers once for a topic that is named twice', async () => {
    const { name } = await createTopic(wire);
    expect(namesIn(await wire.call('Metadata', { topics: [{ name }, { name }] }))).toEqual([name]);
  });

  test.for([3, 12])('version %i creates a missing topic with one partition', async (version) => {
    const name = uniqueName();
    await wire.call('Metadata', { topics: [{ name }], allowAutoTopicCreation: true }, version);
    await eventually(() => describeTopic(wire, name)).toMatchObject({ error: 'NONE', partitions: [{ leaderId: 1 }] });
  });

  test('reports an unknown name, an unknown id and an illegal name', async () => {
    const errorFor = async (which, allowAutoTopicCreation) =>
      (await wire.call('Metadata', { topics: [which], allowAutoTopicCreation })).topics[0].error;
    expect(await errorFor({ name: MISSING_TOPIC.name }, false)).toBe('UNKNOWN_TOPIC_OR_PARTITION');
    expect(await errorFor({ name: null, topicId: MISSING_TOPIC.topicId }, true)).toBe('UNKNOWN_TOPIC_ID');
    expect(await errorFor({ name: 'no spaces' }, true)).toBe('INVALID_TOPIC_EXCEPTION');
    expect(await errorFor({ name: 'no spaces' }, false)).toBe('INVALID_TOPIC_EXCEPTION');
  });

  test('lists the operations that are allowed on a topic only when asked', async () => {
    const topics = [{ name: (await createTopic(wire)).name }];
    const allowed = async (includeTopicAuthorizedOperations) =>
      (await wire.call('Metadata', { topics, includeTopicAuthorizedOperations })).topics[0].topicAuthorizedOperations;
    expect(await allowed(false)).toBe(NOT_ASKED_FOR);
    expect(await allowed(true)).toBe(operations(3, 4, 5, 6, 7, 8, 10, 11));
  });
});

describe('DescribeCluster', () => {
  test('agrees with Metadata', async () => {
    const { clusterId, controllerId } = await wire.call('Metadata', { topics: [] });
    expect(clusterId).toMatch(/^[\w-]{22}$/);
    expect(await wire.call('DescribeCluster', {})).toMatchObject({
      error: 'NONE',
      clusterId,
      controllerId,
      brokers: [{ brokerId: 1, host: NODE.host, port: NODE.port, rack: null, isFenced: false }],
      clusterAuthorizedOperations: NOT_ASKED_FOR,
    });
  });

  test('refuses to stand in for a controller endpoint', async () => {
    expect(await wire.call('DescribeCluster', { endpointType: 2 })).toMatchObject({
      error: 'MISMATCHED_ENDPOINT_TYPE',
    });
  });
});

describe('DescribeLogDirs', () => {
  const sizesIn = async (topics, name) => {
    const { results } = await wire.call('DescribeLogDirs', { topics });
    expect(results).toMatchObject([{ error: 'NONE', logDir: expect.stringMatching(/./) }]);
    const { partitions } = results[0].topics.find((topic) => topic.name === name);
    return Object.fromEntries(partitions.map(({ partitionIndex, partitionSize }) => [partitionIndex, partitionSize]));
  };

  test('gives the size of every partition, or of those named', async () => {
    const topic = await createTopic(wire, { partitions: 2 });
    await produceValues(wire, topic, ['x'.repeat(1000)], { partition: 1 });
    expect(await sizesIn(null, topic.name)).toEqual({ 0: 0, 1: 1070 });
    expect(await sizesIn([{ topic: topic.name, partitions: [1, 9] }], topic.name)).toEqual({ 1: 1070 });
  });
});
