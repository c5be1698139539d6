/** Reads parts of a stored segment, on the cold lane. */
import { retriable } from '#runtime/errors';
import { KiB } from '#runtime/sizes';
import type { Block } from './segment-types.ts';
import { readIndex, trailerBytesOf } from './segment.ts';
import type { ObjectStore } from './store.ts';

/** Holds the index of about 3,000 blocks, or a small segment whole. */
export const TAIL_BYTES = 64 * KiB;

export interface SegmentSource {
  store: ObjectStore;
  key: string;
  segmentBytes: number;
  signal: AbortSignal;
}

/** Fills `target`. A missing object is `retriable`: a rewrite may have replaced it. */
export async function fetchBytes(source: SegmentSource, position: number, target: Buffer): Promise<Buffer> {
  const { store, key, signal } = source;
  signal.throwIfAborted();
  if (await store.read(key, position, target, { signal, lane: 'cold' })) return target;
  throw retriable('KAFKA_STORAGE_ERROR', `segment ${key} is not in ${store.location}`);
}

/** The verified index, and the last bytes of the object, at least `tailBytes` of them if it is that long. */
export async function fetchIndex(
  source: SegmentSource,
  tailBytes = TAIL_BYTES,
): Promise<{ blocks: Block[]; tail: Buffer }> {
  const fetchTail = (wantedBytes: number): Promise<Buffer> => {
    const sizeBytes = Math.min(wantedBytes, source.segmentBytes);
    return fetchBytes(source, source.segmentBytes - sizeBytes, Buffer.allocUnsafeSlow(sizeBytes));
  };
  let tail = await fetchTail(tailBytes);
  const trailerBytes = trailerBytesOf(tail, source.key);
  if (trailerBytes > tail.length && trailerBytes <= source.segmentBytes) tail = await fetchTail(trailerBytes);
  return { blocks: readIndex(tail, source.key), tail };
}
