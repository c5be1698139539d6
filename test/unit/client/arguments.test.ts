import { expect, test } from 'vitest';
import { Prefetch } from '#client/prefetch';
import { wireSettings } from '#client/queue-settings';
import { wireRecord } from '#client/records';

test.each([
  ['text', /must be an object/],
  [{ orderId: 1 }, /no field orderId/],
  [{ value: { a: 1 } }, /use \{ json \}/],
  [{ key: 7 }, /key must be a string/],
  [{ value: '', json: 1 }, /either value or json/],
  [{ headers: { n: 1 } }, /the header n must be/],
  [{ delayMs: '5' }, /delayMs must be a whole number.*"5"/],
  [{ deliverAt: new Date('never') }, /deliverAt must be/],
  [{ delayMs: 1, deliverAt: 1 }, /either delayMs or deliverAt/],
  [{ partition: -1 }, /partition must be/],
])('the record %j is refused before it can fail a batch', (record, expected) => {
  expect(() => wireRecord(record)).toThrow(expected);
});

test('a mistyped setting is refused, not ignored', () => {
  expect(() => wireSettings({ maxAttempt: 3 })).toThrow(/no setting maxAttempt; there are .*maxAttempts/);
  expect(() => wireSettings({ mode: 'constructor' })).toThrow(/mode must be one of shared, key_shared/);
});

test('a worker leases ahead by its pace, within bounds of count and size', () => {
  function after({ jobs, ms, idleMs = 0, bytes = 100 }) {
    const prefetch = new Prefetch(5000);
    prefetch.noteBusy(0);
    for (let count = 0; count < jobs; count++) prefetch.noteFinished(bytes);
    prefetch.noteIdle(ms);
    prefetch.update(ms + idleMs);
    return prefetch.count;
  }
  expect(after({ jobs: 8, ms: 2000 })).toBe(0);
  expect(after({ jobs: 1000, ms: 200 })).toBe(500);
  expect(after({ jobs: 1, ms: 1, idleMs: 300 }), 'a far broker').toBe(4);
  expect(after({ jobs: 50_000, ms: 100 })).toBe(5000);
  expect(after({ jobs: 1000, ms: 100, bytes: 1 << 20 })).toBe(16);
});
