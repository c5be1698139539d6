import type { Etcd, EtcdCall, KeyRange, KeyValue, StoredKey, WatchEvents } from '#metadata/etcd/types';
import type { Timer } from '#runtime/clock';
import { WeirError } from '#runtime/errors';
import type { Fate } from './bucket.ts';
import type { Life } from './life.ts';
import type { Range, SeededRandom } from './random.ts';
import type { Scheduler } from './scheduler.ts';

export type EtcdMethod = Exclude<keyof Etcd, 'location' | 'close'>;

export interface EtcdRequest {
  method: EtcdMethod;
  /** The caller's machine. */
  host: string;
  /** The first key of a read. */
  from?: string;
  /** What a swap writes. */
  writes?: KeyValue[];
}

interface Lease {
  leaseMs: number;
  expiry?: Timer;
}

interface Watch {
  range: KeyRange;
  life: Life;
  events: WatchEvents;
  state: 'open' | 'hung' | 'closed';
  /** Events keep their order, whatever their delays. */
  busyUntilMs: number;
}

const SHORTEST_LEASE_MS = 2000;
const MAX_REQUEST_BYTES = 1.5 * 2 ** 20;

const holds = ({ from, to }: KeyRange, key: string): boolean => key >= from && key < to;

/** A linearizable etcd. Set the public fields at any time to inject faults; fates are as in the bucket. */
export class SimulatedEtcd {
  latencyMs: Range = [1, 10];
  /** How long after a change its watchers hear of it. Raise it for lagging replicas. */
  watchLagMs: Range = [1, 10];
  timeoutMs = 1000;
  lateMs: Range = [1, 5000];
  /** Machines whose calls are refused, and whose watches go silent for good at the first event that they miss. */
  readonly unreachableFrom = new Set<string>();
  /** The share of calls that meet a random bad fate. */
  faultChance = 0;
  /** The share of successful calls that land once more, up to `lateMs` later. */
  repeatChance = 0;
  /** By machine, a prefix of keys: its reads of them are lost, and its watches of them go silent for good. */
  readonly deafTo = new Map<string, string>();
  /** Sees each call as it is made, and may choose its fate. */
  intercept: ((request: EtcdRequest) => Fate | undefined | void) | undefined;
  /** The contents, for a test to look at or change. */
  items = new Map<string, StoredKey & { leaseId?: string }>();
  revision = 1;
  compactedRevision = 0;
  private isDown = false;
  private leaseCount = 0;
  /** Rises with each total loss. Requests on their way to the old etcd never reach the new one. */
  private era = 0;
  private readonly leases = new Map<string, Lease>();
  private readonly watches = new Set<Watch>();

  constructor(
    private readonly scheduler: Scheduler,
    private readonly random: SeededRandom,
  ) {}

  /** While down, every call is refused and no lease expires. As in etcd, each gets its full time again afterwards. */
  get down(): boolean {
    return this.isDown;
  }

  set down(isDown: boolean) {
    if (isDown === this.isDown) return;
    this.isDown = isDown;
    if (isDown) this.endWatches();
    else for (const id of this.leases.keys()) this.extend(id);
  }

  get watchCount(): number {
    return this.watches.size;
  }

  keys(prefix = ''): string[] {
    return [...this.items.keys()].filter((key) => key.startsWith(prefix)).sort();
  }

  /** Replaces etcd with an empty one at the same address. */
  wipe(): void {
    this.era++;
    this.items = new Map();
    this.revision = 1;
    this.compactedRevision = 0;
    this.leases.clear();
    this.endWatches();
  }

  /** The watches that are open now report nothing more, not even their end. */
  hangWatches(): void {
    for (const watch of this.watches) watch.state = 'hung';
  }

  /** Ends the open watches, as a compaction or a broken connection does. */
  endWatches(): void {
    for (const watch of this.watches) this.tell(watch, () => watch.events.ended());
    this.watches.clear();
  }

  /** etcd as one process uses it: `attach(process.life)`. A request that has left lands even if the process dies. */
  attach(life: Life): Etcd {
    const call = <T>(method: EtcdMethod, options: EtcdCall | undefined, effect: () => T, details = {}) =>
      this.call(life, { method, host: life.host, ...details }, options?.signal, effect);
    return {
      location: 'http://simulated:2379',
      range: ({ limit, ...range }, options) =>
        call(
          'range',
          options,
          () => ({
            revision: this.revision,
            items: this.keysIn(range)
              .slice(0, limit)
              .map((key) => this.items.get(key)!)
              .map(({ key, value, createRevision }) => ({ key, value: Buffer.from(value), createRevision })),
          }),
          { from: range.from },
        ),
      swap: async ({ key, expected, writes }, options) => {
        if (writes.reduce((total, { value }) => total + value.length, 0) > MAX_REQUEST_BYTES) {
          throw new WeirError('invalid', 'etcdserver: request is too large');
        }
        return call(
          'swap',
          options,
          () => {
            const value = this.items.get(key)?.value;
            const isExpected = value && expected ? value.equals(expected) : value === expected;
            if (isExpected) this.commit(writes, []);
            return isExpected;
          },
          { writes },
        );
      },
      deleteRange: (range, options) => call('deleteRange', options, () => this.commit([], this.keysIn(range))),
      compact: (revision, options) =>
        call('compact', options, () => {
          if (revision <= this.revision) this.compactedRevision = Math.max(this.compactedRevision, revision);
        }),
      watch: (range, events) => this.watch({ range, events, life, state: 'open', busyUntilMs: 0 }),
      grantLease: (leaseMs, options) =>
        call('grantLease', options, () => {
          const id = String(++this.leaseCount);
          this.leases.set(id, { leaseMs: Math.max(SHORTEST_LEASE_MS, Math.ceil(leaseMs / 1000) * 1000) });
          this.extend(id);
          return id;
        }),
      putLeased: (item, leaseId, options) =>
        call('putLeased', options, () => {
          if (this.leases.has(leaseId)) this.commit([item], [], leaseId);
          return this.leases.has(leaseId);
        }),
      keepAlive: (leaseId, options) => call('keepAlive', options, () => this.extend(leaseId)),
      revokeLease: (leaseId, options) => call('revokeLease', options, () => this.revoke(leaseId)),
      async close() {},
    };
  }

  private keysIn(range: KeyRange): string[] {
    return [...this.items.keys()].filter((key) => holds(range, key)).sort();
  }

  private commit(writes: KeyValue[], deletes: string[], leaseId?: string): void {
    if (writes.length + deletes.length === 0) return;
    this.revision++;
    for (const { key, value } of writes) {
      const createRevision = this.items.get(key)?.createRevision ?? this.revision;
      this.items.set(key, { key, value: Buffer.from(value), createRevision, leaseId });
    }
    for (const key of deletes) this.items.delete(key);
    for (const watch of this.watches) {
      const written = writes
        .filter(({ key }) => holds(watch.range, key))
        .map(({ key, value }) => ({ key, value: Buffer.from(value) }));
      const deleted = deletes.filter((key) => holds(watch.range, key));
      if (written.length + deleted.length > 0) this.tell(watch, () => watch.events.changed(written, deleted));
    }
  }

  private extend(leaseId: string): boolean {
    const lease = this.leases.get(leaseId);
    if (!lease) return false;
    lease.expiry?.cancel();
    lease.expiry = this.scheduler.after(lease.leaseMs, () => this.isDown || this.revoke(leaseId));
    return true;
  }

  private revoke(leaseId: string): void {
    if (!this.leases.delete(leaseId)) return;
    this.commit(
      [],
      this.keys().filter((key) => this.items.get(key)!.leaseId === leaseId),
    );
  }

  private watch(watch: Watch): () => void {
    const { life, events } = watch;
    const stop = (): void => {
      watch.state = 'closed';
      this.watches.delete(watch);
      forget();
    };
    const forget = life.atEnd(stop);
    this.scheduler.after(this.random.latency(this.latencyMs), () => {
      if (watch.state === 'closed') return;
      if (this.isDown || this.unreachableFrom.has(life.host))
        return life.deliver(() => watch.state === 'closed' || events.ended());
      this.watches.add(watch);
      this.tell(watch, () => events.started());
    });
    return stop;
  }

  private tell(watch: Watch, event: () => void): void {
    const { host } = watch.life;
    if (this.unreachableFrom.has(host) || this.isDeaf(host, watch.range.from)) watch.state = 'hung';
    if (watch.state !== 'open') return;
    const { nowMs } = this.scheduler;
    watch.busyUntilMs = Math.max(watch.busyUntilMs + 0.01, nowMs + this.random.latency(this.watchLagMs));
    watch.life.after(watch.busyUntilMs - nowMs, () => watch.state === 'closed' || event());
  }

  private isDeaf(host: string, key = ''): boolean {
    return this.deafTo.has(host) && key.startsWith(this.deafTo.get(host)!);
  }

  private fateOf(request: EtcdRequest): Fate {
    const chosen = this.intercept?.(request);
    if (chosen) return chosen;
    if (this.isDown || this.unreachableFrom.has(request.host)) return 'refused';
    if (this.isDeaf(request.host, request.from)) return 'lost';
    return this.random.chance(this.faultChance)
      ? this.random.pick(['refused', 'lost', 'unanswered', 'late'])
      : 'succeeds';
  }

  private call<T>(life: Life, request: EtcdRequest, signal: AbortSignal | undefined, effect: () => T): Promise<T> {
    const { method } = request;
    return new Promise((resolve, reject) => {
      if (life.dead) return;
      const fail = (kind: 'retriable' | 'unknown-outcome', cause: string): void =>
        reject(new WeirError(kind, `etcd is unavailable: ${cause}`));
      if (signal?.aborted) return fail('retriable', 'the call was given up');
      const { era, scheduler } = this;
      const fate = this.fateOf(request);
      const halfMs = this.random.latency(this.latencyMs) / 2;
      const giveUp = (): void => fail(method === 'range' ? 'retriable' : 'unknown-outcome', `no answer to ${method}`);
      const answer = (delayMs: number, settle: () => void): void =>
        void life.after(delayMs, () => {
          signal?.removeEventListener('abort', giveUp);
          settle();
        });
      const land = (): unknown => era === this.era && effect();
      signal?.addEventListener('abort', giveUp, { once: true });
      if (fate === 'refused') return answer(halfMs, () => fail('retriable', 'connection refused'));
      if (fate === 'succeeds') {
        if (this.random.chance(this.repeatChance)) scheduler.after(halfMs + this.random.latency(this.lateMs), land);
        return void scheduler.after(halfMs, () => {
          const result = land() as T;
          answer(halfMs, era === this.era ? () => resolve(result) : giveUp);
        });
      }
      answer(this.timeoutMs, giveUp);
      if (fate === 'unanswered') scheduler.after(halfMs, land);
      else if (fate === 'late') scheduler.after(this.timeoutMs + this.random.latency(this.lateMs), land);
      else if (fate !== 'lost') void fate.landsAfter.then(land);
    });
  }
}
