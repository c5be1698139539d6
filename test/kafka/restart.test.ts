/** What clients rely on across a restart. These tests have a broker of their own. */
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { leaderEpochOf } from '#protocol/batch-header';
import { fetchOffset, Member, untilCoordinating } from '../support/kafka-groups.ts';
import {
  batchOf,
  createTopic,
  deleteRecords,
  EARLIEST,
  endOfEpoch,
  fetchPartition,
  fetchValues,
  initProducer,
  listOffset,
  produce,
  produceValues,
  untilServed,
} from '../support/kafka-requests.ts';
import { startTarget, TARGET, uniqueName } from '../support/kafka-target.ts';
import { committedValues, READ_COMMITTED, TransactionalProducer } from '../support/kafka-transactions.ts';
import { connectKafka } from '../support/kafka-wire.ts';

let broker;
beforeAll(async () => {
  broker = await startTarget();
});
afterAll(() => broker?.close());

async function connect() {
  const wire = await connectKafka(broker.bootstrap);
  onTestFinished(() => wire.close());
  await untilCoordinating(wire);
  return wire;
}

test.for(['restart', 'crashAndRestart'])('producers, consumers and groups carry on after %s', async (how) => {
  let wire = await connect();
  const [topic, trimmed, producer] = [await createTopic(wire), await createTopic(wire), await initProducer(wire)];
  const values = ['a', 'b', 'c', 'd', 'e', 'f'];
  const batches = values.map((value, baseSequence) => batchOf([value], { producer: { ...producer, baseSequence } }));
  for (const batch of batches) await produce(wire, topic, batch);
  await produceValues(wire, trimmed, ['gone', 'kept']);
  await deleteRecords(wire, trimmed, 1);
  const deliveredEpoch = leaderEpochOf((await fetchPartition(wire, topic)).records);
  const before = await new Member(wire, uniqueName()).lead();
  await before.commit(topic, 4);

  await broker[how]();
  wire = await connect();
  for (const each of [topic, trimmed]) await untilServed(wire, each);

  // The producer never saw its last five acknowledgements, and retries. Kafka's snapshots hold only the last batch.
  for (const baseOffset of TARGET === 'kafka' ? [5] : [1, 2, 3, 4, 5]) {
    expect(await produce(wire, topic, batches[baseOffset])).toMatchObject({ error: 'NONE', baseOffset });
  }
  expect(await fetchValues(wire, topic)).toEqual(values);
  expect(await fetchPartition(wire, topic, {}, { isolationLevel: 1 })).toMatchObject({
    highWatermark: 6,
    lastStableOffset: 6,
  });
  expect((await initProducer(wire)).id).not.toBe(producer.id);

  // The consumer checks that the log was not cut below its position, before and after more is written.
  expect(await endOfEpoch(wire, topic, deliveredEpoch)).toMatchObject({ error: 'NONE', endOffset: 6 });
  await produceValues(wire, topic, ['g']);
  expect((await endOfEpoch(wire, topic, deliveredEpoch)).endOffset).toBeGreaterThanOrEqual(6);

  // Kafka writes start offsets down once a minute, so its only broker can forget a deletion in a crash.
  if (TARGET === 'weir' || how === 'restart')
    expect(await listOffset(wire, trimmed, EARLIEST)).toMatchObject({ offset: 1 });
  expect(await fetchOffset(wire, before.groupId, topic)).toMatchObject({ committedOffset: 4 });
  expect(await new Member(wire, before.groupId).heartbeat(before.identity)).toBe('NONE');
});

test.for(['restart', 'crashAndRestart'])('open and aborted transactions are as they were after %s', async (how) => {
  let wire = await connect();
  const [topic, producer, groupId] = [
    await createTopic(wire),
    await new TransactionalProducer(wire).start(),
    uniqueName(),
  ];
  await producer.send(topic, ['aborted']);
  await producer.finish('abort');
  await producer.send(topic, ['open']);
  await producer.sendOffset(groupId, topic, 7);

  await broker[how]();
  producer.wire = wire = await connect();
  await untilServed(wire, topic);

  expect(await fetchPartition(wire, topic, {}, READ_COMMITTED)).toMatchObject({
    highWatermark: 3,
    lastStableOffset: 2,
    abortedTransactions: [{ producerId: producer.producerId, firstOffset: 0 }],
  });
  await producer.send(topic, ['more']);
  await producer.finish('commit');
  expect(await committedValues(wire, topic)).toEqual(['open', 'more']);
  expect(await fetchOffset(wire, groupId, topic)).toMatchObject({ committedOffset: 7 });
});
