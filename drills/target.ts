/** The cluster that a drill runs against, as its clients and its operator see it. */
import { withBroker } from '#cli/remote/call';
import { BrokerState, ClusterService, type GetClusterStatusResponse } from '#proto/generated/weir/v1/cluster_pb';

export interface Target {
  /** `host:port` of gRPC listeners. */
  readonly servers: string[];
  /** `host:port` of Kafka listeners. */
  readonly bootstrap: string[];
  readonly metricsUrls: string[];
}

export type Status = GetClusterStatusResponse;

/** From the first broker that answers. */
export async function statusOf({ servers }: Pick<Target, 'servers'>): Promise<Status> {
  let failure: unknown;
  for (const server of servers) {
    try {
      return await withBroker({ server }, ({ call }) => call(ClusterService.method.getClusterStatus, {}));
    } catch (error) {
      failure ??= error;
    }
  }
  throw failure;
}

/** Whether just `count` brokers serve, each has a mirror if it can, and every partition has an owner. */
export function isWhole({ brokers, unavailableCount }: Status, count: number): boolean {
  return (
    unavailableCount === 0 &&
    brokers.length === count &&
    brokers.every(
      ({ state, mirrorNodeId }) => state === BrokerState.SERVING && (count === 1 || mirrorNodeId !== undefined),
    )
  );
}
