/** Conversions that several services share. */
import type { Position } from '#broker/queues/types';
import type { GroupOffset } from '#broker/routing/consumer';
import type { GroupOffset as WireGroupOffset } from '#proto/generated/weir/v1/stream_pb';
import type { Position as WirePosition } from '#proto/generated/weir/v1/common_pb';
import { badRequest } from './errors.ts';
import { MAX_PAGE_BYTES, MAX_PAGE_ITEMS } from './limits.ts';

export function optionalNumber(value: bigint | undefined): number | undefined {
  return value === undefined ? undefined : Number(value);
}

/** Undefined if none was given. */
export function positionOf(position: WirePosition | undefined): Position | undefined {
  const at = position?.at;
  if (at?.case === undefined) return undefined;
  if (at.case === 'timeMs') return { at: 'time', timestamp: Number(at.value) };
  if (at.case === 'offsets') {
    const offsets = at.value.offsets.map(({ partition, offset }) => ({ partition, offset: Number(offset) }));
    return { at: 'offsets', offsets };
  }
  if (!at.value) throw badRequest(`A position's "${at.case}" can only be true`);
  return { at: at.case };
}

export function requiredPosition(field: string, position: WirePosition | undefined): Position {
  const given = positionOf(position);
  if (!given) throw badRequest(`The request needs "${field}": earliest, latest, a time or offsets`);
  return given;
}

export function groupOffsetsOf(offsets: readonly WireGroupOffset[]): GroupOffset[] {
  const bad = offsets.find(({ offset }) => offset < 0 || offset > Number.MAX_SAFE_INTEGER);
  if (bad) throw badRequest(`There is no offset ${bad.offset}`);
  return offsets.map(({ topic, partition, offset, metadata }) => ({
    topic,
    partition,
    offset: Number(offset),
    metadata,
  }));
}

/** The first of `items` that fit in `maxBytes`, and at least one. */
export function fitting<T>(items: readonly T[], maxBytes: number, sizeOf: (item: T) => number): T[] {
  let sizeBytes = 0;
  const over = items.findIndex((item, index) => (sizeBytes += sizeOf(item)) > maxBytes && index > 0);
  return items.slice(0, over < 0 ? undefined : over);
}

export function pageSizeOf({ pageSize }: { pageSize: number }): number {
  return Math.min(pageSize || MAX_PAGE_ITEMS, MAX_PAGE_ITEMS);
}

/** The name that a page starts after. A token is that name behind a mark, since a group's can be empty. */
export function pageStartOf({ pageToken }: { pageToken: string }): string | undefined {
  if (pageToken !== '' && !pageToken.startsWith('>')) throw badRequest('The page token is not from an earlier page');
  return pageToken === '' ? undefined : pageToken.slice(1);
}

/** One page of `sorted`, whose items are in the order of their names. */
export function pageOf<T>(
  sorted: readonly T[],
  request: { pageSize: number; pageToken: string },
  nameOf: (item: T) => string,
): { items: T[]; nextPageToken: string } {
  const after = pageStartOf(request);
  const rest = after === undefined ? sorted : sorted.filter((item) => nameOf(item) > after);
  const sizeOf = (item: T): number => Buffer.byteLength(JSON.stringify(item));
  const items = fitting(rest.slice(0, pageSizeOf(request)), MAX_PAGE_BYTES, sizeOf);
  return { items, nextPageToken: items.length < rest.length ? `>${nameOf(items.at(-1)!)}` : '' };
}
