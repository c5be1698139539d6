/**
 * Copies batches from Kafka's leaders to Weir.
 *
 * - Weir's ends are the only record of progress. A round starts from them, after checking that the source continues them.
 * - Each fetch names its leader's epoch, and any failure ends the round. So no batch is taken from a log that could have
 *   been cut since the check.
 */
import { setTimeout as delay } from 'node:timers/promises';
import { baseOffsetOf, endOffsetOf } from '#protocol/batch-header';
import { ErrorCode } from '#protocol/generated/error-codes';
import type { PartitionData } from '#protocol/generated/fetch';
import { BufferPool } from '#runtime/buffer-pool';
import { invalid, messageOf, retriable } from '#runtime/errors';
import { KiB, MiB } from '#runtime/sizes';
import { checkCode } from './kafka/connection.ts';
import { type SourcePartition, byLeader, nameOf } from './kafka/source.ts';
import { wholeBatches } from './records.ts';
import { type Sides, isPassing, sum } from './sides.ts';
import { method } from './target.ts';

const FETCH_BYTES = 4 * MiB;
const MIN_FETCH_BYTES = 16 * KiB;
const FETCH_WAIT_MS = 200;
/** It leaves room in a gRPC request for the rest. */
export const MAX_BATCH_BYTES = 15 * MiB;

/** One partition's progress in a round. */
export interface Track extends SourcePartition {
  /** Where to fetch next. */
  offset: number;
  /** Where Weir ends once all that was fetched has been sent. Below `offset` only before the first batch. */
  sentOffset: number;
  /** Where Weir ends. */
  copiedOffset: number;
  /** Where Weir's log is to start, until it does. */
  dueStartOffset: number | undefined;
  sourceEndOffset: number;
}

interface Delivery {
  track: Track;
  fromOffset: number;
  endOffset: number;
  batches: Buffer;
}

/** The buffers that one fetch's bytes pass through. Fresh ones would cost more in collection than the copy itself. */
class Loans {
  private readonly taken: Buffer[] = [];

  constructor(private readonly pool: BufferPool) {}

  readonly take = (sizeBytes: number): Buffer => {
    this.taken.push(this.pool.take(sizeBytes));
    return this.taken.at(-1)!;
  };

  giveBack(): void {
    for (const buffer of this.taken) this.pool.giveBack(buffer);
  }
}

export class Copier {
  copiedBytes = 0;
  private readonly buffers = new BufferPool();
  /** When the bytes that were fetched so far will have had their time. */
  private dueMs = 0;

  constructor(
    private readonly sides: Sides,
    private readonly bytesPerSecond: number,
    /** One topic cannot go on, for a reason that another round would meet again. */
    private readonly onRefusal: (topic: string, problem: string) => void,
  ) {}

  /** Copies until `round` aborts, and aborts it with the first failure. It resolves when nothing is under way. */
  async run(tracks: readonly Track[], round: AbortController): Promise<void> {
    const lanes = byLeader(tracks).map((led) => this.follow(led, round.signal).catch((error) => round.abort(error)));
    await Promise.all(lanes);
  }

  /** The next fetch is under way while Weir takes the last. */
  private async follow(tracks: Track[], signal: AbortSignal): Promise<void> {
    const maxBytes = Math.round(Math.min(FETCH_BYTES, Math.max(MIN_FETCH_BYTES, this.bytesPerSecond / 4)));
    let last = { deliveries: [] as Delivery[], loans: new Loans(this.buffers) };
    while (!signal.aborted) {
      const loans = new Loans(this.buffers);
      const options = { maxBytes, maxWaitMs: FETCH_WAIT_MS, line: 'copy', allocate: loans.take } as const;
      const fetching = this.throttle(signal).then(() => this.sides.source.fetch(tracks, options));
      const [fetched, sent] = await Promise.allSettled([fetching, this.send(last.deliveries, last.loans)]);
      if (sent.status === 'rejected') throw sent.reason;
      if (fetched.status === 'rejected') throw fetched.reason;
      last.loans.giveBack();
      const deliveries = tracks.flatMap((track, at) => this.take(track, fetched.value[at]) ?? []);
      last = { deliveries, loans };
      const sizeBytes = sum(deliveries.map(({ batches }) => batches.length));
      this.dueMs = Math.max(this.dueMs, performance.now()) + (1000 * sizeBytes) / this.bytesPerSecond;
      // Kafka serves the first partitions first, so those that were served go to the back.
      const served = new Set(deliveries.map(({ track }) => track));
      tracks = [...tracks.filter((track) => !served.has(track)), ...served];
    }
  }

  private async throttle(signal: AbortSignal): Promise<void> {
    const waitMs = this.dueMs - performance.now();
    if (waitMs > 0) await delay(waitMs, undefined, { signal });
  }

  private take(track: Track, data: PartitionData | undefined): Delivery | undefined {
    try {
      return data && deliveryOf(track, data);
    } catch (error) {
      if (isPassing(error)) throw error;
      this.onRefusal(track.topic, `${nameOf(track)}: ${messageOf(error)}`);
      throw retriable('OFFSET_NOT_AVAILABLE', `${track.topic} has stopped`);
    }
  }

  private async send(deliveries: readonly Delivery[], loans: Loans): Promise<void> {
    if (deliveries.length === 0) return;
    const partitions = deliveries.map(({ track: { topic, partition, dueStartOffset = 0 }, fromOffset, batches }) => ({
      ...{ topic, partition, batches },
      fromOffset: BigInt(fromOffset),
      startOffset: BigInt(dueStartOffset),
    }));
    await this.sides.target.call(method.importBatches, { partitions }, { allocate: loans.take });
    for (const { track, endOffset, batches } of deliveries) {
      track.copiedOffset = endOffset;
      track.dueStartOffset = undefined;
      this.copiedBytes += batches.length;
    }
  }
}

function deliveryOf(track: Track, data: PartitionData): Delivery | undefined {
  if (data.errorCode === ErrorCode.OFFSET_OUT_OF_RANGE) {
    // The next round's check finds out why.
    throw retriable('OFFSET_NOT_AVAILABLE', `Kafka has no offset ${track.offset} in ${nameOf(track)}`);
  }
  checkCode(data, `give offset ${track.offset}`);
  track.sourceEndOffset = data.highWatermark;
  const { sentOffset: fromOffset } = track;
  const whole = wholeBatches(data.records);
  if (whole.length === 0) {
    // Weir's log may still have to start: either it has its first batches, or the source holds none.
    if (!track.dueStartOffset || (fromOffset === 0 && data.highWatermark > track.offset)) return undefined;
    track.sentOffset = track.offset;
    return { track, fromOffset, endOffset: track.offset, batches: Buffer.alloc(0) };
  }
  const first = whole[0]!;
  if (first.length > MAX_BATCH_BYTES) {
    const limit = `Weir imports batches of up to ${MAX_BATCH_BYTES}`;
    throw invalid(
      'MESSAGE_TOO_LARGE',
      `the batch at offset ${baseOffsetOf(first)} has ${first.length} bytes; ${limit}`,
    );
  }
  track.offset = track.sentOffset = endOffsetOf(whole.at(-1)!);
  const batches = data.records!.subarray(0, sum(whole.map(({ length }) => length)));
  return { track, fromOffset, endOffset: track.offset, batches };
}
