import type { Etcd } from '#metadata/etcd/types';
import type { IncarnationRow } from '#metadata/rows';
import type { Metadata, View } from '#metadata/types';
import type { ObjectStore } from '#objectstore/store';
import type { Sifter } from '#protocol/sifter';
import type { Runtime } from '#runtime/runtime';
import type { WalFolder } from '#wal/types';
import type { BrokerSettings } from '../settings.ts';
import type { Engine, EngineOptions } from '../streams/engine.ts';
import type { Safety } from '../streams/wal-writer.ts';
import type { Holder } from './holder.ts';
import type { Calls } from './types.ts';

/** What a broker has before it is anybody. */
export interface Ground {
  runtime: Runtime;
  store: ObjectStore;
  metadata: Metadata;
  folder: WalFolder;
  settings: BrokerSettings;
  sifter?: Sifter;
}

/** What it has once it is an incarnation. */
export interface Member {
  self: IncarnationRow;
  engine: Engine;
  holder: Holder;
}

/** The way into a cluster. It comes from `clusterOf`, which a lone broker never loads. */
export interface Cluster {
  etcd: Etcd;
  membership(ground: Ground): Membership;
}

/** What this broker can tell of etcd. */
export interface Liveness {
  /** The incarnations with a lease, or undefined while etcd is out of reach. */
  alive(): ReadonlySet<number> | undefined;
  controller(): number | undefined;
}

/** How a broker stands to others: alone on its bucket, or in a cluster. The calls come in the order listed. */
export interface Membership extends Liveness {
  readonly mode: IncarnationRow['mode'];
  /** What vouches for the WAL at first. */
  readonly safety: Safety;
  readonly duties: EngineOptions['duties'];
  readonly calls: Calls;

  /** The live incarnations that this start replaces. Throws if it may not start. Runs inside decisions. */
  predecessors(view: View): IncarnationRow[];
  /** Runs between reserving the id and registering it. */
  apply(incarnationId: number, signal: AbortSignal): Promise<void>;
  /** Takes up the incarnation's duties, and resolves once it may serve. */
  join(member: Member, signal: AbortSignal): Promise<void>;
  closeCopy(name: string): Promise<void>;
  /** As `MirrorCopies.scrub`. */
  scrubCopy?(name: string, rest: () => Promise<void>, signal: AbortSignal): Promise<boolean>;
  /** Hands over all that can be handed over, before the last flush. */
  drain(signal: AbortSignal): Promise<void>;
  /** Whether others no longer depend on this broker's disk. Runs inside decisions. */
  mayRetire(view: View): boolean;
  stop(): Promise<void>;
}
