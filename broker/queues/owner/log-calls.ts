/** What subscriptions ask of any partition's owner: where its log starts and ends, and dead letters in and out. */
import { WeirError } from '#runtime/errors';
import { asBroker } from '#broker/principal';
import { settingsOf } from '#broker/topics/topic-configs';
import type { Topics } from '#broker/topics/topics';
import { APPEND, READ, SPAN } from '../calls.ts';
import type { QueueServices } from './site.ts';
import type { SubscribedPartition } from './subscribed-partition.ts';

const APPEND_TIMEOUT_MS = 10_000;
/** The broker that took the request has decided on access already. */
export const QUEUE_PRINCIPAL = asBroker('queues');

/** Until retention by time drops the stored range that holds `offset`. */
function retentionLeftMs({ topic, shard: { log } }: SubscribedPartition, offset: number, nowMs: number): number | null {
  const { deletes, retentionMs } = settingsOf(topic);
  if (offset < log.startOffset) return 0;
  if (!deletes || retentionMs === Infinity || offset >= log.safeOffset) return null;
  const timestamp = log.ranges().find(({ endOffset }) => endOffset > offset)?.maxTimestamp ?? log.maxTimestamp();
  return Math.max(0, Math.floor(timestamp < 0 ? retentionMs : timestamp + retentionMs - nowMs));
}

export function serveLogs(
  { context }: QueueServices,
  topics: Topics,
  open: (shardId: number) => Promise<SubscribedPartition>,
): void {
  const { calls, runtime } = context;
  calls.handle(SPAN, async ({ shardId, timestamp, offset }) => {
    const site = await open(shardId);
    const endOffset = site.stableOffset;
    let timedOffset = endOffset;
    if (timestamp !== undefined) {
      const query = { topic: { id: site.topic.id }, partition: site.partition, at: timestamp };
      const [found] = await topics.listOffsets(QUEUE_PRINCIPAL, [query]);
      if (found instanceof WeirError) throw found;
      if (found && found.offset >= 0) timedOffset = found.offset;
    }
    return {
      startOffset: site.keptOffset,
      endOffset,
      timedOffset,
      retentionLeftMs: offset === undefined ? null : retentionLeftMs(site, offset, runtime.clock.nowMs()),
    };
  });

  calls.handle(READ, async ({ shardId, offsets, maxBytes }) => (await open(shardId)).source.read(offsets, maxBytes));

  calls.handle(APPEND, async ({ topicId, partition, batch }) => {
    // Appending writes into the batch's header, and the caller may send it again.
    const writes = [{ topic: { id: topicId }, partition, batch: Buffer.from(batch) }];
    const request = { writes, timeoutMs: APPEND_TIMEOUT_MS, answerWhen: 'safe' } as const;
    const outcome = (await topics.produce(QUEUE_PRINCIPAL, request))[0]!;
    if (outcome instanceof WeirError) throw outcome;
    return outcome.baseOffset;
  });
}
