/**
 * Retention by time and size. It drops whole stored ranges, oldest first, without reading them.
 *
 * Merges keep joining a slow partition's old batches to new ones, so its oldest range may never expire whole. A few
 * times a day, therefore, it also reads that range and drops the batches in it that have expired.
 */
import type { TopicRow } from '#metadata/rows';
import { batchSizeBytes, endOffsetOf, maxTimestampOf } from '#protocol/batch-header';
import { isTransient } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import { abortable } from '#runtime/waiting';
import type { BrokerContext } from '../context.ts';
import { isReturning } from '../imports/closure.ts';
import type { Host, Shard, StoredRange } from '../streams/types.ts';
import type { Partition } from './partition.ts';
import { type TopicSettings, settingsOf, settingsOfShard } from './topic-configs.ts';

/** Trims that run together share a flush and a metadata entry. */
const TRIMS_AT_ONCE = 1000;
/** Records that arrive with old times stay readable in a new topic for as long as Kafka's check interval allows. */
const NEW_TOPIC_GRACE_MS = 5 * 60 * 1000;
const FIRST_READING_MS = 60 * 60 * 1000;
const READING_INTERVAL_MS = 6 * FIRST_READING_MS;
const READINGS_AT_ONCE = 64;
const READ_BYTES = MiB / 4;

export interface RetentionLimits {
  /** A range whose time is before this has expired. */
  cutoffMs: number;
  /** How many bytes may be dropped for size. */
  excessBytes: number;
}

/** The end of the last range that retention drops, or 0. */
export function retainedFrom(
  ranges: readonly StoredRange[],
  { cutoffMs, excessBytes }: RetentionLimits,
  timeOf: (range: StoredRange) => number,
): number {
  let offset = 0;
  for (const range of ranges) {
    excessBytes -= range.sizeBytes;
    if (excessBytes < 0 && timeOf(range) >= cutoffMs) break;
    offset = range.endOffset;
  }
  return offset;
}

function cutoffMs(topic: TopicRow, { retentionMs }: TopicSettings, nowMs: number): number {
  return nowMs - topic.createdAtMs < Math.min(retentionMs, NEW_TOPIC_GRACE_MS) ? -Infinity : nowMs - retentionMs;
}

export class Retention {
  /** For records without a time: everything below `endOffset` was already there at `atMs`. */
  private readonly sightings = new WeakMap<Shard, { endOffset: number; atMs: number }>();
  /** When to read each partition's oldest range next. */
  private readonly readings = new WeakMap<Shard, number>();

  constructor(
    private readonly context: BrokerContext,
    private readonly partitions: Host<Partition>,
  ) {}

  /** Opens only the partitions that have something to drop. One that fails does not hold up the others. */
  async sweep(signal: AbortSignal): Promise<void> {
    const { clock } = this.context.runtime;
    const nowMs = clock.nowMs();
    const due = [...this.context.shards.all()].filter((shard) => this.dueOffset(shard, nowMs) > shard.log.startOffset);
    const failures: unknown[] = [];
    for (let first = 0; first < due.length; first += TRIMS_AT_ONCE) {
      const trims = due.slice(first, first + TRIMS_AT_ONCE).map((shard) =>
        this.trim(shard).catch((error: unknown) => {
          if (!isTransient(error)) failures.unshift(error);
          else if (!shard.signal.aborted) failures.push(error);
        }),
      );
      await abortable(Promise.all(trims), signal);
    }
    if (failures.length > 0) throw failures[0];
  }

  /** Drops the expired batches of some partitions' oldest ranges. */
  async sweepWithinRanges(signal: AbortSignal): Promise<void> {
    const nowMs = this.context.runtime.clock.nowMs();
    const due: Shard[] = [];
    for (const shard of this.context.shards.all()) {
      if (shard.log.committedOffset <= shard.log.startOffset) continue;
      const readingMs = this.readings.get(shard);
      if (readingMs === undefined) this.readings.set(shard, nowMs + FIRST_READING_MS);
      else if (readingMs <= nowMs && due.push(shard) === READINGS_AT_ONCE) break;
    }
    const trims = due.map(async (shard) => {
      this.readings.set(shard, nowMs + FIRST_READING_MS);
      const offset = await this.firstUnexpired(shard);
      if (offset > shard.log.startOffset) await (await this.partitions.open(shard.id)).trim(offset);
      this.readings.set(shard, nowMs + READING_INTERVAL_MS);
    });
    for (const outcome of await abortable(Promise.allSettled(trims), signal)) {
      if (outcome.status === 'rejected') throw outcome.reason;
    }
  }

  /** The start of the first batch in the oldest range that has not expired, or has no time. */
  private async firstUnexpired({ id, log }: Shard): Promise<number> {
    const { metadata, runtime } = this.context;
    const settings = settingsOfShard(metadata.view, id);
    if (!settings?.deletes || settings.retentionMs === Infinity || isReturning(metadata.view, id)) return 0;
    const expiredBeforeMs = runtime.clock.nowMs() - settings.retentionMs;
    const endOffset = log.ranges()[0]?.endOffset ?? 0;
    let offset = log.startOffset;
    for (let maxBytes = 1; offset < endOffset && offset >= log.startOffset; maxBytes = READ_BYTES) {
      const bytes = await log.read(offset, { endOffset, maxBytes, oversized: 'whole' });
      let at = 0;
      for (; at < bytes.length; at += batchSizeBytes(bytes, at)) {
        if (maxTimestampOf(bytes, at) < 0 || maxTimestampOf(bytes, at) >= expiredBeforeMs) break;
        offset = endOffsetOf(bytes, at);
      }
      if (at < bytes.length || at === 0) break;
    }
    // The configs may have changed during the reads.
    return settingsOfShard(metadata.view, id) === settings ? offset : 0;
  }

  private async trim(shard: Shard): Promise<void> {
    const partition = await this.partitions.open(shard.id);
    // Decided again, because the topic's configs may have changed during the wait.
    const offset = this.dueOffset(partition.shard, this.context.runtime.clock.nowMs());
    if (offset > partition.shard.log.startOffset) await partition.trim(offset);
  }

  private dueOffset(shard: Shard, nowMs: number): number {
    const { log } = shard;
    if (log.committedOffset <= log.startOffset) return 0;
    const { view } = this.context.metadata;
    const topicId = view.shards.get(shard.id)?.topicId;
    const topic = topicId ? view.topics.get(topicId) : undefined;
    if (!topic) return 0;
    const settings = settingsOf(topic);
    if (!settings.deletes || isReturning(view, shard.id)) return 0;
    const limits = { cutoffMs: cutoffMs(topic, settings, nowMs), excessBytes: log.sizeBytes - settings.retentionBytes };
    return retainedFrom(log.ranges(), limits, (range) =>
      range.maxTimestamp >= 0 ? range.maxTimestamp : this.firstSeenMs(shard, range, nowMs),
    );
  }

  private firstSeenMs(shard: Shard, range: StoredRange, nowMs: number): number {
    const sighting = this.sightings.get(shard);
    if (sighting && range.endOffset <= sighting.endOffset) return sighting.atMs;
    // An older sighting stands until what it covers is gone, unless a merge has joined that to newer records.
    if (!sighting || range.startOffset <= shard.log.startOffset) {
      this.sightings.set(shard, { endOffset: shard.log.committedOffset, atMs: nowMs });
    }
    return nowMs;
  }
}
