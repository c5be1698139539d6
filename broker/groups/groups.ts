import type { Node } from '#broker/cluster/types';
import type { BrokerContext } from '#broker/context';
import type { Principal } from '#broker/principal';
import type { SlotFeature, Slots } from '#broker/slots/slots';
import type { ShardRow } from '#metadata/rows';
import type { Marker } from '#protocol/markers';
import { invalid, isTransient, type WeirError } from '#runtime/errors';
import { randomId } from '#runtime/random';
import { Tasks } from '#runtime/tasks';
import { abortable } from '#runtime/waiting';
import { configsOf, GroupConfigs, timingOf } from './configs.ts';
import { Coordinator } from './coordinator.ts';
import { MAX_ID_BYTES, SWEEP_INTERVAL_MS, WAITING_HEARTBEAT_MS } from './limits.ts';
import { NO_POSITION, positionAfter, type GivenOffset, type OffsetKey, type StoredOffset } from './offsets.ts';
import { type FetchedPosition, PendingOffsets, type StagedCommit } from './pending-offsets.ts';
import { TopicIndex } from './topic-index.ts';
import type {
  EpochGroupDescription,
  EpochGroupType,
  EpochHeartbeat,
  GroupDescription,
  GroupSummary,
  HeartbeatOutcome,
  JoinRequest,
  JoinResult,
  MemberClaim,
  MemberIdentity,
  PartitionPosition,
  Refusals,
  SyncRequest,
  SyncResult,
  TopicPartition,
} from './types.ts';
import { checkCommitSize, checkGroupId, checkHeartbeat, checkJoin, checkNamed, metadataRefusal } from './validation.ts';

/** Names in any case. An empty list lets every group through. */
export interface GroupFilter {
  readonly states: readonly string[];
  readonly types: readonly string[];
}

/**
 * Consumer groups and their offsets. Each operation must be asked of the group's coordinator; elsewhere it rejects as
 * `retriable`, with the code NOT_COORDINATOR. Other refusals carry Kafka's codes too.
 */
export class Groups {
  readonly configs: GroupConfigs;
  /** Deletes what a share group has outside its coordinator. */
  beforeDeletingShareGroup: (groupId: string) => Promise<unknown> = () => Promise.resolve();
  private readonly tasks: Tasks;
  private readonly topics: TopicIndex;
  private readonly coordinators: SlotFeature<Coordinator>;
  private readonly pending: SlotFeature<PendingOffsets>;

  constructor(
    private readonly context: BrokerContext,
    private readonly slots: Slots,
  ) {
    this.tasks = new Tasks(context.runtime);
    this.configs = new GroupConfigs(context, this.tasks.signal);
    this.topics = new TopicIndex(context.runtime.clock, context.metadata);
    const surroundings = {
      topics: this.topics,
      sessionTimeoutMs: (groupId: string, type: EpochGroupType) => this.timingOf(groupId, type).sessionTimeoutMs,
    };
    this.coordinators = slots.attach((slot) => new Coordinator(context.runtime, slot, this.tasks, surroundings));
    this.pending = slots.attach((slot) => new PendingOffsets(context.runtime.clock, slot, this.coordinators.of(slot)));
    this.tasks.every('removing expired groups', SWEEP_INTERVAL_MS, (signal) => this.sweep(signal));
  }

  /** Refuses the joins and syncs that wait. What is stored stays as it is, so members go on after a restart. */
  stop(): Promise<void> {
    this.topics.stop();
    return this.tasks.stop();
  }

  /** Any broker answers. `key` is a group id or a transactional id: both hash to the same slots. */
  findCoordinator(_principal: Principal, key: string): Promise<Node> {
    return this.slots.coordinatorOf(key);
  }

  /** Resolves when the rebalance has gathered its members, which can take the group's longest rebalance time-out. */
  async join(principal: Principal, groupId: string, request: JoinRequest): Promise<JoinResult> {
    checkNamed(groupId);
    checkJoin(request);
    const clientId = cut(request.clientId);
    // The group keeps the metadata, so it must not be a view of the request's whole buffer.
    const protocols = request.protocols.map(({ name, metadata }) => ({ name, metadata: Buffer.from(metadata) }));
    const freshMemberId = `${request.instanceId ?? clientId}-${randomId(this.context.runtime.random)}`;
    const coordinator = await this.coordinatorOf(groupId);
    await this.topics.prepare(coordinator.patternsOf(groupId));
    return coordinator.join(
      groupId,
      { ...request, clientId, protocols },
      { clientHost: principal.host, freshMemberId },
    );
  }

  /** Resolves once the leader's assignment is safe. */
  async sync(_principal: Principal, groupId: string, request: SyncRequest): Promise<SyncResult> {
    checkNamed(groupId);
    const assignments = request.assignments.map((given) => ({ ...given, assignment: Buffer.from(given.assignment) }));
    return (await this.coordinatorOf(groupId)).sync(groupId, { ...request, assignments });
  }

  async heartbeat(_principal: Principal, groupId: string, claim: MemberClaim): Promise<void> {
    checkNamed(groupId);
    return (await this.coordinatorOf(groupId)).heartbeat(groupId, claim);
  }

  /** The heartbeat of a member of a consumer or share group. The answer says when to send the next. */
  async epochHeartbeat(
    principal: Principal,
    groupId: string,
    given: Omit<EpochHeartbeat, 'clientHost'>,
  ): Promise<HeartbeatOutcome & { intervalMs: number }> {
    const request = { ...given, clientId: cut(given.clientId), clientHost: principal.host };
    checkHeartbeat(groupId, request);
    const coordinator = await this.coordinatorOf(groupId);
    await this.topics.prepare([...coordinator.patternsOf(groupId), ...(request.pattern ? [request.pattern] : [])]);
    const outcome = await coordinator.epochHeartbeat(groupId, request);
    const { intervalMs } = this.timingOf(groupId, request.type);
    return { ...outcome, intervalMs: outcome.isWaiting ? Math.min(intervalMs, WAITING_HEARTBEAT_MS) : intervalMs };
  }

  async leave(_principal: Principal, groupId: string, leavers: readonly MemberIdentity[]): Promise<Refusals> {
    checkNamed(groupId);
    return (await this.coordinatorOf(groupId)).leave(groupId, leavers);
  }

  /** The positions that are not refused one by one are stored together. Rejects if the group refuses the commit. */
  async commitOffsets(
    _principal: Principal,
    groupId: string,
    { claim, positions }: { claim: MemberClaim; positions: readonly PartitionPosition[] },
  ): Promise<Refusals> {
    const coordinator = await this.coordinatorOf(groupId);
    const { offsets, refusals } = this.toStored(positions);
    await coordinator.commit(groupId, claim, offsets);
    return refusals;
  }

  /**
   * As `commitOffsets`, but the positions wait for the end of a transaction. `admit` has that transaction's coordinator
   * accept this slot's shard, and gives the transaction's number.
   */
  async stageOffsets(
    _principal: Principal,
    groupId: string,
    { claim, positions, producerId, admit }: StagedCommit,
  ): Promise<Refusals> {
    const pending = await this.pendingOf(groupId);
    const { offsets, refusals } = this.toStored(positions);
    const number = await admit(pending.shardId);
    await pending.stage({ producerId, number, groupId, offsets }, claim);
    return refusals;
  }

  /** Takes a marker from a transaction's coordinator, for the groups of one slot. */
  async endTransaction(slotShardId: number, marker: Marker): Promise<void> {
    return (await this.pending.openShard(slotShardId)).end(marker);
  }

  /** Rejects if `claim` is not the present epoch of a member of this consumer group. Other groups take any claim. */
  async allowFetch(_principal: Principal, groupId: string, claim: MemberClaim): Promise<void> {
    return (await this.coordinatorOf(groupId)).allowFetch(groupId, claim);
  }

  /** The position in each partition, in order. An unknown group, topic or partition has nothing stored. */
  async fetchOffsets(
    _principal: Principal,
    groupId: string,
    partitions: readonly TopicPartition[],
  ): Promise<FetchedPosition[]> {
    const pending = await this.pendingOf(groupId);
    const keys = partitions.map((partition) => this.findPartition(partition)?.key);
    const unstable = pending.unstableOffsets(groupId);
    const offsets = await pending.coordinator.offsetsAt(groupId, keys);
    return partitions.map((partition, index) => {
      const position = (offsets[index] && this.positionOf(offsets[index])) ?? { ...partition, ...NO_POSITION };
      return keys[index] && unstable.get(keys[index]) ? { ...position, isUnstable: true } : position;
    });
  }

  /** Every stored position in a topic that still exists. */
  async fetchAllOffsets(_principal: Principal, groupId: string): Promise<FetchedPosition[]> {
    const pending = await this.pendingOf(groupId);
    const unstable = pending.unstableOffsets(groupId);
    return (await pending.coordinator.allOffsets(groupId)).flatMap((stored) => {
      const position = this.positionOf(stored);
      return position && unstable.get(stored) ? { ...position, isUnstable: true } : (position ?? []);
    });
  }

  async deleteOffsets(
    _principal: Principal,
    groupId: string,
    partitions: readonly TopicPartition[],
  ): Promise<Refusals> {
    checkNamed(groupId);
    const coordinator = await this.coordinatorOf(groupId);
    const keys = partitions.map((partition) => this.findPartition(partition)?.key);
    const known = partitions.flatMap(({ topic }, index) => (keys[index] ? { ...keys[index], topic } : []));
    const inUse = await coordinator.deleteOffsets(groupId, known);
    return partitions.map((partition, index) => {
      if (!keys[index]) return unknownPartition(partition);
      if (!inUse.has(partition.topic)) return undefined;
      return invalid('GROUP_SUBSCRIBED_TO_TOPIC', `members of the group read the topic ${partition.topic}`);
    });
  }

  /** Of a group of any type. Rejects with the code GROUP_ID_NOT_FOUND if there is none. */
  async summary(_principal: Principal, groupId: string): Promise<GroupSummary> {
    return (await this.coordinatorOf(groupId)).summary(groupId);
  }

  /** Rejects with the code GROUP_ID_NOT_FOUND if there is no such classic group. */
  async describe(_principal: Principal, groupId: string): Promise<GroupDescription> {
    return (await this.coordinatorOf(groupId)).describe(groupId);
  }

  /** Rejects with the code GROUP_ID_NOT_FOUND if there is no such group of this type. */
  async describeEpochs(_principal: Principal, groupId: string, type: EpochGroupType): Promise<EpochGroupDescription> {
    return (await this.coordinatorOf(groupId)).describeEpochs(groupId, type);
  }

  /** Deletes an empty group with its offsets. */
  async delete(_principal: Principal, groupId: string): Promise<void> {
    const coordinator = await this.coordinatorOf(groupId);
    if (coordinator.typeOf(groupId) === 'share') {
      await coordinator.requireIdleShareGroup(groupId, 'refuse');
      await this.beforeDeletingShareGroup(groupId);
    }
    return coordinator.delete(groupId);
  }

  /** Rejects unless the group is a share group without members. */
  async requireIdleShareGroup(_principal: Principal, groupId: string, missing: 'create' | 'refuse'): Promise<void> {
    checkNamed(groupId);
    return (await this.coordinatorOf(groupId)).requireIdleShareGroup(groupId, missing);
  }

  /** The groups that this broker coordinates. */
  async list(_principal: Principal, { states, types }: GroupFilter): Promise<GroupSummary[]> {
    const [hasState, hasType] = [matcher(states), matcher(types)];
    const coordinators = await this.coordinators.openAll();
    const groups = await Promise.all(coordinators.map((coordinator) => coordinator.list()));
    return groups.flat().filter(({ state, type }) => hasState(state) && hasType(type));
  }

  private coordinatorOf(groupId: string): Promise<Coordinator> {
    checkGroupId(groupId);
    return this.coordinators.open(groupId);
  }

  private pendingOf(groupId: string): Promise<PendingOffsets> {
    checkGroupId(groupId);
    return this.pending.open(groupId);
  }

  private toStored(positions: readonly PartitionPosition[]): { offsets: GivenOffset[]; refusals: Refusals } {
    const offsets: GivenOffset[] = [];
    const refusals = positions.map((position) => {
      const found = this.findPartition(position);
      if (!found) return unknownPartition(position);
      const refusal = metadataRefusal(position);
      const { offset, leaderEpoch, metadata } = position;
      const { topicId, partition } = found.key;
      if (!refusal) offsets.push({ topicId, partition, offset, leaderEpoch, metadata, shardEpoch: found.shard.epoch });
      return refusal;
    });
    checkCommitSize(offsets);
    return { offsets, refusals };
  }

  private timingOf(groupId: string, type: EpochGroupType): ReturnType<typeof timingOf> {
    return timingOf(configsOf(this.context.metadata.view, groupId), type);
  }

  private findPartition({
    topic,
    topicId: meantId,
    partition,
  }: TopicPartition): { key: OffsetKey; shard: ShardRow } | undefined {
    const topicId = this.context.metadata.view.topicByName(topic)?.id;
    if (topicId === undefined || topicId !== (meantId ?? topicId)) return undefined;
    const shard = this.shardOf({ topicId, partition });
    return shard && { key: { topicId, partition }, shard };
  }

  private shardOf({ topicId, partition }: OffsetKey): ShardRow | undefined {
    const { view } = this.context.metadata;
    const shardId = view.topics.get(topicId)?.shardIds[partition];
    return shardId === undefined ? undefined : view.shards.get(shardId);
  }

  private positionOf(stored: StoredOffset): PartitionPosition | undefined {
    const topic = this.context.metadata.view.topics.get(stored.topicId);
    const shard = this.shardOf(stored);
    return topic && shard && { topic: topic.name, partition: stored.partition, ...positionAfter(stored, shard.losses) };
  }

  /** A slot's owner has seen every topic that its predecessors saw, so a topic missing here has been deleted. */
  private async sweep(signal: AbortSignal): Promise<void> {
    for (const coordinator of this.coordinators.opened()) {
      try {
        await abortable(coordinator.sweep(), signal);
      } catch (error) {
        // The slot has moved, or its journal is held up. The next sweep, here or there, finds the same work.
        if (signal.aborted || !isTransient(error)) throw error;
      }
    }
  }
}

function cut(clientId: string): string {
  return Buffer.from(clientId).toString('utf8', 0, MAX_ID_BYTES);
}

function unknownPartition({ topic, partition }: TopicPartition): WeirError {
  return invalid(
    'UNKNOWN_TOPIC_OR_PARTITION',
    `there is no partition ${partition} of a topic ${JSON.stringify(topic)}`,
  );
}

function matcher(names: readonly string[]): (name: string) => boolean {
  const wanted = new Set(names.map((name) => name.trim().toLowerCase()));
  return (name) => wanted.size === 0 || wanted.has(name.toLowerCase());
}
