/**
 * Tells who is alive: each incarnation keeps one key in etcd under a lease.
 *
 * - Contact is broken by a failed call, by the loss of the lease, and by a lease period without news, as after a pause.
 * - It is steady again once a keep-alive and a read, both sent after the break, have been answered.
 */
import { kindOf, messageOf } from '#runtime/errors';
import { type TaskRuntime, Tasks } from '#runtime/tasks';
import { Condition } from '#runtime/waiting';
import { type Patience, tryFor } from '../bounded-tries.ts';
import { GuardedWatch } from './guarded-watch.ts';
import type { Etcd, KeyRange, Presence } from './types.ts';

const KEYS: KeyRange = { from: 'alive/', to: 'alive0' };
const BEATS_PER_LEASE = 4;
const LONGEST_BEAT_MS = 500;
const LEAVE_TIMEOUT_MS = 1000;

export interface PresenceOptions extends Patience {
  runtime: TaskRuntime;
  etcd: Etcd;
  incarnationId: number;
  /** etcd rounds it up to whole seconds, and to at least 2 s with its default timing. */
  leaseMs: number;
}

/** Resolves once this incarnation holds a lease and knows who else does. */
export async function joinPresence(options: PresenceOptions): Promise<Presence> {
  const presence = new LeasePresence(options);
  await tryFor(options.runtime, { ...options, name: 'taking a lease in etcd' }, async (signal) => {
    await presence.renew(signal);
    await presence.look(signal);
  });
  presence.start();
  return presence;
}

class LeasePresence implements Presence {
  heardAtMs = -Infinity;
  private lookedAtMs = -Infinity;
  private brokenAtMs = -Infinity;
  private steadyFromMs: number | undefined;
  private leaseId: string | undefined;
  /** Whether the key is known to be there under `leaseId`. */
  private hasKey = false;
  /** Oldest key first. */
  private holders: ReadonlySet<number> = new Set();
  private readonly listeners = new Set<() => void>();
  private readonly tasks: Tasks;
  private readonly beatMs: number;

  constructor(private readonly options: PresenceOptions) {
    this.tasks = new Tasks(options.runtime);
    this.beatMs = Math.min(options.leaseMs / BEATS_PER_LEASE, LONGEST_BEAT_MS);
  }

  get steadySinceMs(): number | undefined {
    const silenceMs = this.nowMs() - Math.min(this.heardAtMs, this.lookedAtMs);
    return silenceMs < this.options.leaseMs ? this.steadyFromMs : undefined;
  }

  alive(): ReadonlySet<number> {
    return this.holders;
  }

  controller(): number | undefined {
    const [oldest] = this.holders;
    return oldest;
  }

  onChange(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }

  start(): void {
    const { tasks, beatMs } = this;
    tasks.every('keeping the lease in etcd', beatMs, (signal) => this.guard(this.renew(signal)));
    tasks.every('checking the contact with etcd', beatMs, () => this.noteSilence());
    tasks.spawn('following the leases in etcd', (signal) => this.follow(signal));
  }

  async leave(): Promise<void> {
    const { etcd, runtime } = this.options;
    await this.tasks.stop();
    this.steadyFromMs = undefined;
    const { leaseId } = this;
    if (leaseId === undefined) return;
    this.leaseId = undefined;
    const impatience = new AbortController();
    const timer = runtime.clock.after(LEAVE_TIMEOUT_MS, () => impatience.abort());
    try {
      await etcd.revokeLease(leaseId, { signal: impatience.signal });
    } catch (error) {
      runtime.log.warn({ cause: messageOf(error) }, 'could not revoke the lease in etcd; it will expire');
    } finally {
      timer.cancel();
    }
  }

  async renew(signal: AbortSignal): Promise<void> {
    const { etcd, incarnationId, leaseMs } = this.options;
    const item = { key: KEYS.from + String(incarnationId), value: Buffer.alloc(0) };
    for (;;) {
      const sentAtMs = this.nowMs();
      if (this.leaseId === undefined) this.leaseId = await etcd.grantLease(leaseMs, { signal });
      else if (!(await etcd.keepAlive(this.leaseId, { signal }))) this.loseLease();
      if (this.leaseId === undefined) continue;
      this.hasKey ||= await etcd.putLeased(item, this.leaseId, { signal });
      if (!this.hasKey) continue;
      this.noteSilence();
      this.heardAtMs = sentAtMs;
      return this.noteContact();
    }
  }

  /** Reads who holds a lease, and tells whether that has changed. */
  async look(signal: AbortSignal): Promise<boolean> {
    const { etcd, incarnationId } = this.options;
    const sentAtMs = this.nowMs();
    const { items } = await etcd.range(KEYS, { signal });
    const ids = items
      .sort((left, right) => left.createRevision - right.createRevision)
      .map(({ key }) => Number(key.slice(KEYS.from.length)))
      .filter(Number.isSafeInteger);
    const isChanged = ids.join() !== [...this.holders].join();
    if (isChanged) this.holders = new Set(ids);
    this.noteSilence();
    this.lookedAtMs = sentAtMs;
    if (!this.holders.has(incarnationId)) {
      this.hasKey = false;
      this.breakContact('its key is gone');
    }
    this.noteContact();
    if (isChanged) this.announce();
    return isChanged;
  }

  private async follow(signal: AbortSignal): Promise<void> {
    const { etcd, runtime } = this.options;
    const news = new Condition();
    let hasNews = false;
    const watch = new GuardedWatch(etcd, KEYS, () => {
      hasNews = true;
      news.notify();
    });
    watch.start();
    try {
      for (;;) {
        if (!hasNews) await news.next(signal, { clock: runtime.clock, timeoutMs: this.beatMs });
        const isPrompted = hasNews;
        hasNews = false;
        await this.guard(isPrompted ? this.look(signal) : watch.check(() => this.look(signal)));
      }
    } finally {
      watch.stop();
    }
  }

  private async guard(call: Promise<unknown>): Promise<void> {
    try {
      await call;
    } catch (error) {
      if (this.tasks.signal.aborted || kindOf(error) === 'bug') throw error;
      this.breakContact(messageOf(error));
    }
  }

  private loseLease(): void {
    this.leaseId = undefined;
    this.hasKey = false;
    this.breakContact('the lease has expired');
  }

  private noteSilence(): void {
    if (this.steadyFromMs !== undefined && this.steadySinceMs === undefined)
      this.breakContact('no news for a lease period');
  }

  private breakContact(cause: string): void {
    this.brokenAtMs = this.nowMs();
    if (this.steadyFromMs === undefined) return;
    this.steadyFromMs = undefined;
    this.options.runtime.log.warn({ cause }, 'lost contact with etcd');
    this.announce();
  }

  private noteContact(): void {
    const oldestMs = Math.min(this.heardAtMs, this.lookedAtMs);
    const isFresh = oldestMs >= this.brokenAtMs && this.nowMs() - oldestMs < this.options.leaseMs;
    if (this.steadyFromMs !== undefined || !isFresh || !this.hasKey) return;
    this.steadyFromMs = this.nowMs();
    if (this.brokenAtMs > -Infinity) this.options.runtime.log.info({}, 'in contact with etcd again');
    this.announce();
  }

  private announce(): void {
    for (const listener of [...this.listeners]) listener();
  }

  private nowMs(): number {
    return this.options.runtime.clock.monotonicMs();
  }
}
