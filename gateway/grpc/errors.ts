/** The one place where Weir's errors become gRPC's. docs/grpc.md has the same table. */
import { Metadata, type StatusObject, status } from '@grpc/grpc-js';
import { ERROR_KIND_TRAILER, ERROR_NAME_TRAILER } from '#proto/wire';
import { type ErrorKind, WeirError, invalid, kindOf, messageOf } from '#runtime/errors';
import type { Runtime } from '#runtime/runtime';

/** The message travels percent-encoded in a trailer, and clients accept 8 KiB of those. */
const MAX_MESSAGE_BYTES = 2000;

const BY_KIND: Record<ErrorKind, { code: status; name: string }> = {
  invalid: { code: status.INVALID_ARGUMENT, name: 'INVALID_REQUEST' },
  retriable: { code: status.UNAVAILABLE, name: 'BROKER_NOT_AVAILABLE' },
  'unknown-outcome': { code: status.UNAVAILABLE, name: 'REQUEST_TIMED_OUT' },
  fenced: { code: status.UNAVAILABLE, name: 'BROKER_NOT_AVAILABLE' },
  corrupt: { code: status.DATA_LOSS, name: 'KAFKA_STORAGE_ERROR' },
  bug: { code: status.INTERNAL, name: 'UNKNOWN_SERVER_ERROR' },
};

const NAMES_BY_STATUS: [status, string[]][] = [
  [
    status.NOT_FOUND,
    [
      'BROKER_ID_NOT_REGISTERED',
      'GROUP_ID_NOT_FOUND',
      'RESOURCE_NOT_FOUND',
      'SUBSCRIPTION_NOT_FOUND',
      'UNKNOWN_TOPIC_ID',
      'UNKNOWN_TOPIC_OR_PARTITION',
    ],
  ],
  [
    status.PERMISSION_DENIED,
    [
      'CLUSTER_AUTHORIZATION_FAILED',
      'GROUP_AUTHORIZATION_FAILED',
      'TOPIC_AUTHORIZATION_FAILED',
      'TRANSACTIONAL_ID_AUTHORIZATION_FAILED',
    ],
  ],
  [status.ALREADY_EXISTS, ['SUBSCRIPTION_ALREADY_EXISTS', 'TOPIC_ALREADY_EXISTS']],
  [status.ABORTED, ['INVALID_TXN_STATE', 'TRANSACTION_ABORTABLE']],
  [status.UNAUTHENTICATED, ['SASL_AUTHENTICATION_FAILED']],
  [status.OUT_OF_RANGE, ['OFFSET_OUT_OF_RANGE']],
  [
    status.FAILED_PRECONDITION,
    [
      'GROUP_SUBSCRIBED_TO_TOPIC',
      'ILLEGAL_GENERATION',
      'INCONSISTENT_GROUP_PROTOCOL',
      'INVALID_PRODUCER_EPOCH',
      'LEASE_LOST',
      'NON_EMPTY_GROUP',
      'NO_REASSIGNMENT_IN_PROGRESS',
      'OUT_OF_ORDER_SEQUENCE_NUMBER',
      'PRODUCER_FENCED',
      'REBALANCE_IN_PROGRESS',
      'SECURITY_DISABLED',
      'STALE_MEMBER_EPOCH',
      'SUBSCRIPTION_IN_USE',
      'UNKNOWN_MEMBER_ID',
    ],
  ],
  [status.RESOURCE_EXHAUSTED, ['GROUP_MAX_SIZE_REACHED', 'POLICY_VIOLATION']],
];
const BY_NAME = new Map(NAMES_BY_STATUS.flatMap(([code, names]) => names.map((name) => [name, code] as const)));

export interface Failure {
  code: status;
  name: string;
  kind: Exclude<ErrorKind, 'fenced'>;
  message: string;
  retriable: boolean;
}

/** Only translates. */
export function failureOf(error: unknown): Failure {
  const cause = kindOf(error);
  const name = (error instanceof WeirError ? error.code : undefined) ?? BY_KIND[cause].name;
  const code = (cause === 'invalid' || cause === 'retriable' ? BY_NAME.get(name) : undefined) ?? BY_KIND[cause].code;
  const retriable = code === status.UNAVAILABLE;
  // Kafka's clients wait for an unknown topic to appear. Here the broker has looked already.
  const kind = cause === 'fenced' ? 'unknown-outcome' : cause === 'retriable' && !retriable ? 'invalid' : cause;
  const text = cause === 'bug' ? 'internal error' : messageOf(error);
  return { code, name, kind, retriable, message: Buffer.from(text).toString('utf8', 0, MAX_MESSAGE_BYTES) };
}

/** A bug or a fence is fatal, and damage is logged. */
export function report(runtime: Pick<Runtime, 'fatal' | 'log'>, error: unknown): void {
  const kind = kindOf(error);
  if (kind === 'bug' || kind === 'fenced') runtime.fatal(error);
  else if (kind === 'corrupt') runtime.log.error({ err: error }, 'a gRPC call met damaged data');
}

export function statusOf(error: unknown): StatusObject {
  const { code, name, kind, message } = failureOf(error);
  const metadata = new Metadata();
  metadata.set(ERROR_NAME_TRAILER, name);
  metadata.set(ERROR_KIND_TRAILER, kind);
  return { code, details: message, metadata };
}

export function badRequest(message: string): WeirError {
  return invalid('INVALID_REQUEST', message);
}
