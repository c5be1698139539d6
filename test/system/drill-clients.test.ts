/** The drills' KafkaJS clients blame the broker only for its own faults. */
import { expect, onTestFinished, test } from 'vitest';
import {
  clientOf,
  Ledger,
  PARTITIONS,
  startConsumer,
  startProducers,
  TOPICS,
} from '../../drills/migration/applications.ts';
import { PRODUCER } from '../../drills/load/kafka.ts';
import { describeCluster, startCluster, waitFor, wireTo } from '../support/cluster.ts';
import { layoutFrom, reassign } from '../support/kafka-layout.ts';

const MOVES = 16;

await describeCluster("the migration drill's applications", () => {
  test('lose and repeat nothing while partitions move, yet see a record that is stored twice', async () => {
    const cluster = await startCluster({ brokers: 2, etcdMembers: 1 });
    const kafka = clientOf(cluster.running.map(({ bootstrap }) => bootstrap));
    const [admin, producer, ledger] = [kafka.admin(), kafka.producer(PRODUCER), new Ledger()];
    onTestFinished(() => Promise.all([admin.disconnect(), producer.disconnect()]));
    await admin.createTopics({ topics: TOPICS.map((topic) => ({ topic, numPartitions: PARTITIONS })) });
    onTestFinished(await startConsumer(kafka, ledger));
    const producers = startProducers(kafka, ledger);
    onTestFinished(() => producers.stop());
    await cluster.whole();
    const wire = await wireTo(cluster.running[0]);
    const leaderOf = async (topic) => (await layoutFrom(cluster.running[0])).leaders[topic][0];
    for (let move = 0; move < MOVES; move++) {
      const topic = TOPICS[move % TOPICS.length];
      const to = 3 - (await leaderOf(topic));
      expect(await reassign(wire, topic, [[to]])).toEqual(['NONE']);
      await waitFor(async () => expect(await leaderOf(topic)).toBe(to));
      const { rounds } = producers;
      await waitFor(() => expect(producers.rounds).toBeGreaterThan(rounds + 2));
    }
    await producers.stop();
    await waitFor(() => expect(ledger.missing()).toEqual([]));
    expect(ledger).toMatchObject({ repeated: [], misplaced: [], aborted: [] });

    const [value] = ledger.acknowledged;
    await producer.connect();
    await producer.send({ topic: TOPICS[0], messages: [{ value }] });
    await waitFor(() => expect(ledger.repeated).toEqual([value]));
  });
});
