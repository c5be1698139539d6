/** V8 shrinks the heap of an idle process. Waiting for that takes up to two minutes, so this needs WEIR_TEST_FULL=1. */
import { setTimeout as delay } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { clientOf, eventually, newName, range, serverOf } from '../support/client.ts';
import { IS_FULL } from '../support/cluster.ts';
import { startWeir } from '../support/weir.ts';

const JOBS = 200_000;

test.runIf(IS_FULL)('a broker that has idled collects mostly young objects under its next load', async () => {
  const broker = await startWeir({ nodeArgs: ['--trace-gc'] });
  onTestFinished(() => broker.dispose());
  const weir = clientOf(serverOf(broker));
  const value = Buffer.alloc(1024);
  async function load() {
    const name = newName();
    await weir.topics.create(name);
    await weir.queues.create(name, { topic: name });
    let received = 0;
    const worker = weir.worker(name, () => void received++);
    await weir.producer(name).sendAll(range(JOBS).map(() => ({ value })));
    await eventually(() => expect(received).toBe(JOBS));
    await worker.close();
    await weir.topics.delete(name);
  }
  const traceFromNow =
    (from = broker.process.stdout.length) =>
    () =>
      broker.process.stdout.slice(from);

  await load();
  const idling = traceFromNow();
  await eventually(() => expect(idling().match(/Mark-Compact \(reduce\)/g)?.length).toBeGreaterThan(1));
  // A third such collection may follow, half a second after the second.
  await delay(3000);
  const loaded = traceFromNow();
  await load();
  expect(loaded().match(/Mark-Compact/g).length).toBeLessThan(loaded().match(/Scavenge/g)?.length / 2);
});
