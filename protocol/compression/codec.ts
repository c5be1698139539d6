import { createRequire } from 'node:module';
import { Reader } from '../reader.ts';

/** One of Kafka's compression formats. Both directions run on the calling thread. */
export interface CompressionCodec {
  /** Its number in a batch's attributes. */
  readonly id: number;
  readonly name: string;
  compress(plain: Buffer): Buffer;
  /**
   * Undefined if the output would pass `maxBytes`; time and memory stay in proportion to that limit whatever the input
   * claims. Throws if the input is damaged or cut short.
   */
  decompress(compressed: Buffer, maxBytes: number): Buffer | undefined;
}

/** Loads a native library at its first use, so that starting costs nothing for a codec that no client uses. */
export function lazyLibrary<Library>(name: string): () => Library {
  let library: Library | undefined;
  return () => (library ??= createRequire(import.meta.url)(name) as Library);
}

/** For a codec's framing. Whether damage is the client's or the store's is for the codec's caller to say. */
export function readerOf(compressed: Buffer): Reader {
  return new Reader(compressed, (problem) => new Error(problem));
}
