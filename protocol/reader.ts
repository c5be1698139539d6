import { corrupt, invalid } from '#runtime/errors';
import { readInt16, readInt32, readInt64 } from './int64.ts';

/** Turns a description of what is wrong with the bytes into the error to throw. */
export type Malformed = (problem: string) => Error;

/** The most that a 16-bit length can state. Kafka holds compact strings to it too. */
export const MAX_STRING_BYTES = 0x7fff;

/** A small integer, so that the fields that hold it are never boxed. */
const UNLIMITED = 2 ** 30 - 1;

const malformedMessage: Malformed = (problem) => invalid('INVALID_REQUEST', `malformed message: ${problem}`);

/**
 * Reads Kafka's primitive types from a buffer, and throws rather than read past its end. Byte fields are views of the
 * buffer, not copies. "Compact" types carry an unsigned varint length plus one, where 0 is null.
 */
export class Reader {
  /** The next byte to read. */
  at = 0;
  /** Reading stops here. */
  end: number;
  /** How many array elements may be read in all. Each costs far more memory than its bytes, so peers get a limit. */
  maxElements = UNLIMITED;
  /** The longest string that may be read. */
  maxStringBytes = UNLIMITED;
  private elementsRead = 0;

  constructor(
    readonly buffer: Buffer,
    readonly malformed: Malformed = malformedMessage,
  ) {
    this.end = buffer.length;
  }

  /** A reader of bytes that Weir stored, whose failures are `corrupt` errors that name `what`. */
  static ofStored(buffer: Buffer, what: string): Reader {
    return new Reader(buffer, (problem) => corrupt(`${what} is unreadable: ${problem}`));
  }

  get remaining(): number {
    return this.end - this.at;
  }

  /** Steps over `sizeBytes`, and returns where they start. */
  skip(sizeBytes: number): number {
    const start = this.at;
    if (sizeBytes < 0) throw this.malformed(`a length of ${sizeBytes}`);
    if (sizeBytes > this.end - start) throw this.malformed(`${sizeBytes} bytes expected, ${this.remaining} left`);
    this.at = start + sizeBytes;
    return start;
  }

  bool(): boolean {
    return this.uint8() !== 0;
  }

  uint8(): number {
    return this.buffer[this.skip(1)]!;
  }

  int8(): number {
    return (this.uint8() << 24) >> 24;
  }

  int16(): number {
    return readInt16(this.buffer, this.skip(2));
  }

  uint16(): number {
    return this.int16() & 0xffff;
  }

  int32(): number {
    return readInt32(this.buffer, this.skip(4));
  }

  uint32(): number {
    return this.int32() >>> 0;
  }

  int64(): number {
    return readInt64(this.buffer, this.skip(8));
  }

  float64(): number {
    return this.buffer.readDoubleBE(this.skip(8));
  }

  /** Unsigned, up to 32 bits. */
  uvarint(): number {
    let value = 0;
    for (let shift = 0; shift < 35; shift += 7) {
      const byte = this.uint8();
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value >>> 0;
    }
    throw this.malformed('a varint of more than 5 bytes');
  }

  /** Signed (zigzag), up to 32 bits. */
  varint(): number {
    const value = this.uvarint();
    return (value >>> 1) ^ -(value & 1);
  }

  /** Signed (zigzag), up to 64 bits. */
  varlong(): number {
    const first = this.uint8();
    let magnitude = (first & 0x7f) >>> 1;
    for (let byte = first, scale = 64; byte >= 0x80; scale *= 128) {
      if (scale > 2 ** 62) throw this.malformed('a varlong of more than 10 bytes');
      byte = this.uint8();
      magnitude += (byte & 0x7f) * scale;
    }
    return first & 1 ? -magnitude - 1 : magnitude;
  }

  /** 16 bytes, as 22 characters of URL-safe base64. */
  uuid(): string {
    const start = this.skip(16);
    return this.buffer.toString('base64url', start, start + 16);
  }

  raw(sizeBytes: number): Buffer {
    const start = this.skip(sizeBytes);
    return this.buffer.subarray(start, start + sizeBytes);
  }

  utf8(sizeBytes: number): string {
    if (sizeBytes > this.maxStringBytes) {
      throw this.malformed(`a string of ${sizeBytes} bytes; the limit is ${this.maxStringBytes}`);
    }
    const start = this.skip(sizeBytes);
    return this.buffer.toString(undefined, start, start + sizeBytes);
  }

  string(): string {
    return this.utf8(this.int16());
  }

  nullableString(): string | null {
    const sizeBytes = this.int16();
    return sizeBytes < 0 ? null : this.utf8(sizeBytes);
  }

  compactString(): string {
    return this.utf8(this.uvarint() - 1);
  }

  compactNullableString(): string | null {
    const sizeBytes = this.uvarint() - 1;
    return sizeBytes < 0 ? null : this.utf8(sizeBytes);
  }

  bytes(): Buffer {
    return this.raw(this.int32());
  }

  nullableBytes(): Buffer | null {
    const sizeBytes = this.int32();
    return sizeBytes < 0 ? null : this.raw(sizeBytes);
  }

  compactBytes(): Buffer {
    return this.raw(this.uvarint() - 1);
  }

  compactNullableBytes(): Buffer | null {
    const sizeBytes = this.uvarint() - 1;
    return sizeBytes < 0 ? null : this.raw(sizeBytes);
  }

  /** Reads `count` elements, each of at least one byte. `context` is passed on, which saves callers a closure. */
  elements<T, C = undefined>(count: number, read: (reader: Reader, context: C) => T, context?: C): T[] {
    this.spendElements(count);
    const elements = new Array<T>(count);
    for (let index = 0; index < count; index++) elements[index] = read(this, context as C);
    return elements;
  }

  compactArray<T>(read: (reader: Reader) => T): T[] {
    return this.elements(this.uvarint() - 1, read);
  }

  /** As `elements`, where a negative count stands for null. */
  nullableElements<T, C>(count: number, read: (reader: Reader, context: C) => T, context?: C): T[] | null {
    return count < 0 ? null : this.elements(count, read, context);
  }

  /** How many tagged fields a struct has. They count as elements. */
  tagCount(): number {
    const count = this.uvarint();
    this.spendElements(count);
    return count;
  }

  /** Steps over a struct's tagged fields, none of which is known. */
  skipTags(): void {
    for (let count = this.tagCount(); count > 0; count--) {
      this.uvarint();
      this.skip(this.uvarint());
    }
  }

  private spendElements(count: number): void {
    if (count < 0 || count > this.remaining) {
      throw this.malformed(`an array of ${count} elements with ${this.remaining} bytes left`);
    }
    this.elementsRead += count;
    if (this.elementsRead > this.maxElements) throw this.malformed(`more than ${this.maxElements} array elements`);
  }
}
