import { invalid } from '#runtime/errors';
import { KiB } from '#runtime/sizes';
import { writeInt32, writeInt64 } from './int64.ts';
import { MAX_STRING_BYTES } from './reader.ts';

const FIRST_CHUNK_BYTES = 128;
const LARGEST_CHUNK_BYTES = 64 * KiB;
/** From this size on, bytes are referred to instead of copied. */
const SHARED_FROM_BYTES = 2 * KiB;
/** Up to this length, a loop encodes ASCII faster than a call into the runtime. */
const SHORT_STRING_LENGTH = 32;

/** The id that Kafka sends where there is none. */
export const ZERO_UUID = 'AAAAAAAAAAAAAAAAAAAAAA';

function isShortAscii(text: string): boolean {
  if (text.length > SHORT_STRING_LENGTH) return false;
  for (let index = 0; index < text.length; index++) if (text.charCodeAt(index) > 0x7f) return false;
  return true;
}

function utf8SizeBytes(text: string): number {
  return isShortAscii(text) ? text.length : Buffer.byteLength(text);
}

/**
 * Writes Kafka's primitive types; the mirror of Reader. It grows by adding chunks, so nothing is copied twice. Large
 * buffers become parts of the output as they are, and must not change while the output is in use.
 */
export class Writer {
  private chunk: Buffer;
  /** `chunk[start, at)` is written but not yet in `parts`. */
  private start = 0;
  private at = 0;
  private readonly parts: Buffer[] = [];
  private partsBytes = 0;
  private readonly sharedFromBytes: number;

  /** `room` is the size to expect, or memory to write into. All is copied into such memory, as far as it reaches. */
  constructor(room: number | Buffer = FIRST_CHUNK_BYTES) {
    this.chunk = typeof room === 'number' ? Buffer.allocUnsafe(room) : room;
    this.sharedFromBytes = typeof room === 'number' ? SHARED_FROM_BYTES : Infinity;
  }

  get sizeBytes(): number {
    return this.partsBytes + this.at - this.start;
  }

  /** All that was written, without a copy. */
  toParts(): Buffer[] {
    this.cut();
    return this.parts;
  }

  /** All that was written, in one buffer. */
  toBuffer(): Buffer {
    const parts = this.toParts();
    return parts.length === 1 ? parts[0]! : Buffer.concat(parts, this.partsBytes);
  }

  bool(value: boolean): this {
    return this.int8(value ? 1 : 0);
  }

  /** Signed or unsigned. So are `int16` and `int32`. */
  int8(value: number): this {
    const at = this.claim(1);
    this.chunk[at] = value;
    return this;
  }

  int16(value: number): this {
    const at = this.claim(2);
    this.chunk[at] = value >>> 8;
    this.chunk[at + 1] = value;
    return this;
  }

  int32(value: number): this {
    const at = this.claim(4);
    writeInt32(this.chunk, at, value);
    return this;
  }

  int64(value: number): this {
    const at = this.claim(8);
    writeInt64(this.chunk, at, value);
    return this;
  }

  float64(value: number): this {
    const at = this.claim(8);
    this.chunk.writeDoubleBE(value, at);
    return this;
  }

  uvarint(value: number): this {
    let rest = value >>> 0;
    for (; rest >= 0x80; rest >>>= 7) this.int8(rest | 0x80);
    return this.int8(rest);
  }

  varint(value: number): this {
    return this.uvarint((value << 1) ^ (value >> 31));
  }

  /** Saturates, as `int64` does. */
  varlong(value: number): this {
    const sign = value < 0 ? 1 : 0;
    const magnitude = sign ? -value - 1 : value;
    if (magnitude >= 2 ** 63) {
      this.int8(0xfe | sign);
      for (let index = 0; index < 8; index++) this.int8(0xff);
      return this.int8(1);
    }
    let byte = ((magnitude % 64) << 1) | sign;
    for (let rest = Math.floor(magnitude / 64); rest > 0; rest = Math.floor(rest / 128)) {
      this.int8(byte | 0x80);
      byte = rest % 128;
    }
    return this.int8(byte);
  }

  uuid(id: string): this {
    const at = this.claim(16);
    const written = this.chunk.write(id, at, 16, 'base64url');
    if (written < 16) this.chunk.fill(0, at + written, at + 16);
    return this;
  }

  /** Bytes with no length before them. */
  raw(bytes: Buffer): this {
    if (bytes.length >= this.sharedFromBytes) {
      this.cut();
      this.parts.push(bytes);
      this.partsBytes += bytes.length;
    } else {
      const at = this.claim(bytes.length);
      this.chunk.set(bytes, at);
    }
    return this;
  }

  string(text: string | null): this {
    if (text === null) return this.int16(-1);
    const sizeBytes = utf8SizeBytes(text);
    if (sizeBytes > MAX_STRING_BYTES) {
      throw invalid('INVALID_REQUEST', `a string of ${sizeBytes} bytes; the limit is ${MAX_STRING_BYTES}`);
    }
    return this.int16(sizeBytes).utf8(text, sizeBytes);
  }

  /** Of any length. */
  compactString(text: string | null): this {
    if (text === null) return this.int8(0);
    const sizeBytes = utf8SizeBytes(text);
    return this.uvarint(sizeBytes + 1).utf8(text, sizeBytes);
  }

  /** A list of buffers is written as their concatenation. */
  bytes(bytes: Buffer | readonly Buffer[] | null): this {
    return bytes === null ? this.int32(-1) : this.int32(totalBytes(bytes)).rawAll(bytes);
  }

  compactBytes(bytes: Buffer | readonly Buffer[] | null): this {
    return bytes === null ? this.int8(0) : this.uvarint(totalBytes(bytes) + 1).rawAll(bytes);
  }

  compactArray<T>(elements: readonly T[], write: (writer: Writer, element: T) => unknown): this {
    this.uvarint(elements.length + 1);
    for (const element of elements) write(this, element);
    return this;
  }

  /** One tagged field, whose value is what `field` holds. */
  tagged(tag: number, field: Writer): this {
    return this.uvarint(tag).uvarint(field.sizeBytes).rawAll(field.toParts());
  }

  private rawAll(bytes: Buffer | readonly Buffer[]): this {
    if (Buffer.isBuffer(bytes)) return this.raw(bytes);
    for (const part of bytes) this.raw(part);
    return this;
  }

  private utf8(text: string, sizeBytes: number): this {
    const at = this.claim(sizeBytes);
    if (sizeBytes === text.length && sizeBytes <= SHORT_STRING_LENGTH) {
      for (let index = 0; index < sizeBytes; index++) this.chunk[at + index] = text.charCodeAt(index);
    } else {
      this.chunk.write(text, at, sizeBytes);
    }
    return this;
  }

  /** Takes `sizeBytes` of `this.chunk`, which it may replace, and returns where they start. */
  private claim(sizeBytes: number): number {
    if (this.at + sizeBytes > this.chunk.length) {
      this.cut();
      this.chunk = Buffer.allocUnsafe(Math.max(sizeBytes, Math.min(this.chunk.length * 4, LARGEST_CHUNK_BYTES)));
      this.start = this.at = 0;
    }
    const at = this.at;
    this.at = at + sizeBytes;
    return at;
  }

  private cut(): void {
    if (this.at === this.start) return;
    this.parts.push(this.chunk.subarray(this.start, this.at));
    this.partsBytes += this.at - this.start;
    this.start = this.at;
  }
}

export function totalBytes(bytes: Buffer | readonly Buffer[]): number {
  if (Buffer.isBuffer(bytes)) return bytes.length;
  let total = 0;
  for (const part of bytes) total += part.length;
  return total;
}
