/**
 * Finds the partitions of this broker that are due for compaction, and runs their rounds, one at a time.
 *
 * Partitions share a round while their new offsets fit the key map together, so a segment that holds many of them is
 * rewritten once. A round of several therefore never runs out of room, and a round of one maps its keys in order.
 */
import type { CompactionState } from '#metadata/rows';
import { baseOffsetOf } from '#protocol/batch-header';
import { isTransient, kindOf } from '#runtime/errors';
import { abortable } from '#runtime/waiting';
import type { BrokerContext } from '../context.ts';
import { isReturning } from '../imports/closure.ts';
import type { Shard } from '../streams/types.ts';
import { scaleOf } from '../streams/upkeep/policy.ts';
import type { Partition } from '../topics/partition.ts';
import { type TopicSettings, settingsOf } from '../topics/topic-configs.ts';
import { type Job, Round } from './round.ts';
import { expiredOffset, initialState, isDirtyEnough, restMs } from './schedule.ts';

const MAX_PARTITIONS_IN_ROUND = 1000;

/** Everything below `endOffset` was in the bucket at `atMs`. Once that has rested, it may be compacted. */
interface Sighting {
  readonly endOffset: number;
  readonly atMs: number;
}

interface Prospect extends Sighting {
  readonly shard: Shard;
  readonly settings: TopicSettings;
  readonly state: CompactionState;
  /** Of the dirty part. */
  readonly startOffset: number;
}

export class Compactor {
  private readonly sightings = new WeakMap<Shard, Sighting>();
  /** Partitions whose last round met damage. Each has a round to itself, at that time, and so holds up no other. */
  private readonly suspects = new WeakMap<Shard, number>();
  private readonly usualRestMs: number;
  private compactions = 0;

  constructor(
    private readonly context: BrokerContext,
    private readonly open: (shardId: number) => Promise<Partition>,
  ) {
    const { tuning, bucketWork, runtime } = context;
    this.usualRestMs = scaleOf(tuning).mergeAgeMs;
    bucketWork.every('compacting', tuning.upkeepIntervalMs, (signal) => this.sweep(signal));
    runtime.metrics.counter(
      { name: 'weir_compactions_total', help: 'Compactions of a partition that have been completed.' },
      () => this.compactions,
    );
  }

  private get nowMs(): number {
    return this.context.runtime.clock.nowMs();
  }

  private async sweep(signal: AbortSignal): Promise<void> {
    const due = [...this.context.shards.all()].flatMap((shard) => this.look(shard) ?? []);
    due.sort((a, b) => a.atMs - b.atMs);
    while (due.length > 0) {
      const prospects = due.splice(0, this.countForRound(due));
      try {
        await this.compact(prospects, signal);
      } catch (error) {
        const retryAtMs = this.nowMs + (prospects.length > 1 ? 0 : this.usualRestMs);
        if (kindOf(error) === 'corrupt') for (const { shard } of prospects) this.suspects.set(shard, retryAtMs);
        throw error;
      }
    }
  }

  /** Costs a partition that is not compacted three look-ups. */
  private look(shard: Shard): Prospect | undefined {
    const { view } = this.context.metadata;
    const row = view.shards.get(shard.id);
    const topic = row?.topicId ? view.topics.get(row.topicId) : undefined;
    if (!row || !topic || !settingsOf(topic).compacts || isReturning(view, shard.id)) return undefined;
    const { nowMs } = this;
    const { log } = shard;
    const settings = settingsOf(topic);
    const state = row.compaction ?? initialState(topic.createdAtMs);
    const startOffset = Math.max(state.cleanOffset, log.startOffset);
    const sighting = this.sightings.get(shard);
    if (sighting) {
      if (nowMs < Math.max(sighting.atMs + restMs(settings, this.usualRestMs), this.suspects.get(shard) ?? 0)) return;
      const prospect = { ...sighting, shard, settings, state, startOffset };
      if (this.isDue(prospect, sighting.endOffset)) return prospect;
    }
    const hasWork = log.committedOffset > startOffset || state.expiries.length > 0;
    if (hasWork && log.committedOffset !== sighting?.endOffset) {
      this.sightings.set(shard, { endOffset: log.committedOffset, atMs: nowMs });
    }
    return undefined;
  }

  private isDue({ shard: { log }, settings, state, startOffset }: Prospect, endOffset: number): boolean {
    const { nowMs } = this;
    if (expiredOffset(state, settings, nowMs) > 0) return true;
    if (endOffset <= startOffset) return false;
    const newBytes = log.bytesAfter(startOffset);
    return isDirtyEnough(state, settings, {
      dirtyBytes: newBytes - log.bytesAfter(endOffset),
      cleanBytes: log.bytesAfter(log.startOffset) - newBytes,
      nextLookMs: nowMs + restMs(settings, this.usualRestMs),
    });
  }

  private countForRound(due: readonly Prospect[]): number {
    let offsets = 0;
    for (const [at, { shard, startOffset, endOffset }] of due.entries()) {
      offsets += Math.max(0, endOffset - startOffset);
      const isAlone = offsets > this.context.tuning.compactionKeys || this.suspects.has(shard);
      if (isAlone || at === MAX_PARTITIONS_IN_ROUND) return Math.max(1, at);
    }
    return due.length;
  }

  private async compact(prospects: readonly Prospect[], signal: AbortSignal): Promise<void> {
    const planning = prospects.map((prospect) =>
      this.plan(prospect).catch((error: unknown) => {
        // It has moved, or the bucket is down. The next sweep sees which.
        if (isTransient(error) || kindOf(error) === 'invalid') return undefined;
        throw error;
      }),
    );
    const jobs = (await abortable(Promise.all(planning), signal)).flatMap((job) => job ?? []);
    if (jobs.length === 0) return;
    const unfinished = await new Round(this.context, jobs).run(signal);
    for (const { partition } of jobs) {
      this.suspects.delete(partition.shard);
      if (!unfinished.includes(partition)) this.sightings.delete(partition.shard);
    }
    this.compactions += jobs.length;
  }

  /** Stops short of open transactions and of records younger than the least lag, and then asks again if it is due. */
  private async plan(prospect: Prospect): Promise<Job | undefined> {
    const { shard, settings, state, startOffset } = prospect;
    const partition = await this.open(shard.id);
    if (partition.shard !== shard) return undefined;
    const stableOffset = Math.min(prospect.endOffset, partition.committed.stableOffset);
    const lagMs = settings.minCompactionLagMs;
    const young = lagMs > 0 ? await shard.log.findByTime(Math.max(0, this.nowMs - lagMs + 1), startOffset) : undefined;
    const endOffset = Math.max(startOffset, Math.min(stableOffset, young ? baseOffsetOf(young) : Infinity));
    if (!this.isDue(prospect, endOffset)) {
      this.sightings.delete(shard);
      return undefined;
    }
    return {
      partition,
      settings,
      state,
      dirty: { startOffset, endOffset },
      expiredOffset: expiredOffset(state, settings, this.nowMs),
      cleanedAtMs: stableOffset < prospect.endOffset ? state.cleanedAtMs : prospect.atMs,
    };
  }
}
