/**
 * The only place where segments are deleted from the bucket.
 *
 * - An object goes only on the word of metadata that the bucket already holds.
 * - The grace period runs on this broker's own monotonic clock, from when it first saw the garbage row.
 * - The object goes before its row, so a crash in between only repeats the delete.
 */
import type { Metadata } from '#metadata/types';
import { KEYS_PER_REQUEST, type ObjectStore } from '#objectstore/store';
import type { TaskRuntime } from '#runtime/tasks';
import { SEGMENT_PREFIX, parseSegmentKey } from '../uploads.ts';

/** The rest waits for the next listing. */
const MAX_SUSPECTS = 100_000;

export interface CollectorOptions {
  runtime: TaskRuntime;
  store: ObjectStore;
  metadata: Metadata;
  graceMs: number;
}

export class Collector {
  readonly deleted = { garbage: 0, orphan: 0 };
  /** Oldest first. */
  private readonly seenAtMs = new Map<string, number>();
  readonly stop: () => void;

  constructor(private readonly options: CollectorOptions) {
    const { metadata, runtime } = options;
    for (const { id } of metadata.view.garbage.all()) this.seenAtMs.set(id, runtime.clock.monotonicMs());
    this.stop = metadata.onChange((changes) => {
      for (const change of changes) {
        if (change.table !== 'garbage') continue;
        if (change.before) this.seenAtMs.delete(change.before.id);
        if (change.after) this.seenAtMs.set(change.after.id, runtime.clock.monotonicMs());
      }
    });
  }

  get garbageCount(): number {
    return this.seenAtMs.size;
  }

  async deleteGarbage(signal: AbortSignal): Promise<void> {
    const { metadata, store } = this.options;
    for (let due = this.due(); due.length > 0; due = due.length === KEYS_PER_REQUEST ? this.due() : []) {
      await metadata.whenSettled(signal);
      const keys = due.filter((key) => this.seenAtMs.has(key));
      await store.delete(keys, { signal, lane: 'cold' });
      await metadata.change(
        (draft, view) => {
          const listed = keys.filter((key) => view.garbage.get(key));
          if (listed.length > 0) draft.delete('garbage', listed);
        },
        { signal },
      );
      this.deleted.garbage += keys.length;
    }
  }

  /** Deletes uploads that were never committed, and never can be. */
  async deleteOrphans(signal: AbortSignal): Promise<void> {
    const { metadata, store, runtime } = this.options;
    const suspects: string[] = [];
    for await (const { key } of store.list(SEGMENT_PREFIX, { signal, lane: 'cold' })) {
      if (parseSegmentKey(key) && !this.isKnown(key) && suspects.push(key) >= MAX_SUSPECTS) break;
    }
    if (suspects.length === 0) return;
    // An uploader is registered before it uploads, so a replica that catches up after the listing has heard of each.
    await metadata.catchUp(signal);
    const judged = this.orphansAmong(suspects);
    await metadata.whenSettled(signal);
    const orphans = this.orphansAmong(judged);
    if (orphans.length === 0) return;
    await store.delete(orphans, { signal, lane: 'cold' });
    this.deleted.orphan += orphans.length;
    runtime.log.info({ count: orphans.length }, 'deleted uploads that were never committed');
  }

  private due(): string[] {
    const latestMs = this.options.runtime.clock.monotonicMs() - this.options.graceMs;
    const keys: string[] = [];
    for (const [key, seenAtMs] of this.seenAtMs) {
      if (seenAtMs > latestMs || keys.push(key) === KEYS_PER_REQUEST) break;
    }
    return keys;
  }

  private isKnown(key: string): boolean {
    const { view } = this.options.metadata;
    return view.segments.get(key) !== undefined || view.garbage.get(key) !== undefined;
  }

  private orphansAmong(keys: readonly string[]): string[] {
    const { incarnations } = this.options.metadata.view;
    let newestId = 0;
    for (const { id } of incarnations.all()) newestId = Math.max(newestId, id);
    return keys.filter((key) => {
      const { incarnationId, sequence } = parseSegmentKey(key)!;
      // An uploader newer than any that the metadata knows points to lost metadata, not to a failed upload.
      if (incarnationId > newestId || this.isKnown(key)) return false;
      const uploader = incarnations.get(incarnationId);
      return uploader?.state !== 'live' || sequence < uploader.uploadFloor;
    });
  }
}
