import { WeirError } from './errors.ts';

/** For Weir's own invariants. A client's bytes never reach an assertion; they get an `invalid` error. */
export function assert(condition: unknown, invariant: string): asserts condition {
  if (!condition) throw new WeirError('bug', `broken invariant: ${invariant}`);
}

/** Returns a value that an invariant says is there. */
export function present<T>(value: T | undefined | null, what: string): T {
  if (value === undefined || value === null) throw new WeirError('bug', `broken invariant: ${what} is missing`);
  return value;
}
