import type { IncarnationRow } from '#metadata/rows';
import type { Presence } from '#metadata/etcd/types';
import type { Metadata } from '#metadata/types';
import type { ObjectStore } from '#objectstore/store';
import { withTimeLimit } from '#runtime/clock';
import type { Runtime } from '#runtime/runtime';
import type { Tasks } from '#runtime/tasks';
import { draftTakeovers } from './placement.ts';
import { probeBucket } from './status.ts';

const TICK_MS = 100;

export interface ControllerOptions {
  runtime: Runtime;
  tasks: Tasks;
  metadata: Metadata;
  store: ObjectStore;
  presence: Presence;
  incarnationId: number;
  leaseMs: number;
}

/**
 * While this broker holds the election, it fences the brokers whose leases have ended and gives their shards away. A
 * wrong fence costs a restart and no data, so two controllers at once are harmless.
 */
export class Controller {
  /** When each live incarnation's row was first seen. */
  private readonly rowSeenAtMs = new Map<number, number>();
  private readonly everLeased = new Set<number>();
  private reassignedAtIndex = -1;

  constructor(private readonly options: ControllerOptions) {
    options.tasks.every('controlling the cluster', TICK_MS, (signal) => this.tick(signal));
  }

  private async tick(signal: AbortSignal): Promise<void> {
    const { runtime, metadata, store, presence, incarnationId, leaseMs } = this.options;
    const silent = this.silent();
    if (presence.controller() !== incarnationId || presence.steadySinceMs === undefined) return;
    if (silent.length > 0) {
      // Nobody could take over while the bucket is away, and the silent broker may still be serving.
      await withTimeLimit(runtime.clock, leaseMs, (limit) => probeBucket(store, limit));
      const fenced = await metadata.change(
        (draft) => {
          const rows = this.silent();
          if (rows.length > 0)
            draft.patch(
              'incarnations',
              rows.map((row) => row.id),
              { state: 'fenced' },
            );
          return rows;
        },
        { signal },
      );
      for (const { nodeId } of fenced) runtime.log.warn({ nodeId }, 'fenced a broker whose lease has ended');
    }
    const departed = [...metadata.view.incarnations.all()].some((row) => row.state !== 'live');
    if (!departed || metadata.position.index === this.reassignedAtIndex) return;
    this.reassignedAtIndex = metadata.position.index;
    await metadata.change(draftTakeovers, { signal });
  }

  /** The live incarnations without a lease. None until contact with etcd has lasted long enough for all to renew theirs. */
  private silent(): IncarnationRow[] {
    const { runtime, metadata, presence, incarnationId, leaseMs } = this.options;
    const nowMs = runtime.clock.monotonicMs();
    const live = [...metadata.view.incarnations.all()].filter((row) => row.state === 'live');
    for (const id of this.rowSeenAtMs.keys()) {
      if (live.some((row) => row.id === id)) continue;
      this.rowSeenAtMs.delete(id);
      this.everLeased.delete(id);
    }
    for (const { id } of live) {
      if (!this.rowSeenAtMs.has(id)) this.rowSeenAtMs.set(id, nowMs);
      if (presence.alive().has(id)) this.everLeased.add(id);
    }
    if (nowMs - (presence.steadySinceMs ?? nowMs) < leaseMs) return [];
    // A new broker's row and its lease arrive by different watches, in either order.
    const overdue = (id: number): boolean => this.everLeased.has(id) || nowMs - this.rowSeenAtMs.get(id)! >= leaseMs;
    return live.filter(({ id }) => id !== incarnationId && !presence.alive().has(id) && overdue(id));
  }
}
