/** Scheduled records past the memory budget: only a bit of each stays in memory. */
import { isWritable } from '#broker/formats';
import { EntryDecoder, encodeDeltas } from '#broker/queues/core/entries';
import { Ledger } from '#broker/queues/core/ledger';
import { QueueMachine } from '#broker/queues/core/machine';
import { nextIn } from '#broker/queues/core/parked';
import { defaultSettings } from '#broker/queues/validation';
import { KiB, MiB } from '#runtime/sizes';
import { describe, expect, it } from 'vitest';
import { SeededRandom } from '../../simulation/world/random.ts';
import { PRINCIPAL } from '../../support/simulated-broker.ts';
import { Queue, numbered, values } from './rig.ts';

const HOUR_MS = 3_600_000;
const LEASE_MS = 30_000;
const BUDGET_BYTES = 160 * KiB;
const broker = {
  walBytes: 16 * MiB,
  tuning: { queueMemoryBytes: BUDGET_BYTES, segmentBytes: 64 * KiB, walFileBytes: MiB, upkeepIntervalMs: 1000 },
};

function replayed(entries) {
  const [ledger, decoder] = [new Ledger(), new EntryDecoder()];
  for (const entry of entries) for (const delta of decoder.decode(entry)?.[1] ?? []) ledger.apply(delta);
  return ledger;
}

async function publish(queue, jobs) {
  for (let at = 0; at < jobs.length; at += 250) await queue.publish(jobs.slice(at, at + 250));
  await queue.until(({ unscanned }) => unscanned === 0);
}

const scheduled = (count, atMs) => numbered(count).map((value) => ({ value, headers: { 'weir-deliver-at': atMs } }));
const gauge = (queue, name) => queue.node.process.runtime.metrics.value(name);

it('a machine makes each record ready at its time, through replays and checkpoints', () => {
  for (const seed of [1, 2]) {
    const random = new SeededRandom(seed);
    const settings = defaultSettings('s');
    let machine = new QueueMachine(new Ledger(), settings, random);
    const unfinished = new Map();
    let journal = [];
    let mostParked = 0;
    for (let nowMs = 1; nowMs < 30 || unfinished.size > 0; nowMs++) {
      for (let left = nowMs < 30 ? 200 : 0; left > 0; left--) {
        const offset = machine.ledger.cursor + random.pick([0, 0, 0, 3]);
        const job = { offset, dueAtMs: nowMs + random.integer(-5, 40), priority: random.pick([0, 7]) };
        const headers = Object.entries({ 'weir-deliver-at': Math.max(0, job.dueAtMs), 'weir-priority': job.priority });
        const record = { offset, headers: headers.map(([key, value]) => ({ key, value: Buffer.from(String(value)) })) };
        machine.scan(record, nowMs, random.pick([nowMs, nowMs + 10]));
        unfinished.set(offset, job);
      }
      journal.push(...encodeDeltas(1, machine.drain()));
      if (random.chance(0.1)) journal = [...encodeDeltas(1, machine.ledger.checkpoint())];
      if (random.chance(0.2)) machine = new QueueMachine(replayed(journal), settings, random);
      const { backlog } = machine.ledger;
      mostParked = Math.max(mostParked, backlog.parked.size);
      for (const page of [...backlog.parked.pages.values()]) {
        if (page.dueAtMs > nowMs && random.chance(0.9)) continue;
        const jobs = [];
        for (let offset = nextIn(page, 0); offset < Infinity; offset = nextIn(page, offset + 1)) {
          jobs.push(unfinished.get(offset));
        }
        machine.recall(jobs, random.pick([1, 100]), nowMs);
      }
      machine.advance(nowMs);
      const due = [...unfinished.values()].filter(({ dueAtMs }) => dueAtMs <= nowMs);
      due.sort((a, b) => b.priority - a.priority || a.offset - b.offset);
      expect(backlog.ready.peek(Infinity, 'strict').join()).toBe(due.map(({ offset }) => offset).join());
      expect(backlog.unfinished.size).toBe(unfinished.size);
      for (const { offset } of due.filter(() => random.chance(0.7))) {
        machine.leaseRun(offset, offset + 1, 1e9);
        machine.ackRun(offset, offset + 1);
        unfinished.delete(offset);
      }
    }
    expect([mostParked > 2000, machine.ledger.backlog.parked.pages.size]).toEqual([true, 0]);
  }
});

it('only entries about parked records have version 2, which waits until every live broker reads it', () => {
  const versions = [[[3, 0, 5, 0]], [[20, 5, 9, 1000]]].map((deltas) => [...encodeDeltas(1, deltas)][0][0]);
  expect(versions).toEqual([1, 2]);
  const isReadBy = (...rows) => isWritable({ incarnations: { all: () => rows } }, 'subscription', 2);
  const [older, newer] = [{ journal: 1 }, { journal: 1, subscription: 2 }].map((formats) => ({
    state: 'live',
    formats,
  }));
  expect([isReadBy(newer, older), isReadBy(newer, { ...older, state: 'recovered' })]).toEqual([false, true]);
});

it('a checkpoint and deltas of version 1 open', () => {
  const entries = [
    'AQCSAZ2TAP8FkxEAAJMCAACTAgEAkwICAJMCAwCTAgQAkwIFAJMCBgCUAwADAJQDBAUAmxMCAAAAAM0B9AD//6CbEwMBAAAAzQOEAP//oA==',
    'AQCSAZKUBQADzQK8lAcAAQE=',
  ];
  const ledger = replayed(entries.map((text) => Buffer.from(text, 'base64')));
  const machine = new QueueMachine(ledger, defaultSettings('s'), new SeededRandom(1));
  const readyAt = (nowMs) => (machine.advance(nowMs), machine.nextReady(9));
  expect([699, 899, 900].map(readyAt)).toEqual([[4], [1, 2, 4], [1, 2, 3, 4]]);
});

describe('with more scheduled records than the budget has rows for', () => {
  it('short delays among distant ones do not bring those into memory', () =>
    Queue.run({ broker, leaseMs: LEASE_MS }, async (queue) => {
      await publish(queue, scheduled(1200, queue.nowMs + 55_000));
      for (let round = 0; round < 40; round++) {
        const soon = { value: `soon ${round}`, headers: { 'weir-deliver-at': queue.nowMs + 300 } };
        await queue.publish([...scheduled(200, queue.nowMs + 24 * HOUR_MS), soon]);
        expect(values(await queue.settle('ack', await queue.receive(9, 1000)))).toEqual([soon.value]);
      }
      expect(gauge(queue, 'weir_queue_memory_bytes')).toBeLessThan(BUDGET_BYTES);
    }));

  it('fresh ones flow, and none is early, late or lost through crashes', () =>
    Queue.run({ broker, leaseMs: LEASE_MS }, async (queue, { random }) => {
      const count = 10_000;
      const fromMs = queue.nowMs + 120_000;
      const dueMs = numbered(count).map(() => fromMs + random.integer(0, 19) * 5000);
      await publish(
        queue,
        dueMs.map((timeMs, at) => ({ value: String(at), headers: { 'weir-deliver-at': timeMs } })),
      );
      expect(await queue.stats()).toMatchObject({ delayed: count, ready: 0, warnings: [] });
      await queue.crash();
      await queue.publish(['prompt']);
      expect(values(await queue.settle('ack', await queue.receive(9, 5000)))).toEqual(['prompt']);
      expect(gauge(queue, 'weir_queue_parked_records')).toBeGreaterThan(0.9 * count);
      for (let left = count, crashAt = count / 2; left > 0;) {
        const deliveries = await queue.settle('ack', await queue.receive(1000, HOUR_MS));
        const lateMs = deliveries.map(({ value, leaseEndsAtMs }) => leaseEndsAtMs - LEASE_MS - dueMs[Number(value)]);
        expect([lateMs.length > 0, lateMs.filter((ms) => !(ms >= 0 && ms < 4000))]).toEqual([true, []]);
        expect(gauge(queue, 'weir_queue_memory_bytes')).toBeLessThan(2 * BUDGET_BYTES);
        for (const { value } of deliveries) dueMs[Number(value)] = NaN;
        left -= deliveries.length;
        if (left > crashAt) continue;
        crashAt = -1;
        await queue.crash();
      }
      expect(await queue.stats()).toMatchObject({ acked: count + 1, delayed: 0, ready: 0, lost: 0 });
    }));

  it('what was filtered out or a duplicate stays out, and priorities hold', () =>
    Queue.run(
      { broker, priorities: 'strict', filters: [{ header: 'skip', test: 'missing', values: [] }] },
      async (queue) => {
        const atMs = queue.nowMs + 200_000;
        const job = (value, headers) => ({ value, headers: { 'weir-deliver-at': atMs, ...headers } });
        const id = { 'weir-dedup-id': 'x' };
        const others = [
          job('filtered', { skip: 1 }),
          job('once', id),
          job('twice', id),
          job('urgent', { 'weir-priority': 9 }),
        ];
        await publish(queue, [...scheduled(3000, atMs), ...others]);
        await queue.call('update', { filters: [], dedupWindowMs: 0 });
        await queue.sleep(atMs - queue.nowMs + 2000);
        expect(values(await queue.receive(10_000))).toEqual(['urgent', ...numbered(3000), 'once']);
      },
    ));

  it('those that the log loses are counted, and a purge drops the rest', () =>
    Queue.run({ broker }, async (queue) => {
      await publish(queue, scheduled(9000, queue.nowMs + 100_000));
      await queue.broker.topics.deleteRecords(PRINCIPAL, [{ topic: 'jobs', partition: 0, offset: 5000 }]);
      await queue.until(({ lost }) => lost > 0);
      await queue.crash();
      expect(await queue.stats()).toMatchObject({ lost: 5000, delayed: 4000, ready: 0 });
      await queue.call('purge');
      await queue.sleep(101_000);
      expect([await queue.drain(), gauge(queue, 'weir_queue_parked_records')]).toEqual([0, 0]);
    }));

  it('a topic that frees what is acked keeps them, or carries the few', () =>
    Queue.run({ broker, configs: { 'weir.retention': 'acked' } }, async (queue) => {
      const atMs = queue.nowMs + 200_000;
      await publish(queue, scheduled(1000, atMs));
      expect(gauge(queue, 'weir_queue_parked_records')).toBeGreaterThan(0);
      await publish(queue, numbered(10_000));
      expect(await queue.drain()).toBe(10_000);
      await queue.world.until(async () => (await queue.startOffset) === 11_000);
      await queue.crash();
      expect(await queue.stats()).toMatchObject({ delayed: 1000, ready: 0 });
      await queue.sleep(atMs - queue.nowMs + 1);
      expect(values(await queue.receive(10_000))).toEqual(numbered(1000));
    }));
});
