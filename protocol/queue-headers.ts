/** The record headers that subscriptions act on. Their values are text, so that any Kafka producer can set them. */
import { recordCountOf } from './batch-header.ts';
import { Reader } from './reader.ts';
import { payloadOf } from './records.ts';

export const QUEUE_HEADERS = {
  /** Epoch milliseconds or RFC 3339. */
  deliverAt: 'weir-deliver-at',
  expiresAt: 'weir-expires-at',
  /** 0 (the default) to 9, the most urgent. */
  priority: 'weir-priority',
  dedupId: 'weir-dedup-id',
} as const;

export const QUEUE_HEADER_PREFIX = 'weir-';
export const MAX_PRIORITY = 9;
export const MAX_DEDUP_ID_BYTES = 1024;
/** Ten years. It also catches a time in microseconds. */
export const MAX_SCHEDULE_AHEAD_MS = 3660 * 24 * 60 * 60 * 1000;

const MAX_TIME_BYTES = 40;
const ZERO = 0x30;
const RFC_3339 =
  /^(\d{4})-(\d\d)-(\d\d)[Tt ]([01]\d|2[0-3]):([0-5]\d):([0-5]\d|60)(\.\d+)?(?:[Zz]|([+-])([01]\d|2[0-3]):([0-5]\d))$/;

export interface ScheduleRules {
  nowMs: number;
  /** How long the topic keeps a record after its timestamp. */
  retentionMs: number;
  /** Whether the topic replaces that timestamp with its own time. */
  isStamped: boolean;
}

/** Whether a record of a stored batch, which is not compressed, has a header with the prefix. It reads no value. */
export function hasQueueHeaders(batch: Buffer): boolean {
  const payload = payloadOf(batch);
  const reader = Reader.ofStored(payload, 'a record batch');
  const skipField = (): void => void reader.skip(Math.max(0, reader.varint()));
  for (let left = recordCountOf(batch); left > 0; left--) {
    reader.varint();
    reader.skip(1);
    reader.varlong();
    reader.varint();
    skipField();
    skipField();
    for (let headers = reader.varint(); headers > 0; headers--) {
      const nameBytes = reader.varint();
      let same = 0;
      while (same < nameBytes && payload[reader.at + same] === QUEUE_HEADER_PREFIX.charCodeAt(same)) same++;
      if (same === QUEUE_HEADER_PREFIX.length) return true;
      reader.skip(nameBytes);
      skipField();
    }
  }
  return false;
}

/** Epoch milliseconds, or undefined if the text is not a time. A fraction of a millisecond rounds up. */
export function parseTime(value: Buffer): number | undefined {
  if (value.length > MAX_TIME_BYTES) return undefined;
  let [digits, timeMs] = [0, 0];
  for (; digits < value.length; digits++) {
    const digit = value[digits]! - ZERO;
    if (digit < 0 || digit > 9) break;
    timeMs = timeMs * 10 + digit;
  }
  if (digits === value.length) return digits >= 1 && digits <= 15 ? timeMs : undefined;
  const match = RFC_3339.exec(value.toString('latin1'));
  if (!match) return undefined;
  const part = (index: number): number => Number(match[index] ?? 0);
  const day = new Date(0);
  day.setUTCFullYear(part(1), part(2) - 1, part(3));
  if (day.getUTCMonth() !== part(2) - 1) return undefined;
  const zoneMinutes = (match[8] === '-' ? -1 : 1) * (part(9) * 60 + part(10));
  const seconds = (part(4) * 60 + part(5) - zoneMinutes) * 60 + part(6);
  return day.getTime() + seconds * 1000 + Math.ceil(Math.round(part(7) * 1e9) / 1e6);
}

export function parsePriority(value: Buffer): number | undefined {
  const digit = value.length === 1 ? value[0]! - ZERO : -1;
  return digit >= 0 && digit <= MAX_PRIORITY ? digit : undefined;
}

function shown(value: Buffer): string {
  return JSON.stringify(value.toString('utf8', 0, 64));
}

/** What is wrong with a header of a record that is being published, if anything. */
export function queueHeaderProblem(
  { key, value }: { key: string; value: Buffer },
  timestamp: number,
  { nowMs, retentionMs, isStamped }: ScheduleRules,
): string | undefined {
  if (key === QUEUE_HEADERS.priority && parsePriority(value) === undefined) {
    return `${key} is ${shown(value)}, not a digit from 0 to ${MAX_PRIORITY}`;
  }
  if (key === QUEUE_HEADERS.dedupId && value.length > MAX_DEDUP_ID_BYTES) {
    return `${key} is longer than ${MAX_DEDUP_ID_BYTES} bytes`;
  }
  if (key !== QUEUE_HEADERS.deliverAt && key !== QUEUE_HEADERS.expiresAt) return undefined;
  const timeMs = parseTime(value);
  if (timeMs === undefined) return `${key} is ${shown(value)}, neither epoch milliseconds nor an RFC 3339 time`;
  if (key === QUEUE_HEADERS.expiresAt || timeMs <= nowMs) return undefined;
  if (timeMs > nowMs + MAX_SCHEDULE_AHEAD_MS) return `${key} is more than ten years ahead`;
  if (timeMs <= (isStamped || timestamp < 0 ? nowMs : timestamp) + retentionMs) return undefined;
  return `${key} is past the topic's retention of ${retentionMs} ms; raise retention.ms or set weir.retention=acked`;
}
