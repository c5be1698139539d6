/**
 * One compaction of some partitions: it maps the keys of their new records, rewrites the segments, and records how far
 * they are clean.
 *
 * - A record goes only for a later one that is committed to the bucket and belongs to no open or aborted transaction.
 *   So a round may stop, or be repeated, anywhere.
 * - `cleanOffset` moves only when all below it has been sifted. A tombstone expires only below an earlier round's, so
 *   nothing that it deletes is left to come back.
 * - Aborted batches go first, then the partition forgets their transactions, and only a later round drops the markers.
 */
import type { CompactionState } from '#metadata/rows';
import { KeyMap } from '#protocol/key-map';
import type { CompactionRule } from '#protocol/sieve';
import { abortable } from '#runtime/waiting';
import type { BrokerContext } from '../context.ts';
import type { Span } from '../streams/upkeep/types.ts';
import type { Partition } from '../topics/partition.ts';
import { type TopicSettings, settingsOfShard } from '../topics/topic-configs.ts';
import { stateAfter } from './schedule.ts';

const SALT_BYTES = 16;

export interface Job {
  readonly partition: Partition;
  readonly settings: TopicSettings;
  readonly state: CompactionState;
  /** Stable, committed, and not compacted yet. It may be empty. */
  readonly dirty: Span;
  readonly expiredOffset: number;
  /** The state's `cleanedAtMs`, if the round gets through all of `dirty`. */
  readonly cleanedAtMs: number;
}

interface Progress extends Job {
  readonly salt: Buffer;
  cleanOffset: number;
  hasExpiring: boolean;
  /** For good, once the partition has moved or its topic has stopped being compacted. */
  isCancelled: boolean;
}

export class Round {
  /** By stream id. */
  private readonly jobs = new Map<number, Progress>();
  private readonly keys: KeyMap;

  constructor(
    private readonly context: BrokerContext,
    jobs: readonly Job[],
  ) {
    const offsets = jobs.reduce((total, { dirty }) => total + dirty.endOffset - dirty.startOffset, 0);
    this.keys = KeyMap.withRoomFor(Math.min(offsets, context.tuning.compactionKeys));
    for (const job of jobs) {
      const salt = context.runtime.random.bytes(SALT_BYTES);
      const progress = { salt, cleanOffset: job.dirty.startOffset, hasExpiring: false, isCancelled: false };
      this.jobs.set(job.partition.shard.log.id, { ...job, ...progress });
    }
  }

  /** Gives the partitions that have more keys than the map had room for. */
  async run(signal: AbortSignal): Promise<Partition[]> {
    await this.eachJob(signal, async ({ partition, dirty }) => {
      await partition.prepareRemoval(dirty.endOffset);
      await forgetAborted(partition, dirty.startOffset);
    });
    await this.mapKeys();
    await this.sift();
    await this.record(signal);
    await this.eachJob(signal, async ({ partition, cleanOffset }) => {
      partition.recordsRemoved();
      await forgetAborted(partition, cleanOffset);
    });
    return this.going().flatMap((job) => (job.cleanOffset < job.dirty.endOffset ? [job.partition] : []));
  }

  private async mapKeys(): Promise<void> {
    const { bucketWork, sifter } = this.context;
    const reached = await bucketWork.scan(
      this.spans((job) => job.dirty),
      async (streamId, batches, span) => {
        const job = this.jobs.get(streamId)!;
        const mapped = await sifter.run('mapKeys', batches, { ...job.dirty, rule: this.ruleOf(job, span) });
        job.hasExpiring ||= mapped.hasExpiring;
        return mapped.fullAtOffset;
      },
    );
    for (const [streamId, offset] of reached) this.jobs.get(streamId)!.cleanOffset = offset;
  }

  private sift(): Promise<void> {
    const spans = this.spans(({ partition, dirty, cleanOffset, expiredOffset }) => ({
      startOffset: partition.shard.log.startOffset,
      endOffset: cleanOffset > dirty.startOffset ? cleanOffset : expiredOffset,
    }));
    return this.context.bucketWork.sift(spans, {
      sieveOf: (streamId, span) => {
        const job = this.jobs.get(streamId);
        if (!job || !this.isGoing(job) || span.startOffset >= job.cleanOffset) return undefined;
        return { startOffset: 0, endOffset: job.cleanOffset, rule: this.ruleOf(job, span) };
      },
    });
  }

  private record(signal: AbortSignal): Promise<void> {
    const { metadata, runtime } = this.context;
    const nowMs = runtime.clock.nowMs();
    return metadata.change(
      (draft) => {
        for (const job of this.going()) {
          const { partition, state, settings, cleanOffset, dirty } = job;
          const cleanedAtMs = cleanOffset < dirty.endOffset ? state.cleanedAtMs : job.cleanedAtMs;
          const compaction = stateAfter(state, { ...job, cleanedAtMs }, { ...settings, nowMs });
          draft.patch('shards', [partition.shard.id], { compaction });
        }
      },
      { signal },
    );
  }

  private ruleOf({ partition, salt, expiredOffset }: Progress, span: Span): CompactionRule {
    const aborted = partition.committed.abortedBetween(span.startOffset, span.endOffset);
    return { kind: 'compaction', keys: this.keys.memory, salt, aborted, expiredOffset };
  }

  private isGoing(job: Progress): boolean {
    const { shard } = job.partition;
    job.isCancelled ||= shard.signal.aborted || !settingsOfShard(this.context.metadata.view, shard.id)?.compacts;
    return !job.isCancelled;
  }

  private going(): Progress[] {
    return [...this.jobs.values()].filter((job) => this.isGoing(job));
  }

  private spans(spanOf: (job: Progress) => Span): Map<number, Span> {
    return new Map(this.going().map((job) => [job.partition.shard.log.id, spanOf(job)]));
  }

  /** Steps run together, so that they share their flushes. A partition that closes meanwhile just drops out. */
  private async eachJob(signal: AbortSignal, step: (job: Progress) => Promise<void>): Promise<void> {
    const steps = this.going().map((job) =>
      step(job).catch((error: unknown) => {
        if (this.isGoing(job)) throw error;
      }),
    );
    await abortable(Promise.all(steps), signal);
  }
}

async function forgetAborted(partition: Partition, cleanOffset: number): Promise<void> {
  const known = partition.committed.abortedBetween(0, cleanOffset);
  if (known.some(({ markerOffset }) => markerOffset < cleanOffset)) await partition.forgetAborted(cleanOffset);
}
