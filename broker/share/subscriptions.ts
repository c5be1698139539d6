/** The subscriptions behind share groups: made as members ask for topics, and set by the groups' configs. */
import type { SubscriptionRow, SubscriptionSettings, TopicRow } from '#metadata/rows';
import type { Draft, View } from '#metadata/types';
import { invalid } from '#runtime/errors';
import { resetDurationMs } from '../groups/config-table.ts';
import { configsOf, configValue, type Configs } from '../groups/configs.ts';
import { draftSubscription, type QueueAdmin } from '../queues/admin.ts';
import type { Front } from '../queues/front/front.ts';
import type { Position } from '../queues/types.ts';
import { defaultSettings } from '../queues/validation.ts';
import { DEAD_LETTERS_CONFIG } from '../topics/config-table.ts';
import { shareGroupOf, subscriptionName } from './naming.ts';

export const DEAD_LETTER_TOPIC = 'errors.deadletterqueue.topic.name';
export const DEAD_LETTER_COPYING = 'errors.deadletterqueue.copy.record.enable';

function settingsFor(configs: Configs, topic: TopicRow): SubscriptionSettings {
  const number = (name: string): number => Number(configValue(configs, name));
  const deadLetterTopic = configValue(configs, DEAD_LETTER_TOPIC);
  return {
    ...defaultSettings(''),
    mode: configValue(configs, 'weir.order') === 'key' ? 'key_shared' : 'shared',
    leaseMs: number('share.record.lock.duration.ms'),
    maxAttempts: number('share.delivery.count.limit'),
    backoffMs: number('weir.backoff.ms'),
    backoffMultiplier: number('weir.backoff.multiplier'),
    maxBackoffMs: number('weir.backoff.max.ms'),
    backoffJitter: number('weir.backoff.jitter'),
    // A group that reads its own dead letters would otherwise feed itself for ever.
    deadLetterTopic: deadLetterTopic === topic.name ? '' : deadLetterTopic,
    priorities: configValue(configs, 'weir.priorities') === 'strict' ? 'strict' : 'weighted',
    ttlMs: number('weir.ttl.ms'),
    dedupWindowMs: number('weir.dedup.window.ms'),
  };
}

export class ShareSubscriptions {
  constructor(
    private readonly front: Front,
    private readonly admin: QueueAdmin,
  ) {}

  of(groupId: string, topic: TopicRow): SubscriptionRow | undefined {
    return this.front.catalog.named(subscriptionName(groupId, topic.name));
  }

  all(groupId: string): SubscriptionRow[] {
    return [...this.front.context.metadata.view.subscriptions.all()].filter((row) => shareGroupOf(row) === groupId);
  }

  /** Makes the subscription, unless it exists, at the place that `share.auto.offset.reset` gives. */
  async ensure(groupId: string, topic: TopicRow, signal: AbortSignal): Promise<void> {
    const { metadata, runtime } = this.front.context;
    // The group may have been configured through another broker a moment ago.
    await metadata.catchUp(signal);
    if (this.of(groupId, topic)) return;
    const createdAtMs = Math.floor(runtime.clock.nowMs());
    const reset = configValue(configsOf(metadata.view, groupId), 'share.auto.offset.reset');
    const backMs = resetDurationMs(reset);
    const from: Position =
      backMs === undefined
        ? { at: reset === 'earliest' ? 'earliest' : 'latest' }
        : { at: 'time', timestamp: Math.max(0, createdAtMs - backMs) };
    const starts = (await this.admin.resolve(topic, from, signal)).map((place) => ({ generation: 0, ...place }));
    const decide = (draft: Draft, view: View): void => {
      if (this.of(groupId, topic) || !view.topics.get(topic.id)) return;
      const [name, settings] = [subscriptionName(groupId, topic.name), settingsFor(configsOf(view, groupId), topic)];
      draftSubscription(draft, view, { name, topicId: topic.id, settings, starts, createdAtMs });
    };
    await metadata.change(decide, { signal });
  }

  /** Deletes those of the group's subscriptions whose topics `isMeant` accepts, and returns the topics' ids. */
  delete(groupId: string, isMeant: (topic: TopicRow) => boolean, signal: AbortSignal): Promise<string[]> {
    const { catalog, context } = this.front;
    const decide = (draft: Draft): string[] => {
      const rows = this.all(groupId).filter((row) => isMeant(catalog.topicOf(row)));
      draft.delete(
        'subscriptions',
        rows.map(({ id }) => id),
      );
      return rows.map(({ topicId }) => topicId);
    };
    return context.metadata.change(decide, { signal });
  }

  /** Gives the group's subscriptions their new settings, in the entry that changes its configs. */
  follow(draft: Draft | undefined, view: View, { groupId, configs }: { groupId: string; configs: Configs }): void {
    const letters = view.topicByName(configValue(configs, DEAD_LETTER_TOPIC));
    const isNew = letters?.name !== configsOf(view, groupId)[DEAD_LETTER_TOPIC];
    if (letters && isNew && letters.configs[DEAD_LETTERS_CONFIG] !== 'true') {
      throw invalid(
        'INVALID_CONFIG',
        `The topic ${letters.name} takes dead letters only with ${DEAD_LETTERS_CONFIG}=true`,
      );
    }
    const changes = this.all(groupId).map((row) => ({
      row,
      settings: settingsFor(configs, this.front.catalog.topicOf(row)),
    }));
    if (changes.some(({ row, settings }) => row.settings.mode !== settings.mode)) {
      throw invalid('INVALID_CONFIG', 'weir.order cannot change once the group has offsets; delete them first');
    }
    for (const { row, settings } of changes) {
      draft?.patch('subscriptions', [row.id], { settings, revision: row.revision + 1 });
    }
  }
}
