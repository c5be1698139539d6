import { onAbort } from './abort.ts';
import type { Clock } from './clock.ts';

export interface Deferred<T> {
  readonly promise: Promise<T>;
  readonly resolve: (value: T) => void;
  readonly reject: (error: unknown) => void;
}

export function deferred<T = void>(): Deferred<T> {
  let resolve!: (value: T) => void;
  let reject!: (error: unknown) => void;
  const promise = new Promise<T>((onValue, onError) => {
    resolve = onValue;
    reject = onError;
  });
  return { promise, resolve, reject };
}

/** Settles as `work` does, or rejects with the signal's reason once it aborts. The work itself goes on. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    if (signal.aborted) reject(signal.reason);
    work.finally(onAbort(signal, () => reject(signal.reason))).then(resolve, reject);
  });
}

/** A condition variable: says that something changed, so that waiters look again. */
export class Condition {
  private readonly waiters = new Set<() => void>();

  notify(): void {
    if (this.waiters.size > 0) for (const wake of [...this.waiters]) wake();
  }

  /** Resolves at the next `notify`, or after `limit`. Rejects with the signal's reason once it aborts. */
  next(signal: AbortSignal, limit?: { clock: Clock; timeoutMs: number }): Promise<void> {
    return new Promise((resolve, reject) => {
      if (signal.aborted) return reject(signal.reason);
      const wake = (): void => {
        this.waiters.delete(wake);
        timer?.cancel();
        stopListening();
        if (signal.aborted) reject(signal.reason);
        else resolve();
      };
      const timer = limit?.clock.after(limit.timeoutMs, wake);
      this.waiters.add(wake);
      const stopListening = onAbort(signal, wake);
    });
  }

  async until(holds: () => boolean, signal: AbortSignal): Promise<void> {
    while (!holds()) await this.next(signal);
  }
}
