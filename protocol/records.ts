/** The records inside a batch. Compression is left to the caller: see compression/. */
import { assert } from '#runtime/assert';
import { corrupt } from '#runtime/errors';
import { KiB } from '#runtime/sizes';
import {
  BATCH_HEADER_BYTES,
  BATCH_MAGIC,
  BATCH_PREFIX_BYTES,
  NO_PRODUCER_ID,
  NO_TIMESTAMP,
  baseOffsetOf,
  baseTimestampOf,
  batchSizeBytes,
  codecOf,
  hasLogAppendTime,
  maxTimestampOf,
  recordCountOf,
  renewCrc,
} from './batch-header.ts';
import { type Malformed, Reader } from './reader.ts';
import { Writer } from './writer.ts';

export interface RecordHeader {
  key: string;
  value: Buffer | null;
}

export interface NewRecord {
  timestamp: number;
  key?: Buffer | null;
  value: Buffer | null;
  headers?: readonly RecordHeader[];
  /** By default the base offset plus the record's index. Offsets rise, and may have gaps. */
  offset?: number;
}

export interface StoredRecord {
  offset: number;
  timestamp: number;
  key: Buffer | null;
  value: Buffer | null;
  headers: RecordHeader[];
}

export interface NewBatch {
  baseOffset?: number;
  records: readonly NewRecord[];
  producer?: { id: number; epoch: number; baseSequence: number };
  leaderEpoch?: number;
  /** Flags such as TRANSACTIONAL. The codec's bits come from `compression`. */
  attributes?: number;
  /** By default the offset after the last record's. */
  endOffset?: number;
  compression?: { id: number; compress(plain: Buffer): Buffer };
  /** Memory that the batch is built at the start of, with one copy of each value, if it fits and is not compressed. */
  memory?: Buffer;
}

const NO_PRODUCER = { id: NO_PRODUCER_ID, epoch: -1, baseSequence: -1 };
const NO_HEADERS: readonly RecordHeader[] = [];
const NO_FIELDS: readonly Buffer[] = [];
const COPY_BYTES = 64 * KiB;

function varintSizeBytes(value: number): number {
  let sizeBytes = 1;
  for (let magnitude = value < 0 ? -value - 1 : value; magnitude >= 64 && sizeBytes < 10; sizeBytes++) {
    magnitude = Math.floor(magnitude / 128);
  }
  return sizeBytes;
}

function fieldSizeBytes(field: Buffer | null): number {
  return field === null ? 1 : varintSizeBytes(field.length) + field.length;
}

function writeField(writer: Writer, field: Buffer | null): void {
  if (field === null) writer.varint(-1);
  else writer.varint(field.length).raw(field);
}

function writeRecord(writer: Writer, record: NewRecord, offsetDelta: number, baseTimestamp: number): void {
  const { key = null, value, headers = NO_HEADERS } = record;
  const timestampDelta = record.timestamp - baseTimestamp;
  const headerFields =
    headers.length === 0 ? NO_FIELDS : headers.flatMap((header) => [Buffer.from(header.key), header.value]);
  let sizeBytes = 1 + varintSizeBytes(timestampDelta) + varintSizeBytes(offsetDelta);
  sizeBytes += fieldSizeBytes(key) + fieldSizeBytes(value) + varintSizeBytes(headers.length);
  for (const field of headerFields) sizeBytes += fieldSizeBytes(field);

  writer.varint(sizeBytes).int8(0).varlong(timestampDelta).varint(offsetDelta);
  writeField(writer, key);
  writeField(writer, value);
  writer.varint(headers.length);
  for (const field of headerFields) writeField(writer, field);
}

/** A whole batch with a valid CRC, in a buffer of its own or in `memory`. */
export function buildBatch(batch: NewBatch): Buffer {
  const { baseOffset = 0, records, producer = NO_PRODUCER, leaderEpoch = -1, attributes = 0, compression } = batch;
  const baseTimestamp = records[0]?.timestamp ?? NO_TIMESTAMP;
  let maxTimestamp = NO_TIMESTAMP;
  let offsetDelta = -1;
  const { memory } = batch;
  const plain = new Writer(memory?.subarray(BATCH_HEADER_BYTES));
  records.forEach((record, index) => {
    offsetDelta = record.offset === undefined ? index : record.offset - baseOffset;
    maxTimestamp = Math.max(maxTimestamp, record.timestamp);
    writeRecord(plain, record, offsetDelta, baseTimestamp);
  });
  const compressed = compression?.compress(plain.toBuffer());
  const sizeBytes = BATCH_HEADER_BYTES + (compressed?.length ?? plain.sizeBytes);

  const header = new Writer(BATCH_HEADER_BYTES);
  header.int64(baseOffset).int32(sizeBytes - BATCH_PREFIX_BYTES);
  header.int32(leaderEpoch).int8(BATCH_MAGIC).int32(0);
  header.int16(attributes | (compression?.id ?? 0));
  header.int32(batch.endOffset === undefined ? offsetDelta : batch.endOffset - 1 - baseOffset);
  header.int64(baseTimestamp).int64(maxTimestamp);
  header.int64(producer.id).int16(producer.epoch).int32(producer.baseSequence).int32(records.length);

  const isInPlace = memory !== undefined && !compressed && sizeBytes <= memory.length;
  if (isInPlace) header.toBuffer().copy(memory);
  const bytes = isInPlace
    ? memory.subarray(0, sizeBytes)
    : Buffer.concat([header.toBuffer(), ...(compressed ? [compressed] : plain.toParts())], sizeBytes);
  renewCrc(bytes);
  return bytes;
}

/** What follows the header of the batch at `at`: its records, compressed if the batch is. */
export function payloadOf(bytes: Buffer, at = 0): Buffer {
  return bytes.subarray(at + BATCH_HEADER_BYTES, at + batchSizeBytes(bytes, at));
}

/** Of empty batches in a row, which compaction leaves, keeps only the last: kafka-go panics at the second. */
export function withoutEmptyRuns(batches: Buffer): Buffer {
  let parts: Buffer[] | undefined;
  let from = 0;
  for (let at = 0, next; at < batches.length; at = next) {
    next = at + batchSizeBytes(batches, at);
    if (recordCountOf(batches, at) > 0 || next === batches.length || recordCountOf(batches, next) > 0) continue;
    (parts ??= []).push(batches.subarray(from, at));
    from = next;
  }
  return parts ? Buffer.concat([...parts, batches.subarray(from)]) : batches;
}

export function readField(reader: Reader): Buffer | null {
  const sizeBytes = reader.varint();
  return sizeBytes < 0 ? null : reader.raw(sizeBytes);
}

export function readHeader(reader: Reader): RecordHeader {
  return { key: reader.utf8(reader.varint()), value: readField(reader) };
}

/**
 * The records of the stored batch that starts `batch`. Keys and values are views, not copies. A compressed batch needs
 * `plain`, its decompressed payload. Damage is a `corrupt` error, though the CRC is not checked here.
 */
export function readRecords(batch: Buffer, plain?: Buffer): StoredRecord[] {
  const [reader, base] = [readerOf(batch, plain), baseOf(batch)];
  return reader.elements(recordCountOf(batch), () => readRecord(reader, base));
}

/** As `readRecords`, one at a time: a batch can hold millions. */
export function* recordsIn(batch: Buffer, plain?: Buffer): Generator<StoredRecord, undefined> {
  const [reader, base] = [readerOf(batch, plain), baseOf(batch)];
  for (let left = recordCountOf(batch); left > 0; left--) yield readRecord(reader, base);
}

/** Finds single records of a stored batch without decoding the others. */
export class RecordFinder {
  private readonly reader: Reader;
  private readonly base: Base;
  /** Where each record starts, and where the last one ends. */
  private readonly starts: Int32Array;
  /** The record after the last that was found, and a reader of a copy that stands at it, if it has been copied too. */
  private nextIndex = 0;
  private ahead: Reader | undefined;
  /** How many were found in a row. No more than that are copied ahead. */
  private inRow = 0;

  constructor(batch: Buffer, plain?: Buffer) {
    const reader = (this.reader = readerOf(batch, plain));
    const count = recordCountOf(batch);
    if (count < 0 || count > reader.remaining) throw unreadable(`${count} records in ${reader.remaining} bytes`);
    this.base = baseOf(batch);
    this.starts = new Int32Array(count + 1);
    for (let index = 1; index <= count; index++) {
      reader.skip(reader.varint());
      this.starts[index] = reader.at;
    }
  }

  get sizeBytes(): number {
    return this.starts.byteLength;
  }

  /** A copy, which does not keep the batch alive. */
  find(offset: number): StoredRecord | undefined {
    const { starts } = this;
    const delta = offset - this.base.offset;
    // Without gaps, the first guess is right.
    for (let low = 0, high = Math.min(delta, starts.length - 2), index = high; low <= high; index = (low + high) >> 1) {
      const found = this.deltaOf(index);
      if (found < delta) low = index + 1;
      else if (found > delta) high = index - 1;
      else return this.copyOf(index);
    }
    return undefined;
  }

  /** Records that are asked for in a row are copied together. */
  private copyOf(index: number): StoredRecord {
    const { starts } = this;
    const isInRow = index === this.nextIndex;
    if (!isInRow || !this.ahead) {
      let end = index + 1;
      const mostEnd = isInRow ? Math.min(index + this.inRow, starts.length - 1) : end;
      while (end < mostEnd && starts[end + 1]! - starts[index]! <= COPY_BYTES) end++;
      const bytes = Buffer.allocUnsafe(starts[end]! - starts[index]!);
      this.reader.buffer.copy(bytes, 0, starts[index], starts[end]);
      this.ahead = new Reader(bytes, unreadable);
    }
    const record = readRecord(this.ahead, this.base);
    this.nextIndex = index + 1;
    this.inRow = isInRow ? this.inRow + 1 : 0;
    if (this.ahead.remaining === 0) this.ahead = undefined;
    return record;
  }

  private deltaOf(index: number): number {
    const { reader } = this;
    reader.at = this.starts[index]!;
    reader.varint();
    reader.skip(1);
    reader.varlong();
    return reader.varint();
  }
}

/** What the records of a batch are relative to. */
interface Base {
  readonly offset: number;
  readonly timestamp: number;
  readonly appendTime: number | undefined;
}

const unreadable: Malformed = (problem) => corrupt(`a record batch is unreadable: ${problem}`);

function baseOf(batch: Buffer): Base {
  const appendTime = hasLogAppendTime(batch) ? maxTimestampOf(batch) : undefined;
  return { offset: baseOffsetOf(batch), timestamp: baseTimestampOf(batch), appendTime };
}

function readerOf(batch: Buffer, plain?: Buffer): Reader {
  assert(plain !== undefined || codecOf(batch) === 0, 'a compressed batch is read with its decompressed payload');
  return new Reader(plain ?? payloadOf(batch), unreadable);
}

function readRecord(reader: Reader, base: Base): StoredRecord {
  const end = reader.varint() + reader.at;
  reader.skip(1);
  const createTime = base.timestamp + reader.varlong();
  const record = {
    offset: base.offset + reader.varint(),
    timestamp: base.appendTime ?? createTime,
    key: readField(reader),
    value: readField(reader),
    headers: reader.elements(reader.varint(), readHeader),
  };
  if (reader.at !== end) throw reader.malformed("a record's fields do not fill its length");
  return record;
}
