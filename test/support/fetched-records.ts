/** Reading a fetched partition. Nothing here needs vitest. */
import { baseOffsetOf, batchSizeBytes, isControl, isWholeBatch, producerIdOf } from '#protocol/batch-header';
import { readMarker } from '#protocol/markers';
import { readRecords } from '#protocol/records';

/** The whole batches in a fetched partition. A broker may send the start of one more. */
export function batchesIn(records: Buffer) {
  const batches = [];
  for (let at = 0; isWholeBatch(records, at); at += batchSizeBytes(records, at)) {
    batches.push(records.subarray(at, at + batchSizeBytes(records, at)));
  }
  return batches;
}

/** The records that a read_committed consumer takes from one fetched partition, by the rule that Kafka's clients follow. */
export function committedRecordsIn({ records, abortedTransactions }) {
  const upcoming = [...(abortedTransactions ?? [])].sort((a, b) => a.firstOffset - b.firstOffset);
  const aborting = new Set<number>();
  return batchesIn(records).flatMap((batch) => {
    while (upcoming[0]?.firstOffset <= baseOffsetOf(batch)) aborting.add(upcoming.shift().producerId);
    if (!isControl(batch)) return aborting.has(producerIdOf(batch)) ? [] : readRecords(batch);
    if (readMarker(batch)?.verdict === 'abort') aborting.delete(producerIdOf(batch));
    return [];
  });
}
