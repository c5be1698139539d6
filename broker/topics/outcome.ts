import { WeirError } from '#runtime/errors';

/** The result for one item of a request, whose items succeed or fail on their own. */
export type Outcome<T> = T | WeirError;

/** Returns a failure that a client may be told. A bug or a fence is thrown on. */
export function asRefusal(error: unknown): WeirError {
  if (error instanceof WeirError && error.kind !== 'bug' && error.kind !== 'fenced') return error;
  throw error;
}

export function attempt<T>(work: () => T): Outcome<T> {
  try {
    return work();
  } catch (error) {
    return asRefusal(error);
  }
}

/** A client's text, cut to a length that fits in a message. */
export function quoted(text: string): string {
  return JSON.stringify(text.length > 256 ? `${text.slice(0, 256)}…` : text);
}

/** As `asRefusal`, for a failed read: trouble with storage gets the code on which consumers wait and try again. */
export function asReadFailure(error: unknown): WeirError {
  const refusal = asRefusal(error);
  const { kind, code, message } = refusal;
  if (kind === 'corrupt' || code === 'NOT_LEADER_OR_FOLLOWER' || code === 'OFFSET_OUT_OF_RANGE') return refusal;
  return new WeirError('retriable', message, { code: 'KAFKA_STORAGE_ERROR', cause: refusal });
}
