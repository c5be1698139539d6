/**
 * The sifter of a real broker. Its thread is not the inspector's, so no producer's batch waits behind upkeep.
 *
 * The thread starts at first need and ends when it has been idle for a while, which also frees the key maps that it has
 * seen. Callers wait for each answer, and so bound what is queued.
 */
import { Worker } from 'node:worker_threads';
import type { Clock, Timer } from '#runtime/clock';
import { WeirError, messageOf, retriable } from '#runtime/errors';
import { Queue } from '#runtime/queue';
import { type Deferred, deferred } from '#runtime/waiting';
import type { SifterJob, SifterReply } from './sifter-thread.ts';
import type { ResultOf, SieveFor, Sifter, SiftingName } from './sifter.ts';

const IDLE_MS = 3000;

export class ThreadedSifter implements Sifter {
  private worker: Worker | undefined;
  private readonly waiting = new Queue<Deferred<unknown>>();
  private idleTimer: Timer | undefined;
  private isClosed = false;

  /** `startThread` is for a caller that runs from the TypeScript source. */
  constructor(
    private readonly clock: Clock,
    private readonly startThread = (): Worker => new Worker(new URL('./sifter-thread.js', import.meta.url)),
  ) {}

  async run<Name extends SiftingName>(name: Name, batches: Buffer, sieve: SieveFor<Name>): Promise<ResultOf<Name>> {
    if (this.isClosed) throw retriable('KAFKA_STORAGE_ERROR', 'the broker is stopping');
    this.idleTimer?.cancel();
    const copy = Buffer.allocUnsafeSlow(batches.length);
    batches.copy(copy);
    const job: SifterJob = { name, batches: copy.buffer, sieve };
    (this.worker ??= this.openThread()).postMessage(job, [copy.buffer]);
    const answer = deferred<unknown>();
    this.waiting.push(answer);
    return (await answer.promise) as ResultOf<Name>;
  }

  /** Fails the jobs that are left as `retriable`, and ends the thread. */
  async close(): Promise<void> {
    this.isClosed = true;
    await this.endThread('the broker is stopping');
  }

  private openThread(): Worker {
    const worker = this.startThread();
    worker.on('message', (reply: SifterReply) => {
      if (this.worker === worker) this.onReply(reply);
    });
    worker.on('error', (error) => {
      if (this.worker === worker) void this.endThread(`the thread that rewrites batches failed: ${messageOf(error)}`);
    });
    return worker;
  }

  private onReply(reply: SifterReply): void {
    const answer = this.waiting.shift()!;
    if ('error' in reply) answer.reject(new WeirError(reply.error.kind, reply.error.message));
    else answer.resolve(reply.result);
    if (this.waiting.length === 0) this.idleTimer = this.clock.after(IDLE_MS, () => void this.endThread('it is idle'));
  }

  private async endThread(reason: string): Promise<void> {
    const { worker } = this;
    this.worker = undefined;
    this.idleTimer?.cancel();
    while (this.waiting.length > 0) this.waiting.shift()!.reject(retriable('KAFKA_STORAGE_ERROR', reason));
    await worker?.terminate();
  }
}
