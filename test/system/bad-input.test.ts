import { execFileSync } from 'node:child_process';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { renewCrc } from '#protocol/batch-header';
import { gzip } from '#protocol/compression/gzip';
import { lz4 } from '#protocol/compression/lz4';
import { snappy } from '#protocol/compression/snappy';
import { zstd } from '#protocol/compression/zstd';
import { MAX_REQUEST_ELEMENTS } from '#protocol/messages';
import { Writer } from '#protocol/writer';
import { MiB } from '#runtime/sizes';
import { batchOf, createTopic, eventually, fetchValues, produce, produceValues } from '../support/kafka-requests.ts';
import { connectKafka } from '../support/kafka-wire.ts';
import { startWeir } from '../support/weir.ts';

/** Above what the limits allow, with room for garbage; each test would take gigabytes without them. */
const MEMORY_BOUND_BYTES = 900 * MiB;

let weir;
let bystander;
let bystanderTopic;

beforeAll(async () => {
  weir = await startWeir();
  bystander = await connectKafka(weir.bootstrap);
  bystanderTopic = await createTopic(bystander);
});

afterAll(async () => {
  bystander?.close();
  await weir?.dispose();
});

function residentBytes() {
  return 1024 * Number(execFileSync('ps', ['-o', 'rss=', '-p', String(weir.pid)], { encoding: 'utf8' }));
}

/** Runs `mischief` on a connection of its own, while another client's writes succeed and memory stays bounded. */
async function whileOthersWork(mischief) {
  const wire = await connectKafka(weir.bootstrap);
  let isOver = false;
  const work = async () => {
    do {
      await produceValues(bystander, bystanderTopic, ['unharmed']);
      expect(residentBytes()).toBeLessThan(MEMORY_BOUND_BYTES);
    } while (!isOver);
    const { baseOffset } = await produceValues(bystander, bystanderTopic, ['last']);
    expect(await fetchValues(bystander, bystanderTopic, { fetchOffset: baseOffset })).toEqual(['last']);
  };
  await Promise.all([work(), mischief(wire).finally(() => (isOver = true))]);
  wire.close();
}

function withPayload(codec, payload) {
  return batchOf(['x'], { compression: { id: codec.id, compress: () => payload } });
}

function lyingBatch(compression?) {
  const batch = batchOf(['a', 'b'], { compression });
  batch.writeInt32BE(999_999_999, 23);
  batch.writeInt32BE(1_000_000_000, 57);
  renewCrc(batch);
  return batch;
}

function repeated(codec, times) {
  return withPayload(codec, Buffer.concat(Array(times).fill(codec.compress(Buffer.alloc(8 * MiB)))));
}

describe("a bad batch gets Kafka's error, and nothing of it is stored", () => {
  test.each([
    ['a wrong CRC', 'CORRUPT_MESSAGE', () => batchOf(['value']).fill(0, 17, 21)],
    ['a false record count', 'INVALID_RECORD', () => lyingBatch()],
    ['a false record count, compressed', 'INVALID_RECORD', () => lyingBatch(gzip)],
    ['compressed data that is not', 'INVALID_RECORD', () => withPayload(zstd, Buffer.alloc(100_000, 7))],
    ['a gzip bomb', 'MESSAGE_TOO_LARGE', () => repeated(gzip, 120)],
    ['a zstd bomb', 'MESSAGE_TOO_LARGE', () => repeated(zstd, 2000)],
    ['an lz4 bomb', 'MESSAGE_TOO_LARGE', () => withPayload(lz4, lz4.compress(Buffer.alloc(200 * MiB)))],
    ['a snappy bomb', 'MESSAGE_TOO_LARGE', () => withPayload(snappy, new Writer().uvarint(4e9).toBuffer())],
  ])('%s', (_name, error, makeBatch) =>
    whileOthersWork(async (wire) => {
      const topic = await createTopic(wire);
      const batch = makeBatch();
      for (const answer of await Promise.all(Array.from({ length: 3 }, () => produce(wire, topic, batch)))) {
        expect(answer).toMatchObject({ error, baseOffset: -1 });
      }
      expect(await produceValues(wire, topic, ['good'])).toMatchObject({ baseOffset: 0 });
    }),
  );

  test('as many as one request can hold', () =>
    whileOthersWork(async (wire) => {
      const partitionData = Array(MAX_REQUEST_ELEMENTS - 1).fill({ index: 0, records: Buffer.alloc(1) });
      const topicData = [{ ...(await createTopic(wire)), partitionData }];
      const { responses } = await wire.call('Produce', { acks: -1, timeoutMs: 30_000, topicData });
      expect(responses[0].partitionResponses.filter(({ error }) => error === 'NONE')).toEqual([]);
    }));
});

describe('bytes that are no request close the connection, and the log says why', () => {
  const sized = (body) => new Writer().bytes(body).toBuffer();
  const metadata = () => new Writer().int16(3).int16(1).int32(1).string(null);

  test.each([
    ['speaks HTTP', Buffer.from('GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n')],
    ['speaks TLS', Buffer.from('1603010200010001fc0303', 'hex')],
    ['a request of 2147483647 bytes', Buffer.from('7fffffff00030001', 'hex')],
    ['API key 9999', sized(new Writer().int16(9999).int16(0).int32(1).toBuffer())],
    ['an array of 2147483647 elements', sized(metadata().int32(0x7fffffff).toBuffer())],
    ['more than 250000 array elements', sized(metadata().int32(20e6).raw(Buffer.alloc(40e6)).toBuffer())],
  ])('%s', (cause, bytes) =>
    whileOthersWork(async (wire) => {
      wire.socket.write(bytes);
      await wire.closed;
      await eventually(() => weir.output()).toContain(cause);
    }),
  );

  test('a frame that is cut short', () =>
    whileOthersWork(async (wire) => {
      wire.socket.end(wire.encode('Metadata', {}).subarray(0, -1));
      await wire.closed;
      await eventually(() => weir.output()).toContain('ended in the middle of a request');
    }));
});

test('huge frames that never end do not fill memory or keep a large write out', () =>
  whileOthersWork(async (wire) => {
    const topic = await createTopic(wire);
    const unfinished = Buffer.alloc(90 * MiB);
    unfinished.writeInt32BE(100 * MiB);
    const stallers = await Promise.all(Array.from({ length: 16 }, () => connectKafka(weir.bootstrap)));
    for (const staller of stallers) staller.socket.write(unfinished);
    await eventually(() => weir.metric('weir_kafka_request_bytes')).toBeGreaterThan(128 * MiB);

    await produceValues(wire, topic, ['v'.repeat(900_000)]);
    expect(await weir.metric('weir_kafka_request_bytes')).toBeLessThan(240 * MiB);
    await eventually(() => weir.output()).toContain('stalled with');
    for (const staller of stallers) staller.close();
    await eventually(() => weir.metric('weir_kafka_request_bytes')).toBeLessThan(MiB);
  }));

test('a client that asks for gigabytes and reads nothing does not fill memory', () =>
  whileOthersWork(async (wire) => {
    const topic = await createTopic(wire);
    for (let count = 0; count < 8; count++) await produceValues(wire, topic, ['v'.repeat(900_000)]);
    const partitions = [{ partition: 0, fetchOffset: 0, partitionMaxBytes: 8 * MiB }];
    const fetch = { maxBytes: 8 * MiB, topics: [{ topic: topic.name, topicId: topic.topicId, partitions }] };
    wire.socket.pause();
    for (let count = 0; count < 1000; count++) wire.send('Fetch', fetch);
    await eventually(() => weir.metric('weir_kafka_unsent_bytes')).toBeGreaterThan(MiB);
    for (let count = 0; count < 50; count++) await produceValues(bystander, bystanderTopic, ['meanwhile']);
    expect(await weir.metric('weir_kafka_unsent_bytes')).toBeLessThan(16 * MiB);
  }));

test('after all that, the broker stops cleanly', async () => {
  expect(await weir.stop()).toMatchObject({ code: 0 });
});
