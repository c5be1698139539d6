/** Decides which shards should move. Busy shards even out the load; idle ones even out the count, and so never undo that. */

/** Balancing starts when a broker's load is this far from the mean, and goes on until all are within `SETTLED`. */
const UNEVEN = 0.2;
const SETTLED = 0.08;
/** Work per second, in bytes written. A cluster below the first is idle, and so is a shard below the second. */
const IDLE_CLUSTER = 256 * 1024;
const IDLE_SHARD = 256;
const MAX_BUSY_MOVES = 64;
const MAX_IDLE_MOVES = 4096;

export interface Placed {
  id: number;
  nodeId: number;
  /** Null for a coordinator slot. */
  topicId: string | null;
  load: number;
  movable: boolean;
}

export interface PlannedMove {
  id: number;
  toNodeId: number;
}

type Holdings = { nodeId: number; shards: Placed[]; load: number }[];

function holdingsOf(nodeIds: readonly number[], shards: readonly Placed[]): Holdings {
  return nodeIds.map((nodeId) => {
    const held = shards.filter((shard) => shard.nodeId === nodeId);
    return { nodeId, shards: held, load: held.reduce((sum, shard) => sum + shard.load, 0) };
  });
}

function totalLoad(shards: readonly Placed[]): number {
  return shards.reduce((sum, shard) => sum + shard.load, 0);
}

/** Moves that bring the brokers' loads together. None if they are close, or if no move would help. */
export function planByLoad(nodeIds: readonly number[], shards: readonly Placed[]): PlannedMove[] {
  const mean = totalLoad(shards) / nodeIds.length;
  const nodes = holdingsOf(nodeIds, shards);
  const within = (share: number): boolean => nodes.every((node) => Math.abs(node.load - mean) <= share * mean);
  if (totalLoad(shards) < IDLE_CLUSTER || within(UNEVEN)) return [];

  const moves: PlannedMove[] = [];
  while (!within(SETTLED) && moves.length < MAX_BUSY_MOVES) {
    const [to, ...others] = nodes.sort((a, b) => a.load - b.load);
    const step = others.reverse().flatMap((from) => {
      const shard = bestToMove(from.shards, { gap: from.load - to!.load, mean });
      return shard ? { from, shard } : [];
    })[0];
    if (!step || !to) break;
    step.from.shards.splice(step.from.shards.indexOf(step.shard), 1);
    step.from.load -= step.shard.load;
    to.load += step.shard.load;
    moves.push({ id: step.shard.id, toNodeId: to.nodeId });
  }
  return moves;
}

/** The shard nearest to half the gap, of those that narrow it by more than measurements vary. */
function bestToMove(shards: readonly Placed[], { gap, mean }: { gap: number; mean: number }): Placed | undefined {
  if (gap <= SETTLED * mean) return undefined;
  let best: Placed | undefined;
  for (const shard of shards) {
    const helps = shard.load <= gap / 2 || gap - shard.load > SETTLED * mean + shard.load * SETTLED;
    if (!shard.movable || shard.load < IDLE_SHARD || !helps) continue;
    if (!best || Math.abs(shard.load - gap / 2) < Math.abs(best.load - gap / 2)) best = shard;
  }
  return best;
}

/** Moves of idle shards that bring the brokers' counts together, for partitions and for slots. */
export function planByCount(nodeIds: readonly number[], shards: readonly Placed[]): PlannedMove[] {
  const allIdle = totalLoad(shards) < IDLE_CLUSTER;
  const isIdle = (shard: Placed): boolean => shard.movable && (allIdle || shard.load < IDLE_SHARD);
  const kinds = [shards.filter((shard) => shard.topicId !== null), shards.filter((shard) => shard.topicId === null)];
  return kinds.flatMap((kind) => {
    const nodes = holdingsOf(nodeIds, kind).map(({ nodeId, shards: held }) => {
      return { nodeId, count: held.length, spare: mostCrowdedLast(held).filter(isIdle) };
    });
    const counts = nodes.map((node) => node.count);
    if (Math.max(...counts) - Math.min(...counts) <= Math.max(1, (UNEVEN * kind.length) / nodeIds.length)) return [];
    const moves: PlannedMove[] = [];
    while (moves.length < MAX_IDLE_MOVES) {
      const to = nodes.sort((a, b) => a.count - b.count)[0]!;
      const from = nodes.findLast((node) => node.count > to.count + 1 && node.spare.length > 0);
      if (!from) break;
      from.count--;
      to.count++;
      moves.push({ id: from.spare.pop()!.id, toNodeId: to.nodeId });
    }
    return moves;
  });
}

/** Orders one broker's shards so that taking from the end thins every topic by the same share. */
function mostCrowdedLast(shards: readonly Placed[]): Placed[] {
  const sizes = new Map<string | null, number>();
  for (const { topicId } of shards) sizes.set(topicId, (sizes.get(topicId) ?? 0) + 1);
  const seen = new Map<string | null, number>();
  return shards
    .map((shard) => {
      const before = seen.get(shard.topicId) ?? 0;
      seen.set(shard.topicId, before + 1);
      return { shard, share: (before + 0.5) / sizes.get(shard.topicId)! };
    })
    .sort((a, b) => a.share - b.share)
    .map(({ shard }) => shard);
}
