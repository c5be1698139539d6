import type { SegmentRow } from '#metadata/rows';
import type { Metadata } from '#metadata/types';
import type { ObjectStore } from '#objectstore/store';
import type { Sifter } from '#protocol/sifter';
import { retriable } from '#runtime/errors';
import type { Runtime } from '#runtime/runtime';
import { Tasks } from '#runtime/tasks';
import { abortable } from '#runtime/waiting';
import type { FrameLog } from '#wal/types';
import type { BrokerSettings } from '../settings.ts';
import { ColdReader } from './cold-reader.ts';
import { Flusher } from './flusher.ts';
import { Room } from './room.ts';
import { SegmentIndex } from './segment-index.ts';
import { ShardSet } from './shard-set.ts';
import { StreamReader } from './stream-reader.ts';
import { Trimmer } from './trimmer.ts';
import { Upkeep } from './upkeep/upkeep.ts';
import type { Uploads } from './uploads.ts';
import { WalWriter, type Safety } from './wal-writer.ts';

export interface EngineOptions {
  runtime: Runtime;
  store: ObjectStore;
  metadata: Metadata;
  uploads: Uploads;
  settings: BrokerSettings;
  sifter?: Sifter;
  incarnationId: number;
  /** This incarnation's own log, empty. */
  log: FrameLog;
  safety: Safety;
  /** This broker's share of the cluster's upkeep. */
  duties: { isMine: (segment: SegmentRow) => boolean; isCollector: () => boolean };
}

/** A segment is at most a quarter of the WAL, so that flushing and writing overlap in a small one too. */
export function segmentBytesFor({ tuning, walBytes }: BrokerSettings): number {
  return Math.min(tuning.segmentBytes, Math.floor(walBytes / 4));
}

/** The storage engine of one incarnation: its shards, and all that moves their bytes. */
export class Engine {
  readonly shards: ShardSet;
  readonly writer: WalWriter;
  readonly upkeep: Upkeep;
  readonly room: Room;
  private readonly tasks: Tasks;
  private readonly index: SegmentIndex;
  private readonly cold: ColdReader;
  private readonly metadata: Metadata;

  constructor(options: EngineOptions) {
    const { runtime, store, metadata, uploads, settings, incarnationId, log, safety } = options;
    const { clock } = runtime;
    this.metadata = metadata;
    const { tuning, flushIntervalMs } = settings;
    const segmentBytes = segmentBytesFor(settings);
    const tasks = (this.tasks = new Tasks(runtime));
    const index = (this.index = new SegmentIndex(metadata));
    const cold = (this.cold = new ColdReader({ runtime, store, cacheBytes: tuning.blockCacheBytes }));
    const onLatency = (latencyMs: number): void => cold.noteLiveLatency(latencyMs);
    const writer = (this.writer = new WalWriter({ clock, log, safety, segmentBytes, onLatency }));
    const room = (this.room = new Room(clock, writer, settings.walBytes));
    const flusher = new Flusher({
      runtime,
      tasks,
      metadata,
      index,
      uploads,
      writer,
      incarnationId,
      segmentBytes,
      flushIntervalMs,
    });
    writer.onProgress = () => {
      flusher.poke();
      room.grant();
    };
    const reader = new StreamReader(log, cold);
    const trimmer = new Trimmer(clock, metadata, tasks.signal);
    const services = {
      clock,
      tasks,
      room,
      index,
      writer,
      reader,
      trimmer,
      journalCheckpointBytes: tuning.journalCheckpointBytes,
    };
    this.shards = new ShardSet({
      tasks,
      metadata,
      services,
      room,
      incarnationId,
      defaultDurability: settings.durability,
    });
    const isBusy = (): boolean => room.usedBytes > segmentBytes * 1.5;
    this.upkeep = new Upkeep({
      runtime,
      store,
      metadata,
      uploads,
      tuning,
      sifter: options.sifter,
      isBusy,
      ...options.duties,
    });

    const { metrics } = runtime;
    metrics.gauge(
      { name: 'weir_wal_used_bytes', help: 'WAL bytes that are not in the bucket yet' },
      () => room.usedBytes,
    );
    metrics.gauge({ name: 'weir_wal_size_bytes', help: 'The bound on the WAL' }, () => settings.walBytes);
    metrics.gauge({ name: 'weir_wal_held_writes', help: 'Writes that wait for room in the WAL' }, () => room.waiting);
    metrics.gauge(
      { name: 'weir_unflushed_age_seconds', help: 'How long the oldest write outside the bucket has waited' },
      () => flusher.unflushedAgeMs / 1000,
    );
    metrics.counter({ name: 'weir_read_bytes_total', help: 'Bytes read from streams, by where they were found' }, () =>
      Object.entries(reader.bytesRead).map(([source, value]) => ({ labels: { source }, value })),
    );
  }

  /** Leaves no copy, in the WAL or a cache, of what has been written by now and is no longer in the index. */
  async scrub(signal: AbortSignal): Promise<void> {
    await this.writer.flush(signal);
    await abortable(this.writer.log.scrub(), signal);
    this.cold.keepOnly((key) => this.metadata.view.segments.get(key) !== undefined);
  }

  /** Stops serving, and resolves once every write is in the bucket. */
  async flushForGood(signal: AbortSignal): Promise<void> {
    await abortable(Promise.all([this.upkeep.stop(), this.shards.quiesceAll()]), signal);
    await this.writer.flush(signal);
  }

  /** Stops at once. What is not committed stays in the WAL. */
  async stop(): Promise<void> {
    const reason = retriable('NOT_LEADER_OR_FOLLOWER', 'the broker is stopping');
    const stopped = this.tasks.stop();
    this.shards.close(reason);
    this.room.close(reason);
    this.index.close();
    await Promise.all([stopped, this.upkeep.stop(), this.cold.stop()]);
    await this.writer.log.close();
  }
}
