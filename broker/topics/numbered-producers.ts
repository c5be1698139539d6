/**
 * Idempotence for producers that know nothing of partitions, as gRPC's do.
 *
 * Such a producer numbers its requests, so each partition sees rising numbers with gaps. A batch carries the number as
 * its base sequence. A request may need several batches for one partition, and each carries its place among them as its
 * epoch. The producer's id tells that its batches are to be read this way.
 */
import {
  baseOffsetOf,
  baseSequenceOf,
  maxTimestampOf,
  producerEpochOf,
  producerIdOf,
  recordCountOf,
} from '#protocol/batch-header';
import { invalid } from '#runtime/errors';
import type { RememberedBatch } from './producer-state.ts';

/** Added to an id from the common counter. */
export const NUMBERED_IDS_FROM = 2 ** 52;
/** A retry of an older request is refused. */
export const REMEMBERED_REQUESTS = 5;
export const MAX_BATCHES_PER_REQUEST = 256;
/** Above the records of a request. A remembered batch's `lastSequence` is its place times this, plus its records. */
const PLACE_UNIT = 2 ** 20;

export function isNumbered(producerId: number): boolean {
  return producerId >= NUMBERED_IDS_FROM;
}

/** What a retry of the batch has in common with it, beside the number. */
export function fingerprintOf(bytes: Buffer, at = 0): number {
  return (producerEpochOf(bytes, at) * PLACE_UNIT + recordCountOf(bytes, at)) | 0;
}

/** Throws unless `batch`, which is no retry, may follow `last`. */
export function checkNumber(batch: Buffer, last: RememberedBatch): void {
  const number = baseSequenceOf(batch);
  const place = producerEpochOf(batch);
  if (number > last.firstSequence && place === 0) return;
  const nextPlace = Math.floor(last.lastSequence / PLACE_UNIT) + 1;
  if (number === last.firstSequence && place === nextPlace && place < MAX_BATCHES_PER_REQUEST) return;
  throw invalid(
    'OUT_OF_ORDER_SEQUENCE_NUMBER',
    `Producer ${producerIdOf(batch)} sent sequence ${number} after ${last.firstSequence}, and it is not a retry of ` +
      `one of its last ${REMEMBERED_REQUESTS} requests`,
  );
}

/** Adds the batch at `at`, and forgets the oldest request if that makes too many. */
export function rememberNumbered(batches: RememberedBatch[], bytes: Buffer, at: number): void {
  const batch = {
    firstSequence: baseSequenceOf(bytes, at),
    lastSequence: fingerprintOf(bytes, at),
    baseOffset: baseOffsetOf(bytes, at),
    maxTimestamp: maxTimestampOf(bytes, at),
  };
  const lastNumber = batches.at(-1)?.firstSequence ?? -1;
  // Only a producer that had been forgotten can go back.
  if (batch.firstSequence < lastNumber) batches.length = 0;
  batches.push(batch);
  if (new Set(batches.map((each) => each.firstSequence)).size <= REMEMBERED_REQUESTS) return;
  const oldest = batches[0]!.firstSequence;
  while (batches[0]!.firstSequence === oldest) batches.shift();
}
