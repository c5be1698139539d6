/** Java's share consumers on three brokers, while brokers are killed with their disks. */
import { expect, test } from 'vitest';
import { describeCluster, IS_FULL, startCluster, waitFor, wireTo } from '../support/cluster.ts';
import { layoutFrom } from '../support/kafka-layout.ts';
import { produceValues, requestTopic } from '../support/kafka-requests.ts';
import { startKafkaTools } from '../support/kafka-tools.ts';
import { startJavaClient } from '../support/line-client.ts';
import { shareGroup } from '../support/share-member.ts';

const PARTITIONS = 6;
const KILLS = IS_FULL ? 6 : 1;

await describeCluster(
  'a share group in a cluster',
  () => {
    test('finishes every job, and never delivers one again once its acknowledgement is confirmed', async ({
      onTestFinished,
    }) => {
      const cluster = await startCluster({ etcdMembers: 1 });
      const wire = await wireTo(cluster.running[0]);
      const topic = await requestTopic(wire, { numPartitions: PARTITIONS });
      const group = await shareGroup(wire, {
        'share.record.lock.duration.ms': 3000,
        'share.delivery.count.limit': 100,
      });
      await cluster.spread(topic.name);
      const bootstrap = cluster.running.map((weir) => weir.bootstrap).join();
      const modes = 'batch_optimized,batch_optimized,record_limit';
      const workers = await startJavaClient('ShareWorkers', [bootstrap, group, topic.name, modes]);

      const jobs = [];
      async function publish(count) {
        for (let partition = 0; partition < PARTITIONS; partition++) {
          const values = Array.from(
            { length: count },
            (_, at) => `${at % 10 === 0 ? 'flaky' : 'job'}-${jobs.length + at}`,
          );
          await waitFor(async () => {
            const { leaders } = await layoutFrom(cluster.running[0]);
            await produceValues(await wireTo(cluster.brokers.get(leaders[topic.name][partition])), topic, values, {
              partition,
            });
          });
          jobs.push(...values);
        }
      }
      const coordinatorId = async () =>
        (await (await wireTo(cluster.running[0])).call('FindCoordinator', { coordinatorKeys: [group] })).coordinators[0]
          .nodeId;

      await publish(10);
      for (let round = 0; round < KILLS; round++) {
        await waitFor(() => expect(workers.told('acked').length).toBeGreaterThan(jobs.length / 2));
        const victim = 1 + (((await coordinatorId()) - 1 + (round % 2)) % 3);
        await publish(1500);
        await cluster.destroy(victim);
        await cluster.whole();
        await publish(100);
        if (round + 1 === KILLS) break;
        await cluster.brokers.get(victim).start();
        await cluster.spread(topic.name);
      }

      const tools = await startKafkaTools(cluster.running[0].bootstrap);
      onTestFinished(tools.close);
      await waitFor(() =>
        expect(new Set(workers.told('got').map((line) => line.split(' ')[0])).size).toBe(jobs.length),
      );
      await waitFor(async () => {
        const rows = (await tools.run('share-groups', ['--describe', '--group', group])).matchAll(/(\d+) +(\d+) *$/gm);
        const finished = [jobs.length / PARTITIONS, 0];
        expect(Array.from(rows, (row) => row.slice(1).map(Number))).toEqual(Array(PARTITIONS).fill(finished));
      });
      await workers.stop();

      const [acked, deliveries] = [new Set(), new Set()];
      const repeats = workers.lines.filter((line) => {
        const [event, job] = line.split(' ');
        if (event === 'acked') return void acked.add(job);
        return acked.has(job) || deliveries.size === deliveries.add(line).size;
      });
      expect(repeats).toEqual([]);
    });
  },
  ['java-clients'],
);
