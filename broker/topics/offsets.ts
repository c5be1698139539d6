/** Questions about a partition's offsets, and dropping the records below one. */
import type { Loss } from '#metadata/rows';
import { NO_TIMESTAMP, endOffsetOf, leaderEpochOf } from '#protocol/batch-header';
import { WeirError, invalid, retriable } from '#runtime/errors';
import { abortable } from '#runtime/waiting';
import type { BrokerContext } from '../context.ts';
import type { Host, Shard } from '../streams/types.ts';
import { withTimeout } from './deadline.ts';
import { type LedPartitionRef, type PartitionRef, requireShard, requireTopic } from './lookup.ts';
import { type Outcome, asReadFailure, asRefusal } from './outcome.ts';
import type { Partition } from './partition.ts';
import { settingsOf } from './topic-configs.ts';

/** A search by time may read from the bucket and decompress. */
const SEARCHES_AT_ONCE = 16;

export interface OffsetQuery extends LedPartitionRef {
  /** A number is a time: it asks for the first record at or after it. */
  readonly at: 'earliest' | 'latest' | 'max-timestamp' | 'nothing' | number;
  /** `committed` finds nothing above the stable offset, which is then the latest. `uncommitted` by default. */
  readonly isolation?: 'uncommitted' | 'committed';
}

/** Each field is -1 where there is no such thing. */
export interface FoundOffset {
  offset: number;
  timestamp: number;
  leaderEpoch: number;
}

export interface EpochEnd {
  leaderEpoch: number;
  endOffset: number;
}

export interface RecordDeletion extends PartitionRef {
  /** Records below this are dropped. -1 means all. */
  readonly offset: number;
}

const NOT_FOUND: FoundOffset = { offset: -1, timestamp: NO_TIMESTAMP, leaderEpoch: -1 };

/**
 * Up to where the log still holds what a consumer read at `leaderEpoch`. Only safe records are ever shown, so that is
 * the whole log, unless an operator has accepted a loss since.
 */
export function endOfEpoch(
  leaderEpoch: number,
  log: { epoch: number; safeOffset: number; losses: readonly Loss[] },
): EpochEnd {
  if (leaderEpoch < 0 || leaderEpoch > log.epoch) return { leaderEpoch: -1, endOffset: -1 };
  const lostFrom = log.losses.filter((loss) => loss.epoch > leaderEpoch).map((loss) => loss.offset);
  return { leaderEpoch, endOffset: Math.min(log.safeOffset, ...lostFrom) };
}

export class Offsets {
  constructor(
    private readonly context: BrokerContext,
    private readonly stop: AbortSignal,
    private readonly partitions: Host<Partition>,
  ) {}

  list(queries: readonly OffsetQuery[], timeoutMs?: number): Promise<Outcome<FoundOffset>[]> {
    return this.within(timeoutMs, async (signal) => {
      const outcomes = new Array<Outcome<FoundOffset>>(queries.length);
      const unasked = queries.entries();
      const work = async (): Promise<void> => {
        for (const [index, query] of unasked) outcomes[index] = await this.find(query, signal).catch(asRefusal);
      };
      await Promise.all(Array.from({ length: Math.min(SEARCHES_AT_ONCE, queries.length) }, work));
      return outcomes;
    });
  }

  endOfEpoch(ref: LedPartitionRef, leaderEpoch: number): EpochEnd {
    const { id, epoch, log } = requireShard(this.context, ref);
    const losses = this.context.metadata.view.shards.get(id)?.losses ?? [];
    return endOfEpoch(leaderEpoch, { epoch, safeOffset: log.safeOffset, losses });
  }

  /** Gives each partition's new start. */
  deleteRecords(deletions: readonly RecordDeletion[], timeoutMs?: number): Promise<Outcome<number>[]> {
    return this.within(timeoutMs, (signal) => {
      const timedOut = new Promise<WeirError>((resolve) => {
        const inDoubt = new WeirError('unknown-outcome', 'The deletion is not yet durable', {
          code: 'REQUEST_TIMED_OUT',
        });
        signal.addEventListener('abort', () => resolve(inDoubt));
      });
      return Promise.all(deletions.map((deletion) => Promise.race([this.trim(deletion).catch(asRefusal), timedOut])));
    });
  }

  private within<T>(timeoutMs: number | undefined, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return withTimeout({ clock: this.context.runtime.clock, stop: this.stop, timeoutMs }, work);
  }

  private async find(query: OffsetQuery, signal: AbortSignal): Promise<FoundOffset> {
    const shard = requireShard(this.context, query);
    const { at, isolation } = query;
    if (isolation !== 'committed' || at === 'earliest' || at === 'nothing') return this.findSafe(shard, at, signal);
    const opening = this.partitions.open(shard.id).catch((error: unknown) => Promise.reject(asReadFailure(error)));
    const partition = await abortable(opening, signal);
    const found = await this.findSafe(partition.shard, at, signal);
    const { stableOffset } = partition.committed;
    if (at === 'latest') return { ...found, offset: stableOffset };
    return found.offset < stableOffset ? found : NOT_FOUND;
  }

  private async findSafe(shard: Shard, at: OffsetQuery['at'], signal: AbortSignal): Promise<FoundOffset> {
    const { log, epoch } = shard;
    if (at === 'nothing') return NOT_FOUND;
    if (at === 'earliest' || at === 'latest') {
      return {
        offset: at === 'latest' ? log.safeOffset : log.startOffset,
        timestamp: NO_TIMESTAMP,
        leaderEpoch: epoch,
      };
    }
    signal.throwIfAborted();
    const search = at === 'max-timestamp' ? this.findNewest(shard) : this.findByTime(shard, at);
    const failing = search.catch((error: unknown) => {
      const failure = asReadFailure(error);
      throw failure.kind === 'invalid'
        ? retriable('OFFSET_NOT_AVAILABLE', 'The partition was trimmed just now')
        : failure;
    });
    return abortable(failing, signal);
  }

  private async findByTime({ log }: Shard, timestamp: number): Promise<FoundOffset> {
    // A batch's matching records may all lie below the log's start; then the search goes on after it.
    for (let fromOffset = log.startOffset; ;) {
      const batch = await log.findByTime(timestamp, fromOffset);
      if (!batch) return NOT_FOUND;
      const record = await this.context.inspector.findByTime(batch, timestamp, fromOffset);
      if (record) return { ...record, leaderEpoch: leaderEpochOf(batch) };
      fromOffset = endOffsetOf(batch);
    }
  }

  private async findNewest(shard: Shard): Promise<FoundOffset> {
    const upperBound = shard.log.maxTimestamp();
    if (upperBound < 0) return NOT_FOUND;
    let best = await this.findByTime(shard, upperBound);
    if (best.offset >= 0) return best;
    // The record with that time has been trimmed off its range: bisect for the largest time that is left.
    for (let low = 0, high = upperBound - 1; low <= high && high <= Number.MAX_SAFE_INTEGER;) {
      const middle = low + Math.floor((high - low) / 2);
      const found = await this.findByTime(shard, middle);
      if (found.offset < 0) high = middle - 1;
      else [best, low] = [found, found.timestamp + 1];
    }
    return best;
  }

  private async trim(deletion: RecordDeletion): Promise<number> {
    const topic = requireTopic(this.context.metadata.view, deletion.topic);
    const { id, log } = requireShard(this.context, deletion);
    if (!settingsOf(topic).deletes) {
      throw invalid('POLICY_VIOLATION', `The cleanup.policy of the topic ${topic.name} does not include delete`);
    }
    const offset = deletion.offset === -1 ? log.safeOffset : deletion.offset;
    if (offset < 0 || offset > log.safeOffset) {
      throw invalid(
        'OFFSET_OUT_OF_RANGE',
        `The partition ends at offset ${log.safeOffset}; cannot delete up to ${offset}`,
      );
    }
    if (offset <= log.startOffset) {
      // Nothing more is to go, but an earlier try may not be durable yet.
      await log.trim(offset);
      return log.startOffset;
    }
    const partition = await this.partitions.open(id);
    await partition.trim(offset);
    return partition.shard.log.startOffset;
  }
}
