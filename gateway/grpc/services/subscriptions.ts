import { SubscriptionService } from '#proto/generated/weir/v1/subscription_pb';
import { type Method, serverStream, unary } from '../method.ts';
import { pageOf, positionOf, requiredPosition } from '../shapes.ts';
import { deadLetterOf, settingsOf, subscriptionOf } from './subscription-shapes.ts';

const MAX_PARTITION_STATS = 20_000;

const { method } = SubscriptionService;

export const subscriptionMethods: Method[] = [
  unary(method.createSubscription, async ({ broker, principal, signal }, { name, topic, from, settings }) => {
    const wanted = { name, topic, from: positionOf(from), settings: settingsOf(settings) };
    return { subscription: subscriptionOf(await broker.queues.create(principal, wanted, { signal })) };
  }),

  unary(method.getSubscription, async ({ broker, principal, signal }, { name }) => ({
    subscription: subscriptionOf(await broker.queues.describe(principal, name, { signal })),
  })),

  unary(method.listSubscriptions, async ({ broker, principal, signal }, request) => {
    const all = await broker.queues.list(principal, { topic: request.topic || undefined, signal });
    const { items, nextPageToken } = pageOf(all, request, ({ name }) => name);
    return { subscriptions: items.map(subscriptionOf), nextPageToken };
  }),

  unary(method.updateSubscription, async ({ broker, principal, signal }, { name, settings }) => ({
    subscription: subscriptionOf(await broker.queues.update(principal, name, settingsOf(settings), { signal })),
  })),

  unary(method.deleteSubscription, async ({ broker, principal, signal }, { name }) => {
    await broker.queues.delete(principal, name, { signal });
    return {};
  }),

  unary(method.pauseSubscription, async ({ broker, principal, signal }, { name }) => ({
    subscription: subscriptionOf(await broker.queues.pause(principal, name, { signal })),
  })),

  unary(method.resumeSubscription, async ({ broker, principal, signal }, { name }) => ({
    subscription: subscriptionOf(await broker.queues.resume(principal, name, { signal })),
  })),

  unary(method.purgeSubscription, ({ broker, principal, signal }, { name }) =>
    broker.queues.purge(principal, name, { signal }),
  ),

  unary(method.seekSubscription, async ({ broker, principal, signal }, { name, to }) => {
    await broker.queues.seek(principal, name, requiredPosition('to', to), { signal });
    return {};
  }),

  unary(method.getSubscriptionStats, async ({ broker, principal, signal }, { name }) => {
    const { workers, warnings, partitions, ...counts } = await broker.queues.stats(principal, name, { signal });
    return {
      counts,
      workers,
      warnings,
      partitions: partitions
        .slice(0, MAX_PARTITION_STATS)
        .map(({ partition, firstUnfinishedOffset, endOffset, ...own }) => ({
          partition,
          firstUnfinishedOffset,
          endOffset,
          counts: own,
        })),
    };
  }),

  unary(method.listDeadLetters, async ({ broker, principal, signal }, { name, pageSize, pageToken }) => {
    const query = { limit: pageSize || undefined, pageToken: pageToken || undefined, signal };
    const { deadLetters, nextPageToken } = await broker.queues.deadLetters(principal, name, query);
    return { deadLetters: deadLetters.map(deadLetterOf), nextPageToken };
  }),

  serverStream(method.redrive, async ({ broker, principal, closing }, { name, ids }, send) => {
    let isSending = false;
    // A client that reads slowly misses steps of the progress.
    const onProgress = (redriven: number): void => {
      if (isSending) return;
      isSending = true;
      void send({ redriven }).then(() => (isSending = false));
    };
    const options = { ids: ids.length > 0 ? ids : undefined, onProgress, signal: closing };
    await send(await broker.queues.redrive(principal, name, options));
  }),
];
