import type { Metadata } from '#metadata/types';
import type { Tasks } from '#runtime/tasks';
import { abortable } from '#runtime/waiting';
import type { ShardSet } from '../streams/shard-set.ts';
import type { OwnedShard } from '../streams/shard.ts';
import { draftOwners, Placement, takers } from './placement.ts';

/** Bounds the work that a paused partition waits behind. */
const SHARDS_IN_ROUND = 512;

export interface MoverOptions {
  tasks: Tasks;
  metadata: Metadata;
  shards: ShardSet;
  incarnationId: number;
}

/**
 * The owner's part in a planned move: stop taking writes, checkpoint, flush, and name the next owner. It moves the shards
 * that have a target, and all of them while this broker drains.
 */
export class Mover {
  /** Whether a round is under way. */
  moving = false;
  private readonly targeted = new Set<number>();
  readonly close: () => void;

  constructor(private readonly options: MoverOptions) {
    const { metadata, tasks, incarnationId } = options;
    this.close = metadata.onChange((changes) => {
      for (const change of changes) {
        if (change.table !== 'shards') continue;
        const { id } = (change.after ?? change.before)!;
        if (change.after?.owner === incarnationId && change.after.targetNodeId !== null) this.targeted.add(id);
        else this.targeted.delete(id);
      }
    });
    tasks.spawn('moving shards', (signal) => this.run(signal));
  }

  /** The open shards that should move and have somewhere to go. */
  due(): OwnedShard[] {
    const { metadata, shards, incarnationId } = this.options;
    const draining = metadata.view.incarnations.get(incarnationId)?.draining;
    if (!draining && this.targeted.size === 0) return [];
    if (!takers(metadata.view).some((row) => row.id !== incarnationId)) return [];
    return [...shards.all()].filter((shard) => draining || this.targeted.has(shard.id));
  }

  private async run(signal: AbortSignal): Promise<never> {
    const { metadata, shards, incarnationId } = this.options;
    for (;;) {
      await shards.changed.until(() => this.due().length > 0, signal);
      // A shard that is stopped while the bucket is down would take no writes until it is back.
      await metadata.whenSettled(signal);
      const leaving = this.due().slice(0, SHARDS_IN_ROUND);
      this.moving = true;
      await abortable(shards.quiesce(leaving), signal);
      await metadata.change(
        (draft, view) => {
          const placement = new Placement(view, takers(view));
          const draining = view.incarnations.get(incarnationId)?.draining;
          const moves = leaving.flatMap(({ id, epoch }) => {
            const shard = view.shards.get(id);
            if (shard?.owner !== incarnationId || shard.epoch !== epoch) return [];
            // A shard whose target has gone is stopped already, so it opens here again at the next epoch.
            const target = takers(view).find((row) => row.nodeId === shard.targetNodeId);
            return {
              shard,
              owner: (target || draining ? placement.pick(shard.targetNodeId) : undefined) ?? incarnationId,
            };
          });
          draftOwners(draft, moves);
        },
        { signal, lane: 'reserved' },
      );
      this.moving = false;
      shards.changed.notify();
    }
  }
}
