import { describe, expect, test } from 'vitest';
import {
  configList,
  createTopic,
  deleteTopic,
  describeTopic,
  eventually,
  fetchPartition,
  fetchValues,
  produceValues,
  requestTopic,
  TIMEOUT_MS,
  untilServed,
} from '../support/kafka-requests.ts';
import { uniqueName } from '../support/kafka-target.ts';
import { MISSING_TOPIC, weirOnly, wire } from './broker.ts';

const refusal = (error) => ({ error, errorMessage: expect.stringMatching(/\w/) });

describe('CreateTopics', () => {
  test('applies the defaults, and answers with what it made', async () => {
    const created = await requestTopic(wire, {
      configs: configList({ 'retention.ms': 5000, 'min.insync.replicas': 1 }),
    });
    expect(created).toMatchObject({ error: 'NONE', errorMessage: null, numPartitions: 1, replicationFactor: 1 });
    expect(created.configs).toContainEqual(
      expect.objectContaining({ name: 'retention.ms', value: '5000', configSource: 1 }),
    );
    await eventually(() => describeTopic(wire, created.name)).toMatchObject({ topicId: created.topicId });
  });

  // One Apache Kafka broker cannot hold three replicas.
  weirOnly('accepts the replication that applications ask of a cluster', async () => {
    const topic = await requestTopic(wire, { replicationFactor: 3, configs: configList({ 'min.insync.replicas': 2 }) });
    expect(topic.error).toBe('NONE');
    expect(await produceValues(wire, topic, ['a'])).toMatchObject({ baseOffset: 0 });
  });

  test('counts the partitions of an explicit assignment', async () => {
    const assignments = [0, 1, 2].map((partitionIndex) => ({ partitionIndex, brokerIds: [1] }));
    expect(await requestTopic(wire, { assignments })).toMatchObject({ error: 'NONE', numPartitions: 3 });
  });

  test('only validates when told to', async () => {
    const name = uniqueName();
    expect(await requestTopic(wire, { name }, { validateOnly: true })).toMatchObject({ error: 'NONE' });
    expect(await requestTopic(wire, { name })).toMatchObject({ error: 'NONE' });
    expect(await requestTopic(wire, { name }, { validateOnly: true })).toMatchObject(refusal('TOPIC_ALREADY_EXISTS'));
    expect(await requestTopic(wire, { name })).toMatchObject(refusal('TOPIC_ALREADY_EXISTS'));
  });

  test.for(['__proto__', 'constructor', 'x'.repeat(249)])('takes the name %s like any other', async (name) => {
    const topic = await createTopic(wire, { name });
    await produceValues(wire, topic, ['a']);
    expect(await fetchValues(wire, topic)).toEqual(['a']);
  });

  test.for([
    ['an empty name', { name: '' }, 'INVALID_TOPIC_EXCEPTION'],
    ['the name ..', { name: '..' }, 'INVALID_TOPIC_EXCEPTION'],
    ['a slash in the name', { name: 'a/b' }, 'INVALID_TOPIC_EXCEPTION'],
    ['a name of 250 characters', { name: 'x'.repeat(250) }, 'INVALID_TOPIC_EXCEPTION'],
    ['no partitions', { numPartitions: 0 }, 'INVALID_PARTITIONS'],
    ['no replicas', { replicationFactor: 0 }, 'INVALID_REPLICATION_FACTOR'],
    ['an unknown config', { configs: configList({ 'no.such': 1 }) }, 'INVALID_CONFIG'],
    ['a config that is not a number', { configs: configList({ 'retention.ms': 'soon' }) }, 'INVALID_CONFIG'],
    ['a config without a value', { configs: [{ name: 'retention.ms', value: null }] }, 'INVALID_CONFIG'],
    [
      'both a count and an assignment',
      { numPartitions: 1, assignments: [{ partitionIndex: 0, brokerIds: [1] }] },
      'INVALID_REQUEST',
    ],
    [
      'an assignment with a gap',
      { assignments: [{ partitionIndex: 1, brokerIds: [1] }] },
      'INVALID_REPLICA_ASSIGNMENT',
    ],
  ])('refuses %s, and says why', async ([, fields, error]) => {
    expect(await requestTopic(wire, fields)).toMatchObject(refusal(error));
  });

  test('refuses a name that is given twice, and creates the others', async () => {
    const [twice, once] = [uniqueName(), uniqueName()];
    const topics = [twice, twice, once].map((name) => ({ name, numPartitions: 1, replicationFactor: 1 }));
    const answer = await wire.call('CreateTopics', { topics });
    expect(Object.fromEntries(answer.topics.map(({ name, error }) => [name, error]))).toEqual({
      [twice]: 'INVALID_REQUEST',
      [once]: 'NONE',
    });
  });
});

describe('CreatePartitions', () => {
  async function grow({ name }, count, validateOnly?) {
    const topics = [{ name, count, assignments: null }];
    return (await wire.call('CreatePartitions', { topics, timeoutMs: TIMEOUT_MS, validateOnly })).results[0];
  }

  test('adds empty partitions and leaves the old ones alone', async () => {
    const topic = await createTopic(wire);
    await produceValues(wire, topic, ['old']);
    expect(await grow(topic, 5, true)).toMatchObject({ error: 'NONE' });
    expect(await grow(topic, 3)).toMatchObject({ error: 'NONE' });
    await untilServed(wire, topic, 2);
    expect(await produceValues(wire, topic, ['new'], { partition: 2 })).toMatchObject({ baseOffset: 0 });
    expect(await fetchValues(wire, topic)).toEqual(['old']);
  });

  test('refuses a count that is not higher, and an unknown topic', async () => {
    const topic = await createTopic(wire, { partitions: 2 });
    expect(await grow(topic, 2)).toMatchObject(refusal('INVALID_PARTITIONS'));
    expect(await grow(topic, 1)).toMatchObject(refusal('INVALID_PARTITIONS'));
    expect(await grow(MISSING_TOPIC, 2)).toMatchObject({ error: 'UNKNOWN_TOPIC_OR_PARTITION' });
  });
});

describe('DeleteTopics', () => {
  test('a topic made again under the same name has a new id and none of the records', async () => {
    const old = await createTopic(wire);
    await produceValues(wire, old, ['old']);
    expect(await deleteTopic(wire, { topicId: old.topicId })).toMatchObject({ ...old, error: 'NONE' });
    await eventually(() => describeTopic(wire, old.name)).toMatchObject({ error: 'UNKNOWN_TOPIC_OR_PARTITION' });

    const fresh = await createTopic(wire, { name: old.name });
    expect(fresh.topicId).not.toBe(old.topicId);
    expect(await produceValues(wire, fresh, ['new'])).toMatchObject({ baseOffset: 0 });
    expect(await fetchValues(wire, fresh)).toEqual(['new']);
    expect(await fetchPartition(wire, old)).toMatchObject({ error: 'UNKNOWN_TOPIC_ID' });
  });

  test('refuses an unknown name, an unknown id, both at once, and neither', async () => {
    const { name, topicId } = MISSING_TOPIC;
    expect(await deleteTopic(wire, { name })).toMatchObject({ error: 'UNKNOWN_TOPIC_OR_PARTITION' });
    expect(await deleteTopic(wire, { topicId })).toMatchObject({ error: 'UNKNOWN_TOPIC_ID' });
    expect(await deleteTopic(wire, await createTopic(wire))).toMatchObject(refusal('INVALID_REQUEST'));
    expect(await deleteTopic(wire, {})).toMatchObject(refusal('INVALID_REQUEST'));
  });
});
