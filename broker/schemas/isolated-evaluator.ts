/**
 * The evaluator of a real broker: a child process, started at first need and ended when idle, with a bounded heap and
 * none of the broker's environment. A thread would not do, because V8 ends the whole process for some failed allocations.
 *
 * Lanes take turns, so a topic whose records are slow to check delays another's by a job or two at a time.
 */
import { type ChildProcess, fork } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import type { Clock, Timer } from '#runtime/clock';
import { type WeirError, invalid, messageOf, retriable } from '#runtime/errors';
import { Queue } from '#runtime/queue';
import { type Deferred, deferred } from '#runtime/waiting';
import type { ProcessReply } from './evaluator-process.ts';
import { type Evaluator, type Job, type ResultOf, faultCodeOf, sourcesOf } from './evaluator.ts';
import { sizeOfSource } from './identity.ts';
import { MAX_EVALUATOR_HEAP_MIB, MAX_JOB_MS, MAX_WAITING_JOBS, MAX_WAITING_SCHEMA_BYTES } from './limits.ts';

const IDLE_MS = 300_000;
/** More than one, so that the process need not wait for the event loop between jobs. */
const JOBS_IN_PROCESS = 2;

interface Waiting {
  job: Job;
  answer: Deferred<unknown>;
}

export interface IsolationOptions {
  maxJobMs?: number;
  heapMib?: number;
  /** For a caller that runs from the TypeScript source. */
  program?: string;
}

function unavailable(reason: string): WeirError {
  // Producers retry this code, and know that nothing was written.
  return retriable('NOT_ENOUGH_REPLICAS', `Schemas cannot be checked now: ${reason}`);
}

export class IsolatedEvaluator implements Evaluator {
  private child: ChildProcess | undefined;
  /** The next in turn first. None is empty. */
  private readonly lanes = new Map<string, Queue<Waiting>>();
  private readonly sent = new Queue<Waiting>();
  private jobCount = 0;
  private schemaBytes = 0;
  private idleTimer: Timer | undefined;
  private isClosed = false;

  constructor(
    private readonly clock: Clock,
    private readonly options: IsolationOptions = {},
  ) {}

  async run<J extends Job>(lane: string, job: J): Promise<ResultOf<J>> {
    if (this.isClosed) throw unavailable('the broker is stopping');
    if (this.jobCount >= MAX_WAITING_JOBS || this.schemaBytes >= MAX_WAITING_SCHEMA_BYTES) {
      throw unavailable('too many checks are waiting');
    }
    const sizeBytes = sourcesOf(job).reduce((sum, source) => sum + sizeOfSource(source), 0);
    const answer = deferred<unknown>();
    if (!this.lanes.has(lane)) this.lanes.set(lane, new Queue());
    this.lanes.get(lane)!.push({ job, answer });
    this.jobCount++;
    this.schemaBytes += sizeBytes;
    this.idleTimer?.cancel();
    this.feed();
    try {
      return (await answer.promise) as ResultOf<J>;
    } finally {
      this.schemaBytes -= sizeBytes;
      if (--this.jobCount === 0 && !this.isClosed) this.idleTimer = this.clock.after(IDLE_MS, () => this.end('idle'));
    }
  }

  close(): void {
    this.isClosed = true;
    this.idleTimer?.cancel();
    for (const lane of this.lanes.values()) while (lane.length > 0) this.sent.push(lane.shift()!);
    this.lanes.clear();
    this.end('the broker is stopping');
  }

  private feed(): void {
    for (const [name, lane] of this.lanes) {
      if (this.sent.length >= JOBS_IN_PROCESS) return;
      const waiting = lane.shift()!;
      this.lanes.delete(name);
      if (lane.length > 0) this.lanes.set(name, lane);
      this.send(waiting);
    }
  }

  private send(waiting: Waiting): void {
    this.sent.push(waiting);
    try {
      // A send that fails later is followed by the process's end.
      (this.child ??= this.start()).send(waiting.job, () => undefined);
    } catch (error) {
      this.end(`their process cannot be started: ${messageOf(error)}`);
    }
  }

  private start(): ChildProcess {
    const { maxJobMs = MAX_JOB_MS, heapMib = MAX_EVALUATOR_HEAP_MIB } = this.options;
    const program = this.options.program ?? fileURLToPath(new URL('./evaluator-process.js', import.meta.url));
    const child = fork(program, [String(maxJobMs)], {
      execArgv: [`--max-old-space-size=${heapMib}`],
      env: {},
      serialization: 'advanced',
      stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    });
    // The watchdog sends the first. V8 aborts or traps when it runs out of memory.
    const excesses: Record<string, string> = {
      SIGALRM: `${maxJobMs} ms`,
      SIGABRT: `${heapMib} MiB`,
      SIGTRAP: `${heapMib} MiB`,
    };
    const onEnd = (reason: string, signal?: string | null): void => {
      if (this.child !== child) return;
      const excess = excesses[signal ?? ''];
      const [culprit, ...others] = excess ? Array.from({ length: this.sent.length }, () => this.sent.shift()!) : [];
      culprit?.answer.reject(invalid(faultCodeOf(culprit.job), `checking it takes more than ${excess}`));
      this.end(reason);
      for (const waiting of others) this.send(waiting);
      this.feed();
    };
    child.on('message', (reply: ProcessReply) => this.child === child && this.onReply(reply));
    child.on('error', (error) => onEnd(`their process failed: ${messageOf(error)}`));
    child.on('close', (code, signal) => onEnd(`their process ended with ${signal ?? code}`, signal));
    return child;
  }

  private onReply(reply: ProcessReply): void {
    const { job, answer } = this.sent.shift()!;
    if ('fault' in reply) answer.reject(invalid(faultCodeOf(job), reply.fault));
    else answer.resolve(reply.result);
    this.feed();
  }

  private end(reason: string): void {
    this.child?.kill('SIGKILL');
    this.child = undefined;
    while (this.sent.length > 0) this.sent.shift()!.answer.reject(unavailable(reason));
  }
}
