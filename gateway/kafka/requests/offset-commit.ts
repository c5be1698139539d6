/**
 * OffsetCommit 0–9. Gaps: version 10, which names topics by id; the commit time of version 1 and the retention time of
 * versions 2–4 are ignored.
 */
import { ErrorCode } from '#protocol/generated/error-codes';
import { offsetCommitApi } from '#protocol/generated/offset-commit';
import { answerPartitions, codeOf } from '../group-answers.ts';
import { defineHandler } from '../handler.ts';

export const offsetCommit = defineHandler({
  api: offsetCommitApi,
  versions: [0, 9],
  async handle({ groupId, memberId, groupInstanceId, generationIdOrMemberEpoch, topics }, { broker, principal }) {
    const claim = { memberId, instanceId: groupInstanceId, generation: generationIdOrMemberEpoch };
    const positions = topics.flatMap(({ name, partitions }) =>
      partitions.map((partition) => ({
        topic: name,
        partition: partition.partitionIndex,
        offset: partition.committedOffset,
        leaderEpoch: partition.committedLeaderEpoch,
        metadata: partition.committedMetadata ?? '',
      })),
    );
    const refusals = await broker.groups.commitOffsets(principal, groupId, { claim, positions });
    return { topics: answerPartitions(topics, (index) => codeOf(refusals[index])) };
  },
  refuse({ topics }, { errorCode }, { version }) {
    // Before version 9, a member of a group that is gone is told that its generation is over.
    const isStale = version < 9 && errorCode === ErrorCode.GROUP_ID_NOT_FOUND;
    return { topics: answerPartitions(topics, () => (isStale ? ErrorCode.ILLEGAL_GENERATION : errorCode)) };
  },
});
