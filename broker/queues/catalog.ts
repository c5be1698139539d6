/** The subscriptions in this broker's replica, by name and by topic. */
import type { SubscriptionRow, TopicRow } from '#metadata/rows';
import type { Metadata } from '#metadata/types';
import { present } from '#runtime/assert';
import { type WeirError, invalid, retriable } from '#runtime/errors';
import { quoted } from '../topics/outcome.ts';
import type { AboutSubscription } from './calls.ts';

export function notFound(name?: string): WeirError {
  const message = name === undefined ? 'The subscription has been deleted' : `There is no subscription ${quoted(name)}`;
  return invalid('SUBSCRIPTION_NOT_FOUND', message);
}

export function about({ id, revision }: SubscriptionRow): AboutSubscription {
  return { subscriptionId: id, revision };
}

/** What finds a subscription's coordinator slot. */
export function slotKeyOf(subscriptionId: number): string {
  return `subscription ${subscriptionId}`;
}

export class Catalog {
  readonly close: () => void;
  private readonly byName = new Map<string, SubscriptionRow>();
  private readonly byTopic = new Map<string, Map<number, SubscriptionRow>>();

  constructor(private readonly metadata: Metadata) {
    for (const row of metadata.view.subscriptions.all()) this.add(row);
    this.close = metadata.onChange((changes) => {
      for (const change of changes) if (change.table === 'subscriptions' && change.before) this.remove(change.before);
      for (const change of changes) if (change.table === 'subscriptions' && change.after) this.add(change.after);
    });
  }

  named(name: string): SubscriptionRow | undefined {
    return this.byName.get(name);
  }

  ofTopic(topicId: string): SubscriptionRow[] {
    return [...(this.byTopic.get(topicId)?.values() ?? [])];
  }

  subscribedTopicIds(): Iterable<string> {
    return this.byTopic.keys();
  }

  /** The row is the replica's, in this turn. */
  topicOf(row: SubscriptionRow): TopicRow {
    return present(this.metadata.view.topics.get(row.topicId), `a subscription's topic`);
  }

  /** Finds a subscription, also one that another broker made a moment ago. */
  async find(name: string, signal: AbortSignal): Promise<{ row: SubscriptionRow; topic: TopicRow }> {
    if (!this.byName.has(name)) await this.metadata.catchUp(signal);
    const row = this.byName.get(name);
    if (!row) throw notFound(name);
    return { row, topic: this.topicOf(row) };
  }

  /** The row, if the replica has it at the caller's revision or a later one. */
  peek({ subscriptionId, revision }: AboutSubscription): SubscriptionRow | undefined {
    const row = this.metadata.view.subscriptions.get(subscriptionId);
    return row && row.revision >= revision ? row : undefined;
  }

  /** As `peek`, catching up if need be. */
  async reach(request: AboutSubscription, signal: AbortSignal): Promise<SubscriptionRow> {
    if (!this.peek(request)) await this.metadata.catchUp(signal);
    const row = this.peek(request);
    if (row) return row;
    if (!this.metadata.view.subscriptions.get(request.subscriptionId)) throw notFound();
    throw retriable('BROKER_NOT_AVAILABLE', 'this broker does not know of that change to the subscription');
  }

  private add(row: SubscriptionRow): void {
    this.byName.set(row.name, row);
    if (!this.byTopic.has(row.topicId)) this.byTopic.set(row.topicId, new Map());
    this.byTopic.get(row.topicId)?.set(row.id, row);
  }

  private remove(row: SubscriptionRow): void {
    this.byName.delete(row.name);
    const siblings = this.byTopic.get(row.topicId);
    siblings?.delete(row.id);
    if (siblings?.size === 0) this.byTopic.delete(row.topicId);
  }
}
