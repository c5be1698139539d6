import type * as Zstd from 'zstd-napi/binding.js';
import { KiB } from '#runtime/sizes';
import { type CompressionCodec, lazyLibrary } from './codec.ts';

const library = lazyLibrary<typeof Zstd>('zstd-napi/binding.js');
const LEVEL = 3;
const FIRST_GUESS_RATIO = 8;
const FIRST_GUESS_MIN_BYTES = 2 * KiB;

let context: Zstd.DCtx | undefined;

export const zstd: CompressionCodec = {
  id: 4,
  name: 'zstd',
  compress(plain) {
    const output = Buffer.allocUnsafe(library().compressBound(plain.length));
    return output.subarray(0, library().compress(output, plain, LEVEL));
  },
  /**
   * Decodes in one call into a buffer of fixed size, and again into a larger one if that was too small. The streaming
   * call would allocate whatever window the frame asks for, and Java's frames do not state their size.
   */
  decompress(compressed, maxBytes) {
    context ??= new (library().DCtx)();
    const guessBytes = Math.max(compressed.length * FIRST_GUESS_RATIO, FIRST_GUESS_MIN_BYTES);
    for (let sizeBytes = library().getFrameContentSize(compressed) || guessBytes; ; sizeBytes *= FIRST_GUESS_RATIO) {
      const output = Buffer.allocUnsafe(Math.min(sizeBytes, maxBytes));
      try {
        return output.subarray(0, context.decompress(output, compressed));
      } catch (error) {
        if (!/buffer is too small/i.test((error as Error).message)) throw error;
        if (sizeBytes >= maxBytes) return undefined;
      }
    }
  },
};
