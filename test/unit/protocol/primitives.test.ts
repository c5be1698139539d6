import fc from 'fast-check';
import Encoder from 'kafkajs/src/protocol/encoder.js';
import { describe, expect, test } from 'vitest';
import { readInt64, writeInt64 } from '#protocol/int64';
import { Reader } from '#protocol/reader';
import { Writer } from '#protocol/writer';

const seeded = { seed: 1 };

describe('64-bit integers', () => {
  test('decode to the nearest number', () => {
    const property = fc.property(fc.bigInt({ min: -(2n ** 63n), max: 2n ** 63n - 1n }), (value) => {
      const bytes = Buffer.alloc(8);
      bytes.writeBigInt64BE(value);
      expect(readInt64(bytes, 0)).toBe(Number(value));
    });
    fc.assert(property, seeded);
  });

  test('encode exactly, and saturate', () => {
    const encode = (value) => {
      const bytes = Buffer.alloc(8);
      writeInt64(bytes, 0, value);
      return bytes.readBigInt64BE();
    };
    fc.assert(
      fc.property(fc.maxSafeInteger(), (value) => encode(value) === BigInt(value)),
      seeded,
    );
    expect([2 ** 63, Infinity].map(encode)).toEqual([2n ** 63n - 1n, 2n ** 63n - 1n]);
    expect([-(2 ** 63), -Infinity].map(encode)).toEqual([-(2n ** 63n), -(2n ** 63n)]);
  });
});

describe('varints', () => {
  test('are written as KafkaJS writes them, and read back', () => {
    const property = fc.property(fc.integer(), fc.maxSafeInteger(), (int, long) => {
      const bytes = new Writer().varint(int).varlong(long).toBuffer();
      expect(bytes).toEqual(new Encoder().writeVarInt(int).writeVarLong(long).buffer);
      const reader = new Reader(bytes);
      expect([reader.varint(), reader.varlong(), reader.remaining]).toEqual([int, long, 0]);
    });
    fc.assert(property, seeded);
  });

  test('saturate at 64 bits', () => {
    const reader = new Reader(new Writer().varlong(Infinity).varlong(-Infinity).toBuffer());
    expect([reader.varlong(), reader.varlong()]).toEqual([2 ** 63, -(2 ** 63)]);
  });

  test('that never end are refused', () => {
    expect(() => new Reader(Buffer.alloc(20, 0xff)).varint()).toThrow(/more than 5 bytes/);
    expect(() => new Reader(Buffer.alloc(20, 0xff)).varlong()).toThrow(/more than 10 bytes/);
  });
});

describe('a writer', () => {
  test('keeps any text and bytes across its chunks', () => {
    const bytes = fc.nat(5000).map((size) => Buffer.alloc(size, size));
    const property = fc.property(fc.array(fc.tuple(fc.string({ unit: 'grapheme' }), bytes)), (pairs) => {
      const writer = new Writer();
      for (const [text, data] of pairs) writer.compactString(text).bytes(data);
      const reader = new Reader(writer.toBuffer());
      return pairs.every(([text, data]) => reader.compactString() === text && reader.bytes().equals(data));
    });
    fc.assert(property, seeded);
  });

  test('passes large buffers on without a copy', () => {
    const large = Buffer.alloc(100_000);
    expect(new Writer().bytes([large]).int8(1).toParts()[1]).toBe(large);
  });

  test('refuses a string that its length cannot state', () => {
    expect(() => new Writer().string('é'.repeat(20_000))).toThrow(/limit is 32767/);
  });
});

test('stored bytes that end early are reported as damage', () => {
  expect(() => Reader.ofStored(Buffer.from([5, 1]), 'an entry').compactString()).toThrow(
    expect.objectContaining({ kind: 'corrupt', message: expect.stringContaining('an entry') }),
  );
});
