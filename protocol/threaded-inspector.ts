/**
 * The inspector of a real broker: small jobs run at once, and the rest on one worker thread, started at first need.
 *
 * - Decompression on the event loop is bounded for each batch and for each turn of the loop.
 * - A batch that expands far beyond its size is tried again in a slow lane, which takes turns with the ordinary one. So
 *   a client that sends bombs by the thousand delays another's batch by one bomb at a time.
 * - Jobs in the lanes hold only their caller's buffer. The thread has copies of at most JOBS_IN_THREAD of them.
 */
import { Worker } from 'node:worker_threads';
import type { Clock } from '#runtime/clock';
import { WeirError, messageOf, retriable } from '#runtime/errors';
import { Queue } from '#runtime/queue';
import { KiB, MiB } from '#runtime/sizes';
import { codecOf } from './batch-header.ts';
import { type Finding, type Inspection, Inspector, inspect } from './batch-inspector.ts';
import { MAX_PLAIN_BYTES } from './compression/payload.ts';
import type { ThreadJob, ThreadReply } from './inspector-thread.ts';

/** Walking an uncompressed batch costs by the record and the header, not by the byte. */
const INLINE_PLAIN_BYTES = 4 * MiB;
const INLINE_COMPRESSED_BYTES = 32 * KiB;
/** The most that the batches of one turn are allowed to decompress to. */
const INLINE_BYTES_PER_TURN = 16 * MiB;
/** Few real batches expand further than this. */
const ORDINARY_RATIO = 32;
const ORDINARY_MIN_BYTES = 32 * KiB;
/** More than one, so that the thread need not wait for the event loop between jobs. */
const JOBS_IN_THREAD = 4;

interface Job {
  batch: Buffer;
  inspection: Inspection;
  maxPlainBytes: number;
  resolve(finding: Finding): void;
  reject(error: unknown): void;
}

function ordinaryPlainBytes(batch: Buffer): number {
  return Math.min(batch.length * ORDINARY_RATIO + ORDINARY_MIN_BYTES, MAX_PLAIN_BYTES);
}

export class ThreadedInspector extends Inspector {
  private worker: Worker | undefined;
  private readonly ordinaryLane = new Queue<Job>();
  private readonly slowLane = new Queue<Job>();
  private readonly inThread = new Queue<Job>();
  private slowJob: Job | undefined;
  private inlineBytesThisTurn = 0;
  private isClosed = false;

  /** `startThread` is for a caller that runs from the TypeScript source. */
  constructor(
    private readonly clock: Clock,
    private readonly startThread = (): Worker => new Worker(new URL('./inspector-thread.js', import.meta.url)),
  ) {
    super();
  }

  /** Fails the jobs that are left as `retriable`, and ends the thread. */
  async close(): Promise<void> {
    this.isClosed = true;
    const { worker } = this;
    this.failAll('the broker is stopping');
    await worker?.terminate();
  }

  protected run(batch: Buffer, inspection: Inspection): Finding | Promise<Finding> {
    const maxPlainBytes = ordinaryPlainBytes(batch);
    const isInline = this.takeInlineTurn(batch, maxPlainBytes);
    const finding = isInline ? inspect(batch, inspection, maxPlainBytes) : undefined;
    if (finding !== undefined) return finding;
    return new Promise((resolve, reject) => {
      const job = { batch, inspection, maxPlainBytes, resolve, reject };
      (isInline ? this.slowLane : this.ordinaryLane).push(job);
      this.feed();
    });
  }

  private takeInlineTurn(batch: Buffer, maxPlainBytes: number): boolean {
    if (codecOf(batch) === 0) return batch.length <= INLINE_PLAIN_BYTES;
    if (batch.length > INLINE_COMPRESSED_BYTES || this.inlineBytesThisTurn >= INLINE_BYTES_PER_TURN) return false;
    if (this.inlineBytesThisTurn === 0) this.clock.defer(() => (this.inlineBytesThisTurn = 0));
    this.inlineBytesThisTurn += maxPlainBytes;
    return true;
  }

  private feed(): void {
    if (this.isClosed) return this.failAll('the broker is stopping');
    while (this.inThread.length < JOBS_IN_THREAD && this.ordinaryLane.length > 0) this.send(this.ordinaryLane.shift()!);
    if (this.slowJob !== undefined || this.slowLane.length === 0) return;
    this.slowJob = { ...this.slowLane.shift()!, maxPlainBytes: MAX_PLAIN_BYTES };
    this.send(this.slowJob);
  }

  private send(job: Job): void {
    this.inThread.push(job);
    const copy = Buffer.allocUnsafeSlow(job.batch.length);
    job.batch.copy(copy);
    const message: ThreadJob = { batch: copy.buffer, inspection: job.inspection, maxPlainBytes: job.maxPlainBytes };
    (this.worker ??= this.openThread()).postMessage(message, [copy.buffer]);
  }

  private openThread(): Worker {
    const worker = this.startThread();
    worker.on('message', (reply: ThreadReply) => {
      if (this.worker === worker) this.onReply(reply);
    });
    worker.on('error', (error) => {
      if (this.worker === worker) this.failAll(`the thread that checks batches failed: ${messageOf(error)}`);
    });
    return worker;
  }

  private onReply(reply: ThreadReply): void {
    const job = this.inThread.shift()!;
    if (job === this.slowJob) this.slowJob = undefined;
    if ('error' in reply) job.reject(new WeirError(reply.error.kind, reply.error.message, { code: reply.error.code }));
    else if (reply.finding === undefined) this.slowLane.push(job);
    else job.resolve(reply.finding);
    this.feed();
  }

  /** Nothing was written for these jobs. The next one starts a new thread. */
  private failAll(reason: string): void {
    this.worker = this.slowJob = undefined;
    for (const jobs of [this.inThread, this.ordinaryLane, this.slowLane]) {
      while (jobs.length > 0) jobs.shift()!.reject(retriable('KAFKA_STORAGE_ERROR', reason));
    }
  }
}
