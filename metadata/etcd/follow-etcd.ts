import { sleep } from '#runtime/clock';
import { isTransient, kindOf, messageOf } from '#runtime/errors';
import { persist } from '#runtime/tasks';
import type { Follower, MetadataParts } from '../follower.ts';
import type { LogPosition } from '../types.ts';
import { ENTRY_KEYS, type EtcdLog } from './etcd-log.ts';
import { GuardedWatch } from './guarded-watch.ts';
import type { KeyValue } from './types.ts';

const POLL_INTERVAL_MS = 500;
const SETTLE_INTERVAL_MS = 1000;
const DROP_INTERVAL_MS = 10_000;

/** Starts a cluster replica's background work, which ends with `parts.tasks`. */
export function followEtcd(parts: MetadataParts, follower: Follower, log: EtcdLog): void {
  feed(parts, follower, log);
  settleLeftovers(parts, follower);
  dropArchived(parts, follower, log);
}

function feed({ runtime, tasks }: MetadataParts, follower: Follower, log: EtcdLog): void {
  const take = async (written: KeyValue[]): Promise<void> => {
    try {
      const entries = written.map((item) => log.decode(item));
      if (entries.length === 0 || !follower.offer({ entries, settledIndex: 0 })) await follower.catchUp();
    } catch (error) {
      // The next poll tries again, and reports an outage.
      if (!isTransient(error)) throw error;
    }
  };
  const watch = new GuardedWatch(log.etcd, ENTRY_KEYS, (written) => tasks.spawn('watching etcd', () => take(written)));
  tasks.signal.addEventListener('abort', () => watch.stop());
  watch.start();
  const poll = async (): Promise<boolean> => {
    const before = follower.state.cursor;
    await follower.catchUp();
    return follower.state.cursor !== before;
  };
  const name = 'reading the metadata log';
  tasks.every(name, POLL_INTERVAL_MS, (signal) => persist(runtime, { name, signal }, () => watch.check(poll)));
}

/** Settles what a writer that died left behind. The wait lets a live one, or its next entry, do it first. */
function settleLeftovers({ runtime, tasks }: MetadataParts, follower: Follower): void {
  const name = 'copying metadata to the bucket';
  tasks.every(name, SETTLE_INTERVAL_MS / 2, async (signal) => {
    const entry = follower.newestUnsettled;
    await sleep(runtime.clock, SETTLE_INTERVAL_MS / 2, signal);
    await persist(runtime, { name, signal }, () => follower.settle(entry));
  });
}

/** Keeps etcd small. It lags by one round, so that a replica which is a little behind need not turn to the bucket. */
function dropArchived({ runtime, tasks }: MetadataParts, follower: Follower, log: EtcdLog): void {
  let due: (LogPosition & { revision: number }) | undefined;
  let droppedIndex = 0;
  let mayCompact = true;
  let roundsToCompact = 0;
  tasks.every('dropping archived entries from etcd', DROP_INTERVAL_MS, async (signal) => {
    const previous = due;
    due = { generation: follower.state.cursor.generation, index: follower.settledIndex, revision: log.revision };
    if (!previous) return;
    if (previous.index !== droppedIndex) {
      await log.drop(previous, signal);
      droppedIndex = previous.index;
      // The space is freed by the round whose revision lies after the deletion.
      roundsToCompact = 3;
    }
    if (roundsToCompact === 0 || !mayCompact) return;
    try {
      await log.etcd.compact(previous.revision, { signal });
      roundsToCompact--;
    } catch (error) {
      if (kindOf(error) !== 'invalid') throw error;
      mayCompact = false;
      runtime.log.warn(
        { cause: messageOf(error) },
        "may not compact etcd's history; run etcd with --auto-compaction-retention",
      );
    }
  });
}
