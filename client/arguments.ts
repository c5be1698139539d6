/** Checks what callers pass, since protobuf's encoder would wrap, round or fail without naming the field. */
import type { MessageInitShape } from '@bufbuild/protobuf';
import type { PositionSchema } from '#proto/generated/weir/v1/common_pb';
import { WeirError } from '#runtime/errors';

export const MAX_INT32 = 2 ** 31 - 1;

export interface PartitionOffset {
  partition: number;
  offset: number;
}

/** A place in a topic: either end, the first record at or after a time, or an offset for each of some partitions. */
export type Position = 'earliest' | 'latest' | Date | readonly PartitionOffset[];

export function badArgument(message: string): WeirError {
  const error = new WeirError('invalid', message, { code: 'INVALID_REQUEST' });
  Error.captureStackTrace(error);
  return error;
}

export function checkWhole<T extends number | undefined>(
  name: string,
  value: T,
  least = 0,
  most = Number.MAX_SAFE_INTEGER,
): T {
  if (value === undefined || (Number.isInteger(value) && value >= least && value <= most)) return value;
  const range = most === Number.MAX_SAFE_INTEGER ? `of at least ${least}` : `from ${least} to ${most}`;
  const given = typeof value === 'string' ? JSON.stringify(value) : String(value);
  throw badArgument(`${name} must be a whole number ${range}, not ${given}`);
}

/** Milliseconds, of a duration or since the epoch. A fraction is rounded up. */
export function millisecondsOf(name: string, value: number | Date | undefined): bigint | undefined {
  if (value === undefined) return undefined;
  const ms = value instanceof Date ? value.getTime() : value;
  return BigInt(checkWhole(name, typeof ms === 'number' ? Math.ceil(ms) : ms));
}

export function wirePosition(position: Position | undefined): MessageInitShape<typeof PositionSchema> | undefined {
  if (position === undefined) return undefined;
  if (position === 'earliest' || position === 'latest') return { at: { case: position, value: true } };
  if (position instanceof Date) return { at: { case: 'timeMs', value: millisecondsOf('a time', position)! } };
  if (typeof position !== 'object' || !('map' in position)) {
    throw badArgument("a position must be 'earliest', 'latest', a Date or an array of { partition, offset }");
  }
  const offsets = position.map(({ partition, offset }) => ({
    partition: checkWhole('partition', partition ?? NaN, 0, MAX_INT32),
    offset: BigInt(checkWhole('offset', offset ?? NaN)),
  }));
  return { at: { case: 'offsets', value: { offsets } } };
}
