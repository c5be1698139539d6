import { batchSizeBytes, endOffsetOf, isControl } from '#protocol/batch-header';
import { MAX_PLAIN_BYTES, plainPayloadOf } from '#protocol/compression/payload';
import { buildBatch, readRecords } from '#protocol/records';

/** A batch of `key=value` texts. `key=` is a tombstone. `fields` are `buildBatch`'s, and `timestamp`. */
export function keyedBatch(pairs: string[], { timestamp = Date.now(), ...fields } = {}) {
  const records = pairs.map((pair) => {
    const [key, value] = pair.split('=');
    return { timestamp, key: Buffer.from(key), value: value === '' ? null : Buffer.from(value) };
  });
  return buildBatch({ records, ...fields });
}

/** The records of whole batches, in any compression, with markers told apart, and the offset after the batches. */
export function decodeBatches(bytes: Buffer) {
  const records = [];
  let endOffset;
  for (let at = 0; at < bytes.length; at += batchSizeBytes(bytes, at)) {
    const batch = bytes.subarray(at, at + batchSizeBytes(bytes, at));
    const plain = plainPayloadOf(batch, MAX_PLAIN_BYTES, (problem) => new Error(problem));
    for (const record of readRecords(batch, plain)) records.push({ ...record, isMarker: isControl(batch) });
    endOffset = endOffsetOf(batch);
  }
  return { records, endOffset };
}

/** `3:key=value`, `3:key=` for a tombstone, or `3:marker`. */
export function showRecord({ offset, key, value, isMarker }) {
  return isMarker ? `${offset}:marker` : `${offset}:${key}=${value ?? ''}`;
}
