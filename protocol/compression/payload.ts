import { messageOf } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import { codecOf } from '../batch-header.ts';
import type { Malformed } from '../reader.ts';
import { payloadOf } from '../records.ts';
import type { CompressionCodec } from './codec.ts';
import { gzip } from './gzip.ts';
import { lz4 } from './lz4.ts';
import { snappy } from './snappy.ts';
import { zstd } from './zstd.ts';

export const CODECS: readonly CompressionCodec[] = [gzip, snappy, lz4, zstd];
/** The most that one batch may decompress to. It is above the largest batch that can be sent uncompressed. */
export const MAX_PLAIN_BYTES = 128 * MiB;

export function codecById(id: number): CompressionCodec | undefined {
  return CODECS.find((codec) => codec.id === id);
}

/** A batch's records, decompressed if need be. Undefined if decompressing would yield more than `maxBytes`. */
export function plainPayloadOf(batch: Buffer, maxBytes: number, malformed: Malformed): Buffer | undefined {
  const id = codecOf(batch);
  if (id === 0) return payloadOf(batch);
  const codec = codecById(id);
  if (codec === undefined) throw malformed(`its compression type ${id} is unknown`);
  try {
    return codec.decompress(payloadOf(batch), maxBytes);
  } catch (error) {
    throw malformed(`its ${codec.name} data cannot be decompressed: ${messageOf(error)}`);
  }
}
