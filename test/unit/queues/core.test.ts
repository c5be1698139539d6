import { Allowance } from '#broker/queues/core/allowance';
import { EntryDecoder, encodeDeltas } from '#broker/queues/core/entries';
import { Ledger } from '#broker/queues/core/ledger';
import { QueueMachine } from '#broker/queues/core/machine';
import { OffsetSet } from '#broker/queues/core/offset-set';
import { pack, unpack } from '#broker/queues/core/packed-block';
import { parseLease } from '#broker/queues/lease';
import { defaultSettings } from '#broker/queues/validation';
import { parseTime } from '#protocol/queue-headers';
import { describe, expect, it } from 'vitest';
import { SeededRandom } from '../../simulation/world/random.ts';

const seeds = (count) => Array.from({ length: count }, (_, at) => at + 1);
const ascending = (numbers) => [...numbers].sort((a, b) => a - b);

it('an offset set holds what a plain set does', () => {
  for (const seed of seeds(6)) {
    const random = new SeededRandom(seed);
    const [set, model] = [new OffsetSet(seed % 2 === 0 ? 1 : undefined), new Set()];
    for (let step = 1; step <= 4000; step++) {
      const start = random.integer(0, 3000);
      const end = start + (random.chance(0.003) ? random.integer(1, 900) : random.integer(1, 2));
      const adds = random.chance(0.5);
      set[adds ? 'add' : 'remove'](start, end);
      for (let offset = start; offset < end; offset++) model[adds ? 'add' : 'delete'](offset);
      if (step % 500 > 0) continue;
      expect([set.size, set.runCount]).toEqual([model.size, [...set.runs()].length]);
      expect(set.list(start, Infinity).join()).toBe(
        ascending(model)
          .filter((offset) => offset >= start)
          .join(),
      );
    }
  }
});

it('an offset set knows whether it has a whole run, also across blocks', () => {
  const set = new OffsetSet();
  for (let offset = 0; offset < 2000; offset += 2) set.add(offset);
  for (let offset = 1; offset < 1500; offset += 2) set.add(offset);
  expect([set.hasAll(0, 1501), set.hasAll(700, 701), set.hasAll(1502, 1503)]).toEqual([true, true, true]);
  expect([set.hasAll(0, 1502), set.hasAll(1501, 1503), set.hasAll(5000, 5001)]).toEqual([false, false, false]);
});

it('an offset set packs members that arrive in order, and gives that up for those in none', () => {
  const random = new SeededRandom(1);
  const [ordered, scattered] = [new OffsetSet(4), new OffsetSet(4)];
  for (let count = 0; count < 10_000; count++) {
    ordered.add(2 * count);
    scattered.add(2 * random.integer(0, 1e6));
  }
  expect(ordered.sizeBytes / ordered.runCount).toBeLessThan(8);
  expect(scattered.sizeBytes / scattered.runCount).toBeGreaterThan(20);
});

it('a packed block keeps gaps of any size', () => {
  const gaps = [2 ** 40, 1, 255, 256, 2 ** 15 - 1, 2 ** 15, 0x5800, 0xdc00, 2 ** 30, 2 ** 32 + 1, 2 ** 52];
  const numbers = gaps.map((_, at) => gaps.slice(0, at + 1).reduce((sum, gap) => sum + gap));
  expect(unpack(pack(numbers))).toEqual(numbers);
});

/** The rules of a subscription, over a plain list of its unfinished records in order of arrival. */
class Model {
  jobs = [];
  dead = [];

  constructor(readonly settings) {}

  add(record, dueMs) {
    this.jobs.push({ record, offset: record.offset, dueMs, attempts: 0, state: 'waiting' });
  }

  advance(nowMs) {
    for (const job of this.jobs) if (job.state === 'leased' && job.untilMs <= nowMs) this.fail(job, 0);
  }

  fail(job, dueMs) {
    Object.assign(job, { state: job.attempts >= this.settings.maxAttempts ? 'dying' : 'waiting', dueMs });
  }

  finish(job) {
    this.jobs.splice(this.jobs.indexOf(job), 1);
  }

  deliverable(nowMs) {
    const isHead = (job) => job === this.jobs.find(({ record }) => record.key.equals(job.record.key));
    return this.jobs.filter(
      (job) => job.state === 'waiting' && job.dueMs <= nowMs && (this.settings.mode === 'shared' || isHead(job)),
    );
  }
}

function replayed(entries) {
  const [ledger, decoder] = [new Ledger(), new EntryDecoder()];
  for (const entry of entries) for (const delta of decoder.decode(entry)?.[1] ?? []) ledger.apply(delta);
  return ledger;
}

it.each(['shared', 'key_shared'])('a %s machine follows the model, through replays and checkpoints', (mode) => {
  for (const seed of seeds(15)) {
    const random = new SeededRandom(seed);
    const settings = { ...defaultSettings('s'), mode, maxAttempts: 3, priorities: random.pick(['strict', 'weighted']) };
    const model = new Model(settings);
    let machine = new QueueMachine(new Ledger(), settings, random);
    let journal = [];
    let nowMs = 1000;
    const leases = [];
    const steps = {
      publish() {
        const dueMs = random.chance(0.3) ? nowMs + random.integer(1, 300) : 0;
        const headers = Object.entries({ 'weir-deliver-at': dueMs, 'weir-priority': random.pick([0, 0, 5]) }).map(
          ([key, value]) => ({ key, value: Buffer.from(String(value)) }),
        );
        const offset = machine.ledger.cursor + random.pick([0, 0, 0, 2]);
        const record = { offset, timestamp: 0, key: Buffer.from(random.pick([...'abcdefgh'])), value: null, headers };
        machine.scan(record, nowMs);
        machine.endScan(offset + 1);
        model.add(record, dueMs);
      },
      take() {
        const suspect = machine.nextSuspect();
        for (const offset of suspect === undefined ? machine.nextReady(3) : [suspect]) {
          const job = model.deliverable(nowMs).find((job) => job.offset === offset);
          expect(machine.vet(offset, job.record, nowMs)).toBe(true);
          machine.leaseRun(offset, offset + 1, nowMs + 200);
          const { serial, attempt } = machine.noteDelivery(offset);
          expect(attempt).toBe(++job.attempts);
          Object.assign(job, { state: 'leased', untilMs: nowMs + 200, serial });
          leases.push({ job, serial, end: 'lapsed' });
        }
      },
      settle() {
        if (leases.length === 0) return;
        const lease = random.pick(leases.slice(-6));
        const { job, serial } = lease;
        const action = random.pick(['ack', 'ack', 'nack', 'release', 'reject', 'renew']);
        const refusal = machine.settle({ action, offset: job.offset, serial, durationMs: 150 }, nowMs);
        const end = action === 'ack' ? 'acked' : 'returned';
        if (job.state !== 'leased' || job.serial !== serial) {
          return expect(refusal).toBe(action !== 'renew' && lease.end === end ? undefined : lease.end);
        }
        expect(refusal).toBeUndefined();
        if (action === 'renew') return void (job.untilMs = nowMs + 150);
        lease.end = end;
        if (action === 'nack') return model.fail(job, nowMs + 150);
        job.state = { ack: 'done', release: 'waiting', reject: 'dying' }[action];
        if (action === 'release') job.attempts--;
        if (action === 'ack') model.finish(job);
      },
      bury() {
        const dying = model.jobs.filter(({ state }) => state === 'dying');
        expect(machine.ledger.backlog.dying.list(0, Infinity)).toEqual(ascending(dying.map(({ offset }) => offset)));
        machine.buried(dying.map(({ offset }) => offset));
        for (const job of dying) model.finish(job);
        model.dead.push(...dying);
        if (model.dead.length === 0 || random.chance(0.5)) return;
        const { record } = model.dead.pop();
        machine.revive(record, undefined);
        model.add(record, 0);
      },
      restart() {
        journal.push(...encodeDeltas(1, machine.drain()));
        if (random.chance(0.5)) journal = [...encodeDeltas(1, machine.ledger.checkpoint())];
        const ledger = replayed(journal);
        expect(ledger.counts).toEqual(machine.ledger.counts);
        machine = new QueueMachine(ledger, settings, random);
      },
    };
    for (let step = 0; step < 200; step++) {
      steps[random.pick(['publish', 'publish', 'take', 'take', 'settle', 'settle', 'settle', 'bury', 'restart'])]();
      nowMs += random.integer(0, 20);
      machine.advance(nowMs);
      model.advance(nowMs);
      const { ready, suspects, unfinished } = machine.ledger.backlog;
      const found = [
        [...ready.peek(Infinity, 'strict'), ...suspects.peek(Infinity, 'strict')],
        unfinished.list(0, Infinity),
      ];
      const expected = [model.deliverable(nowMs), model.jobs].map((jobs) => jobs.map(({ offset }) => offset));
      expect(found.map(ascending).join(' | '), `seed ${seed}, step ${step}`).toBe(expected.map(ascending).join(' | '));
    }
  }
});

describe('an allowance', () => {
  const limits = { maxInFlight: 10, maxPerSecond: 0, partitions: 2 };
  let sequence = 0;
  const ask = (allowance, holder, leases, wanted) =>
    allowance.grant({ holder, leases, wanted, unused: 0, sequence: sequence++ }, limits, 0).permits;

  it('grants nothing until every partition is accounted for, also after a move', () => {
    const allowance = new Allowance(0);
    expect(ask(allowance, 'a', [[0, 0, 1]], 9)).toBe(0);
    expect(ask(allowance, 'b', [[1, 0, 2]], 0)).toBe(0);
    expect(ask(allowance, 'a', [[0, 0, 1]], 4)).toBe(4);
    // Partition 0 leaves with leases that only its next owner can count.
    ask(allowance, 'a', [], 0);
    expect(ask(allowance, 'b', [[1, 0, 2]], 9)).toBe(0);
    expect(
      ask(
        allowance,
        'b',
        [
          [1, 0, 2],
          [0, 1, 5],
        ],
        9,
      ),
    ).toBe(3);
    expect(ask(allowance, 'a', [[0, 0, 0]], 9)).toBe(0);
  });
});

it.each([
  ['1700000000000', 1_700_000_000_000],
  ['2024-02-29T12:00:00Z', Date.UTC(2024, 1, 29, 12)],
  ['2024-02-29 12:00:00.0001-02:30', Date.UTC(2024, 1, 29, 14, 30, 0, 1)],
  ...['2023-02-29T12:00:00Z', '2024-02-29T12:00:00', '1e12', '-5', '', '1'.repeat(16)].map((text) => [text, undefined]),
])('the time %j is %s', (text, timeMs) => expect(parseTime(Buffer.from(text))).toBe(timeMs));

it('a lease is four whole numbers, and nothing else', () => {
  const lease = { subscriptionId: 7, partition: 0, offset: Number.MAX_SAFE_INTEGER, serial: 10 };
  expect(parseLease('7.0.9007199254740991.10')).toEqual(lease);
  const others = ['', '1.2.3', '1.2.3.', '1.2.3.4.5', '1..3.4', '1.2.-3.4', '1.2.3.4\n', '1.2.9007199254740993.4'];
  expect(others.filter(parseLease)).toEqual([]);
});
