import type { Metadata } from '#metadata/types';
import { withTimeLimit } from '#runtime/clock';
import type { Runtime } from '#runtime/runtime';
import type { Tasks } from '#runtime/tasks';
import type { ShardSet } from '../streams/shard-set.ts';
import type { OwnedShard } from '../streams/shard.ts';
import { planByCount, planByLoad, type Placed, type PlannedMove } from './balance-plan.ts';
import type { Liveness } from './membership.ts';
import { takers } from './placement.ts';
import type { Calls, Method } from './types.ts';

/** Load is acted on only once it has been uneven in this many rounds in a row, so a burst moves nothing. */
const ROUNDS_BEFORE_MOVING = 3;
/** A shard that has just moved looks idle until its new owner has measured it. */
const ROUNDS_TO_MEASURE = 3;
/** The weight of the newest round in a shard's load. */
const SMOOTHING = 0.4;

/** Answers with the id and the work per second of each of the broker's shards that has been busy lately. */
const LOADS: Method<null, [shardId: number, load: number][]> = { name: 'cluster.loads' };

export interface BalancerOptions {
  runtime: Runtime;
  tasks: Tasks;
  metadata: Metadata;
  shards: ShardSet;
  calls: Calls;
  liveness: Liveness;
  incarnationId: number;
  intervalMs: number;
}

/** Every broker measures its shards' loads. The controller gathers them, and sets the targets that owners then move to. */
export class Balancer {
  private readonly loads = new WeakMap<OwnedShard, { workBytes: number; load: number }>();
  private measuredAtMs: number;
  private unevenRounds = 0;
  private restingRounds = 0;

  constructor(private readonly options: BalancerOptions) {
    const { runtime, tasks, calls, shards, intervalMs } = options;
    this.measuredAtMs = runtime.clock.monotonicMs();
    calls.handle(LOADS, () =>
      [...shards.all()].flatMap((shard): [number, number][] => {
        const load = Math.round(this.loads.get(shard)?.load ?? 0);
        return load > 0 ? [[shard.id, load]] : [];
      }),
    );
    tasks.every('measuring load', intervalMs, () => this.measure());
    tasks.every('balancing', intervalMs, (signal) => this.balance(signal));
  }

  private measure(): void {
    const nowMs = this.options.runtime.clock.monotonicMs();
    const seconds = (nowMs - this.measuredAtMs) / 1000;
    this.measuredAtMs = nowMs;
    for (const shard of this.options.shards.all()) {
      const workBytes = shard.log.workBytes + shard.journalStream.workBytes;
      if (workBytes === 0) continue;
      const last = this.loads.get(shard);
      const rate = (workBytes - (last?.workBytes ?? 0)) / seconds;
      // A shard's first round is only part of one, so its second starts afresh.
      const load = last?.load ? last.load + SMOOTHING * (rate - last.load) : rate;
      this.loads.set(shard, { workBytes, load: last ? load : 0 });
    }
  }

  private async balance(signal: AbortSignal): Promise<void> {
    const { runtime, metadata, calls, liveness, incarnationId, intervalMs } = this.options;
    const nodes = takers(metadata.view);
    const steady = nodes.length > 1 && nodes.every((node) => liveness.alive()?.has(node.id));
    if (liveness.controller() !== incarnationId || !steady) return void (this.unevenRounds = 0);
    const reports = await withTimeLimit(runtime.clock, intervalMs, (limit) =>
      Promise.all(nodes.map((node) => calls.call(node, LOADS, null, limit))),
    );
    const loads = new Map(reports.flat());
    const nodeIds = new Map(nodes.map((node) => [node.id, node.nodeId]));
    const nowMs = runtime.clock.nowMs();
    const placed: Placed[] = [];
    const epochs = new Map<number, number>();
    for (const { id, owner, epoch, topicId, targetNodeId, heldUntilMs } of metadata.view.shards.all()) {
      const nodeId = nodeIds.get(owner);
      if (nodeId === undefined) continue;
      if (targetNodeId !== null) return;
      placed.push({ id, nodeId, topicId, load: loads.get(id) ?? 0, movable: heldUntilMs <= nowMs });
      epochs.set(id, epoch);
    }
    const moves = this.plan([...nodeIds.values()], placed);
    if (moves.length === 0) return;
    runtime.log.info({ shards: moves.length }, 'balancing');
    await metadata.change(
      (draft, view) => {
        const current = moves.filter(({ id }) => {
          const row = view.shards.get(id);
          return row && row.epoch === epochs.get(id) && row.targetNodeId === null && row.heldUntilMs <= nowMs;
        });
        for (const targetNodeId of new Set(current.map((move) => move.toNodeId))) {
          const ids = current.filter((move) => move.toNodeId === targetNodeId).map((move) => move.id);
          draft.patch('shards', ids, { targetNodeId });
        }
      },
      { signal },
    );
  }

  private plan(nodeIds: readonly number[], placed: readonly Placed[]): PlannedMove[] {
    if (this.restingRounds-- > 0) return [];
    const byLoad = planByLoad(nodeIds, placed);
    this.unevenRounds = byLoad.length > 0 ? this.unevenRounds + 1 : 0;
    const moves =
      byLoad.length === 0 ? planByCount(nodeIds, placed) : this.unevenRounds >= ROUNDS_BEFORE_MOVING ? byLoad : [];
    if (moves.length === 0) return moves;
    this.unevenRounds = 0;
    this.restingRounds = ROUNDS_TO_MEASURE;
    return moves;
  }
}
