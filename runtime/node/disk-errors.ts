import { messageOf, WeirError } from '../errors.ts';

/** Nothing was harmed, and the cause may pass. */
const EXHAUSTED = new Set(['ENOSPC', 'EDQUOT', 'EMFILE', 'ENFILE', 'SQLITE_FULL']);
/** The operator has named a place that cannot be used. */
const UNUSABLE = new Set([
  ...['EACCES', 'EPERM', 'EROFS', 'ENOTDIR', 'EISDIR', 'EEXIST', 'ENAMETOOLONG', 'ELOOP'],
  ...['SQLITE_CANTOPEN', 'SQLITE_READONLY', 'SQLITE_NOTADB'],
]);

export function codeOf(error: unknown): string {
  return error instanceof Error && 'code' in error ? String(error.code) : '';
}

/** Sorts a system error by its remedy. */
export function diskError(path: string, cause: unknown): WeirError {
  const code = codeOf(cause);
  if (EXHAUSTED.has(code)) {
    return new WeirError('retriable', `cannot write ${path}: ${messageOf(cause)}`, {
      code: 'KAFKA_STORAGE_ERROR',
      cause,
    });
  }
  if (UNUSABLE.has(code)) return new WeirError('invalid', `cannot use ${path}: ${messageOf(cause)}`, { cause });
  return diskFailure(path, cause);
}

/** Stops the process. A failed sync is always this, whatever its code: the kernel may have dropped the dirty pages. */
export function diskFailure(path: string, cause: unknown): WeirError {
  return new WeirError('bug', `the disk failed at ${path}: ${messageOf(cause)}`, { cause });
}
