import { setMaxListeners } from 'node:events';
import { WeirError, isTransient, messageOf } from '#runtime/errors';
import { type TaskRuntime, persist } from '#runtime/tasks';
import { abortable } from '#runtime/waiting';

export const DEFAULT_TIMEOUT_MS = 30_000;

export interface Patience {
  /** How long to wait for a bucket or an etcd that is down. 30 s by default. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** Repeats `attempt` through outages, saying so in the log, and then gives up with one line that names the last cause. */
export async function tryFor<T>(
  runtime: TaskRuntime,
  { name, timeoutMs = DEFAULT_TIMEOUT_MS, signal: callerSignal }: Patience & { name: string },
  attempt: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  callerSignal?.throwIfAborted();
  const controller = new AbortController();
  const { signal } = controller;
  setMaxListeners(0, signal);
  let lastCause = 'no answer';
  const timer = runtime.clock.after(timeoutMs, () =>
    controller.abort(new WeirError('retriable', `${name} failed for ${timeoutMs / 1000} s: ${lastCause}`)),
  );
  const giveUp = (): void => controller.abort(callerSignal?.reason);
  callerSignal?.addEventListener('abort', giveUp);
  const noteCause = (error: unknown): never => {
    if (isTransient(error)) lastCause = messageOf(error);
    throw error;
  };
  try {
    return await abortable(
      persist(runtime, { name, signal }, () => attempt(signal).catch(noteCause)),
      signal,
    );
  } finally {
    timer.cancel();
    callerSignal?.removeEventListener('abort', giveUp);
  }
}
