import { describe, expect, test } from 'vitest';
import { CODECS } from '#protocol/compression/payload';
import {
  batchesIn,
  batchOf,
  configList,
  createTopic,
  deleteRecords,
  EARLIEST,
  fetchPartition,
  LATEST,
  listOffset,
  produce,
  requestTopic,
  retry,
} from '../support/kafka-requests.ts';
import { TARGET } from '../support/kafka-target.ts';
import { committedValues, TransactionalProducer } from '../support/kafka-transactions.ts';
import { decodeBatches, keyedBatch, showRecord } from '../support/keyed-records.ts';
import { wire } from './broker.ts';

const EAGER = { 'segment.ms': 100, 'max.compaction.lag.ms': 200, 'min.cleanable.dirty.ratio': 0 };

const compacted = (configs = {}) =>
  createTopic(wire, { configs: { 'cleanup.policy': 'compact', ...EAGER, ...configs } });

async function put(topic, pairs, fields?) {
  expect(await produce(wire, topic, keyedBatch(pairs, fields))).toMatchObject({ error: 'NONE' });
}

/** What a consumer gets from `fetchOffset` on, and the position that it ends at. */
async function consume(topic, fetchOffset = 0) {
  const shown = [];
  for (;;) {
    const fetched = await fetchPartition(wire, topic, { fetchOffset });
    const { records, endOffset } = decodeBatches(Buffer.concat(batchesIn(fetched.records)));
    if (endOffset === undefined) return { shown, position: fetchOffset };
    shown.push(...records.filter(({ offset }) => offset >= fetchOffset).map(showRecord));
    fetchOffset = endOffset;
  }
}

/** Kafka compacts a segment only once a later write has rolled it, so there the wait writes a filler now and then. */
function untilShows(topic, expected, fetchOffset = 0) {
  let looks = 0;
  return retry(async () => {
    if (TARGET === 'kafka' && ++looks % 20 === 0) await put(topic, ['filler=1']);
    const { shown } = await consume(topic, fetchOffset);
    expect(shown.filter((record) => !record.includes('filler'))).toEqual(expected);
  });
}

describe('a compacted topic', () => {
  test('refuses a record without a key, and DeleteRecords', async () => {
    const topic = await compacted();
    expect(await produce(wire, topic, batchOf(['keyless']))).toMatchObject({ error: 'INVALID_RECORD', baseOffset: -1 });
    await put(topic, ['a=1']);
    expect(await deleteRecords(wire, topic, 1)).toMatchObject({ error: 'POLICY_VIOLATION' });
  });

  test('is refused if its least compaction lag is above its greatest', async () => {
    const configs = configList({ 'cleanup.policy': 'compact', 'min.compaction.lag.ms': 9, 'max.compaction.lag.ms': 8 });
    expect(await requestTopic(wire, { configs })).toMatchObject({ error: 'INVALID_CONFIG' });
  });
});

// Each waits for the broker's next round, so they wait together.
describe.concurrent('compaction', () => {
  test("keeps each key's latest record at its offset, in every compression", async () => {
    const topic = await compacted();
    for (const compression of [undefined, ...CODECS]) {
      await put(topic, ['shared=x', `${compression?.name ?? 'plain'}=1`, 'shared=y'], { compression });
    }
    const expected = ['1:plain=1', '4:gzip=1', '7:snappy=1', '10:lz4=1', '13:zstd=1', '14:shared=y'];
    await untilShows(topic, expected);
    await untilShows(topic, expected.slice(1), 2);
    expect(await listOffset(wire, topic, EARLIEST)).toMatchObject({ offset: 0 });
  });

  test('keeps a tombstone for delete.retention.ms, and drops what it deletes', async () => {
    const topic = await compacted();
    await put(topic, ['a=1', 'b=1']);
    await put(topic, ['a=']);
    await untilShows(topic, ['1:b=1', '2:a=']);
  });

  test("lets a consumer's position reach the end after the end of a batch and of the log have gone", async () => {
    const topic = await compacted({ 'delete.retention.ms': 0 });
    await put(topic, ['a=1', 'b=1']);
    await put(topic, ['b=']);
    await untilShows(topic, ['0:a=1']);
    const end = (await listOffset(wire, topic, LATEST)).offset;
    expect(end).toBeGreaterThanOrEqual(3);
    for (const offset of [0, 1, 2]) expect((await consume(topic, offset)).position).toBe(end);
  });

  test('leaves alone what is younger than min.compaction.lag.ms', async () => {
    const topic = await compacted({ 'min.compaction.lag.ms': 600_000, 'max.compaction.lag.ms': 600_000 });
    await put(topic, ['a=1', 'a=2'], { timestamp: Date.now() - 3_600_000 });
    await put(topic, ['b=1', 'b=2']);
    await untilShows(topic, ['1:a=2', '2:b=1', '3:b=2']);
  });

  test('works beside DeleteRecords under compact,delete', async () => {
    const topic = await compacted({ 'cleanup.policy': 'compact,delete' });
    for (const pair of ['gone=1', 'a=1', 'a=2']) await put(topic, [pair]);
    expect(await deleteRecords(wire, topic, 1)).toMatchObject({ error: 'NONE', lowWatermark: 1 });
    await untilShows(topic, ['2:a=2'], 1);
  });

  test('drops aborted records, which replace nothing, and does not merge markers by their key', async () => {
    const topic = await compacted();
    const producer = await new TransactionalProducer(wire).start();
    for (const [value, verdict] of [
      ['kept', 'commit'],
      ['first', 'abort'],
      ['second', 'abort'],
    ]) {
      await producer.send(topic, [value], { keys: ['a'] });
      await producer.finish(verdict);
    }
    await untilShows(topic, ['0:a=kept', '1:marker', '3:marker', '5:marker']);
    expect(await committedValues(wire, topic)).toEqual(['kept']);
  });
});
