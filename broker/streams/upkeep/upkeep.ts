/**
 * Keeps the bucket small and the index short: drops dead segments, rewrites decayed and small ones, deletes garbage.
 *
 * - It works from the metadata alone, whoever owns the streams. Two brokers at work on one segment only waste effort.
 * - One rewrite runs at a time. With nothing to do it makes no request, bar a rare listing.
 */
import type { SegmentRow } from '#metadata/rows';
import type { Metadata } from '#metadata/types';
import type { ObjectStore } from '#objectstore/store';
import { sleep } from '#runtime/clock';
import type { Runtime } from '#runtime/runtime';
import { type TaskRuntime, Tasks } from '#runtime/tasks';
import type { Tuning } from '../../settings.ts';
import type { Uploads } from '../uploads.ts';
import { Collector } from './collector.ts';
import { type Candidate, type Scale, chooseMerge, choosePurge, scaleOf } from './policy.ts';
import { Rewrite, draftRetirement } from './rewrite.ts';
import { Survey } from './survey.ts';

const DROPS_PER_ENTRY = 2000;

export interface UpkeepOptions {
  runtime: TaskRuntime & Pick<Runtime, 'metrics'>;
  store: ObjectStore;
  metadata: Metadata;
  uploads: Uploads;
  tuning: Tuning;
  /** Whether this broker looks after a segment. The answer may change. */
  isMine: (segment: SegmentRow) => boolean;
  /** Whether this broker is the one that deletes objects. */
  isCollector: () => boolean;
  /** Whether live traffic needs the processor or the bucket now. */
  isBusy: () => boolean;
}

export class Upkeep {
  private readonly tasks: Tasks;
  private readonly scale: Scale;
  private readonly survey: Survey;
  private readonly collector: Collector;
  private rewriting = new Set<string>();
  /** Segments that could not be read, and when to try them again. */
  private readonly unreadable = new Map<string, number>();
  private lastMergeMs: number;
  private nextListingMs: number;
  private rewrittenBytes = 0;

  constructor(private readonly options: UpkeepOptions) {
    const { runtime, store, metadata, tuning } = options;
    this.tasks = new Tasks(runtime);
    this.scale = scaleOf(tuning);
    this.survey = new Survey(runtime, metadata, this.scale);
    this.collector = new Collector({ runtime, store, metadata, graceMs: tuning.garbageGraceMs });
    this.lastMergeMs = runtime.clock.monotonicMs();
    // A start often follows a crash, which leaves orphans.
    this.nextListingMs = runtime.clock.monotonicMs() + tuning.garbageGraceMs;
    this.tasks.every('dropping dead segments', tuning.upkeepIntervalMs, (signal) => this.dropDead(signal));
    this.tasks.every('rewriting segments', tuning.upkeepIntervalMs, (signal) => this.rewriteAll(signal));
    this.tasks.every('deleting garbage', tuning.upkeepIntervalMs, (signal) => this.collect(signal));
    this.register();
  }

  async stop(): Promise<void> {
    this.survey.stop();
    this.collector.stop();
    await this.tasks.stop();
  }

  private mine(): Candidate[] {
    return this.survey.candidates().filter(({ row }) => !this.rewriting.has(row.id) && this.options.isMine(row));
  }

  private async dropDead(signal: AbortSignal): Promise<void> {
    const { metadata, runtime } = this.options;
    await this.survey.refresh(signal);
    const dead = this.mine().flatMap(({ decay, row }) => (decay === 'wholly' ? [row.id] : []));
    for (let at = 0; at < dead.length; at += DROPS_PER_ENTRY) {
      const keys = dead.slice(at, at + DROPS_PER_ENTRY);
      const nowMs = runtime.clock.nowMs();
      await metadata.change(
        (draft, view) =>
          draftRetirement(
            draft,
            keys.filter((key) => view.segments.get(key)),
            nowMs,
          ),
        { signal },
      );
    }
  }

  private async rewriteAll(signal: AbortSignal): Promise<void> {
    const { runtime, isBusy, tuning } = this.options;
    const onUnreadable = (key: string): void => {
      this.unreadable.set(key, runtime.clock.monotonicMs() + this.scale.rarelyMs);
    };
    for (let inputs = this.choose(); inputs.length > 0; inputs = this.choose()) {
      this.rewriting = new Set(inputs.map(({ id }) => id));
      try {
        const writtenBytes = await new Rewrite(
          { ...this.options, scale: this.scale, signal, onUnreadable },
          inputs,
        ).run();
        this.rewrittenBytes += writtenBytes;
      } finally {
        this.rewriting = new Set();
      }
      if (isBusy()) await sleep(runtime.clock, tuning.upkeepIntervalMs, signal);
    }
  }

  /** Freeing space goes on under any load, since the bucket would grow without bound. Merging nearly stops. */
  private choose(): SegmentRow[] {
    const { clock } = this.options.runtime;
    const monotonicMs = clock.monotonicMs();
    for (const [key, retryAtMs] of this.unreadable) if (retryAtMs <= monotonicMs) this.unreadable.delete(key);
    const candidates = this.mine().filter(({ row }) => !this.unreadable.has(row.id));
    let chosen = choosePurge(candidates, this.scale, clock.nowMs());
    const isMergeOverdue = monotonicMs - this.lastMergeMs >= this.scale.busyMergeIntervalMs;
    if (isMergeOverdue || (chosen.length === 0 && !this.options.isBusy())) {
      const merge = chooseMerge(candidates, this.scale, clock.nowMs());
      if (merge.length > 0) chosen = merge;
      this.lastMergeMs = monotonicMs;
    }
    return chosen.map(({ row }) => row);
  }

  private async collect(signal: AbortSignal): Promise<void> {
    const { runtime, isCollector } = this.options;
    if (!isCollector()) return;
    await this.collector.deleteGarbage(signal);
    if (runtime.clock.monotonicMs() < this.nextListingMs) return;
    // A listing that fails is tried again sooner.
    this.nextListingMs = runtime.clock.monotonicMs() + this.scale.rarelyMs / 12;
    await this.collector.deleteOrphans(signal);
    this.nextListingMs = runtime.clock.monotonicMs() + this.scale.rarelyMs;
  }

  private register(): void {
    const { metrics } = this.options.runtime;
    metrics.gauge({ name: 'weir_segments', help: 'Segments in the bucket, by state.' }, () => [
      { labels: { state: 'indexed' }, value: this.survey.segmentCount },
      { labels: { state: 'garbage' }, value: this.collector.garbageCount },
      { labels: { state: 'unreadable' }, value: this.unreadable.size },
    ]);
    metrics.counter(
      { name: 'weir_rewritten_bytes_total', help: 'Bytes written by merging segments and by freeing dead data.' },
      () => this.rewrittenBytes,
    );
    metrics.counter({ name: 'weir_deleted_objects_total', help: 'Segments deleted from the bucket.' }, () =>
      Object.entries(this.collector.deleted).map(([reason, value]) => ({ labels: { reason }, value })),
    );
  }
}
