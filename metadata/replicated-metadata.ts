import { WeirError } from '#runtime/errors';
import { persist } from '#runtime/tasks';
import { abortable } from '#runtime/waiting';
import { ChangeQueue } from './change-queue.ts';
import type { Follower, MetadataParts } from './follower.ts';
import { Snapshotter } from './snapshotter.ts';
import type { ChangeOptions, Draft, LogPosition, Metadata, RowChange, View } from './types.ts';

export class ReplicatedMetadata implements Metadata {
  readonly clusterId: string;
  readonly view: View;
  private readonly changes: ChangeQueue;

  constructor(
    private readonly parts: MetadataParts,
    private readonly follower: Follower,
    snapshotEveryEntries: number,
  ) {
    this.clusterId = follower.state.clusterId;
    this.view = parts.replica.view;
    const snapshotter = new Snapshotter(parts, follower, snapshotEveryEntries);
    this.changes = new ChangeQueue(parts, follower, () => snapshotter.consider());
    const { metrics } = parts.runtime;
    metrics.gauge({ name: 'weir_metadata_index', help: 'The last metadata entry applied.' }, () => this.position.index);
    metrics.gauge(
      {
        name: 'weir_metadata_unsettled_entries',
        help: 'Metadata entries applied but not yet known to be in the bucket.',
      },
      () => this.position.index - follower.settledIndex,
    );
    metrics.gauge(
      { name: 'weir_metadata_waiting_changes', help: 'Metadata changes that wait for their turn.' },
      () => this.changes.length,
    );
  }

  get position(): LogPosition {
    const { generation, index } = this.follower.state.cursor;
    return { generation, index };
  }

  actAs(incarnationId: number): void {
    this.changes.incarnationId = incarnationId;
  }

  change<T>(decide: (draft: Draft, view: View) => T, options: ChangeOptions = {}): Promise<T> {
    return this.changes.submit(decide, options);
  }

  catchUp(signal?: AbortSignal): Promise<void> {
    return signal ? abortable(this.follower.catchUp(), signal) : this.follower.catchUp();
  }

  async whenSettled(signal?: AbortSignal): Promise<void> {
    const entry = this.follower.newestUnsettled;
    if (!entry) return;
    const { runtime, tasks } = this.parts;
    const settling = persist(runtime, { name: 'copying metadata to the bucket', signal: tasks.signal }, async () =>
      signal?.aborted ? false : this.follower.settle(entry),
    );
    if (await (signal ? abortable(settling, signal) : settling)) return;
    throw this.changes.fence() ?? new WeirError('retriable', 'metadata that this broker had seen was lost with etcd');
  }

  onChange(listener: (changes: readonly RowChange[]) => void): () => void {
    return this.follower.onChange(listener);
  }

  async close(): Promise<void> {
    await this.parts.tasks.stop();
    this.parts.replica.close();
  }
}
