import { MiB } from '#runtime/sizes';

/** A worker leases ahead what it would finish in this time. */
const AHEAD_MS = 100;
const MAX_AHEAD_BYTES = 16 * MiB;
const WINDOW_MS = 50;
/** A few quick jobs do not earn a large share of the next burst. */
const MAX_GROWTH = 4;

/**
 * How many jobs a worker should lease beyond those that it is running. Quick jobs have to travel in batches, or round
 * trips set the pace. Slow jobs must not wait in one worker while another is idle. So it follows the worker's pace,
 * measured while it has work, which the distance to the broker does not change.
 */
export class Prefetch {
  count = 0;
  private finished = 0;
  private finishedBytes = 0;
  private busyMs = 0;
  private busySinceMs: number | undefined;
  private windowStartMs = 0;

  constructor(private readonly most: number) {}

  noteBusy(nowMs: number): void {
    this.busySinceMs ??= nowMs;
  }

  noteIdle(nowMs: number): void {
    this.busyMs += nowMs - (this.busySinceMs ?? nowMs);
    this.busySinceMs = undefined;
  }

  noteFinished(sizeBytes: number): void {
    this.finished++;
    this.finishedBytes += sizeBytes;
  }

  update(nowMs: number): void {
    if (this.finished === 0 || nowMs - this.windowStartMs < WINDOW_MS) return;
    if (this.busySinceMs !== undefined) {
      this.noteIdle(nowMs);
      this.noteBusy(nowMs);
    }
    const byPace = (this.finished * AHEAD_MS) / this.busyMs;
    const bySize = (this.finished * MAX_AHEAD_BYTES) / this.finishedBytes;
    const byHistory = Math.max(this.count / 2, MAX_GROWTH * this.finished);
    this.count = Math.floor(Math.min(this.most, byPace, bySize, byHistory));
    this.finished = this.finishedBytes = this.busyMs = 0;
    this.windowStartMs = nowMs;
  }
}
