import type { ObjectStore } from '#objectstore/store';
import type { Runtime } from '#runtime/runtime';
import { Tasks } from '#runtime/tasks';
import { type Patience, tryFor } from './bounded-tries.ts';
import { EtcdLog } from './etcd/etcd-log.ts';
import { followEtcd } from './etcd/follow-etcd.ts';
import { openClusterLog } from './etcd/join.ts';
import type { Etcd } from './etcd/types.ts';
import { Follower } from './follower.ts';
import { BucketLog } from './log/bucket-log.ts';
import { EntryWriter } from './log/entry.ts';
import { openLoneLog } from './opening.ts';
import { checkRelease } from './replica/database.ts';
import { Replica } from './replica/replica.ts';
import { ReplicatedMetadata } from './replicated-metadata.ts';
import type { Metadata } from './types.ts';

export interface MetadataOptions extends Patience {
  runtime: Runtime;
  store: ObjectStore;
  /** A file in a folder that exists and that this process has locked, or `:memory:`. Its contents are replaced. */
  replicaPath: string;
  snapshotEveryEntries: number;
  /** The cluster that the data folder belongs to, if it has been used before. */
  expectedClusterId?: string | undefined;
  /** Makes this a cluster's metadata, moving a lone broker's log there. The caller closes it, after the metadata. */
  etcd?: Etcd | undefined;
}

/** Builds a replica from the log, and founds a cluster on an empty bucket. A refusal writes nothing. */
export async function openMetadata(options: MetadataOptions): Promise<Metadata> {
  const { runtime, store, replicaPath, expectedClusterId, etcd } = options;
  checkRelease(replicaPath);
  const bucket = new BucketLog(store, runtime.log);
  const writer = new EntryWriter(runtime.random);
  const image = await tryFor(runtime, { ...options, name: 'opening the metadata' }, (signal) => {
    const opening = { random: runtime.random, bucket, writer, expectedClusterId, signal };
    return etcd ? openClusterLog(opening, etcd) : openLoneLog(opening);
  });
  const etcdLog = etcd && new EtcdLog(etcd, bucket, image.state.clusterId);
  const replica = new Replica(replicaPath);
  try {
    const parts = { runtime, tasks: new Tasks(runtime), replica, driver: etcdLog ?? bucket, bucket, writer };
    const follower = new Follower(parts, image);
    if (etcdLog) followEtcd(parts, follower, etcdLog);
    return new ReplicatedMetadata(parts, follower, options.snapshotEveryEntries);
  } catch (error) {
    replica.close();
    throw error;
  }
}
