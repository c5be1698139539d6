/** What a WAL that is gone for good may have cost, and the entries by which an operator accepts that. */
import type { IncarnationRow, ShardRow } from '#metadata/rows';
import type { Metadata, View } from '#metadata/types';
import type { Clock } from '#runtime/clock';
import { SegmentIndex } from '../streams/segment-index.ts';
import { logStreamId } from '../streams/stream-ids.ts';
import { holdsUnflushed } from './placement.ts';

const SHARDS_IN_ENTRY = 4096;
const NAMES_SHOWN = 20;

/** The shards on which this incarnation may have acknowledged writes that are only in its WAL and its mirror's copy. */
export function shardsAtStake(view: View, incarnationId: number): ShardRow[] {
  return [...view.shards.all()].filter((shard) => shard.owner === incarnationId && shard.exposed);
}

export function awaitsRecovery(row: IncarnationRow): boolean {
  return row.state === 'fenced' && holdsUnflushed(row);
}

/** The live brokers that have this incarnation's own WAL or its mirror copy, and have not found it damaged. */
export function liveHolders(view: View, row: IncarnationRow): IncarnationRow[] {
  const walIds = [row.walId, row.mirror?.walId].filter((id) => id !== undefined && !row.damagedWalIds.includes(id));
  return [...view.incarnations.all()].filter((other) => other.state === 'live' && walIds.includes(other.walId));
}

/** For a message, such as `topics "a", "b" and consumer group offsets`. */
export function nameShards(view: View, shards: readonly ShardRow[]): string {
  const topicIds = new Set(shards.map((shard) => shard.topicId));
  const names = [...topicIds].flatMap((id) => (id === null ? [] : (view.topics.get(id)?.name ?? []))).sort();
  const shown = names.slice(0, NAMES_SHOWN).map((name) => `"${name}"`);
  const more = names.length > shown.length ? ` and ${names.length - shown.length} more` : '';
  const parts = names.length === 0 ? [] : [`topic${names.length > 1 ? 's' : ''} ${shown.join(', ')}${more}`];
  if (topicIds.has(null)) parts.push('consumer group offsets');
  return parts.join(', and ');
}

/**
 * Gives up what a fenced incarnation did not flush. Each shard records where its log was cut, so that clients and stored
 * positions past the cut can be set back. Does nothing if a copy is recovered first.
 */
export async function acceptLoss(
  metadata: Metadata,
  incarnationId: number,
  { clock, signal }: { clock: Clock; signal: AbortSignal },
): Promise<void> {
  const index = new SegmentIndex(metadata);
  try {
    const streamIds = shardsAtStake(metadata.view, incarnationId).map((shard) => logStreamId(shard.id));
    await index.track(streamIds, { clock, signal });
    for (let done = false; !done;) {
      done = await metadata.change(
        (draft, view) => {
          if (view.incarnations.get(incarnationId)?.state !== 'fenced') return true;
          const unmarked = shardsAtStake(view, incarnationId).flatMap((shard) => {
            const loss = { epoch: shard.epoch + 1, offset: index.get(logStreamId(shard.id))?.endOffset ?? 0 };
            const last = shard.losses.at(-1);
            if (last?.epoch === loss.epoch && last.offset === loss.offset) return [];
            return { id: shard.id, losses: [...shard.losses.filter(({ epoch }) => epoch < loss.epoch), loss] };
          });
          for (const { id, losses } of unmarked.slice(0, SHARDS_IN_ENTRY)) draft.patch('shards', [id], { losses });
          if (unmarked.length > SHARDS_IN_ENTRY) return false;
          draft.patch('incarnations', [incarnationId], { state: 'recovered' });
          return true;
        },
        { signal },
      );
    }
  } finally {
    index.close();
  }
}
