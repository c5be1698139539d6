import { expect, test } from 'vitest';
import { assign, partitionsIn } from '#broker/routing/consumer-protocol';
import { consumerProtocolSubscription } from '#protocol/generated/consumer-protocol';
import { buildBatch } from '#protocol/records';
import { Writer } from '#protocol/writer';
import { sleep } from '#runtime/clock';
import { retriable } from '#runtime/errors';
import { deferred } from '#runtime/waiting';
import { World } from '../../simulation/world/world.ts';
import { PRINCIPAL, startSimulatedBroker } from '../../support/simulated-broker.ts';

function onBroker(body) {
  const world = new World(1);
  return world.run(async () => {
    const { broker, process } = await startSimulatedBroker(world);
    await broker.topics.create(PRINCIPAL, [{ name: 't', partitions: 2 }]);
    await body(broker, (timeMs) => sleep(process.runtime.clock, timeMs));
  });
}

/** `members` maps an id to its subscription. Gives each member's partitions as text. */
function shares(protocolName: string, members, partitionCounts) {
  const joined = Object.entries(members).map(([memberId, subscription]) => {
    const writer = new Writer().int16(1);
    consumerProtocolSubscription.write(writer, subscription, 1);
    return { memberId, instanceId: null, metadata: writer.toBuffer() };
  });
  const { assignments } = assign({ members: joined, protocolName }, (topic) => partitionCounts[topic] ?? 0);
  return assignments.map(({ assignment }) =>
    partitionsIn(assignment)
      .map(({ topic, partition }) => topic + partition)
      .join(' '),
  );
}

test("a leader shares partitions out as Kafka's assignors do", () => {
  const both = { topics: ['s', 't'] };
  expect(shares('range', { b: both, a: both }, { s: 3, t: 3 })).toEqual(['s0 s1 t0 t1', 's2 t2']);
  expect(shares('roundrobin', { a: both, b: both }, { s: 3, t: 3 })).toEqual(['s0 s2 t1', 's1 t0 t2']);
  expect(shares('range', { a: both, b: { topics: ['t'] }, c: both }, { t: 2 })).toEqual(['t0', 't1', '']);
});

test('a leader gives nobody a partition that a cooperative member still holds', () => {
  const holding = (...partitions) => ({ topics: ['t'], ownedPartitions: [{ topic: 't', partitions }] });
  expect(shares('cooperative-sticky', { a: holding(0, 1), b: holding() }, { t: 2 })).toEqual(['t0', '']);
  expect(shares('cooperative-sticky', { a: holding(0), b: holding() }, { t: 2 })).toEqual(['t0', 't1']);
});

test('a write behind a refused one is not appended, when the request says to stop', () =>
  onBroker(async (broker) => {
    const good = () => buildBatch({ records: [{ timestamp: 1, value: null }] });
    const writes = [good(), Buffer.alloc(70), good()].map((batch) => ({ topic: 't', partition: 0, batch }));
    const outcomes = await broker.topics.produce(PRINCIPAL, {
      writes,
      timeoutMs: 5000,
      answerWhen: 'safe',
      onRefusal: 'stop',
    });
    expect(outcomes).toMatchObject([{ baseOffset: 0 }, { kind: 'invalid' }, { kind: 'invalid' }]);
    expect(await broker.topics.listOffsets(PRINCIPAL, [{ topic: 't', partition: 0, at: 'latest' }])).toMatchObject([
      { offset: 1 },
    ]);
  }));

test('a member whose client takes nothing gives way at the next rebalance, and returns when it reads again', () =>
  onBroker(async (broker, rest) => {
    const ending = new AbortController();
    const start = (whenSent: Promise<void>) => {
      const options = { groupId: 'g', topics: ['t'], from: { at: 'earliest' }, clientId: '', releaseTimeoutMs: 0 };
      const signals = { signal: ending.signal, closing: ending.signal };
      const consumer = broker.routing.newConsumer(
        PRINCIPAL,
        { ...options, credit: Infinity, visibility: 'committed' },
        signals,
      );
      const events: string[] = [];
      const note = (event: string) => (events.push(event), whenSent);
      const sink = {
        assign: ({ partitions }) => note(`assign ${partitions.length}`),
        revoke: () => note('revoke'),
        piece: () => note('piece'),
      };
      return { events, ended: consumer.run(sink).catch((error) => error) };
    };
    const reading = deferred();
    const stalled = start(reading.promise);
    await rest(5000);
    const lively = start(Promise.resolve());
    await rest(5000);
    expect([stalled.events, lively.events]).toEqual([['assign 2', 'revoke'], ['assign 2']]);
    reading.resolve();
    await rest(5000);
    expect([stalled.events.slice(2), lively.events.slice(1)]).toEqual([['assign 1'], ['revoke', 'assign 1']]);
    ending.abort(retriable('REQUEST_TIMED_OUT', 'the test is over'));
    await Promise.all([stalled.ended, lively.ended]);
    expect((await broker.groups.describe(PRINCIPAL, 'g').catch(() => ({ members: [] }))).members).toEqual([]);
  }));

test('a batch is the same when it is built in given memory, whether or not it fits', () => {
  const records = [10, 5000, 0].map((size) => ({
    timestamp: size,
    value: Buffer.alloc(size, 7),
    headers: [{ key: 'é', value: null }],
  }));
  const batch = buildBatch({ records });
  for (const sizeBytes of [0, 100, batch.length - 1, batch.length, batch.length + 99]) {
    const memory = Buffer.alloc(sizeBytes, 0xff);
    const built = buildBatch({ records, memory });
    expect(built.equals(batch)).toBe(true);
    expect(built.buffer === memory.buffer).toBe(sizeBytes >= batch.length);
  }
});
