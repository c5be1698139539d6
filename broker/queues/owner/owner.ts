/** The queues of the partitions that this broker owns, and the calls that reach them. */
import type { SubscriptionRow } from '#metadata/rows';
import type { RowChange } from '#metadata/types';
import { WeirError, retriable } from '#runtime/errors';
import { abortable } from '#runtime/waiting';
import { MiB } from '#runtime/sizes';
import { notLeader } from '#broker/topics/lookup';
import { asRefusal } from '#broker/topics/outcome';
import { settingsOf } from '#broker/topics/topic-configs';
import type { Topics } from '#broker/topics/topics';
import { type AboutQueue, type Demand, LIST_LETTERS, LOOK, REPORT, REVIVE, SETTLE, SYNC, TAKE } from '../calls.ts';
import { notFound } from '../catalog.ts';
import { freeFinished, revive } from './carrying.ts';
import { Desk } from './desk.ts';
import { serveLogs } from './log-calls.ts';
import type { PartitionQueue } from './partition-queue.ts';
import { SpanCache } from './record-source.ts';
import { findOldest, listLetters, reportOn } from './report.ts';
import type { QueueServices } from './site.ts';
import { SubscribedPartition } from './subscribed-partition.ts';

export const TICK_MS = 1000;
const CACHE_BYTES = 32 * MiB;

export class QueueOwner {
  readonly services: QueueServices;
  private readonly openPartition: (shardId: number) => Promise<SubscribedPartition>;
  /** Those that have had a subscription, by shard id. */
  private readonly partitions = new Map<number, SubscribedPartition>();
  private readonly opening = new Set<number>();
  private readonly desks = new Map<number, Desk>();
  private readonly unfollow: () => void;

  constructor(shared: Omit<QueueServices, 'cache' | 'memory' | 'opened'>, topics: Topics) {
    const { context, tasks } = shared;
    this.services = {
      ...shared,
      cache: new SpanCache(Math.min(CACHE_BYTES, context.tuning.blockCacheBytes), context.runtime),
      memory: { usedBytes: 0, parkedRecords: 0 },
      opened: (queue) => this.deskOf(queue.row).add(queue),
    };
    this.openPartition = topics.attach(
      (shard, committed) =>
        new SubscribedPartition(this.services, shard, committed, (site) => this.partitions.set(shard.id, site)),
    );
    this.unfollow = context.metadata.onChange((changes) => this.follow(changes));
    this.serve();
    serveLogs(this.services, topics, this.openPartition);
    // Other features still attach in this turn.
    context.runtime.clock.defer(() => this.openSubscribed());
    tasks.every('subscription timers', TICK_MS, () => this.tick());
    tasks.every('subscription upkeep', context.tuning.upkeepIntervalMs, () => this.upkeep());
  }

  /** A queue on a partition that this broker serves. Otherwise it rejects as `retriable`, NOT_LEADER_OR_FOLLOWER. */
  async open(shardId: number, subscriptionId: number): Promise<PartitionQueue> {
    const site = await this.openPartition(shardId);
    if (!site.queues.has(subscriptionId)) site.follow();
    const queue = site.queues.get(subscriptionId);
    if (site.closed) throw notLeader();
    if (!queue) throw notFound();
    return queue;
  }

  *queues(): Iterable<PartitionQueue> {
    for (const desk of this.desks.values()) yield* desk.queues;
  }

  stop(): void {
    this.unfollow();
    for (const site of this.partitions.values()) site.close();
    for (const desk of this.desks.values()) desk.close(retriable('BROKER_NOT_AVAILABLE', 'the broker is stopping'));
  }

  private serve(): void {
    const { catalog, context, tasks } = this.services;
    const { calls } = context;
    const desk = async (demand: Demand, signal: AbortSignal): Promise<Desk> => {
      await catalog.reach(demand, signal);
      tasks.signal.throwIfAborted();
      const row = catalog.peek(demand);
      if (!row) throw notFound();
      return this.deskOf(row);
    };
    calls.handle(TAKE, async (demand, signal) => (await desk(demand, signal)).take(demand, signal));
    calls.handle(LOOK, async (demand, signal) => (await desk(demand, signal)).look(demand, signal));

    const onQueue =
      <Request extends AboutQueue, Answer>(act: (queue: PartitionQueue, request: Request) => Answer) =>
      async (request: Request, signal: AbortSignal): Promise<Answer> => {
        if (!catalog.peek(request)) await catalog.reach(request, signal);
        const queue = await this.open(request.shardId, request.subscriptionId);
        const answer = act(queue, request);
        await queue.commit().catch((error: unknown) => {
          const { message, code } = asRefusal(error);
          throw new WeirError('unknown-outcome', message, { code });
        });
        return answer;
      };
    calls.handle(
      SETTLE,
      onQueue((queue, { verdicts }) => queue.settle(verdicts)),
    );
    calls.handle(
      SYNC,
      onQueue(() => undefined),
    );
    calls.handle(
      LIST_LETTERS,
      onQueue((queue, { from, limit }) => listLetters(queue, from, limit)),
    );
    calls.handle(
      REVIVE,
      onQueue((queue, { revivals }) => revive(queue, revivals)),
    );
    calls.handle(REPORT, async (request, signal) => {
      await catalog.reach(request, signal);
      return reportOn(await this.open(request.shardId, request.subscriptionId));
    });
  }

  private deskOf(row: SubscriptionRow): Desk {
    if (!this.desks.has(row.id)) this.desks.set(row.id, new Desk(this.services, row));
    return this.desks.get(row.id)!;
  }

  private follow(changes: readonly RowChange[]): void {
    const topicIds = new Set<string>();
    for (const change of changes) {
      if (change.table === 'shards' && change.after?.topicId && change.after.epoch !== change.before?.epoch) {
        topicIds.add(change.after.topicId);
      }
      if (change.table !== 'subscriptions') continue;
      const { id, topicId } = (change.after ?? change.before)!;
      topicIds.add(topicId);
      if (change.after) this.desks.get(id)?.follow(change.after);
      else this.desks.get(id)?.close(notFound());
      if (!change.after) this.desks.delete(id);
    }
    for (const topicId of topicIds) {
      const shardIds = this.services.context.metadata.view.topics.get(topicId)?.shardIds ?? [];
      for (const shardId of shardIds) this.partitions.get(shardId)?.follow();
    }
    this.openSubscribed(topicIds);
  }

  /** A subscribed partition is always open, since leases end and records fall due while nobody asks. */
  private openSubscribed(topicIds: Iterable<string> = this.services.catalog.subscribedTopicIds()): void {
    const { context, catalog, tasks } = this.services;
    const { directory, metadata } = context;
    for (const topicId of topicIds) {
      const rows = catalog.ofTopic(topicId);
      for (const shardId of rows.length > 0 ? (metadata.view.topics.get(topicId)?.shardIds ?? []) : []) {
        if (this.partitions.get(shardId)?.closed === false || this.opening.has(shardId)) continue;
        const owner = metadata.view.incarnations.get(metadata.view.shards.get(shardId)?.owner ?? 0);
        if (owner?.nodeId !== directory.self.nodeId || tasks.signal.aborted) continue;
        const desks = rows.map((row) => this.deskOf(row));
        this.opening.add(shardId);
        for (const desk of desks) desk.opening++;
        tasks.spawn('opening a subscribed partition', async (signal) => {
          const site = await abortable(this.openPartition(shardId), signal).catch(asRefusal);
          this.opening.delete(shardId);
          if (site instanceof SubscribedPartition) site.follow();
          const damage = site instanceof WeirError && site.kind === 'corrupt' ? site : undefined;
          for (const desk of desks) {
            desk.opening--;
            desk.damage = damage;
            desk.wake();
          }
        });
      }
    }
  }

  private tick(): void {
    for (const [shardId, site] of this.partitions) {
      if (site.closed) this.partitions.delete(shardId);
      else site.tick();
    }
    for (const desk of this.desks.values()) desk.tick();
    this.openSubscribed();
  }

  private async upkeep(): Promise<void> {
    const round = async (site: SubscribedPartition, signal: AbortSignal): Promise<void> => {
      if (settingsOf(site.topic).freesAcked) await freeFinished(site, signal);
      for (const queue of [...site.queues.values()]) await findOldest(queue, signal);
    };
    const sites = [...this.partitions.values()].filter((site) => !site.closed);
    const failures = await this.services.router.within({}, (signal) =>
      Promise.all(sites.map((site) => round(site, signal).catch(asRefusal))),
    );
    const failure = failures.find((failure, index) => failure && !sites[index]!.closed);
    if (failure) throw failure;
  }
}
