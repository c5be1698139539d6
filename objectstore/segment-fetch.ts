/** Reads parts of a stored segment, on the cold lane. */
import { WeirError } from '#runtime/errors';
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

/** `retriable`, since a rewrite may have replaced the segment: look in the index again. */
export class SegmentMissing extends WeirError {
  constructor({ key, store }: SegmentSource) {
    super('retriable', `segment ${key} is not in ${store.location}`, { code: 'KAFKA_STORAGE_ERROR' });
  }
}

/** Fills `target`, and returns it. */
export async function fetchBytes(source: SegmentSource, position: number, target: Buffer): Promise<Buffer> {
  const { store, key, signal } = source;
  signal.throwIfAborted();
  if (await store.read(key, position, target, { signal, lane: 'cold' })) return target;
  throw new SegmentMissing(source);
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
