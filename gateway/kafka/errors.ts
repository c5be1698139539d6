/** The one place where Weir's errors become Kafka's. */
import { ErrorCode, type ErrorName } from '#protocol/generated/error-codes';
import { type ErrorKind, WeirError, kindOf, messageOf } from '#runtime/errors';
import type { Runtime } from '#runtime/runtime';

/** Named as most responses name these fields, so that it can be spread into one. */
export interface KafkaError {
  errorCode: number;
  errorMessage: string;
}

/** A message may quote a client's text, and must still fit a Kafka string. */
const MAX_MESSAGE_LENGTH = 2000;

const BY_KIND: Record<ErrorKind, ErrorName> = {
  invalid: 'INVALID_REQUEST',
  // Clients retry this one, after refreshing their metadata.
  retriable: 'LEADER_NOT_AVAILABLE',
  // Clients retry this one without assuming that the first try failed.
  'unknown-outcome': 'REQUEST_TIMED_OUT',
  // What a fenced broker had written may yet be recovered by its successor.
  fenced: 'REQUEST_TIMED_OUT',
  // Retriable, and never a reason for a consumer to reset its position.
  corrupt: 'KAFKA_STORAGE_ERROR',
  bug: 'UNKNOWN_SERVER_ERROR',
};

/** The retriable codes that no client takes as proof that nothing was written. */
const INDEFINITE: ReadonlySet<string> = new Set<ErrorName>([
  'REQUEST_TIMED_OUT',
  'NOT_ENOUGH_REPLICAS_AFTER_APPEND',
  'COORDINATOR_NOT_AVAILABLE',
  'NOT_COORDINATOR',
]);

function nameOf(error: unknown): ErrorName {
  const kind = kindOf(error);
  const code = error instanceof WeirError ? error.code : undefined;
  if (code === undefined || !Object.hasOwn(ErrorCode, code)) return BY_KIND[kind];
  const isDefinite = kind === 'invalid' || kind === 'retriable';
  return isDefinite || INDEFINITE.has(code) ? (code as ErrorName) : BY_KIND[kind];
}

/** Only translates. Handlers use their context's `errorOf`, which also reports. */
export function toKafkaError(error: unknown): KafkaError {
  const errorMessage = kindOf(error) === 'bug' ? 'internal error' : messageOf(error).slice(0, MAX_MESSAGE_LENGTH);
  return { errorCode: ErrorCode[nameOf(error)], errorMessage };
}

/** Translates a failure on its way to a client. A bug or a fence is fatal, and damage is logged. */
export function reportError(runtime: Pick<Runtime, 'fatal' | 'log'>, error: unknown): KafkaError {
  const kind = kindOf(error);
  if (kind === 'bug' || kind === 'fenced') runtime.fatal(error);
  else if (kind === 'corrupt') runtime.log.error({ err: error }, 'a Kafka request met damaged data');
  return toKafkaError(error);
}
