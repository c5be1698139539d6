import type { IncarnationRow } from '#metadata/rows';
import type { View } from '#metadata/types';
import { corrupt, kindOf, messageOf, WeirError } from '#runtime/errors';
import { Tasks } from '#runtime/tasks';
import { OWN_DISK } from '../streams/wal-writer.ts';
import { LocalCalls } from './local-calls.ts';
import { acceptLoss, nameShards, shardsAtStake } from './loss.ts';
import type { Ground, Member, Membership } from './membership.ts';
import { draftTakeovers, holdsUnflushed } from './placement.ts';

/** How often an idle broker looks whether another has taken its bucket. A busy one finds out at its next commit. */
const FENCE_POLL_MS = 30_000;

/** One broker on a bucket. It replaces whoever was there before, and its own disk makes a write safe. */
export class LoneMembership implements Membership {
  readonly mode = 'lone';
  readonly safety = OWN_DISK;
  readonly duties = { isMine: () => true, isCollector: () => true };
  readonly calls = new LocalCalls();
  private readonly tasks: Tasks;
  private incarnationId = 0;

  constructor(private readonly ground: Ground) {
    this.tasks = new Tasks(ground.runtime);
  }

  alive(): ReadonlySet<number> {
    return new Set([this.incarnationId]);
  }

  controller(): number {
    return this.incarnationId;
  }

  predecessors(view: View): IncarnationRow[] {
    const { settings } = this.ground;
    const atStake = this.elsewhere(view).flatMap((row) => shardsAtStake(view, row.id));
    if (atStake.length > 0 && settings.onLoss === 'refuse') {
      throw new WeirError(
        'invalid',
        `the last broker on this bucket is still running, or did not stop cleanly, and its WAL is not in ` +
          `${settings.dataDir}: its latest writes to ${nameShards(view, atStake)} may be missing. ` +
          'Start on its data folder, or pass --accept-loss to go on without them',
      );
    }
    return [...view.incarnations.all()].filter((row) => row.state === 'live');
  }

  apply(incarnationId: number): Promise<void> {
    this.incarnationId = incarnationId;
    return Promise.resolve();
  }

  async join({ holder }: Member, signal: AbortSignal): Promise<void> {
    const { metadata, settings } = this.ground;
    for (const row of holder.recoverable()) {
      try {
        await holder.recover(row, signal);
      } catch (error) {
        if (kindOf(error) !== 'corrupt') throw error;
        if (settings.onLoss === 'accept') await this.giveUp(row, signal);
        else if (shardsAtStake(metadata.view, row.id).length > 0) throw this.damaged(row, error);
      }
    }
    for (const row of this.elsewhere(metadata.view)) await this.giveUp(row, signal);
    await metadata.change(draftTakeovers, { signal });
    this.tasks.spawn('removing recovered logs', (stop) => holder.tidy(stop));
    this.tasks.every('checking for another broker', FENCE_POLL_MS, (stop) => metadata.catchUp(stop));
  }

  closeCopy(): Promise<void> {
    return Promise.resolve();
  }

  drain(): Promise<void> {
    return Promise.resolve();
  }

  mayRetire(): boolean {
    return true;
  }

  stop(): Promise<void> {
    return this.tasks.stop();
  }

  /** Earlier incarnations whose unflushed writes are on another disk. */
  private elsewhere(view: View): IncarnationRow[] {
    return [...view.incarnations.all()].filter((row) => holdsUnflushed(row) && row.walId !== this.ground.folder.id);
  }

  private async giveUp(row: IncarnationRow, signal: AbortSignal): Promise<void> {
    const { runtime, metadata } = this.ground;
    const atStake = nameShards(metadata.view, shardsAtStake(metadata.view, row.id));
    if (atStake) runtime.log.warn({ atStake }, 'accepting the loss of unflushed writes');
    await acceptLoss(metadata, row.id, { clock: runtime.clock, signal });
  }

  private damaged(row: IncarnationRow, error: unknown): WeirError {
    const { view } = this.ground.metadata;
    const atStake = nameShards(view, shardsAtStake(view, row.id));
    const remedy = 'Restore the data folder, or pass --accept-loss to go on without them';
    return corrupt(`${messageOf(error)}: the latest writes to ${atStake} may be missing. ${remedy}`, error);
  }
}
