/** ListPartitionReassignments, which `kafka-topics --describe` also sends. A planned move shows as one replica for another. */
import {
  type OngoingPartitionReassignment,
  listPartitionReassignmentsApi,
} from '#protocol/generated/list-partition-reassignments';
import { defineHandler } from '../handler.ts';
import { NO_ERROR } from '../topic-answers.ts';

export const listPartitionReassignments = defineHandler({
  api: listPartitionReassignmentsApi,
  versions: [0, 0],
  handle({ topics }, { broker, principal }) {
    const asked = topics && new Map(topics.map(({ name, partitionIndexes }) => [name, new Set(partitionIndexes)]));
    const moving = new Map<string, OngoingPartitionReassignment[]>();
    for (const { topic, partition, fromNodeId, toNodeId } of broker.cluster.pendingMoves(principal)) {
      if (asked && !asked.get(topic)?.has(partition)) continue;
      const removingReplicas = fromNodeId === null ? [] : [fromNodeId];
      const replicas = [toNodeId, ...removingReplicas];
      if (!moving.has(topic)) moving.set(topic, []);
      moving.get(topic)!.push({ partitionIndex: partition, replicas, addingReplicas: [toNodeId], removingReplicas });
    }
    return { ...NO_ERROR, topics: [...moving].map(([name, partitions]) => ({ name, partitions })) };
  },
  refuse: (_, error) => error,
});
