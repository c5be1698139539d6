import { isDeepStrictEqual } from 'node:util';
import { expect } from 'vitest';
import { DEFAULT_TUNING, type Tuning } from '#broker/settings';
import { Upkeep, type UpkeepOptions } from '#broker/streams/upkeep/upkeep';
import { Uploads } from '#broker/streams/uploads';
import type { Metadata } from '#metadata/types';
import { packRanges, unpackRanges } from '#objectstore/packed-ranges';
import { readIndex, verifyBlock } from '#objectstore/segment';
import { batchSizeBytes } from '#protocol/batch-header';
import { readRecords } from '#protocol/records';
import { KiB } from '#runtime/sizes';
import type { Process } from '../simulation/world/machine.ts';
import type { World } from '../simulation/world/world.ts';
import { incarnate, openOn, shardRow } from './metadata.ts';
import { type ModelStream, sealStreams } from './segments.ts';

export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;

const never = new AbortController().signal;

/** A broker cut down to what upkeep works with: real metadata, uploads, and streams that a test flushes and trims. */
export class UpkeptBucket {
  upkeep: Upkeep | undefined;
  readonly uploads: Uploads;

  private constructor(
    readonly world: World,
    readonly process: Process,
    readonly metadata: Metadata,
    readonly incarnationId: number,
  ) {
    this.uploads = new Uploads({ runtime: process.runtime, store: process.store, incarnationId });
  }

  static async open(world: World, streams: readonly ModelStream[], machine = 'a'): Promise<UpkeptBucket> {
    const process = world.machine(machine).start();
    const metadata = await openOn(process);
    const bucket = new UpkeptBucket(world, process, metadata, await incarnate(metadata));
    const shardIds = new Set(streams.map(({ id }) => id >> 1));
    await metadata.change((draft) => shardIds.forEach((id) => draft.put('shards', shardRow(id))));
    return bucket;
  }

  start(tuning: Partial<Tuning> = {}, options: Partial<UpkeepOptions> = {}): this {
    const { runtime, store } = this.process;
    this.upkeep = new Upkeep({
      runtime,
      store,
      metadata: this.metadata,
      uploads: this.uploads,
      tuning: { ...DEFAULT_TUNING, segmentBytes: 64 * KiB, ...tuning },
      isMine: () => true,
      isCollector: () => true,
      isBusy: () => false,
      ...options,
    });
    return this;
  }

  get rows() {
    return [...this.metadata.view.segments.all()];
  }

  get keys(): string[] {
    return this.world.bucket.keys('segments/');
  }

  /** Whether any segment in the bucket holds the value of the batch that starts at `offset`. */
  stores(stream: ModelStream, offset: number): boolean {
    return this.keys.some((key) => this.world.bucket.objects.get(key)!.includes(`<${stream.id}@${offset}>`));
  }

  /** Uploads what the streams have gained. `commit` indexes it, without the ranges of deleted streams. */
  async upload(streams: readonly ModelStream[]) {
    const sealed = sealStreams(streams);
    const upload = await this.uploads.upload([sealed.object], { signal: never });
    const commit = async (): Promise<string> => {
      const createdAtMs = this.process.runtime.clock.nowMs();
      await this.metadata.change((draft, view) => {
        const ranges = sealed.ranges.filter(({ streamId }) => view.shards.get(streamId >> 1));
        const span = { firstStreamId: ranges[0].streamId, lastStreamId: ranges.at(-1)!.streamId };
        const row = { id: upload.key, sizeBytes: upload.sizeBytes, level: 0, createdAtMs, ranges: packRanges(ranges) };
        draft.put('segments', { ...row, ...span });
        this.uploads.draftFloor(draft, [upload]);
      });
      upload.finish();
      return upload.key;
    };
    return { upload, commit };
  }

  async flush(...streams: ModelStream[]): Promise<string> {
    return (await this.upload(streams)).commit();
  }

  trim({ id }: ModelStream, offset: number): Promise<void> {
    const fields = id % 2 === 0 ? { logStart: offset } : { journalStart: offset };
    return this.metadata.change((draft) => draft.patch('shards', [id >> 1], fields));
  }

  delete({ id }: ModelStream): Promise<void> {
    return this.metadata.change((draft) => draft.delete('shards', [id >> 1]));
  }

  /** Checks that each stream's ranges tile its offsets from its start on, and hold just the model's batches. */
  check(streams: readonly ModelStream[]): void {
    const all = this.rows.flatMap((row) => {
      const object = this.world.bucket.objects.get(row.id)!;
      expect(object?.length, row.id).toBe(row.sizeBytes);
      for (const block of readIndex(object, row.id)) verifyBlock(slice(object, block), block, row.id);
      return unpackRanges(row.ranges).map((range) => ({ ...range, row, bytes: slice(object, range) }));
    });
    for (const stream of streams) {
      const shard = this.metadata.view.shards.get(stream.id >> 1);
      if (!shard) continue;
      const start = stream.id % 2 === 0 ? shard.logStart : shard.journalStart;
      const ranges = all
        .filter(({ streamId, endOffset }) => streamId === stream.id && endOffset > start)
        .sort((a, b) => a.startOffset - b.startOffset);
      let offset = Math.min(start, ranges[0]?.startOffset ?? start);
      const expected = stream.bytesFrom(offset);
      for (const { startOffset, endOffset, row } of ranges) {
        expect(startOffset).toBe(offset);
        expect(row.firstStreamId <= stream.id && stream.id <= row.lastStreamId).toBe(true);
        offset = endOffset;
      }
      expect(offset).toBe(stream.endOffset);
      if (ranges.length === 0) continue;
      const stored = Buffer.concat(ranges.map(({ bytes }) => bytes));
      // A rewrite takes the trimmed records out of the batch that holds the stream's start.
      const kept = readRecords(expected).filter(({ offset }) => offset >= ranges[0].startOffset);
      expect(isDeepStrictEqual(readRecords(stored), kept)).toBe(true);
      expect(stored.subarray(batchSizeBytes(stored)).equals(expected.subarray(batchSizeBytes(expected)))).toBe(true);
    }
  }
}

function slice(object: Buffer, { position, sizeBytes }: { position: number; sizeBytes: number }): Buffer {
  return object.subarray(position, position + sizeBytes);
}

export function requestCount({ bucket }: World): number {
  return Object.values(bucket.counts).reduce((total, count) => total + count);
}
