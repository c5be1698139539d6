/** Topics and their partitions: every operation that a gateway may call. */
import type { TopicRow } from '#metadata/rows';
import type { LogPosition } from '#metadata/types';
import { assert, present } from '#runtime/assert';
import { type WeirError, invalid } from '#runtime/errors';
import { Tasks } from '#runtime/tasks';
import type { Location, Node } from '../cluster/types.ts';
import type { BrokerContext } from '../context.ts';
import type { Principal } from '../principal.ts';
import type { Host } from '../streams/types.ts';
import { Admin, type AdminOptions } from './admin.ts';
import { describeBrokerConfigs } from './broker-configs.ts';
import { Catalog } from './catalog.ts';
import type { ConfigDescription } from './config-values.ts';
import type { ConfigChange, CreatedTopic, NewTopic, TopicGrowth } from './decisions.ts';
import { type FetchRequest, type Fetched, Fetching } from './fetch.ts';
import { type LedPartitionRef, type PartitionRef, type TopicRef, findTopic } from './lookup.ts';
import { type EpochEnd, type FoundOffset, type OffsetQuery, Offsets, type RecordDeletion } from './offsets.ts';
import { type Outcome, attempt } from './outcome.ts';
import { type Attachment, type AttachmentFactory, Partition } from './partition.ts';
import { type Admit, type CheckRecords, type Appended, type ProduceRequest, Producing } from './produce.ts';
import { ProducerIds } from './producer-ids.ts';
import { Retention } from './retention.ts';
import { describeTopicConfigs } from './topic-configs.ts';

export interface TopicsOptions {
  /** Whether a client that allows it creates a topic by asking for it. On by default. */
  autoCreateTopics?: boolean;
  /** 1 by default. */
  defaultPartitions?: number;
}

export interface ClusterDescription {
  clusterId: string;
  controllerId: number;
  nodes: Node[];
  /** How far this broker has read the metadata log. */
  position: LogPosition;
}

export class Topics {
  private readonly tasks: Tasks;
  private readonly options: Required<TopicsOptions>;
  private readonly factories: AttachmentFactory[] = [];
  private readonly partitions: Host<Partition>;
  private readonly admin: Admin;
  private readonly catalog: Catalog;
  private readonly producerIds: ProducerIds;
  private readonly producing: Producing;
  private readonly fetching: Fetching;
  private readonly offsets: Offsets;

  constructor(
    private readonly context: BrokerContext,
    { autoCreateTopics = true, defaultPartitions = 1 }: TopicsOptions = {},
  ) {
    const { runtime, shards, tuning } = context;
    const tasks = (this.tasks = new Tasks(runtime));
    this.options = { autoCreateTopics, defaultPartitions };
    this.partitions = shards.host('partition', (shard) => Partition.open(context, tasks, shard, this.factories));
    this.admin = new Admin(context, tasks.signal, defaultPartitions);
    this.catalog = new Catalog(context, tasks.signal, this.admin);
    this.producerIds = new ProducerIds(context, tasks.signal);
    this.producing = new Producing(context, tasks, this.partitions);
    this.fetching = new Fetching(context, this.partitions);
    this.offsets = new Offsets(context, tasks.signal, this.partitions);

    const retention = new Retention(context, this.partitions);
    tasks.every('retention', tuning.upkeepIntervalMs, (signal) => retention.sweep(signal));
    tasks.every('retention within ranges', tuning.upkeepIntervalMs, (signal) => retention.sweepWithinRanges(signal));
    tasks.every('partition upkeep', tuning.upkeepIntervalMs, () => {
      const nowMs = runtime.clock.nowMs();
      for (const partition of this.partitions.opened()) partition.upkeep(nowMs);
    });
  }

  /** Ends waits and background work. Open partitions can still be handed over afterwards. */
  async stop(): Promise<void> {
    this.producing.stop();
    this.fetching.stop();
    await this.tasks.stop();
  }

  /**
   * Gives every partition another feature's state, made anew for each opening. Returns the way to reach it by shard id.
   * Call it before any partition opens.
   */
  attach<T extends Attachment>(create: AttachmentFactory<T>): (shardId: number) => Promise<T> {
    assert([...this.partitions.opened()].length === 0, 'features attach before any partition opens');
    this.factories.push(create);
    return async (shardId) =>
      present((await this.partitions.open(shardId)).attachments.get(create), 'an attachment') as T;
  }

  /** The partition on a shard that this broker serves, for the broker's other features. */
  openPartition(shardId: number): Promise<Partition> {
    return this.partitions.open(shardId);
  }

  /** Says who admits a transaction to a partition. Call it while the broker is being assembled. */
  admitTransactionsBy(admit: Admit): void {
    this.producing.admit = admit;
  }

  /** Says who holds records to their schemas. Call it while the broker is being assembled. */
  checkRecordsBy(check: CheckRecords): void {
    this.producing.checkRecords = check;
  }

  describeCluster(_principal: Principal): ClusterDescription {
    const { directory, metadata } = this.context;
    return {
      clusterId: directory.clusterId,
      controllerId: directory.controllerId(),
      nodes: directory.nodes(),
      position: metadata.position,
    };
  }

  /** Every topic, by name. */
  list(_principal: Principal): TopicRow[] {
    return [...this.context.metadata.view.topics.all()].sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  find(
    _principal: Principal,
    refs: readonly TopicRef[],
    { missing = 'refuse', configs }: { missing?: 'refuse' | 'create'; configs?: NewTopic['configs'] } = {},
  ): Promise<Outcome<TopicRow>[]> {
    const creates = missing === 'create' && this.options.autoCreateTopics;
    return creates ? this.catalog.findOrCreate(refs, configs) : this.catalog.find(refs);
  }

  /** Where a partition is served, by this broker's replica. Undefined if there is no such partition. */
  locate(_principal: Principal, { topic, partition }: PartitionRef): Location | undefined {
    const shardId = findTopic(this.context.metadata.view, topic)?.shardIds[partition];
    return shardId === undefined ? undefined : this.context.directory.locate(shardId);
  }

  /** The size of each partition of `topic` that this broker serves. */
  sizes(_principal: Principal, topic: TopicRow): { partition: number; sizeBytes: number }[] {
    return topic.shardIds.flatMap((shardId, partition) => {
      const shard = this.context.shards.get(shardId);
      return shard ? [{ partition, sizeBytes: shard.log.sizeBytes }] : [];
    });
  }

  create(
    _principal: Principal,
    topics: readonly NewTopic[],
    options: AdminOptions = {},
  ): Promise<Outcome<CreatedTopic>[]> {
    return this.admin.create(topics, options);
  }

  delete(_principal: Principal, refs: readonly TopicRef[], options: AdminOptions = {}): Promise<Outcome<TopicRow>[]> {
    return this.admin.delete(refs, options);
  }

  addPartitions(
    _principal: Principal,
    topics: readonly TopicGrowth[],
    options: AdminOptions = {},
  ): Promise<Outcome<undefined>[]> {
    return this.admin.grow(topics, options);
  }

  configure(
    _principal: Principal,
    changes: readonly ConfigChange[],
    options: AdminOptions = {},
  ): Promise<Outcome<undefined>[]> {
    return this.admin.configure(changes, options);
  }

  /** Every config of a topic, as `find` or `create` returned it. */
  describeConfigs(_principal: Principal, topic: Pick<TopicRow, 'name' | 'configs'>): ConfigDescription[] {
    return describeTopicConfigs(topic.configs, this.context.defaultDurability);
  }

  /** A broker knows only its own configs. */
  describeBrokerConfigs(_principal: Principal, nodeId: number): ConfigDescription[] {
    const { directory, defaultDurability, tuning } = this.context;
    const node = directory.self;
    if (nodeId !== node.nodeId)
      throw invalid('INVALID_REQUEST', `This is broker ${node.nodeId}; ask broker ${nodeId} itself`);
    return describeBrokerConfigs({
      ...this.options,
      node,
      defaultDurability,
      retentionCheckMs: tuning.upkeepIntervalMs,
    });
  }

  /** Broker configs are set at start, so this only ever says why not. */
  configureBroker(_principal: Principal, { mode, edits }: ConfigChange): WeirError | undefined {
    // Nothing is ever set, so deleting succeeds. `kafka-reassign-partitions --verify` ends by deleting throttles.
    if (mode === 'edit' && edits.every(({ operation }) => operation === 'delete')) return undefined;
    return invalid('INVALID_REQUEST', 'Broker configs cannot be changed while it runs; set them with `weir serve`');
  }

  /** An id for an idempotent producer, which starts at epoch 0. */
  newProducerId(_principal: Principal): Promise<number> {
    return this.producerIds.take();
  }

  /** The writes have their place in each partition's order when this returns. It never rejects. */
  produce(_principal: Principal, request: ProduceRequest): Promise<Outcome<Appended>[]> {
    return this.producing.produce(request);
  }

  fetch(_principal: Principal, request: FetchRequest): Promise<Outcome<Fetched>[]> {
    return this.fetching.fetch(request);
  }

  listOffsets(
    _principal: Principal,
    queries: readonly OffsetQuery[],
    { timeoutMs }: { timeoutMs?: number } = {},
  ): Promise<Outcome<FoundOffset>[]> {
    return this.offsets.list(queries, timeoutMs);
  }

  /** Where the records that a consumer may have read at `leaderEpoch` end. */
  endOfEpoch(_principal: Principal, ref: LedPartitionRef, leaderEpoch: number): Outcome<EpochEnd> {
    return attempt(() => this.offsets.endOfEpoch(ref, leaderEpoch));
  }

  /** Gives each partition's new start offset. */
  deleteRecords(
    _principal: Principal,
    deletions: readonly RecordDeletion[],
    { timeoutMs }: { timeoutMs?: number } = {},
  ): Promise<Outcome<number>[]> {
    return this.offsets.deleteRecords(deletions, timeoutMs);
  }
}
