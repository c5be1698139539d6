import type { BufferPool } from './buffer-pool.ts';
import type { Clock } from './clock.ts';
import type { Disk } from './disk.ts';
import type { Logger } from './log.ts';
import type { Metrics } from './metrics.ts';
import type { Network } from './network.ts';
import type { Random } from './random.ts';

/** Everything that a broker takes from its surroundings, apart from the bucket and etcd. */
export interface Runtime {
  readonly clock: Clock;
  readonly random: Random;
  readonly disk: Disk;
  readonly network: Network;
  readonly buffers: BufferPool;
  readonly log: Logger;
  readonly metrics: Metrics;
  /** Reports that this incarnation cannot go on: a failed fsync, a broken invariant, a fence. The host stops it. */
  readonly fatal: (error: unknown) => void;
}
