import { describe, expect, test } from 'vitest';
import { lz4 } from '#protocol/compression/lz4';
import { CODECS } from '#protocol/compression/payload';
import { snappy } from '#protocol/compression/snappy';
import { Writer } from '#protocol/writer';
import { SeededRandom } from '../../simulation/world/random.ts';

const random = new SeededRandom(1);
const text = Buffer.from(Array.from({ length: 30_000 }, () => `order-${random.integer(0, 500)}`).join());
const SAMPLES = { text, noise: random.bytes(100_000), zeros: Buffer.alloc(1_000_000), short: Buffer.from('ab') };

describe.each(CODECS)('$name', (codec) => {
  test.each(Object.keys(SAMPLES))('yields %s within a limit of its size, and nothing a byte below', (name) => {
    const plain = SAMPLES[name];
    const compressed = codec.compress(plain);
    expect(codec.decompress(compressed, plain.length).equals(plain)).toBe(true);
    expect(codec.decompress(compressed, plain.length - 1)).toBeUndefined();
  });

  test('fails on input that is cut short anywhere', () => {
    const compressed = codec.compress(text.subarray(0, 200));
    for (let size = 0; size < compressed.length; size++) {
      expect(() => codec.decompress(compressed.subarray(0, size), 1000), `${size} bytes`).toThrow();
    }
  });
});

describe('snappy', () => {
  function xerial(blocks) {
    const writer = new Writer().raw(Buffer.from('82534e4150505900', 'hex')).int32(1).int32(1);
    for (const block of blocks) writer.bytes(snappy.compress(block));
    return writer.toBuffer();
  }

  test("reads Java's framing", () => {
    const framed = xerial([text.subarray(0, 32_768), text.subarray(32_768)]);
    expect(snappy.decompress(framed, text.length).equals(text)).toBe(true);
    expect(snappy.decompress(framed, text.length - 1)).toBeUndefined();
  });

  test('does not allocate a size that is only claimed', () => {
    expect(snappy.decompress(new Writer().uvarint(4_000_000_000).toBuffer(), 1000)).toBeUndefined();
  });

  test('counts a swarm of empty blocks against the limit', () => {
    expect(snappy.decompress(xerial(Array(1000).fill(Buffer.alloc(0))), 100_000)).toBeUndefined();
  });
});

describe('lz4', () => {
  test('fails on a wrong header checksum', () => {
    const frame = lz4.compress(text);
    frame[6] ^= 1;
    expect(() => lz4.decompress(frame, text.length)).toThrow();
  });

  test('fails on a second frame, which some consumers would not read', () => {
    const frame = lz4.compress(SAMPLES.short);
    expect(() => lz4.decompress(Buffer.concat([frame, frame]), 1000)).toThrow(/follow the end/);
  });
});
