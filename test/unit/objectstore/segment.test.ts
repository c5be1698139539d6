import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { packRanges, unpackRanges } from '#objectstore/packed-ranges';
import { BLOCK_BYTES, largestTrailerBytes, readIndex, segmentChecksum, verifyBlock } from '#objectstore/segment';
import { crc32c } from '#runtime/crc32c';
import { KiB } from '#runtime/sizes';
import { modelStreams, sealStreams } from '../../support/segments.ts';

function readAll(object: Buffer): Buffer {
  return Buffer.concat(
    readIndex(object, 'key').map((block) => {
      const bytes = object.subarray(block.position, block.position + block.sizeBytes);
      verifyBlock(bytes, block, 'key');
      return bytes;
    }),
  );
}

const corruption = expect.objectContaining({ kind: 'corrupt' });

describe('a segment', () => {
  it('describes its ranges, with gaps and times out of order', () => {
    const [a, b] = modelStreams(2);
    a.append({ gap: 5, records: 3, timestamp: 90 }).append({ gap: 10, timestamp: 40 });
    b.appendMany(40, { valueBytes: 10 * KiB });
    const { object, ranges } = sealStreams([a, b]);
    const sizeBytes = a.bytesFrom(0).length;
    expect(ranges[0]).toEqual({ streamId: 2, startOffset: 0, endOffset: 19, position: 0, sizeBytes, maxTimestamp: 90 });
    expect(ranges[1]).toMatchObject({ streamId: 4, endOffset: 40, position: sizeBytes, maxTimestamp: 1039 });
    const blocks = readIndex(object, 'key');
    expect(blocks.map(({ endOffset }) => endOffset)).toEqual([19, 13, 26, 39, 40]);
    expect(blocks[1].sizeBytes).toBeGreaterThanOrEqual(BLOCK_BYTES);
    const data = readAll(object);
    expect(data.equals(Buffer.concat([a.bytesFrom(0), b.bytesFrom(0)]))).toBe(true);
    expect(object.length - data.length).toBeLessThanOrEqual(largestTrailerBytes(ranges));
  });

  it('notices a change to any one byte, and any cut', () => {
    const { object } = sealStreams(modelStreams(2).map((stream) => stream.appendMany(2, { valueBytes: 5 })));
    for (let at = 0; at < object.length; at++) {
      const damaged = Buffer.from(object);
      damaged[at] ^= 1 << (at % 8);
      expect(() => readAll(damaged), `byte ${at}`).toThrow(corruption);
      expect(() => readAll(object.subarray(0, at)), `cut at ${at}`).toThrow(corruption);
    }
  });

  it('of large batches has a checksum without hashing, which damage in memory does not follow', () => {
    const checksumOf = (valueBytes, damage = (_data) => {}) => {
      const streams = modelStreams(3).map((stream) => stream.appendMany(3, { valueBytes }).append());
      const { object, ranges } = sealStreams(streams);
      const sound = crc32c(object);
      const data = object.subarray(0, ranges[2].position + ranges[2].sizeBytes);
      damage(data);
      return { sound, found: segmentChecksum(data, object.subarray(data.length)) };
    };
    const { sound, found } = checksumOf(50 * KiB, (data) => (data[1000] ^= 1));
    expect(found).toBe(sound);
    expect(checksumOf(100).found).toBeUndefined();
  });

  it('notices two sound batches that have changed places', () => {
    const [stream] = modelStreams(1);
    const { object } = sealStreams([stream.appendMany(2)]);
    Buffer.concat(stream.batches.map(({ bytes }) => bytes).reverse()).copy(object);
    expect(() => readAll(object)).toThrow(corruption);
  });

  it('of an unknown version is refused by name', () => {
    const { object } = sealStreams([modelStreams(1)[0].append()]);
    object.writeUInt32BE(2, object.length - 8);
    expect(() => readAll(object)).toThrow(/has version 2/);
  });
});

describe('packed ranges', () => {
  it('keep every value, also times at the ends of 64 bits', () => {
    const count = fc.integer({ min: 0, max: 2 ** 50 });
    const maxTimestamp = fc.oneof(fc.maxSafeInteger(), count, fc.constantFrom(-1, 2 ** 63, 2 ** 60 + 256));
    const range = fc.record(
      { streamId: count, startOffset: count, endOffset: count, position: count, sizeBytes: count, maxTimestamp },
      { noNullPrototype: true },
    );
    fc.assert(
      fc.property(fc.array(range), (ranges) => void expect(unpackRanges(packRanges(ranges))).toEqual(ranges)),
      { seed: 1 },
    );
  });

  it('take under 200 KiB for 10,000 streams', () => {
    const ranges = Array.from({ length: 10_000 }, (_, at) => ({
      streamId: 2 * at,
      startOffset: 1e10 + at,
      endOffset: 1e10 + at + 500,
      position: at * 20_000,
      sizeBytes: 20_000,
      maxTimestamp: 1.8e12 + ((at * 7919) % 2000),
    }));
    expect(packRanges(ranges).length).toBeLessThan(200 * KiB);
  });

  it('are refused when cut, padded or of another version', () => {
    const packed = packRanges(sealStreams([modelStreams(1)[0].append()]).ranges);
    expect(() => unpackRanges(packed.subarray(0, -1))).toThrow(corruption);
    expect(() => unpackRanges(Buffer.concat([packed, Buffer.of(0)]))).toThrow(corruption);
    expect(() => unpackRanges(Buffer.of(9, 0))).toThrow(/version 9/);
  });
});
