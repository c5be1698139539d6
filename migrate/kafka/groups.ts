/** The source's groups: who is in them, and where they stand. */
import { readAssignment, readSubscription } from '#broker/groups/subscription';
import type { GroupPosition } from '#broker/imports/positions';
import { consumerGroupDescribeApi } from '#protocol/generated/consumer-group-describe';
import { describeGroupsApi } from '#protocol/generated/describe-groups';
import { ErrorCode } from '#protocol/generated/error-codes';
import { findCoordinatorApi } from '#protocol/generated/find-coordinator';
import { listGroupsApi } from '#protocol/generated/list-groups';
import { offsetCommitApi } from '#protocol/generated/offset-commit';
import { offsetFetchApi } from '#protocol/generated/offset-fetch';
import { shareGroupDescribeApi } from '#protocol/generated/share-group-describe';
import type { Address } from '#runtime/network';
import { checkCode } from './connection.ts';
import type { Source } from './source.ts';

export interface SourceGroup {
  id: string;
  /** `classic`, `consumer`, `share` or `streams`. */
  type: string;
  /** Undefined if the group has members of a kind that cannot be described. */
  memberCount: number | undefined;
  /** Those that its members read, or that it has positions in. */
  topics: Set<string>;
  positions: Map<string, GroupPosition[]>;
}

interface Listed {
  coordinator: Address;
  id: string;
  type: string;
  state: string;
}

/** The topics of each member. */
async function membersOf(source: Source, { coordinator, id, type, state }: Listed): Promise<string[][] | undefined> {
  if (state === 'Empty') return [];
  if (type === 'consumer' || type === 'share') {
    const { groups } =
      type === 'share'
        ? await source.call(coordinator, shareGroupDescribeApi, [0, 1], { groupIds: [id] })
        : await source.call(coordinator, consumerGroupDescribeApi, [0, 1], { groupIds: [id] });
    if (groups[0]!.errorCode !== ErrorCode.GROUP_ID_NOT_FOUND) checkCode(groups[0]!, `describe the group ${id}`);
    return groups[0]!.members.map((member) => [
      ...member.subscribedTopicNames,
      ...member.assignment.topicPartitions.map(({ topicName }) => topicName),
    ]);
  }
  if (type !== 'classic') return undefined;
  const [group] = (await source.call(coordinator, describeGroupsApi, [0, 5], { groups: [id] })).groups;
  checkCode(group!, `describe the group ${id}`);
  return group!.members.map(({ memberMetadata, memberAssignment }) => [
    ...(readSubscription(memberMetadata)?.topics ?? []),
    ...(readAssignment(memberAssignment)?.assignedPartitions.map(({ topic }) => topic) ?? []),
  ]);
}

async function describe(source: Source, group: Listed, stability: Stability): Promise<SourceGroup> {
  const { coordinator, id, type } = group;
  // Members first: if there are none, the positions that are read next are their last.
  const members = await membersOf(source, group);
  const positions = new Map<string, GroupPosition[]>();
  if (type !== 'share') {
    const request = { groupId: id, topics: null, requireStable: true };
    const answer = await source.call(coordinator, offsetFetchApi, [2, 7], request);
    checkCode(answer, `give the offsets of the group ${id}`);
    for (const { name, partitions } of answer.topics) {
      const stored = partitions.flatMap((each) => {
        if (each.errorCode === ErrorCode.UNSTABLE_OFFSET_COMMIT && !stability.awaited.includes(name)) return [];
        checkCode(each, `give the offsets of the group ${id}`);
        const { partitionIndex: partition, committedOffset: offset, metadata } = each;
        return offset < 0 ? [] : { partition, offset, metadata: metadata ?? '' };
      });
      if (stored.length > 0) positions.set(name, stored);
    }
  }
  const topics = new Set([...positions.keys(), ...(members ?? []).flat()]);
  return { id, type, memberCount: members?.length, topics, positions };
}

export interface Stability {
  /** In these topics, a position that an open transaction moves is a passing failure. Elsewhere it is left out. */
  awaited: readonly string[];
}

/** The groups that the client may see, by id. */
export async function readGroups(source: Source, stability: Stability = { awaited: [] }): Promise<SourceGroup[]> {
  const ofBroker = async (coordinator: Address): Promise<SourceGroup[]> => {
    const answer = await source.call(coordinator, listGroupsApi, [0, 5], {});
    checkCode(answer, 'list its groups');
    const listed = answer.groups.map(({ groupId: id, groupType, groupState: state }) => ({
      ...{ coordinator, id, state },
      type: groupType.toLowerCase() || 'classic',
    }));
    return Promise.all(listed.map((group) => describe(source, group, stability)));
  };
  const groups = await Promise.all((await source.layout([])).brokers.map(ofBroker));
  return groups.flat().sort((a, b) => (a.id < b.id ? -1 : 1));
}

/** The group has no members. */
export async function commitPositions(
  source: Source,
  { group, topic, positions }: { group: string; topic: string; positions: readonly GroupPosition[] },
): Promise<void> {
  const coordinator = await source.callAny(findCoordinatorApi, [0, 3], { key: group });
  checkCode(coordinator, `find the coordinator of the group ${group}`);
  const partitions = positions.map(({ partition, offset, metadata }) => ({
    partitionIndex: partition,
    committedOffset: offset,
    committedMetadata: metadata,
  }));
  const request = { groupId: group, topics: [{ name: topic, partitions }] };
  const answer = await source.call(coordinator, offsetCommitApi, [2, 8], request);
  for (const each of answer.topics[0]!.partitions) checkCode(each, `store the offsets of the group ${group}`);
}
