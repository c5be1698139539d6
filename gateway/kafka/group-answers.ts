/** What the handlers of group requests share. */
import { groupNamed } from '#broker/access/model';
import type { EpochGroupType, HeartbeatOutcome, Refusals } from '#broker/groups/types';
import { asCoordinatorError } from '#broker/slots/slot';
import type { Outgoing } from '#protocol/api';
import type { DescribedGroup } from '#protocol/generated/consumer-group-describe';
import type { ConsumerGroupHeartbeatResponse } from '#protocol/generated/consumer-group-heartbeat';
import { ErrorCode } from '#protocol/generated/error-codes';
import { WeirError } from '#runtime/errors';
import { abortable } from '#runtime/waiting';
import { operationBits } from './acl-codes.ts';
import { toKafkaError, type KafkaError } from './errors.ts';
import type { RequestContext } from './handler.ts';

interface RequestedTopic {
  readonly name: string;
  readonly topicId?: string;
  readonly partitions: readonly { readonly partitionIndex: number }[];
}

interface AnsweredTopic {
  name: string;
  topicId?: string;
  partitions: { partitionIndex: number; errorCode: number }[];
}

export function codeOf(refusal: Refusals[number]): number {
  return refusal ? toKafkaError(refusal).errorCode : ErrorCode.NONE;
}

/** Mirrors a request's topics. `codeAt` takes a partition's place in the whole request. */
export function answerPartitions(
  topics: readonly RequestedTopic[],
  codeAt: (index: number) => number,
): AnsweredTopic[] {
  let index = 0;
  return topics.map(({ name, topicId, partitions }) => ({
    name,
    topicId,
    partitions: partitions.map(({ partitionIndex }) => ({ partitionIndex, errorCode: codeAt(index++) })),
  }));
}

/** Stops waiting for a rebalance when the connection ends. The member stays in the group, as it does in Kafka. */
export async function whileConnected<T>(answer: Promise<T>, signal: AbortSignal): Promise<T> {
  try {
    return await abortable(answer, signal);
  } catch (error) {
    throw signal.aborted ? asCoordinatorError(error) : error;
  }
}

/** Kafka never answers SyncGroup or Heartbeat with COORDINATOR_LOAD_IN_PROGRESS, so some clients take it for fatal. */
export function memberErrorCode({ errorCode }: KafkaError): number {
  return errorCode === ErrorCode.COORDINATOR_LOAD_IN_PROGRESS ? ErrorCode.COORDINATOR_NOT_AVAILABLE : errorCode;
}

/** The names of those of the topics that exist, by id. */
export async function namesOf(
  topics: readonly { topicId: string }[],
  { broker, principal }: RequestContext,
): Promise<Map<string, string>> {
  const found = await broker.topics.find(
    principal,
    topics.map(({ topicId }) => ({ id: topicId })),
  );
  return new Map(found.flatMap((topic) => (topic instanceof WeirError ? [] : [[topic.id, topic.name]])));
}

export function heartbeatAnswer(
  outcome: HeartbeatOutcome & { intervalMs: number },
): Outgoing<ConsumerGroupHeartbeatResponse> {
  const { memberId, epoch, intervalMs, assignment } = outcome;
  return {
    memberId,
    memberEpoch: epoch,
    heartbeatIntervalMs: intervalMs,
    assignment: assignment && { topicPartitions: assignment },
  };
}

/** Consumer and share groups are described alike. A share group's answer has fewer fields. */
export async function describeEpochGroups(
  type: EpochGroupType,
  request: { groupIds: string[]; includeAuthorizedOperations: boolean },
  { broker, principal, errorOf }: RequestContext,
): Promise<{ groups: Outgoing<DescribedGroup>[] }> {
  const describe = async (groupId: string): Promise<Outgoing<DescribedGroup>> => {
    const group = await broker.groups.describeEpochs(principal, groupId, type);
    return {
      groupId,
      groupState: group.state,
      groupEpoch: group.epoch,
      assignmentEpoch: group.targetEpoch,
      assignorName: group.assignor,
      authorizedOperations: request.includeAuthorizedOperations
        ? operationBits({ broker, principal }, groupNamed(groupId))
        : undefined,
      members: group.members.map((member) => ({
        ...member,
        memberEpoch: member.epoch,
        clientHost: `/${member.clientHost}`,
        subscribedTopicNames: member.topicNames,
        subscribedTopicRegex: member.pattern,
        assignment: { topicPartitions: member.assignment },
        targetAssignment: { topicPartitions: member.target },
        memberType: member.protocol === 'classic' ? 0 : 1,
      })),
    };
  };
  const answers = Array.from(new Set(request.groupIds), (groupId) =>
    describe(groupId).catch((error: unknown) => ({ groupId, ...errorOf(error) })),
  );
  return { groups: await Promise.all(answers) };
}
