/** Snappy as one raw block (librdkafka, franz-go), or in the framing of the xerial library (Java). */
import type * as Snappy from 'snappy';
import { type CompressionCodec, lazyLibrary, readerOf } from './codec.ts';

const library = lazyLibrary<typeof Snappy>('snappy');

const XERIAL_MAGIC = Buffer.from('\x82SNAPPY\0', 'latin1');
/** The magic, and two version numbers. */
const XERIAL_HEADER_BYTES = 16;
/** Each further block costs a call and a buffer, so a swarm of tiny ones counts as a bomb too. */
const MIN_BLOCK_CHARGE_BYTES = 512;

function* blocksOf(compressed: Buffer): Generator<Buffer, void, void> {
  const reader = readerOf(compressed);
  const atHeader = (): boolean => XERIAL_MAGIC.equals(compressed.subarray(reader.at, reader.at + XERIAL_MAGIC.length));
  if (!atHeader()) return yield compressed;
  while (reader.remaining > 0) {
    // Streams may be concatenated.
    if (atHeader()) reader.skip(XERIAL_HEADER_BYTES);
    else yield reader.bytes();
  }
}

export const snappy: CompressionCodec = {
  id: 2,
  name: 'snappy',
  compress: (plain) => library().compressSync(plain),
  decompress(compressed, maxBytes) {
    const blocks: Buffer[] = [];
    let budgetBytes = maxBytes;
    for (const block of blocksOf(compressed)) {
      // The library allocates what a block's first varint claims.
      const sizeBytes = readerOf(block).uvarint();
      budgetBytes -= blocks.length === 0 ? sizeBytes : Math.max(sizeBytes, MIN_BLOCK_CHARGE_BYTES);
      if (budgetBytes < 0) return undefined;
      blocks.push(library().uncompressSync(block, { asBuffer: true }) as Buffer);
    }
    return blocks.length === 1 ? blocks[0] : Buffer.concat(blocks);
  },
};
