/** What an operator does to consumer groups, through any broker. */
import { WeirError, invalid, retriable } from '#runtime/errors';
import type { Node } from '../cluster/types.ts';
import type { BrokerContext } from '../context.ts';
import type { Groups } from '../groups/groups.ts';
import { CONSUMER_PROTOCOL } from '../groups/subscription.ts';
import type { GroupSummary, MemberIdentity, TopicPartition } from '../groups/types.ts';
import { checkNamed } from '../groups/validation.ts';
import type { Principal } from '../principal.ts';
import type { Position } from '../queues/types.ts';
import { quoted } from '../topics/outcome.ts';
import { partitionsIn } from './consumer-protocol.ts';
import type { Forwarding, Remote } from './forwarding.ts';
import type { GroupCall, GroupCalls, GroupTarget } from './group-calls.ts';
import { type PartitionOffset, type Partitions, allPartitions } from './partitions.ts';

export const OUTSIDER = { memberId: '', instanceId: null, generation: -1 };

export interface GroupOverview extends GroupSummary {
  readonly assignor: string;
  readonly members: readonly (MemberIdentity & {
    clientId: string;
    clientHost: string;
    partitions: TopicPartition[];
  })[];
}

export interface GroupPage {
  /** Undefined for the first page. */
  after: string | undefined;
  limit: number;
}

function firstOf(groups: readonly GroupSummary[], { after, limit }: GroupPage): GroupSummary[] {
  const later = groups.filter(({ groupId }) => after === undefined || groupId > after);
  return later.sort((a, b) => (a.groupId < b.groupId ? -1 : 1)).slice(0, limit);
}

export class GroupAdmin {
  private readonly listThere: Remote<GroupPage & { slotIds: number[] }, GroupSummary[]>;
  private readonly describeThere: GroupCall<null, GroupOverview>;

  constructor(
    private readonly context: BrokerContext,
    private readonly forwarding: Forwarding,
    private readonly groups: Groups,
    private readonly calls: GroupCalls,
    private readonly partitions: Partitions,
  ) {
    this.listThere = forwarding.serve('listGroups', (principal, request) => this.listHere(principal, request));
    this.describeThere = calls.route('describeGroup', 'harmless', (principal, id) => this.describeHere(principal, id));
  }

  /** By id. It waits for every slot rather than leave a group out. */
  async list(principal: Principal, page: GroupPage, signal: AbortSignal): Promise<GroupSummary[]> {
    const { directory } = this.context;
    await this.forwarding.catchUp(signal);
    const here = (): Node => directory.self;
    return this.forwarding.persist(here, { repeat: 'harmless', signal }, async (_, limit) => {
      const owners = new Map<number, { node: Node; slotIds: number[] }>();
      for (const slotId of directory.slotShardIds()) {
        const node = directory.locate(slotId)?.leader;
        if (!node) throw retriable('COORDINATOR_NOT_AVAILABLE', 'a coordinator slot has no live owner');
        if (!owners.get(node.nodeId)?.slotIds.push(slotId)) owners.set(node.nodeId, { node, slotIds: [slotId] });
      }
      const lists = [...owners.values()].map(({ node, slotIds }) =>
        this.listThere(principal, node, { ...page, slotIds }, limit),
      );
      const byId = new Map((await Promise.all(lists)).flat().map((group) => [group.groupId, group]));
      return firstOf([...byId.values()], page);
    });
  }

  describe(target: GroupTarget): Promise<GroupOverview> {
    return this.describeThere(target, null);
  }

  /** Moves a group that has no members. `plan` only says where it would go on. */
  async resetOffsets(
    target: GroupTarget,
    { topic: name, to, effect }: { topic: string; to: Position; effect: 'store' | 'plan' },
  ): Promise<PartitionOffset[]> {
    const { principal, groupId, signal } = target;
    checkNamed(groupId);
    const topic = await this.partitions.find(principal, name, { signal });
    const offsets = await this.partitions.offsetsWithin(principal, topic, { at: to, visibility: 'committed', signal });
    if (effect === 'plan') return offsets;
    const positions = offsets.map((each) => ({ topic: name, ...each, leaderEpoch: -1, metadata: '' }));
    await this.calls.commit(target, { claim: OUTSIDER, positions }).catch((error: unknown) => {
      const hasMembers =
        error instanceof WeirError && ['UNKNOWN_MEMBER_ID', 'REBALANCE_IN_PROGRESS'].includes(error.code!);
      throw hasMembers
        ? invalid('NON_EMPTY_GROUP', `The group ${quoted(groupId)} has members; stop them first`)
        : error;
    });
    return offsets;
  }

  async deleteOffsets(target: GroupTarget, name: string): Promise<void> {
    const topic = await this.partitions.find(target.principal, name, { signal: target.signal });
    const partitions = allPartitions(topic).map((partition) => ({ topic: name, partition }));
    return this.calls.deleteOffsets(target, partitions);
  }

  delete(target: GroupTarget): Promise<void> {
    return this.calls.delete(target, null);
  }

  private async listHere(principal: Principal, request: GroupPage & { slotIds: number[] }): Promise<GroupSummary[]> {
    const checkOwned = (): void => {
      if (request.slotIds.every((slotId) => this.context.shards.get(slotId))) return;
      throw retriable('NOT_COORDINATOR', 'a coordinator slot is moving');
    };
    checkOwned();
    const groups = await this.groups.list(principal, { states: [], types: [] });
    checkOwned();
    return firstOf(groups, request);
  }

  private async describeHere(principal: Principal, groupId: string): Promise<GroupOverview> {
    const { type } = await this.groups.summary(principal, groupId);
    if (type !== 'classic') {
      const { state, protocolType, assignor, members } = await this.groups.describeEpochs(principal, groupId, type);
      const described = members.map(({ memberId, instanceId, clientId, clientHost, assignment }) => {
        const partitions = assignment.flatMap((each) =>
          each.partitions.map((partition) => ({ topic: each.topicName, partition })),
        );
        return { memberId, instanceId, clientId, clientHost, partitions };
      });
      return { groupId, type, state, protocolType, assignor, members: described };
    }
    const { protocolName, members, ...summary } = await this.groups.describe(principal, groupId);
    return {
      ...summary,
      assignor: protocolName,
      members: members.map(({ memberId, instanceId, clientId, clientHost, assignment }) => {
        const partitions = summary.protocolType === CONSUMER_PROTOCOL ? partitionsIn(assignment) : [];
        return { memberId, instanceId, clientId, clientHost, partitions };
      }),
    };
  }
}
