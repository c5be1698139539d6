/** Apache Kafka's command-line tools, as an operator would type them. */
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { startTarget, uniqueName } from '../support/kafka-target.ts';
import { startKafkaTools } from '../support/kafka-tools.ts';
import { createTopic, eventually, produceValues } from '../support/kafka-requests.ts';
import { committedValues, TransactionalProducer } from '../support/kafka-transactions.ts';
import { connectKafka } from '../support/kafka-wire.ts';
import { describeWith } from '../support/programs-suite.ts';

await describeWith(['java-clients'], "Apache Kafka's tools", () => {
  let broker, tools, wire;
  beforeAll(async () => {
    broker = await startTarget();
    tools = await startKafkaTools(broker.bootstrap);
    wire = await connectKafka(broker.bootstrap);
  });
  afterAll(async () => {
    wire?.close();
    tools?.close();
    await broker?.close();
  });

  /** Runs `kafka-<line>`. No argument holds a space. */
  function kafka(line: string, stdin?: string) {
    const [tool, ...args] = line.split(' ');
    return tools.run(tool, args, stdin);
  }

  const baseTimeMs = Math.floor(Date.now() / 1000 - 3600) * 1000;

  /** One partition with the values a to d, a minute apart. */
  async function topicWithRecords() {
    const topic = await createTopic(wire);
    const timestamps = [0, 1, 2, 3].map((minutes) => baseTimeMs + minutes * 60_000);
    await produceValues(wire, topic, ['a', 'b', 'c', 'd'], { timestamps });
    return topic.name;
  }

  test('kafka-topics creates, describes, grows, lists and deletes', async () => {
    const topic = uniqueName();
    const description = () => kafka(`topics --describe --topic ${topic}`);
    await kafka(`topics --create --topic ${topic} --partitions 2 --config retention.ms=86400000`);
    await eventually(description).toMatch(
      /PartitionCount: 2\s+ReplicationFactor: 1\s+Configs: .*retention\.ms=86400000/,
    );
    expect(await description()).toMatch(/Partition: 1\s+Leader: 1\s+Replicas: 1\s+Isr: 1/);
    await expect(kafka(`topics --create --topic ${topic}`)).rejects.toThrow('TopicExistsException');

    await kafka(`topics --alter --topic ${topic} --partitions 5`);
    await eventually(description).toContain('PartitionCount: 5');
    expect(await kafka('topics --list')).toContain(topic);
    await kafka(`topics --delete --topic ${topic}`);
    await eventually(() => kafka('topics --list')).not.toContain(topic);
  });

  test("kafka-configs sets, shows and removes a topic's configs", async () => {
    const { name } = await createTopic(wire);
    const configs = (rest) => kafka(`configs --entity-type topics --entity-name ${name} ${rest}`);
    await configs('--alter --add-config retention.ms=3600000,max.message.bytes=2048');
    await eventually(() => configs('--describe')).toMatch(/retention\.ms=3600000 .*DYNAMIC_TOPIC_CONFIG/);
    await configs('--alter --delete-config retention.ms');
    await eventually(() => configs('--describe')).not.toContain('retention.ms');
    expect(await configs('--describe')).toContain('max.message.bytes=2048');
    expect(await configs('--describe --all')).toContain('retention.ms=604800000');
    await expect(configs('--alter --add-config retention.ms=soon')).rejects.toThrow('retention.ms');
  });

  test("kafka-configs shows a broker's configs", async () => {
    expect(await kafka('configs --entity-type brokers --entity-name 1 --describe --all')).toContain('num.partitions=1');
  });

  test('the console producer creates its topic, and the console consumer resumes where its group stopped', async () => {
    const topic = uniqueName();
    const consume = (count) =>
      kafka(
        `console-consumer --topic ${topic} --group ${topic} --from-beginning --max-messages ${count} --timeout-ms 60000`,
      );
    await kafka(`console-producer --topic ${topic}`, 'one\ntwo\nthree\n');
    expect(await consume(2)).toMatch(/^one\ntwo\n$/m);
    expect(await consume(1)).toMatch(/^three\n$/m);
  });

  test('kafka-consumer-groups resets by time, shows lag, lists and deletes', async () => {
    const [topic, group] = [await topicWithRecords(), uniqueName()];
    const groups = (rest) => kafka(`consumer-groups --group ${group} ${rest}`);
    const datetime = new Date(baseTimeMs + 30_000).toISOString();
    await groups(`--topic ${topic} --reset-offsets --to-datetime ${datetime} --execute`);
    expect(await groups('--describe')).toMatch(new RegExp(`${topic}\\s+0\\s+1\\s+4\\s+3\\s`));
    expect(await kafka(`console-consumer --topic ${topic} --group ${group} --max-messages 1`)).toMatch(/^b\n$/m);

    expect(await groups('--describe --state')).toContain('Empty');
    expect(await kafka('consumer-groups --list')).toContain(group);
    expect(await kafka('groups --list')).toMatch(new RegExp(`${group}\\s+Classic\\s+consumer`));
    expect(await groups(`--topic ${topic} --delete-offsets`)).toContain('Successful');
    expect(await groups('--delete')).toContain('was successful');
    expect(await kafka('consumer-groups --list')).not.toContain(group);
  });

  test('kafka-get-offsets finds the ends and a time, and kafka-delete-records moves the start', async () => {
    const topic = await topicWithRecords();
    const offsetAt = async (time) => (await kafka(`get-offsets --topic ${topic} --time ${time}`)).trim();
    expect(await offsetAt('latest')).toBe(`${topic}:0:4`);
    expect(await offsetAt('max-timestamp')).toBe(`${topic}:0:3`);
    expect(await offsetAt(baseTimeMs + 90_000)).toBe(`${topic}:0:2`);

    const folder = await mkdtemp(join(tmpdir(), 'weir-tools-'));
    onTestFinished(() => rm(folder, { recursive: true }));
    const file = join(folder, 'offsets.json');
    await writeFile(file, JSON.stringify({ version: 1, partitions: [{ topic, partition: 0, offset: 3 }] }));
    expect(await tools.run('delete-records', ['--offset-json-file', file])).toContain('low_watermark: 3');
    expect(await offsetAt('earliest')).toBe(`${topic}:0:3`);
  });

  test("kafka-log-dirs gives a partition's size", async () => {
    const topic = await topicWithRecords();
    const output = await kafka(`log-dirs --describe --topic-list ${topic}`);
    const { brokers } = JSON.parse(output.slice(output.indexOf('{')));
    expect(brokers[0].logDirs[0].partitions).toEqual([
      { partition: `${topic}-0`, size: expect.toSatisfy((size) => size > 61), offsetLag: 0, isFuture: false },
    ]);
  });

  test('kafka-transactions shows an open transaction, aborts it in one partition, and ends it in all', async () => {
    const [topic, producer] = [
      await createTopic(wire, { partitions: 2 }),
      await new TransactionalProducer(wire).start(),
    ];
    const { transactionalId, producerId } = producer;
    for (const partition of [0, 1]) {
      await producer.send(topic, ['open'], { partition, timestamps: [Date.now() - 3_600_000] });
      await produceValues(wire, topic, ['behind'], { partition });
    }
    const place = `--topic ${topic.name} --partition 0`;
    expect(await kafka('transactions list')).toMatch(new RegExp(`${transactionalId}\\s+1\\s+${producerId}\\s+Ongoing`));
    expect(await kafka(`transactions describe --transactional-id ${transactionalId}`)).toContain(`${topic.name}-1`);
    expect(await kafka(`transactions describe-producers ${place}`)).toMatch(
      new RegExp(`^${producerId}\\s+0\\s+-1\\s+0\\s+\\d+\\s+0\\s*$`, 'm'),
    );
    // It is old enough to be a suspect, but its coordinator knows it.
    expect(await kafka('transactions find-hanging --broker-id 1')).not.toContain(topic.name);

    await kafka(`transactions abort ${place} --start-offset 0`);
    expect([await committedValues(wire, topic), await committedValues(wire, topic, { partition: 1 })]).toEqual([
      ['behind'],
      [],
    ]);
    await kafka(`transactions forceTerminateTransaction --transactionalId ${transactionalId}`);
    await eventually(() => committedValues(wire, topic, { partition: 1 })).toEqual(['behind']);
  });

  test('kafka-cluster and kafka-broker-api-versions describe the broker', async () => {
    const { clusterId } = await wire.call('Metadata', { topics: [] });
    expect(await kafka('cluster cluster-id')).toContain(`Cluster ID: ${clusterId}`);
    expect(await kafka('cluster list-endpoints')).toContain(broker.bootstrap.split(':')[1]);
    const versions = await kafka('broker-api-versions');
    expect(versions).toContain(`${broker.bootstrap} (id: 1`);
    expect(versions).toMatch(/Produce\(0\): 0 to \d+ \[usable: \d+\]/);
  });
});
