/** What the answers about topics and partitions have in common. */
import type { Node } from '#broker/cluster/types';
import type { PartitionRef } from '#broker/topics/lookup';
import type { TopicRow } from '#metadata/rows';
import { ErrorCode } from '#protocol/generated/error-codes';
import { WeirError } from '#runtime/errors';
import type { RequestContext } from './handler.ts';

export const NO_ERROR = { errorCode: ErrorCode.NONE, errorMessage: null } as const;

export function statusOf(
  outcome: unknown,
  { errorOf }: RequestContext,
): { errorCode: number; errorMessage: string | null } {
  return outcome instanceof WeirError ? errorOf(outcome) : NO_ERROR;
}

export interface BrokerAddress {
  nodeId: number;
  host: string;
  port: number;
  rack: string | null;
}

/** A broker's address on the client's own listener, or its main one if it has no listener of that name. */
export function addressOf({ nodeId, zone, endpoints }: Node, { listener }: RequestContext): BrokerAddress {
  const { host, port } = endpoints.kafkaListeners?.find(({ name }) => name === listener) ?? endpoints.kafka;
  return { nodeId, host, port, rack: zone };
}

export interface PartitionPlace {
  errorCode: number;
  partitionIndex: number;
  leaderId: number;
  leaderEpoch: number;
  replicaNodes: number[];
  isrNodes: number[];
}

/** A partition's only replica is its leader. */
export function placeOf(
  topic: TopicRow,
  partitionIndex: number,
  { broker, principal }: RequestContext,
): PartitionPlace {
  const location = broker.topics.locate(principal, { topic, partition: partitionIndex });
  const replicas = location?.leader ? [location.leader.nodeId] : [];
  return {
    errorCode: location?.leader ? ErrorCode.NONE : ErrorCode.LEADER_NOT_AVAILABLE,
    partitionIndex,
    leaderId: replicas[0] ?? -1,
    leaderEpoch: location?.epoch ?? -1,
    replicaNodes: replicas,
    isrNodes: replicas,
  };
}

/** Tells a client that asked the wrong broker where to go, which saves it a Metadata request (KIP-951). */
export class LeaderHints {
  private addresses: Map<number, BrokerAddress> | undefined;

  constructor(private readonly context: RequestContext) {}

  get nodeEndpoints(): BrokerAddress[] | undefined {
    return this.addresses && [...this.addresses.values()];
  }

  leaderOf(ref: PartitionRef, errorCode: number): { leaderId: number; leaderEpoch: number } | undefined {
    if (errorCode !== ErrorCode.NOT_LEADER_OR_FOLLOWER && errorCode !== ErrorCode.FENCED_LEADER_EPOCH) return undefined;
    const location = this.context.broker.topics.locate(this.context.principal, ref);
    if (!location?.leader) return undefined;
    (this.addresses ??= new Map()).set(location.leader.nodeId, addressOf(location.leader, this.context));
    return { leaderId: location.leader.nodeId, leaderEpoch: location.epoch };
  }
}
