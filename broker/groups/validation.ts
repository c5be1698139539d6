/** The checks of a request that need no state. */
import { invalid, type WeirError } from '#runtime/errors';
import {
  MAX_COMMIT_BYTES,
  MAX_ID_BYTES,
  MAX_OFFSET_METADATA_LENGTH,
  MAX_PROTOCOLS,
  MAX_SESSION_TIMEOUT_MS,
  MIN_SESSION_TIMEOUT_MS,
} from './limits.ts';
import { offsetBytes } from './offsets.ts';
import type { JoinRequest, Position } from './types.ts';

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

export function metadataRefusal({ metadata }: Position): WeirError | undefined {
  if (metadata.length <= MAX_OFFSET_METADATA_LENGTH) return undefined;
  return invalid('OFFSET_METADATA_TOO_LARGE', `offset metadata is at most ${MAX_OFFSET_METADATA_LENGTH} characters`);
}

export function checkCommitSize(positions: readonly Position[]): void {
  if (positions.reduce((sum, position) => sum + offsetBytes(position), 0) > MAX_COMMIT_BYTES) {
    throw invalid('INVALID_COMMIT_OFFSET_SIZE', `one commit holds at most ${MAX_COMMIT_BYTES} bytes`);
  }
}
