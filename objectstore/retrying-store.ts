import { sleep } from '#runtime/clock';
import { isTransient, kindOf } from '#runtime/errors';
import type { Runtime } from '#runtime/runtime';
import type { CallOptions, ObjectStore } from './store.ts';

const TRIES = 4;
const FIRST_DELAY_MS = 50;

/**
 * Hides short hiccups (a 503, a 409, a stale connection) by a few tries with jitter. Riding out an outage is the
 * caller's job. `put` is tried once, since its earlier try could land after a later write of the same key.
 */
export function withRetries(store: ObjectStore, { clock, random }: Pick<Runtime, 'clock' | 'random'>): ObjectStore {
  /** Waits for the next try. False if there is none. */
  async function backOff(error: unknown, tries: number, options: CallOptions | undefined): Promise<boolean> {
    if (!isTransient(error) || tries >= TRIES) return false;
    const delayMs = FIRST_DELAY_MS * 2 ** (tries - 1) * (0.5 + random.fraction());
    return sleep(clock, delayMs, options?.signal).then(
      () => true,
      () => false,
    );
  }

  async function retry<T>(options: CallOptions | undefined, attempt: () => Promise<T>): Promise<T> {
    // Once a try may have landed, no later refusal makes the outcome certain.
    let uncertain: unknown;
    for (let tries = 1; ; tries++) {
      try {
        return await attempt();
      } catch (error) {
        if (kindOf(error) === 'unknown-outcome') uncertain = error;
        if (!(await backOff(error, tries, options))) throw isTransient(error) ? (uncertain ?? error) : error;
      }
    }
  }

  return {
    location: store.location,
    put: (key, parts, options) => store.put(key, parts, options),
    create: (key, body, options) => retry(options, () => store.create(key, body, options)),
    get: (key, options) => retry(options, () => store.get(key, options)),
    read: (key, position, target, options) => retry(options, () => store.read(key, position, target, options)),
    async *list(prefix, options) {
      let lastKey = '';
      for (let tries = 1; ; tries++) {
        try {
          for await (const object of store.list(prefix, options)) {
            if (tries > 1 && object.key <= lastKey) continue;
            lastKey = object.key;
            yield object;
          }
          return;
        } catch (error) {
          if (!(await backOff(error, tries, options))) throw error;
        }
      }
    },
    delete: (keys, options) => retry(options, () => store.delete(keys, options)),
    isVersioned: (options) => retry(options, async () => (await store.isVersioned?.(options)) ?? false),
    close: () => store.close(),
  };
}
