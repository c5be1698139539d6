/**
 * The fixed header of a Kafka record batch (magic 2). Each accessor takes the buffer and where the batch starts in it,
 * allocates nothing and checks nothing: the caller knows that a whole header is there.
 */
import { crc32c } from '#runtime/crc32c';
import { readInt16, readInt32, readInt64, writeInt32, writeInt64 } from './int64.ts';

const LENGTH = 8;
const LEADER_EPOCH = 12;
const MAGIC = 16;
const CRC = 17;
const ATTRIBUTES = 21;
const LAST_OFFSET_DELTA = 23;
const BASE_TIMESTAMP = 27;
const MAX_TIMESTAMP = 35;
const PRODUCER_ID = 43;
const PRODUCER_EPOCH = 51;
const BASE_SEQUENCE = 53;
const RECORD_COUNT = 57;

export const BATCH_MAGIC = 2;
export const BATCH_HEADER_BYTES = 61;
/** The base offset and the length field: enough to call `batchSizeBytes`. */
export const BATCH_PREFIX_BYTES = 12;
/** The first byte that the CRC covers. The base offset and the leader epoch lie before it. */
export const CRC_START = ATTRIBUTES;

/** Bits of a batch's attributes. */
export const CODEC_MASK = 0x07;
export const LOG_APPEND_TIME = 0x08;
export const TRANSACTIONAL = 0x10;
export const CONTROL = 0x20;
export const DELETE_HORIZON = 0x40;

export const NO_PRODUCER_ID = -1;
export const NO_TIMESTAMP = -1;

/** The size of the whole batch, header included. */
export function batchSizeBytes(bytes: Buffer, at = 0): number {
  return readInt32(bytes, at + LENGTH) + BATCH_PREFIX_BYTES;
}

export function baseOffsetOf(bytes: Buffer, at = 0): number {
  return readInt64(bytes, at);
}

export function lastOffsetDeltaOf(bytes: Buffer, at = 0): number {
  return readInt32(bytes, at + LAST_OFFSET_DELTA);
}

/** The offset after the batch's last. */
export function endOffsetOf(bytes: Buffer, at = 0): number {
  return baseOffsetOf(bytes, at) + lastOffsetDeltaOf(bytes, at) + 1;
}

export function leaderEpochOf(bytes: Buffer, at = 0): number {
  return readInt32(bytes, at + LEADER_EPOCH);
}

/** The older message formats keep their magic byte in the same place. */
export function magicOf(bytes: Buffer, at = 0): number {
  return bytes[at + MAGIC]!;
}

/** Unsigned, as `crc32c` returns it. */
export function crcOf(bytes: Buffer, at = 0): number {
  return readInt32(bytes, at + CRC) >>> 0;
}

export function attributesOf(bytes: Buffer, at = 0): number {
  return readInt16(bytes, at + ATTRIBUTES);
}

/** 0 none, 1 gzip, 2 snappy, 3 lz4, 4 zstd. */
export function codecOf(bytes: Buffer, at = 0): number {
  return attributesOf(bytes, at) & CODEC_MASK;
}

export function isTransactional(bytes: Buffer, at = 0): boolean {
  return (attributesOf(bytes, at) & TRANSACTIONAL) !== 0;
}

export function isControl(bytes: Buffer, at = 0): boolean {
  return (attributesOf(bytes, at) & CONTROL) !== 0;
}

/** If so, every record's time is the batch's max timestamp. */
export function hasLogAppendTime(bytes: Buffer, at = 0): boolean {
  return (attributesOf(bytes, at) & LOG_APPEND_TIME) !== 0;
}

export function baseTimestampOf(bytes: Buffer, at = 0): number {
  return readInt64(bytes, at + BASE_TIMESTAMP);
}

export function maxTimestampOf(bytes: Buffer, at = 0): number {
  return readInt64(bytes, at + MAX_TIMESTAMP);
}

export function producerIdOf(bytes: Buffer, at = 0): number {
  return readInt64(bytes, at + PRODUCER_ID);
}

export function producerEpochOf(bytes: Buffer, at = 0): number {
  return readInt16(bytes, at + PRODUCER_EPOCH);
}

export function baseSequenceOf(bytes: Buffer, at = 0): number {
  return readInt32(bytes, at + BASE_SEQUENCE);
}

/** The sequence of the batch's last offset. Sequences wrap from 2^31-1 to 0. */
export function lastSequenceOf(bytes: Buffer, at = 0): number {
  const base = baseSequenceOf(bytes, at);
  return base < 0 ? -1 : (base + lastOffsetDeltaOf(bytes, at)) & 0x7fffffff;
}

export function recordCountOf(bytes: Buffer, at = 0): number {
  return readInt32(bytes, at + RECORD_COUNT);
}

/** Leaves the CRC valid. */
export function setBaseOffset(bytes: Buffer, at: number, offset: number): void {
  writeInt64(bytes, at, offset);
}

/** Leaves the CRC valid. */
export function setLeaderEpoch(bytes: Buffer, at: number, epoch: number): void {
  writeInt32(bytes, at + LEADER_EPOCH, epoch);
}

/** Renews the CRC. */
export function setProducerId(batch: Buffer, producerId: number): void {
  writeInt64(batch, PRODUCER_ID, producerId);
  renewCrc(batch);
}

/** Gives the batch the largest of its records' own times, and renews the CRC. */
export function setCreateTime(bytes: Buffer, at: number, maxTimestamp: number): void {
  bytes[at + ATTRIBUTES + 1]! &= ~LOG_APPEND_TIME;
  writeInt64(bytes, at + MAX_TIMESTAMP, maxTimestamp);
  renewCrc(bytes, at);
}

/** Stamps all of the batch's records with the broker's time, and renews the CRC. */
export function setLogAppendTime(bytes: Buffer, at: number, timestamp: number): void {
  bytes[at + ATTRIBUTES + 1]! |= LOG_APPEND_TIME;
  writeInt64(bytes, at + MAX_TIMESTAMP, timestamp);
  renewCrc(bytes, at);
}

/** A batch with this header's fields around other records. */
export function withPayload(header: Buffer, payload: Buffer, recordCount: number): Buffer {
  const bytes = Buffer.concat([header, payload]);
  writeInt32(bytes, LENGTH, bytes.length - BATCH_PREFIX_BYTES);
  writeInt32(bytes, RECORD_COUNT, recordCount);
  renewCrc(bytes);
  return bytes;
}

function computeCrc(bytes: Buffer, at: number): number {
  return crc32c(bytes, at + CRC_START, at + batchSizeBytes(bytes, at));
}

export function renewCrc(bytes: Buffer, at = 0): void {
  writeInt32(bytes, at + CRC, computeCrc(bytes, at));
}

/** Whether a header is there, and as many bytes as it claims. Safe on any input. */
export function isWholeBatch(bytes: Buffer, at = 0): boolean {
  if (at + BATCH_HEADER_BYTES > bytes.length) return false;
  const sizeBytes = batchSizeBytes(bytes, at);
  return sizeBytes >= BATCH_HEADER_BYTES && at + sizeBytes <= bytes.length;
}

/** False too for a batch that is cut short. Safe on any input. */
export function hasValidCrc(bytes: Buffer, at = 0): boolean {
  return isWholeBatch(bytes, at) && computeCrc(bytes, at) === crcOf(bytes, at);
}
