import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { SchemaRegistry } from '@kafkajs/confluent-schema-registry';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { IsolatedEvaluator } from '#broker/schemas/isolated-evaluator';
import { connect } from '#client/index';
import { CODECS } from '#protocol/compression/payload';
import { buildBatch } from '#protocol/records';
import { nodeClock } from '#runtime/node/clock';
import { collect, newName, serverOf, startProgram } from '../support/client.ts';
import { connectKafka } from '../support/kafka-wire.ts';
import { describeWith } from '../support/programs-suite.ts';
import { CLIENTS_DIR, program } from '../support/programs.ts';
import { avroRecord as record, framed, registryAt } from '../support/registry.ts';
import { startWeir } from '../support/weir.ts';

let weir, registry, client;
const COUNT = { type: 'object', properties: { count: { type: 'integer' } } };

beforeAll(async () => {
  weir = await startWeir();
  registry = registryAt(weir.httpUrl);
  client = connect(serverOf(weir), { timeoutMs: 120_000 });
  return () => client.close({ timeoutMs: 0 }).finally(() => weir.dispose());
});

async function strictTopic(name = newName(), configs: object = { 'weir.schema.value': 'topic' }) {
  await client.topics.create(name, { partitions: 1, configs });
  return name;
}

const valuesIn = async (topic) =>
  (await collect(client.read(topic, { from: 'earliest', follow: false }))).map(({ value }) => value);

test.each([undefined, ...CODECS])(
  'a Kafka batch with one bad record is refused whole (codec %#)',
  async (compression) => {
    const topic = await strictTopic();
    const { id } = await registry.register(`${topic}-value`, COUNT, { schemaType: 'JSON' });
    const wire = await connectKafka(weir.bootstrap);
    onTestFinished(() => wire.close());
    const produce = async (...values) => {
      const records = buildBatch({ records: values.map((value) => ({ timestamp: Date.now(), value })), compression });
      const topicData = [{ name: topic, partitionData: [{ index: 0, records }] }];
      return (await wire.call('Produce', { acks: -1, timeoutMs: 60_000, topicData }, 9)).responses[0]
        .partitionResponses[0];
    };
    const good = framed(id, '{"count":1}');
    expect(await produce(good, framed(id, '{"count":"one"}'))).toMatchObject({
      error: 'INVALID_RECORD',
      errorMessage: `record 1 is refused: its value does not fit schema ${id}: /count must be integer`,
    });
    expect(await produce(good, null)).toMatchObject({ error: 'NONE', baseOffset: 0 });
  },
);

test('gRPC refuses a record with no schema, or with one that its topic does not allow', async () => {
  const topic = await strictTopic(newName(), { 'weir.schema.key': 'any', 'weir.schema.value': 'topic' });
  const own = (await registry.register(`${topic}-value`, record({ name: 'string' }))).id;
  const foreign = (await registry.register(newName(), '"boolean"')).id;
  const [key, value] = [framed(foreign, [1]), framed(own, [2, 120])];
  const refusalOf = (sent) => client.publish(topic, { key, value, ...sent }).catch((error) => error.message);
  await client.publish(topic, { key, value });
  expect(await refusalOf({ value: 'plain' })).toContain('its value does not start with a zero byte');
  expect(await refusalOf({ value: key })).toContain(`not a version of the subject "${topic}-value"`);
  expect(await refusalOf({ value: framed(own, [4, 120]) })).toContain('the field name is cut short');
  expect(await refusalOf({ key: framed(foreign, [2]) })).toContain('its key does not fit');
  await registry.delete(`/subjects/${topic}-value`);
  expect(await refusalOf({})).toContain('not a version of');
  expect(await valuesIn(topic)).toEqual([value]);
});

test('the console shows a record by its schema, and as bytes if it does not fit', async () => {
  const topic = await strictTopic(newName(), {});
  const { id } = await registry.register(newName(), record({ name: 'string' }));
  for (const payload of [
    [2, 120],
    [4, 120],
  ])
    await client.publish(topic, { value: framed(id, payload) });
  const { records } = await (await fetch(`${weir.httpUrl}/api/topic/records?name=${topic}`)).json();
  expect(records.map(({ value }) => value)).toMatchObject([
    { form: 'decoded', text: '{"name":"x"}', schema: `Avro ${id}` },
    { form: 'hex' },
  ]);
});

test.each([
  ['AVRO', JSON.stringify({ ...record({ count: 'int' }), namespace: 'shop' })],
  ['JSON', JSON.stringify(COUNT)],
  ['PROTOBUF', 'syntax = "proto3"; package shop; message Order { int32 count = 1; }'],
])('@kafkajs/confluent-schema-registry round-trips %s', async (type, schema) => {
  const topic = await strictTopic();
  const [writer, reader] = [0, 1].map(() => new SchemaRegistry({ host: `${weir.httpUrl}/registry` }));
  const subject = `${topic}-value`;
  const { id } = await writer.register({ type, schema }, { subject, compatibility: 'FULL' });
  await client.publish(topic, { value: await writer.encode(id, { count: 7 }) });
  expect({ ...(await reader.decode((await valuesIn(topic))[0])) }).toEqual({ count: 7 });
  expect(await reader.getLatestSchemaId(subject)).toBe(id);
  expect(await reader.getRegistryIdBySchema(subject, { type, schema })).toBe(id);
  expect(await registry.get(`/config/${subject}`)).toEqual({ compatibilityLevel: 'FULL' });
});

await describeWith(['confluent-serializers'], "confluent-kafka's serializers", () => {
  test('round-trip Avro, JSON Schema, and Protobuf with references', async () => {
    for (const format of ['avro', 'json', 'protobuf']) await strictTopic(`py-${format}`);
    const args = [join(CLIENTS_DIR, 'serializers', 'round_trip.py'), weir.bootstrap, `${weir.httpUrl}/registry`];
    const { code, stdout, stderr } = await startProgram(await program('confluent-serializers'), args).exited;
    expect(code, stderr).toBe(0);
    expect(JSON.parse(stdout)).toEqual({
      avro: { id: 7 },
      json: { id: 7 },
      protobuf: { id: 7, customer: { name: 'Zoë' }, at: '1970-01-01T00:01:00Z' },
      incompatible: 409,
    });
  });
});

describe('the process that checks schemas', () => {
  function evaluatorWith(limits) {
    const built = fileURLToPath(new URL('../../dist/bundle/evaluator-process.js', import.meta.url));
    const evaluator = new IsolatedEvaluator(nodeClock, { program: built, ...limits });
    onTestFinished(() => evaluator.close());
    return (lane, schema, text) => {
      const source = { schemaType: 'JSON', text: JSON.stringify(schema), dependencies: [] };
      return evaluator.run(lane, { kind: 'decode', digest: source.text, source, payload: Buffer.from(text) });
    };
  }

  test('stops a pattern that backtracks, and lets other topics take turns', async () => {
    const decode = evaluatorWith({ maxJobMs: 800 });
    const order = [];
    const slow = () => decode('slow', { pattern: '^(?=a)(a+)+$' }, `"${'a'.repeat(100)}!"`).catch((error) => error);
    const quick = (lane) => decode(lane, {}, '1').then(() => order.push(lane));
    const [stopped] = await Promise.all([slow(), ...['slow', 'slow', 'slow', 'other'].map(quick)]);
    expect(stopped).toMatchObject({ code: 'INVALID_RECORD', message: 'checking it takes more than 800 ms' });
    expect(order).toEqual(['slow', 'slow', 'other', 'slow']);
  });

  test('is replaced when a record exhausts its memory', async () => {
    const decode = evaluatorWith({ heapMib: 24, maxJobMs: 60_000 });
    await expect(decode('a', {}, `[${'{},'.repeat(2_000_000)}{}]`)).rejects.toThrow('takes more than 24 MiB');
    expect(await decode('a', {}, '1')).toBe('1');
  });
});
