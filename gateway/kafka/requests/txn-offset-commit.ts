/** TxnOffsetCommit 0–5. Version 5 adds the group to the transaction (KIP-890). Gap: 6, which names topics by id. */
import { ErrorCode } from '#protocol/generated/error-codes';
import { txnOffsetCommitApi } from '#protocol/generated/txn-offset-commit';
import { answerPartitions, codeOf } from '../group-answers.ts';
import { defineHandler } from '../handler.ts';
import { withoutAbortable } from '../transaction-answers.ts';

/** The codes by which these versions tell a producer that its consumer has lost its partitions. */
const STALE_MEMBER: readonly number[] = [ErrorCode.GROUP_ID_NOT_FOUND, ErrorCode.STALE_MEMBER_EPOCH];

export const txnOffsetCommit = defineHandler({
  api: txnOffsetCommitApi,
  versions: [0, 5],
  async handle(
    { memberId, groupInstanceId, generationIdOrMemberEpoch, topics, ...writer },
    { broker, principal, version },
  ) {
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
    const joining = version < 5 ? 'explicit' : 'implicit';
    const refusals = await broker.transactions.commitOffsets(principal, { ...writer, claim, positions, joining });
    return { topics: answerPartitions(topics, (index) => codeOf(refusals[index])) };
  },
  refuse({ topics }, { errorCode }, { version }) {
    if (STALE_MEMBER.includes(errorCode)) errorCode = ErrorCode.ILLEGAL_GENERATION;
    // Old Java clients take this one for fatal here (KAFKA-7296).
    if (version < 2 && errorCode === ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
      errorCode = ErrorCode.COORDINATOR_NOT_AVAILABLE;
    return { topics: answerPartitions(topics, () => (version < 4 ? withoutAbortable(errorCode) : errorCode)) };
  },
});
