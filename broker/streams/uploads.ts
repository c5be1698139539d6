/**
 * Uploads segments under keys that name this incarnation and a rising number.
 *
 * - No key is used twice, since a timed-out upload may land later.
 * - A number is pending from before its upload starts until the upload fails or is finished. Only a pending number may
 *   be committed, and `uploadFloor` never passes one. So an unindexed object below the floor is an orphan for good.
 */
import type { Draft } from '#metadata/types';
import type { ObjectStore, PutOptions } from '#objectstore/store';
import { totalBytes } from '#protocol/writer';
import { present } from '#runtime/assert';
import { type TaskRuntime, persist } from '#runtime/tasks';

export const SEGMENT_PREFIX = 'segments/';
const SEGMENT_KEY = /^segments\/(\d{10,})-(\d{12,})$/;

export interface Upload {
  readonly key: string;
  readonly sizeBytes: number;
  /** Call it once the commit has resolved or been given up. No commit of this upload may start afterwards. */
  finish(): void;
}

export interface UploadsOptions {
  runtime: TaskRuntime;
  store: ObjectStore;
  incarnationId: number;
}

export function segmentKey(incarnationId: number, sequence: number): string {
  return `${SEGMENT_PREFIX}${String(incarnationId).padStart(10, '0')}-${String(sequence).padStart(12, '0')}`;
}

/** Undefined for a key that Weir did not make. */
export function parseSegmentKey(key: string): { incarnationId: number; sequence: number } | undefined {
  const match = SEGMENT_KEY.exec(key);
  return match ? { incarnationId: Number(match[1]), sequence: Number(match[2]) } : undefined;
}

/** The incarnation that uploaded an indexed segment. */
export function uploaderOf(key: string): number {
  return present(parseSegmentKey(key), `the uploader in the key ${key}`).incarnationId;
}

export class Uploads {
  private nextSequence = 1;
  /** Numbers by key, in rising order. */
  private readonly pending = new Map<string, number>();

  constructor(private readonly options: UploadsOptions) {}

  /** Stores `parts` as one object. It waits out any outage, until `signal` aborts. */
  upload(parts: readonly Buffer[], options: PutOptions & { signal: AbortSignal }): Promise<Upload> {
    const { runtime, store, incarnationId } = this.options;
    return persist(runtime, { name: 'uploading a segment', signal: options.signal }, async () => {
      const sequence = this.nextSequence++;
      const key = segmentKey(incarnationId, sequence);
      const finish = (): void => void this.pending.delete(key);
      this.pending.set(key, sequence);
      try {
        await store.put(key, parts, options);
      } catch (error) {
        finish();
        throw error;
      }
      return { key, sizeBytes: totalBytes(parts), finish };
    });
  }

  /** Adds this incarnation's floor to the change that indexes `committing`. */
  draftFloor(draft: Draft, committing: readonly Upload[]): void {
    let uploadFloor = this.nextSequence;
    for (const [key, sequence] of this.pending) {
      if (committing.some((upload) => upload.key === key)) continue;
      uploadFloor = sequence;
      break;
    }
    draft.patch('incarnations', [this.options.incarnationId], { uploadFloor });
  }
}
