import type { Durability, Endpoints } from '#metadata/rows';
import { MiB } from '#runtime/sizes';
import type { AuthSettings } from './auth/identity.ts';
import type { AccessSettings } from './access/access.ts';

/** Sizes and times that users need not choose. Tests and the simulator shrink them. */
export interface Tuning {
  /** The WAL's in-memory tail. */
  tailCacheBytes: number;
  walFileBytes: number;
  /** A segment is sealed once this much is unflushed. */
  segmentBytes: number;
  blockCacheBytes: number;
  /** A journal is not checkpointed until its deltas outweigh both this and its last checkpoint. */
  journalCheckpointBytes: number;
  /** How often retention, merging and garbage collection look for work. */
  upkeepIntervalMs: number;
  /** How many keys one round of compaction takes in, at 32 bytes each. */
  compactionKeys: number;
  /** How long an object outlives its place in the index. */
  garbageGraceMs: number;
  /** A metadata snapshot is written after this many entries. */
  snapshotEveryEntries: number;
  /** Where the SQLite replica is kept: in the data folder, or in memory. */
  replica: 'file' | 'memory';
  /** How long a silent broker counts as alive. */
  leaseMs: number;
  /** Past this, subscriptions stop scanning for new records. */
  queueMemoryBytes: number;
  /** How often the controller compares the brokers' loads. */
  balanceIntervalMs: number;
}

export const DEFAULT_TUNING: Tuning = {
  tailCacheBytes: 64 * MiB,
  walFileBytes: 64 * MiB,
  segmentBytes: 16 * MiB,
  blockCacheBytes: 64 * MiB,
  journalCheckpointBytes: MiB / 4,
  upkeepIntervalMs: 5000,
  compactionKeys: 2_000_000,
  garbageGraceMs: 30_000,
  snapshotEveryEntries: 256,
  replica: 'file',
  leaseMs: 3000,
  queueMemoryBytes: 256 * MiB,
  balanceIntervalMs: 5000,
};

export interface BrokerSettings {
  dataDir: string;
  nodeId: number;
  zone: string | null;
  /** The addresses that others are told. The host has bound these listeners already. */
  endpoints: Endpoints;
  walBytes: number;
  flushIntervalMs: number;
  durability: Durability;
  /** `accept`: start although a WAL with acknowledged writes is gone. */
  onLoss: 'refuse' | 'accept';
  /** Without it, every client is anonymous. */
  auth?: AuthSettings;
  /** With it, whatever no ACL allows is denied. */
  access?: AccessSettings;
  tuning: Tuning;
}
