import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { MAX_PRODUCERS_PER_PARTITION } from '#broker/topics/limits';
import { ProducerCheckpoint, takeSnapshot } from '#broker/topics/producer-checkpoint';
import { ProducerState } from '#broker/topics/producer-state';
import { buildBatch } from '#protocol/records';

const MINUTE_MS = 60_000;
const DAY_MS = 24 * 60 * MINUTE_MS;

function batch({ id = 1, epoch = 0, sequence = 0, count = 1, baseOffset = 0, timestamp = 5 }) {
  const records = Array.from({ length: count }, () => ({ timestamp, value: null }));
  return buildBatch({ baseOffset, records, producer: { id, epoch, baseSequence: sequence } });
}

/** What a partition does with a batch: the original's offset, an error's code, or 'appended'. */
function offer(state, bytes, nowMs = 0) {
  const original = state.findOriginal(bytes);
  if (original) return original.baseOffset;
  try {
    state.check(bytes, nowMs);
  } catch (error) {
    return error.code;
  }
  state.record(bytes, 0, nowMs);
  return 'appended';
}

function reopened(entries) {
  const checkpoint = new ProducerCheckpoint();
  for (const entry of entries) checkpoint.replay(entry);
  return checkpoint;
}

/** The same verdict, from a search of the whole log. */
function judge(log, { id, epoch, sequence, count }) {
  const own = log.filter((each) => each.id === id);
  const last = own.at(-1);
  if (!last) return 'appended';
  if (epoch < last.epoch) return 'INVALID_PRODUCER_EPOCH';
  const recent = own.filter((each) => each.epoch === epoch).slice(-5);
  const original = recent.find((each) => each.sequence === sequence && each.count === count);
  if (original) return original.baseOffset;
  const expected = epoch > last.epoch ? 0 : last.sequence + last.count;
  return sequence === expected ? 'appended' : 'OUT_OF_ORDER_SEQUENCE_NUMBER';
}

describe('producer state', () => {
  test('agrees with a search of the whole log, across checkpoints and replays', () => {
    const step = fc.record({
      id: fc.nat(1),
      kind: fc.constantFrom('next', 'next', 'next', 'next', 'retry', 'retry', 'any', 'checkpoint', 'reopen'),
      back: fc.nat(6),
      epoch: fc.nat(2),
      sequence: fc.nat(3),
      count: fc.integer({ min: 1, max: 3 }),
    });
    const property = fc.property(fc.array(step, { minLength: 30, maxLength: 80 }), (steps) => {
      const log = [];
      let state = new ProducerState();
      let snapshot = takeSnapshot(state, 0);
      let endOffset = 0;
      for (const { kind, back, ...drawn } of steps) {
        if (kind === 'checkpoint') snapshot = takeSnapshot(state, endOffset);
        if (kind === 'reopen') {
          const checkpoint = reopened(snapshot.entries);
          state = checkpoint.restore();
          for (const each of log) if (each.baseOffset >= checkpoint.offset) state.record(batch(each), 0, 0);
        }
        const own = log.filter((each) => each.id === drawn.id);
        const last = own.at(-1);
        const sent = { ...drawn };
        if (kind === 'next' && last) Object.assign(sent, { epoch: last.epoch, sequence: last.sequence + last.count });
        if (kind === 'retry') Object.assign(sent, own.at(-1 - back));
        const entry = { ...sent, baseOffset: endOffset };
        const verdict = judge(log, entry);
        expect(offer(state, batch(entry))).toBe(verdict);
        if (verdict !== 'appended') continue;
        log.push(entry);
        endOffset += entry.count;
      }
    });
    fc.assert(property, { seed: 1, numRuns: 50 });
  });

  test('sequences wrap from 2^31-1 to 0, between batches and inside one', () => {
    const state = new ProducerState();
    offer(state, batch({ id: 1, sequence: 2 ** 31 - 1 }));
    expect(offer(state, batch({ id: 1, sequence: 0 }))).toBe('appended');
    const straddling = batch({ id: 2, sequence: 2 ** 31 - 2, count: 4, baseOffset: 7 });
    offer(state, straddling);
    expect(offer(state, batch({ id: 2, sequence: 2 }))).toBe('appended');
    expect(offer(state, straddling)).toBe(7);
  });

  test("expires by the broker's clock, not the records', and then takes any sequence", () => {
    const state = new ProducerState();
    offer(state, batch({ timestamp: 1 }), 100 * DAY_MS);
    state.expire(101 * DAY_MS - 1);
    expect(offer(state, batch({ sequence: 9 }))).toBe('OUT_OF_ORDER_SEQUENCE_NUMBER');
    const restored = reopened(takeSnapshot(state, 1).entries).restore();
    restored.expire(101 * DAY_MS + 1);
    expect(offer(restored, batch({ sequence: 9 }))).toBe('appended');
  });

  test('a full partition holds new producers back until others have gone idle, and is checkpointed in chunks', () => {
    const state = new ProducerState();
    const bytes = batch({});
    const producerIdAt = 43;
    for (let id = 0; id < MAX_PRODUCERS_PER_PARTITION; id++) {
      bytes.writeBigInt64BE(BigInt(id), producerIdAt);
      state.record(bytes, 0, 0);
    }
    const { entries } = takeSnapshot(state, 1);
    expect(entries.length).toBeGreaterThan(1);
    expect(reopened(entries).restore().size).toBe(MAX_PRODUCERS_PER_PARTITION);
    expect(() => reopened(entries.slice(1))).toThrow(/out of place/);

    expect(offer(state, batch({ id: 1e6 }), 9 * MINUTE_MS)).toBe('NOT_ENOUGH_REPLICAS');
    expect(offer(state, batch({ id: 3, sequence: 1 }), 9 * MINUTE_MS)).toBe('appended');
    expect(offer(state, batch({ id: 1e6 }), 11 * MINUTE_MS)).toBe('appended');
    expect(state.size).toBe(2);
  });

  test('a checkpoint of an unknown version, or cut short, is reported as damage', () => {
    const state = new ProducerState();
    offer(state, batch({}));
    const [entry] = takeSnapshot(state, 1).entries;
    const damage = expect.objectContaining({ kind: 'corrupt' });
    expect(() => reopened([entry.subarray(0, -1)]).restore()).toThrow(damage);
    expect(() => reopened([Buffer.concat([Buffer.of(2), entry.subarray(1)])])).toThrow(damage);
  });
});
