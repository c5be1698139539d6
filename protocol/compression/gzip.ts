import { gunzipSync, gzipSync } from 'node:zlib';
import type { CompressionCodec } from './codec.ts';

export const gzip: CompressionCodec = {
  id: 1,
  name: 'gzip',
  compress: (plain) => gzipSync(plain),
  decompress(compressed, maxBytes) {
    try {
      return gunzipSync(compressed, { maxOutputLength: maxBytes });
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === 'ERR_BUFFER_TOO_LARGE') return undefined;
      throw error;
    }
  },
};
