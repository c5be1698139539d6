import type { Durability } from '#metadata/rows';
import type { Metadata } from '#metadata/types';
import type { BatchInspector } from '#protocol/batch-inspector';
import type { Sifter } from '#protocol/sifter';
import type { Runtime } from '#runtime/runtime';
import type { Meters } from './auth/meters.ts';
import type { Calls, Directory } from './cluster/types.ts';
import type { Tuning } from './settings.ts';
import type { Shards } from './streams/types.ts';
import type { BucketWork } from './streams/upkeep/types.ts';

/** What a feature of the broker (topics, groups) is built on. */
export interface BrokerContext {
  readonly runtime: Runtime;
  readonly metadata: Metadata;
  readonly shards: Shards;
  readonly directory: Directory;
  readonly calls: Calls;
  readonly meters: Meters;
  readonly inspector: BatchInspector;
  readonly sifter: Sifter;
  readonly bucketWork: BucketWork;
  /** For topics without `weir.durability`, and for coordinator slots. */
  readonly defaultDurability: Durability;
  readonly tuning: Tuning;
}
