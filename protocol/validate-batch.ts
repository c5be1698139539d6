/** The checks on a batch from a producer. They keep from the log what would stop its consumers. */
import { type WeirError, invalid } from '#runtime/errors';
import {
  BATCH_HEADER_BYTES,
  BATCH_MAGIC,
  NO_TIMESTAMP,
  baseOffsetOf,
  baseSequenceOf,
  baseTimestampOf,
  batchSizeBytes,
  codecOf,
  hasLogAppendTime,
  hasValidCrc,
  isControl,
  lastOffsetDeltaOf,
  magicOf,
  maxTimestampOf,
  producerIdOf,
  recordCountOf,
  setCreateTime,
} from './batch-header.ts';
import { codecById, plainPayloadOf } from './compression/payload.ts';
import { QUEUE_HEADER_PREFIX, type ScheduleRules, queueHeaderProblem } from './queue-headers.ts';
import { Reader } from './reader.ts';

export interface BatchRules {
  /** Compacted topics require them. */
  keys: 'required' | 'optional';
  /** The inclusive bounds on each record's time. A record may always have none. */
  timestamps?: { min: number; max: number };
  /** With it, the headers that subscriptions act on are checked. */
  schedule?: ScheduleRules;
}

/** Up to and including the magic byte, which all of Kafka's formats have in one place. */
const THROUGH_MAGIC_BYTES = 17;
const MIN_QUEUE_HEADER_BYTES = QUEUE_HEADER_PREFIX.length + 1;
const QUEUE_HEADER_INITIAL = QUEUE_HEADER_PREFIX.charCodeAt(0);

function invalidBatch(problem: string): WeirError {
  return invalid('INVALID_RECORD', `the record batch is invalid: ${problem}`);
}

function corruptBatch(problem: string): WeirError {
  return invalid('CORRUPT_MESSAGE', `the record batch is corrupt: ${problem}`);
}

/** Checks that `batch` is exactly one batch, with a sound header and CRC. */
export function checkHeader(batch: Buffer): void {
  if (batch.length < THROUGH_MAGIC_BYTES) throw invalidBatch(`it has only ${batch.length} bytes`);
  const magic = magicOf(batch);
  if (magic > BATCH_MAGIC) throw corruptBatch(`its format ${magic} is unknown`);
  if (magic < BATCH_MAGIC) throw invalidBatch(`it has message format ${magic}, and only ${BATCH_MAGIC} is accepted`);
  const sizeBytes = batchSizeBytes(batch);
  if (sizeBytes < BATCH_HEADER_BYTES) throw corruptBatch(`it claims ${sizeBytes} bytes, less than a header`);
  if (sizeBytes !== batch.length) {
    throw invalidBatch(`it claims ${sizeBytes} bytes of the ${batch.length} sent, which must be exactly one batch`);
  }
  if (!hasValidCrc(batch)) throw corruptBatch('its CRC does not match');

  const count = recordCountOf(batch);
  const offsets = lastOffsetDeltaOf(batch) + 1;
  if (count <= 0 || count !== offsets) throw invalidBatch(`it claims ${count} records and ${offsets} offsets`);
  if (baseOffsetOf(batch) !== 0) throw invalidBatch('its base offset is not 0');
  if (isControl(batch)) throw invalidBatch('only the broker writes control records');
  if (producerIdOf(batch) >= 0 && baseSequenceOf(batch) < 0) throw invalidBatch('it has a producer id but no sequence');
  const codec = codecOf(batch);
  if (codec !== 0 && codecById(codec) === undefined) {
    throw invalid('UNSUPPORTED_COMPRESSION_TYPE', `the record batch has the unknown compression type ${codec}`);
  }
}

/** Steps over a key or a value, and says whether it is other than null. */
function skipField(reader: Reader): boolean {
  const sizeBytes = reader.varint();
  if (sizeBytes === -1) return false;
  reader.skip(sizeBytes);
  return true;
}

/** Steps over a record's headers, and returns what is wrong with one that subscriptions act on. */
function checkHeaders(reader: Reader, timestamp: number, schedule: ScheduleRules | undefined): string | undefined {
  const count = reader.varint();
  if (count < 0) throw invalidBatch(`a record claims ${count} headers`);
  for (let index = 0; index < count; index++) {
    const keyBytes = reader.varint();
    if (!schedule || keyBytes < MIN_QUEUE_HEADER_BYTES || reader.buffer[reader.at] !== QUEUE_HEADER_INITIAL) {
      reader.skip(keyBytes);
      skipField(reader);
      continue;
    }
    const key = reader.raw(keyBytes).toString('latin1', 0, 32);
    const valueBytes = reader.varint();
    const problem =
      valueBytes === -1 ? undefined : queueHeaderProblem({ key, value: reader.raw(valueBytes) }, timestamp, schedule);
    if (problem) return problem;
  }
  return undefined;
}

function walkRecords(reader: Reader, batch: Buffer, { keys, timestamps, schedule }: BatchRules): number {
  const count = recordCountOf(batch);
  const baseTimestamp = baseTimestampOf(batch);
  let maxTimestamp = NO_TIMESTAMP;
  for (let index = 0; index < count; index++) {
    if (reader.remaining === 0) throw invalidBatch(`it claims ${count} records and has ${index}`);
    const end = reader.varint() + reader.at;
    reader.skip(1);
    const timestamp = baseTimestamp + reader.varlong();
    if (reader.varint() !== index) throw invalidBatch(`record ${index} has another's offset`);
    const hasKey = skipField(reader);
    skipField(reader);
    const problem = checkHeaders(reader, timestamp, schedule);
    if (problem) throw invalid('INVALID_RECORD', `record ${index} is refused: ${problem}`);
    if (reader.at !== end) throw invalidBatch(`the fields of record ${index} do not fill its length`);

    if (!hasKey && keys === 'required') throw invalidBatch(`record ${index} has no key, which a compacted topic needs`);
    if (timestamps && timestamp !== NO_TIMESTAMP && (timestamp < timestamps.min || timestamp > timestamps.max)) {
      const range = `${timestamps.min} to ${timestamps.max}`;
      throw invalid('INVALID_TIMESTAMP', `record ${index} has the time ${timestamp}, outside the range ${range}`);
    }
    if (timestamp > maxTimestamp) maxTimestamp = timestamp;
  }
  if (reader.remaining > 0) throw invalidBatch(`${reader.remaining} bytes follow the ${count} records that it claims`);
  return maxTimestamp;
}

/**
 * Checks each record of a batch that has passed `checkHeader`, and returns the latest of their times. Returns undefined,
 * having checked nothing, if the batch decompresses to more than `maxPlainBytes`.
 */
export function checkRecords(batch: Buffer, rules: BatchRules, maxPlainBytes: number): number | undefined {
  if (codecOf(batch) === 0) {
    const reader = new Reader(batch, invalidBatch);
    reader.at = BATCH_HEADER_BYTES;
    return walkRecords(reader, batch, rules);
  }
  const plain = plainPayloadOf(batch, maxPlainBytes, invalidBatch);
  return plain && walkRecords(new Reader(plain, invalidBatch), batch, rules);
}

/** Some clients, such as sarama, leave the max timestamp unset. Retention and seeking by time depend on it. */
export function mendMaxTimestamp(batch: Buffer, maxTimestamp: number): void {
  if (maxTimestampOf(batch) !== maxTimestamp || hasLogAppendTime(batch)) setCreateTime(batch, 0, maxTimestamp);
}
