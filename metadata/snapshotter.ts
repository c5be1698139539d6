import { yieldToLoop } from '#runtime/clock';
import { kindOf } from '#runtime/errors';
import { KiB, MiB } from '#runtime/sizes';
import type { Follower, MetadataParts } from './follower.ts';
import type { Effect } from './replica/effects.ts';

/** Entries that outweigh both this and the last snapshot call for a new one, however few they are. */
const MIN_LOG_BYTES = 16 * MiB;
/** Large snapshots come less often, so that each entry pays for at most this much of one. */
const SNAPSHOT_BYTES_PER_ENTRY = 8 * KiB;
/** After a snapshot that was refused, as one over the size limit is. The next would cost as much and fare no better. */
const REST_MS = 10 * 60_000;

/** Takes snapshots and trims the log behind them. In a cluster that falls to whoever writes when one is due. */
export class Snapshotter {
  private isRunning = false;
  private appliedBytesAtSnapshot = 0;
  private notBeforeMs = 0;

  constructor(
    private readonly parts: MetadataParts,
    private readonly follower: Follower,
    private readonly everyEntries: number,
  ) {}

  /** Call it after each entry that this process wrote. A failure is made up for after a later one. */
  consider(): void {
    const { clock } = this.parts.runtime;
    if (this.isRunning || !this.isDue() || clock.monotonicMs() < this.notBeforeMs) return;
    this.isRunning = true;
    this.parts.tasks.spawn('taking a metadata snapshot', async (signal) => {
      try {
        await this.run(signal);
      } catch (error) {
        if (kindOf(error) === 'invalid') this.notBeforeMs = clock.monotonicMs() + REST_MS;
        throw error;
      } finally {
        this.isRunning = false;
      }
    });
  }

  private isDue(): boolean {
    const { index, sizeBytes } = this.parts.bucket.snapshots.newest;
    return (
      this.follower.state.cursor.index - index >= Math.max(this.everyEntries, sizeBytes / SNAPSHOT_BYTES_PER_ENTRY) ||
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
    const isWritten = await replica.dump(async (effects) => {
      if (!(await this.follower.settle(this.follower.newestUnsettled))) return false;
      await bucket.snapshots.write({ state, floor: bucket.floor.known }, this.oneEachTurn(effects, signal), signal);
      return true;
    });
    if (!isWritten) return;
    this.appliedBytesAtSnapshot = appliedBytes;
    await bucket.trim(state.closings, state.cursor, signal);
  }

  private async *oneEachTurn(effects: Iterable<Effect>, signal: AbortSignal): AsyncGenerator<Effect> {
    for (const effect of effects) {
      yield effect;
      await yieldToLoop(this.parts.runtime.clock);
      signal.throwIfAborted();
    }
  }
}
