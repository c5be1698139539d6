/** Moves live topics from Apache Kafka to Weir and back, killing the copier and a broker on the way. */
import { join } from 'node:path';
import type { Kafka as Client } from 'kafkajs';
import { QUICK_JVM, startKafkaFrom } from '#cli/programs/kafka';
import { kafkaClasspath } from '#cli/programs/kafka-jars';
import { type Launched, processLauncher } from '#cli/programs/launcher';
import { counted } from '#cli/remote/output';
import type { CutOver } from '#migrate/cutover';
import type { RolledBack } from '#migrate/rollback';
import { sum } from '#migrate/sides';
import type { Verdict } from '#migrate/verify';
import { messageOf } from '#runtime/errors';
import { CannotRun, type Drill } from '../drill.ts';
import type { LocalCluster } from '../local-cluster.ts';
import {
  COMPACTED,
  Ledger,
  PARTITIONS,
  type Producers,
  TOPICS,
  TRIMMED,
  clientOf,
  startConsumer,
  startProducers,
} from './applications.ts';
import { PRODUCER } from '../load/kafka.ts';
import { BULK, compareRates } from './rate.ts';

export const KAFKA_PROPERTIES = {
  'group.initial.rebalance.delay.ms': 0,
  'offsets.topic.num.partitions': 1,
  'transaction.state.log.num.partitions': 1,
  'log.cleaner.backoff.ms': 200,
  'log.cleaner.dedupe.buffer.size': 8_000_000,
};
const COMPACTION = { 'cleanup.policy': 'compact', 'segment.ms': '100', 'min.cleanable.dirty.ratio': '0.01' };
const TRIMMED_RECORDS = 7;

class Rehearsal {
  private readonly ledger = new Ledger();
  private readonly onKafka: Client;
  private readonly onWeir: Client;

  constructor(
    private readonly drill: Drill,
    private readonly source: string,
    private readonly cluster: LocalCluster,
  ) {
    this.onKafka = clientOf([source]);
    this.onWeir = clientOf(cluster.bootstrap);
  }

  readonly migrate = (...args: string[]): Promise<string> =>
    this.cluster.weir('migrate', ...args, '--source', this.source);

  async prepare(): Promise<void> {
    const admin = this.onKafka.admin();
    const producer = this.onKafka.producer(PRODUCER);
    try {
      const configEntries = Object.entries(COMPACTION).map(([name, value]) => ({ name, value }));
      const topics = [...TOPICS, BULK].map((topic) => ({
        ...{ topic, numPartitions: PARTITIONS },
        configEntries: topic === COMPACTED ? configEntries : [],
      }));
      await admin.createTopics({ topics, waitForLeaders: false });
      await this.drill.until('the topics to be served', () =>
        Promise.all(topics.map(({ topic }) => admin.fetchTopicOffsets(topic))),
      );
      await producer.connect();
      // The log then starts in the middle of a batch.
      const messages = this.ledger.batchFor(TRIMMED).map((message) => ({ ...message, partition: 0 }));
      await producer.send({ topic: TRIMMED, messages });
      this.ledger.acknowledge(TRIMMED, messages.slice(TRIMMED_RECORDS));
      await admin.deleteTopicRecords({
        topic: TRIMMED,
        partitions: [{ partition: 0, offset: String(TRIMMED_RECORDS) }],
      });
    } finally {
      await Promise.all([admin.disconnect(), producer.disconnect()]);
    }
  }

  async moveIn(): Promise<void> {
    const { drill, cluster, ledger } = this;
    const { report } = drill;
    report.step('Starting producers and a consumer group on Kafka');
    const producers = this.produce(this.onKafka);
    const stopConsumer = await this.consume(this.onKafka);
    await this.moreRounds(producers);
    let copier = await this.startCopier();
    for (let kill = 0; kill < (drill.quick ? 1 : 5); kill++) {
      await this.moreCopied();
      report.fault('kill -9 of the copier');
      await copier.signal('SIGKILL');
      await copier.exited;
      copier = await this.startCopier();
      await this.moreCopied();
      const { server } = cluster.all[kill % cluster.all.length]!;
      const end = report.fault('kill -9 of a Weir broker');
      await server.kill();
      await server.start();
      end();
      report.step('The broker is back');
    }
    await this.moreCopied();
    report.step('Trying to write to the copy, and to cut over too early');
    await this.checkClosed('Weir refuses other writers during the copy');
    await this.checkRefused('A cutover is refused while the source grows', /still growing/, '3s');
    await producers.stop();
    await this.migrate('start', ...TOPICS, '--once');
    await this.checkRefused('A cutover is refused while the group has members', /still has 1 member on Kafka/, '1ms');
    await stopConsumer();
    report.step('Verifying');
    await this.leaveBacklog(this.onKafka);
    await drill.until(
      'the lag to end',
      async () => (await this.endsOf(this.onWeir)) === (await this.endsOf(this.onKafka)),
    );
    const verdicts = JSON.parse(await this.migrate('verify', ...TOPICS, '--json')) as Verdict[];
    const equal = counted(sum(verdicts.map(({ equalRecords }) => equalRecords)), 'record');
    const pending = sum(verdicts.map(({ pendingOffsets }) => pendingOffsets));
    report.check('Both sides hold the same records at the same offsets', pending === 0, `${equal} compared`);
    const quiet = drill.quick ? ['--quiet', '100ms'] : [];
    const cutOver = JSON.parse(await this.migrate('cutover', ...TOPICS, ...quiet, '--json')) as CutOver[];
    report.event(`Cut over, with ${counted(ledger.missing().length, 'record')} still to process`);
    report.figure('pauseMs', 'The cutover took', Math.max(...cutOver.map(({ pauseMs }) => pauseMs)), 'ms');
    await copier.exited;
  }

  async moveOut(): Promise<void> {
    const { report } = this.drill;
    report.step('Starting the same producers and group on Weir');
    await this.work(this.onWeir, 'On Weir');
    await this.leaveBacklog(this.onWeir);
    const returned = JSON.parse(await this.migrate('rollback', ...TOPICS, '--json')) as RolledBack[];
    report.event(`Rolled back, with ${counted(this.ledger.missing().length, 'record')} still to process`);
    report.figure('returnedRecords', 'Records copied back', sum(returned.map(({ records }) => records)));
    await this.checkClosed('Weir refuses writers after the rollback');
    await this.work(this.onKafka, 'Back on Kafka');
  }

  judge(): void {
    const { report } = this.drill;
    const { processed, repeated, misplaced, aborted, abortedWrites } = this.ledger;
    report.figure('records', 'Records processed', processed.size);
    report.checkNone('No record is processed twice', repeated, `${counted(processed.size, 'record')}, each once`);
    report.checkNone('Records stay in order', misplaced, `in each of ${TOPICS.length * PARTITIONS} partitions`);
    report.checkNone('Aborted records stay invisible', aborted, `none of ${abortedWrites} was seen`);
  }

  private produce(client: Client): Producers {
    const producers = startProducers(client, this.ledger);
    this.drill.defer(() => producers.stop());
    return producers;
  }

  private async consume(client: Client): Promise<() => Promise<void>> {
    const stop = await startConsumer(client, this.ledger);
    this.drill.defer(stop);
    return stop;
  }

  private async moreRounds(producers: Producers, count = this.drill.quick ? 4 : 100): Promise<void> {
    const wanted = producers.rounds + count;
    await this.drill.until('the producers to write', () => producers.rounds >= wanted);
  }

  /** So that the group's position lies inside the log when it moves. */
  private async leaveBacklog(client: Client): Promise<void> {
    const producers = this.produce(client);
    await this.moreRounds(producers, 3);
    await producers.stop();
  }

  private async work(client: Client, where: string): Promise<void> {
    const { drill, ledger } = this;
    const producers = this.produce(client);
    const stopConsumer = await this.consume(client);
    await this.moreRounds(producers);
    await producers.stop();
    await drill
      .until('the group to catch up', () => ledger.missing().length === 0)
      .catch(() => drill.signal.throwIfAborted());
    await stopConsumer();
    drill.report.checkNone(
      `${where}, no record is lost`,
      ledger.missing(),
      `${counted(ledger.processed.size, 'record')} so far`,
    );
  }

  private startCopier(): Promise<Launched> {
    const { drill, cluster, source } = this;
    const args = [
      drill.programs.weir,
      'migrate',
      'start',
      ...TOPICS,
      '--source',
      source,
      '--server',
      cluster.servers[0]!,
    ];
    const launch = { args, env: cluster.env, ports: [], dataDir: drill.scratch, onOutput: () => undefined };
    const copier = processLauncher(process.execPath).launch(launch);
    drill.defer(async () => (await copier).signal('SIGKILL'));
    return copier;
  }

  private async endsOf(client: Client): Promise<number> {
    const admin = client.admin();
    try {
      const known = await admin.listTopics();
      const ends = await Promise.all(
        TOPICS.filter((topic) => known.includes(topic)).map((topic) => admin.fetchTopicOffsets(topic)),
      );
      return sum(ends.flat().map(({ high }) => Number(high)));
    } finally {
      await admin.disconnect();
    }
  }

  private async moreCopied(): Promise<void> {
    const wanted = await this.endsOf(this.onKafka);
    await this.drill.until('the copy to go on', async () => (await this.endsOf(this.onWeir)) > wanted);
  }

  private async checkClosed(name: string): Promise<void> {
    const weir = this.drill.connect(this.cluster);
    const outcome = await weir.publish(TRIMMED, { value: 'intruder' }).then(() => 'the write was taken', messageOf);
    this.drill.report.check(name, outcome.includes('takes no writes'), outcome);
  }

  private async checkRefused(name: string, reason: RegExp, quiet: string): Promise<void> {
    const outcome = await this.migrate('cutover', ...TOPICS, '--quiet', quiet).catch(messageOf);
    this.drill.report.check(name, reason.test(outcome), outcome.replace(/^.* failed: /, ''));
  }
}

export async function run(drill: Drill): Promise<void> {
  const classpath: string =
    drill.programs.kafka?.classpath ??
    (await kafkaClasspath().catch((error: unknown) => Promise.reject(new CannotRun(messageOf(error)))));
  let bootstrap: string = drill.programs.kafka?.bootstrap ?? '';
  if (!drill.programs.kafka) {
    drill.report.step('Starting Apache Kafka');
    const options = {
      properties: KAFKA_PROPERTIES,
      dataDir: join(drill.scratch, 'kafka'),
      jvmFlags: drill.quick ? QUICK_JVM : undefined,
    };
    const kafka = await startKafkaFrom({ launcher: processLauncher('/bin/sh'), classpath }, options);
    drill.defer(() => kafka.kill());
    ({ bootstrap } = kafka);
  }
  drill.report.describe('Source', 'one broker of Apache Kafka, on this machine');
  drill.report.describe(
    'Load',
    'KafkaJS: a topic for each codec, a compacted one, a transactional one, and one group on all',
  );
  const cluster = await drill.whole(await drill.startCluster({ brokers: drill.quick ? 2 : 3 }));
  const rehearsal = new Rehearsal(drill, bootstrap, cluster);
  await rehearsal.prepare();
  await rehearsal.moveIn();
  await rehearsal.moveOut();
  rehearsal.judge();
  await drill.whole(cluster);
  await compareRates(drill, { classpath, bootstrap, migrate: rehearsal.migrate });
}
