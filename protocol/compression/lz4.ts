/** The LZ4 frame format. The library cannot bound its output, so the frame is measured before it is decoded. */
import type * as Lz4 from 'lz4-napi';
import { type CompressionCodec, lazyLibrary, readerOf } from './codec.ts';

const library = lazyLibrary<typeof Lz4>('lz4-napi');

/** As it reads in big-endian order. */
const FRAME_MAGIC = 0x04224d18;
const INDEPENDENT_BLOCKS = 0x20;
const BLOCK_CHECKSUMS = 0x10;
const CONTENT_SIZE = 0x08;
const CONTENT_CHECKSUM = 0x04;
const STORED_BLOCK = 0x80000000;
/** A byte of a block adds at most this much to a match's length. */
const MAX_EXPANSION = 255;
const MIN_MATCH_BYTES = 4;

type Measure = (frame: Buffer, start: number, sizeBytes: number) => number;

const mostPossible: Measure = (_frame, _start, sizeBytes) => sizeBytes * MAX_EXPANSION;

/** Adds up the lengths of a block's literals and matches. */
const exactly: Measure = (frame, start, sizeBytes) => {
  const end = start + sizeBytes;
  let at = start;
  const length = (nibble: number): number => {
    let total = nibble;
    for (let more = nibble === 15; more && at < end; more = frame[at++] === 255) total += frame[at]!;
    return total;
  };
  let total = 0;
  while (at < end) {
    const token = frame[at++]!;
    const literalBytes = length(token >> 4);
    total += literalBytes;
    at += literalBytes + 2;
    if (at <= end) total += length(token & 15) + MIN_MATCH_BYTES;
  }
  return total;
};

/** Checks that `frame` is one whole frame, and returns a bound on its output. */
function boundOutput(frame: Buffer, measure: Measure): number {
  const reader = readerOf(frame);
  if (reader.int32() !== FRAME_MAGIC) throw new Error('not an LZ4 frame');
  const flags = reader.uint8();
  if (!(flags & INDEPENDENT_BLOCKS))
    throw new Error("its blocks depend on each other, which Kafka's clients cannot read");
  const maxBlockBytes = 1 << (8 + 2 * ((reader.uint8() >> 4) & 7));
  reader.skip((flags & CONTENT_SIZE ? 8 : 0) + 1);

  let total = 0;
  for (let header; (header = frame.readUInt32LE(reader.skip(4))) !== 0;) {
    const sizeBytes = header & ~STORED_BLOCK;
    // The library takes an empty block for the end of the frame, and other readers do not.
    if (sizeBytes === 0) throw new Error('an empty block');
    const start = reader.skip(sizeBytes);
    total += header & STORED_BLOCK ? sizeBytes : Math.min(measure(frame, start, sizeBytes), maxBlockBytes);
    if (flags & BLOCK_CHECKSUMS) reader.skip(4);
  }
  if (flags & CONTENT_CHECKSUM) reader.skip(4);
  if (reader.remaining > 0) throw new Error('bytes follow the end of the frame');
  return total;
}

export const lz4: CompressionCodec = {
  id: 3,
  name: 'lz4',
  compress: (plain) => library().compressFrameSync(plain),
  decompress(compressed, maxBytes) {
    const fits = boundOutput(compressed, mostPossible) <= maxBytes || boundOutput(compressed, exactly) <= maxBytes;
    return fits ? library().decompressFrameSync(compressed) : undefined;
  },
};
