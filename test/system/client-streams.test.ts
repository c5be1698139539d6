/** The TypeScript client's producer, reader and group consumer, on a real broker. */
import { setTimeout as delay } from 'node:timers/promises';
import { build } from 'esbuild';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { connect, WeirError } from '#client/index';
import { freePort } from '#cli/programs/ports';
import { clientOf, collect, eventually, newName, range, serverOf, startBalancer } from '../support/client.ts';
import { startWeir, type Weir } from '../support/weir.ts';

let broker: Weir;
beforeAll(async () => void (broker = await startWeir()));
afterAll(() => broker?.dispose());

const numbered = (count: number, from = 0) =>
  range(count, from).map((number) => ({ key: `k${number % 7}`, json: number }));
const numbersOf = (records) => records.map((record) => record.json());
const sorted = (numbers: number[]) => numbers.toSorted((left, right) => left - right);
const quiet = { onError: () => undefined };

async function topicWith(records, partitions = 1) {
  const [weir, topic] = [clientOf(serverOf(broker)), newName()];
  await weir.topics.create(topic, { partitions });
  await weir.producer(topic).sendAll(records);
  return { weir, topic };
}

test("the package's main entry imports nothing of the broker", async () => {
  const options = { bundle: true, packages: 'external', platform: 'node', format: 'esm' } as const;
  const { metafile } = await build({
    ...options,
    entryPoints: ['./client/index.ts'],
    metafile: true,
    write: false,
  });
  const layers = Object.keys(metafile.inputs).map((path) => path.split('/')[0]);
  expect(new Set(layers)).toEqual(new Set(['client', 'proto', 'runtime']));
  const packages = Object.values(metafile.outputs)[0].imports.map(({ path }) => path);
  expect(packages.filter((name) => !/^(node:|@grpc\/grpc-js$|@bufbuild\/protobuf)/.test(name))).toEqual([]);
});

describe('a producer', () => {
  test('stores what it is given, and tells where', async () => {
    const [weir, topic] = [clientOf(serverOf(broker)), newName()];
    const headers = [
      { key: 'twice', value: 'a' },
      { key: 'twice', value: 'é' },
      { key: 'none', value: null },
    ];
    const places = await Promise.all([
      weir.publish(topic, { key: '', value: Uint8Array.of(0, 255), headers, timestamp: new Date(Date.now() - 5) }),
      weir.publish(topic, { json: { a: [1] }, headers: { type: 'x' }, priority: 3 }),
      weir.publish(topic, { key: 'gone', value: null }),
    ]);
    expect(places).toEqual(range(3).map((offset) => ({ partition: 0, offset })));
    const [bytes, json, tombstone] = await collect(weir.read(topic));
    expect(bytes).toMatchObject({ topic, key: Buffer.alloc(0), value: Buffer.of(0, 255) });
    expect([bytes.header('twice'), bytes.headers.length, bytes.headers[2].value]).toEqual(['é', 3, null]);
    expect([json.key, json.json(), json.header('type'), json.header('weir-priority')]).toEqual([
      null,
      { a: [1] },
      'x',
      '3',
    ]);
    expect([tombstone.value, tombstone.text()]).toEqual([null, '']);

    await weir.publish(topic, json);
    expect((await collect(weir.read(topic))).at(-1)).toMatchObject({
      offset: 3,
      value: json.value,
      headers: json.headers,
    });
  });

  test('doubles and reorders nothing when answers are lost', async () => {
    const { weir, topic } = await topicWith([], 3);
    const balancer = await startBalancer([broker.ports.grpc]);
    const producer = clientOf(balancer.address).producer(topic, { batchBytes: 1000 });
    const stored = async () => (await weir.topics.offsets(topic)).reduce((sum, { offset }) => sum + offset, 0);
    const places = [];
    for (const round of range(3)) {
      places.push(await producer.send(numbered(1, places.length)[0]));
      balancer.dropAnswers();
      const sending = numbered(499, 500 * round + 1).map((record) => producer.send(record));
      await eventually(async () => expect(await stored()).toBeGreaterThan(places.length));
      balancer.cut();
      places.push(...(await Promise.all(sending)));
    }
    const records = await collect(weir.read(topic));
    expect(sorted(numbersOf(records))).toEqual(range(1500));
    for (const record of records)
      expect(places[record.json()]).toEqual({ partition: record.partition, offset: record.offset });
    for (const partition of range(3)) {
      const numbers = numbersOf(records.filter((record) => record.partition === partition));
      expect(numbers).toEqual(sorted(numbers));
    }
  });

  test('fails a record that is too large, and no other', async () => {
    const { weir, topic } = await topicWith([]);
    const values = ['before', Buffer.alloc(2_000_000), Buffer.alloc(20_000_000), 'after'];
    const outcomes = await Promise.allSettled(values.map((value) => weir.publish(topic, { value })));
    const tooLarge = { status: 'rejected', reason: { kind: 'invalid', code: 'MESSAGE_TOO_LARGE' } };
    expect(outcomes).toMatchObject([{ status: 'fulfilled' }, tooLarge, tooLarge, { status: 'fulfilled' }]);
    expect((await collect(weir.read(topic))).map((record) => record.text())).toEqual(['before', 'after']);
  });

  test('refuses records past its bound, while sendAll keeps under it', async () => {
    const { weir, topic } = await topicWith([]);
    const producer = weir.producer(topic, { maxPendingBytes: 1000 });
    const record = { value: 'x'.repeat(600) };
    const outcomes = await Promise.allSettled(range(3).map(() => producer.send(record)));
    expect(outcomes.map((outcome) => outcome['reason']?.code)).toEqual([undefined, undefined, 'PRODUCER_FULL']);
    expect(await producer.sendAll(range(20).map(() => record))).toBe(20);
    await producer.close();
    await expect(producer.send(record)).rejects.toMatchObject({ code: 'CLOSED' });
  });

  test('is flushed when the client closes, however long it would linger', async () => {
    const { weir, topic } = await topicWith([]);
    const closing = clientOf(serverOf(broker));
    void closing.producer(topic, { lingerMs: 60_000 }).send({ value: 'last' });
    await closing.close();
    expect(await weir.topics.offsets(topic)).toEqual([{ partition: 0, offset: 1 }]);
  });

  test('names a missing topic', async () => {
    const sending = clientOf(serverOf(broker)).producer('missing', { createTopic: false }).send({ value: '' });
    await expect(sending).rejects.toMatchObject({
      code: 'UNKNOWN_TOPIC_OR_PARTITION',
      message: expect.stringContaining('missing'),
    });
  });
});

test('calls move on from an address that is down, and say which one when none is left', async () => {
  const nobody = `127.0.0.1:${await freePort()}`;
  expect(await clientOf(`${nobody},${serverOf(broker)}`).topics.create(newName())).toMatchObject({ partitionCount: 1 });
  const failure = await clientOf(nobody, { failFast: true })
    .topics.list()
    .catch((error) => error);
  expect(failure).toBeInstanceOf(WeirError);
  expect(failure).toMatchObject({ kind: 'retriable', message: expect.stringContaining(nobody) });
  await expect(clientOf(nobody, { timeoutMs: 200 }).publish('t', {})).rejects.toBeInstanceOf(WeirError);
  expect(() => connect('http://127.0.0.1:9095')).toThrow(/HOST:PORT/);
});

describe('a reader', () => {
  test('starts at offsets or at a time, in the partitions asked for', async () => {
    const now = Date.now();
    const { weir, topic } = await topicWith(
      range(6).map((n) => ({ json: n, partition: n % 2, timestamp: now + n })),
      2,
    );
    const read = async (options) => sorted(numbersOf(await collect(weir.read(topic, options))));
    expect(await read({ from: new Date(now + 3) })).toEqual([3, 4, 5]);
    expect(await read({ from: [{ partition: 0, offset: 2 }] })).toEqual([1, 3, 4, 5]);
    expect(await read({ from: new Date(now + 2), partitions: [1] })).toEqual([3, 5]);
    expect(await read({ from: 'latest' })).toEqual([]);
  });

  test('pulls a few MiB ahead of a loop that pauses, and the rest when it goes on', async () => {
    const { topic } = await topicWith(range(300).map(() => ({ value: Buffer.alloc(100_000) })));
    const balancer = await startBalancer([broker.ports.grpc]);
    const offsets: number[] = [];
    for await (const { offset } of clientOf(balancer.address).read(topic)) {
      if (offsets.push(offset) > 1) continue;
      await eventually(() => expect(balancer.answeredBytes()).toBeGreaterThan(2 * 2 ** 20));
      await delay(500);
      expect(balancer.answeredBytes()).toBeLessThan(9 * 2 ** 20);
    }
    expect(offsets).toEqual(range(300));
  });

  test('follows through broken connections without a gap or a repeat', async () => {
    const { weir, topic } = await topicWith(numbered(10), 2);
    const balancer = await startBalancer([broker.ports.grpc]);
    const reader = clientOf(balancer.address).read(topic, { follow: true });
    const seen = [];
    for await (const record of reader) {
      if (seen.push(record.json()) === 40) reader.stop();
      if (seen.length % 10 !== 0) continue;
      balancer.cut();
      await weir.producer(topic).sendAll(numbered(10, seen.length));
    }
    expect(sorted(seen)).toEqual(range(40));
  });
});

describe('a group consumer', () => {
  test('commits what its loop has moved past, and not the record at which it threw', async () => {
    const { weir, topic } = await topicWith(numbered(10));
    const group = newName();
    async function loop(body) {
      const [consumer, seen] = [weir.consume(topic, { group }), []];
      const run = async () => {
        for await (const record of consumer) await body(seen[seen.push(record.json()) - 1], consumer);
      };
      return run().then(
        () => seen,
        (error) => [...seen, error.message],
      );
    }
    const fail = () => Promise.reject(new Error('failed'));
    expect(await loop((number) => number === 2 && fail())).toEqual([0, 1, 2, 'failed']);
    expect(await loop((number, consumer) => number === 4 && consumer.stop())).toEqual([2, 3, 4]);
    expect(await loop((_, consumer) => consumer.commit().then(fail))).toEqual([5, 'failed']);
    expect(await weir.groups.describe(group)).toMatchObject({ lag: 4, members: [] });
  });

  test('hands partitions over without a repeat when a second member joins', async () => {
    const { weir, topic } = await topicWith([], 4);
    const [group, seen, loops] = [newName(), [[], []], []];
    let published = 0;
    for (const own of seen) {
      const consumer = weir.consume(topic, { group, commitIntervalMs: 60_000 });
      const run = async () => {
        for await (const records of consumer.batches()) own.push(...numbersOf(records));
      };
      loops.push(run());
      await eventually(async () => {
        // To every partition, since chance decides which of them the newcomer gets.
        await weir.producer(topic).sendAll(range(20, published).map((json) => ({ json, partition: json % 4 })));
        published += 20;
        expect(own).not.toEqual([]);
      });
    }
    await eventually(() => expect(seen.flat().length).toBeGreaterThanOrEqual(published));
    await Promise.all([weir.close(), ...loops]);
    expect(sorted(seen.flat())).toEqual(range(published));
    expect(await clientOf(serverOf(broker)).groups.describe(group)).toMatchObject({ lag: 0 });
  });

  test('joins again after its connection breaks, and skips nothing', async () => {
    const { topic } = await topicWith(numbered(5000), 2);
    const balancer = await startBalancer([broker.ports.grpc]);
    const consumer = clientOf(balancer.address).consume(topic, { group: newName(), ...quiet });
    const seen = new Set<number>();
    let count = 0;
    for await (const record of consumer) {
      if (++count === 100) balancer.cut();
      if (seen.add(record.json()).size === 5000) consumer.stop();
    }
    expect(sorted([...seen])).toEqual(range(5000));
  });
});

describe('a transaction', () => {
  test('shows all of its records or none', async () => {
    const { weir, topic } = await topicWith([]);
    const other = newName();
    const failing = weir.transact({ [topic]: numbered(3), [other]: [{ value: Buffer.alloc(2_000_000) }] });
    await expect(failing).rejects.toMatchObject({ code: 'MESSAGE_TOO_LARGE' });
    await weir.transact({ [topic]: numbered(20_000, 3), [other]: numbered(1) });
    await eventually(async () => {
      expect(numbersOf(await collect(weir.read(topic)))).toEqual(range(20_000, 3));
      expect(numbersOf(await collect(weir.read(other)))).toEqual([0]);
    });
    expect(await collect(weir.read(topic, { readUncommitted: true }))).toHaveLength(20_003);
  });

  test('moves a group with its output, so that a loop that fails repeats nothing', async () => {
    const { weir, topic } = await topicWith(numbered(6));
    const [group, output] = [newName(), newName()];
    for (const last of [2, 5]) {
      const consumer = weir.consume(topic, { group, commitIntervalMs: 60_000 });
      for await (const record of consumer) {
        await weir.transact({ [output]: [{ json: 10 * record.json<number>() }] }, { consumer });
        if (record.json() === last) break;
      }
    }
    const outputs = async () => numbersOf(await collect(weir.read(output)));
    await eventually(async () => expect(await outputs()).toContain(50));
    expect(await outputs()).toEqual([0, 10, 20, 30, 40, 50]);
  });
});
