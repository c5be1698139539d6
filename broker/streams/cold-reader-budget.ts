/**
 * Admits cold reads, so that they hold bounded memory and yield to live traffic.
 *
 * - Reads start in order of asking, while the count and bytes in flight are under their limits. One may always run.
 * - The limits are scaled by a share that halves while live latency is over its baseline and regrows when it is not.
 *   Below a full share reads are also paced. The share has a floor, so a replay slows but never stops.
 * - Beside live traffic, the share is also no more than readers have lately needed. So a replay starts gently, and one
 *   that keeps to a rate does not come in bursts.
 */
import type { Clock, Timer } from '#runtime/clock';
import { Queue } from '#runtime/queue';
import { KiB, MiB } from '#runtime/sizes';

const MAX_READS = 48;
const MAX_BYTES_IN_FLIGHT = 32 * MiB;
const LARGEST_READ_BYTES = 8 * MiB;
const SMALLEST_READ_BYTES = MiB;
const SMALLEST_SHARE = 1 / 32;
/** The pace just below a full share. */
const PACED_BYTES_PER_MS = 512 * KiB;

const SAMPLE_WINDOW_MS = 100;
/** With no live traffic for this long, there is nothing to yield to. */
const LIVE_SILENCE_MS = 1000;
const TOLERATED_RATIO = 1.5;
const TOLERATED_EXTRA_MS = 0.5;
const REGROWTH = 1.25;
/** What a window in which no reader waited leaves of the needed share. */
const DECAY = 0.7;
/** How far one window moves the baseline: readily without cold reads, and over about a minute with them. */
const QUIET_WEIGHT = 0.2;
const LOADED_WEIGHT = 0.002;

function bounded(share: number): number {
  return Math.min(1, Math.max(SMALLEST_SHARE, share));
}

export class ColdBudget {
  private reads = 0;
  private bytes = 0;
  private readonly waiting = new Queue<{ sizeBytes: number; start: () => void }>();
  private nextStartMs = 0;
  private timer: Timer | undefined;

  private liveShare = 1;
  private neededShare = 1;
  private baselineMs: number | undefined;
  private window = { startMs: -Infinity, totalMs: 0, count: 0, loaded: false, missed: false };

  constructor(private readonly clock: Clock) {}

  /** What live latency leaves to cold reads: from 1/32 to 1. */
  get allowedShare(): number {
    if (this.clock.monotonicMs() - this.window.startMs > LIVE_SILENCE_MS) this.liveShare = this.neededShare = 1;
    return this.liveShare;
  }

  private get share(): number {
    return Math.min(this.allowedShare, this.neededShare);
  }

  /** The size to which adjacent blocks may be joined. */
  get readBytes(): number {
    return Math.max(SMALLEST_READ_BYTES, LARGEST_READ_BYTES * this.share);
  }

  /** Whether a read would start at once. Reading ahead asks first, so it never queues before a waiting reader. */
  hasRoom(): boolean {
    return this.waiting.length === 0 && this.isUnderLimits() && this.pauseMs() <= 0;
  }

  async run<T>(sizeBytes: number, read: () => Promise<T>): Promise<T> {
    if (this.hasRoom()) {
      this.charge(sizeBytes);
    } else {
      await new Promise<void>((start) => {
        this.waiting.push({ sizeBytes, start });
        this.admit();
      });
    }
    try {
      return await read();
    } finally {
      this.reads--;
      this.bytes -= sizeBytes;
      this.admit();
    }
  }

  /** A reader has had to wait for the bucket. */
  noteMiss(): void {
    this.window.missed = true;
  }

  noteLiveLatency(latencyMs: number): void {
    const { window } = this;
    window.totalMs += latencyMs;
    window.count++;
    const nowMs = this.clock.monotonicMs();
    if (nowMs - window.startMs < SAMPLE_WINDOW_MS) return;

    const meanMs = window.totalMs / window.count;
    const baselineMs = this.baselineMs ?? meanMs;
    const suffering = window.loaded && meanMs > baselineMs * TOLERATED_RATIO + TOLERATED_EXTRA_MS;
    const { share, allowedShare } = this;
    const windows = Math.min(nowMs - window.startMs, LIVE_SILENCE_MS) / SAMPLE_WINDOW_MS;
    const isNeeded = window.missed || this.waiting.length > 0;
    this.liveShare = bounded(suffering ? share / 2 : allowedShare * REGROWTH ** windows);
    this.neededShare = bounded(isNeeded ? share * REGROWTH ** windows : this.neededShare * DECAY);
    this.baselineMs = baselineMs + (meanMs - baselineMs) * (window.loaded ? LOADED_WEIGHT : QUIET_WEIGHT);
    const loaded = this.reads + this.waiting.length > 0;
    this.window = { startMs: nowMs, totalMs: 0, count: 0, loaded, missed: false };
  }

  /** Starts whatever waits, so that it can see that it has been aborted. */
  stop(): void {
    this.timer?.cancel();
    while (this.waiting.length > 0) this.startNext();
  }

  private isUnderLimits(): boolean {
    const { share } = this;
    return this.reads < MAX_READS * share && this.bytes < MAX_BYTES_IN_FLIGHT * share;
  }

  private pauseMs(): number {
    return this.share < 1 ? this.nextStartMs - this.clock.monotonicMs() : 0;
  }

  private charge(sizeBytes: number): void {
    this.reads++;
    this.bytes += sizeBytes;
    this.window.loaded = true;
    const { share } = this;
    if (share < 1) this.nextStartMs = this.clock.monotonicMs() + sizeBytes / (PACED_BYTES_PER_MS * share);
  }

  private admit(): void {
    while (this.waiting.length > 0 && this.isUnderLimits()) {
      const pauseMs = this.pauseMs();
      if (pauseMs > 0) {
        this.timer ??= this.clock.after(Math.ceil(pauseMs), () => {
          this.timer = undefined;
          this.admit();
        });
        return;
      }
      this.startNext();
    }
  }

  private startNext(): void {
    const next = this.waiting.shift()!;
    this.charge(next.sizeBytes);
    next.start();
  }
}
