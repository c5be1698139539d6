/**
 * OffsetCommit 0–10. Version 10 names topics by id. Gaps: the commit time of version 1 and the retention time of
 * versions 2–4 are ignored.
 */
import { ErrorCode } from '#protocol/generated/error-codes';
import { offsetCommitApi } from '#protocol/generated/offset-commit';
import { answerPartitions, codeOf, namesOf } from '../group-answers.ts';
import { defineHandler } from '../handler.ts';

export const offsetCommit = defineHandler({
  api: offsetCommitApi,
  versions: [0, 10],
  async handle({ groupId, memberId, groupInstanceId, generationIdOrMemberEpoch, topics }, context) {
    const { broker, principal, version } = context;
    const names = version >= 10 ? await namesOf(topics, context) : undefined;
    const claim = { memberId, instanceId: groupInstanceId, generation: generationIdOrMemberEpoch };
    const positions = topics.flatMap(({ name, topicId, partitions }) =>
      partitions.map((partition) => ({
        topic: names ? (names.get(topicId) ?? '') : name,
        topicId: names && topicId,
        partition: partition.partitionIndex,
        offset: partition.committedOffset,
        leaderEpoch: partition.committedLeaderEpoch,
        metadata: partition.committedMetadata ?? '',
      })),
    );
    const refusals = await broker.groups.commitOffsets(principal, groupId, { claim, positions });
    const hasUnknownId = (index: number): boolean => names !== undefined && positions[index]!.topic === '';
    const codeAt = (index: number): number =>
      hasUnknownId(index) ? ErrorCode.UNKNOWN_TOPIC_ID : codeOf(refusals[index]);
    return { topics: answerPartitions(topics, codeAt) };
  },
  refuse({ topics }, { errorCode }, { version }) {
    // Before version 9, a member of a group that is gone is told that its generation is over.
    const isStale = version < 9 && errorCode === ErrorCode.GROUP_ID_NOT_FOUND;
    return { topics: answerPartitions(topics, () => (isStale ? ErrorCode.ILLEGAL_GENERATION : errorCode)) };
  },
});
