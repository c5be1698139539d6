import { totalBytes } from '#protocol/writer';
import type { Clock } from '#runtime/clock';
import { retriable } from '#runtime/errors';
import { KiB } from '#runtime/sizes';
import type { CallOptions, ObjectStore } from './store.ts';

const CALL_MS = 10_000;
/** A transfer slower than 512 KiB/s has failed. */
const SLOWEST_BYTES_PER_MS = (512 * KiB) / 1000;
/** The size of a whole object is not known beforehand. */
const GET_MS = 120_000;
const DELETE_MS_PER_KEY = 50;

/** One call's signal: it aborts with the caller's, or when a step takes too long. */
class Deadline {
  private readonly controller = new AbortController();
  readonly options: CallOptions;

  constructor(
    private readonly clock: Clock,
    private readonly outer: CallOptions | undefined,
  ) {
    this.options = { lane: outer?.lane, signal: this.controller.signal };
  }

  /** Waits for `step` even past the deadline, since only the driver knows when it has let go of the buffers. */
  async within<T>(timeoutMs: number, step: (options: CallOptions) => Promise<T>): Promise<T> {
    const signal = this.outer?.signal;
    const onAbort = (): void => this.controller.abort(signal?.reason);
    if (signal?.aborted) onAbort();
    else signal?.addEventListener('abort', onAbort);
    const timer = this.clock.after(timeoutMs, () => {
      this.controller.abort(retriable('KAFKA_STORAGE_ERROR', `no answer in ${Math.round(timeoutMs)} ms`));
    });
    try {
      return await step(this.options);
    } finally {
      timer.cancel();
      signal?.removeEventListener('abort', onAbort);
    }
  }
}

/** Aborts each call that outlasts a deadline, which covers the body and grows with its size. */
export function withDeadlines(store: ObjectStore, clock: Clock): ObjectStore {
  const transferMs = (sizeBytes: number): number => CALL_MS + sizeBytes / SLOWEST_BYTES_PER_MS;
  const deadline = (options: CallOptions | undefined): Deadline => new Deadline(clock, options);
  return {
    location: store.location,
    put: (key, parts, options) =>
      deadline(options).within(transferMs(totalBytes(parts)), (timed) =>
        store.put(key, parts, { ...options, ...timed }),
      ),
    create: (key, body, options) =>
      deadline(options).within(transferMs(body.length), (timed) => store.create(key, body, timed)),
    get: (key, options) => deadline(options).within(GET_MS, (timed) => store.get(key, timed)),
    read: (key, position, target, options) =>
      deadline(options).within(transferMs(target.length), (timed) => store.read(key, position, target, timed)),
    list(prefix, options) {
      return {
        [Symbol.asyncIterator]() {
          const steps = deadline(options);
          const listing = store.list(prefix, steps.options)[Symbol.asyncIterator]();
          return { next: () => steps.within(CALL_MS, () => listing.next()) };
        },
      };
    },
    delete: (keys, options) =>
      deadline(options).within(CALL_MS + keys.length * DELETE_MS_PER_KEY, (timed) => store.delete(keys, timed)),
    isVersioned: (options) =>
      deadline(options).within(CALL_MS, async (timed) => (await store.isVersioned?.(timed)) ?? false),
    close: () => store.close(),
  };
}
