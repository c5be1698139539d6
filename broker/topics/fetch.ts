/**
 * The read path. Unless it reads only what is committed, it needs no open partition, only its stream.
 *
 * - The first batch of the first partition that has one is returned whole (KIP-74). All else fits the limits.
 * - A partition's records all lie below the end offset that is returned with them, and for a committed read
 *   below the stable offset. Both offsets are taken in one turn.
 * - Only the offset itself can be out of range. Any failure to read is retriable.
 */
import { NO_BYTES } from '#protocol/api';
import { batchSizeBytes, recordCountOf } from '#protocol/batch-header';
import { withoutEmptyRuns } from '#protocol/records';
import { withDeadline } from '#runtime/clock';
import { WeirError, invalid, retriable } from '#runtime/errors';
import { KiB, MiB } from '#runtime/sizes';
import type { BrokerContext } from '../context.ts';
import type { Host, ReadOptions } from '../streams/types.ts';
import type { AbortedRange } from './aborted-ranges.ts';
import { type CommittedLog, endOfBatches } from './committed-log.ts';
import { FetchWaits, type Position, readyBytes, visibleEnd } from './fetch-wait.ts';
import { MAX_COLD_READ_BYTES, MAX_FETCH_BYTES, MAX_FETCH_WAIT_MS } from './limits.ts';
import { type LedPartitionRef, requireShard } from './lookup.ts';
import { type Outcome, asRefusal, asReadFailure, attempt } from './outcome.ts';
import type { Partition } from './partition.ts';

/** How long a fetch waits for the bucket: briefly if it has records from memory to deliver. */
const COLD_WAIT_MS = 10_000;
const COLD_WAIT_BESIDE_HOT_MS = 1000;
const CROWDED_READ_BYTES = MiB;
const ESTIMATE_SLACK_BYTES = 64 * KiB;

export interface PartitionRead extends LedPartitionRef {
  readonly offset: number;
  readonly maxBytes: number;
}

/**
 * - `uncommitted`: all that is safe, as stored.
 * - `committed`: up to the stable offset, as stored, with the aborted transactions that the reader has to discard.
 * - `committed-data`: up to the stable offset, without markers and aborted batches.
 */
export type Isolation = 'uncommitted' | 'committed' | 'committed-data';

export interface FetchRequest extends Pick<ReadOptions, 'allocate'> {
  /** Earlier ones are served first when the limit is short. */
  reads: readonly PartitionRead[];
  minBytes: number;
  maxBytes: number;
  maxWaitMs: number;
  /** `uncommitted` by default. */
  isolation?: Isolation;
  /** Ends the fetch, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

export interface Fetched {
  /** Whole batches, from the one that holds the offset. They must not be changed. */
  batches: Buffer;
  startOffset: number;
  /** The end of what is safe: Kafka's high watermark. */
  endOffset: number;
  /** The end of what is decided. An `uncommitted` fetch gets -1 if it would take opening the partition to know. */
  stableOffset: number;
  /** Whether the batches came from the bucket, or from the cache of its blocks. */
  isCold?: boolean;
  /** For `committed`, if there are any. */
  aborted?: AbortedRange[];
  /** For `committed-data`: where to read on. It may advance although no batch is returned. */
  nextOffset?: number;
}

interface ColdRead {
  readonly index: number;
  readonly batches: Promise<Outcome<Buffer>>;
  /** As the partition's aborted ranges had it when the read began. */
  readonly forgottenBelow: number;
}

function stillOpening(): WeirError {
  return retriable('KAFKA_STORAGE_ERROR', 'The partition is still being opened');
}

function isPosition(position: Outcome<Position>): position is Position {
  return !(position instanceof WeirError);
}

function listAborted(fetched: Fetched, committed: CommittedLog, offset: number): void {
  if (fetched.batches.length === 0 || committed.aborted.size === 0) return;
  fetched.aborted = committed.abortedBetween(offset, endOfBatches(fetched.batches));
}

function keepData(fetched: Fetched, committed: CommittedLog, offset: number): void {
  const { batches } = fetched;
  fetched.nextOffset = batches.length === 0 ? offset : endOfBatches(batches);
  const kept = committed.dataBatches(batches);
  if (kept.reduce((sum, batch) => sum + batch.length, 0) < batches.length) fetched.batches = Buffer.concat(kept);
}

export class Fetching {
  private readonly waits: FetchWaits;
  private coldBytes = 0;
  private recordsOut = 0;
  private bytesOut = 0;

  constructor(
    private readonly context: BrokerContext,
    private readonly partitions: Host<Partition>,
  ) {
    const { clock, metrics } = context.runtime;
    this.waits = new FetchWaits(clock);
    metrics.counter({ name: 'weir_records_out_total', help: 'Records fetched from topics.' }, () => this.recordsOut);
    metrics.counter(
      { name: 'weir_bytes_out_total', help: 'Bytes of batches fetched from topics.' },
      () => this.bytesOut,
    );
  }

  async fetch(request: FetchRequest): Promise<Outcome<Fetched>[]> {
    const { reads, signal, isolation = 'uncommitted' } = request;
    const maxBytes = Math.max(0, Math.min(request.maxBytes, MAX_FETCH_BYTES));
    const minBytes = Math.min(request.minBytes, Math.max(1, maxBytes));
    const maxWaitMs = Math.min(request.maxWaitMs, MAX_FETCH_WAIT_MS);
    const opening = isolation === 'uncommitted' ? undefined : this.openAll(reads);
    const failures = opening && (await opening);
    let positions = this.locate(reads, isolation, failures);
    if (maxWaitMs > 0 && positions.every(isPosition)) {
      if (positions.reduce((sum, position) => sum + readyBytes(position), 0) < minBytes) {
        await this.waits.until(positions, { minBytes, maxWaitMs, signal });
        signal?.throwIfAborted();
        positions = this.locate(reads, isolation);
      }
    }
    const { outcomes, cold } = this.startReads(positions, maxBytes, request.allocate);
    if (cold.length > 0) await this.finishReads(outcomes, cold, positions);
    this.settle(outcomes, maxBytes);
    if (isolation !== 'uncommitted') {
      outcomes.forEach((outcome, index) => {
        if (outcome instanceof WeirError) return;
        const { committed, offset } = positions[index] as Position;
        (isolation === 'committed' ? listAborted : keepData)(outcome, committed!, offset);
      });
    }
    return outcomes;
  }

  stop(): void {
    this.waits.stop();
  }

  /** Opens the partitions that are not open yet, if any. Gives the failures, by shard. */
  private openAll(reads: readonly PartitionRead[]): Promise<Map<number, WeirError>> | undefined {
    const failures = new Map<number, WeirError>();
    const openings: Promise<unknown>[] = [];
    for (const read of reads) {
      const shard = attempt(() => requireShard(this.context, read));
      if (shard instanceof WeirError || this.partitions.peek(shard.id)) continue;
      const opening = this.partitions.open(shard.id);
      openings.push(opening.catch((error: unknown) => failures.set(shard.id, asReadFailure(error))));
    }
    if (openings.length === 0) return undefined;
    const { clock } = this.context.runtime;
    const timeoutMs = openings.length < reads.length ? COLD_WAIT_BESIDE_HOT_MS : COLD_WAIT_MS;
    const opened = withDeadline(clock, timeoutMs, Promise.all(openings), stillOpening).catch(asRefusal);
    return opened.then(() => failures);
  }

  private locate(
    reads: readonly PartitionRead[],
    isolation: Isolation,
    failures?: ReadonlyMap<number, WeirError>,
  ): Outcome<Position>[] {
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
        const committed = isolation === 'uncommitted' ? undefined : this.partitions.peek(shard.id)?.committed;
        if (!committed && isolation !== 'uncommitted') throw failures?.get(shard.id) ?? stillOpening();
        return { shard, offset, maxBytes: Math.max(0, read.maxBytes), committed };
      }),
    );
  }

  /** Takes what memory holds and starts the other reads, each with its own share of `maxBytes`. */
  private startReads(
    positions: Outcome<Position>[],
    maxBytes: number,
    allocate: FetchRequest['allocate'],
  ): { outcomes: Outcome<Fetched>[]; cold: ColdRead[] } {
    const cold: ColdRead[] = [];
    let leftBytes = maxBytes;
    let isFirst = true;
    const outcomes = positions.map((position, index): Outcome<Fetched> => {
      if (!isPosition(position)) return position;
      const { log } = position.shard;
      const { offset } = position;
      const stableOffset =
        this.partitions.peek(position.shard.id)?.committed.stableOffset ??
        (log.safeOffset > log.startOffset ? -1 : log.safeOffset);
      const fetched = { batches: NO_BYTES, startOffset: log.startOffset, endOffset: log.safeOffset, stableOffset };
      const endOffset = visibleEnd(position);
      const isCrowded = this.coldBytes >= MAX_COLD_READ_BYTES && offset < log.committedOffset;
      if (offset >= endOffset || (!isFirst && leftBytes <= 0) || (isCrowded && cold.length > 0)) return fetched;
      // A share is set aside before its size is known, so a short partition does not take a full one.
      const likelyBytes = 2 * log.bytesAfter(offset) + ESTIMATE_SLACK_BYTES;
      const shareBytes = Math.min(position.maxBytes, leftBytes, likelyBytes, isCrowded ? CROWDED_READ_BYTES : Infinity);
      try {
        const oversized = isFirst ? 'whole' : 'nothing';
        const forgottenBelow = position.committed?.aborted.forgottenBelow ?? 0;
        const batches = log.read(offset, { endOffset, maxBytes: shareBytes, oversized, allocate });
        if (batches instanceof Promise)
          cold.push({ index, batches: this.account(batches, shareBytes), forgottenBelow });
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

  private async finishReads(
    outcomes: Outcome<Fetched>[],
    cold: readonly ColdRead[],
    positions: readonly Outcome<Position>[],
  ): Promise<void> {
    const hasHot = outcomes.some((outcome) => !(outcome instanceof WeirError) && outcome.batches.length > 0);
    const results = new Map<number, Outcome<Buffer>>();
    const reads = Promise.all(cold.map(async ({ index, batches }) => results.set(index, await batches)));
    const tooSlow = (): WeirError => retriable('KAFKA_STORAGE_ERROR', 'The bucket is slow to return these records');
    const { clock } = this.context.runtime;
    await withDeadline(clock, hasHot ? COLD_WAIT_BESIDE_HOT_MS : COLD_WAIT_MS, reads, tooSlow).catch(asRefusal);
    for (const { index, forgottenBelow } of cold) {
      const { committed, offset, shard } = positions[index] as Position;
      const isCold = offset < shard.log.committedOffset;
      if (committed?.hasForgottenSince(forgottenBelow, offset)) continue;
      const result = results.get(index) ?? (hasHot ? NO_BYTES : tooSlow());
      outcomes[index] =
        result instanceof WeirError ? result : { ...(outcomes[index] as Fetched), batches: result, isCold };
    }
  }

  /** An oversized first batch from the bucket may have used up the shares of the partitions after it. */
  private settle(outcomes: readonly Outcome<Fetched>[], maxBytes: number): void {
    let totalBytes = 0;
    for (const outcome of outcomes) {
      if (outcome instanceof WeirError) continue;
      outcome.batches = withoutEmptyRuns(outcome.batches);
      if (totalBytes > 0 && totalBytes + outcome.batches.length > maxBytes) outcome.batches = NO_BYTES;
      const { batches } = outcome;
      totalBytes += batches.length;
      for (let at = 0; at < batches.length; at += batchSizeBytes(batches, at))
        this.recordsOut += recordCountOf(batches, at);
    }
    this.bytesOut += totalBytes;
  }
}
