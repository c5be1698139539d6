import { MiB } from '#runtime/sizes';
import type { Follower, MetadataParts } from './follower.ts';

/** Entries that outweigh both this and the last snapshot call for a new one, however few they are. */
const MIN_LOG_BYTES = 16 * MiB;

/** Takes snapshots and trims the log behind them. In a cluster that falls to whoever writes when one is due. */
export class Snapshotter {
  private isRunning = false;
  private appliedBytesAtSnapshot = 0;

  constructor(
    private readonly parts: MetadataParts,
    private readonly follower: Follower,
    private readonly everyEntries: number,
  ) {}

  /** Call it after each entry that this process wrote. A failure is made up for after a later one. */
  consider(): void {
    if (this.isRunning || !this.isDue()) return;
    this.isRunning = true;
    this.parts.tasks.spawn('taking a metadata snapshot', (signal) =>
      this.run(signal).finally(() => (this.isRunning = false)),
    );
  }

  private isDue(): boolean {
    const { index, sizeBytes } = this.parts.bucket.snapshots.newest;
    return (
      this.follower.state.cursor.index - index >= this.everyEntries ||
      this.follower.appliedBytes - this.appliedBytesAtSnapshot > Math.max(MIN_LOG_BYTES, sizeBytes)
    );
  }

  private async run(signal: AbortSignal): Promise<void> {
    const { bucket, replica } = this.parts;
    const knownIndex = bucket.snapshots.newest.index;
    await bucket.snapshots.list(signal);
    signal.throwIfAborted();
    const { appliedBytes } = this.follower;
    if (bucket.snapshots.newest.index > knownIndex) this.appliedBytesAtSnapshot = appliedBytes;
    if (!this.isDue()) return;
    const state = this.follower.state.store();
    const rows = replica.dump();
    if (!(await this.follower.settle(this.follower.newestUnsettled))) return;
    await bucket.snapshots.write({ state, floor: bucket.floor.known }, rows, signal);
    this.appliedBytesAtSnapshot = appliedBytes;
    await bucket.trim(state.closings, state.cursor, signal);
  }
}
