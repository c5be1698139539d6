import type { BrokerStatus } from '#broker/cluster/status';
import { BrokerState, ClusterService } from '#proto/generated/weir/v1/cluster_pb';
import { formatAddress } from '#runtime/network';
import { MAX_PAGE_BYTES } from '../limits.ts';
import { type Method, unary } from '../method.ts';
import { fitting } from '../shapes.ts';

const MAX_UNAVAILABLE = 5000;
const MAX_MOVES = 10_000;

const STATES: Record<BrokerStatus['state'], BrokerState> = {
  serving: BrokerState.SERVING,
  draining: BrokerState.DRAINING,
  drained: BrokerState.DRAINED,
  unreachable: BrokerState.UNREACHABLE,
  fenced: BrokerState.FENCED,
};

const { method } = ClusterService;

export const clusterMethods: Method[] = [
  unary(method.getClusterStatus, async ({ broker, principal }) => {
    const { mode, brokers, unavailable, ...status } = await broker.cluster.status(principal);
    const nodes = broker.directory.nodes();
    return {
      ...status,
      clustered: mode === 'cluster',
      brokers: brokers.map(({ kafka, state, partitions, slots, ...rest }) => {
        const grpc = nodes.find((node) => node.nodeId === rest.nodeId)?.endpoints.grpc;
        const addresses = { kafkaAddress: kafka, grpcAddress: grpc && formatAddress(grpc) };
        return { ...rest, ...addresses, state: STATES[state], partitionCount: partitions, slotCount: slots };
      }),
      unavailable: fitting(unavailable.slice(0, MAX_UNAVAILABLE), MAX_PAGE_BYTES, (one) => JSON.stringify(one).length),
      unavailableCount: unavailable.length,
    };
  }),

  unary(method.drainBroker, async ({ broker, principal }, { nodeId }) => {
    await broker.cluster.drain(principal, nodeId);
    return {};
  }),

  unary(method.movePartition, async ({ broker, principal }, { topic, partition, toNodeId = null }) => {
    await broker.cluster.move(principal, { topic, partition, toNodeId });
    return {};
  }),

  unary(method.listPendingMoves, async ({ broker, principal, signal }) => {
    await broker.routing.catchUp(signal);
    const moves = broker.cluster.pendingMoves(principal);
    return { moves: moves.slice(0, MAX_MOVES), moveCount: moves.length };
  }),

  unary(method.listLostBrokers, async ({ broker, principal, signal }) => {
    await broker.routing.catchUp(signal);
    return { brokers: broker.cluster.lostBrokers(principal) };
  }),

  unary(method.acceptLoss, async ({ broker, principal }, { nodeId }) => ({
    brokers: await broker.cluster.acceptLoss(principal, { nodeId }),
  })),
];
