/** The checks of a request that need no state. */
import { invalid, type WeirError } from '#runtime/errors';
import { CONSUMER_ASSIGNORS } from './assignors.ts';
import { AWAY_EPOCH, JOIN_EPOCH, LEAVE_EPOCH } from './epoch-member.ts';
import {
  MAX_COMMIT_BYTES,
  MAX_ID_BYTES,
  MAX_OFFSET_METADATA_LENGTH,
  MAX_PROTOCOLS,
  MAX_SESSION_TIMEOUT_MS,
  MAX_SUBSCRIBED_TOPICS,
  MIN_SESSION_TIMEOUT_MS,
} from './limits.ts';
import { offsetBytes } from './offsets.ts';
import type { EpochHeartbeat, JoinRequest, Position } from './types.ts';

function checkLength(code: string, what: string, text: string): void {
  if (Buffer.byteLength(text) > MAX_ID_BYTES) throw invalid(code, `${what} is at most ${MAX_ID_BYTES} bytes long`);
}

/** Kafka lets the empty id hold offsets, and be described and deleted, for the sake of old clients. */
export function checkGroupId(groupId: string): void {
  checkLength('INVALID_GROUP_ID', 'a group id', groupId);
}

export function checkNamed(groupId: string): void {
  if (groupId === '') throw invalid('INVALID_GROUP_ID', 'the group id is empty');
}

export function checkJoin({ sessionTimeoutMs, instanceId, protocolType, protocols }: JoinRequest): void {
  if (sessionTimeoutMs < MIN_SESSION_TIMEOUT_MS || sessionTimeoutMs > MAX_SESSION_TIMEOUT_MS) {
    const bounds = `${MIN_SESSION_TIMEOUT_MS} to ${MAX_SESSION_TIMEOUT_MS} ms`;
    throw invalid('INVALID_SESSION_TIMEOUT', `the session time-out is ${sessionTimeoutMs} ms, outside ${bounds}`);
  }
  if (protocols.length > MAX_PROTOCOLS) {
    throw invalid('INVALID_REQUEST', `a member offers at most ${MAX_PROTOCOLS} protocols`);
  }
  checkLength('INVALID_REQUEST', 'a group instance id', instanceId ?? '');
  checkLength('INVALID_REQUEST', 'a protocol type', protocolType);
  for (const { name } of protocols) checkLength('INVALID_REQUEST', 'a protocol name', name);
}

export function checkHeartbeat(groupId: string, request: EpochHeartbeat): void {
  const { type, memberId, instanceId, rackId, epoch, topicNames, assignor } = request;
  const demand = (holds: boolean, message: string): void => {
    if (!holds) throw invalid('INVALID_REQUEST', message);
  };
  const ids = { 'the group id': groupId, 'a member id': memberId, 'an instance id': instanceId, 'a rack': rackId };
  for (const [what, id] of Object.entries(ids)) {
    demand(id?.trim() !== '', `${what} must not be empty`);
    checkLength('INVALID_REQUEST', what, id ?? '');
  }
  demand(epoch >= (type === 'share' ? LEAVE_EPOCH : AWAY_EPOCH), `there is no member epoch ${epoch}`);
  demand(epoch !== AWAY_EPOCH || instanceId !== null, 'only a static member can keep its place while it is away');
  demand((topicNames?.length ?? 0) <= MAX_SUBSCRIBED_TOPICS, `a member names at most ${MAX_SUBSCRIBED_TOPICS} topics`);
  if (epoch === JOIN_EPOCH && type === 'share')
    demand(Boolean(topicNames?.length), 'a joining member names its topics');
  if (epoch === JOIN_EPOCH && type === 'consumer') {
    demand(request.rebalanceTimeoutMs >= 0, 'a joining member gives its rebalance time-out');
    demand(request.owned?.length === 0, 'a joining member gives an empty list of partitions');
    demand(topicNames !== null || request.pattern !== null, 'a joining member names its topics or a pattern');
  }
  if (assignor !== null && !CONSUMER_ASSIGNORS.some((name) => name === assignor)) {
    throw invalid('UNSUPPORTED_ASSIGNOR', `the assignor must be one of: ${CONSUMER_ASSIGNORS.join(', ')}`);
  }
}

export function metadataRefusal({ metadata }: Position): WeirError | undefined {
  if (metadata.length <= MAX_OFFSET_METADATA_LENGTH) return undefined;
  return invalid('OFFSET_METADATA_TOO_LARGE', `offset metadata is at most ${MAX_OFFSET_METADATA_LENGTH} characters`);
}

export function checkCommitSize(positions: readonly Position[]): void {
  if (positions.reduce((sum, position) => sum + offsetBytes(position), 0) > MAX_COMMIT_BYTES) {
    throw invalid('INVALID_COMMIT_OFFSET_SIZE', `one commit holds at most ${MAX_COMMIT_BYTES} bytes`);
  }
}
