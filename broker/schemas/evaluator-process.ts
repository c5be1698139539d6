/** The child process of an IsolatedEvaluator. It answers each job in turn, and ends with its parent. */
import { Worker } from 'node:worker_threads';
import { messageOf } from '#runtime/errors';
import type { Job } from './evaluator.ts';
import { JobRunner } from './job-runner.ts';
import type { WatchdogData } from './watchdog-thread.ts';

export type ProcessReply = { result: unknown } | { fault: string };

const runner = new JobRunner();
const running = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
const workerData: WatchdogData = { running, maxJobMs: Number(process.argv[2]) };
new Worker(new URL('./watchdog-thread.js', import.meta.url), { workerData }).unref();
let jobNumber = 0;

function reply(job: Job): ProcessReply {
  jobNumber = (jobNumber % 2 ** 30) + 1;
  Atomics.store(running, 0, jobNumber);
  Atomics.notify(running, 0);
  try {
    return { result: runner.run(job) };
  } catch (error) {
    return { fault: messageOf(error) };
  } finally {
    Atomics.store(running, 0, 0);
  }
}

let turn = Promise.resolve();
process.on('message', (job: Job) => {
  turn = turn.then(async () => {
    await runner.prepare(job);
    const answer = reply(job);
    // Sent before the next job starts, so that the parent knows which one an end is due to.
    await new Promise((resolve) => process.send!(answer, resolve));
  });
});
process.on('disconnect', () => process.exit());
// A terminal sends these to the whole group, and a broker that is stopping still checks records.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => undefined);
