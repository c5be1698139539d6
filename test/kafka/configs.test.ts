import { describe, expect, test } from 'vitest';
import { batchOf, configList, createTopic, eventually, produce, RESOURCE } from '../support/kafka-requests.ts';
import { MISSING_TOPIC, wire } from './broker.ts';

const SOURCE = { topic: 1, default: 5 };
const TYPE = { long: 5, list: 7 };
const [SET, DELETE, APPEND] = [0, 1, 2];

const topicResource = ({ name }) => ({ resourceType: RESOURCE.topic, resourceName: name });

async function describeResource(resource, { keys = null, ...fields } = {}) {
  const request = { resources: [{ ...resource, configurationKeys: keys }], ...fields };
  const { error, configs } = (await wire.call('DescribeConfigs', request)).results[0];
  return { error, configs: Object.fromEntries(configs.map((config) => [config.name, config])) };
}

/** The configs that are set on the topic itself. */
async function overridesOf(topic) {
  const configs = Object.values((await describeResource(topicResource(topic))).configs);
  const own = configs.filter(({ configSource }) => configSource === SOURCE.topic);
  return Object.fromEntries(own.map(({ name, value }) => [name, value]));
}

async function alter(api, topic, configs, validateOnly?) {
  return (await wire.call(api, { resources: [{ ...topicResource(topic), configs }], validateOnly })).responses[0];
}

const change = (configOperation, name, value = null) => ({ configOperation, name, value });

describe('DescribeConfigs', () => {
  test("gives all of a topic's configs, each with its source and type", async () => {
    const topic = await createTopic(wire, { configs: { 'retention.ms': 604_800_000 } });
    const byDefault = (value) => ({ value, configSource: SOURCE.default, readOnly: false, isSensitive: false });
    expect((await describeResource(topicResource(topic))).configs).toMatchObject({
      'retention.ms': { value: '604800000', configSource: SOURCE.topic, configType: TYPE.long, synonyms: [] },
      'cleanup.policy': { ...byDefault('delete'), configType: TYPE.list },
      'retention.bytes': byDefault('-1'),
      'compression.type': byDefault('producer'),
      'max.message.bytes': byDefault('1048588'),
      'message.timestamp.type': byDefault('CreateTime'),
      'segment.bytes': byDefault('1073741824'),
      'delete.retention.ms': byDefault('86400000'),
      'min.insync.replicas': { value: '1' },
    });
  });

  test('gives only the keys asked for, and on request where else a value is set', async () => {
    const topic = await createTopic(wire, { configs: { 'retention.bytes': 1000 } });
    const options = { keys: ['retention.bytes', 'no.such'], includeSynonyms: true };
    const { configs } = await describeResource(topicResource(topic), options);
    expect(Object.keys(configs)).toEqual(['retention.bytes']);
    expect(configs['retention.bytes'].synonyms).toMatchObject([
      { name: 'retention.bytes', value: '1000', source: SOURCE.topic },
      { value: '-1', source: SOURCE.default },
    ]);
  });

  test("gives a broker's configs, and the cluster's defaults", async () => {
    expect((await describeResource({ resourceType: RESOURCE.broker, resourceName: '1' })).configs).toMatchObject({
      'node.id': { value: '1', readOnly: true },
      'num.partitions': { value: '1', configSource: SOURCE.default },
      'auto.create.topics.enable': { value: 'true' },
      'default.replication.factor': { value: '1' },
      'delete.topic.enable': { value: 'true' },
      'message.max.bytes': { value: '1048588' },
    });
    expect(await describeResource({ resourceType: RESOURCE.broker, resourceName: '' })).toMatchObject({
      error: 'NONE',
    });
  });

  test('refuses an unknown topic, and a broker id that is not a number', async () => {
    expect(await describeResource(topicResource(MISSING_TOPIC))).toMatchObject({ error: 'UNKNOWN_TOPIC_OR_PARTITION' });
    expect(await describeResource({ resourceType: RESOURCE.broker, resourceName: 'x' })).toMatchObject({
      error: 'INVALID_REQUEST',
    });
  });
});

describe('changing configs', () => {
  test('AlterConfigs replaces them all', async () => {
    const topic = await createTopic(wire, { configs: { 'retention.ms': 5000 } });
    expect(await alter('AlterConfigs', topic, configList({ 'retention.bytes': 10 }))).toMatchObject({ error: 'NONE' });
    await eventually(() => overridesOf(topic)).toEqual({ 'retention.bytes': '10' });
  });

  test('IncrementalAlterConfigs touches only those that it names, and nothing when it only validates', async () => {
    const topic = await createTopic(wire, { configs: { 'retention.ms': 5000, 'segment.ms': 60_000 } });
    expect(await alter('IncrementalAlterConfigs', topic, [change(DELETE, 'segment.ms')], true)).toMatchObject({
      error: 'NONE',
    });
    await alter('IncrementalAlterConfigs', topic, [
      change(DELETE, 'retention.ms'),
      change(SET, 'retention.bytes', '10'),
    ]);
    await eventually(() => overridesOf(topic)).toEqual({ 'retention.bytes': '10', 'segment.ms': '60000' });
  });

  test('a change reaches a partition that is in use', async () => {
    const topic = await createTopic(wire);
    const send = () => produce(wire, topic, batchOf(['x'.repeat(500)]));
    expect(await send()).toMatchObject({ error: 'NONE' });
    await alter('IncrementalAlterConfigs', topic, [change(SET, 'max.message.bytes', '100')]);
    await eventually(send).toMatchObject({ error: 'MESSAGE_TOO_LARGE' });
  });

  test.for([
    ['an unknown name', change(SET, 'no.such', '1'), 'INVALID_CONFIG'],
    ['a value out of range', change(SET, 'retention.ms', '-2'), 'INVALID_CONFIG'],
    ['a value that is not one of the choices', change(SET, 'message.timestamp.type', 'Now'), 'INVALID_CONFIG'],
    ['appending to what is not a list', change(APPEND, 'retention.ms', '1'), 'INVALID_CONFIG'],
    ['setting without a value', change(SET, 'retention.ms'), 'INVALID_REQUEST'],
    ['a name given twice', change(SET, 'retention.bytes', '11'), 'INVALID_REQUEST'],
  ])('%s is refused, with the rest of the change', async ([, wrong, error]) => {
    const topic = await createTopic(wire);
    const answer = await alter('IncrementalAlterConfigs', topic, [change(SET, 'retention.bytes', '10'), wrong]);
    expect(answer).toMatchObject({ error, errorMessage: expect.stringMatching(/\w/) });
    expect(await overridesOf(topic)).toEqual({});
  });

  test.for(['AlterConfigs', 'IncrementalAlterConfigs'])('%s refuses an unknown topic', async (api) => {
    const answer = await alter(api, MISSING_TOPIC, [change(SET, 'retention.ms', '1')]);
    expect(answer).toMatchObject({ error: 'UNKNOWN_TOPIC_OR_PARTITION' });
  });
});
