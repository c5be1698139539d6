/**
 * Runs a handler for the jobs of a subscription.
 *
 * Invariants: at most `concurrency` handlers run. Every job received gets one final settlement: an ack, a nack or a
 * reject if it was started, and a release if it was not. A job that has waited here for a third of its lease
 * never starts. Credit stops while settlements pile up unconfirmed.
 */
import type { MessageInitShape } from '@bufbuild/protobuf';
import type { Connection, Duplex } from '#proto/connection';
import {
  type Delivery,
  QueueService,
  type ReceiveStreamRequestSchema,
  type ReceiveStreamResponse,
  SettleAction,
} from '#proto/generated/weir/v1/queue_pb';
import { type Subscription, SubscriptionMode } from '#proto/generated/weir/v1/subscription_pb';
import { messageOf, WeirError } from '#runtime/errors';
import { nodeClock } from '#runtime/node/clock';
import { Queue } from '#runtime/queue';
import { Condition } from '#runtime/waiting';
import { badArgument, checkWhole, MAX_INT32 } from './arguments.ts';
import { Job, RejectJob, RetryJob } from './job.ts';
import { Backoff, endedError, type Link } from './link.ts';
import { Prefetch } from './prefetch.ts';
import { type Settlement, Settler } from './settler.ts';

/** Returning, or resolving, acks the job. Throwing, or rejecting, nacks it. */
export type Handler = (job: Job) => unknown;

export interface WorkerOptions {
  /** How many jobs run at once. 1 by default. */
  concurrency?: number;
  /** The most jobs to lease ahead of those that run; 5,000 by default. Only what about 100 ms would finish is taken. */
  maxPrefetch?: number;
  /** The length of this worker's leases, in place of the subscription's. They are renewed while the handler runs. */
  leaseMs?: number;
  /** Called once a job's ack is safe: from then on the job is never delivered again. */
  onAcked?: (job: Job) => void;
  /** Told what the worker rides out: a failed job, a lost lease, a broken connection. By default it goes to stderr. */
  onError?: (error: unknown, job?: Job) => void;
}

interface Held {
  readonly job: Job;
  /** When the lease should be renewed; never while a renewal is under way, or after the lease is lost. */
  renewAtMs: number;
  /** If it has not started by then, another worker should have it. */
  readonly startByMs: number;
}

const MAX_CONCURRENCY = 100_000;
const MAX_UNCONFIRMED = 50_000;
const MAX_ERROR_LENGTH = 1024;
const LONGEST_WAIT_MS = 1000;
const LONGEST_TICK_MS = 250;
const DEFAULT_CLOSE_MS = 30_000;
/** How long a closing worker waits for deliveries that are already on their way, to release them. */
const LAST_DELIVERIES_MS = 5000;

function printError(subscription: string): (error: unknown, job?: Job) => void {
  return (error, job) => {
    const where = job ? `, job ${job.id}, attempt ${job.attempt}` : '';
    console.error(
      '%s',
      `weir: subscription ${subscription}${where}:`,
      error instanceof WeirError ? error.message : error,
    );
  };
}

function failureOf({ lease }: Job, error: unknown): Settlement {
  return {
    lease,
    action: error instanceof RejectJob ? SettleAction.REJECT : SettleAction.NACK,
    delayMs: error instanceof RetryJob ? BigInt(error.delayMs) : undefined,
    error: Buffer.from(String(messageOf(error)).slice(0, MAX_ERROR_LENGTH)).toString(),
  };
}

export class Worker {
  /** Resolves once the worker has closed. Rejects if it cannot go on, as when its subscription does not exist. */
  readonly done: Promise<void>;
  private readonly concurrency: number;
  private readonly onError: (error: unknown, job?: Job) => void;
  private readonly prefetch: Prefetch;
  private readonly settler: Settler<Held>;
  private readonly waiting = new Queue<Held>();
  private readonly running = new Set<Held>();
  private readonly changed = new Condition();
  private readonly never = new AbortController().signal;
  private readonly closing = new AbortController();
  private closeByMs = Infinity;
  private stream: Duplex<MessageInitShape<typeof ReceiveStreamRequestSchema>, ReceiveStreamResponse> | undefined;
  /** How many more jobs the stream may bring. */
  private credit = 0;
  private isCreditDue = false;
  private settings: { topic: string; leaseMs: number; isSingle: boolean } | undefined;
  private ticker: NodeJS.Timeout | undefined;

  constructor(
    private readonly link: Link,
    readonly subscription: string,
    private readonly handler: Handler,
    private readonly options: WorkerOptions,
    onClose: () => void,
  ) {
    if (typeof handler !== 'function') throw badArgument('the handler must be a function');
    checkWhole('leaseMs', options.leaseMs, 1, MAX_INT32);
    this.concurrency = checkWhole('concurrency', options.concurrency, 1, MAX_CONCURRENCY) ?? 1;
    const maxPrefetch = checkWhole('maxPrefetch', options.maxPrefetch, 0, MAX_CONCURRENCY) ?? 5000;
    this.prefetch = new Prefetch(maxPrefetch);
    this.onError = options.onError ?? printError(subscription);
    this.settler = new Settler(link, subscription, {
      settled: (held, settlement, error) => this.settled(held, settlement, error),
      progressed: () => this.progressed(),
    });
    this.done = this.run().finally(onClose);
  }

  /**
   * Takes no more jobs, gives back those that it has not started, and resolves once the running ones have ended and
   * been settled. Those still running after `timeoutMs` (30 s by default) have their signals aborted and are nacked.
   */
  async close({ timeoutMs = DEFAULT_CLOSE_MS }: { timeoutMs?: number } = {}): Promise<void> {
    this.closeByMs = Math.min(this.closeByMs, performance.now() + timeoutMs);
    this.closing.abort();
    this.changed.notify();
    await this.done.catch(() => undefined);
  }

  private get isClosing(): boolean {
    return this.closing.signal.aborted;
  }

  private async run(): Promise<void> {
    const receiving = this.receive();
    await Promise.race([receiving, this.changed.until(() => this.isClosing, this.never)]).catch(() => undefined);
    if (!this.isClosing) void this.close();
    // A stand-by would take over as soon as the stream ends, while jobs are still running here.
    if (this.settings?.isSingle) await this.finishRunning();
    this.stream?.end();
    const impatience = setTimeout(() => this.stream?.cancel(), this.settings ? LAST_DELIVERIES_MS : 0);
    this.releaseWaiting();
    await Promise.allSettled([receiving, this.finishRunning()]);
    clearTimeout(impatience);
    clearInterval(this.ticker);
    this.releaseWaiting();
    await this.changed.until(() => this.settler.pending === 0, this.never);
    await receiving;
  }

  private async finishRunning(): Promise<void> {
    while (this.running.size > 0 && performance.now() < this.closeByMs) {
      await this.changed.next(this.never, { clock: nodeClock, timeoutMs: this.closeByMs - performance.now() });
    }
    for (const held of [...this.running]) {
      const error = new WeirError('retriable', 'the worker closed before the job ended', { code: 'CLOSED' });
      this.fail(held, error);
      Job.abort(held.job, error);
    }
  }

  /** Keeps a stream open until the worker closes. */
  private async receive(): Promise<void> {
    const backoff = new Backoff();
    let isReported = false;
    while (!this.isClosing) {
      const { connection } = this.link;
      try {
        await this.receiveOn(connection, () => {
          isReported = false;
          backoff.reset();
        });
      } catch (cause) {
        if (this.isClosing) return;
        const error = this.link.failed(connection, cause);
        // What holds an exclusive subscription may be this worker's own stream, which the broker has not missed yet.
        if (!this.link.mayPass(error) && !(this.settings && error.code === 'SUBSCRIPTION_IN_USE')) throw error;
        if (!isReported) this.report(error);
        isReported = true;
        await backoff.pause(this.closing.signal);
      }
    }
  }

  private async receiveOn(connection: Connection, onStart: () => void): Promise<void> {
    const stream = connection.duplex(QueueService.method.receiveStream);
    this.stream = stream;
    this.credit = Math.max(0, this.concurrency - this.running.size - this.waiting.length);
    stream.send({ start: { subscription: this.subscription, leaseMs: this.options.leaseMs }, credit: this.credit });
    try {
      for await (const { subscription, deliveries } of stream) {
        if (subscription) {
          this.adopt(subscription);
          onStart();
        }
        this.take(deliveries);
      }
      throw endedError();
    } finally {
      this.stream = undefined;
    }
  }

  private adopt({ topic, settings }: Subscription): void {
    this.link.answered();
    const leaseMs = this.options.leaseMs ?? settings!.leaseMs!;
    const isSingle = settings!.mode === SubscriptionMode.FAILOVER || settings!.mode === SubscriptionMode.EXCLUSIVE;
    this.settings = { topic, leaseMs, isSingle };
    clearInterval(this.ticker);
    this.ticker = setInterval(() => this.tick(), Math.min(LONGEST_TICK_MS, leaseMs / 6));
  }

  private take(deliveries: Delivery[]): void {
    if (deliveries.length === 0) return;
    const { topic, leaseMs, isSingle } = this.settings!;
    const nowMs = performance.now();
    // The subscription's lease may have been shortened since the stream began. If clocks differ, renewal comes early.
    const leftMs = Math.max(0, Math.min(leaseMs, Number(deliveries[0]!.leaseEndsAtMs) - Date.now()));
    const renewAtMs = nowMs + leftMs / 3;
    const startByMs = nowMs + Math.min(LONGEST_WAIT_MS, leaseMs / 3);
    this.credit -= deliveries.length;
    this.prefetch.noteBusy(nowMs);
    for (const delivery of deliveries) this.waiting.push({ job: new Job(topic, delivery), renewAtMs, startByMs });
    if (this.isClosing && !isSingle) this.releaseWaiting();
    this.startJobs();
  }

  private startJobs(): void {
    while (this.running.size < this.concurrency && this.waiting.length > 0 && !this.isClosing) {
      if (performance.now() > this.waiting.peek()!.startByMs) this.releaseWaiting();
      else this.start(this.waiting.shift()!);
    }
    if (this.running.size === 0) this.prefetch.noteIdle(performance.now());
    this.requestCredit();
  }

  private start(held: Held): void {
    this.running.add(held);
    let result: unknown;
    try {
      result = this.handler(held.job);
    } catch (error) {
      return this.fail(held, error);
    }
    if (typeof (result as PromiseLike<unknown> | undefined)?.then !== 'function') return this.ack(held);
    void Promise.resolve(result).then(
      () => (this.ack(held), this.startJobs()),
      (error: unknown) => (this.fail(held, error), this.startJobs()),
    );
  }

  private ack(held: Held): void {
    this.finish(held, { lease: held.job.lease, action: SettleAction.ACK });
  }

  private fail(held: Held, error: unknown): void {
    if (this.running.has(held)) this.report(error, held.job);
    this.finish(held, failureOf(held.job, error));
  }

  private finish(held: Held, settlement: Settlement): void {
    if (!this.running.delete(held)) return;
    this.prefetch.noteFinished(held.job.value?.length ?? 0);
    this.settler.add(held, settlement);
    if (this.running.size === 0) this.changed.notify();
  }

  /** All of them, since giving back only the older ones would let the newer overtake. */
  private releaseWaiting(): void {
    for (let held; (held = this.waiting.shift());) {
      this.settler.add(held, { lease: held.job.lease, action: SettleAction.RELEASE });
    }
    this.prefetch.count = 0;
  }

  /** One message for all the jobs that end in this turn of the event loop. */
  private requestCredit(): void {
    if (this.isCreditDue) return;
    this.isCreditDue = true;
    setImmediate(() => {
      this.isCreditDue = false;
      if (!this.stream || this.isClosing || this.settler.pending > MAX_UNCONFIRMED + this.concurrency) return;
      this.prefetch.update(performance.now());
      const credit = this.concurrency + this.prefetch.count - this.running.size - this.waiting.length - this.credit;
      if (credit <= this.prefetch.count / 4) return;
      this.credit += credit;
      this.stream.send({ credit });
    });
  }

  private tick(): void {
    const nowMs = performance.now();
    for (const held of this.running) {
      if (nowMs < held.renewAtMs) continue;
      held.renewAtMs = Infinity;
      this.settler.add(held, { lease: held.job.lease, action: SettleAction.RENEW, leaseMs: this.settings!.leaseMs });
    }
    if (!this.isClosing && nowMs > (this.waiting.peek()?.startByMs ?? Infinity)) this.releaseWaiting();
    this.requestCredit();
  }

  private settled(held: Held, { action }: Settlement, error?: WeirError): void {
    if (action === SettleAction.RENEW) return this.renewed(held, error);
    if (error) {
      if (action === SettleAction.ACK || error.code !== 'LEASE_LOST') this.report(error, held.job);
    } else if (action === SettleAction.ACK) {
      try {
        this.options.onAcked?.(held.job);
      } catch (thrown) {
        this.report(thrown, held.job);
      }
    }
  }

  private renewed(held: Held, error?: WeirError): void {
    if (!this.running.has(held)) return;
    if (!error) held.renewAtMs = performance.now() + this.settings!.leaseMs / 3;
    else if (this.link.mayPass(error)) held.renewAtMs = 0;
    else Job.abort(held.job, error);
  }

  private progressed(): void {
    this.changed.notify();
    this.requestCredit();
  }

  private report(error: unknown, job?: Job): void {
    try {
      this.onError(error, job);
    } catch (thrown) {
      printError(this.subscription)(thrown, job);
    }
  }
}
