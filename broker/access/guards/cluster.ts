import type { ClusterAdmin } from '#broker/cluster/admin';
import type { Principal } from '#broker/principal';
import { CLUSTER, topicNamed } from '../model.ts';
import { type GuardParts, OPEN, forEachDone, guard } from './guard.ts';

export function guardCluster({ access }: GuardParts, cluster: ClusterAdmin): void {
  const describing = <Result>(proceed: (principal: Principal) => Result, principal: Principal): Result => {
    access.require(principal, 'describe', CLUSTER);
    return proceed(principal);
  };

  guard(cluster, {
    status: async (proceed, principal) => describing(proceed, principal),
    pendingMoves: describing,
    lostBrokers: describing,
    // It calls `moveAll`.
    move: OPEN,

    async moveAll(proceed, principal, moves) {
      access.require(principal, 'alter', CLUSTER);
      const outcomes = await proceed(principal, moves);
      forEachDone(moves, outcomes, ({ topic, ...details }) =>
        access.audit(principal, { action: 'partition.move', resource: topicNamed(topic), details }),
      );
      return outcomes;
    },

    async drain(proceed, principal, nodeId) {
      access.require(principal, 'alter', CLUSTER);
      await proceed(principal, nodeId);
      access.audit(principal, { action: 'cluster.drain', resource: CLUSTER, details: { nodeId } });
    },

    async acceptLoss(proceed, principal, only) {
      access.require(principal, 'alter', CLUSTER);
      const accepted = await proceed(principal, only);
      for (const details of accepted)
        access.audit(principal, { action: 'cluster.accept-loss', resource: CLUSTER, details });
      return accepted;
    },
  });
}
