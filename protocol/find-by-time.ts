import { corrupt } from '#runtime/errors';
import { baseOffsetOf, baseTimestampOf, hasLogAppendTime, maxTimestampOf, recordCountOf } from './batch-header.ts';
import { plainPayloadOf } from './compression/payload.ts';
import { type Malformed, Reader } from './reader.ts';

export interface TimedOffset {
  offset: number;
  timestamp: number;
}

export interface TimeQuery {
  timestamp: number;
  fromOffset: number;
}

export const unreadableBatch: Malformed = (problem) => corrupt(`a stored record batch is unreadable: ${problem}`);

/**
 * The first record of a stored batch that is at or after both the time and the offset, or null. Undefined if the batch
 * decompresses to more than `maxPlainBytes`.
 */
export function findByTime(batch: Buffer, query: TimeQuery, maxPlainBytes: number): TimedOffset | null | undefined {
  if (maxTimestampOf(batch) < query.timestamp) return null;
  const plain = plainPayloadOf(batch, maxPlainBytes, unreadableBatch);
  if (plain === undefined) return undefined;
  const reader = new Reader(plain, unreadableBatch);
  const baseOffset = baseOffsetOf(batch);
  const baseTimestamp = baseTimestampOf(batch);
  const appendTime = hasLogAppendTime(batch) ? maxTimestampOf(batch) : undefined;
  for (let left = recordCountOf(batch); left > 0; left--) {
    const end = reader.varint() + reader.at;
    reader.skip(1);
    const createTime = baseTimestamp + reader.varlong();
    const offset = baseOffset + reader.varint();
    const timestamp = appendTime ?? createTime;
    if (timestamp >= query.timestamp && offset >= query.fromOffset) return { offset, timestamp };
    reader.skip(end - reader.at);
  }
  return null;
}
