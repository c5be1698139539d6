/** A record as JSON: what `weir consume --json` prints, and `weir produce --format records` reads. */
import { isUtf8 } from 'node:buffer';
import type { Bytes, NewRecord, StoredRecord } from '#client/index';
import { readTime } from '../remote/values.ts';
import { refusal } from '../settings/values.ts';

type Fields = Record<string, unknown>;

const BASE64 = /^[\w+/-]*={0,2}$/;
/** Where a record was says nothing of where it goes. */
const IGNORED = ['topic', 'partition', 'offset'];
const TIMES = ['timestamp', 'deliverAt', 'expiresAt'];
const AS_THEY_ARE = ['delayMs', 'ttlMs', 'priority', 'dedupId'];
const KNOWN = ['key', 'keyBase64', 'value', 'valueBase64', 'headers', ...TIMES, ...AS_THEY_ARE];

/** Bytes that are not UTF-8 go under another name, in base64. */
function fieldOf(name: string, bytes: Buffer | null): Fields {
  if (bytes === null || isUtf8(bytes)) return { [name]: bytes?.toString() ?? null };
  return { [`${name}Base64`]: bytes.toString('base64') };
}

export function jsonOf({ topic, partition, offset, timestamp, key, value, headers }: StoredRecord): Fields {
  return {
    topic,
    partition,
    offset,
    timestamp,
    ...fieldOf('key', key),
    ...fieldOf('value', value),
    headers: headers.map((header) => ({ key: header.key, ...fieldOf('value', header.value) })),
  };
}

export function isObject(value: unknown): value is Fields {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Text as it is, and anything else as JSON. */
export function textOf(name: string, value: unknown): string {
  if (typeof value === 'string') return value;
  return JSON.stringify(value, (_, part: unknown) => {
    if (typeof part !== 'number' || Math.abs(part) <= Number.MAX_SAFE_INTEGER) return part;
    throw refusal(`${name} has a number that is too large to keep its digits; put it in quotes`);
  });
}

function bytesIn(fields: Fields, name: string): Bytes {
  const [given, base64] = [fields[name], fields[`${name}Base64`]];
  if (base64 === undefined) return given === undefined || given === null ? null : textOf(name, given);
  if (given !== undefined) throw refusal(`a record has either ${name} or ${name}Base64, not both`);
  if (typeof base64 !== 'string' || !BASE64.test(base64)) throw refusal(`${name}Base64 is not base64`);
  return Buffer.from(base64, 'base64');
}

function headersIn(headers: unknown): { key: string; value: Bytes }[] {
  const list: unknown = isObject(headers) ? Object.entries(headers).map(([key, value]) => ({ key, value })) : headers;
  if (!Array.isArray(list) || !list.every((each) => isObject(each) && typeof each.key === 'string')) {
    throw refusal('headers must be an object, or an array of {"key", "value"}');
  }
  return list.map((header: Fields) => ({ key: header.key as string, value: bytesIn(header, 'value') }));
}

export function recordFrom(json: unknown): NewRecord & { headers: { key: string; value: Bytes }[] } {
  if (!isObject(json)) throw refusal('expected an object such as {"key": "k", "value": "v"}');
  const stranger = Object.keys(json).find((name) => !KNOWN.includes(name) && !IGNORED.includes(name));
  if (stranger !== undefined) {
    throw refusal(`a record has no field ${JSON.stringify(stranger)}; to publish whole lines, use --format jsonl`);
  }
  if (!('value' in json || 'valueBase64' in json)) throw refusal('a record needs a value, which may be null');
  const record: Fields = {};
  for (const name of [...TIMES, ...AS_THEY_ARE]) {
    const value = json[name] ?? undefined;
    if (value !== undefined) record[name] = TIMES.includes(name) && typeof value === 'string' ? readTime(value) : value;
  }
  return {
    ...record,
    key: bytesIn(json, 'key'),
    value: bytesIn(json, 'value'),
    headers: headersIn(json.headers ?? []),
  };
}
