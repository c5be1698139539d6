/**
 * Share groups (KIP-932): every operation that a gateway may call. Members are kept by the group's coordinator, and
 * records by the subscription engine at each partition's owner.
 */
import type { TopicRow } from '#metadata/rows';
import { invalid, type WeirError } from '#runtime/errors';
import type { Groups } from '../groups/groups.ts';
import type { EpochHeartbeat } from '../groups/types.ts';
import type { Principal } from '../principal.ts';
import { REPORT } from '../queues/calls.ts';
import { about } from '../queues/catalog.ts';
import type { Front } from '../queues/front/front.ts';
import type { Queues } from '../queues/queues.ts';
import { asCoordinatorError } from '../slots/slot.ts';
import { unknownTopic } from '../topics/lookup.ts';
import { asRefusal, quoted, type Outcome } from '../topics/outcome.ts';
import { Delivering } from './delivering.ts';
import { subscriptionName } from './naming.ts';
import { ShareSubscriptions } from './subscriptions.ts';
import type {
  ShareAcknowledgeRequest,
  ShareFetchRequest,
  SharePosition,
  ShareResult,
  TopicPositions,
} from './types.ts';

/** Clients give up after 30 s. */
const CALL = { timeoutMs: 15_000 };
const NO_POSITION: SharePosition = { startOffset: -1, leaderEpoch: -1, lag: -1 };

export class Shares {
  private readonly front: Front;
  private readonly subscriptions: ShareSubscriptions;
  private readonly delivering: Delivering;

  constructor(
    private readonly groups: Groups,
    private readonly queues: Queues,
  ) {
    const front = (this.front = queues.front);
    const subscriptions = (this.subscriptions = new ShareSubscriptions(front, queues.admin));
    this.delivering = new Delivering(front, queues.owner, subscriptions);
    groups.configs.follow((draft, view, change) => subscriptions.follow(draft, view, change));
    groups.beforeDeletingShareGroup = (groupId) =>
      this.within((signal) => subscriptions.delete(groupId, () => true, signal));
    front.context.runtime.metrics.gauge(
      { name: 'weir_share_sessions', help: 'Share sessions that are open at this broker.' },
      () => this.delivering.sessions.size,
    );
  }

  /** Asked of the group's coordinator. A member learns of a partition only once the group has its place there. */
  async heartbeat(
    principal: Principal,
    groupId: string,
    request: Pick<EpochHeartbeat, 'memberId' | 'epoch' | 'clientId' | 'rackId' | 'topicNames'>,
  ): ReturnType<Groups['epochHeartbeat']> {
    const unused = { instanceId: null, rebalanceTimeoutMs: -1, pattern: null, assignor: null, owned: null };
    const outcome = await this.groups.epochHeartbeat(principal, groupId, { ...request, ...unused, type: 'share' });
    const fresh = outcome.topicNames
      .flatMap((name) => this.topicNamed(name) ?? [])
      .filter((topic) => !this.subscriptions.of(groupId, topic));
    if (fresh.length === 0) return outcome;
    await this.within(async (signal) => {
      for (const topic of fresh) await this.subscriptions.ensure(groupId, topic, signal);
    });
    return outcome;
  }

  /** Asked of the partitions' owner. Acknowledges, then acquires. Rejects only for the session or the whole request. */
  fetch(_principal: Principal, request: ShareFetchRequest): Promise<ShareResult> {
    return this.delivering.fetch(request);
  }

  acknowledge(_principal: Principal, request: ShareAcknowledgeRequest): Promise<ShareResult> {
    return this.delivering.acknowledge(request);
  }

  /** Any broker answers. Null asks for every partition of the topics that the group has read. */
  positions(
    _principal: Principal,
    groupId: string,
    asked: readonly { name: string; partitions: readonly number[] }[] | null,
  ): Promise<TopicPositions[]> {
    const { context, catalog } = this.front;
    return this.within(async (signal) => {
      await context.metadata.catchUp(signal);
      const read = (): NonNullable<typeof asked> =>
        this.subscriptions.all(groupId).map((row) => {
          const { name, shardIds } = catalog.topicOf(row);
          return { name, partitions: [...shardIds.keys()] };
        });
      const topics = (asked ?? read()).map(async ({ name, partitions }) => {
        const topic = this.topicNamed(name);
        const positions = Array.from(new Set(partitions), async (partition) => ({
          partition,
          position: topic ? await this.positionIn(groupId, { topic, partition }, signal).catch(asRefusal) : NO_POSITION,
        }));
        return { name, topicId: topic?.id, partitions: await Promise.all(positions) };
      });
      return Promise.all(topics);
    });
  }

  /** Asked of the coordinator of a group without members, which is made if need be. Gives each topic, or why not. */
  async seek(
    principal: Principal,
    groupId: string,
    topics: readonly { name: string; offsets: readonly { partition: number; offset: number }[] }[],
  ): Promise<Outcome<TopicRow>[]> {
    await this.groups.requireIdleShareGroup(principal, groupId, 'create');
    const outcomes: Outcome<TopicRow>[] = [];
    for (const { name, offsets } of topics) {
      const seek = async (signal: AbortSignal): Promise<TopicRow> => {
        await this.front.context.metadata.catchUp(signal);
        const topic = this.topicNamed(name);
        if (!topic) throw unknownTopic(name);
        const existing = offsets.filter(({ partition }) => topic.shardIds[partition] !== undefined);
        await this.subscriptions.ensure(groupId, topic, signal);
        await this.queues.admin.seek(subscriptionName(groupId, name), { at: 'offsets', offsets: existing }, signal);
        return topic;
      };
      outcomes.push(await this.front.router.within(CALL, seek).catch(asRefusal));
    }
    return outcomes;
  }

  /** Asked of the coordinator of a group without members. Forgets its place in each topic, and gives the topic's id. */
  async forget(principal: Principal, groupId: string, names: readonly string[]): Promise<Outcome<string>[]> {
    await this.groups.requireIdleShareGroup(principal, groupId, 'refuse');
    const meant = new Set(names);
    const topicIds = await this.within((signal) =>
      this.subscriptions.delete(groupId, ({ name }) => meant.has(name), signal),
    );
    const nothingThere = (name: string): WeirError =>
      invalid('UNKNOWN_TOPIC_OR_PARTITION', `The group has no offsets in a topic ${quoted(name)}`);
    return names.map((name) => topicIds.find((id) => id === this.topicNamed(name)?.id) ?? nothingThere(name));
  }

  private async positionIn(
    groupId: string,
    { topic, partition }: { topic: TopicRow; partition: number },
    signal: AbortSignal,
  ): Promise<SharePosition> {
    const [row, shardId] = [this.subscriptions.of(groupId, topic), topic.shardIds[partition]];
    if (!row || shardId === undefined) return NO_POSITION;
    const { stats } = await this.front.router.ask(shardId, REPORT, { ...about(row), shardId }, signal);
    return {
      startOffset: stats.firstUnfinishedOffset,
      leaderEpoch: this.front.context.directory.locate(shardId)?.epoch ?? -1,
      lag: stats.ready + stats.inFlight + stats.delayed,
    };
  }

  private topicNamed(name: string): TopicRow | undefined {
    return this.front.context.metadata.view.topicByName(name);
  }

  private within<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return this.front.router.within(CALL, work).catch((error: unknown) => Promise.reject(asCoordinatorError(error)));
  }
}
