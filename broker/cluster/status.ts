import type { IncarnationRow, ShardRow } from '#metadata/rows';
import type { ObjectStore } from '#objectstore/store';
import { withTimeLimit } from '#runtime/clock';
import { messageOf } from '#runtime/errors';
import { formatAddress } from '#runtime/network';
import type { BrokerContext } from '../context.ts';
import { awaitsRecovery, liveHolders } from './loss.ts';
import type { Liveness } from './membership.ts';
import type { Method } from './types.ts';

const PROBE_TIMEOUT_MS = 1500;
const STATUS_COMMAND = 'weir cluster status';

export interface BrokerStatus {
  nodeId: number;
  zone: string | null;
  kafka: string;
  state: 'serving' | 'draining' | 'drained' | 'unreachable' | 'fenced';
  controller: boolean;
  /** The broker that holds its mirror copy. Null while it acknowledges from the bucket, or alone. */
  mirrorNodeId: number | null;
  partitions: number;
  slots: number;
  formats: Record<string, number>;
}

export interface Unavailable {
  /** Null for a coordinator slot, whose number is in `partition`. */
  topic: string | null;
  partition: number;
  cause: string;
  /** What to do or run next. */
  next: string;
}

export interface ClusterStatus {
  clusterId: string;
  mode: IncarnationRow['mode'];
  /** The broker that answered. */
  nodeId: number;
  /** Why each cannot be reached from this broker, or null. */
  etcdProblem: string | null;
  bucketProblem: string | null;
  brokers: BrokerStatus[];
  unavailable: Unavailable[];
}

type Reason = Pick<Unavailable, 'cause' | 'next'>;

export interface StatusOptions {
  context: BrokerContext;
  store: ObjectStore;
  liveness: Liveness;
  room: { isFull: boolean };
}

/** What only a broker itself knows. */
interface Health<Ids> {
  /** The shards that the replica gives it and that it does not serve. */
  unserved: Ids;
  isWalFull: boolean;
}

type Answers = ReadonlyMap<number, Health<ReadonlySet<number>>>;

const HEALTH: Method<null, Health<number[]>> = { name: 'cluster.health' };

/** Rejects unless the bucket answers. */
export async function probeBucket(store: ObjectStore, signal: AbortSignal): Promise<void> {
  await store.get('reachable', { signal });
}

/** Puts together a cluster's state from this broker's replica and from what answers it now. */
export class StatusReporter {
  constructor(private readonly options: StatusOptions) {
    const { calls, metadata, shards, directory } = options.context;
    calls.handle(HEALTH, () => ({
      isWalFull: options.room.isFull,
      unserved: [...metadata.view.shards.all()]
        .filter((row) => directory.locate(row.id)?.leader?.nodeId === directory.self.nodeId && !shards.get(row.id))
        .map((row) => row.id),
    }));
  }

  async report(): Promise<ClusterStatus> {
    const { context, store, liveness } = this.options;
    const { metadata, directory, calls } = context;
    const { view } = metadata;
    const answers = new Map<number, Health<Set<number>>>();
    const live = [...view.incarnations.all()].filter((row) => row.state === 'live');
    const isClustered = live.some((row) => row.mode === 'cluster');
    const [bucketProblem, logProblem] = await Promise.all([
      this.problemOf('the bucket', (signal) => probeBucket(store, signal)),
      // An etcd that has lost its data grants leases all the same. Only reading the log tells.
      isClustered ? this.problemOf('etcd', (signal) => metadata.catchUp(signal)) : null,
      ...live.map((row) =>
        this.problemOf('a broker', async (signal) => {
          const health = await calls.call(row, HEALTH, null, signal);
          answers.set(row.id, { ...health, unserved: new Set(health.unserved) });
        }),
      ),
    ]);
    const etcdProblem = logProblem ?? (liveness.alive() ? null : 'this broker has no lease in etcd');
    // Reading the log may need the bucket, so the bucket is blamed first.
    const outage = bucketProblem ? 'the bucket' : etcdProblem ? 'etcd' : undefined;

    const shards = [...view.shards.all()];
    const rows = [...view.incarnations.all()].sort((a, b) => a.nodeId - b.nodeId || a.id - b.id);
    return {
      clusterId: directory.clusterId,
      mode: isClustered ? 'cluster' : 'lone',
      nodeId: directory.self.nodeId,
      etcdProblem,
      bucketProblem,
      brokers: rows.filter((row) => row.state !== 'recovered').map((row) => this.describe(row, shards, answers)),
      unavailable: shards.flatMap((shard) => {
        const reason = this.whyUnavailable(shard, answers, outage);
        const topic = shard.topicId === null ? null : (view.topics.get(shard.topicId)?.name ?? null);
        return reason ? { topic, partition: shard.number, ...reason } : [];
      }),
    };
  }

  private problemOf(what: string, probe: (signal: AbortSignal) => Promise<unknown>): Promise<string | null> {
    return withTimeLimit(this.options.context.runtime.clock, PROBE_TIMEOUT_MS, (signal) =>
      probe(signal).then(
        () => null,
        (error: unknown) => (signal.aborted ? `${what} does not answer` : messageOf(error)),
      ),
    );
  }

  private describe(row: IncarnationRow, shards: ShardRow[], answers: Answers): BrokerStatus {
    const { context, liveness } = this.options;
    const owned = shards.filter((shard) => shard.owner === row.id);
    const slots = owned.filter((shard) => shard.topicId === null).length;
    const mirrors = [...context.metadata.view.incarnations.all()].some(
      (other) => other.state !== 'recovered' && other.mirror?.walId === row.walId,
    );
    let state: BrokerStatus['state'] = 'serving';
    if (row.state !== 'live') state = 'fenced';
    else if (!answers.has(row.id)) state = 'unreachable';
    else if (row.draining) state = owned.length > 0 || mirrors ? 'draining' : 'drained';
    return {
      nodeId: row.nodeId,
      zone: row.zone,
      kafka: formatAddress(row.endpoints.kafka),
      state,
      controller: liveness.controller() === row.id,
      mirrorNodeId: row.mirror?.nodeId ?? null,
      partitions: owned.length - slots,
      slots,
      formats: row.formats,
    };
  }

  private whyUnavailable(shard: ShardRow, answers: Answers, outage: string | undefined): Reason | undefined {
    const { view } = this.options.context.metadata;
    const owner = view.incarnations.get(shard.owner);
    const waiting = (cause: string): Reason =>
      outage
        ? { cause: `${cause}, and ${outage} is unreachable`, next: `bring ${outage} back${restoreHint(outage)}` }
        : { cause, next: `wait a few seconds, then run: ${STATUS_COMMAND}` };

    if (owner?.state === 'live') {
      const health = answers.get(owner.id);
      if (!health) return waiting(`broker ${owner.nodeId} does not answer`);
      if (health.unserved.has(shard.id)) return waiting(`broker ${owner.nodeId} is opening it or handing it over`);
      if (outage && health.isWalFull)
        return waiting(`it takes no writes, since the WAL of broker ${owner.nodeId} is full`);
      if (!outage || (shard.exposed && (owner.mode === 'lone' || mirrorAnswers(owner)))) return undefined;
      return waiting('it takes no writes, since they are acknowledged from the bucket');
    }
    if (!owner || !awaitsRecovery(owner) || !shard.exposed) return waiting('it has no owner yet');
    const [holder] = liveHolders(view, owner);
    if (holder) return waiting(`broker ${holder.nodeId} is recovering the writes of broker ${owner.nodeId}`);
    const brokers = [owner.nodeId, ...(owner.mirror ? [owner.mirror.nodeId] : [])];
    const disks = brokers.map((nodeId) => `broker ${nodeId}`).join(' or ');
    return {
      cause: `its latest writes are only on the disk of ${disks}, and no running broker can read them`,
      next: `start ${disks} on its old data folder, or give those writes up with: weir cluster recover --accept-loss`,
    };

    function mirrorAnswers({ mirror }: IncarnationRow): boolean {
      return [...view.incarnations.all()].some((row) => row.walId === mirror?.walId && answers.has(row.id));
    }
  }
}

function restoreHint(outage: string): string {
  return outage === 'etcd' ? '; if its data is lost, run: weir metadata restore' : '';
}
