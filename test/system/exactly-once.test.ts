/** Stock clients process each record once, while they and the brokers are killed, the brokers with their disks. */
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { describeCluster, KILLS, startCluster, waitFor } from '../support/cluster.ts';
import { FollowedTopic, Supervised } from '../support/exactly-once.ts';
import { javaCommand } from '../support/kafka-tools.ts';
import { CLIENTS_DIR, program } from '../support/programs.ts';

/** Each gives a command line from the brokers and two topics. */
const COPIERS = {
  Java: async () => {
    const { command, args } = await javaCommand('Copier');
    return (...rest) => [command, ...args, ...rest];
  },
  librdkafka: async () => {
    const python = await program('confluent-kafka');
    return (...rest) => [python, join(CLIENTS_DIR, 'python', 'copier.py'), ...rest];
  },
  KafkaJS:
    () =>
    (...rest) => [process.execPath, join(CLIENTS_DIR, 'kafkajs-copier.js'), ...rest],
  'franz-go': async () => {
    const binary = await program('go-clients');
    return (brokers, from, to) => [binary, 'copier', brokers, `${from},${to}`];
  },
};

const bootstrapOf = (cluster) => cluster.running.map(({ bootstrap }) => bootstrap).join(',');

/** Waits until the last of `topics` has as many records as had been sent at the call. A failure shows where they stop. */
async function caughtUp(topics, sent, programs) {
  const [output, count] = [topics.at(-1), Math.max(1, sent.flat().length)];
  try {
    await waitFor(async () => {
      await output.catchUp();
      expect(output.records.flat().length).toBeGreaterThanOrEqual(count);
    });
  } catch (error) {
    for (const topic of topics) console.error(await topic.describe());
    for (const { errors } of programs) console.error(errors);
    throw error;
  }
}

async function replaceBroker(cluster, round: number, meanwhile: () => void) {
  const nodeId = 1 + (round % 3);
  await cluster.destroy(nodeId);
  meanwhile();
  // Two replacements in three start at once, and wait for the end of the dead broker's lease.
  if (round % 3 === 0) await cluster.whole();
  await cluster.brokers.get(nodeId).start();
  await cluster.whole();
}

async function expectNothingOpen(cluster, topics) {
  for (const topic of topics) await waitFor(async () => expect(await topic.catchUp()).toBe(true));
  for (const weir of cluster.running) expect(weir.output()).not.toMatch(/^weir: |"level":(50|"error")/m);
}

/** Four clients, which abort at random, each copy the topic of the one before. */
async function startChain(cluster) {
  const topics = [await FollowedTopic.create(cluster, 'input')];
  const copiers = [];
  for (const [client, prepare] of Object.entries(COPIERS)) {
    const [from, to] = [topics.at(-1), await FollowedTopic.create(cluster, `by-${client}`)];
    const commandLine = await prepare();
    topics.push(to);
    copiers.push(new Supervised(() => commandLine(bootstrapOf(cluster), from.name, to.name)));
  }
  const feed = await topics[0].feed(String);
  return {
    caughtUp: () => caughtUp(topics, feed.sent, copiers),
    harm: (round: number) => copiers.forEach((copier, index) => index % 2 === round % 2 && copier.kill()),
    async verify() {
      await waitFor(() => expect(copiers.map((copier) => copier.count('abort'))).not.toContain(0));
      const sent = await feed.stop();
      await caughtUp(topics, sent, copiers);
      await expectNothingOpen(cluster, topics);
      for (const topic of topics) expect(topic.values, topic.name).toEqual(sent);
    },
  };
}

/** Kafka Streams counts words through a repartition, and restores its store from the changelog. */
async function startCounter(cluster) {
  const [words, counts] = [await FollowedTopic.create(cluster, 'words'), await FollowedTopic.create(cluster, 'counts')];
  const folder = await mkdtemp(join(tmpdir(), 'weir-streams-'));
  onTestFinished(() => rm(folder, { recursive: true, maxRetries: 5 }));
  const { command, args } = await javaCommand('WordCounter', 'kafka-streams');
  // Each process gets an empty folder, and with it a new transactional id: its predecessor's transaction times out.
  let launches = 0;
  const counter = new Supervised(() => [
    command,
    `-Djava.io.tmpdir=${folder}`,
    ...args,
    bootstrapOf(cluster),
    'words',
    'counts',
    join(folder, `${launches++}`),
  ]);
  const feed = await words.feed((index) => `word-${(index * index) % 23}`);
  return {
    caughtUp: () => caughtUp([counts], feed.sent, [counter]),
    harm: (round: number) => round % 3 === 1 && counter.kill(),
    async verify() {
      const sent = await feed.stop();
      await caughtUp([counts], sent, [counter]);
      await expectNothingOpen(cluster, [counts]);
      const expected = {};
      for (const word of sent.flat()) (expected[word] ??= []).push(expected[word].length + 1);
      const emitted = {};
      for (const { key, value } of counts.records.flat()) (emitted[key] ??= []).push(Number(value));
      expect(emitted).toEqual(expected);
      expect(counter.count('restored')).toBeGreaterThan(0);
    },
  };
}

await describeCluster(
  'exactly once',
  () =>
    test('a chain of four clients copies every record once and in order, and Kafka Streams counts exactly', async () => {
      const cluster = await startCluster({ etcdMembers: 1 });
      const applications = [await startChain(cluster), await startCounter(cluster)];
      for (let round = 0; round < KILLS; round++) {
        await Promise.all(applications.map((each) => each.caughtUp()));
        await replaceBroker(cluster, round, () => applications.forEach((each) => each.harm(round)));
      }
      await Promise.all(applications.map((each) => each.verify()));
    }),
  ['java-clients', 'confluent-kafka', 'kafka-streams'],
);
