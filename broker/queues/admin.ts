/** Changes to subscriptions. Each is one metadata entry, which the owners of the partitions follow. */
import type { SubscriptionRow, SubscriptionSettings, SubscriptionStart, TopicRow } from '#metadata/rows';
import type { Draft, View } from '#metadata/types';
import { WeirError, invalid, isTransient, messageOf, retriable } from '#runtime/errors';
import { spreadNews } from '../cluster/news.ts';
import { shareGroupOf } from '../share/naming.ts';
import { quoted } from '../topics/outcome.ts';
import { SPAN, SYNC } from './calls.ts';
import { about, notFound } from './catalog.ts';
import { draftDeadLetterTopic } from './dead-letter.ts';
import type { Front } from './front/front.ts';
import { MAX_SUBSCRIBED_PARTITIONS, MAX_SUBSCRIPTIONS, MAX_SUBSCRIPTIONS_PER_TOPIC } from './limits.ts';
import type { NewSubscription, Position, Subscription } from './types.ts';
import { badRequest, changeSettings, checkInteger, checkName, defaultSettings } from './validation.ts';

type Place = Required<Omit<SubscriptionStart, 'generation'>>;

export function describe({ name, paused, createdAtMs, settings }: SubscriptionRow, topic: TopicRow): Subscription {
  return { name, topic: topic.name, partitions: topic.shardIds.length, paused, createdAtMs, settings };
}

/** Drafts a subscription whose name is free, on a topic that exists. */
export function draftSubscription(
  draft: Draft,
  view: View,
  fields: Omit<SubscriptionRow, 'id' | 'paused' | 'revision'>,
): SubscriptionRow {
  if (view.subscriptions.size >= MAX_SUBSCRIPTIONS) {
    throw badRequest(`A cluster may have at most ${MAX_SUBSCRIPTIONS} subscriptions`);
  }
  const siblings = [...view.subscriptions.all()].filter(({ topicId }) => topicId === fields.topicId);
  if (siblings.length >= MAX_SUBSCRIPTIONS_PER_TOPIC) {
    throw badRequest(`A topic may have at most ${MAX_SUBSCRIPTIONS_PER_TOPIC} subscriptions`);
  }
  const row = { ...fields, id: draft.allocate('subscription', 1), paused: false, revision: 0 };
  draft.put('subscriptions', row);
  return row;
}

function noTopic(name: string): Error {
  return invalid('UNKNOWN_TOPIC_OR_PARTITION', `There is no topic ${quoted(name)}`);
}

function checkPosition(position: Position, topic: TopicRow): void {
  if (topic.shardIds.length > MAX_SUBSCRIBED_PARTITIONS) {
    throw badRequest(`A subscription's topic may have at most ${MAX_SUBSCRIBED_PARTITIONS} partitions`);
  }
  if (position.at === 'time') checkInteger('The time', position.timestamp, 0);
  for (const { partition, offset } of position.at === 'offsets' ? position.offsets : []) {
    checkInteger('The partition', partition, 0, topic.shardIds.length - 1);
    checkInteger('The offset', offset, 0);
  }
}

export class QueueAdmin {
  constructor(private readonly front: Front) {}

  async create(subscription: NewSubscription, signal: AbortSignal): Promise<Subscription> {
    const { context, catalog } = this.front;
    const { metadata, runtime } = context;
    const { name, from = { at: 'latest' } } = subscription;
    checkName(name);
    const settings = changeSettings(defaultSettings(name), subscription.settings ?? {}, subscription.topic);
    await metadata.catchUp(signal);
    const topic = metadata.view.topicByName(subscription.topic);
    if (!topic) throw noTopic(subscription.topic);
    const generation = this.generationAfter(0);
    const starts = (await this.resolve(topic, from, signal)).map((place) => ({ generation, ...place }));
    const createdAtMs = Math.floor(runtime.clock.nowMs());
    const decide = (draft: Draft, view: View): Subscription => {
      if (catalog.named(name)) throw invalid('SUBSCRIPTION_ALREADY_EXISTS', `The subscription ${name} exists already`);
      if (!view.topics.get(topic.id)) throw noTopic(topic.name);
      draftDeadLetterTopic(context, draft, view, settings.deadLetterTopic, topic);
      return describe(
        draftSubscription(draft, view, { name, topicId: topic.id, settings, starts, createdAtMs }),
        topic,
      );
    };
    const created = await metadata.change(decide, { signal });
    await spreadNews(context);
    return created;
  }

  update(name: string, changes: Partial<SubscriptionSettings>, signal: AbortSignal): Promise<Subscription> {
    const { context, catalog } = this.front;
    return this.revise(name, signal, (row, draft) => {
      if (shareGroupOf(row) !== undefined) throw badRequest(`A share group's settings are its group configs`);
      const settings = changeSettings(row.settings, changes, catalog.topicOf(row).name);
      if (settings.mode !== row.settings.mode) throw badRequest(`A subscription's mode cannot change`);
      draftDeadLetterTopic(context, draft, context.metadata.view, settings.deadLetterTopic, catalog.topicOf(row));
      return { settings };
    });
  }

  async delete(name: string, signal: AbortSignal): Promise<void> {
    const { context } = this.front;
    await context.metadata.change((draft) => draft.delete('subscriptions', [this.require(name).id]), { signal });
    await spreadNews(context);
  }

  setPaused(name: string, fields: { paused: boolean }, signal: AbortSignal): Promise<Subscription> {
    return this.revise(name, signal, () => fields);
  }

  async seek(name: string, to: Position, signal: AbortSignal): Promise<void> {
    await this.front.context.metadata.catchUp(signal);
    const { row: before, topic } = await this.front.catalog.find(name, signal);
    const places = await this.resolve(topic, to, signal);
    const named = to.at === 'offsets' ? new Set(to.offsets.map(({ partition }) => partition)) : undefined;
    await this.revise(name, signal, (row) => {
      if (row.id !== before.id || row.starts.length > places.length) {
        throw retriable('REQUEST_TIMED_OUT', 'The subscription has changed meanwhile');
      }
      const starts = places.map((place, partition) => {
        const start = row.starts[partition] ?? { generation: 0, offset: 0 };
        return named?.has(partition) === false
          ? start
          : { generation: this.generationAfter(start.generation), ...place };
      });
      return { starts };
    });
  }

  /** By the clock, since a change that was lost with etcd may have reached a partition under the next number. */
  private generationAfter(generation: number): number {
    return Math.max(generation + 1, Math.floor(this.front.context.runtime.clock.nowMs()));
  }

  private require(name: string): SubscriptionRow {
    const row = this.front.catalog.named(name);
    if (!row) throw notFound(name);
    return row;
  }

  /** Resolves once the change is in force in every partition. */
  private async revise(
    name: string,
    signal: AbortSignal,
    change: (row: SubscriptionRow, draft: Draft) => Partial<Omit<SubscriptionRow, 'id'>>,
  ): Promise<Subscription> {
    const { context, catalog, router } = this.front;
    const decide = (draft: Draft): { row: SubscriptionRow; topic: TopicRow } => {
      const before = this.require(name);
      const fields = { ...change(before, draft), revision: before.revision + 1 };
      draft.patch('subscriptions', [before.id], fields);
      return { row: { ...before, ...fields }, topic: catalog.topicOf(before) };
    };
    const { row, topic } = await context.metadata.change(decide, { signal });
    try {
      await Promise.all(topic.shardIds.map((shardId) => router.ask(shardId, SYNC, { ...about(row), shardId }, signal)));
    } catch (error) {
      if (!isTransient(error)) throw error;
      const message = `The change is made, but not every partition has confirmed it. ${messageOf(error)}`;
      throw new WeirError('unknown-outcome', message, { code: 'REQUEST_TIMED_OUT' });
    }
    return describe(row, topic);
  }

  resolve(topic: TopicRow, position: Position, signal: AbortSignal): Promise<Place[]> {
    checkPosition(position, topic);
    const timestamp = position.at === 'time' ? position.timestamp : undefined;
    const given = new Map(position.at === 'offsets' ? position.offsets.map((at) => [at.partition, at.offset]) : []);
    return Promise.all(
      topic.shardIds.map(async (shardId, partition) => {
        const span = await this.front.router.ask(shardId, SPAN, { shardId, timestamp }, signal);
        const { startOffset, endOffset, timedOffset } = span;
        const offset = position.at === 'earliest' ? startOffset : (given.get(partition) ?? timedOffset);
        if (given.has(partition) && offset > endOffset) {
          throw badRequest(`Partition ${partition} ends at offset ${endOffset}, before ${offset}`);
        }
        return { offset, endOffset };
      }),
    );
  }
}
