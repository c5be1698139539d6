import { crc32c as nativeCrc32c } from '@node-rs/crc32';

/** Below this, a table walk costs less than a call into the addon. */
const NATIVE_FROM_BYTES = 128;
const CASTAGNOLI = 0x82f63b78;

const TABLE = Int32Array.from({ length: 256 }, (_, byte) => {
  let value = byte;
  for (let bit = 0; bit < 8; bit++) value = value & 1 ? (value >>> 1) ^ CASTAGNOLI : value >>> 1;
  return value;
});

/** The CRC32C of `bytes[start, end)`, continuing from the checksum `previous` of what came before. */
export function crc32c(bytes: Buffer, start = 0, end = bytes.length, previous = 0): number {
  if (end - start >= NATIVE_FROM_BYTES) return nativeCrc32c(bytes.subarray(start, end), previous);
  let crc = ~previous;
  for (let at = start; at < end; at++) crc = TABLE[(crc ^ bytes[at]!) & 0xff]! ^ (crc >>> 8);
  return ~crc >>> 0;
}
