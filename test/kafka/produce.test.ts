import { gunzipSync, gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import {
  CONTROL,
  hasLogAppendTime,
  hasValidCrc,
  leaderEpochOf,
  maxTimestampOf,
  renewCrc,
  setCreateTime,
} from '#protocol/batch-header';
import { buildBatch, payloadOf, readRecords } from '#protocol/records';
import {
  batchOf,
  createTopic,
  describeTopic,
  EARLIEST,
  fetchPartition,
  fetchValues,
  LATEST,
  listOffset,
  produce,
  produceRequest,
  produceValues,
  valuesIn,
} from '../support/kafka-requests.ts';
import { connect, MISSING_TOPIC, NODE, weirOnly, wire } from './broker.ts';

const GZIP = { id: 1, compress: gzipSync };

/** A batch of three records, changed by `damage`, with a CRC that matches the change. */
function altered(damage, fields?) {
  const batch = batchOf(['a', 'b', 'c'], fields);
  damage(batch);
  renewCrc(batch);
  return batch;
}

function claimCount(count: number) {
  return (batch) => {
    batch.writeInt32BE(count - 1, 23);
    batch.writeInt32BE(count, 57);
  };
}

/** Expects the refusal, and that the partition is still empty and writable. */
async function expectRefused(topic, records, error, options?) {
  expect(await produce(wire, topic, records, options)).toMatchObject({ error, baseOffset: -1 });
  expect(await produceValues(wire, topic, ['next'])).toMatchObject({ baseOffset: 0 });
}

test('a new topic starts and ends at 0, and its records take every offset from there', async () => {
  const topic = await createTopic(wire);
  expect(await listOffset(wire, topic, EARLIEST)).toMatchObject({ offset: 0 });
  expect(await listOffset(wire, topic, LATEST)).toMatchObject({ offset: 0 });
  expect(await produceValues(wire, topic, ['a', 'b'])).toMatchObject({
    baseOffset: 0,
    logStartOffset: 0,
    logAppendTimeMs: -1,
  });
  expect(await produce(wire, topic, batchOf(['c']), { acks: 1 })).toMatchObject({ error: 'NONE', baseOffset: 2 });
  expect(valuesIn(await fetchPartition(wire, topic, { fetchOffset: 2 }, { maxWaitMs: 30_000 }))).toEqual(['c']);
});

test('keys, headers, times, and null and empty values come back as they were sent', async () => {
  const topic = await createTopic(wire);
  const headers = [
    { key: 'ünï', value: Buffer.of(0, 255) },
    { key: 'ünï', value: null },
  ];
  const records = [
    { offset: 0, timestamp: Date.now(), key: Buffer.from('k'), value: null, headers },
    { offset: 1, timestamp: Date.now() - 5000, key: null, value: Buffer.alloc(0), headers: [] },
  ];
  await produce(wire, topic, buildBatch({ records }));
  expect(readRecords((await fetchPartition(wire, topic)).records)).toEqual(records);
});

test('each partition of a request succeeds or fails by itself', async () => {
  const topic = await createTopic(wire, { partitions: 2 });
  const partitionData = [0, 7, 1].map((index) => ({ index, records: batchOf([`to ${index}`]) }));
  const { responses } = await wire.call('Produce', {
    acks: -1,
    timeoutMs: 30_000,
    topicData: [{ ...topic, partitionData }],
  });
  expect(responses[0].partitionResponses.toSorted((a, b) => a.index - b.index)).toMatchObject([
    { index: 0, error: 'NONE', baseOffset: 0 },
    { index: 1, error: 'NONE', baseOffset: 0 },
    { index: 7, error: 'UNKNOWN_TOPIC_OR_PARTITION', baseOffset: -1 },
  ]);
  expect(await fetchValues(wire, topic, { partition: 1 })).toEqual(['to 1']);
});

describe('acks=0', () => {
  test('gets no answer, so the next answer on the socket is for the next request', async () => {
    const [topic, client] = [await createTopic(wire), await connect()];
    client.send('Produce', produceRequest(topic, batchOf(['a']), { acks: 0 }));
    expect(await client.call('Metadata', { topics: [] })).toMatchObject({ brokers: [NODE] });
    expect(valuesIn(await fetchPartition(client, topic, {}, { maxWaitMs: 30_000 }))).toEqual(['a']);
  });

  test('is written although the client closes right after sending', async () => {
    const [topic, client] = [await createTopic(wire), await connect()];
    client.socket.end(client.encode('Produce', produceRequest(topic, batchOf(['a']), { acks: 0 })));
    expect(valuesIn(await fetchPartition(wire, topic, {}, { maxWaitMs: 30_000 }))).toEqual(['a']);
  });

  test('closes the connection when it fails, which is the only way to tell the client', async () => {
    const client = await connect();
    client.send('Produce', produceRequest(MISSING_TOPIC, batchOf(['a']), { acks: 0 }));
    await client.closed;
    await expect(client.call('Metadata', { topics: [] })).rejects.toThrow('closed');
  });
});

describe('the broker sets', () => {
  test("the leader epoch, whatever the batch's says", async () => {
    const topic = await createTopic(wire);
    await produceValues(wire, topic, ['a'], { leaderEpoch: 77 });
    const { records } = await fetchPartition(wire, topic);
    expect(leaderEpochOf(records)).toBe((await describeTopic(wire, topic.name)).partitions[0].leaderEpoch);
  });

  test.for([
    ['plain', undefined],
    ['compressed', GZIP],
  ])('the largest time of a %s batch that lacks it', async ([, compression]) => {
    const topic = await createTopic(wire);
    const nowMs = Date.now();
    const timestamps = [nowMs - 20, nowMs, nowMs - 10];
    await produce(
      wire,
      topic,
      altered((batch) => setCreateTime(batch, 0, -1), { timestamps, compression }),
    );
    const { records } = await fetchPartition(wire, topic);
    expect([maxTimestampOf(records), hasValidCrc(records)]).toEqual([nowMs, true]);
    expect(await listOffset(wire, topic, nowMs - 15)).toMatchObject({ offset: 1, timestamp: nowMs });
    const stored = readRecords(records, compression && gunzipSync(payloadOf(records)));
    expect(stored.map(({ timestamp }) => timestamp)).toEqual(timestamps);
  });

  test('the time, on a LogAppendTime topic', async () => {
    const topic = await createTopic(wire, { configs: { 'message.timestamp.type': 'LogAppendTime' } });
    const beforeMs = Date.now();
    const { logAppendTimeMs } = await produceValues(wire, topic, ['a'], { timestamps: [5] });
    expect(logAppendTimeMs).toBeGreaterThanOrEqual(beforeMs);
    const { records } = await fetchPartition(wire, topic);
    expect([hasLogAppendTime(records), maxTimestampOf(records), hasValidCrc(records)]).toEqual([
      true,
      logAppendTimeMs,
      true,
    ]);
    expect(await listOffset(wire, topic, 6)).toMatchObject({ offset: 0, timestamp: logAppendTimeMs });
  });
});

describe('refuses, with base offset -1 and nothing written,', () => {
  test('a topic that does not exist, which it does not create', async () => {
    const attempt = (version) => produce(wire, MISSING_TOPIC, batchOf(['a']), { version });
    expect(await attempt(9)).toMatchObject({ error: 'UNKNOWN_TOPIC_OR_PARTITION', baseOffset: -1 });
    expect(await attempt(13)).toMatchObject({ error: 'UNKNOWN_TOPIC_ID', baseOffset: -1 });
    expect(await describeTopic(wire, MISSING_TOPIC.name)).toMatchObject({ error: 'UNKNOWN_TOPIC_OR_PARTITION' });
  });

  test('acks=2', async () => {
    await expectRefused(await createTopic(wire), batchOf(['a']), 'INVALID_REQUIRED_ACKS', { acks: 2 });
  });

  test('a bad CRC', async () => {
    const batch = batchOf(['a']);
    batch[batch.length - 2] ^= 1;
    await expectRefused(await createTopic(wire), batch, 'CORRUPT_MESSAGE');
  });

  test.for([
    ['a batch that claims more records than it has', () => altered(claimCount(4))],
    ['a batch that claims fewer records than it has', () => altered(claimCount(2))],
    ['a compressed batch that claims more records', () => altered(claimCount(4), { compression: GZIP })],
    ['a compressed batch that claims fewer records', () => altered(claimCount(2), { compression: GZIP })],
    ['a batch that claims more offsets than records', () => altered((batch) => batch.writeInt32BE(1000, 23))],
    ['a batch without records', () => batchOf([])],
    ['a batch that is cut short', () => batchOf(['a', 'b']).subarray(0, -3)],
    ['no batch', () => Buffer.alloc(0)],
    ['two batches for one partition', () => Buffer.concat([batchOf(['a']), batchOf(['b'])])],
    ['a control batch', () => batchOf(['a'], { attributes: CONTROL })],
  ])('%s', async ([, build]) => {
    await expectRefused(await createTopic(wire), build(), 'INVALID_RECORD');
  });

  test('a batch above max.message.bytes', async () => {
    const topic = await createTopic(wire, { configs: { 'max.message.bytes': 1000 } });
    await expectRefused(topic, batchOf(['x'.repeat(1000)]), 'MESSAGE_TOO_LARGE');
  });

  test('a batch above the default size limit', async () => {
    await expectRefused(await createTopic(wire), batchOf(['x'.repeat(1_100_000)]), 'MESSAGE_TOO_LARGE');
  });

  test('a time more than an hour ahead', async () => {
    const batch = batchOf(['a'], { timestamps: [Date.now() + 7_200_000] });
    await expectRefused(await createTopic(wire), batch, 'INVALID_TIMESTAMP');
  });

  test('a time further back than message.timestamp.before.max.ms', async () => {
    const topic = await createTopic(wire, { configs: { 'message.timestamp.before.max.ms': 600_000 } });
    await expectRefused(topic, batchOf(['a'], { timestamps: [Date.now() - 700_000] }), 'INVALID_TIMESTAMP');
  });

  test('zstd in a version from before zstd', async () => {
    const { compress } = await import('zstd-napi');
    const batch = batchOf(['a'], { compression: { id: 4, compress: (plain) => compress(plain) } });
    await expectRefused(await createTopic(wire), batch, 'UNSUPPORTED_COMPRESSION_TYPE', { version: 6 });
  });

  // Kafka answers UNKNOWN_SERVER_ERROR.
  weirOnly('a payload that is not what its codec says', async () => {
    const batch = batchOf(['a'], { compression: { id: 1, compress: (plain) => plain } });
    await expectRefused(await createTopic(wire), batch, expect.stringMatching(/^(INVALID_RECORD|CORRUPT_MESSAGE)$/));
  });
});
