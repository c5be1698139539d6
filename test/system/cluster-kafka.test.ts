/** What Kafka's clients and tools are told by a cluster, and can ask of it. */
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { describeCluster, sharedCluster, waitFor, wireTo } from '../support/cluster.ts';
import { layoutFrom, reassign } from '../support/kafka-layout.ts';
import { commit, fetchOffset } from '../support/kafka-groups.ts';
import {
  batchOf,
  fetchRequest,
  fetchValues,
  produceRequest,
  produceValues,
  requestTopic,
} from '../support/kafka-requests.ts';
import { startKafkaTools } from '../support/kafka-tools.ts';
import { scratchFolder } from '../support/system.ts';

await describeCluster(
  "a cluster, over Kafka's protocol",
  () => {
    const shared = sharedCluster({
      brokers: 2,
      etcdMembers: 1,
      // A frozen owner keeps its lease, so a move away from it stays pending.
      tuning: { balanceIntervalMs: 3_600_000, leaseMs: 300_000 },
    });

    test('serves new topics and groups through any broker at once, moves partitions, and names new leaders', async () => {
      const cluster = shared();
      const wires = { 1: await wireTo(cluster.brokers.get(1)), 2: await wireTo(cluster.brokers.get(2)) };
      for (const groupId of ['a', 'b', 'c', 'd']) {
        const { name, topicId } = await requestTopic(wires[1], { numPartitions: 2 });
        const leaders = (await layoutFrom(cluster.brokers.get(2))).leaders[name];
        expect(leaders.toSorted()).toEqual([1, 2]);
        await produceValues(wires[2], { name, topicId }, ['a'], { partition: leaders.indexOf(2) });
        const { coordinators } = await wires[1].call('FindCoordinator', { coordinatorKeys: [groupId] });
        const coordinator = wires[coordinators[0].nodeId];
        expect(await commit(coordinator, groupId, { name, topicId }, { committedOffset: 1 })).toBe('NONE');
        expect(await fetchOffset(coordinator, groupId, { name, topicId })).toMatchObject({ committedOffset: 1 });
      }

      const { topic } = await cluster.pinnedTopic(1);
      const moving = async () => (await wires[1].call('ListPartitionReassignments', { topics: null })).topics;
      await produceValues(wires[1], topic, ['kept']);
      for (const [replicas, error, fields] of [
        [[9], 'INVALID_REPLICA_ASSIGNMENT'],
        [[], 'INVALID_REPLICA_ASSIGNMENT'],
        [[2, 2], 'INVALID_REPLICA_ASSIGNMENT'],
        [[2, 1], 'INVALID_REPLICATION_FACTOR', { allowReplicationFactorChange: false }],
        [null, 'NO_REASSIGNMENT_IN_PROGRESS'],
      ]) {
        expect(await reassign(wires[2], topic.name, [replicas], fields)).toEqual([error]);
      }
      expect(await reassign(wires[2], topic.name, [[2, 1], [2]])).toEqual(['NONE', 'UNKNOWN_TOPIC_OR_PARTITION']);
      await waitFor(async () => expect(await fetchValues(wires[2], topic)).toEqual(['kept']));
      await waitFor(async () => expect(await moving()).toEqual([]));

      // KIP-951
      const described = await wires[2].call('Metadata', { topics: [{ name: topic.name }] });
      const { leaderEpoch } = described.topics[0].partitions[0];
      const redirected = { error: 'NOT_LEADER_OR_FOLLOWER', currentLeader: { leaderId: 2, leaderEpoch } };
      const nodeEndpoints = [
        { nodeId: 2, host: '127.0.0.1', port: cluster.brokers.get(2).ports.kafka, rack: 'zone-2' },
      ];
      expect(await wires[1].call('Produce', produceRequest(topic, batchOf(['astray'])))).toMatchObject({
        responses: [{ partitionResponses: [redirected] }],
        nodeEndpoints,
      });
      expect(await wires[1].call('Fetch', fetchRequest(topic, [{}]))).toMatchObject({
        responses: [{ partitions: [redirected] }],
        nodeEndpoints,
      });

      const topicPartitions = [{ topic: topic.name, partitions: [0, 1] }];
      expect(await wires[1].call('ElectLeaders', { topicPartitions })).toMatchObject({
        replicaElectionResults: [
          { partitionResult: [{ error: 'ELECTION_NOT_NEEDED' }, { error: 'UNKNOWN_TOPIC_OR_PARTITION' }] },
        ],
      });
    });

    test('lists a move until it is done or cancelled, and serves kafka-reassign-partitions', async () => {
      const cluster = shared();
      const { topic } = await cluster.pinnedTopic(2);
      const [asked, owner] = cluster.running;
      const wire = await wireTo(asked);
      const moving = async () => (await wire.call('ListPartitionReassignments', { topics: null })).topics;
      process.kill(owner.pid, 'SIGSTOP');
      expect(await reassign(wire, topic.name, [[1]])).toEqual(['NONE']);
      const partitions = [{ partitionIndex: 0, replicas: [1, 2], addingReplicas: [1], removingReplicas: [2] }];
      expect(await moving()).toEqual([{ name: topic.name, partitions }]);
      expect(await reassign(wire, topic.name, [null])).toEqual(['NONE']);
      expect(await moving()).toEqual([]);
      process.kill(owner.pid, 'SIGCONT');

      const tools = await startKafkaTools(asked.bootstrap);
      onTestFinished(() => tools.close());
      const plan = join(await scratchFolder(), 'plan.json');
      const wanted = [{ topic: topic.name, partition: 0, replicas: [1] }];
      await writeFile(plan, JSON.stringify({ version: 1, partitions: wanted }));
      const tool = (action) => tools.run('reassign-partitions', ['--reassignment-json-file', plan, action]);
      expect((await layoutFrom(asked)).leaders[topic.name]).toEqual([2]);
      expect(await tool('--execute')).toContain(`Successfully started partition reassignment for ${topic.name}-0`);
      await waitFor(async () => expect((await layoutFrom(asked)).leaders[topic.name]).toEqual([1]));
      expect(await tool('--verify')).toContain(`Reassignment of partition ${topic.name}-0 is completed`);
    });
  },
  ['java-clients'],
);
