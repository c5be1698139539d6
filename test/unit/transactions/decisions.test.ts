import fc from 'fast-check';
import { expect, test } from 'vitest';
import * as decisions from '#broker/transactions/decisions';
import { decodeEntry, encodeEntry } from '#broker/transactions/entries';
import { isPrepared, TransactionTable } from '#broker/transactions/table';

const transactionalId = 'id';
const LAST_EPOCH = 32766;

/** A coordinator without a shell. Every entry goes through its stored form. */
class Desk {
  table = new TransactionTable();
  slotEpoch = 0;
  private nextProducerId = 1;

  get row() {
    return this.table.get(transactionalId);
  }

  apply(entries) {
    for (const entry of entries) this.table.apply(decodeEntry(encodeEntry(entry)));
  }

  /** The answer, the refusal's code, or undefined for "wait". */
  ask(decision, request) {
    const freshProducerId = decisions.needsProducerId(this.row) ? this.nextProducerId++ : undefined;
    const now = { nowMs: 1, slotEpoch: this.slotEpoch, spareBytes: this.table.spareBytes, freshProducerId };
    try {
      const full = typeof request === 'number' ? request : { transactionalId, timeoutMs: 1, ...request };
      const { entries, answer } = decisions[decision](this.row, full, now);
      this.apply(entries);
      return answer;
    } catch (error) {
      if (error.kind !== 'invalid') throw error;
      return error.code;
    }
  }

  startAt(producerEpoch) {
    const holder = { ...this.ask('init', {}), producerEpoch };
    this.apply([{ kind: 'status', transactionalId, status: { ...this.row.status, holder } }]);
    return holder;
  }

  complete() {
    if (isPrepared(this.row.status)) this.apply(decisions.complete(this.row, 1));
  }

  move() {
    const old = this.table;
    this.table = new TransactionTable();
    this.apply([...old.checkpoint()]);
    this.slotEpoch++;
    expect([this.table.all(), this.table.spareBytes]).toEqual([old.all(), old.spareBytes]);
  }
}

const step = fc.record({
  action: fc.constantFrom(
    'take over',
    'bump',
    'join',
    'join',
    'commit',
    'abort',
    'time out',
    'complete',
    'complete',
    'move',
  ),
  /** Which of the identities ever given out sends it: 0 is the newest. */
  age: fc.constantFrom(0, 0, 0, 1, 2),
  shardId: fc.nat(3),
});

test('whatever is replayed by whom, a verdict is final, reaches every shard that joined, and is the one acknowledged', () => {
  const property = fc.property(
    fc.constantFrom(0, LAST_EPOCH - 2),
    fc.array(step, { maxLength: 60, size: 'max' }),
    (epoch, steps) => {
      const desk = new Desk();
      const identities = [desk.startAt(epoch)];
      /** By number. */
      const transactions = new Map();
      const begunBy = (sender) =>
        [...transactions.values()].filter(({ by }) => JSON.stringify(by) === JSON.stringify(sender));
      for (const { action, age, shardId } of steps) {
        const sender = identities[Math.min(age, identities.length - 1)];
        let answer;
        if (action === 'take over' || action === 'bump')
          answer = desk.ask('init', action === 'bump' ? { current: sender } : {});
        if (action === 'commit' || action === 'abort')
          answer = desk.ask('end', { ...sender, verdict: action, epochs: 'bump' });
        if (action === 'time out') desk.ask('timeOut', desk.row.status.number);
        if (action === 'complete' || action === 'move') desk[action]();
        const number = action === 'join' && desk.ask('join', { ...sender, shardIds: [shardId], joining: 'implicit' });
        if (typeof number === 'number') {
          expect(number).toBeGreaterThanOrEqual(Math.max(1, ...transactions.keys()));
          if (!transactions.has(number)) transactions.set(number, { by: sender, shardIds: new Set() });
          expect(transactions.get(number)).toMatchObject({ by: sender });
          expect(transactions.get(number).verdict).toBeUndefined();
          transactions.get(number).shardIds.add(shardId);
        }
        const { status, shardIds } = desk.row;
        if (isPrepared(status)) {
          const transaction = transactions.get(status.number);
          expect(decisions.verdictOf(status)).toBe((transaction.verdict ??= decisions.verdictOf(status)));
          expect(shardIds).toEqual(transaction.shardIds);
          expect(status.marker).toEqual({ ...transaction.by, producerEpoch: transaction.by.producerEpoch + 1 });
        }
        if (typeof answer !== 'object') continue;
        expect(answer.producerEpoch).toBeLessThanOrEqual(LAST_EPOCH);
        if (action === 'commit') expect(begunBy(sender)).toMatchObject([{ verdict: 'commit' }]);
        if (action === 'abort') expect(begunBy(sender).filter(({ verdict }) => verdict !== 'abort')).toEqual([]);
        identities.unshift(answer);
      }
    },
  );
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test('the last epoch ends with a new producer id, which a repeated end gets too', () => {
  const desk = new Desk();
  const holder = desk.startAt(LAST_EPOCH);
  desk.ask('join', { ...holder, shardIds: [1], joining: 'implicit' });
  const commit = () => desk.ask('end', { ...holder, verdict: 'commit', epochs: 'bump' });
  const next = commit();
  expect(next).toEqual({ producerId: expect.toSatisfy((id) => id !== holder.producerId), producerEpoch: 0 });
  desk.complete();
  expect(commit()).toEqual(next);
  expect(desk.ask('join', { ...holder, shardIds: [1], joining: 'implicit' })).toBe('PRODUCER_FENCED');
});

test('a holder whose transaction timed out may go on at the next epoch, unless the id has been taken', () => {
  const desk = new Desk();
  const current = desk.startAt(0);
  desk.ask('timeOut', desk.ask('join', { ...current, shardIds: [1], joining: 'implicit' }));
  desk.complete();
  expect(desk.ask('init', { current })).toEqual({ ...current, producerEpoch: 1 });
  desk.ask('init', {});
  expect(desk.ask('init', { current })).toBe('PRODUCER_FENCED');
});

test('a full slot refuses new ids and still serves the old', () => {
  const desk = new Desk();
  const { status } = (desk.startAt(0), desk.row);
  for (let index = 0; desk.table.spareBytes > 0; index++) {
    desk.table.apply({ kind: 'status', transactionalId: String(index).padEnd(4000), status });
  }
  const now = { nowMs: 1, spareBytes: desk.table.spareBytes, freshProducerId: 9 };
  expect(() => decisions.init(undefined, { transactionalId: 'new' }, now)).toThrow('the coordinator slot is full');
  expect(desk.ask('join', { ...desk.ask('init', {}), shardIds: [1], joining: 'implicit' })).toBe(1);
});

test('an entry of a later version is refused', () => {
  const entry = encodeEntry({ kind: 'forgotten', transactionalId });
  entry[0] = 2;
  expect(() => decodeEntry(entry)).toThrow(/format version 2/);
});
