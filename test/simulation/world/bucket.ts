import type { CallOptions, ListedObject, ObjectStore } from '#objectstore/store';
import { assert } from '#runtime/assert';
import { corrupt, retriable, WeirError } from '#runtime/errors';
import type { Life } from './life.ts';
import type { Range, SeededRandom } from './random.ts';

export type BucketMethod = 'put' | 'create' | 'get' | 'read' | 'list' | 'delete';

export interface BucketCall {
  method: BucketMethod;
  /** The prefix of a listing; the first key of a delete. */
  key: string;
  /** The caller's machine. */
  host: string;
}

/** What becomes of a call. After any of the time-outs, a write fails as `unknown-outcome` and a read as `retriable`. */
export type Fate =
  | 'succeeds'
  /** Fails at once as `retriable`. */
  | 'refused'
  /** Times out and never lands. */
  | 'lost'
  /** Lands, but its answer does not come. */
  | 'unanswered'
  /** Times out, and lands up to `lateMs` after that. */
  | 'late'
  /** Times out, and lands when the promise resolves. */
  | { landsAfter: Promise<unknown> };

const LIST_PAGE_KEYS = 50;
const WRITES: ReadonlySet<BucketMethod> = new Set(['put', 'create', 'delete']);

/** A strongly consistent bucket. Set the public fields at any time to inject faults. */
export class SimulatedBucket {
  latencyMs: Range = [2, 30];
  /** When a call without an answer gives up. */
  timeoutMs = 1000;
  lateMs: Range = [1, 5000];
  /** Every call is refused. */
  down = false;
  /** Machines whose calls are refused. */
  readonly unreachableFrom = new Set<string>();
  /** The share of calls that meet a random bad fate. */
  faultChance = 0;
  /** The share of successful calls that land once more, up to `lateMs` later. */
  repeatChance = 0;
  /** Sees each call as it is made, and may choose its fate. */
  intercept: ((call: BucketCall) => Fate | undefined | void) | undefined;
  /** Requests made, whatever their fate. Each page of a listing is one. */
  readonly counts: Record<BucketMethod, number> = { put: 0, create: 0, get: 0, read: 0, list: 0, delete: 0 };
  /** The contents, for a test to look at or change. */
  readonly objects = new Map<string, Buffer>();

  constructor(private readonly random: SeededRandom) {}

  get sizeBytes(): number {
    return [...this.objects.values()].reduce((total, body) => total + body.length, 0);
  }

  keys(prefix = ''): string[] {
    return [...this.objects.keys()].filter((key) => key.startsWith(prefix)).sort();
  }

  /** Inverts one byte of an object: by default, a random one. */
  damage(key: string, position?: number): void {
    const body = this.objects.get(key);
    assert(body, `the object ${key} exists`);
    body[position ?? this.random.integer(0, body.length - 1)] ^= 0xff;
  }

  /** The bucket as one process uses it. A request that has left lands even if the process dies. */
  attach(life: Life): ObjectStore {
    const { objects } = this;
    const call = <T>(method: BucketMethod, key: string, options: CallOptions | undefined, effect: () => T) =>
      this.call(life, { method, key, host: life.host }, options?.signal, effect);
    const listPage = (prefix: string, after: string): ListedObject[] =>
      this.keys(prefix)
        .filter((key) => key > after)
        .slice(0, LIST_PAGE_KEYS)
        .map((key) => ({ key, sizeBytes: objects.get(key)!.length }));
    return {
      location: 's3://simulated',
      put(key, parts, options) {
        const body = Buffer.concat(parts);
        return call('put', key, options, () => void objects.set(key, body));
      },
      create(key, given, options) {
        const body = Buffer.from(given);
        return call('create', key, options, () => {
          if (objects.has(key)) return 'exists';
          objects.set(key, body);
          return 'created';
        });
      },
      get: (key, options) => call('get', key, options, () => objects.get(key) && Buffer.from(objects.get(key)!)),
      async read(key, position, target, options) {
        const body = await call('read', key, options, () => objects.get(key));
        if (!body) return false;
        if (position + target.length > body.length) throw corrupt(`the object ${key} is too short`);
        body.copy(target, 0, position, position + target.length);
        return true;
      },
      async *list(prefix, options) {
        for (let after = ''; ;) {
          const page = await call('list', prefix, options, () => listPage(prefix, after));
          yield* page;
          if (page.length < LIST_PAGE_KEYS) return;
          after = page.at(-1)!.key;
        }
      },
      async delete([...keys], options) {
        if (keys.length > 0) await call('delete', keys[0], options, () => keys.forEach((key) => objects.delete(key)));
      },
      async close() {},
    };
  }

  private fateOf(call: BucketCall): Fate {
    const chosen = this.intercept?.(call);
    if (chosen) return chosen;
    if (this.down || this.unreachableFrom.has(call.host)) return 'refused';
    if (!this.random.chance(this.faultChance)) return 'succeeds';
    return this.random.pick(['refused', 'lost', 'unanswered', 'late']);
  }

  private call<T>(life: Life, call: BucketCall, signal: AbortSignal | undefined, effect: () => T): Promise<T> {
    return new Promise((resolve, reject) => {
      if (life.dead) return;
      const what = `${call.method} of ${call.key}`;
      if (signal?.aborted) return reject(retriable('KAFKA_STORAGE_ERROR', `${what} was given up`));
      this.counts[call.method]++;
      const fate = this.fateOf(call);
      const { scheduler } = life;
      const halfMs = this.random.latency(this.latencyMs) / 2;
      const answer = (delayMs: number, settle: () => void): void =>
        void life.after(delayMs, () => {
          signal?.removeEventListener('abort', giveUp);
          settle();
        });
      const giveUp = (): void => {
        const kind = WRITES.has(call.method) ? 'unknown-outcome' : 'retriable';
        reject(new WeirError(kind, `${what} got no answer`, { code: 'KAFKA_STORAGE_ERROR' }));
      };
      signal?.addEventListener('abort', giveUp, { once: true });

      if (fate === 'refused') return answer(halfMs, () => reject(retriable('KAFKA_STORAGE_ERROR', `${what}: 503`)));
      if (fate === 'succeeds') {
        if (this.random.chance(this.repeatChance)) scheduler.after(halfMs + this.random.latency(this.lateMs), effect);
        return void scheduler.after(halfMs, () => {
          const result = effect();
          answer(halfMs, () => resolve(result));
        });
      }
      answer(this.timeoutMs, giveUp);
      if (fate === 'unanswered') scheduler.after(halfMs, effect);
      else if (fate === 'late') scheduler.after(this.timeoutMs + this.random.latency(this.lateMs), effect);
      else if (fate !== 'lost') void fate.landsAfter.then(effect);
    });
  }
}
