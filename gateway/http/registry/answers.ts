/** The Confluent REST API's forms of an answer and of an error. */
import type { Failure } from '../errors.ts';
import type { Reply } from '../routes.ts';

/** The first three digits are the HTTP status. */
const ERROR_CODES: Record<string, number> = {
  SUBJECT_NOT_FOUND: 40401,
  VERSION_NOT_FOUND: 40402,
  SCHEMA_NOT_FOUND: 40403,
  SUBJECT_SOFT_DELETED: 40404,
  SUBJECT_NOT_SOFT_DELETED: 40405,
  VERSION_SOFT_DELETED: 40406,
  VERSION_NOT_SOFT_DELETED: 40407,
  CONFIG_NOT_FOUND: 40408,
  MODE_NOT_FOUND: 40409,
  INCOMPATIBLE_SCHEMA: 409,
  INVALID_SCHEMA: 42201,
  INVALID_VERSION: 42202,
  INVALID_COMPATIBILITY: 42203,
  INVALID_MODE: 42204,
  OPERATION_NOT_PERMITTED: 42205,
  REFERENCE_EXISTS: 42206,
  INVALID_SUBJECT: 42208,
  SCHEMA_TOO_LARGE: 42209,
};

export function registryReply(body: string, status = 200): Reply {
  return { status, contentType: 'application/vnd.schemaregistry.v1+json', body };
}

export function registryRefusal({ status, code = '', message }: Failure): Reply {
  const errorCode = ERROR_CODES[code] ?? (status === 403 ? 40301 : status);
  return registryReply(JSON.stringify({ error_code: errorCode, message }), Number(String(errorCode).slice(0, 3)));
}
