/** A stock Kafka client with its default settings does what applications do, and the gRPC client reads the same log. */
import { isDeepStrictEqual } from 'node:util';
import kafkajs, { type Kafka } from 'kafkajs';
import { counted } from '#cli/remote/output';
import type { Drill } from './drill.ts';
import { kafkaFor, PRODUCER } from './load/kafka.ts';
import { runWithoutRereads, sendByPartition } from './load/kafka-moves.ts';
import { Payloads } from './load/payload.ts';

const PARTITIONS = 3;
const KEYS = 20;
const LAST = 'last';

interface Seen {
  partition: number;
  offset: number;
  key: string;
  id: string;
}

/** Reads as a new group until each partition has shown its last record, and commits. */
async function consume(
  drill: Drill,
  kafka: Kafka,
  topic: string,
  groupId: string,
  payloads: Payloads,
): Promise<Seen[]> {
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 200 });
  drill.defer(() => consumer.disconnect());
  const seen: Seen[] = [];
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  const stop = await runWithoutRereads(consumer, ({ partition, message: { offset, key, value, headers } }) => {
    const id = payloads.identify({ key: headers?.id as Buffer, value })?.id ?? 'damaged';
    seen.push({ partition, offset: Number(offset), key: String(key), id });
  });
  await drill.until('the group to read all', () => seen.filter(({ key }) => key === LAST).length === PARTITIONS);
  await stop();
  return seen;
}

export async function run(drill: Drill): Promise<void> {
  const { report } = drill;
  const count = drill.quick ? 200 : 20_000;
  const target = await drill.target({ brokers: drill.quick ? 2 : 3 });
  const [kafka, weir, payloads] = [kafkaFor(target), drill.connect(target), new Payloads(200)];
  const [topic, groupId] = [drill.nameFor('kafka'), drill.nameFor('group')];
  const open = async <T extends { connect(): Promise<void>; disconnect(): Promise<void> }>(client: T): Promise<T> => {
    drill.defer(() => client.disconnect());
    await client.connect();
    return client;
  };
  report.describe(
    'Client',
    'KafkaJS. The test suite also runs the Java client, librdkafka, franz-go, sarama and kafka-go.',
  );

  report.step('Administering');
  const admin = await open(kafka.admin());
  const configEntries = [{ name: 'retention.ms', value: '3600000' }];
  await admin.createTopics({ topics: [{ topic, numPartitions: PARTITIONS, configEntries }] });
  drill.deferOnServer(() => weir.topics.delete(topic));
  const resource = { type: kafkajs.ConfigResourceTypes.TOPIC, name: topic, configNames: ['retention.ms'] };
  const { resources } = await drill.until('the topic', () =>
    admin.describeConfigs({ resources: [resource], includeSynonyms: false }),
  );
  const retention = resources[0]?.configEntries[0]?.configValue;
  report.check(
    'An admin client makes a topic with configs',
    retention === '3600000',
    `retention.ms reads back as ${retention}`,
  );

  report.step('Producing, plainly and in transactions');
  /** Writers 0 and 1 are KafkaJS and gRPC, 2 commits its transaction, and 3 aborts. */
  const messagesOf = (writer: number, length = count): { key: string; value: Buffer; headers: { id: string } }[] =>
    Array.from({ length }, (_, sequence) => {
      const { key: id, value } = payloads.record(writer, sequence);
      return { key: `key-${sequence % KEYS}`, value, headers: { id } };
    });
  const [producer, messages] = [await open(kafka.producer({ ...PRODUCER, idempotent: true })), messagesOf(0)];
  for (let at = 0; at < count; at += 100) {
    const record = { topic, messages: messages.slice(at, at + 100), compression: kafkajs.CompressionTypes.GZIP };
    await sendByPartition(producer, record, PARTITIONS);
  }
  await weir.producer(topic).sendAll(messagesOf(1));
  const transactional = await open(kafka.producer({ ...PRODUCER, transactionalId: drill.nameFor('transaction') }));
  for (const [writer, end] of [
    [2, 'commit'],
    [3, 'abort'],
  ] as const) {
    const transaction = await transactional.transaction();
    await sendByPartition(transaction, { topic, messages: messagesOf(writer, KEYS) }, PARTITIONS);
    await transaction[end]();
  }
  const lasts = Array.from({ length: PARTITIONS }, (_, partition) => ({ partition, key: LAST, value: '' }));
  await sendByPartition(producer, { topic, messages: lasts }, PARTITIONS);

  report.step('Consuming in a group');
  const all = await consume(drill, kafka, topic, groupId, payloads);
  drill.deferOnServer(() => weir.groups.delete(groupId));
  const seen = all.filter(({ key }) => key !== LAST);
  const byKey = (records: { key: string; id: string }[]): string[] =>
    records.toSorted((a, b) => a.key.localeCompare(b.key)).map(({ id }) => id);
  const sent = [messages, messagesOf(1), messagesOf(2, KEYS)]
    .flat()
    .map(({ key, headers }) => ({ key, id: headers.id }));
  const tally = (prefix: string): number => seen.filter(({ id }) => id.startsWith(prefix)).length;
  report.check(
    "A consumer group gets each record once, in its key's order",
    isDeepStrictEqual(byKey(seen), byKey(sent)),
    `${seen.length} of ${counted(sent.length, 'record')}, with gzip and headers`,
  );
  report.check(
    'It gets a committed transaction, and not an aborted one',
    tally('2/') === KEYS && tally('3/') === 0,
    `${tally('2/')} committed and ${tally('3/')} aborted records`,
  );
  const homes = new Set(seen.map(({ key, partition }) => `${key} ${partition}`)).size;
  report.check(
    'Kafka and gRPC producers put a key in the same partition',
    homes === KEYS,
    `${KEYS} keys in ${homes} places`,
  );

  const [committed] = await admin.fetchOffsets({ groupId, topics: [topic] });
  const offsetsOf = (list: { partition: number; offset: string }[]): string =>
    list
      .toSorted((a, b) => a.partition - b.partition)
      .map(({ offset }) => offset)
      .join(', ');
  const [stored, ends] = [offsetsOf(committed!.partitions), offsetsOf(await admin.fetchTopicOffsets(topic))];
  report.check("The group's offsets are stored", stored === ends, `${stored}, where the partitions end at ${ends}`);

  const places = new Set(all.map(({ partition, offset, key }) => `${partition} ${offset} ${key}`));
  let [read, alike] = [0, 0];
  for await (const { partition, offset, key } of weir.read(topic)) {
    read++;
    if (places.has(`${partition} ${offset} ${String(key)}`)) alike++;
  }
  report.check(
    'A gRPC reader sees the same records at the same offsets',
    read === alike && alike === all.length,
    `${alike} of ${read}`,
  );
  report.figure('records', 'Records checked', all.length);
}
