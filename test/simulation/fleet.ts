/** Real brokers, each behind the real Kafka gateway, on the machines of a world: alone on the bucket, or a cluster. */
import type { Metadata } from '#metadata/types';
import { restoreMetadata } from '#metadata/restore';
import { type BrokerSettings, DEFAULT_TUNING } from '#broker/settings';
import { holdsUnflushed } from '#broker/cluster/placement';
import { isTransient } from '#runtime/errors';
import type { Address } from '#runtime/network';
import { KiB } from '#runtime/sizes';
import { History } from './checker/history.ts';
import { Node, type Run } from './node.ts';
import { SimulatedEtcd } from './world/etcd.ts';
import type { World } from './world/world.ts';

export { asksToAcceptLoss, Node, Run } from './node.ts';

export type FleetSettings = Pick<BrokerSettings, 'walBytes' | 'flushIntervalMs' | 'durability' | 'tuning'>;

/** So small that a few dozen batches fill the WAL, reuse its files and set all upkeep going. */
export const TINY_SETTINGS: FleetSettings = {
  walBytes: 64 * KiB,
  flushIntervalMs: 500,
  durability: 'wal',
  tuning: {
    ...DEFAULT_TUNING,
    tailCacheBytes: 8 * KiB,
    walFileBytes: 8 * KiB,
    segmentBytes: 8 * KiB,
    blockCacheBytes: 32 * KiB,
    journalCheckpointBytes: 512,
    upkeepIntervalMs: 1000,
    garbageGraceMs: 2000,
    snapshotEveryEntries: 16,
    replica: 'memory',
  },
};

export class Fleet {
  readonly history: History;
  readonly etcd: SimulatedEtcd;
  /** Every node that was ever added, running or not. */
  readonly nodes: Node[] = [];
  /** Whether brokers that start from now on are given etcd. */
  isCluster = false;
  /** Since when etcd has again held the log: Infinity while it awaits its restore. Earlier starts may be refused. */
  restoredAtMs = -1;
  /** Set it before damaging a disk or the bucket. */
  mayHoldDamage = false;
  /** Nodes are dealt to these in turn. */
  zones: readonly (string | null)[] = [null];
  /** The registered incarnations that no replica has shown replaced, with the log's index at which each was live. */
  private readonly current = new Map<Run, number>();

  constructor(
    readonly world: World,
    readonly settings: FleetSettings = TINY_SETTINGS,
  ) {
    this.history = new History(world, settings.durability);
    this.etcd = new SimulatedEtcd(world.scheduler, world.random.fork());
  }

  addNode(nodeId = this.nodes.length + 1): Node {
    const node = new Node(this, `broker${this.nodes.length + 1}`, nodeId);
    this.nodes.push(node);
    return node;
  }

  /** What clients bootstrap from. */
  addresses(): Address[] {
    return this.nodes.map(({ address }) => address);
  }

  /** The process that a connection just made to `host` has reached. */
  witnessAt(host: string): Run {
    return this.nodes.find(({ name }) => name === host)!.run!;
  }

  /** The processes that serve and are not paused. */
  running(): Run[] {
    return this.nodes.flatMap(({ run }) => (run?.serving && run.process.life.state === 'running' ? run : []));
  }

  /** Follows a process's replica, to learn which incarnations have been replaced. */
  follow(run: Run, metadata: Metadata): void {
    const look = (): void => {
      const { view, position } = metadata;
      const isLive = ({ incarnationId }: Run): boolean => view.incarnations.get(incarnationId)?.state === 'live';
      if (!this.current.has(run) && isLive(run)) this.current.set(run, position.index);
      for (const [other, index] of this.current) {
        if (other !== run && !other.dead && position.index < index) continue;
        if (!isLive(other)) other.mayBeStale = true;
        if (other.mayBeStale || other.dead) this.current.delete(other);
      }
    };
    metadata.onChange(look);
    look();
  }

  /**
   * Resolves once `members` serve, agree that they and no others are live and own everything, and the bucket says so
   * too. From then on no write depends on a disk that has left.
   */
  async untilWhole(members: readonly Node[]): Promise<void> {
    const isWhole = ({ run, serving }: Node): boolean => {
      if (!serving || !run!.ground) return serving && !this.isCluster;
      const { view } = run!.ground.metadata;
      const rows = [...view.incarnations.all()];
      return (
        rows.length === members.length &&
        members.every((other) => view.incarnations.get(other.run?.incarnationId ?? 0)?.state === 'live') &&
        rows.every((row) => !holdsUnflushed(row) || rows.some(({ walId }) => walId === row.mirror?.walId))
      );
    };
    const isSettled = ({ run }: Node): boolean => !run!.process.metrics.value('weir_metadata_unsettled_entries');
    const settled = new Set<Run>();
    const holds = (): boolean => {
      if (!members.every(isWhole)) settled.clear();
      else for (const node of members) if (isSettled(node)) settled.add(node.run!);
      return settled.size > 0;
    };
    await this.world.until(holds, { timeoutMs: Infinity });
  }

  /** Replaces etcd with an empty one. */
  loseEtcd(): void {
    this.restoredAtMs = Infinity;
    this.etcd.wipe();
  }

  /** Runs `weir metadata restore`, from the machine `operator`, until it succeeds. */
  async restoreEtcd(): Promise<void> {
    const process = this.world.machine('operator').start();
    const { runtime, store, life } = process;
    for (let tries = 0; this.restoredAtMs === Infinity; tries++) {
      try {
        await restoreMetadata({ runtime, store, etcd: this.etcd.attach(life) });
      } catch (error) {
        if (isTransient(error)) continue;
        if (tries === 0 || !String(error).includes('nothing to restore')) throw error;
      }
      this.restoredAtMs = this.world.elapsedMs;
    }
    process.crash();
    this.history.count('restores');
  }
}
