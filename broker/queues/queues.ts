/** Subscriptions: every operation that a gateway may call. `types.ts` has the contracts. */
import { randomId } from '#runtime/random';
import { Tasks } from '#runtime/tasks';
import type { BrokerContext } from '../context.ts';
import type { Groups } from '../groups/groups.ts';
import type { Principal } from '../principal.ts';
import type { Slots } from '../slots/slots.ts';
import { asRefusal } from '../topics/outcome.ts';
import type { Topics } from '../topics/topics.ts';
import { QueueAdmin, describe } from './admin.ts';
import { Catalog } from './catalog.ts';
import { coordinateQueues } from './coordinator.ts';
import { listDeadLetters, redrive } from './front/dead-letters.ts';
import type { Front } from './front/front.ts';
import { settle } from './front/settle.ts';
import { gatherGroupStats, gatherStats, logReaders, serveGroupOffsets } from './front/stats.ts';
import { Workers } from './front/workers.ts';
import { MAX_SETTLEMENTS } from './limits.ts';
import { exposeQueueMetrics } from './metrics.ts';
import { QueueOwner } from './owner/owner.ts';
import { Router } from './router.ts';
import type * as api from './types.ts';
import { badRequest } from './validation.ts';

const CATCH_UP_WAIT_MS = 500;

export class Queues implements api.QueueOperations {
  /** The queues of this broker's own partitions, for protocols whose clients find the owner themselves. */
  readonly owner: QueueOwner;
  /** For share groups, which are subscriptions too. */
  readonly front: Front;
  readonly admin: QueueAdmin;
  private readonly router: Router;
  private readonly catalog: Catalog;
  private readonly workers: Workers;

  constructor(context: BrokerContext, { topics, slots, groups }: { topics: Topics; slots: Slots; groups: Groups }) {
    const tasks = new Tasks(context.runtime);
    // The catalog comes first, so that it has followed a change before the others do.
    const catalog = (this.catalog = new Catalog(context.metadata));
    const router = (this.router = new Router(context, tasks.signal));
    const front = (this.front = { context, tasks, catalog, router, holder: randomId(context.runtime.random) });
    this.owner = new QueueOwner(front, topics);
    this.admin = new QueueAdmin(front);
    this.workers = new Workers(front);
    coordinateQueues(context, slots, catalog);
    serveGroupOffsets(front, groups);
    logReaders(front);
    exposeQueueMetrics(this.owner);
  }

  async stop(): Promise<void> {
    const stopping = this.front.tasks.stop();
    this.workers.stop();
    this.owner.stop();
    this.catalog.close();
    await stopping;
  }

  create(
    _principal: Principal,
    subscription: api.NewSubscription,
    options: api.CallOptions = {},
  ): Promise<api.Subscription> {
    return this.router.within(options, (signal) => this.admin.create(subscription, signal));
  }

  update(
    _principal: Principal,
    name: string,
    settings: Partial<api.SubscriptionSettings>,
    options: api.CallOptions = {},
  ): Promise<api.Subscription> {
    return this.router.within(options, (signal) => this.admin.update(name, settings, signal));
  }

  delete(_principal: Principal, name: string, options: api.CallOptions = {}): Promise<void> {
    return this.router.within(options, (signal) => this.admin.delete(name, signal));
  }

  describe(_principal: Principal, name: string, options: api.CallOptions = {}): Promise<api.Subscription> {
    return this.router.within(options, async (signal) => {
      await this.freshen();
      const { row, topic } = await this.catalog.find(name, signal);
      return describe(row, topic);
    });
  }

  async list(_principal: Principal, { topic }: api.CallOptions & { topic?: string } = {}): Promise<api.Subscription[]> {
    await this.freshen();
    return [...this.front.context.metadata.view.subscriptions.all()]
      .map((row) => describe(row, this.catalog.topicOf(row)))
      .filter((subscription) => topic === undefined || subscription.topic === topic)
      .sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  pause(_principal: Principal, name: string, options: api.CallOptions = {}): Promise<api.Subscription> {
    return this.router.within(options, (signal) => this.admin.setPaused(name, { paused: true }, signal));
  }

  resume(_principal: Principal, name: string, options: api.CallOptions = {}): Promise<api.Subscription> {
    return this.router.within(options, (signal) => this.admin.setPaused(name, { paused: false }, signal));
  }

  purge(_principal: Principal, name: string, options: api.CallOptions = {}): Promise<{ purged: number }> {
    return this.router.within(options, async (signal) => {
      const { ready, inFlight, delayed } = await gatherStats(this.front, await this.catalog.find(name, signal), signal);
      await this.admin.seek(name, { at: 'latest' }, signal);
      return { purged: ready + inFlight + delayed };
    });
  }

  seek(_principal: Principal, name: string, to: api.Position, options: api.CallOptions = {}): Promise<void> {
    return this.router.within(options, (signal) => this.admin.seek(name, to, signal));
  }

  deadLetters(_principal: Principal, name: string, query: api.DeadLetterQuery = {}): Promise<api.DeadLetterPage> {
    return this.router.within(query, async (signal) =>
      listDeadLetters(this.front, await this.catalog.find(name, signal), query, signal),
    );
  }

  redrive(_principal: Principal, name: string, options: api.RedriveOptions = {}): Promise<{ redriven: number }> {
    return redrive(this.front, name, options);
  }

  stats(_principal: Principal, name: string, options: api.CallOptions = {}): Promise<api.QueueStats> {
    return this.router.within(options, async (signal) => {
      const subject = await this.catalog.find(name, signal);
      const stats = await gatherStats(this.front, subject, signal);
      return { ...stats, workers: stats.workers + this.workers.count(subject.row.id) };
    });
  }

  groupStats(_principal: Principal, group: string, options: api.CallOptions = {}): Promise<api.GroupStats> {
    return this.router.within(options, (signal) => gatherGroupStats(this.front, group, signal));
  }

  openWorker(_principal: Principal, name: string, options: api.WorkerOptions = {}): Promise<api.WorkerSession> {
    return this.router.within(options, (signal) => this.workers.open(name, 'stream', options, signal));
  }

  async receive(
    _principal: Principal,
    name: string,
    options: api.WorkerOptions & api.ReceiveOptions,
  ): Promise<api.Delivery[]> {
    const { timeoutMs } = options;
    const session = await this.router.within({ timeoutMs }, (signal) =>
      this.workers.open(name, 'poll', options, signal),
    );
    try {
      return await session.receive(options);
    } finally {
      await session.close();
    }
  }

  settle(
    _principal: Principal,
    name: string,
    settlements: readonly api.Settlement[],
    options: api.CallOptions = {},
  ): Promise<api.SettleOutcome[]> {
    return this.router.within(options, async (signal) => {
      if (settlements.length > MAX_SETTLEMENTS)
        throw badRequest(`One call may settle at most ${MAX_SETTLEMENTS} leases`);
      return settle(this.front, await this.catalog.find(name, signal), settlements, signal);
    });
  }

  /** Shows changes made through other brokers, but does not wait out an outage for them. */
  private async freshen(): Promise<void> {
    const { metadata, directory } = this.front.context;
    if (directory.nodes().length === 1) return;
    await this.router.within({ timeoutMs: CATCH_UP_WAIT_MS }, (signal) => metadata.catchUp(signal)).catch(asRefusal);
  }
}
