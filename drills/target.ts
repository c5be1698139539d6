/** The cluster that a drill runs against, as its clients and its operator see it. */
import { Connection } from '#proto/connection';
import type { SecurityOptions } from '#proto/credentials';
import { BrokerState, ClusterService, type GetClusterStatusResponse } from '#proto/generated/weir/v1/cluster_pb';

export interface Target {
  /** `host:port` of gRPC listeners. */
  readonly servers: string[];
  /** `host:port` of Kafka listeners. */
  readonly bootstrap: string[];
  readonly metricsUrls: string[];
  /** How clients log in. */
  readonly security?: SecurityOptions;
}

export type Status = GetClusterStatusResponse;

const STATUS_TIMEOUT_MS = 10_000;

export async function tokenOf({ token }: SecurityOptions): Promise<string | undefined> {
  return typeof token === 'function' ? await token() : token;
}

/** From the first broker that answers. */
export async function statusOf({ servers, security }: Pick<Target, 'servers' | 'security'>): Promise<Status> {
  let failure: unknown;
  for (const server of servers) {
    const connection = new Connection(server, security);
    try {
      return await connection.unary(ClusterService.method.getClusterStatus, {}, { timeoutMs: STATUS_TIMEOUT_MS });
    } catch (error) {
      failure ??= error;
    } finally {
      connection.close();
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
