/**
 * Takes records out of stored batches, for compaction, erasure, trims and replay limits.
 *
 * - A record that stays keeps its bytes and its offset, and its batch keeps its offsets, producer and codec.
 * - The last batch of the input is emptied rather than dropped, so the output ends where the input did, and a consumer's
 *   position still gets there. So is the batch that ends at the sieve's end, past which a reader may not be let yet.
 */
import {
  BATCH_HEADER_BYTES,
  NO_TIMESTAMP,
  baseOffsetOf,
  baseTimestampOf,
  batchSizeBytes,
  codecOf,
  endOffsetOf,
  hasLogAppendTime,
  isControl,
  isTransactional,
  leaderEpochOf,
  maxTimestampOf,
  producerIdOf,
  recordCountOf,
  setCreateTime,
  withPayload,
} from './batch-header.ts';
import { MAX_PLAIN_BYTES, codecById, plainPayloadOf } from './compression/payload.ts';
import { unreadableBatch } from './find-by-time.ts';
import { KeyMap, digestKey } from './key-map.ts';
import { Reader } from './reader.ts';
import { buildBatch, readField, readHeader } from './records.ts';

/** Keeps each key's latest record. */
export interface CompactionRule {
  readonly kind: 'compaction';
  /** The memory of a `KeyMap`. Streams that share one have different salts. */
  readonly keys: SharedArrayBuffer;
  readonly salt: Uint8Array;
  readonly aborted: readonly { producerId: number; firstOffset: number; markerOffset: number }[];
  /** Tombstones and transaction markers below this go. */
  readonly expiredOffset: number;
}

/** Removes one key. */
export interface ErasureRule {
  readonly kind: 'erasure';
  readonly salt: Uint8Array;
  /** From `digestKey`. */
  readonly keyDigest: string;
  /** A record that has this header, with none of these values, stays. */
  readonly only?: { header: string; values: readonly string[] };
}

/** Removes the records from before a time. */
export interface AgeRule {
  readonly kind: 'age';
  readonly oldestTimestamp: number;
}

/** Plain data, so that it can be sent to a thread. */
export interface Sieve {
  /** Records below this go. */
  readonly startOffset: number;
  /** Records from here on stay. */
  readonly endOffset: number;
  readonly rule?: CompactionRule | ErasureRule | AgeRule;
}

export interface Mapped {
  /** The first record for whose key the map had no room. */
  fullAtOffset: number | undefined;
  /** Whether there were tombstones or markers, which a later compaction must come back for. */
  hasExpiring: boolean;
}

export interface Sifted {
  /** Undefined if nothing changed. */
  batches: Uint8Array | undefined;
  /** By the rule. */
  removedRecords: number;
}

interface RecordView {
  bytes: Buffer;
  offset: number;
  timestamp: number;
  key: Buffer | null;
  isTombstone: boolean;
  /** Stands at the count of headers. */
  reader: Reader;
}

function* batchesIn(bytes: Buffer): Generator<Buffer> {
  for (let at = 0; at < bytes.length; at += batchSizeBytes(bytes, at)) {
    yield bytes.subarray(at, at + batchSizeBytes(bytes, at));
  }
}

function* recordsOf(batch: Buffer): Generator<RecordView> {
  const plain = plainPayloadOf(batch, MAX_PLAIN_BYTES, unreadableBatch);
  if (!plain) throw unreadableBatch(`it decompresses to more than the limit of ${MAX_PLAIN_BYTES} bytes`);
  const reader = new Reader(plain, unreadableBatch);
  const baseOffset = baseOffsetOf(batch);
  const baseTimestamp = baseTimestampOf(batch);
  for (let left = recordCountOf(batch); left > 0; left--) {
    const start = reader.at;
    const end = reader.varint() + reader.at;
    reader.skip(1);
    const timestamp = baseTimestamp + reader.varlong();
    const offset = baseOffset + reader.varint();
    const key = readField(reader);
    const isTombstone = readField(reader) === null;
    yield { bytes: plain.subarray(start, end), offset, timestamp, key, isTombstone, reader };
    reader.skip(end - reader.at);
  }
}

function isAborted(batch: Buffer, { aborted }: CompactionRule): boolean {
  if (aborted.length === 0 || !isTransactional(batch)) return false;
  const id = producerIdOf(batch);
  const offset = baseOffsetOf(batch);
  return aborted.some((range) => range.producerId === id && range.firstOffset <= offset && offset < range.markerOffset);
}

/** Notes in the rule's map the keys between the sieve's offsets, but for those of aborted transactions. */
export function mapKeys(bytes: Buffer, { startOffset, endOffset, rule }: Sieve & { rule: CompactionRule }): Mapped {
  const keys = new KeyMap(rule.keys);
  let hasExpiring = false;
  for (const batch of batchesIn(bytes)) {
    if (endOffsetOf(batch) <= startOffset || baseOffsetOf(batch) >= endOffset) continue;
    hasExpiring ||= isControl(batch);
    if (isControl(batch) || isAborted(batch, rule)) continue;
    for (const { offset, key, isTombstone } of recordsOf(batch)) {
      if (key === null || offset < startOffset || offset >= endOffset) continue;
      if (!keys.note(digestKey(rule.salt, key), offset)) return { fullAtOffset: offset, hasExpiring };
      hasExpiring ||= isTombstone;
    }
  }
  return { fullAtOffset: undefined, hasExpiring };
}

type Verdict = (record: RecordView) => boolean;

/** Says of each record of `batch` whether the rule removes it. Undefined if it removes none. */
function judgeOf(batch: Buffer, { rule, endOffset }: Sieve): Verdict | undefined {
  if (!rule || baseOffsetOf(batch) >= endOffset) return undefined;
  if (rule.kind === 'age') {
    if (isControl(batch)) return undefined;
    const appendTime = hasLogAppendTime(batch) ? maxTimestampOf(batch) : undefined;
    return ({ timestamp }) => (appendTime ?? timestamp) < rule.oldestTimestamp;
  }
  if (rule.kind === 'erasure') {
    return isControl(batch) ? undefined : (record) => record.offset < endOffset && isErased(record, rule);
  }
  if (isControl(batch)) return ({ offset }) => offset < rule.expiredOffset;
  if (isAborted(batch, rule)) return () => true;
  const keys = new KeyMap(rule.keys);
  return ({ offset, key, isTombstone }) => {
    if (offset >= endOffset) return false;
    // As in Kafka, a record without a key, from before the topic was compacted, has no place in it.
    if (key === null || (isTombstone && offset < rule.expiredOffset)) return true;
    return keys.latest(digestKey(rule.salt, key)) > offset;
  };
}

function isErased({ key, reader }: RecordView, { salt, keyDigest, only }: ErasureRule): boolean {
  if (key === null || digestKey(salt, key) !== keyDigest) return false;
  const header = only && reader.elements(reader.varint(), readHeader).findLast(({ key }) => key === only.header);
  return !header || only.values.includes(String(header.value));
}

/** Whether `sift` would remove a record. It stops at the first. */
export function catchesAny(bytes: Buffer, sieve: Sieve): boolean {
  for (const batch of batchesIn(bytes)) {
    const removes = judgeOf(batch, sieve);
    if (!removes && baseOffsetOf(batch) >= sieve.startOffset) continue;
    for (const record of recordsOf(batch)) if (record.offset < sieve.startOffset || removes?.(record)) return true;
  }
  return false;
}

export function sift(bytes: Buffer, sieve: Sieve): Sifted {
  const output: Buffer[] = [];
  let removedRecords = 0;
  let hasChanged = false;
  let seenBytes = 0;
  for (const batch of batchesIn(bytes)) {
    seenBytes += batch.length;
    const removes = judgeOf(batch, sieve);
    if (!removes && baseOffsetOf(batch) >= sieve.startOffset) {
      output.push(batch);
      continue;
    }
    const kept: Buffer[] = [];
    let maxTimestamp = NO_TIMESTAMP;
    for (const record of recordsOf(batch)) {
      if (record.offset < sieve.startOffset) continue;
      if (removes?.(record)) {
        removedRecords++;
        continue;
      }
      kept.push(record.bytes);
      maxTimestamp = Math.max(maxTimestamp, record.timestamp);
    }
    const isNeeded = kept.length > 0 || seenBytes === bytes.length || endOffsetOf(batch) === sieve.endOffset;
    const isSame = kept.length === recordCountOf(batch);
    hasChanged ||= !isNeeded || !isSame;
    if (isNeeded) output.push(isSame ? batch : kept.length > 0 ? rebuilt(batch, kept, maxTimestamp) : emptied(batch));
  }
  return { batches: hasChanged ? Buffer.concat(output) : undefined, removedRecords };
}

function rebuilt(batch: Buffer, records: readonly Buffer[], maxTimestamp: number): Buffer {
  const plain = Buffer.concat(records);
  const payload = codecById(codecOf(batch))?.compress(plain) ?? plain;
  const bytes = withPayload(batch.subarray(0, BATCH_HEADER_BYTES), payload, records.length);
  if (!hasLogAppendTime(batch) && maxTimestamp !== maxTimestampOf(batch)) setCreateTime(bytes, 0, maxTimestamp);
  return bytes;
}

/** It belongs to no producer or transaction. It keeps its time, by which retention drops it. */
function emptied(batch: Buffer): Buffer {
  const place = { baseOffset: baseOffsetOf(batch), endOffset: endOffsetOf(batch), leaderEpoch: leaderEpochOf(batch) };
  const bytes = buildBatch({ ...place, records: [] });
  setCreateTime(bytes, 0, maxTimestampOf(batch));
  return bytes;
}
