/** Reads the records of either side. */
import { refusal } from '#cli/settings/values';
import {
  BATCH_MAGIC,
  BATCH_PREFIX_BYTES,
  baseOffsetOf,
  batchSizeBytes,
  codecOf,
  endOffsetOf,
  isControl,
  isTransactional,
  magicOf,
  producerIdOf,
} from '#protocol/batch-header';
import { MAX_PLAIN_BYTES, plainPayloadOf } from '#protocol/compression/payload';
import { unreadableBatch } from '#protocol/find-by-time';
import type { AbortedTransaction } from '#protocol/generated/fetch';
import { readMarker } from '#protocol/markers';
import { type StoredRecord, readRecords } from '#protocol/records';
import { invalid, retriable } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import { checkCode } from './kafka/connection.ts';
import { type Source, type SourcePartition, nameOf } from './kafka/source.ts';
import { patiently } from './sides.ts';
import type { Target } from './target.ts';

const READ_BYTES = MiB;

export interface Span {
  startOffset: number;
  endOffset: number;
}

export interface CodedRecord extends StoredRecord {
  /** Its batch's. */
  codec: number;
}

/** Kafka cuts a fetch anywhere, so what follows the last whole batch is left out. */
export function wholeBatches(bytes: Buffer | null): Buffer[] {
  const batches: Buffer[] = [];
  for (let at = 0; bytes && at + BATCH_PREFIX_BYTES <= bytes.length;) {
    const end = at + batchSizeBytes(bytes, at);
    if (end > bytes.length) break;
    if (end <= at + BATCH_PREFIX_BYTES || magicOf(bytes, at) !== BATCH_MAGIC) {
      const problem = `offset ${baseOffsetOf(bytes, at)} is stored in a message format from before Kafka 0.11`;
      throw invalid('UNSUPPORTED_FOR_MESSAGE_FORMAT', `${problem}, which Weir does not take`);
    }
    batches.push(bytes.subarray(at, end));
    at = end;
  }
  return batches;
}

export function recordsOf(batch: Buffer): CodedRecord[] {
  const plain = plainPayloadOf(batch, MAX_PLAIN_BYTES, unreadableBatch);
  if (!plain) throw refusal(`the batch at offset ${baseOffsetOf(batch)} decompresses to over ${MAX_PLAIN_BYTES} bytes`);
  return readRecords(batch, plain).map((record) => Object.assign(record, { codec: codecOf(batch) }));
}

function isSame(a: Buffer | null, b: Buffer | null): boolean {
  return a && b ? a.equals(b) : a === b;
}

/** The first field in which two records differ. */
export function differenceOf(a: StoredRecord, b: StoredRecord): string | undefined {
  if (!isSame(a.key, b.key)) return 'key';
  if (!isSame(a.value, b.value)) return 'value';
  const hasHeaders = a.headers.every(
    ({ key, value }, at) => key === b.headers[at]?.key && isSame(value, b.headers[at].value),
  );
  if (!hasHeaders || a.headers.length !== b.headers.length) return 'headers';
  return a.timestamp === b.timestamp ? undefined : 'timestamp';
}

function within(batches: readonly Buffer[], { startOffset, endOffset }: Span): CodedRecord[] {
  return batches.flatMap(recordsOf).filter(({ offset }) => offset >= startOffset && offset < endOffset);
}

/** As Kafka's consumer does it: a listed producer's batches are aborted from its first offset to its marker. */
function committedOf(batches: readonly Buffer[], listed: readonly AbortedTransaction[]): Buffer[] {
  const coming = [...listed].sort((a, b) => b.firstOffset - a.firstOffset);
  const aborting = new Set<number>();
  return batches.filter((batch) => {
    while ((coming.at(-1)?.firstOffset ?? Infinity) < endOffsetOf(batch)) aborting.add(coming.pop()!.producerId);
    if (!isControl(batch)) return !isTransactional(batch) || !aborting.has(producerIdOf(batch));
    if (readMarker(batch)?.verdict === 'abort') aborting.delete(producerIdOf(batch));
    return false;
  });
}

/** The committed records of a span that lies below the stable offset, some at a time. */
export async function* sourceRecords(source: Source, from: SourcePartition, span: Span): AsyncGenerator<CodedRecord[]> {
  let partition: SourcePartition | undefined = from;
  for (let offset = span.startOffset; offset < span.endOffset;) {
    const { batches, aborted } = await patiently(async () => {
      const read = partition ?? (await source.layout([from.topic])).topics.get(from.topic)?.partitions[from.partition];
      if (read?.topicId !== from.topicId) throw refusal(`${from.topic} was deleted on Kafka`);
      partition = undefined;
      const [data] = await source.fetch([{ ...read, offset }], { maxBytes: READ_BYTES, isolation: 'committed' });
      if (data) checkCode(data, `give offset ${offset} of ${nameOf(from)}`);
      const batches = wholeBatches(data?.records ?? null);
      if (batches.length === 0) throw retriable('OFFSET_NOT_AVAILABLE', `Kafka gives nothing of ${nameOf(from)}`);
      partition = read;
      return { batches, aborted: data!.abortedTransactions ?? [] };
    });
    yield within(committedOf(batches, aborted), { ...span, startOffset: offset });
    offset = endOffsetOf(batches.at(-1)!);
  }
}

/** The same from Weir. */
export async function* targetRecords(
  target: Target,
  partition: { topic: string; partition: number },
  span: Span,
): AsyncGenerator<CodedRecord[]> {
  for (let offset = span.startOffset; offset < span.endOffset;) {
    const { batches, nextOffset } = await patiently(async () => {
      const read = await target.read(partition, offset, { committed: true, maxBytes: READ_BYTES });
      if (read.nextOffset > offset) return read;
      throw retriable('OFFSET_NOT_AVAILABLE', `Weir gives nothing of ${nameOf(partition)}`);
    });
    yield within(wholeBatches(batches), { ...span, startOffset: offset });
    offset = nextOffset;
  }
}

/** Takes records one by one, and waits only between reads. */
export class Cursor {
  private records: CodedRecord[] = [];
  private at = 0;

  constructor(private readonly reads: AsyncGenerator<CodedRecord[]>) {}

  /** Undefined at the end, and when `load` is due. */
  get head(): CodedRecord | undefined {
    return this.records[this.at];
  }

  advance(): void {
    this.at++;
  }

  /** Gives the head; undefined at the end. */
  async load(): Promise<CodedRecord | undefined> {
    while (!this.head) {
      const next = await this.reads.next();
      if (next.done) break;
      [this.records, this.at] = [next.value, 0];
    }
    return this.head;
  }
}
