/**
 * The read path. It needs no open partition, only its stream.
 *
 * - The first batch of the first partition that has one is returned whole (KIP-74). All else fits the limits.
 * - A partition's records all lie below the end offset that is returned with them.
 * - Only the offset itself can be out of range. Any failure to read is retriable.
 */
import { NO_BYTES } from '#protocol/api';
import { batchSizeBytes, recordCountOf } from '#protocol/batch-header';
import { withDeadline } from '#runtime/clock';
import { WeirError, invalid, retriable } from '#runtime/errors';
import { KiB, MiB } from '#runtime/sizes';
import type { BrokerContext } from '../context.ts';
import { FetchWaits, type Position, readyBytes } from './fetch-wait.ts';
import { MAX_COLD_READ_BYTES, MAX_FETCH_BYTES, MAX_FETCH_WAIT_MS } from './limits.ts';
import { type LedPartitionRef, requireShard } from './lookup.ts';
import { type Outcome, asRefusal, asReadFailure, attempt } from './outcome.ts';

/** How long a fetch waits for the bucket: briefly if it has records from memory to deliver. */
const COLD_WAIT_MS = 10_000;
const COLD_WAIT_BESIDE_HOT_MS = 1000;
const CROWDED_READ_BYTES = MiB;
const ESTIMATE_SLACK_BYTES = 64 * KiB;

export interface PartitionRead extends LedPartitionRef {
  readonly offset: number;
  readonly maxBytes: number;
}

export interface FetchRequest {
  /** Earlier ones are served first when the limit is short. */
  reads: readonly PartitionRead[];
  minBytes: number;
  maxBytes: number;
  maxWaitMs: number;
  /** Ends the fetch, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

export interface Fetched {
  /** Whole batches, from the one that holds the offset. They must not be changed. */
  batches: Buffer;
  startOffset: number;
  /** The end of what is safe: Kafka's high watermark. */
  endOffset: number;
}

interface ColdRead {
  readonly index: number;
  readonly batches: Promise<Outcome<Buffer>>;
}

function isPosition(position: Outcome<Position>): position is Position {
  return !(position instanceof WeirError);
}

export class Fetching {
  private readonly waits: FetchWaits;
  private coldBytes = 0;
  private recordsOut = 0;
  private bytesOut = 0;

  constructor(private readonly context: BrokerContext) {
    const { clock, metrics } = context.runtime;
    this.waits = new FetchWaits(clock);
    metrics.counter({ name: 'weir_records_out_total', help: 'Records fetched from topics.' }, () => this.recordsOut);
    metrics.counter(
      { name: 'weir_bytes_out_total', help: 'Bytes of batches fetched from topics.' },
      () => this.bytesOut,
    );
  }

  async fetch(request: FetchRequest): Promise<Outcome<Fetched>[]> {
    const { reads, signal } = request;
    const maxBytes = Math.max(0, Math.min(request.maxBytes, MAX_FETCH_BYTES));
    const minBytes = Math.min(request.minBytes, Math.max(1, maxBytes));
    const maxWaitMs = Math.min(request.maxWaitMs, MAX_FETCH_WAIT_MS);
    let positions = this.locate(reads);
    if (maxWaitMs > 0 && positions.every(isPosition)) {
      if (positions.reduce((sum, position) => sum + readyBytes(position), 0) < minBytes) {
        await this.waits.until(positions, { minBytes, maxWaitMs, signal });
        signal?.throwIfAborted();
        positions = this.locate(reads);
      }
    }
    const { outcomes, cold } = this.startReads(positions, maxBytes);
    if (cold.length > 0) await this.finishReads(outcomes, cold);
    this.settle(outcomes, maxBytes);
    return outcomes;
  }

  stop(): void {
    this.waits.stop();
  }

  private locate(reads: readonly PartitionRead[]): Outcome<Position>[] {
    return reads.map((read) =>
      attempt(() => {
        const { offset } = read;
        const shard = requireShard(this.context, read);
        const { startOffset, safeOffset, nextOffset } = shard.log;
        if (offset < startOffset || offset > nextOffset) {
          throw invalid(
            'OFFSET_OUT_OF_RANGE',
            `The partition holds offsets ${startOffset} to ${safeOffset}, not ${offset}`,
          );
        }
        return { shard, offset, maxBytes: Math.max(0, read.maxBytes) };
      }),
    );
  }

  /** Takes what memory holds and starts the other reads, each with its own share of `maxBytes`. */
  private startReads(
    positions: Outcome<Position>[],
    maxBytes: number,
  ): { outcomes: Outcome<Fetched>[]; cold: ColdRead[] } {
    const cold: ColdRead[] = [];
    let leftBytes = maxBytes;
    let isFirst = true;
    const outcomes = positions.map((position, index): Outcome<Fetched> => {
      if (!isPosition(position)) return position;
      const { log } = position.shard;
      const { offset } = position;
      const fetched = { batches: NO_BYTES, startOffset: log.startOffset, endOffset: log.safeOffset };
      const isCrowded = this.coldBytes >= MAX_COLD_READ_BYTES && offset < log.committedOffset;
      if (offset >= fetched.endOffset || (!isFirst && leftBytes <= 0) || (isCrowded && cold.length > 0)) return fetched;
      // A share is set aside before its size is known, so a short partition does not take a full one.
      const likelyBytes = 2 * log.bytesAfter(offset) + ESTIMATE_SLACK_BYTES;
      const shareBytes = Math.min(position.maxBytes, leftBytes, likelyBytes, isCrowded ? CROWDED_READ_BYTES : Infinity);
      try {
        const oversized = isFirst ? 'whole' : 'nothing';
        const batches = log.read(offset, { endOffset: fetched.endOffset, maxBytes: shareBytes, oversized });
        if (batches instanceof Promise) cold.push({ index, batches: this.account(batches, shareBytes) });
        else fetched.batches = batches;
        leftBytes -= batches instanceof Promise ? shareBytes : batches.length;
        isFirst &&= !(batches instanceof Promise) && batches.length === 0;
        return fetched;
      } catch (error) {
        return asReadFailure(error);
      }
    });
    return { outcomes, cold };
  }

  /** A read counts until it ends, even if its fetch has stopped waiting. */
  private async account(read: Promise<Buffer>, shareBytes: number): Promise<Outcome<Buffer>> {
    this.coldBytes += shareBytes;
    try {
      return await read;
    } catch (error) {
      return asReadFailure(error);
    } finally {
      this.coldBytes -= shareBytes;
    }
  }

  private async finishReads(outcomes: Outcome<Fetched>[], cold: readonly ColdRead[]): Promise<void> {
    const hasHot = outcomes.some((outcome) => !(outcome instanceof WeirError) && outcome.batches.length > 0);
    const results = new Map<number, Outcome<Buffer>>();
    const reads = Promise.all(cold.map(async ({ index, batches }) => results.set(index, await batches)));
    const tooSlow = (): WeirError => retriable('KAFKA_STORAGE_ERROR', 'The bucket is slow to return these records');
    const { clock } = this.context.runtime;
    await withDeadline(clock, hasHot ? COLD_WAIT_BESIDE_HOT_MS : COLD_WAIT_MS, reads, tooSlow).catch(asRefusal);
    for (const { index } of cold) {
      const result = results.get(index) ?? (hasHot ? NO_BYTES : tooSlow());
      outcomes[index] = result instanceof WeirError ? result : { ...(outcomes[index] as Fetched), batches: result };
    }
  }

  /** An oversized first batch from the bucket may have used up the shares of the partitions after it. */
  private settle(outcomes: readonly Outcome<Fetched>[], maxBytes: number): void {
    let totalBytes = 0;
    for (const outcome of outcomes) {
      if (outcome instanceof WeirError) continue;
      if (totalBytes > 0 && totalBytes + outcome.batches.length > maxBytes) outcome.batches = NO_BYTES;
      const { batches } = outcome;
      totalBytes += batches.length;
      for (let at = 0; at < batches.length; at += batchSizeBytes(batches, at))
        this.recordsOut += recordCountOf(batches, at);
    }
    this.bytesOut += totalBytes;
  }
}
