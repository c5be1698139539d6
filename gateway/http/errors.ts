/** The one place where Weir's errors become HTTP statuses. */
import { WeirError, kindOf, messageOf } from '#runtime/errors';

/** A refusal that HTTP itself has a word for. */
export class HttpError extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly headers: Record<string, string> = {},
  ) {
    super(message);
  }
}

export interface Failure {
  status: number;
  /** Kafka's or Weir's name for the error, if it came from the broker with one. */
  code?: string;
  message: string;
}

const STATUS_BY_CODE: [RegExp, number][] = [
  [/AUTHENTICATION_FAILED$/, 401],
  [/AUTHORIZATION_FAILED$/, 403],
  [/_NOT_FOUND$|^UNKNOWN_TOPIC_/, 404],
  [/_ALREADY_EXISTS$|_IN_USE$|^NON_EMPTY_GROUP$|^UNKNOWN_MEMBER_ID$/, 409],
  [/^THROTTLING_QUOTA_EXCEEDED$/, 429],
];

export function failureOf(error: unknown): Failure {
  if (error instanceof HttpError) return { status: error.status, message: error.message };
  const kind = kindOf(error);
  if (kind === 'bug') return { status: 500, message: 'internal error; see the log' };
  const code = error instanceof WeirError ? error.code : undefined;
  const named = STATUS_BY_CODE.find(([pattern]) => pattern.test(code ?? ''))?.[1];
  const status = named ?? (kind === 'invalid' ? 400 : kind === 'corrupt' ? 500 : 503);
  return { status, code, message: messageOf(error) };
}
