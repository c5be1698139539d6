import type { IncarnationRow, ShardRow } from '#metadata/rows';
import type { Draft, View } from '#metadata/types';
import { withTimeLimit } from '#runtime/clock';
import { invalid } from '#runtime/errors';
import type { BrokerContext } from '../context.ts';
import type { Principal } from '../principal.ts';
import { attempt, type Outcome, quoted } from '../topics/outcome.ts';
import { acceptLoss, awaitsRecovery, liveHolders, nameShards, shardsAtStake } from './loss.ts';
import { draftTakeovers, takers } from './placement.ts';
import { StatusReporter, type ClusterStatus, type StatusOptions } from './status.ts';

const CHANGE_TIMEOUT_MS = 15_000;
const MAX_MOVES = 50_000;
/** How long the balancer leaves a partition where an operator put it. */
const HOLD_MS = 60 * 60 * 1000;

export interface Move {
  topic: string;
  partition: number;
  /** Null calls off a move that has not happened yet. */
  toNodeId: number | null;
}

export interface PendingMove extends Move {
  fromNodeId: number | null;
  toNodeId: number;
}

/** A fenced broker that no live broker holds a copy for. */
export interface LostBroker {
  nodeId: number;
  /** What it may have acknowledged and not flushed, in words. */
  atStake: string;
}

function shardOf(view: View, { topic, partition }: Move): ShardRow {
  const shard = view.shards.get(view.topicByName(topic)?.shardIds[partition] ?? 0);
  if (!shard)
    throw invalid('UNKNOWN_TOPIC_OR_PARTITION', `there is no partition ${partition} of topic ${quoted(topic)}`);
  return shard;
}

/** Null if the shard is to stay where it is. */
function targetOf(shard: ShardRow, { toNodeId }: Move, candidates: readonly IncarnationRow[]): number | null {
  if (toNodeId === null) {
    if (shard.targetNodeId === null) throw invalid('NO_REASSIGNMENT_IN_PROGRESS', 'the partition is not moving');
    return null;
  }
  const target = candidates.find((row) => row.nodeId === toNodeId);
  if (!target) throw invalid('INVALID_REPLICA_ASSIGNMENT', `broker ${toNodeId} is not live, or is draining`);
  return target.id === shard.owner ? null : toNodeId;
}

/** What an operator does to a cluster. */
export class ClusterAdmin {
  private readonly context: BrokerContext;
  private readonly reporter: StatusReporter;

  constructor(options: StatusOptions) {
    this.context = options.context;
    this.reporter = new StatusReporter(options);
  }

  /** Answers within a few seconds, also while etcd or the bucket is down. */
  status(_principal: Principal): Promise<ClusterStatus> {
    return this.reporter.report();
  }

  /** Asks the partition's owner to hand it over. `pendingMoves` lists it until that is done. */
  async move(principal: Principal, move: Move): Promise<void> {
    const [refusal] = await this.moveAll(principal, [move]);
    if (refusal) throw refusal;
  }

  /** Many moves in one entry. Each is accepted or refused on its own. Of two for one partition, the later counts. */
  async moveAll(_principal: Principal, moves: readonly Move[]): Promise<Outcome<undefined>[]> {
    if (moves.length > MAX_MOVES)
      throw invalid('POLICY_VIOLATION', `one request may move at most ${MAX_MOVES} partitions`);
    const heldUntilMs = this.context.runtime.clock.nowMs() + HOLD_MS;
    return this.change((draft, view) => {
      const candidates = takers(view);
      const targets = new Map<number, number | null>();
      const outcomes = moves.map((move) =>
        attempt(() => {
          const shard = shardOf(view, move);
          targets.set(shard.id, targetOf(shard, move, candidates));
          return undefined;
        }),
      );
      for (const targetNodeId of new Set(targets.values())) {
        const ids = [...targets.keys()].filter((id) => targets.get(id) === targetNodeId);
        draft.patch('shards', ids, { targetNodeId, heldUntilMs });
      }
      return outcomes;
    });
  }

  pendingMoves(_principal: Principal): PendingMove[] {
    const { view } = this.context.metadata;
    return [...view.shards.all()].flatMap(({ topicId, number: partition, owner, targetNodeId: toNodeId }) => {
      const topic = toNodeId === null || topicId === null ? undefined : view.topics.get(topicId)?.name;
      if (topic === undefined || toNodeId === null) return [];
      return { topic, partition, fromNodeId: view.incarnations.get(owner)?.nodeId ?? null, toNodeId };
    });
  }

  /** Tells a broker to hand over all that it owns and mirrors. It keeps running, empty, until it is restarted. */
  drain(_principal: Principal, nodeId: number): Promise<void> {
    return this.change((draft, view) => {
      const row = [...view.incarnations.all()].find((each) => each.nodeId === nodeId && each.state === 'live');
      if (!row) throw invalid('BROKER_ID_NOT_REGISTERED', `broker ${nodeId} is not live`);
      if (!takers(view).some((other) => other !== row)) {
        throw invalid('INVALID_REQUEST', `no other broker can take the partitions of broker ${nodeId}`);
      }
      if (!row.draining) draft.patch('incarnations', [row.id], { draining: true });
    });
  }

  /** The brokers whose partitions stay closed until a disk returns or `acceptLoss` is called. */
  lostBrokers(_principal: Principal): LostBroker[] {
    return this.lost().map((row) => this.describe(row));
  }

  /** Gives up the unflushed writes of the lost brokers, or of one, and opens their partitions again. */
  async acceptLoss(principal: Principal, only: { nodeId?: number }): Promise<LostBroker[]> {
    const { metadata, runtime } = this.context;
    return withTimeLimit(runtime.clock, CHANGE_TIMEOUT_MS, async (signal) => {
      await metadata.catchUp(signal);
      const rows = this.lost().filter((row) => row.nodeId === (only.nodeId ?? row.nodeId));
      const accepted = rows.map((row) => this.describe(row));
      for (const row of rows) await acceptLoss(metadata, row.id, { clock: runtime.clock, signal });
      await metadata.change(draftTakeovers, { signal });
      for (const lost of accepted)
        runtime.log.warn({ ...lost, by: principal.name }, 'accepted the loss of unflushed writes');
      return accepted;
    });
  }

  private lost(): IncarnationRow[] {
    const { view } = this.context.metadata;
    return [...view.incarnations.all()].filter((row) => awaitsRecovery(row) && liveHolders(view, row).length === 0);
  }

  private describe(row: IncarnationRow): LostBroker {
    const { view } = this.context.metadata;
    return { nodeId: row.nodeId, atStake: nameShards(view, shardsAtStake(view, row.id)) };
  }

  private change<T>(decide: (draft: Draft, view: View) => T): Promise<T> {
    const { metadata, runtime } = this.context;
    return withTimeLimit(runtime.clock, CHANGE_TIMEOUT_MS, (signal) => metadata.change(decide, { signal }));
  }
}
