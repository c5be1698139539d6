import { readFile } from 'node:fs/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { recordCountOf } from '#protocol/batch-header';
import { CODECS } from '#protocol/compression/payload';
import { zstd } from '#protocol/compression/zstd';
import { kafkaJs } from '../clients/kafkajs.ts';
import { waitFor, wireTo } from '../support/cluster.ts';
import { batchesIn, createTopic, fetchPartition, produce } from '../support/kafka-requests.ts';
import { runClient } from '../support/kafka-tools.ts';
import { decodeBatches, keyedBatch } from '../support/keyed-records.ts';
import { program } from '../support/programs.ts';
import { describeWith } from '../support/programs-suite.ts';
import { loadOn, runningWeir } from '../support/system.ts';

const IS_FULL = process.env.WEIR_TEST_FULL === '1';
const EAGER = { 'cleanup.policy': 'compact', 'segment.ms': 1, 'min.cleanable.dirty.ratio': 0 };

async function* batchesOf(wire, topic) {
  for (let fetchOffset = 0; ;) {
    const batches = batchesIn((await fetchPartition(wire, topic, { fetchOffset })).records);
    if (batches.length === 0) return;
    yield* batches;
    fetchOffset = decodeBatches(batches.at(-1)).endOffset;
  }
}

async function countRecords(wire, topic) {
  let count = 0;
  for await (const batch of batchesOf(wire, topic)) count += recordCountOf(batch);
  return count;
}

test('more keys than the map holds are compacted beside a live load', { timeout: 900_000 }, async () => {
  const keyCount = IS_FULL ? 2_500_000 : 10_000;
  const weir = await runningWeir({ tuning: { upkeepIntervalMs: 200, ...(!IS_FULL && { compactionKeys: 8000 }) } });
  const wire = await wireTo(weir);
  const topic = await createTopic(wire, { configs: EAGER });
  const load = await loadOn([weir], { maxValueBytes: 200 });
  for (const value of ['old', 'new']) {
    for (let first = 0; first < keyCount; first += 5000) {
      const pairs = Array.from({ length: 5000 }, (_, at) => `key-${first + at}=${at % 2 ? value : value.repeat(30)}`);
      expect(await produce(wire, topic, keyedBatch(pairs, { compression: zstd }))).toMatchObject({ error: 'NONE' });
    }
  }
  const isCompacted = async () => expect(await countRecords(wire, topic)).toBe(keyCount);
  await vi.waitFor(isCompacted, { timeout: 600_000, interval: IS_FULL ? 3000 : 100 });
  await load.finish();
  await load.verify();

  let key = 0;
  for await (const batch of batchesOf(wire, topic)) {
    const isLatest = (record) => record.offset === keyCount + key && String(record.key) === `key-${key++}`;
    expect(decodeBatches(batch).records.every(isLatest)).toBe(true);
  }
  if (IS_FULL) console.log(/VmHWM.*/.exec(await readFile(`/proc/${weir.pid}/status`, 'utf8'))[0]);
});

await describeWith(['go-clients', 'kcat'], 'stock consumers', () => {
  test('read past gaps, rebuilt batches and empty ones', async () => {
    const weir = await runningWeir({ args: ['--flush-interval', '20ms'], tuning: { upkeepIntervalMs: 50 } });
    const wire = await wireTo(weir);
    const topic = await createTopic(wire, { configs: { ...EAGER, 'delete.retention.ms': 0 } });
    const put = (pairs, compression?) => produce(wire, topic, keyedBatch(pairs, { compression }));
    const untilLeft = (expected) => waitFor(async () => expect(await countRecords(wire, topic)).toBe(expected));
    await put(['gone=']);
    await untilLeft(0);
    // KafkaJS has only gzip built in.
    await put(['gone=1', 'a=1', 'gone=2'], CODECS[0]);
    await put(['gone=3']);
    await put(['gone=']);
    await untilLeft(1);
    await put(['gone=']);
    // Two empty batches are now stored in a row, at which kafka-go would panic.
    await untilLeft(1);
    await put(['b=last']);

    const expected = ['0 2 a 1', '0 7 b last'];
    const seen = JSON.parse(await runClient(await program('go-clients'), ['compacted', weir.bootstrap, topic.name]));
    const kcat = await runClient(await program('kcat'), [
      '-b',
      weir.bootstrap,
      '-Ceqt',
      topic.name,
      '-f',
      '%p %o %k %s\n',
    ]);
    const consumer = kafkaJs(weir.bootstrap).consumer({ groupId: 'g', maxWaitTimeInMs: 100 });
    onTestFinished(() => consumer.disconnect());
    const lines = [];
    await consumer.subscribe({ topic: topic.name, fromBeginning: true });
    await consumer.run({
      eachMessage: async ({ message: { offset, key, value } }) => void lines.push(`0 ${offset} ${key} ${value}`),
    });
    await waitFor(() => expect(lines).toEqual(expected));
    expect({ ...seen, kcat: kcat.trim().split('\n') }).toEqual({
      'franz-go': expected,
      sarama: expected,
      'kafka-go': expected,
      kcat: expected,
    });
  });
});
