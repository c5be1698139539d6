import type { BrokerContext } from '#broker/context';
import type { Groups } from '#broker/groups/groups';
import type { Refusals } from '#broker/groups/types';
import { checkGroupId } from '#broker/groups/validation';
import type { Principal } from '#broker/principal';
import type { SlotFeature, Slots } from '#broker/slots/slots';
import { type PartitionRef, requireShard, requireShardId } from '#broker/topics/lookup';
import { asRefusal, attempt } from '#broker/topics/outcome';
import type { Partition } from '#broker/topics/partition';
import { ProducerIds } from '#broker/topics/producer-ids';
import type { Topics } from '#broker/topics/topics';
import { yieldToLoop } from '#runtime/clock';
import { WeirError, invalid, isTransient } from '#runtime/errors';
import { Tasks } from '#runtime/tasks';
import { Condition, abortable } from '#runtime/waiting';
import { TransactionCoordinator } from './coordinator.ts';
import { compileFilter } from './filter.ts';
import { Forwarding, type TransactionOperations } from './forwarding.ts';
import { EXPIRY_INTERVAL_MS, MAX_TRANSACTIONAL_ID_BYTES, MAX_TRANSACTION_TIMEOUT_MS } from './limits.ts';
import { Markers } from './markers.ts';
import { type AbortRequest, describeProducers, forceAbort } from './producers.ts';
import type {
  EndRequest,
  Holder,
  InitRequest,
  JoinRequest,
  OffsetsRequest,
  ProducerDescription,
  ProducerIdentity,
  TransactionDescription,
  TransactionFilter,
  TransactionSummary,
} from './types.ts';

const REOPEN_MS = 1000;
const REOPEN_DAMAGED_MS = 60_000;

function checkId(transactionalId: string): void {
  if (transactionalId === '') throw invalid('INVALID_REQUEST', 'the transactional id is empty');
  if (Buffer.byteLength(transactionalId) > MAX_TRANSACTIONAL_ID_BYTES) {
    throw invalid('INVALID_REQUEST', `a transactional id is at most ${MAX_TRANSACTIONAL_ID_BYTES} bytes long`);
  }
}

/**
 * Transactions. An operation on a transactional id must be asked of its coordinator, and `commitOffsets` of the
 * group's; elsewhere they reject as `retriable`, with the code NOT_COORDINATOR. `anywhere` finds the way itself.
 * Records are written by `Topics.produce`.
 */
export class Transactions implements TransactionOperations {
  readonly anywhere: TransactionOperations;
  private readonly forwarding: Forwarding;
  private readonly tasks: Tasks;
  private readonly coordinators: SlotFeature<TransactionCoordinator>;
  private readonly slots: Slots;
  private readonly topics: Topics;
  private readonly groups: Groups;

  constructor(
    private readonly context: BrokerContext,
    { slots, topics, groups }: { slots: Slots; topics: Topics; groups: Groups },
  ) {
    const { runtime } = context;
    const tasks = (this.tasks = new Tasks(runtime));
    [this.slots, this.topics, this.groups] = [slots, topics, groups];
    const markers = new Markers(context, {
      openPartition: (shardId) => topics.openPartition(shardId),
      endOffsets: (shardId, marker) => groups.endTransaction(shardId, marker),
    });
    const producerIds = new ProducerIds(context, tasks.signal);
    const services = {
      runtime,
      tasks,
      newProducerId: () => producerIds.take(),
      deliver: markers.deliver.bind(markers),
    };
    this.coordinators = slots.attach((slot) => new TransactionCoordinator(services, slot));
    this.anywhere = this.forwarding = new Forwarding(context, slots, tasks.signal, this, (request) =>
      this.join(request),
    );
    // Clients retry this code, and know that nothing was written.
    topics.admitTransactionsBy((request) => this.forwarding.admit(request, 'NOT_ENOUGH_REPLICAS'));
    tasks.spawn('opening coordinator slots', (signal) => this.keepSlotsOpen(signal));
    tasks.every('removing expired transactional ids', EXPIRY_INTERVAL_MS, (signal) => this.expire(signal));
    runtime.metrics.gauge(
      { name: 'weir_open_transactions', help: 'Unfinished transactions that this broker coordinates.' },
      () => this.coordinators.opened().reduce((sum, coordinator) => sum + coordinator.openCount, 0),
    );
  }

  stop(): Promise<void> {
    return this.tasks.stop();
  }

  /** Fences the id's earlier holders. Resolves once their last transaction is complete. */
  async init(_principal: Principal, request: InitRequest): Promise<ProducerIdentity> {
    const { transactionalId, timeoutMs } = request;
    checkId(transactionalId);
    if (!Number.isInteger(timeoutMs) || timeoutMs <= 0 || timeoutMs > MAX_TRANSACTION_TIMEOUT_MS) {
      const message = `the transaction time-out is ${timeoutMs} ms, outside 1 to ${MAX_TRANSACTION_TIMEOUT_MS} ms`;
      throw invalid('INVALID_TRANSACTION_TIMEOUT', message);
    }
    return (await this.coordinatorOf(transactionalId)).init(request);
  }

  /** Adds all the partitions or none. If one does not exist, each gets a refusal. */
  async addPartitions(principal: Principal, holder: Holder, partitions: readonly PartitionRef[]): Promise<Refusals> {
    const topics = await this.topics.find(
      principal,
      partitions.map(({ topic }) => topic),
    );
    const found = topics.map((topic, index) =>
      topic instanceof WeirError ? topic : attempt(() => requireShardId(topic, partitions[index]!.partition)),
    );
    const shardIds = found.filter((shardId) => typeof shardId === 'number');
    if (shardIds.length < found.length) {
      const skipped = invalid('OPERATION_NOT_ATTEMPTED', 'another partition of the request does not exist');
      return found.map((shardId) => (shardId instanceof WeirError ? shardId : skipped));
    }
    await this.join({ ...holder, shardIds, joining: 'implicit' });
    return found.map(() => undefined);
  }

  /** Lets the transaction commit offsets for the group. */
  async addGroup(_principal: Principal, holder: Holder, groupId: string): Promise<void> {
    checkGroupId(groupId);
    await this.join({ ...holder, shardIds: [(await this.slots.locate(groupId)).shardId], joining: 'implicit' });
  }

  /** The positions that are not refused one by one become the group's when the transaction commits. */
  commitOffsets(principal: Principal, request: OffsetsRequest): Promise<Refusals> {
    const { groupId, claim, positions, ...writer } = request;
    const admit = async (shardId: number): Promise<number> =>
      this.forwarding.admit({ ...writer, shardIds: [shardId] }, 'COORDINATOR_LOAD_IN_PROGRESS');
    return this.groups.stageOffsets(principal, groupId, { claim, positions, producerId: writer.producerId, admit });
  }

  /** Resolves once the verdict is safe, with the identity for the holder's next transaction. */
  async end(_principal: Principal, request: EndRequest): Promise<ProducerIdentity> {
    return (await this.coordinatorOf(request.transactionalId)).end(request);
  }

  async describe(_principal: Principal, transactionalId: string): Promise<TransactionDescription> {
    const { shardIds, ...summary } = await (await this.coordinatorOf(transactionalId)).describe(transactionalId);
    const { view } = this.context.metadata;
    const topics = new Map<string, TransactionDescription['topics'][number]>();
    for (const shardId of shardIds) {
      const shard = view.shards.get(shardId);
      const topic = shard?.topicId ? view.topics.get(shard.topicId)?.name : undefined;
      if (!shard || topic === undefined) continue;
      if (!topics.has(topic)) topics.set(topic, { topic, partitions: [] });
      topics.get(topic)!.partitions.push(shard.number);
    }
    return { ...summary, topics: [...topics.values()] };
  }

  /** The transactional ids that this broker coordinates. */
  async list(_principal: Principal, filter: TransactionFilter): Promise<TransactionSummary[]> {
    const passes = await compileFilter(filter, this.context.runtime.clock.nowMs());
    const coordinators = await this.coordinators.openAll();
    return (await Promise.all(coordinators.map((coordinator) => coordinator.list()))).flat().filter(passes);
  }

  /** Asked of the partition's leader. */
  async describeProducers(_principal: Principal, ref: PartitionRef): Promise<ProducerDescription[]> {
    return describeProducers(await this.partitionOf(ref));
  }

  /** Asked of the partition's leader. It is the remedy for a transaction that its coordinator lost in an accepted loss. */
  async forceAbort(_principal: Principal, ref: PartitionRef, request: AbortRequest): Promise<void> {
    return forceAbort(this.context, await this.partitionOf(ref), request);
  }

  private async join(request: JoinRequest): Promise<number> {
    return (await this.coordinatorOf(request.transactionalId)).join(request);
  }

  private partitionOf(ref: PartitionRef): Promise<Partition> {
    return this.topics.openPartition(requireShard(this.context, ref).id);
  }

  private coordinatorOf(transactionalId: string): Promise<TransactionCoordinator> {
    checkId(transactionalId);
    return this.coordinators.open(transactionalId);
  }

  /** A slot that has just arrived may hold transactions that nobody will ask about, and that readers wait for. */
  private async keepSlotsOpen(signal: AbortSignal): Promise<void> {
    const { runtime, metadata } = this.context;
    const moves = new Condition();
    let isDue = true;
    const unwatch = metadata.onChange((changes) => {
      if (!changes.some((change) => change.table === 'shards' && change.after?.topicId === null)) return;
      isDue = true;
      moves.notify();
    });
    try {
      for (;;) {
        await moves.until(() => isDue, signal);
        await yieldToLoop(runtime.clock);
        isDue = false;
        await abortable(this.coordinators.openAll(), signal).catch(async (error: unknown) => {
          if (asRefusal(error).kind === 'corrupt') runtime.log.error({ err: error }, 'a coordinator slot is damaged');
          await moves.next(signal, {
            clock: runtime.clock,
            timeoutMs: isTransient(error) ? REOPEN_MS : REOPEN_DAMAGED_MS,
          });
          isDue = true;
        });
      }
    } finally {
      unwatch();
    }
  }

  private async expire(signal: AbortSignal): Promise<void> {
    for (const coordinator of this.coordinators.opened()) {
      await abortable(coordinator.expire(), signal).catch((error: unknown) => {
        if (signal.aborted || !isTransient(error)) throw error;
      });
    }
  }
}
