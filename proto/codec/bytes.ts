/** Protobuf's wire primitives, for the compiled encoders and decoders. */
import { isUtf8 } from 'node:buffer';

const TWO_32 = 2 ** 32;
/** Up to this length, a loop beats a call into Node. */
const SHORT_TEXT = 32;

export const WireType = { varint: 0, fixed64: 1, delimited: 2, fixed32: 5 } as const;

export function sizeOfVarint(value: number | bigint): number {
  let rest = Number(value);
  if (rest < 0) return 10;
  if (rest > Number.MAX_SAFE_INTEGER) return Math.ceil(BigInt(value).toString(2).length / 7);
  let size = 1;
  for (; rest >= 128; size++) rest /= 128;
  return size;
}

export function sizeOfText(text: string): number {
  if (typeof text !== 'string') throw new TypeError('a string field needs a string');
  if (text.length > SHORT_TEXT) return Buffer.byteLength(text);
  for (let at = 0; at < text.length; at++) if (text.charCodeAt(at) > 127) return Buffer.byteLength(text);
  return text.length;
}

/** Fills a buffer whose size has been measured. */
export class Output {
  at = 0;
  private sizesUsed = 0;

  /** `sizes` are those of the texts, packed lists and nested messages, in the order in which they are written. */
  constructor(
    readonly buffer: Buffer,
    private readonly sizes: readonly number[],
  ) {}

  varint(value: number | bigint): void {
    const { buffer } = this;
    let rest = Number(value);
    if (rest < 0 || rest > Number.MAX_SAFE_INTEGER) {
      let wide = BigInt.asUintN(64, BigInt(value));
      for (; wide >= 128n; wide >>= 7n) buffer[this.at++] = Number(wide & 127n) | 128;
      rest = Number(wide);
    }
    for (; rest >= 128; rest = Math.floor(rest / 128)) buffer[this.at++] = (rest & 127) | 128;
    buffer[this.at++] = rest;
  }

  double(value: number): void {
    this.at = this.buffer.writeDoubleLE(value, this.at);
  }

  /** Writes the next measured size, and returns it. */
  size(): number {
    const size = this.sizes[this.sizesUsed++]!;
    this.varint(size);
    return size;
  }

  text(text: string): void {
    const size = this.size();
    if (size > SHORT_TEXT || size !== text.length) this.buffer.write(text, this.at);
    else for (let at = 0; at < size; at++) this.buffer[this.at + at] = text.charCodeAt(at);
    this.at += size;
  }

  bytes(bytes: Uint8Array): void {
    this.varint(bytes.length);
    this.buffer.set(bytes, this.at);
    this.at += bytes.length;
  }
}

/** Reads untrusted bytes. Each method throws an Error that says what is wrong with them. */
export class Input {
  at = 0;
  /** The upper half of the last varint. */
  private high = 0;
  private items = 0;

  constructor(
    private readonly buffer: Buffer,
    private readonly maxItems: number,
  ) {}

  /** The lower half of a varint, signed. */
  int32(): number {
    let low = 0;
    this.high = 0;
    for (let shift = 0; shift < 70; shift += 7) {
      if (this.at >= this.buffer.length) throw cutShort();
      const byte = this.buffer[this.at++]!;
      if (shift <= 28) low |= (byte & 127) << shift;
      if (shift >= 28) this.high |= shift === 28 ? (byte & 127) >> 4 : (byte & 127) << (shift - 32);
      if (byte < 128) return low;
    }
    throw new Error('a number is longer than ten bytes');
  }

  uint32(): number {
    return this.int32() >>> 0;
  }

  int64(): bigint {
    const low = this.uint32();
    const value = this.high * TWO_32 + low;
    return Number.isSafeInteger(value) ? BigInt(value) : (BigInt(this.high) << 32n) | BigInt(low);
  }

  bool(): boolean {
    return (this.int32() | this.high) !== 0;
  }

  double(): number {
    return this.buffer.readDoubleLE(this.take(8));
  }

  /** Reads a length, and returns where what follows it ends. */
  end(): number {
    const end = this.uint32() + this.at;
    if (this.high !== 0 || end > this.buffer.length) throw cutShort();
    return end;
  }

  bytes(): Buffer {
    const end = this.end();
    return this.buffer.subarray(this.take(end - this.at), end);
  }

  text(): string {
    const end = this.end();
    const start = this.take(end - this.at);
    const text = this.buffer.toString(undefined, start, end);
    if (text.includes('\uFFFD') && !isUtf8(this.buffer.subarray(start, end))) throw new Error('a string is not UTF-8');
    return text;
  }

  /** Counts one item of a list. Two bytes on the wire can be a hundred in memory. */
  item(): void {
    if (++this.items > this.maxItems) throw new Error(`its lists have more than ${this.maxItems} items in all`);
  }

  /** Steps over a field that this release does not know. */
  skip(tag: number): void {
    const type = tag & 7;
    if (tag < 8) throw new Error('a field has the number 0');
    if (type === WireType.varint) this.int32();
    else if (type === WireType.delimited) this.at = this.end();
    else if (type === WireType.fixed64) this.take(8);
    else if (type === WireType.fixed32) this.take(4);
    else throw new Error(`a field has the wire type ${type}`);
  }

  finish(end: number): void {
    if (this.at !== end) throw cutShort();
  }

  private take(sizeBytes: number): number {
    if (this.at + sizeBytes > this.buffer.length) throw cutShort();
    return (this.at += sizeBytes) - sizeBytes;
  }
}

function cutShort(): Error {
  return new Error('a field is cut short');
}
