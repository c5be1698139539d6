import { setMaxListeners } from 'node:events';
import { sleep } from './clock.ts';
import { isTransient, kindOf, messageOf, retriable } from './errors.ts';
import type { Runtime } from './runtime.ts';

export type TaskRuntime = Pick<Runtime, 'clock' | 'random' | 'log' | 'fatal'>;

const FIRST_RETRY_MS = 25;
const LONGEST_RETRY_MS = 1000;
const RETRY_LOG_INTERVAL_MS = 10_000;

/** Owns background work: one abort signal, one awaited stop, and no failure unnoticed. */
export class Tasks {
  private readonly controller = new AbortController();
  private readonly running = new Set<Promise<void>>();
  readonly signal: AbortSignal = this.controller.signal;

  constructor(private readonly runtime: TaskRuntime) {
    setMaxListeners(0, this.signal);
  }

  /** Runs `work` in the background. A bug or a fence is fatal; any other failure is logged. */
  spawn(name: string, work: (signal: AbortSignal) => Promise<unknown>): void {
    if (this.signal.aborted) return;
    const task: Promise<void> = work(this.signal)
      .catch((error: unknown) => this.report(name, error))
      .then(() => void this.running.delete(task));
    this.running.add(task);
  }

  /** Runs `work` until the stop, resting `intervalMs` before each run. Failures are treated as in `spawn`. */
  every(name: string, intervalMs: number, work: (signal: AbortSignal) => Promise<unknown> | void): void {
    this.spawn(name, async (signal) => {
      for (;;) {
        await sleep(this.runtime.clock, intervalMs, signal);
        try {
          await work(signal);
        } catch (error) {
          this.report(name, error);
        }
      }
    });
  }

  /** Aborts the signal with a `retriable` error, and waits for every task to end. */
  async stop(): Promise<void> {
    this.controller.abort(retriable('BROKER_NOT_AVAILABLE', 'the broker is stopping'));
    await Promise.all(this.running);
  }

  private report(name: string, error: unknown): void {
    const kind = kindOf(error);
    if (kind === 'bug' || kind === 'fenced') this.runtime.fatal(error);
    else if (kind === 'corrupt') this.runtime.log.error({ err: error }, `${name} met damaged data`);
    else if (!this.signal.aborted) this.runtime.log.warn({ cause: messageOf(error) }, `${name} failed`);
  }
}

/** Repeats `attempt` after each transient failure, with jittered backoff, until it succeeds or `signal` aborts. */
export async function persist<T>(
  { clock, random, log }: Omit<TaskRuntime, 'fatal'>,
  { name, signal }: { name: string; signal: AbortSignal },
  attempt: () => Promise<T>,
): Promise<T> {
  let loggedAtMs = -Infinity;
  for (let delayMs = FIRST_RETRY_MS; ; delayMs = Math.min(delayMs * 2, LONGEST_RETRY_MS)) {
    signal.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      if (!isTransient(error) || signal.aborted) throw error;
      if (clock.monotonicMs() - loggedAtMs >= RETRY_LOG_INTERVAL_MS) {
        loggedAtMs = clock.monotonicMs();
        log.warn({ cause: messageOf(error) }, `${name} failed; trying again`);
      }
    }
    await sleep(clock, delayMs * (0.5 + random.fraction() / 2), signal);
  }
}
