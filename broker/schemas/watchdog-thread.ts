/**
 * Ends the evaluator's process with SIGALRM once a job has used its processor time, which does not depend on how busy the
 * machine is. Stopping only the job would leave the libraries' state half changed.
 */
import { workerData } from 'node:worker_threads';

export interface WatchdogData {
  /** Holds the number of the job that is running, or 0. */
  running: Int32Array;
  maxJobMs: number;
}

const LOOK_EVERY_MS = 50;
const { running, maxJobMs } = workerData as WatchdogData;

for (;;) {
  Atomics.wait(running, 0, 0);
  const job = Atomics.load(running, 0);
  const before = process.cpuUsage();
  while (job !== 0 && Atomics.wait(running, 0, job, LOOK_EVERY_MS) === 'timed-out') {
    const { user, system } = process.cpuUsage(before);
    if ((user + system) / 1000 > maxJobMs && Atomics.load(running, 0) === job) process.kill(process.pid, 'SIGALRM');
  }
}
