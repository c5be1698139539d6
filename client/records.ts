/** Records as users write and read them. */
import type { MessageInitShape } from '@bufbuild/protobuf';
import type { Header as WireHeader } from '#proto/generated/weir/v1/common_pb';
import type { NewRecordSchema } from '#proto/generated/weir/v1/publish_pb';
import type { RecordBatch } from '#proto/generated/weir/v1/stream_pb';
import { asBuffer } from '#proto/wire';
import { badArgument, checkWhole, MAX_INT32, millisecondsOf } from './arguments.ts';

/** Text is stored as UTF-8. Null is Kafka's null, which differs from empty. */
export type Bytes = string | Uint8Array | null;

export interface NewRecord {
  /** Chooses the partition, as Kafka's Java client would. */
  key?: Bytes;
  value?: Bytes;
  /** In place of `value`: anything, stored as JSON. */
  json?: unknown;
  /** An array can repeat a name. */
  headers?: Readonly<Record<string, Bytes>> | readonly { key: string; value: Bytes }[];
  /** By default the broker's time. */
  timestamp?: Date | number;
  partition?: number;
  /** Subscriptions deliver it this long after the broker takes it. */
  delayMs?: number;
  /** Subscriptions deliver it no earlier than this. */
  deliverAt?: Date | number;
  /** It expires this long after it is due. */
  ttlMs?: number;
  /** Subscriptions do not deliver it after this. */
  expiresAt?: Date | number;
  /** From 0, the default, to 9, the most urgent. */
  priority?: number;
  /** Within its dedup window, a subscription delivers one record for each id. */
  dedupId?: string;
}

export interface Header {
  key: string;
  value: Buffer | null;
}

export type WireRecord = MessageInitShape<typeof NewRecordSchema> & { headers: { key: string; value?: Uint8Array }[] };

const FIELDS: ReadonlySet<string> = new Set<keyof NewRecord>([
  ...(['key', 'value', 'json', 'headers', 'timestamp', 'partition'] as const),
  ...(['delayMs', 'deliverAt', 'ttlMs', 'expiresAt', 'priority', 'dedupId'] as const),
]);
const NO_HEADERS: never[] = [];
const MAX_PRIORITY = 9;
/** More than the framing of a record or a header takes, on the wire or in the log. */
const OVERHEAD_BYTES = 32;

function bytesOf(name: string, bytes: Bytes | undefined): Uint8Array | undefined {
  if (typeof bytes === 'string') return Buffer.from(bytes);
  if (bytes === undefined || bytes === null || bytes instanceof Uint8Array) return bytes ?? undefined;
  const hint = name === 'value' ? '; for anything else use { json }' : '';
  throw badArgument(`${name} must be a string, a Uint8Array or null${hint}`);
}

function valueOf({ value, json }: NewRecord): Uint8Array | undefined {
  if (json === undefined) return bytesOf('value', value);
  if (value !== undefined) throw badArgument('a record has either value or json, not both');
  const text = JSON.stringify(json) as string | undefined;
  if (text === undefined) throw badArgument(`a ${typeof json} cannot be stored as JSON`);
  return Buffer.from(text);
}

function headersOf(headers: NewRecord['headers']): WireRecord['headers'] {
  if (headers === undefined) return NO_HEADERS;
  if (typeof headers !== 'object' || headers === null || headers instanceof Map) {
    throw badArgument('headers must be an object, or an array of { key, value }');
  }
  const list = Array.isArray(headers)
    ? (headers as { key: string; value: Bytes }[])
    : Object.entries(headers as Record<string, Bytes>).map(([key, value]) => ({ key, value }));
  return list.map((header) => {
    if (typeof header?.key !== 'string') throw badArgument('the key of a header must be a string');
    return { key: header.key, value: bytesOf(`the header ${header.key}`, header.value) };
  });
}

/** Refuses here what it can, because the broker refuses a bad record together with the others of its batch. */
export function wireRecord(record: NewRecord): WireRecord {
  if (typeof record !== 'object' || record === null || record instanceof Uint8Array) {
    throw badArgument('a record must be an object, such as { key, value }');
  }
  for (const field in record) {
    // A record that was read may be published again as it is.
    if (!FIELDS.has(field) && !(record instanceof StoredRecord)) {
      throw badArgument(`a record has no field ${field}; its payload goes in value or json`);
    }
  }
  if (record.delayMs !== undefined && record.deliverAt !== undefined) {
    throw badArgument('a record has either delayMs or deliverAt, not both');
  }
  if (record.ttlMs !== undefined && record.expiresAt !== undefined) {
    throw badArgument('a record has either ttlMs or expiresAt, not both');
  }
  if (record.dedupId !== undefined && typeof record.dedupId !== 'string') throw badArgument('dedupId must be a string');
  const isCopy = record instanceof StoredRecord;
  return {
    key: bytesOf('key', record.key),
    value: isCopy ? bytesOf('value', record.value) : valueOf(record),
    headers: headersOf(record.headers),
    timestampMs: millisecondsOf('timestamp', record.timestamp),
    partition: isCopy ? undefined : checkWhole('partition', record.partition, 0, MAX_INT32),
    delayMs: millisecondsOf('delayMs', record.delayMs),
    deliverAtMs: millisecondsOf('deliverAt', record.deliverAt),
    ttlMs: millisecondsOf('ttlMs', record.ttlMs),
    expiresAtMs: millisecondsOf('expiresAt', record.expiresAt),
    priority: isCopy ? 0 : (checkWhole('priority', record.priority, 0, MAX_PRIORITY) ?? 0),
    dedupId: record.dedupId ?? '',
  };
}

export function sizeOf({ key, value, headers, dedupId }: WireRecord): number {
  let sizeBytes = OVERHEAD_BYTES + (key?.length ?? 0) + (value?.length ?? 0) + (dedupId?.length ?? 0);
  for (const header of headers) sizeBytes += OVERHEAD_BYTES + header.key.length + (header.value?.length ?? 0);
  return sizeBytes;
}

interface WireContent {
  offset: bigint;
  timestampMs: bigint;
  key?: Uint8Array;
  value?: Uint8Array;
  headers: WireHeader[];
}

const bufferOf = (bytes: Uint8Array | undefined): Buffer | null => (bytes === undefined ? null : asBuffer(bytes));

/** A record of a topic. Its buffers are views of the reply that brought it: copy those that you keep for long. */
export class StoredRecord {
  readonly topic: string;
  readonly partition: number;
  readonly offset: number;
  /** Milliseconds since the epoch. */
  readonly timestamp: number;
  readonly key: Buffer | null;
  readonly value: Buffer | null;
  readonly headers: readonly Header[];

  constructor(topic: string, partition: number, content: WireContent) {
    this.topic = topic;
    this.partition = partition;
    this.offset = Number(content.offset);
    this.timestamp = Number(content.timestampMs);
    this.key = bufferOf(content.key);
    this.value = bufferOf(content.value);
    this.headers =
      content.headers.length === 0
        ? NO_HEADERS
        : content.headers.map(({ key, value }) => ({ key, value: bufferOf(value) }));
  }

  /** The value as UTF-8; empty if it is null. */
  text(): string {
    return this.value?.toString() ?? '';
  }

  /** The value parsed as JSON. `T` is taken on trust. */
  json<T = unknown>(): T {
    return JSON.parse(this.value?.toString() ?? 'null') as T;
  }

  /** The last header of this name, as UTF-8. */
  header(name: string): string | undefined {
    return this.headers.findLast(({ key }) => key === name)?.value?.toString();
  }
}

export function recordsOf({ topic, partition, records }: RecordBatch): StoredRecord[] {
  return records.map((record) => new StoredRecord(topic, partition, record));
}
