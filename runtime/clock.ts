import { onAbort } from './abort.ts';
import { retriable } from './errors.ts';

export interface Timer {
  cancel(): void;
}

export interface Clock {
  /** Wall time in epoch milliseconds. It may jump. */
  nowMs(): number;
  /** Time that only moves forward, with fractions, from an arbitrary start. */
  monotonicMs(): number;
  /** Runs `action` once after `delayMs`, which may be any length. */
  after(delayMs: number, action: () => void): Timer;
  /** Runs `action` once the I/O events that are ready now have been handled. */
  defer(action: () => void): void;
}

/** Waits for `delayMs`. Rejects with the signal's reason once it aborts. */
export function sleep(clock: Clock, delayMs: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    if (signal?.aborted) return reject(signal.reason);
    const timer = clock.after(delayMs, () => {
      stopListening?.();
      resolve();
    });
    const giveUp = (): void => {
      timer.cancel();
      reject(signal?.reason);
    };
    const stopListening = signal && onAbort(signal, giveUp);
  });
}

/** Settles as `work` does, or rejects with `onTimeout()` after `timeoutMs`. The work itself goes on. */
export function withDeadline<T>(clock: Clock, timeoutMs: number, work: Promise<T>, onTimeout: () => Error): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = clock.after(timeoutMs, () => reject(onTimeout()));
    work.finally(() => timer.cancel()).then(resolve, reject);
  });
}

/** Lets other work run. Call it between the slices of a long computation. */
export function yieldToLoop(clock: Clock): Promise<void> {
  return new Promise((resolve) => clock.defer(resolve));
}

/** Runs `work` with a signal that aborts, with a `retriable` REQUEST_TIMED_OUT error, after `timeoutMs`. */
export async function withTimeLimit<T>(
  clock: Clock,
  timeoutMs: number,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const controller = new AbortController();
  const timer = clock.after(timeoutMs, () =>
    controller.abort(retriable('REQUEST_TIMED_OUT', `there was no answer within ${timeoutMs} ms`)),
  );
  try {
    return await work(controller.signal);
  } finally {
    timer.cancel();
  }
}
