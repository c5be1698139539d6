/** What a subscription makes of one record, by its key, its headers and the settings. Pure. */
import { hash } from 'node:crypto';
import type { RecordFilter, SubscriptionSettings } from '#metadata/rows';
import { QUEUE_HEADERS, parsePriority, parseTime } from '#protocol/queue-headers';
import type { StoredRecord } from '#protocol/records';
import { NONE } from './rows.ts';

type Content = Pick<StoredRecord, 'key' | 'headers' | 'timestamp'>;

/** The last header of a name counts. */
function headerOf({ headers }: Content, name: string): Buffer | null {
  for (let at = headers.length - 1; at >= 0; at--) if (headers[at]!.key === name) return headers[at]!.value;
  return null;
}

function timeOf(record: Content, name: string): number | undefined {
  const value = headerOf(record, name);
  return value ? parseTime(value) : undefined;
}

export function priorityOf(record: Content): number {
  const value = headerOf(record, QUEUE_HEADERS.priority);
  return (value && parsePriority(value)) ?? 0;
}

/** 0 if it is not scheduled. */
export function deliverAtMsOf(record: Content): number {
  return timeOf(record, QUEUE_HEADERS.deliverAt) ?? 0;
}

export function expiresAtMsOf(record: Content, { ttlMs }: SubscriptionSettings): number {
  const stated = timeOf(record, QUEUE_HEADERS.expiresAt);
  if (stated !== undefined) return stated;
  if (ttlMs === 0 || record.timestamp < 0) return Infinity;
  return Math.max(record.timestamp, deliverAtMsOf(record)) + ttlMs;
}

/** 120 bits, since a collision would drop a job. */
export function dedupDigestOf(record: Content): string | undefined {
  const id = headerOf(record, QUEUE_HEADERS.dedupId);
  return id?.length ? hash('sha256', id, 'buffer').toString('base64', 0, 15) : undefined;
}

/** 48 bits, which are stored. Two keys that collide share a line, which keeps the order of each. */
export function lineOf({ key }: Content, { mode }: SubscriptionSettings): number {
  return mode === 'key_shared' && key ? hash('sha256', key, 'buffer').readUIntBE(0, 6) : NONE;
}

function compile({ header, test, values }: RecordFilter): (record: Content) => boolean {
  const wanted = values.map((value) => Buffer.from(value));
  return (record) => {
    const found = header === null ? record.key : headerOf(record, header);
    if (found === null) return test === 'missing' || test === 'not-equals';
    if (test === 'exists' || test === 'missing') return test === 'exists';
    if (test === 'prefix') return wanted.some((prefix) => prefix.equals(found.subarray(0, prefix.length)));
    return wanted.some((value) => value.equals(found)) === (test === 'equals');
  };
}

const compiled = new WeakMap<readonly RecordFilter[], ((record: Content) => boolean)[]>();

export function passesFilters(record: Content, { filters }: SubscriptionSettings): boolean {
  if (filters.length === 0) return true;
  let tests = compiled.get(filters);
  if (!tests) compiled.set(filters, (tests = filters.map(compile)));
  return tests.every((passes) => passes(record));
}
