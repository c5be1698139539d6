import { join } from 'node:path';
import { openMetadata } from '#metadata/open-metadata';
import type { ObjectStore } from '#objectstore/store';
import { inlineInspector, type BatchInspector } from '#protocol/batch-inspector';
import { type Sifter, inlineSifter } from '#protocol/sifter';
import type { Runtime } from '#runtime/runtime';
import { openWalFolder } from '#wal/folder';
import { Access } from './access/access.ts';
import { enforce } from './access/enforce.ts';
import { Authentication } from './auth/authentication.ts';
import { HashQueue } from './auth/login-limits.ts';
import { Meters } from './auth/meters.ts';
import { Quotas } from './auth/quotas.ts';
import { Users } from './auth/users.ts';
import { ClusterAdmin } from './cluster/admin.ts';
import { startIncarnation } from './cluster/incarnation.ts';
import { LoneMembership } from './cluster/lone.ts';
import type { Cluster } from './cluster/membership.ts';
import { listenForNews } from './cluster/news.ts';
import type { Directory } from './cluster/types.ts';
import { Compactor } from './compaction/compactor.ts';
import type { BrokerContext } from './context.ts';
import { Erasures } from './erasure/erasures.ts';
import { Groups } from './groups/groups.ts';
import { Monitoring } from './monitoring/monitoring.ts';
import { Imports } from './imports/imports.ts';
import { Queues } from './queues/queues.ts';
import { Routing } from './routing/routing.ts';
import { type Evaluator, InlineEvaluator } from './schemas/evaluator.ts';
import { Schemas } from './schemas/schemas.ts';
import type { BrokerSettings } from './settings.ts';
import { Shares } from './share/shares.ts';
import { Slots } from './slots/slots.ts';
import { Topics } from './topics/topics.ts';
import { Transactions } from './transactions/transactions.ts';

export interface BrokerOptions {
  runtime: Runtime;
  store: ObjectStore;
  settings: BrokerSettings;
  /** Checks producers' batches. By default on the event loop. */
  inspector?: BatchInspector;
  /** Takes records out of stored batches. By default on the event loop. */
  sifter?: Sifter;
  /** Works on users' schemas. By default on the event loop. */
  evaluator?: Evaluator;
  /** Without it, the broker is alone on its bucket. */
  cluster?: Cluster;
  /** Gives up starting. */
  signal?: AbortSignal;
}

/** The operations that gateways call. The store and etcd stay the caller's to close. */
export interface Broker {
  readonly access: Access;
  readonly authentication: Authentication;
  readonly users: Users;
  readonly quotas: Quotas;
  readonly meters: Meters;
  readonly topics: Topics;
  readonly erasures: Erasures;
  readonly groups: Groups;
  readonly transactions: Transactions;
  readonly queues: Queues;
  readonly shares: Shares;
  readonly schemas: Schemas;
  readonly routing: Routing;
  readonly imports: Imports;
  readonly cluster: ClusterAdmin;
  readonly monitoring: Monitoring;
  readonly directory: Directory;
  /** The first part of `stop`: gives this broker's partitions and slots to others, if there are any, while it serves. */
  handOver(signal: AbortSignal): Promise<void>;
  /** Hands over, flushes everything and stops. If `signal` aborts first, it stops, keeps the WAL and rejects. */
  stop(signal: AbortSignal): Promise<void>;
  /** Stops now. The WAL keeps what is not flushed. */
  abort(): Promise<void>;
}

/** Starts one incarnation of a broker, and resolves once it serves. */
export async function createBroker(options: BrokerOptions): Promise<Broker> {
  const steps: (() => unknown)[] = [];
  let stopping: Promise<void> | undefined;
  const abort = (): Promise<void> =>
    (stopping ??= (async () => {
      for (let step; (step = steps.pop());) await step();
    })());
  try {
    const { retire, ...operations } = await start(options, (step) => steps.push(step));
    return { ...operations, abort, stop: (signal) => retire(signal).finally(abort) };
  } catch (error) {
    await abort();
    throw error;
  }
}

async function start(
  {
    runtime,
    store,
    settings,
    cluster,
    inspector = inlineInspector,
    sifter = inlineSifter,
    evaluator = new InlineEvaluator(),
    signal = new AbortController().signal,
  }: BrokerOptions,
  onStop: (step: () => unknown) => void,
): Promise<Omit<Broker, 'stop' | 'abort'> & { retire: Broker['stop'] }> {
  const { dataDir, tuning } = settings;
  const folder = await openWalFolder(runtime, join(dataDir, 'wal'));
  onStop(() => folder.close());
  const metadata = await openMetadata({
    runtime,
    store,
    replicaPath: tuning.replica === 'file' ? join(dataDir, 'replica.sqlite') : ':memory:',
    snapshotEveryEntries: tuning.snapshotEveryEntries,
    expectedClusterId: folder.clusterId,
    etcd: cluster?.etcd,
    signal,
  });
  onStop(() => metadata.close());
  if (folder.clusterId === undefined) await folder.bind(metadata.clusterId);

  const ground = { runtime, store, metadata, folder, settings, sifter };
  const membership = cluster?.membership(ground) ?? new LoneMembership(ground);
  onStop(() => membership.stop());
  const incarnation = await startIncarnation(ground, { membership, signal, onStop });

  const { directory } = incarnation;
  const context: BrokerContext = {
    runtime,
    metadata,
    shards: incarnation.engine.shards,
    inspector,
    sifter,
    bucketWork: incarnation.engine.upkeep,
    directory,
    calls: membership.calls,
    meters: new Meters(runtime, metadata),
    defaultDurability: settings.durability,
    tuning,
  };
  listenForNews(context);
  const access = new Access(context, settings.access);
  onStop(() => access.stop());
  const hashes = new HashQueue();
  const users = new Users(context, access, hashes);
  const topics = new Topics(context);
  const schemas = new Schemas(context, access, evaluator);
  topics.checkRecordsBy((topic, batch) => schemas.records.check(topic, batch));
  const open = topics.openPartition.bind(topics);
  new Compactor(context, open);
  const erasures = new Erasures(context, store, { incarnationId: incarnation.id, open, scrub: incarnation.scrub });
  onStop(() => erasures.stop());
  const slots = new Slots(context);
  const groups = new Groups(context, slots);
  const transactions = new Transactions(context, { slots, topics, groups });
  const queues = new Queues(context, { topics, slots, groups });
  // Shards close first, which ends whatever the features are waiting for.
  onStop(() =>
    Promise.all([incarnation.engine.stop(), topics.stop(), groups.stop(), transactions.stop(), queues.stop()]),
  );
  const routing = new Routing(context, { topics, groups, transactions });
  const admin = new ClusterAdmin({ context, store, liveness: membership, room: incarnation.engine.room });
  const features = {
    authentication: new Authentication(context, { access, hashes }, settings.auth),
    users,
    quotas: new Quotas(context, access),
    meters: context.meters,
    access,
    topics,
    erasures,
    groups,
    transactions,
    queues,
    schemas,
    shares: new Shares(groups, queues),
    routing,
    imports: new Imports(context, { access, topics, groups, routing }),
    cluster: admin,
    monitoring: new Monitoring(queues.front, access, groups),
    directory,
  };
  if (access.isEnforced) enforce(context, features);
  // The audit trail stops before what it writes through.
  onStop(() => access.trail.stop());
  if (settings.auth) await users.applyAdminSecret(settings.auth, signal);
  return {
    ...features,
    handOver: (deadline) => membership.drain(deadline),
    retire: (deadline) => access.trail.flush(deadline).then(() => incarnation.retire(deadline)),
  };
}
