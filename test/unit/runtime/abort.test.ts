import { getEventListeners } from 'node:events';
import { expect, test } from 'vitest';
import { sleep } from '#runtime/clock';
import { nodeClock } from '#runtime/node/clock';
import { abortable, Condition, deferred } from '#runtime/waiting';

test('any number of waits on a signal take one listener, leave none, and all end when it aborts', async () => {
  const controller = new AbortController();
  const { signal } = controller;
  const [work, condition] = [deferred(), new Condition()];
  const many = (wait) => Array.from({ length: 100 }, wait);

  const finishing = many(() => [abortable(work.promise, signal), condition.next(signal), sleep(nodeClock, 1, signal)]);
  expect(getEventListeners(signal, 'abort')).toHaveLength(1);
  work.resolve();
  condition.notify();
  await Promise.all(finishing.flat());
  expect(getEventListeners(signal, 'abort')).toHaveLength(0);

  const never = deferred().promise;
  const stuck = many(() => [abortable(never, signal), condition.next(signal), sleep(nodeClock, 60_000, signal)]);
  controller.abort('stop');
  expect(await Promise.allSettled(stuck.flat())).toEqual(new Array(300).fill({ status: 'rejected', reason: 'stop' }));
  expect(getEventListeners(signal, 'abort')).toHaveLength(0);
});
