/**
 * The control batch that ends a transaction in a partition. It is Kafka's, with one addition that consumers never see:
 * a record header with the transaction's number.
 */
import { CONTROL, TRANSACTIONAL, batchSizeBytes, producerEpochOf, producerIdOf } from './batch-header.ts';
import { Reader } from './reader.ts';
import { buildBatch, readRecords } from './records.ts';
import { Writer } from './writer.ts';

export type Verdict = 'commit' | 'abort';

export interface Marker {
  readonly producerId: number;
  readonly producerEpoch: number;
  readonly verdict: Verdict;
  readonly coordinatorEpoch: number;
  /** Rises with each transaction of the producer id. 0 in a marker that Kafka wrote. */
  readonly number: number;
}

const VERSION = 0;
/** By the type in a control record's key. */
const VERDICTS: readonly Verdict[] = ['abort', 'commit'];
const NUMBER_HEADER = 'weir-transaction';

export function buildMarker(marker: Marker, timestamp: number): Buffer {
  const key = new Writer(4).int16(VERSION).int16(VERDICTS.indexOf(marker.verdict)).toBuffer();
  const value = new Writer(6).int16(VERSION).int32(marker.coordinatorEpoch).toBuffer();
  const headers = [{ key: NUMBER_HEADER, value: new Writer(8).int64(marker.number).toBuffer() }];
  return buildBatch({
    records: [{ timestamp: Math.floor(timestamp), key, value, headers }],
    producer: { id: marker.producerId, epoch: marker.producerEpoch, baseSequence: -1 },
    attributes: TRANSACTIONAL | CONTROL,
  });
}

/** The marker in the stored control batch at `at`. Undefined if compaction has emptied it, or it is of another type. */
export function readMarker(bytes: Buffer, at = 0): Marker | undefined {
  const [record] = readRecords(bytes.subarray(at, at + batchSizeBytes(bytes, at)));
  if (!record?.key || !record.value) return undefined;
  const field = (stored: Buffer, skippedBytes: number): Reader => {
    const reader = Reader.ofStored(stored, 'a transaction marker');
    reader.skip(skippedBytes);
    return reader;
  };
  const verdict = VERDICTS[field(record.key, 2).int16()];
  if (!verdict) return undefined;
  const number = record.headers.find(({ key }) => key === NUMBER_HEADER)?.value;
  return {
    producerId: producerIdOf(bytes, at),
    producerEpoch: producerEpochOf(bytes, at),
    verdict,
    coordinatorEpoch: field(record.value, 2).int32(),
    number: number ? field(number, 0).int64() : 0,
  };
}
