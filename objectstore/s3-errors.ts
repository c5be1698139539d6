/** What the AWS SDK's failures mean. */
import { WeirError, messageOf } from '#runtime/errors';

interface SdkError {
  name?: string;
  code?: string;
  $metadata?: { httpStatusCode?: number };
  $response?: { statusCode?: number; headers?: Record<string, string> };
}

/** Failures that come before any byte of the request is sent. */
const NEVER_SENT = new Set(['ECONNREFUSED', 'ENOTFOUND', 'EAI_AGAIN', 'CredentialsProviderError']);

export function statusOf(error: unknown): number | undefined {
  const { $metadata, $response } = error as SdkError;
  return $metadata?.httpStatusCode ?? $response?.statusCode;
}

/** S3's error code, or the system's. */
export function nameOf(error: unknown): string {
  const { code, name } = error as SdkError;
  return code ?? name ?? 'Error';
}

/** The bucket's real region, which S3 states when it is asked in another. */
export function regionOf(error: unknown): string | undefined {
  return (error as SdkError).$response?.headers?.['x-amz-bucket-region'];
}

/** One line. */
export function describe(error: unknown): string {
  const status = statusOf(error);
  const message = messageOf(error).split('\n')[0]!.slice(0, 300);
  if (status !== undefined) return `${nameOf(error)} (HTTP ${status}): ${message}`;
  return message === '' ? nameOf(error) : message;
}

/**
 * A refusal is `retriable` too, even of the credentials or the bucket: they worked at the start, and a broker rides out
 * their return as it does an outage.
 */
export function translate(
  error: unknown,
  { action, effect }: { action: string; effect: 'reads' | 'writes' },
): WeirError {
  const status = statusOf(error);
  const refused = status === undefined ? NEVER_SENT.has(nameOf(error)) : status >= 300 && status < 500;
  const kind = effect === 'reads' || refused ? 'retriable' : 'unknown-outcome';
  return new WeirError(kind, `cannot ${action}: ${describe(error)}`, { code: 'KAFKA_STORAGE_ERROR', cause: error });
}
