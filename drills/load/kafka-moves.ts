/**
 * KafkaJS loses and repeats records when a partition changes its leader, on Apache Kafka too. Balancing may move a partition
 * during any drill, so these keep the client's faults from being reported as the broker's.
 */
import { setTimeout as delay } from 'node:timers/promises';
import type { Consumer, EachMessagePayload, Producer, ProducerRecord } from 'kafkajs';
import { partitionOfKey } from '#protocol/murmur2';

const COMMIT_WAIT_MS = 10_000;
const POLL_MS = 20;

/**
 * A retry skips the brokers that have answered, and so drops the records of a partition that has just moved to one of them.
 * A send to one partition has no such broker. Each message has a key or a partition.
 */
export async function sendByPartition(
  producer: Pick<Producer, 'send'>,
  record: ProducerRecord,
  partitionCount: number,
): Promise<void> {
  // This only groups them: the producer's own partitioner still places each.
  const places = record.messages.map(
    ({ partition, key }) => partition ?? partitionOfKey(Buffer.from(key!), partitionCount),
  );
  for (const partition of new Set(places)) {
    await producer.send({ ...record, messages: record.messages.filter((_, at) => places[at] === partition) });
  }
}

/**
 * A consumer rejoins its group at a new leader, and reads again from its last commit. This passes over what this very consumer
 * has had at the same offset. A record at a second offset, or one that an earlier consumer had, still comes through.
 * The result disconnects, once all that was taken is committed.
 */
export async function runWithoutRereads(
  consumer: Consumer,
  take: (payload: EachMessagePayload) => void,
): Promise<() => Promise<void>> {
  const taken = new Set<string>();
  const [takenEnds, committedEnds] = [new Map<string, number>(), new Map<string, number>()];
  consumer.on(consumer.events.COMMIT_OFFSETS, ({ payload }) => {
    for (const { topic, partitions } of payload.topics) {
      for (const { partition, offset } of partitions) committedEnds.set(`${topic} ${partition}`, Number(offset));
    }
  });
  await consumer.run({
    eachMessage(payload) {
      const { topic, partition, message } = payload;
      const place = `${topic} ${partition}`;
      const identity = `${place} ${message.offset} ${message.value?.toString('latin1')}`;
      if (taken.has(identity)) return Promise.resolve();
      taken.add(identity);
      takenEnds.set(place, Number(message.offset) + 1);
      return Promise.resolve(take(payload));
    },
  });
  const isCommitted = (): boolean => [...takenEnds].every(([place, end]) => (committedEnds.get(place) ?? 0) >= end);
  return async () => {
    const deadlineMs = performance.now() + COMMIT_WAIT_MS;
    while (!isCommitted() && performance.now() < deadlineMs) await delay(POLL_MS);
    takenEnds.clear();
    await consumer.disconnect();
  };
}
