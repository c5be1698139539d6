import { MiB } from '#runtime/sizes';

/** A worker leases ahead what it would finish in this time. */
const AHEAD_MS = 50;
const MAX_AHEAD_BYTES = 16 * MiB;

/**
 * How many jobs a worker should lease beyond those that it is running. Quick jobs have to travel in batches, or round
 * trips set the pace. Slow jobs must not wait in one worker while another is idle. So it follows the measured rate.
 */
export class Prefetch {
  count = 0;
  private finished = 0;
  private finishedBytes = 0;

  constructor(
    private readonly most: number,
    private sinceMs: number,
  ) {}

  noteFinished(sizeBytes: number): void {
    this.finished++;
    this.finishedBytes += sizeBytes;
  }

  update(nowMs: number): void {
    const elapsedMs = nowMs - this.sinceMs;
    if (elapsedMs < AHEAD_MS) return;
    const byRate = (this.finished * AHEAD_MS) / elapsedMs;
    const bySize = (MAX_AHEAD_BYTES * this.finished) / Math.max(1, this.finishedBytes);
    // One stall, such as a slow fsync, must not undo the climb.
    this.count = Math.floor(Math.min(this.most, Math.max(this.count / 2, Math.min(byRate, bySize))));
    this.finished = this.finishedBytes = 0;
    this.sinceMs = nowMs;
  }
}
