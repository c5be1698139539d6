import { setTimeout as delay } from 'node:timers/promises';
import kafkajs from 'kafkajs';

const PARTITIONS = 3;
const RECORD_COUNT = 30;
const TOPIC_RESOURCE = kafkajs.ConfigResourceTypes.TOPIC;

export function kafkaJs(bootstrap: string) {
  process.env.KAFKAJS_NO_PARTITIONER_WARNING = '1';
  return new kafkajs.Kafka({ brokers: [bootstrap], logLevel: kafkajs.logLevel.NOTHING });
}

/** Runs KafkaJS, with its default settings, and returns what it saw. `name` names the topic and the group. */
export async function runKafkaJs(bootstrap: string, name: string) {
  const kafka = kafkaJs(bootstrap);
  const [admin, producer, consumer] = [kafka.admin(), kafka.producer(), kafka.consumer({ groupId: name })];
  const clients = [admin, producer, consumer];
  try {
    await Promise.all(clients.map((client) => client.connect()));
    const configEntries = [{ name: 'retention.ms', value: '86400000' }];
    // Waiting for leaders fails on Apache Kafka, whose brokers learn of a change a moment after its controller.
    await admin.createTopics({
      topics: [{ topic: name, numPartitions: PARTITIONS, configEntries }],
      waitForLeaders: false,
    });
    await until(async () => (await admin.listTopics()).includes(name));
    // Every partition must be served first: a send that has to be retried writes twice.
    await until(() => admin.fetchTopicOffsets(name).catch(() => false));

    const baseTimeMs = Date.now() - 3_600_000;
    const messages = Array.from({ length: RECORD_COUNT }, (_, i) => ({
      partition: i % PARTITIONS,
      key: `key-${i}`,
      value: `value-${i}`,
      timestamp: String(baseTimeMs + i * 1000),
    }));
    await producer.send({ topic: name, messages });
    const seen = await consume(consumer, admin, name, baseTimeMs + 14_000);
    await consumer.disconnect();
    return { ...seen, ...(await administer(admin, name)) };
  } finally {
    await Promise.all(clients.map((client) => client.disconnect()));
  }
}

async function until(holds) {
  const deadlineMs = Date.now() + 60_000;
  while (!(await holds())) {
    if (Date.now() > deadlineMs) throw new Error(`timed out waiting for ${holds}`);
    await delay(50);
  }
}

async function consume(consumer, admin, name, seekTimeMs) {
  const lines = [];
  await consumer.subscribe({ topic: name, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) => {
      lines.push(`${partition} ${message.offset} ${message.key} ${message.value}`);
    },
  });
  await until(() => lines.length >= RECORD_COUNT);
  const consumed = lines.splice(0);

  // KafkaJS commits by itself, after each batch.
  let committed;
  await until(async () => {
    const [{ partitions }] = await admin.fetchOffsets({ groupId: name, topics: [name] });
    committed = partitions.sort((a, b) => a.partition - b.partition).map(({ offset }) => Number(offset));
    return committed.every((offset) => offset >= 0);
  });
  const members = (await admin.describeGroups([name])).groups[0].members.length;

  const positions = await admin.fetchTopicOffsetsByTimestamp(name, seekTimeMs);
  consumer.seek({ topic: name, ...positions.find(({ partition }) => partition === 0) });
  await until(() => lines.length > 0);
  return { consumed, committed, members, afterSeek: lines[0] };
}

async function administer(admin, name) {
  await admin.deleteTopicRecords({ topic: name, partitions: [{ partition: 0, offset: '4' }] });
  const startOffset = Number((await admin.fetchTopicOffsets(name)).find(({ partition }) => partition === 0).low);

  const configEntries = [{ name: 'retention.ms', value: '172800000' }];
  await admin.alterConfigs({ resources: [{ type: TOPIC_RESOURCE, name, configEntries }] });
  await admin.createPartitions({ topicPartitions: [{ topic: name, count: 4 }] });
  const partitionCount = async () => (await admin.fetchTopicMetadata({ topics: [name] })).topics[0].partitions.length;
  await until(async () => (await partitionCount()) !== PARTITIONS);
  const partitions = await partitionCount();
  const { resources } = await admin.describeConfigs({
    resources: [{ type: TOPIC_RESOURCE, name, configNames: ['retention.ms'] }],
  });

  await admin.deleteGroups([name]);
  await admin.deleteTopics({ topics: [name] });
  return { startOffset, partitions, retentionMs: resources[0].configEntries[0].configValue };
}
