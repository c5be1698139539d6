/**
 * Keeps the bucket small and the index short: drops dead segments, rewrites decayed and small ones, deletes garbage.
 *
 * - It works from the metadata alone, whoever owns the streams. Two brokers at work on one segment only waste effort.
 * - One rewrite runs at a time. With nothing to do it makes no request, bar a rare listing.
 */
import type { SegmentRow } from '#metadata/rows';
import type { Metadata } from '#metadata/types';
import type { ObjectStore } from '#objectstore/store';
import { type Sifter, inlineSifter } from '#protocol/sifter';
import { sleep } from '#runtime/clock';
import type { Runtime } from '#runtime/runtime';
import { type TaskRuntime, Tasks } from '#runtime/tasks';
import type { Tuning } from '#broker/settings';
import type { Uploads } from '../uploads.ts';
import { Collector } from './collector.ts';
import { Pass } from './pass.ts';
import { type Candidate, type Scale, chooseMerge, choosePurge, scaleOf } from './policy.ts';
import { Rewrite, type RewriteContext, draftRetirement } from './rewrite.ts';
import { Survey } from './survey.ts';
import type { BucketWork, Sieves, Spans, Visit } from './types.ts';

const DROPS_PER_ENTRY = 2000;

export interface UpkeepOptions {
  runtime: TaskRuntime & Pick<Runtime, 'metrics'>;
  store: ObjectStore;
  metadata: Metadata;
  uploads: Uploads;
  tuning: Tuning;
  /** By default on the event loop. */
  sifter?: Sifter;
  /** Whether this broker looks after a segment. The answer may change. */
  isMine: (segment: SegmentRow) => boolean;
  /** Whether this broker is the one that deletes objects. */
  isCollector: () => boolean;
  /** Whether live traffic needs the processor or the bucket now. */
  isBusy: () => boolean;
}

export class Upkeep implements BucketWork {
  private readonly tasks: Tasks;
  private readonly scale: Scale;
  private readonly survey: Survey;
  private readonly collector: Collector;
  private readonly context: RewriteContext;
  private rewriting = new Set<string>();
  /** For each sifting, the segments that wait for its next rewrite. */
  private readonly reservations = new Set<Set<string>>();
  private lastRewrite: Promise<unknown> = Promise.resolve();
  /** Segments that could not be read, and when to try them again. */
  private readonly unreadable = new Map<string, number>();
  private lastMergeMs: number;
  private nextListingMs: number;
  private rewrittenBytes = 0;

  constructor(private readonly options: UpkeepOptions) {
    const { runtime, store, metadata, tuning } = options;
    this.tasks = new Tasks(runtime);
    this.scale = scaleOf(tuning);
    const onUnreadable = (key: string): void => {
      this.unreadable.set(key, runtime.clock.monotonicMs() + this.scale.rarelyMs);
    };
    const sifter = options.sifter ?? inlineSifter;
    this.context = { ...options, sifter, scale: this.scale, signal: this.tasks.signal, onUnreadable };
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

  every(name: string, intervalMs: number, work: (signal: AbortSignal) => Promise<void>): void {
    this.tasks.every(name, intervalMs, work);
  }

  scan(spans: Spans, visit: Visit): Promise<Map<number, number>> {
    return new Pass(this.context, spans).scan(visit);
  }

  async sift(spans: Spans, sieves: Sieves): Promise<void> {
    const reserved = new Set<string>();
    this.reservations.add(reserved);
    try {
      await new Pass(this.context, spans).sift(sieves, { reserved, rewrite: (rows) => this.rewrite(rows, sieves) });
    } finally {
      this.reservations.delete(reserved);
    }
  }

  async whenRewritten(): Promise<void> {
    await this.lastRewrite;
  }

  isCollector(): boolean {
    return this.options.isCollector();
  }

  async whenCollected(): Promise<void> {
    const { metadata, runtime, tuning } = this.options;
    const { signal } = this.tasks;
    let keys = [...metadata.view.garbage.all()].map(({ id }) => id);
    while ((keys = keys.filter((key) => metadata.view.garbage.get(key))).length > 0) {
      await sleep(runtime.clock, tuning.upkeepIntervalMs / 5, signal);
    }
    await this.collector.deleteOrphans(signal);
  }

  private mine(): Candidate[] {
    const taken = [this.rewriting, ...this.reservations];
    return this.survey
      .candidates()
      .filter(({ row }) => !taken.some((keys) => keys.has(row.id)) && this.options.isMine(row));
  }

  /** Waits for its turn, and leaves out the inputs that were replaced meanwhile. Gives those that it replaced. */
  private rewrite(rows: readonly SegmentRow[], sieves?: Sieves): Promise<readonly SegmentRow[]> {
    const result = this.lastRewrite.then(async () => {
      const inputs = rows.filter(({ id }) => this.options.metadata.view.segments.get(id));
      if (inputs.length === 0) return [];
      this.rewriting = new Set(inputs.map(({ id }) => id));
      try {
        const { writtenBytes, replaced } = await new Rewrite(this.context, inputs, sieves).run();
        this.rewrittenBytes += writtenBytes;
        return replaced;
      } finally {
        this.rewriting = new Set();
      }
    });
    // The caller gets the failure; the next rewrite only waits its turn.
    this.lastRewrite = result.catch(() => {});
    return result;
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
    for (let inputs = this.choose(); inputs.length > 0; inputs = this.choose()) {
      await this.rewrite(inputs);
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
      { name: 'weir_rewritten_bytes_total', help: 'Bytes written by merging, compacting and freeing dead data.' },
      () => this.rewrittenBytes,
    );
    metrics.counter({ name: 'weir_deleted_objects_total', help: 'Segments deleted from the bucket.' }, () =>
      Object.entries(this.collector.deleted).map(([reason, value]) => ({ labels: { reason }, value })),
    );
  }
}
