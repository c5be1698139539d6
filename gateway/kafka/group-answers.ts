/** What the handlers of group requests share. */
import type { Refusals } from '#broker/groups/types';
import { asCoordinatorError } from '#broker/slots/slot';
import { ErrorCode } from '#protocol/generated/error-codes';
import { abortable } from '#runtime/waiting';
import { toKafkaError, type KafkaError } from './errors.ts';

interface RequestedTopic {
  readonly name: string;
  readonly partitions: readonly { readonly partitionIndex: number }[];
}

interface AnsweredTopic {
  name: string;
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
  return topics.map(({ name, partitions }) => ({
    name,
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
