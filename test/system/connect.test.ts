import { expect, onTestFinished, test } from 'vitest';
import { describeCluster, startCluster, waitFor } from '../support/cluster.ts';
import { startConnect } from '../support/connect.ts';
import { layoutFrom } from '../support/kafka-layout.ts';
import { describeTopic, fetchPartition } from '../support/kafka-requests.ts';
import { decodeBatches } from '../support/keyed-records.ts';
import { startPostgres } from '../support/postgres.ts';

const CHANGES = 'shop.public.orders';

/** The records of a topic's first partition, as JSON. */
async function recordsOf(cluster, name: string) {
  const wire = await cluster.wireToLeader({ name });
  const { topicId } = await describeTopic(wire, name);
  const all = [];
  for (let fetchOffset = 0; ;) {
    const fetched = await fetchPartition(wire, { name, topicId }, { fetchOffset });
    expect(fetched).toMatchObject({ error: 'NONE' });
    const { records, endOffset } = decodeBatches(fetched.records);
    if (endOffset === undefined) break;
    all.push(...records);
    fetchOffset = endOffset;
  }
  wire.close();
  return all.map(({ offset, key, value }) => ({ offset, key: JSON.parse(key), value: JSON.parse(value) }));
}

await describeCluster(
  'Kafka Connect',
  () =>
    test('runs Debezium through the loss of a broker, and resumes from its compacted offsets after a kill', async () => {
      const [cluster, postgres] = await Promise.all([
        startCluster({ etcdMembers: 1, tuning: { upkeepIntervalMs: 1000 } }),
        startPostgres().then((server) => (onTestFinished(server.close), server)),
      ]);
      const insert = (first, last) =>
        postgres.sql(`INSERT INTO orders SELECT n, 'new' FROM generate_series(${first}, ${last}) n`);
      await postgres.sql('CREATE TABLE orders (id int PRIMARY KEY, state text)');
      await insert(1, 100);
      const { worker, rest } = await startConnect(cluster.running.map(({ bootstrap }) => bootstrap).join(','), {
        'offset.flush.interval.ms': 200,
        'offset.storage.partitions': 1,
        'offset.storage.segment.ms': 100,
        'offset.storage.min.cleanable.dirty.ratio': 0,
        'session.timeout.ms': 6000,
        'heartbeat.interval.ms': 1000,
        'scheduled.rebalance.max.delay.ms': 0,
      });
      await rest('/connectors/orders/config', 'PUT', {
        'connector.class': 'io.debezium.connector.postgresql.PostgresConnector',
        'plugin.name': 'pgoutput',
        'database.hostname': '127.0.0.1',
        'database.port': postgres.port,
        'database.user': 'weir',
        'database.dbname': 'postgres',
        'topic.prefix': 'shop',
        'topic.creation.default.partitions': 1,
        'topic.creation.default.replication.factor': 3,
      });

      /** Waits until replaying the changes gives the table, and returns them. */
      const inStep = async () => {
        const table = await postgres.sql('SELECT id, state FROM orders ORDER BY id');
        return waitFor(async () => {
          const changes = await recordsOf(cluster, CHANGES);
          const rows = new Map(changes.map(({ key, value }) => [key.id, value?.after]));
          const replayed = [...rows.values()].filter(Boolean).sort((a, b) => a.id - b.id);
          expect(replayed.map(({ id, state }) => `${id}|${state}`)).toEqual(table);
          return changes;
        });
      };
      await inStep();

      const [leaderId] = (await layoutFrom(cluster.running[0])).leaders[CHANGES];
      await Promise.all([insert(101, 2000), cluster.destroy(leaderId)]);
      await postgres.sql("UPDATE orders SET state = 'paid' WHERE id % 10 = 0");
      const before = await inStep();
      await waitFor(async () => {
        const stored = await recordsOf(cluster, 'connect-offsets');
        expect(stored).toMatchObject([{ value: { lsn: before.at(-1).value.source.lsn } }]);
        expect(stored[0].offset).toBeGreaterThan(0);
      });

      await worker.kill();
      await postgres.sql('DELETE FROM orders WHERE id <= 50');
      await insert(2001, 2100);
      await worker.start();
      const changes = await inStep();
      const counts = {};
      for (const { value } of changes) counts[value?.op ?? 'tombstone'] = (counts[value?.op ?? 'tombstone'] ?? 0) + 1;
      // No second snapshot, and no change twice.
      expect(counts).toEqual({ r: 100, c: 2000, u: 200, d: 50, tombstone: 50 });
      await waitFor(async () =>
        expect((await rest('/connectors/orders/status')).tasks).toMatchObject([{ state: 'RUNNING' }]),
      );
    }),
  ['connect', 'postgres'],
);
