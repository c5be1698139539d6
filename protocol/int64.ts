const TWO_32 = 2 ** 32;
const TWO_63 = 2 ** 63;

/** The big-endian signed 32-bit integer at `at`. The caller has checked the bounds. */
export function readInt32(bytes: Buffer, at: number): number {
  return (bytes[at]! << 24) | (bytes[at + 1]! << 16) | (bytes[at + 2]! << 8) | bytes[at + 3]!;
}

/** The big-endian signed 16-bit integer at `at`. The caller has checked the bounds. */
export function readInt16(bytes: Buffer, at: number): number {
  return ((bytes[at]! << 24) >> 16) | bytes[at + 1]!;
}

/** Stores the low 32 bits of `value`, big-endian. */
export function writeInt32(bytes: Buffer, at: number, value: number): void {
  bytes[at] = value >>> 24;
  bytes[at + 1] = value >>> 16;
  bytes[at + 2] = value >>> 8;
  bytes[at + 3] = value;
}

/** The number nearest to the big-endian signed 64-bit integer at `at`. The caller has checked the bounds. */
export function readInt64(bytes: Buffer, at: number): number {
  const high = readInt32(bytes, at);
  const low = readInt32(bytes, at + 4);
  // Staying in 32-bit arithmetic keeps the common values from being boxed.
  if (high === low >> 31) return low;
  return high * TWO_32 + (low >>> 0);
}

/** Stores an integer as 64 bits, big-endian. Values beyond the range, such as `Infinity`, saturate. */
export function writeInt64(bytes: Buffer, at: number, value: number): void {
  if (value >= TWO_63) {
    writeInt32(bytes, at, 0x7fffffff);
    writeInt32(bytes, at + 4, -1);
    return;
  }
  const bounded = Math.max(value, -TWO_63);
  writeInt32(bytes, at, Math.floor(bounded / TWO_32));
  writeInt32(bytes, at + 4, bounded);
}
