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

/** The product of two polynomials modulo the checksum's own. The top bit is the constant term. */
function multiply(a: number, b: number): number {
  let product = 0;
  for (; a !== 0; a <<= 1) {
    if (a < 0) product ^= b;
    b = b & 1 ? (b >>> 1) ^ CASTAGNOLI : b >>> 1;
  }
  return product;
}

/** What 2ⁿ more bytes multiply a checksum by. The first is x⁸. */
const SHIFTS = [1 << 23];
while (SHIFTS.length < 32) SHIFTS.push(multiply(SHIFTS.at(-1)!, SHIFTS.at(-1)!));

/** The CRC32C of two runs of bytes together, from that of each. It does not depend on reading them. */
export function joinCrc32c(first: number, second: number, secondBytes: number): number {
  let shifted = first | 0;
  for (let left = secondBytes, bit = 0; left > 0; left >>>= 1, bit++) {
    if (left & 1) shifted = multiply(shifted, SHIFTS[bit]!);
  }
  return (shifted ^ second) >>> 0;
}
