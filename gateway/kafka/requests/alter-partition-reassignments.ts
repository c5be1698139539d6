/** AlterPartitionReassignments 0–1. The first replica becomes the leader, and stays the only one. Null cancels. */
import type { Move } from '#broker/cluster/admin';
import { alterPartitionReassignmentsApi } from '#protocol/generated/alter-partition-reassignments';
import { invalid, type WeirError } from '#runtime/errors';
import { defineHandler } from '../handler.ts';
import { NO_ERROR, statusOf } from '../topic-answers.ts';

function refusalOf(replicas: readonly number[] | null, limits: { maxReplicas: number }): WeirError | undefined {
  if (replicas === null) return undefined;
  if (replicas.length === 0) return invalid('INVALID_REPLICA_ASSIGNMENT', 'The list of replicas is empty');
  if (new Set(replicas).size < replicas.length || replicas.some((nodeId) => nodeId < 0)) {
    return invalid('INVALID_REPLICA_ASSIGNMENT', 'The list of replicas has a negative or repeated broker id');
  }
  if (replicas.length <= limits.maxReplicas) return undefined;
  return invalid('INVALID_REPLICATION_FACTOR', 'A partition has one replica, its leader');
}

export const alterPartitionReassignments = defineHandler({
  api: alterPartitionReassignmentsApi,
  versions: [0, 1],
  async handle({ topics, allowReplicationFactorChange }, context) {
    const limits = { maxReplicas: allowReplicationFactorChange ? Infinity : 1 };
    const moves: Move[] = [];
    const refusals = topics.map(({ name, partitions }) =>
      partitions.map(({ partitionIndex, replicas }) => {
        const refusal = refusalOf(replicas, limits);
        if (!refusal) moves.push({ topic: name, partition: partitionIndex, toNodeId: replicas?.[0] ?? null });
        return refusal;
      }),
    );
    const outcomes = await context.broker.cluster.moveAll(context.principal, moves);
    let next = 0;
    const responses = topics.map(({ name, partitions }, topicAt) => ({
      name,
      partitions: partitions.map(({ partitionIndex }, at) => ({
        partitionIndex,
        ...statusOf(refusals[topicAt]![at] ?? outcomes[next++], context),
      })),
    }));
    return { ...NO_ERROR, allowReplicationFactorChange, responses };
  },
  refuse: ({ allowReplicationFactorChange }, error) => ({ ...error, allowReplicationFactorChange }),
});
