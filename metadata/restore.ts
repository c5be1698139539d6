import type { ObjectStore } from '#objectstore/store';
import { WeirError } from '#runtime/errors';
import type { TaskRuntime } from '#runtime/tasks';
import { type Patience, tryFor } from './bounded-tries.ts';
import { EtcdLog, RestoreNeeded } from './etcd/etcd-log.ts';
import { awaitsMove, swapHead } from './etcd/head.ts';
import { type BucketAndHead, readBoth } from './etcd/join.ts';
import type { Etcd } from './etcd/types.ts';
import { BucketLog } from './log/bucket-log.ts';
import { historyOf } from './log/driver.ts';
import { EntryWriter, cursorAfter } from './log/entry.ts';
import type { Opening } from './opening.ts';
import { type Effect, replay } from './replica/effects.ts';
import type { LogPosition } from './types.ts';

export interface RestoreOptions extends Patience {
  runtime: TaskRuntime;
  store: ObjectStore;
  etcd: Etcd;
}

export interface Restored {
  clusterId: string;
  /** Where the new generation starts. */
  position: LogPosition;
  fencedIncarnationIds: number[];
}

/**
 * Continues, in an etcd that has lost it, the log that the bucket holds. One entry closes the old generation at its
 * first missing index and fences every live incarnation. A restore that is cut short can be run again.
 */
export async function restoreMetadata(options: RestoreOptions): Promise<Restored> {
  const { runtime, store, etcd } = options;
  const bucket = new BucketLog(store, runtime.log);
  const writer = new EntryWriter(runtime.random);
  const fenced = new Set<number>();
  let hasBegun = false;
  const { clusterId, cursor } = await tryFor(
    runtime,
    { ...options, name: 'restoring the metadata' },
    async (signal) => {
      const opening = { random: runtime.random, bucket, writer, expectedClusterId: undefined, signal };
      for (;;) {
        const { image, head } = await readBoth(opening, etcd);
        const { state } = image;
        if (state.claim === null) {
          const found = state.clusterId === '' ? 'no metadata' : "a lone broker's metadata, which needs no etcd";
          throw new WeirError('invalid', `nothing to restore: the bucket ${bucket.location} holds ${found}`);
        }
        if (await isWorking(opening, etcd, { image, head })) {
          // An earlier try landed after all, or another restore got there first.
          if (hasBegun) return state;
          throw new WeirError(
            'invalid',
            `nothing to restore: etcd at ${etcd.location} holds this cluster's working log`,
          );
        }
        hasBegun = true;
        const incarnations = [...replay(historyOf(image))('incarnations').values()];
        const ids = incarnations.filter((row) => row.state === 'live').map(({ id }) => Number(id));
        for (const id of ids) fenced.add(id);
        const effects: Effect[] = [{ op: 'patch', table: 'incarnations', ids, fields: { state: 'fenced' } }];
        const closing = writer.write({ after: state.cursor, purpose: { kind: 'closed' }, effects });
        if ((await bucket.append(closing, signal)) === 'unsure') continue;
        const restored = { clusterId: state.clusterId, cursor: cursorAfter(closing) };
        if (await swapHead(etcd, { from: head, to: restored }, signal)) return restored;
      }
    },
  );
  return {
    clusterId,
    position: { generation: cursor.generation, index: cursor.index },
    fencedIncarnationIds: [...fenced],
  };
}

async function isWorking({ bucket, signal }: Opening, etcd: Etcd, { image, head }: BucketAndHead): Promise<boolean> {
  if (awaitsMove(head, image.state)) return true;
  try {
    await new EtcdLog(etcd, bucket, image.state.clusterId).extend(image, signal);
    return true;
  } catch (error) {
    if (error instanceof RestoreNeeded) return false;
    throw error;
  }
}
