/**
 * What one partition knows of its idempotent and transactional producers. Pure.
 *
 * - It is a function of the partition's batches: `record` sees each once, in order, whether live or replayed.
 * - A producer's remembered batches are of its present epoch, oldest first. A marker may start an epoch without any.
 * - A producer with an open transaction is never forgotten.
 */
import {
  baseOffsetOf,
  baseSequenceOf,
  isControl,
  isTransactional,
  lastSequenceOf,
  maxTimestampOf,
  producerEpochOf,
  producerIdOf,
  recordCountOf,
} from '#protocol/batch-header';
import { type Marker, readMarker } from '#protocol/markers';
import type { Reader } from '#protocol/reader';
import { Writer } from '#protocol/writer';
import { invalid, retriable } from '#runtime/errors';
import { isImported } from '../imports/producer-ids.ts';
import { AbortedRanges } from './aborted-ranges.ts';
import { CROWDED_PRODUCER_EXPIRY_MS, MAX_PRODUCERS_PER_PARTITION, PRODUCER_EXPIRY_MS } from './limits.ts';
import { checkNumber, fingerprintOf, isNumbered, rememberNumbered } from './numbered-producers.ts';
import { type OpenTransaction, UnstableTransactions } from './unstable-transactions.ts';

/** Clients keep at most this many requests in flight to a partition, so they retry no older batch. */
const REMEMBERED_BATCHES = 5;
const MAX_SEQUENCE = 0x7fffffff;

export interface RememberedBatch {
  firstSequence: number;
  lastSequence: number;
  baseOffset: number;
  maxTimestamp: number;
}

/** Where the partition's transactions are indexed for its readers. */
export interface TransactionIndex {
  readonly unstable: UnstableTransactions;
  readonly aborted: AbortedRanges;
}

export interface Producer {
  epoch: number;
  /** By the broker's clock: a record's own time says nothing of when it was sent. */
  lastSeenMs: number;
  batches: RememberedBatch[];
  open: OpenTransaction | undefined;
  /** Both from its newest marker: -1 and 0 without one. */
  coordinatorEpoch: number;
  endedNumber: number;
}

function nextSequence({ batches }: Producer): number {
  return batches.length === 0 ? 0 : (batches[batches.length - 1]!.lastSequence + 1) & MAX_SEQUENCE;
}

function writeProducer(writer: Writer, [id, producer]: [number, Producer]): void {
  const { epoch, lastSeenMs, batches, open, coordinatorEpoch, endedNumber } = producer;
  writer.int64(id).int16(epoch).int64(Math.floor(lastSeenMs));
  writer.compactArray(batches, (_, batch) =>
    writer.int32(batch.firstSequence).int32(batch.lastSequence).int64(batch.baseOffset).int64(batch.maxTimestamp),
  );
  writer.bool(open !== undefined);
  if (open) writer.int64(open.firstOffset).int64(open.number);
  writer.varint(coordinatorEpoch).varlong(endedNumber);
}

function readBatch(reader: Reader): RememberedBatch {
  return {
    firstSequence: reader.int32(),
    lastSequence: reader.int32(),
    baseOffset: reader.int64(),
    maxTimestamp: reader.int64(),
  };
}

function readProducer(reader: Reader): [number, Producer] {
  return [
    reader.int64(),
    {
      epoch: reader.int16(),
      lastSeenMs: reader.int64(),
      batches: reader.compactArray(readBatch),
      open: reader.bool() ? { firstOffset: reader.int64(), number: reader.int64() } : undefined,
      coordinatorEpoch: reader.varint(),
      endedNumber: reader.varlong(),
    },
  ];
}

export class ProducerState {
  private readonly producers = new Map<number, Producer>();
  /** No producer was last seen before this, so most calls of `expire` look at none. */
  private oldestSeenMs = Infinity;

  constructor(
    private readonly transactions: TransactionIndex = {
      unstable: new UnstableTransactions(),
      aborted: new AbortedRanges(),
    },
  ) {}

  get size(): number {
    return this.producers.size;
  }

  knows(producerId: number): boolean {
    return this.producers.has(producerId);
  }

  get(producerId: number): Readonly<Producer> | undefined {
    return this.producers.get(producerId);
  }

  entries(): Iterable<[number, Readonly<Producer>]> {
    return this.producers;
  }

  /** The batch that `batch` is a retry of, if any. */
  findOriginal(batch: Buffer): RememberedBatch | undefined {
    const id = producerIdOf(batch);
    const producer = this.producers.get(id);
    if (!producer || (producer.epoch !== producerEpochOf(batch) && !isNumbered(id))) return undefined;
    const firstSequence = baseSequenceOf(batch);
    const lastSequence = isNumbered(id) ? fingerprintOf(batch) : lastSequenceOf(batch);
    for (const known of producer.batches) {
      if (known.firstSequence === firstSequence && known.lastSequence === lastSequence) return known;
    }
    return undefined;
  }

  /** Throws unless `batch` may come next. An unknown producer may start anywhere: its state may have expired (KIP-360). */
  check(batch: Buffer, nowMs: number): void {
    const id = producerIdOf(batch);
    if (id < 0) return;
    if (isImported(id)) throw invalid('UNKNOWN_PRODUCER_ID', `The id ${id} is kept for imported batches`);
    const producer = this.producers.get(id);
    if (!producer) return this.makeRoom(nowMs);
    if (isNumbered(id)) return checkNumber(batch, producer.batches.at(-1)!);
    const epoch = producerEpochOf(batch);
    if (epoch < producer.epoch) {
      throw invalid('INVALID_PRODUCER_EPOCH', `Producer ${id} is at epoch ${producer.epoch}, not ${epoch}`);
    }
    const expected = epoch > producer.epoch ? 0 : nextSequence(producer);
    const sequence = baseSequenceOf(batch);
    if (sequence !== expected) {
      throw invalid('OUT_OF_ORDER_SEQUENCE_NUMBER', `Producer ${id} sent sequence ${sequence}; ${expected} is next`);
    }
    if (producer.open && !isTransactional(batch)) {
      throw invalid('INVALID_TXN_STATE', `Producer ${id} has an open transaction, and the batch is outside it`);
    }
  }

  /** Takes note of the batch at `at`, which is in the log. */
  record(bytes: Buffer, at: number, nowMs: number): void {
    const id = producerIdOf(bytes, at);
    if (id < 0) return;
    if (isImported(id)) return this.recordImported(id, bytes, at, nowMs);
    if (isNumbered(id)) return rememberNumbered(this.touch(id, 0, nowMs).batches, bytes, at);
    const producer = this.touch(id, producerEpochOf(bytes, at), nowMs);
    const baseOffset = baseOffsetOf(bytes, at);
    if (isTransactional(bytes, at)) {
      if (isControl(bytes, at)) return this.recordMarker(producer, readMarker(bytes, at), baseOffset);
      if (!producer.open) this.transactions.unstable.open((producer.open = { firstOffset: baseOffset, number: 0 }));
    }
    const firstSequence = baseSequenceOf(bytes, at);
    // A jump in the sequence means that the producer had been forgotten when this batch was first appended.
    if (firstSequence !== nextSequence(producer)) producer.batches = [];
    if (producer.batches.length === REMEMBERED_BATCHES) producer.batches.shift();
    producer.batches.push({
      firstSequence,
      lastSequence: lastSequenceOf(bytes, at),
      baseOffset,
      maxTimestamp: maxTimestampOf(bytes, at),
    });
  }

  expire(nowMs: number): void {
    this.forgetSeenBefore(nowMs - PRODUCER_EXPIRY_MS);
  }

  /** Writes the state as chunks of at most `chunkSize` producers; at least one, each after what `start` writes. */
  save(chunkSize: number, start: (writer: Writer, index: number) => void): Buffer[] {
    const all = [...this.producers];
    return Array.from({ length: Math.max(1, Math.ceil(all.length / chunkSize)) }, (_, index) => {
      const writer = new Writer();
      start(writer, index);
      return writer.compactArray(all.slice(index * chunkSize, (index + 1) * chunkSize), writeProducer).toBuffer();
    });
  }

  /** Adds the producers of one chunk. */
  load(reader: Reader): void {
    for (const [id, producer] of reader.compactArray(readProducer)) {
      this.producers.set(id, producer);
      this.oldestSeenMs = Math.min(this.oldestSeenMs, producer.lastSeenMs);
    }
  }

  /** Call it after the last `load`. */
  finishLoading(): void {
    const open = [...this.producers.values()].flatMap((producer) => producer.open ?? []);
    open.sort((a, b) => a.firstOffset - b.firstOffset);
    for (const transaction of open) this.transactions.unstable.open(transaction);
  }

  private touch(id: number, epoch: number, nowMs: number): Producer {
    let producer = this.producers.get(id);
    if (!producer) {
      producer = { epoch, lastSeenMs: nowMs, batches: [], open: undefined, coordinatorEpoch: -1, endedNumber: 0 };
      this.producers.set(id, producer);
    } else if (producer.epoch !== epoch) {
      producer.epoch = epoch;
      producer.batches = [];
    }
    producer.lastSeenMs = nowMs;
    if (nowMs < this.oldestSeenMs) this.oldestSeenMs = nowMs;
    return producer;
  }

  /** No imported producer ever retries here, so one is remembered only while its transaction is open. */
  private recordImported(id: number, bytes: Buffer, at: number, nowMs: number): void {
    if (!isTransactional(bytes, at) || recordCountOf(bytes, at) === 0) return;
    const producer = this.touch(id, producerEpochOf(bytes, at), nowMs);
    const baseOffset = baseOffsetOf(bytes, at);
    if (isControl(bytes, at)) this.recordMarker(producer, readMarker(bytes, at), baseOffset);
    else if (!producer.open) this.transactions.unstable.open((producer.open = { firstOffset: baseOffset, number: 0 }));
    if (!producer.open) this.producers.delete(id);
  }

  private recordMarker(producer: Producer, marker: Marker | undefined, markerOffset: number): void {
    if (!marker) return;
    const { open } = producer;
    producer.open = undefined;
    producer.coordinatorEpoch = marker.coordinatorEpoch;
    producer.endedNumber = marker.number;
    if (!open) return;
    const { unstable, aborted } = this.transactions;
    unstable.end(open, markerOffset);
    if (marker.verdict === 'commit') return;
    aborted.add({ producerId: marker.producerId, firstOffset: open.firstOffset, markerOffset });
  }

  private makeRoom(nowMs: number): void {
    if (this.producers.size < MAX_PRODUCERS_PER_PARTITION) return;
    this.forgetSeenBefore(nowMs - CROWDED_PRODUCER_EXPIRY_MS);
    if (this.producers.size < MAX_PRODUCERS_PER_PARTITION) return;
    const message = `The partition has ${MAX_PRODUCERS_PER_PARTITION} active idempotent producers, which is the limit`;
    throw retriable('NOT_ENOUGH_REPLICAS', message);
  }

  private forgetSeenBefore(cutoffMs: number): void {
    if (this.oldestSeenMs >= cutoffMs) return;
    this.oldestSeenMs = Infinity;
    for (const [id, { lastSeenMs, open }] of this.producers) {
      if (open) continue;
      if (lastSeenMs < cutoffMs) this.producers.delete(id);
      else this.oldestSeenMs = Math.min(this.oldestSeenMs, lastSeenMs);
    }
  }
}
