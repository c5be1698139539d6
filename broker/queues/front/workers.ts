/** The worker sessions at this broker. */
import type { RowChange } from '#metadata/types';
import { sleep } from '#runtime/clock';
import { retriable } from '#runtime/errors';
import { abortable } from '#runtime/waiting';
import { hasOneWorker } from '../coordinator.ts';
import { MAX_SESSIONS_PER_BROKER } from '../limits.ts';
import { TICK_MS } from '../owner/owner.ts';
import type { WorkerOptions, WorkerSession } from '../types.ts';
import { badRequest, checkInteger, checkLeaseMs } from '../validation.ts';
import { Crew } from './crew.ts';
import type { Front } from './front.ts';
import { Session, inUse } from './session.ts';

const SEAT_RETRY_MS = 250;

export class Workers {
  private readonly crews = new Map<number, Crew>();
  private readonly unfollow: () => void;
  private sessions = 0;
  private nextId = 0;

  constructor(private readonly front: Front) {
    this.unfollow = front.context.metadata.onChange((changes) => this.follow(changes));
    front.tasks.every('counting workers', TICK_MS, () => {
      for (const [subscriptionId, crew] of this.crews) {
        if (crew.isGone) this.crews.delete(subscriptionId);
        else crew.tick();
      }
    });
  }

  count(subscriptionId: number): number {
    return this.crews.get(subscriptionId)?.members.size ?? 0;
  }

  /** Call it once the tasks' signal has aborted. */
  stop(): void {
    this.unfollow();
    for (const crew of this.crews.values()) crew.replan();
  }

  async open(
    name: string,
    use: 'stream' | 'poll',
    options: WorkerOptions,
    signal: AbortSignal,
  ): Promise<WorkerSession> {
    const { front } = this;
    const { leaseMs, partitions } = options;
    checkLeaseMs(leaseMs);
    const { row, topic } = await front.catalog.find(name, signal);
    for (const partition of partitions ?? []) checkInteger('The partition', partition, 0, topic.shardIds.length - 1);
    if (partitions?.length === 0) throw badRequest('A worker needs at least one partition');
    if (use === 'poll' && hasOneWorker(row)) {
      throw badRequest(`The ${row.settings.mode} subscription ${name} needs a streaming receive`);
    }
    if (this.sessions >= MAX_SESSIONS_PER_BROKER) {
      throw retriable('THROTTLING_QUOTA_EXCEEDED', `A broker serves at most ${MAX_SESSIONS_PER_BROKER} workers`);
    }
    const crew = this.crews.get(row.id) ?? new Crew(front, row.id);
    this.crews.set(row.id, crew);
    if (row.settings.mode === 'exclusive' && crew.members.size > 0) throw inUse(name);

    const id = `${front.holder} ${this.nextId++}`;
    const session: Session = new Session(
      front,
      crew,
      { id, leaseMs, partitions: partitions && [...new Set(partitions)] },
      () => {
        this.sessions--;
        crew.members.delete(session);
        if (!hasOneWorker(row)) return undefined;
        crew.members.values().next().value?.interrupt();
        return crew.members.size === 0 ? crew.attend() : undefined;
      },
    );
    this.sessions++;
    crew.members.add(session);
    try {
      if (row.settings.mode === 'failover') await abortable(crew.attend(), signal);
      if (row.settings.mode === 'exclusive') await this.claim(crew, signal);
      return session;
    } catch (error) {
      await session.close();
      throw error;
    }
  }

  /** Waits out a holder that has gone silent, so that a worker whose broker died can come back. */
  private async claim(crew: Crew, signal: AbortSignal): Promise<void> {
    for (;;) {
      const seat = await abortable(crew.attend(), signal);
      const { name } = crew.row;
      if (seat === 'yours') return;
      if (seat === 'taken') throw inUse(name);
      await sleep(this.front.context.runtime.clock, SEAT_RETRY_MS, signal);
    }
  }

  private follow(changes: readonly RowChange[]): void {
    if (this.crews.size === 0) return;
    const { view } = this.front.context.metadata;
    const topicIds = new Set<string | null | undefined>();
    let brokersChanged = false;
    for (const change of changes) {
      if (change.table === 'incarnations') brokersChanged ||= change.before?.state !== change.after?.state;
      if (change.table === 'shards' && change.before?.owner !== change.after?.owner)
        topicIds.add(change.after?.topicId);
      if (change.table === 'subscriptions' && !change.after) this.crews.get(change.before!.id)?.replan();
    }
    if (!brokersChanged && topicIds.size === 0) return;
    for (const [subscriptionId, crew] of this.crews) {
      if (brokersChanged || topicIds.has(view.subscriptions.get(subscriptionId)?.topicId)) crew.replan();
    }
  }
}
