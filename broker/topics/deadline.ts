import { setMaxListeners } from 'node:events';
import { onAbort } from '#runtime/abort';
import type { Clock } from '#runtime/clock';
import { retriable } from '#runtime/errors';

const DEFAULT_TIMEOUT_MS = 30_000;

/**
 * Runs `work` with a signal that aborts after `timeoutMs`, or when `stop` does. A time-out that is absent or not
 * positive means the default: Weir never answers before the work is done.
 */
export async function withTimeout<T>(
  { clock, stop, timeoutMs = 0 }: { clock: Clock; stop: AbortSignal; timeoutMs?: number },
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  stop.throwIfAborted();
  const limitMs = timeoutMs > 0 ? timeoutMs : DEFAULT_TIMEOUT_MS;
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  const timer = clock.after(limitMs, () => {
    controller.abort(retriable('REQUEST_TIMED_OUT', `The request was not finished within ${limitMs} ms`));
  });
  const stopListening = onAbort(stop, () => controller.abort(stop.reason));
  try {
    return await work(controller.signal);
  } finally {
    timer.cancel();
    stopListening();
  }
}
