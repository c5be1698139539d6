/** What the caller should do about a failure. */
export type ErrorKind =
  /** The request is wrong. Nothing was written, and the same request fails again. */
  | 'invalid'
  /** Nothing was written. The same request may succeed later, or at another broker. */
  | 'retriable'
  /** The write may or may not have landed. */
  | 'unknown-outcome'
  /** This incarnation has been replaced and must stop. */
  | 'fenced'
  /** Stored bytes are damaged or unreadable. Never treated as absence. */
  | 'corrupt'
  /** A broken invariant. The process stops. */
  | 'bug';

export interface ErrorDetails {
  /** Kafka's name for the error, such as `UNKNOWN_TOPIC_OR_PARTITION`. Without one, gateways go by the kind. */
  code?: string;
  cause?: unknown;
}

/** A failure with a remedy. The message is one line that names the cause, fit to show a user. */
export class WeirError extends Error {
  override readonly name = 'WeirError';
  readonly kind: ErrorKind;
  readonly code: string | undefined;

  constructor(kind: ErrorKind, message: string, details: ErrorDetails = {}) {
    // A stack costs ten times the rest, and one request can earn a refusal for each of 250,000 items.
    const { stackTraceLimit } = Error;
    if (kind !== 'bug' && kind !== 'corrupt') Error.stackTraceLimit = 0;
    super(message, details.cause === undefined ? undefined : { cause: details.cause });
    Error.stackTraceLimit = stackTraceLimit;
    this.kind = kind;
    this.code = details.code;
  }
}

export function invalid(code: string, message: string): WeirError {
  return new WeirError('invalid', message, { code });
}

export function retriable(code: string, message: string): WeirError {
  return new WeirError('retriable', message, { code });
}

export function corrupt(message: string, cause?: unknown): WeirError {
  return new WeirError('corrupt', message, { cause });
}

/** Anything that is not a WeirError counts as a bug. */
export function kindOf(error: unknown): ErrorKind {
  return error instanceof WeirError ? error.kind : 'bug';
}

/** Whether trying again later can help. */
export function isTransient(error: unknown): boolean {
  const kind = kindOf(error);
  return kind === 'retriable' || kind === 'unknown-outcome';
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
