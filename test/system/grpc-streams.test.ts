import { randomBytes } from 'node:crypto';
import kafkajs from 'kafkajs';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { CODECS } from '#protocol/compression/payload';
import { buildBatch, readRecords } from '#protocol/records';
import {
  LATEST,
  all,
  atOffsets,
  atTime,
  bytes,
  failureOf,
  grpcApi,
  newTopic,
  range,
  readAll,
  recordsOf,
  stepping,
  valuesOf,
} from '../support/grpc.ts';
import { batchesIn, fetchPartition, produce, retry } from '../support/kafka-requests.ts';
import { connectKafka } from '../support/kafka-wire.ts';
import { startWeir } from '../support/weir.ts';

let weir, api;
beforeAll(async () => {
  weir = await startWeir();
  api = grpcApi(weir.ports.grpc);
});
afterAll(async () => {
  api?.close();
  await weir?.dispose();
});

const endsOf = async (name) => (await api.listOffsets({ name })).offsets.map(({ offset }) => Number(offset));

describe('topics', () => {
  test('are made, described, configured, grown, trimmed and deleted', async () => {
    const name = await newTopic(api, { partitionCount: 2, configs: { 'retention.ms': 1000_000 } });
    await api.publish({ topic: name, records: recordsOf(range(5), { partition: 1 }) });
    const set = [{ name: 'retention.bytes', value: '999999' }];
    const { configs } = await api.configureTopic({ name, set, unset: ['retention.ms'] });
    expect(configs.filter(({ isDefault }) => !isDefault)).toMatchObject(set);
    expect((await api.addPartitions({ name, partitionCount: 3 })).topic.partitionCount).toBe(3);
    const { startOffsets } = await api.deleteRecords({ name, before: atOffsets({ 1: 2 }) });
    expect(startOffsets).toMatchObject([{ partition: 1, offset: 2n }]);
    expect((await api.describeTopic({ name })).partitions).toMatchObject([
      { partition: 0, leaderNodeId: 1, startOffset: 0n, endOffset: 0n },
      { partition: 1, leaderNodeId: 1, startOffset: 2n, endOffset: 5n },
      { partition: 2, leaderNodeId: 1, startOffset: 0n, endOffset: 0n },
    ]);
    expect(await failureOf(api.createTopic({ name }))).toMatchObject({ status: 'ALREADY_EXISTS' });
    await api.deleteTopic({ name });
    expect(await failureOf(api.describeTopic({ name }))).toEqual({
      status: 'NOT_FOUND',
      code: 'UNKNOWN_TOPIC_OR_PARTITION',
      kind: 'invalid',
      message: `There is no topic "${name}"`,
    });
  });

  test('are listed in pages', async () => {
    await Promise.all(range(5).map(() => newTopic(api)));
    const paged = [];
    let pageToken = '';
    do {
      const page = await api.listTopics({ pageSize: 2, pageToken });
      expect(page.topics.length).toBeLessThanOrEqual(2);
      paged.push(...page.topics);
      pageToken = page.nextPageToken;
    } while (pageToken);
    expect(paged).toEqual((await api.listTopics()).topics);
  });
});

describe('publishing', () => {
  test("sends a key where Kafka's Java partitioner does, and a dedup id where that key would go", async () => {
    const topic = await newTopic(api, { partitionCount: 7 });
    const keys = range(40).map((length) => randomBytes(length));
    const partitioner = kafkajs.Partitioners.DefaultPartitioner();
    const partitionMetadata = range(7).map((partitionId) => ({ partitionId, leader: 1 }));
    const placeOf = (key) => partitioner({ topic, partitionMetadata, message: { key } });
    expect((await api.publish({ topic, records: keys.map((key) => ({ key })) })).partitions).toEqual(keys.map(placeOf));
    const ids = range(20).map((index) => `order-${index}`);
    const { partitions } = await api.publish({ topic, records: ids.map((dedupId) => ({ dedupId })) });
    expect(partitions).toEqual(ids.map(placeOf));
  });

  test('spreads batches without keys over all partitions', async () => {
    const topic = await newTopic(api, { partitionCount: 3 });
    for (let index = 0; index < 6; index++) await api.publish({ topic, records: recordsOf(['a', 'b']) });
    expect(await endsOf(topic)).toEqual([4, 4, 4]);
  });

  test('makes a topic only when asked to', async () => {
    const request = { topic: 'made-by-publishing', records: recordsOf(['a']) };
    expect(await failureOf(api.publish(request))).toMatchObject({ status: 'NOT_FOUND' });
    expect((await api.publish({ ...request, createTopic: true })).offsets).toEqual([0n]);
  });

  test.each([
    [{ value: Buffer.alloc(1_100_000) }, 'MESSAGE_TOO_LARGE'],
    [{ key: undefined }, 'INVALID_RECORD'],
    [{ partition: 4 }, 'UNKNOWN_TOPIC_OR_PARTITION'],
    [{ partition: -1 }, 'UNKNOWN_TOPIC_OR_PARTITION'],
    [{ priority: 10 }, 'INVALID_RECORD'],
    [{ delayMs: 30 * 86_400_000 }, 'INVALID_RECORD'],
    [{ headers: [{ key: 'weir-priority', value: bytes('high') }] }, 'INVALID_RECORD'],
    [{ delayMs: -1 }, 'INVALID_RECORD'],
    [{ delayMs: 1, deliverAtMs: 1 }, 'INVALID_RECORD'],
    [{ timestampMs: 2n ** 62n }, 'INVALID_RECORD'],
    [{ timestampMs: Date.now() + 86_400_000 }, 'INVALID_TIMESTAMP'],
  ])('stores nothing of a request with one bad record (%#)', async (fields, code) => {
    const topic = await newTopic(api, { partitionCount: 4, configs: { 'cleanup.policy': 'compact,delete' } });
    const records = [...range(8).map((index) => ({ key: bytes(`${index}`) })), { key: bytes('k'), ...fields }];
    const failure = await failureOf(api.publish({ topic, records }));
    expect(failure).toMatchObject({ code, kind: 'invalid', message: expect.stringMatching(/^Record 8 /) });
    expect(await endsOf(topic)).toEqual([0, 0, 0, 0]);
  });

  test('stores a retry once and gives its first places, also after a crash and after the topic has grown', async () => {
    const topic = await newTopic(api, { partitionCount: 3, configs: { 'max.message.bytes': 500 } });
    const { producer } = await api.createProducer({ topic });
    const keyed = range(30).map((index) => ({ key: bytes(`${index}`), value: Buffer.alloc(100) }));
    const requests = range(6).map((index) => ({
      topic,
      producer,
      sequence: 3 + 2 * index,
      records: [...keyed, { value: bytes('keyless'), delayMs: 5 }],
    }));
    const first = [];
    for (const request of requests) first.push(await api.publish(request));
    await api.addPartitions({ name: topic, partitionCount: 5 });
    await weir.kill();
    await weir.start();
    await retry(() => api.listTopics());
    for (const index of [5, 1, 3]) {
      expect(await api.publish(requests[index])).toEqual({ ...first[index], partitionCount: 5 });
    }
    expect(await failureOf(api.publish(requests[0]))).toMatchObject({ code: 'OUT_OF_ORDER_SEQUENCE_NUMBER' });
    expect(await readAll(api, topic)).toHaveLength(6 * 31);
  });

  test('keeps the order of a stream, and ends it at a bad request after answering those before', async () => {
    const topic = await newTopic(api);
    const call = stepping(api.publishStream());
    for (const index of range(1500)) call.send({ batch: { topic, records: recordsOf([index]) } });
    call.send({ batch: { topic, records: [] } });
    call.send({ batch: { topic, records: recordsOf(['late']) } });
    for (const index of range(1500)) expect((await call.next()).batch.offsets[0]).toBe(BigInt(index));
    expect(await failureOf(call.next())).toMatchObject({ status: 'INVALID_ARGUMENT' });
    expect(valuesOf(await readAll(api, topic))).toEqual(range(1500).map(String));
  });
});

describe('reading', () => {
  test('starts at an offset, at a time, or at the end', async () => {
    const topic = await newTopic(api);
    await api.publish({ topic, records: [2, 4, 6, 8].map((time) => ({ value: bytes(`${time}`), timestampMs: time })) });
    const from = async (position) => valuesOf(await readAll(api, topic, { from: position })).join();
    expect(await from(undefined)).toBe('2,4,6,8');
    expect(await from(atOffsets({ 0: 3 }))).toBe('8');
    expect(await from(atTime(3))).toBe('4,6,8');
    expect(await from(atTime(9))).toBe('');
    expect(await all(api.read({ topic, from: LATEST }))).toMatchObject([{ batch: { nextOffset: 4n, endOffset: 4n } }]);
    expect(await failureOf(from(atOffsets({ 0: 5 })))).toMatchObject({ status: 'OUT_OF_RANGE' });
    await api.deleteRecords({ name: topic, before: atOffsets({ 0: 2 }) });
    expect(await from(undefined)).toBe('6,8');
    expect(await failureOf(from(atOffsets({ 0: 1 })))).toMatchObject({ status: 'OUT_OF_RANGE' });
  });

  test('follows new records and new partitions, until the topic is deleted', async () => {
    const topic = await newTopic(api);
    const call = stepping(api.read({ topic, follow: true }));
    expect((await call.next()).batch).toMatchObject({ partition: 0, records: [] });
    await api.publish({ topic, records: recordsOf(['a']) });
    expect(valuesOf((await call.next()).batch.records)).toEqual(['a']);
    await api.addPartitions({ name: topic, partitionCount: 2 });
    await api.publish({ topic, records: recordsOf(['b'], { partition: 1 }) });
    expect((await call.next()).batch).toMatchObject({ partition: 1, records: [], nextOffset: 0n });
    expect(valuesOf((await call.next()).batch.records)).toEqual(['b']);
    await api.deleteTopic({ name: topic });
    expect(await failureOf(call.next())).toMatchObject({ status: 'NOT_FOUND' });
  });

  test('sends a reader that has stalled no more than its windows hold, and then all the rest', async () => {
    const topic = await newTopic(api);
    const records = range(12).map(() => ({ value: randomBytes(900_000) }));
    for (let round = 0; round < 5; round++) await api.publish({ topic, records });
    const before = await weir.metric('weir_bytes_out_total');
    const stalled = api.read({ topic });
    const whole = await readAll(api, topic);
    expect(whole.every(({ value }, index) => records[index % 12].value.equals(value))).toBe(true);
    // The client's own stream takes sixteen replies, and its window 4 MiB.
    expect((await weir.metric('weir_bytes_out_total')) - before).toBeLessThan((60 + 26) * 900_100);
    expect((await all(stalled)).flatMap(({ batch }) => batch.records)).toHaveLength(60);
  });
});

describe('transactions', () => {
  /** `step` sends one request and gives its answer. */
  async function transacting(transactionalId: string) {
    const call = stepping(api.transact());
    const send = (kind, value = {}) => call.send({ kind: { case: kind, value } });
    const step = (kind, value?) => (send(kind, value), call.next());
    await step('start', { transactionalId });
    return { ...call, send, step };
  }
  const committed = async (topic, fields?) => valuesOf(await readAll(api, topic, fields)).join();

  test("show their records and a group's positions together at the commit, and never after an abort", async () => {
    const [first, second] = await Promise.all([newTopic(api), newTopic(api)]);
    const call = await transacting(first);
    const offsetsAt = (offset) => ({ group: first, offsets: [{ topic: first, partition: 0, offset }] });
    await call.step('publish', { topic: first, records: recordsOf(['dropped']) });
    await call.step('offsets', offsetsAt(9));
    await call.step('abort');
    await call.step('commit');
    for (const value of range(8)) call.send('publish', { topic: first, records: recordsOf([value]) });
    for (const value of range(8)) expect((await call.next()).published.offsets).toEqual([BigInt(2 + value)]);
    await call.step('publish', { topic: second, records: recordsOf(['b']) });
    await call.step('offsets', offsetsAt(1));
    expect([await committed(first), await committed(second)]).toEqual(['', '']);
    expect(await committed(first, { readUncommitted: true })).toBe(`dropped,${range(8)}`);
    await call.step('commit');
    await retry(async () => {
      expect([await committed(first), await committed(second)]).toEqual([`${range(8)}`, 'b']);
      expect((await api.describeGroup({ group: first })).partitions).toMatchObject([{ committedOffset: 1n }]);
    });
    call.end();
    expect(await call.next()).toBeUndefined();
  });

  test('are aborted by a broken stream, by a bad record before the commit, and by a successor', async () => {
    const topic = await newTopic(api);
    const [broken, spoiled, fenced] = await Promise.all(range(3).map((index) => transacting(`${topic}-${index}`)));
    for (const call of [broken, spoiled, fenced]) await call.step('publish', { topic, records: recordsOf(['lost']) });
    broken.cancel();
    spoiled.send('publish', { topic, records: [{ priority: 99 }] });
    expect(await failureOf(spoiled.step('commit'))).toMatchObject({ code: 'INVALID_RECORD' });
    const successor = await transacting(`${topic}-2`);
    expect(await failureOf(fenced.step('commit'))).toMatchObject({ status: 'FAILED_PRECONDITION' });
    await successor.step('publish', { topic, records: recordsOf(['kept']) });
    await successor.step('commit');
    successor.end();
    await retry(async () => expect(await committed(topic)).toBe('kept'));
  });
});

describe('between Kafka and gRPC', () => {
  const headers = [
    { key: 'h', value: bytes('1') },
    { key: 'h', value: null },
    { key: 'naïve', value: Buffer.alloc(0) },
  ];
  const records = [
    { timestamp: 5, key: null, value: Buffer.from([0, 255, 128]), headers },
    { timestamp: 3, key: Buffer.alloc(0), value: null, headers: [] },
    { timestamp: 9, key: bytes('k'), value: Buffer.alloc(0), headers: [] },
  ];
  const plain = ({ timestampMs, key = null, value = null, headers: named }) => ({
    timestamp: Number(timestampMs),
    key,
    value,
    headers: named.map(({ key: name, value: text = null }) => ({ key: name, value: text })),
  });

  async function kafkaTopic() {
    const wire = await connectKafka(weir.bootstrap);
    onTestFinished(() => wire.close());
    const name = await newTopic(api);
    return { wire, topic: { name, topicId: (await api.describeTopic({ name })).topic.id } };
  }

  test.each([undefined, ...CODECS])('a Kafka batch is read intact, compressed with $name', async (compression) => {
    const { wire, topic } = await kafkaTopic();
    await produce(wire, topic, buildBatch({ records, compression }));
    expect((await readAll(api, topic.name)).map(plain)).toEqual(records);
  });

  test('a small batch that decompresses past 4 MiB comes in replies that fit', async () => {
    const { wire, topic } = await kafkaTopic();
    const large = range(100).map(() => ({ timestamp: 1, value: Buffer.alloc(100_000) }));
    await produce(wire, topic, buildBatch({ records: large, compression: CODECS[0] }));
    expect((await readAll(api, topic.name)).map(({ offset }) => Number(offset))).toEqual(range(100));
  });

  test('published records are fetched intact, with their queue fields as headers', async () => {
    const { wire, topic } = await kafkaTopic();
    const job = { deliverAtMs: 1000, ttlMs: 500, priority: 3, dedupId: 'x' };
    const published = records.map(({ timestamp, ...rest }) => ({ ...rest, timestampMs: timestamp }));
    await api.publish({ topic: topic.name, records: [...published, job] });
    const fetched = batchesIn((await fetchPartition(wire, topic)).records).flatMap((batch) => readRecords(batch));
    expect(fetched.slice(0, 3)).toEqual(records.map((record, offset) => ({ ...record, offset })));
    expect(fetched[3].headers.map(({ key, value }) => `${key}=${value}`)).toEqual([
      'weir-deliver-at=1000',
      'weir-expires-at=1500',
      'weir-priority=3',
      'weir-dedup-id=x',
    ]);
  });
});
