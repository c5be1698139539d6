/** The mirror's messages are rows of 64-bit numbers. `frames` has WAL bytes after its row. */
import { readInt64, writeInt64 } from '#protocol/int64';

export function encodeNumbers(...values: number[]): Buffer {
  const bytes = Buffer.allocUnsafe(values.length * 8);
  values.forEach((value, at) => writeInt64(bytes, at * 8, value));
  return bytes;
}

/** The number at place `index` of a message's row. */
export function numberAt(payload: Buffer, index: number): number {
  if (payload.length < (index + 1) * 8) throw new Error('a mirror message is cut short');
  return readInt64(payload, index * 8);
}
