import { expect, test } from 'vitest';
import {
  batchOf,
  createTopic,
  deleteRecords,
  fetchValues,
  initProducer,
  LATEST,
  produce,
} from '../support/kafka-requests.ts';
import { connect, wire } from './broker.ts';

const LAST_SEQUENCE = 2 ** 31 - 1;

/** A topic, and a way to send to it as one producer. */
async function newProducer() {
  const [topic, producer] = [await createTopic(wire, { partitions: 2 }), await initProducer(wire)];
  const send = (baseSequence, values, { client = wire, partition = 0, epoch = producer.epoch } = {}) =>
    produce(client, topic, batchOf(values, { producer: { id: producer.id, epoch, baseSequence } }), { partition });
  return { topic, send };
}

const at = (baseOffset) => ({ error: 'NONE', baseOffset });
const refused = (error) => ({ error, baseOffset: -1 });

test('each producer gets an id of its own, at epoch 0', async () => {
  const producers = await Promise.all(Array.from({ length: 20 }, () => initProducer(wire)));
  expect(new Set(producers.map(({ id }) => id)).size).toBe(20);
  expect(producers.filter(({ id, epoch }) => id < 0 || epoch !== 0)).toEqual([]);
});

test('a retry of any of the last five batches gets its first offset and writes nothing', async () => {
  const { topic, send } = await newProducer();
  const batch = (index) => send(index * 2, [`${index}a`, `${index}b`]);
  for (let index = 0; index < 6; index++) await batch(index);
  for (const index of [5, 1, 3, 2, 4]) expect(await batch(index)).toMatchObject(at(index * 2));
  expect(await batch(0)).toMatchObject(refused('OUT_OF_ORDER_SEQUENCE_NUMBER'));
  expect(await fetchValues(wire, topic)).toHaveLength(12);
});

test('a retry that races its original on another connection is answered once there is one safe copy', async () => {
  const { topic, send } = await newProducer();
  const clients = [await connect(), await connect()];
  for (let sequence = 0; sequence < 30; sequence++) {
    const attempts = clients.map(async (client) => {
      expect(await send(sequence, [String(sequence)], { client })).toMatchObject(at(sequence));
      expect(await fetchValues(client, topic, { fetchOffset: sequence })).toEqual([String(sequence)]);
    });
    await Promise.all(attempts);
  }
});

test('a gap in the sequence, or an overlap, is refused, and the right batch is still taken', async () => {
  const { send } = await newProducer();
  await send(0, ['a', 'b']);
  expect(await send(3, ['d'])).toMatchObject(refused('OUT_OF_ORDER_SEQUENCE_NUMBER'));
  expect(await send(1, ['b', 'c'])).toMatchObject(refused('OUT_OF_ORDER_SEQUENCE_NUMBER'));
  expect(await send(2, ['c'])).toMatchObject(at(2));
});

test('a batch that is refused does not use up its sequence, and those pipelined behind it are refused', async () => {
  const { send } = await newProducer();
  await send(0, ['a']);
  expect(await Promise.all([send(1, ['x'.repeat(1_100_000)]), send(2, ['c'])])).toMatchObject([
    refused('MESSAGE_TOO_LARGE'),
    refused('OUT_OF_ORDER_SEQUENCE_NUMBER'),
  ]);
  expect(await send(1, ['b'])).toMatchObject(at(1));
});

test('each partition has its own sequence', async () => {
  const { send } = await newProducer();
  await send(0, ['a', 'b']);
  expect(await send(0, ['c'], { partition: 1 })).toMatchObject(at(0));
});

test('a producer may raise its own epoch and start again from 0, which fences the old epoch', async () => {
  const { send } = await newProducer();
  await send(0, ['a']);
  expect(await send(1, ['b'], { epoch: 1 })).toMatchObject(refused('OUT_OF_ORDER_SEQUENCE_NUMBER'));
  expect(await send(0, ['b'], { epoch: 1 })).toMatchObject(at(1));
  expect(await send(1, ['late'], { epoch: 0 })).toMatchObject(refused('INVALID_PRODUCER_EPOCH'));
});

test('a producer that the partition does not know, as after its state expired, starts at any sequence', async () => {
  const { topic, send } = await newProducer();
  await produce(wire, topic, batchOf(['from another']));
  expect(await send(41, ['a'])).toMatchObject(at(1));
  expect(await send(42, ['b'])).toMatchObject(at(2));
});

test.for([
  ['between batches', ['a', 'b'], 0],
  ['inside a batch', ['a', 'b', 'c'], 1],
])('the sequence wraps to 0 %s', async ([, values, nextSequence]) => {
  const { topic, send } = await newProducer();
  await produce(wire, topic, batchOf(['from another']));
  expect(await send(LAST_SEQUENCE - 1, values)).toMatchObject(at(1));
  expect(await send(nextSequence, ['next'])).toMatchObject(at(1 + values.length));
  expect(await send(LAST_SEQUENCE - 1, values)).toMatchObject(at(1));
});

test('a producer goes on after all its records have been deleted', async () => {
  const { topic, send } = await newProducer();
  await send(0, ['a', 'b']);
  await deleteRecords(wire, topic, LATEST);
  expect(await send(2, ['c'])).toMatchObject(at(2));
});

test('a producer id without a sequence is refused', async () => {
  const { send } = await newProducer();
  expect(await send(-1, ['a'])).toMatchObject(refused('INVALID_RECORD'));
});
