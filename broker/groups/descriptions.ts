/** How groups are shown. Pure. */
import { byTopic, type PartitionKey } from './assignment.ts';
import type { EpochGroup } from './epoch-group.ts';
import type { Group } from './group-table.ts';
import type { TopicSource } from './topic-index.ts';
import type { EpochGroupDescription, GroupSummary, NamedPartitions } from './types.ts';

export function summaryOf({ id: groupId, classic, epochs }: Group): GroupSummary {
  if (!epochs) return { groupId, type: 'classic', state: classic.state, protocolType: classic.protocolType };
  const { type } = epochs.header;
  return { groupId, type, state: epochs.state, protocolType: type };
}

export function describeEpochs(
  epochs: EpochGroup,
  topics: TopicSource,
): Omit<EpochGroupDescription, keyof GroupSummary> {
  const named = (keys: Iterable<PartitionKey>): NamedPartitions[] =>
    byTopic(keys).flatMap((partitions) => {
      const topicName = topics.byId(partitions.topicId)?.name;
      return topicName === undefined ? [] : { ...partitions, topicName };
    });
  const { type, epoch, targetEpoch } = epochs.header;
  return {
    epoch,
    targetEpoch,
    assignor: epochs.assignor,
    members: epochs.members().map((member) => ({
      memberId: member.memberId,
      instanceId: member.instanceId,
      protocol: member.classic ? 'classic' : type,
      epoch: member.epoch,
      clientId: member.clientId,
      clientHost: member.clientHost,
      rackId: member.rackId,
      topicNames: member.topicNames,
      pattern: member.pattern,
      assignment: named(member.assigned.keys()),
      target: named(member.target),
    })),
  };
}
