/** What ShareFetch and ShareAcknowledge have in common. */
import { listIn } from '#broker/groups/assignment';
import type { PartitionResult, ShareAcknowledgeRequest, ShareResult } from '#broker/share/types';
import type * as wire from '#protocol/generated/share-acknowledge';
import type { RequestContext } from './handler.ts';
import { type BrokerAddress, LeaderHints } from './topic-answers.ts';

const NO_LEADER = { leaderId: -1, leaderEpoch: -1 };

export interface ShareAnswer<Fields> {
  acquisitionLockTimeoutMs: number;
  responses: {
    topicId: string;
    partitions: (Fields & { partitionIndex: number; currentLeader: typeof NO_LEADER })[];
  }[];
  nodeEndpoints: BrokerAddress[] | undefined;
}

export function acknowledgementsOf(
  request: wire.ShareAcknowledgeRequest,
  { signal }: RequestContext,
): ShareAcknowledgeRequest {
  return {
    groupId: request.groupId ?? '',
    memberId: request.memberId ?? '',
    epoch: request.shareSessionEpoch,
    renews: request.isRenewAck,
    connection: signal,
    partitions: request.topics.flatMap(({ topicId, partitions }) =>
      partitions.map((each) => ({ topicId, partition: each.partitionIndex, batches: each.acknowledgementBatches })),
    ),
  };
}

export function answerOf<Fields extends { errorCode: number }>(
  { lockDurationMs, partitions }: ShareResult,
  context: RequestContext,
  fieldsOf: (partition: PartitionResult) => Fields,
): ShareAnswer<Fields> {
  const hints = new LeaderHints(context);
  const topics = new Map<string, ShareAnswer<Fields>['responses'][number]['partitions']>();
  for (const result of partitions) {
    const { topicId, partition } = result;
    const fields = fieldsOf(result);
    const currentLeader = hints.leaderOf({ topic: { id: topicId }, partition }, fields.errorCode) ?? NO_LEADER;
    listIn(topics, topicId).push({ ...fields, partitionIndex: partition, currentLeader });
  }
  return {
    acquisitionLockTimeoutMs: lockDurationMs,
    responses: Array.from(topics, ([topicId, partitions]) => ({ topicId, partitions })),
    nodeEndpoints: hints.nodeEndpoints,
  };
}
