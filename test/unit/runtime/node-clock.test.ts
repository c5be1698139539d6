import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { nodeClock } from '#runtime/node/clock';

const DAY_MS = 86_400_000;

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

test('a delay beyond the 24.8 days that Node can wait fires once, on time', () => {
  let fired = 0;
  nodeClock.after(60 * DAY_MS, () => fired++);
  vi.advanceTimersByTime(60 * DAY_MS - 1);
  expect(fired).toBe(0);
  vi.advanceTimersByTime(1);
  expect([fired, vi.getTimerCount()]).toEqual([1, 0]);
});

test('an endless delay can be cancelled at any time', () => {
  const timer = nodeClock.after(Infinity, () => expect.unreachable());
  vi.advanceTimersByTime(100 * DAY_MS);
  timer.cancel();
  expect(vi.getTimerCount()).toBe(0);
});
