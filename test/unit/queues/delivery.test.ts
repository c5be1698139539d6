import { TRANSACTIONAL } from '#protocol/batch-header';
import { CODECS } from '#protocol/compression/payload';
import { describe, expect, it } from 'vitest';
import { PRINCIPAL } from '../../support/simulated-broker.ts';
import { Queue, numbered, values } from './rig.ts';

const HOUR_MS = 3_600_000;
const codes = (outcomes) => outcomes.map((outcome) => outcome?.code);
const urgent = (value, priority) => ({ value, headers: { 'weir-priority': priority } });

describe('a lease', () => {
  it('gives a record to one worker, whole, and an ack ends it for good', () =>
    Queue.run({}, async (queue) => {
      const waiting = queue.receive(10, 60_000);
      await queue.publish([{ key: 'k', value: 'v', headers: { trace: 't' }, timestamp: 5 }]);
      const [delivery] = await waiting;
      expect(delivery).toMatchObject({ id: '0-0', attempt: 1, partition: 0, offset: 0, timestamp: 5, priority: 0 });
      expect([delivery.key, delivery.value, delivery.headers[0].value].map(String)).toEqual(['k', 'v', 't']);
      expect(await queue.receive()).toEqual([]);
      await queue.settle('ack', [delivery]);
      await queue.crash();
      await queue.settle('ack', [delivery]);
      expect(await queue.receive(10, 60_000)).toEqual([]);
      expect(await queue.stats()).toMatchObject({ ready: 0, inFlight: 0, delivered: 1, acked: 1, oldestAgeMs: 0 });
    }));

  it('is refused, clearly, once it has passed to another worker', () =>
    Queue.run({ leaseMs: 1000 }, async (queue) => {
      await queue.publish(['a']);
      const late = await queue.receive();
      const next = await queue.receive(1, 5000);
      expect(next).toMatchObject([{ id: '0-0', attempt: 2 }]);
      const [refusal] = await queue.trySettle('ack', late);
      expect(refusal).toMatchObject({ code: 'LEASE_LOST', message: expect.stringContaining('ran out') });
      await queue.settle('ack', next);
      expect(codes(await queue.trySettle('ack', late))).toEqual(['LEASE_LOST']);
    }));

  it('lasts while it is renewed, through a crash', () =>
    Queue.run({ leaseMs: 1000 }, async (queue) => {
      await queue.publish(['a']);
      const held = await queue.settle('renew', await queue.receive(), { leaseMs: 20_000 });
      await queue.crash();
      expect(await queue.receive(1, 10_000)).toEqual([]);
      await queue.settle('ack', held);
    }));

  it('ends while nobody receives, and dead-lettering goes on, also after a restart', () =>
    Queue.run({ leaseMs: 1000, maxAttempts: 1 }, async (queue) => {
      await queue.publish(['a']);
      await queue.receive();
      await queue.crash();
      await queue.sleep(3000);
      expect(queue.node.process.metrics.value('weir_queue_dead_lettered_total')).toBe(1);
      expect(await queue.stats()).toMatchObject({ inFlight: 0, ready: 0, deadLettered: 1 });
    }));

  it('is not counted when released, or when its session closes before sending it', () =>
    Queue.run({}, async (queue) => {
      await queue.publish(['a', 'b']);
      const session = await queue.call('openWorker');
      const [first, second] = await session.receive({ maxRecords: 2 });
      await queue.settle('release', [first]);
      await session.close([second]);
      expect(await queue.receive()).toMatchObject([{ attempt: 1 }, { attempt: 1 }]);
    }));

  it('is given back uncounted when the receive is abandoned while it is being made safe', () =>
    Queue.run({}, async (queue) => {
      await queue.publish(['a']);
      for (let turns = 0; turns < 6; turns++) {
        const controller = new AbortController();
        const receiving = queue.receive(1, 1000, { signal: controller.signal });
        await queue.sleep(turns / 20);
        controller.abort();
        await queue.settle('release', await receiving);
        expect(await queue.settle('release', await queue.receive(1, 1000))).toMatchObject([{ attempt: 1 }]);
      }
    }));

  it('is judged alone: bad ones in a call do not spoil the rest', () =>
    Queue.run({}, async (queue) => {
      const other = await queue.sibling('other');
      await queue.publish(['a']);
      const [[own], [foreign]] = [await queue.receive(), await other.receive()];
      const outcomes = await queue.call('settle', [
        { action: 'ack', lease: 'nonsense' },
        { action: 'ack', lease: foreign.lease },
        { action: 'ack', lease: '1.7.0.0' },
        { action: 'ack', lease: '1.0.99.99' },
        { action: 'nack', lease: own.lease, delayMs: -1 },
        { action: 'ack', lease: own.lease },
      ]);
      const [bad, lost] = ['INVALID_REQUEST', 'LEASE_LOST'];
      expect(codes(outcomes)).toEqual([bad, lost, bad, lost, bad, undefined]);
    }));
});

describe('delivery', () => {
  it('gives work to all of 50 workers on one partition', () =>
    Queue.run({}, async (queue) => {
      const waiting = Array.from({ length: 50 }, () => queue.receive(100, 60_000));
      await queue.until(({ workers }) => workers === 50);
      await queue.publish(numbered(100));
      const shares = await Promise.all(waiting);
      expect(shares.map((share) => share.length)).toEqual(Array(50).fill(2));
      expect(new Set(values(shares.flat())).size).toBe(100);
    }));

  it('takes the partitions in turn, later ones too, or only those asked for', () =>
    Queue.run({ partitions: 2 }, async (queue) => {
      const waiting = queue.receive(1, 60_000);
      await queue.broker.topics.addPartitions(PRINCIPAL, [{ name: 'jobs', partitions: 3 }]);
      await queue.publish(numbered(5), { partition: 2 });
      expect(await waiting).toMatchObject([{ id: '2-0' }]);
      for (const partition of [0, 1]) await queue.publish(numbered(5), { partition });
      const turns = [...(await queue.receive(1)), ...(await queue.receive(1)), ...(await queue.receive(1))];
      expect(turns.map(({ partition }) => partition).sort()).toEqual([0, 1, 2]);
      expect((await queue.receive(9, 0, { partitions: [1] })).map(({ id }) => id)).toEqual([
        '1-1',
        '1-2',
        '1-3',
        '1-4',
      ]);
    }));

  it('keeps to the byte limit, but gives a larger first record alone', () =>
    Queue.run({}, async (queue) => {
      await queue.publish(['x'.repeat(5000), ...Array(3).fill('y'.repeat(300))]);
      expect(await queue.receive(10, 0, { maxBytes: 1000 })).toHaveLength(1);
      expect(await queue.receive(10, 0, { maxBytes: 1000 })).toHaveLength(2);
    }));

  it.each(CODECS)('reads $name batches', (compression) =>
    Queue.run({}, async (queue) => {
      await queue.publish(['low', urgent('high', 9)], { compression });
      expect(values(await queue.receive())).toEqual(['high', 'low']);
    }),
  );

  it('waits for an open transaction, and skips an aborted one and the markers', () =>
    Queue.run({}, async (queue) => {
      const { transactions } = queue.broker;
      const transactionalId = 'billing';
      let identity = await transactions.init(PRINCIPAL, { transactionalId, timeoutMs: 60_000 });
      for (const [verdict, expected] of [
        ['abort', ['plain']],
        ['commit', ['commit', 'plain']],
      ]) {
        const producer = { id: identity.producerId, epoch: identity.producerEpoch, baseSequence: 0 };
        const transaction = { transactionalId, joining: 'implicit' };
        await queue.publish([verdict], { producer, transaction, attributes: TRANSACTIONAL });
        await queue.publish(['plain']);
        expect(await queue.receive(9, 1000)).toEqual([]);
        identity = await transactions.end(PRINCIPAL, { transactionalId, ...identity, verdict, epochs: 'bump' });
        expect(values(await queue.settle('ack', await queue.receive(9, 5000)))).toEqual(expected);
      }
      await queue.crash();
      await queue.call('seek', { at: 'earliest' });
      expect(values(await queue.receive())).toEqual(['plain', 'commit', 'plain']);
      expect(await queue.stats()).toMatchObject({ ready: 0, lost: 0 });
    }));

  it('backs off exponentially, or by the delay given', () =>
    Queue.run({ backoffMs: 1000, backoffJitter: 0, maxBackoffMs: 3000, maxAttempts: 0 }, async (queue) => {
      await queue.publish(['a']);
      let held = await queue.receive();
      const waits = [];
      for (const delayMs of [undefined, undefined, undefined, 7000]) {
        const nackedAtMs = queue.nowMs;
        await queue.settle('nack', held, { delayMs });
        held = await queue.receive(1, 60_000);
        waits.push(Math.floor((queue.nowMs - nackedAtMs) / 1000));
      }
      expect(waits).toEqual([1, 2, 3, 7]);
      expect(held).toMatchObject([{ id: '0-0', attempt: 5 }]);
    }));

  it('lets fresh work flow while a full cap of records waits four hours for a retry', () =>
    Queue.run({ maxInFlight: 1000 }, async (queue) => {
      await queue.publish(numbered(2500));
      const first = await queue.receive(5000, 1000);
      expect(first).toHaveLength(1000);
      expect(await queue.receive(1, 3000)).toEqual([]);
      await queue.settle('nack', first, { delayMs: 4 * HOUR_MS });
      expect(values(await queue.receive(5000, 1000))).toEqual(numbered(1000, 1000));
      expect(await queue.stats()).toMatchObject({ delayed: 1000, inFlight: 1000, ready: 500, retried: 1000 });
    }));

  it('holds a scheduled record until its time, in either format, through a crash', () =>
    Queue.run({}, async (queue) => {
      const dueMs = queue.nowMs + 20_000;
      const at = (value, time) => ({ value, headers: { 'weir-deliver-at': time } });
      await queue.publish([at('second', new Date(dueMs + 5000).toISOString()), at('first', dueMs), at('past', 1)]);
      expect(values(await queue.settle('ack', await queue.receive()))).toEqual(['past']);
      await queue.crash();
      for (const [value, timeMs] of [
        ['first', dueMs],
        ['second', dueMs + 5000],
      ]) {
        expect(values(await queue.receive(5, 60_000))).toEqual([value]);
        expect(queue.nowMs - timeMs).toSatisfy((lateMs) => lateMs >= 0 && lateMs < 500);
      }
    }));

  it('is strict when told to be, and retries keep their priority', () =>
    Queue.run({ priorities: 'strict' }, async (queue) => {
      await queue.publish([...numbered(50), ...numbered(20).map(() => urgent('high', 1))]);
      await queue.settle('nack', await queue.receive(20), { delayMs: 0 });
      expect(await queue.receive(21)).toMatchObject([...Array(20).fill({ priority: 1, attempt: 2 }), { offset: 0 }]);
    }));

  it('gives low priority its share while high is saturated', () =>
    Queue.run({}, async (queue) => {
      await queue.publish([...numbered(200).map(() => urgent('high', 2)), ...Array(200).fill('low')]);
      const seen = [];
      for (let round = 0; round < 50; round++) seen.push(...values(await queue.receive(round % 2 ? 1 : 3)));
      expect(seen.filter((value) => value === 'low')).toHaveLength(20);
    }));

  it('drops what has expired, by the TTL or by its header', () =>
    Queue.run({ ttlMs: 5000 }, async (queue) => {
      const until = (value, timeMs) => ({ value, headers: { 'weir-expires-at': timeMs } });
      await queue.publish(['stale', until('kept', queue.nowMs + HOUR_MS)]);
      await queue.sleep(6000);
      await queue.publish([until('gone', queue.nowMs - 1), 'fresh']);
      expect(values(await queue.receive())).toEqual(['kept', 'fresh']);
      expect(await queue.stats()).toMatchObject({ expired: 2, deadLettered: 0 });
    }));

  it('drops a repeated dedup id within the window, through a crash', () =>
    Queue.run({ dedupWindowMs: 10_000 }, async (queue) => {
      const once = (value) => ({ value, headers: { 'weir-dedup-id': 'order-7' } });
      await queue.publish([once('first'), once('twin')]);
      await queue.settle('ack', await queue.receive());
      await queue.crash();
      await queue.publish([once('late twin')]);
      await queue.sleep(11_000);
      await queue.publish([once('again')]);
      expect(values(await queue.receive())).toEqual(['again']);
      expect(await queue.stats()).toMatchObject({ duplicates: 2, acked: 1 });
    }));

  it('delivers only what passes every filter', () => {
    const filters = [
      { header: null, test: 'prefix', values: ['eu-'] },
      { header: 'type', test: 'equals', values: ['mail', 'sms'] },
      { header: 'draft', test: 'missing', values: [] },
    ];
    return Queue.run({ filters }, async (queue) => {
      const job = (value, key, headers) => ({ value, key, headers });
      await queue.publish([
        job('no key', null, { type: 'mail' }),
        job('yes', 'eu-1', { type: 'sms' }),
        job('abroad', 'us-1', { type: 'sms' }),
        job('push', 'eu-1', { type: 'push' }),
        job('draft', 'eu-1', { type: 'sms', draft: '' }),
      ]);
      expect(values(await queue.receive())).toEqual(['yes']);
      expect(await queue.stats()).toMatchObject({ ready: 0, inFlight: 1 });
    });
  });
});

describe('key_shared', () => {
  const keyed = (value) => ({ key: value[0], value });

  it('keeps the order of a key through a retry, a lapse and a crash, while other keys flow', () =>
    Queue.run({ mode: 'key_shared', leaseMs: 5000 }, async (queue) => {
      await queue.publish(['A1', 'A2', 'B1'].map(keyed));
      await queue.settle('nack', await queue.receive(1), { delayMs: 3000 });
      expect(values(await queue.settle('ack', await queue.receive()))).toEqual(['B1']);
      expect(values(await queue.receive(9, 60_000))).toEqual(['A1']);
      await queue.crash();
      const last = await queue.receive(9, 60_000);
      expect(last).toMatchObject([{ offset: 0, attempt: 3 }]);
      expect(await queue.receive()).toEqual([]);
      await queue.settle('reject', last);
      expect(values(await queue.receive(9, 60_000))).toEqual(['A2']);
    }));
});

describe('one active worker', () => {
  it('fails over in order of arrival', () =>
    Queue.run({ mode: 'failover' }, async (queue) => {
      const [first, second] = [await queue.call('openWorker'), await queue.call('openWorker')];
      const standingBy = second.receive({ maxRecords: 9 });
      await queue.publish(['a', 'b', 'c']);
      await queue.sleep(10_000);
      const [a, b] = await first.receive({ maxRecords: 2 });
      await queue.settle('ack', [a]);
      expect(await queue.stats()).toMatchObject({ workers: 2, ready: 1 });
      await first.close([b]);
      expect(values(await standingBy)).toEqual(['b', 'c']);
      await expect(queue.receive()).rejects.toThrow('needs a streaming receive');
    }));

  it('refuses a second exclusive worker, and takes the first back after a crash', () =>
    Queue.run({ mode: 'exclusive' }, async (queue) => {
      await (await queue.call('openWorker')).close();
      await queue.call('openWorker');
      await expect(queue.call('openWorker')).rejects.toMatchObject({ code: 'SUBSCRIPTION_IN_USE' });
      await queue.crash();
      await queue.publish(['a']);
      expect(values(await (await queue.call('openWorker')).receive({ maxRecords: 1 }))).toEqual(['a']);
    }));
});
