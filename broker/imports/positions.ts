/** Groups' positions in an imported topic: stored on the way in, and listed on the way back. */
import type { TopicRow } from '#metadata/rows';
import { WeirError, invalid } from '#runtime/errors';
import type { BrokerContext } from '../context.ts';
import type { Groups } from '../groups/groups.ts';
import { checkNamed } from '../groups/validation.ts';
import type { Principal } from '../principal.ts';
import { throwFirst } from '../routing/forwarding.ts';
import { OUTSIDER } from '../routing/group-admin.ts';
import type { GroupCall, GroupTarget } from '../routing/group-calls.ts';
import { allPartitions, checkPartitions } from '../routing/partitions.ts';
import type { Routing } from '../routing/routing.ts';
import { requireTopic } from '../topics/lookup.ts';
import { checkOffsets, requireImport } from './stages.ts';

export interface GroupPosition {
  partition: number;
  offset: number;
  metadata: string;
}

export interface ImportedPositions {
  topic: string;
  positions: GroupPosition[];
  /** `forward` lets a copier's late call undo nothing. A group that has had members here only ever moves forward. */
  direction: 'forward' | 'exact';
}

export interface TopicReader {
  group: string;
  memberCount: number;
  positions: GroupPosition[];
}

function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof WeirError && codes.includes(error.code ?? '');
}

export class Positions {
  readonly store: GroupCall<ImportedPositions, 'stored' | 'in-use'>;

  constructor(
    private readonly context: BrokerContext,
    private readonly groups: Groups,
    private readonly routing: Routing,
  ) {
    this.store = routing.groupCalls.route('importPositions', 'harmless', (...call) => this.storeHere(...call));
  }

  async readersOf(principal: Principal, topic: TopicRow, signal: AbortSignal): Promise<TopicReader[]> {
    const { routing } = this;
    const groups = await routing.groups.list(principal, { after: undefined, limit: Infinity }, signal);
    const partitions = allPartitions(topic).map((partition) => ({ topic: topic.name, partition }));
    const readers: TopicReader[] = [];
    for (const { groupId, type } of groups) {
      const target: GroupTarget = { principal, groupId, signal };
      const stored = type === 'share' ? [] : await routing.groupCalls.positions(target, partitions);
      const positions = stored.filter(({ offset }) => offset >= 0);
      const { members } = await routing.groups.describe(target);
      const isAssigned = members.some((member) => member.partitions.some((each) => each.topic === topic.name));
      if (isAssigned || positions.length > 0) readers.push({ group: groupId, memberCount: members.length, positions });
    }
    return readers;
  }

  private async storeHere(
    principal: Principal,
    groupId: string,
    { topic: name, positions, direction }: ImportedPositions,
  ): Promise<'stored' | 'in-use'> {
    const { groups } = this;
    const { metadata } = this.context;
    checkNamed(groupId);
    checkOffsets(positions.map(({ offset }) => offset));
    const topic = requireTopic(metadata.view, name);
    checkPartitions(
      topic,
      positions.map(({ partition }) => partition),
    );
    // The source's leader epochs mean nothing here: a consumer would take one for a truncation, or wait for it for ever.
    const wanted = positions.map((position) => ({ ...position, topic: name, leaderEpoch: -1 }));
    const summary = await groups.summary(principal, groupId).catch((error: unknown) => {
      if (!hasCode(error, 'GROUP_ID_NOT_FOUND')) throw error;
    });
    const mayGoBack = direction === 'exact' && !summary?.protocolType;
    const present = await groups.fetchOffsets(principal, groupId, wanted);
    const changed = wanted.filter(({ offset }, at) => mayGoBack || offset > present[at]!.offset);
    if (requireImport(metadata.view, topic).stage !== 'copying') {
      throw invalid('INVALID_REQUEST', `The topic ${name} is not being imported`);
    }
    if (changed.length === 0) return 'stored';
    try {
      throwFirst(await groups.commitOffsets(principal, groupId, { claim: OUTSIDER, positions: changed }));
      return 'stored';
    } catch (error) {
      if (hasCode(error, 'UNKNOWN_MEMBER_ID', 'REBALANCE_IN_PROGRESS')) return 'in-use';
      throw error;
    }
  }
}
