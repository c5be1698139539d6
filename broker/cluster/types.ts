import type { Endpoints, ShardRow } from '#metadata/rows';
import type { Draft, View } from '#metadata/types';

/** A live broker. */
export interface Node {
  readonly nodeId: number;
  readonly zone: string | null;
  readonly endpoints: Endpoints;
}

/** Where a shard is served. */
export interface Location {
  readonly shardId: number;
  readonly epoch: number;
  /** Undefined while no live broker owns the shard. */
  readonly leader: Node | undefined;
  /** The broker that mirrors the leader's WAL, if any. */
  readonly mirror: Node | undefined;
}

/** Who is in the cluster and who owns what, by this broker's replica. A lone broker is a cluster of one. */
export interface Directory {
  readonly clusterId: string;
  readonly self: Node;
  nodes(): Node[];
  /** The broker that Kafka clients are told is the controller. Any broker takes administrative calls. */
  controllerId(): number;
  /** Undefined if there is no such shard. */
  locate(shardId: number): Location | undefined;
  /** The coordinator slot of a group or transactional id. A slot is made when it is first asked for. */
  locateSlot(key: string): Promise<Location>;
  /** The same without making it: undefined means that nothing was ever stored for this key. */
  peekSlot(key: string): Location | undefined;
  /** The shards of the slots made so far. */
  slotShardIds(): number[];
  /**
   * Drafts the shards of new partitions, spread over the live brokers, and returns their ids in order. Call it once in
   * a decision for each topic.
   */
  draftPartitions(
    draft: Draft,
    view: View,
    partitions: Pick<ShardRow, 'topicId' | 'exposed'> & { firstNumber: number; count: number },
  ): number[];
}

/** Names a call between brokers, and types it. Its values are plain data and Buffers. */
export interface Method<Request, Answer> {
  readonly name: string;
  /** Never set: it only carries the types. */
  readonly types?: (request: Request) => Answer;
}

/** Calls between brokers. A call to this broker itself runs in place, with the same objects. */
export interface Calls {
  /** `signal` aborts when the caller has given up or is gone. */
  handle<Request, Answer>(
    method: Method<Request, Answer>,
    handler: (request: Request, signal: AbortSignal) => Promise<Answer> | Answer,
  ): void;
  /**
   * Rejects with the handler's own error; as `retriable` (BROKER_NOT_AVAILABLE) if the call never left; and as
   * `unknown-outcome` if it left and the connection broke or `signal` aborted. Calls to one broker start in order.
   */
  call<Request, Answer>(
    node: Node,
    method: Method<Request, Answer>,
    request: Request,
    signal: AbortSignal,
  ): Promise<Answer>;
}
