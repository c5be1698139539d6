import type { IncarnationRow, ShardRow } from '#metadata/rows';
import type { Draft, View } from '#metadata/types';

/** The incarnations that may be given shards, by node id. */
export function takers(view: View): IncarnationRow[] {
  return [...view.incarnations.all()]
    .filter((row) => row.state === 'live' && !row.draining)
    .sort((a, b) => a.nodeId - b.nodeId);
}

/** Picks owners for the shards of one decision, so that brokers hold about as many each. */
export class Placement {
  private readonly counts = new Map<number, number>();

  constructor(
    view: View,
    private readonly candidates: readonly IncarnationRow[],
  ) {
    for (const { id } of candidates) this.counts.set(id, 0);
    if (candidates.length < 2) return;
    for (const { owner } of view.shards.all()) {
      const count = this.counts.get(owner);
      if (count !== undefined) this.counts.set(owner, count + 1);
    }
  }

  /** The candidates, those with the fewest shards first. */
  emptiestFirst(): number[] {
    return [...this.counts].sort((a, b) => a[1] - b[1]).map(([id]) => id);
  }

  /** The incarnation of `preferredNodeId` if it is a candidate, else the emptiest. Undefined if there is none. */
  pick(preferredNodeId?: number | null): number | undefined {
    const id = this.candidates.find((row) => row.nodeId === preferredNodeId)?.id ?? this.emptiestFirst()[0];
    if (id !== undefined) this.counts.set(id, this.counts.get(id)! + 1);
    return id;
  }
}

/** Drafts new owners, each at its shard's next epoch. */
export function draftOwners(draft: Draft, moves: Iterable<{ shard: ShardRow; owner: number }>): void {
  const groups = new Map<string, { owner: number; epoch: number; ids: number[] }>();
  for (const { shard, owner } of moves) {
    const key = `${owner}/${shard.epoch}`;
    const group = groups.get(key) ?? { owner, epoch: shard.epoch + 1, ids: [] };
    groups.set(key, group);
    group.ids.push(shard.id);
  }
  for (const { owner, epoch, ids } of groups.values()) draft.patch('shards', ids, { owner, epoch, targetNodeId: null });
}

/**
 * Gives new owners to the shards that nothing more can be recovered for, and forgets the incarnations that are done.
 * A shard goes back to its node if that is up again. Any broker may decide this.
 */
export function draftTakeovers(draft: Draft, view: View): void {
  const placement = new Placement(view, takers(view));
  const moves: { shard: ShardRow; owner: number }[] = [];
  const stillOwning = new Set<number>();
  for (const shard of view.shards.all()) {
    const previous = view.incarnations.get(shard.owner);
    if (previous?.state === 'live') continue;
    const free = !previous || !shard.exposed || !holdsUnflushed(previous);
    const owner = free ? placement.pick(shard.targetNodeId ?? previous?.nodeId) : undefined;
    if (owner === undefined) stillOwning.add(shard.owner);
    else moves.push({ shard, owner });
  }
  draftOwners(draft, moves);
  const done = [...view.incarnations.all()].filter((row) => row.state !== 'live' && !stillOwning.has(row.id));
  if (done.length > 0)
    draft.delete(
      'incarnations',
      done.map((row) => row.id),
    );
}

/** Whether a WAL or a mirror copy may hold acknowledged writes of this incarnation that the bucket lacks. */
export function holdsUnflushed(row: IncarnationRow): boolean {
  return row.state !== 'recovered' && (row.mode === 'lone' || row.mirror !== null);
}
