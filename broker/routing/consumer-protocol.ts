/** The client's side of Kafka's consumer protocol, so that members at a broker can share a group with Kafka's. Pure. */
import { consumerProtocolAssignment, consumerProtocolSubscription } from '#protocol/generated/consumer-protocol';
import { Reader } from '#protocol/reader';
import { Writer } from '#protocol/writer';
import { WeirError } from '#runtime/errors';
import type { Joined, Protocol, SyncRequest, TopicPartition } from '../groups/types.ts';
import { attempt } from '../topics/outcome.ts';

/**
 * A group needs a name that all its members offer. These cover the defaults of the Java client, librdkafka, sarama and
 * kafka-go (`range`), franz-go (`cooperative-sticky`) and KafkaJS (`RoundRobinAssigner`).
 */
const ASSIGNORS = ['range', 'roundrobin', 'cooperative-sticky', 'RoundRobinAssigner'];

interface Subscriber {
  memberId: string;
  topics: Set<string>;
  owned: TopicPartition[];
  given: Map<string, number[]>;
}

/** A newer version only adds fields. Undefined if the bytes cannot be read. */
function decode<T>(
  codec: { maxVersion: number; read(reader: Reader, version: number): T },
  bytes: Buffer,
): T | undefined {
  const reader = new Reader(bytes);
  const decoded = attempt(() => codec.read(reader, Math.min(reader.int16(), codec.maxVersion)));
  return decoded instanceof WeirError ? undefined : decoded;
}

function flatten(topics: readonly { topic: string; partitions: number[] }[] = []): TopicPartition[] {
  return topics.flatMap(({ topic, partitions }) => partitions.map((partition) => ({ topic, partition })));
}

export function protocolsFor(topics: readonly string[]): Protocol[] {
  const writer = new Writer().int16(0);
  consumerProtocolSubscription.write(writer, { topics: [...topics] }, 0);
  const metadata = writer.toBuffer();
  return ASSIGNORS.map((name) => ({ name, metadata }));
}

export function partitionsIn(assignment: Buffer): TopicPartition[] {
  return flatten(decode(consumerProtocolAssignment, assignment)?.assignedPartitions);
}

function subscriberOf({ memberId, metadata }: Joined['members'][number]): Subscriber {
  // KafkaJS writes version 0's fields whatever version it names.
  const subscription =
    decode(consumerProtocolSubscription, metadata) ??
    decode({ ...consumerProtocolSubscription, maxVersion: 0 }, metadata);
  return {
    memberId,
    topics: new Set(subscription?.topics),
    owned: flatten(subscription?.ownedPartitions),
    given: new Map(),
  };
}

/** As Kafka's: runs of partitions, the longer ones first, so that topics of one size are shared out alike. */
function rangeTakerOf(partition: number, partitionCount: number, takerCount: number): number {
  const shortRun = Math.floor(partitionCount / takerCount);
  const longRuns = partitionCount % takerCount;
  const inLongRuns = longRuns * (shortRun + 1);
  return Math.floor(
    partition < inLongRuns ? partition / (shortRun + 1) : longRuns + (partition - inLongRuns) / shortRun,
  );
}

/** What the leader of a generation gives each member, and the size of each topic that it went by. */
export function assign(
  { members, protocolName }: Pick<Joined, 'members' | 'protocolName'>,
  partitionCountOf: (topic: string) => number,
): { assignments: SyncRequest['assignments']; partitionCounts: Map<string, number> } {
  const orderOf = (member: Joined['members'][number]): string => member.instanceId ?? member.memberId;
  const subscribers = [...members].sort((a, b) => (orderOf(a) < orderOf(b) ? -1 : 1)).map(subscriberOf);
  const topics = [...new Set(subscribers.flatMap((subscriber) => [...subscriber.topics]))].sort();
  const partitionCounts = new Map(topics.map((topic) => [topic, partitionCountOf(topic)]));
  const holders = new Map<string, Subscriber>();
  if (protocolName === 'cooperative-sticky') {
    for (const holder of subscribers)
      for (const { topic, partition } of holder.owned) holders.set(`${partition} ${topic}`, holder);
  }

  let turn = 0;
  for (const [topic, count] of partitionCounts) {
    const takers = subscribers.filter((subscriber) => subscriber.topics.has(topic));
    for (let partition = 0; partition < count; partition++) {
      const taker =
        takers[protocolName === 'range' ? rangeTakerOf(partition, count, takers.length) : turn++ % takers.length]!;
      // A cooperative member reads on through a rebalance. It gives the partition up now, and joins again (KIP-429).
      if ((holders.get(`${partition} ${topic}`) ?? taker) !== taker) continue;
      if (!taker.given.get(topic)?.push(partition)) taker.given.set(topic, [partition]);
    }
  }

  const assignments = subscribers.map(({ memberId, given }) => {
    const writer = new Writer().int16(0);
    const assignedPartitions = [...given].map(([topic, partitions]) => ({ topic, partitions }));
    consumerProtocolAssignment.write(writer, { assignedPartitions }, 0);
    return { memberId, assignment: writer.toBuffer() };
  });
  return { assignments, partitionCounts };
}
