import type { Clock, Timer } from '#runtime/clock';
import type { Scheduler } from './scheduler.ts';

/** An arbitrary date for simulated time to start from. */
const START_EPOCH_MS = Date.UTC(2030, 0, 1);
/** A turn of the event loop takes a little time, so that a loop of `defer` calls cannot freeze the clock. */
const TURN_MS = 0.005;

export type Ending = 'crash' | 'power-cut';

/**
 * Whether a process runs, and its clock. Everything that enters a process passes `deliver`: a paused process gets it on
 * resuming, and a dead one never.
 */
export class Life implements Clock {
  state: 'running' | 'paused' | 'dead' = 'running';
  /** Added to the wall clock. */
  skewMs = 0;
  private held: (() => void)[] = [];
  private readonly cleanups = new Set<(ending: Ending) => void>();

  constructor(
    readonly scheduler: Scheduler,
    /** The machine's name. */
    readonly host: string,
  ) {}

  get dead(): boolean {
    return this.state === 'dead';
  }

  nowMs(): number {
    return START_EPOCH_MS + Math.floor(this.scheduler.nowMs + this.skewMs);
  }

  monotonicMs(): number {
    return this.scheduler.nowMs;
  }

  after(delayMs: number, action: () => void): Timer {
    let cancelled = false;
    const event = this.scheduler.after(Math.max(delayMs, TURN_MS), () => this.deliver(() => cancelled || action()));
    return {
      cancel() {
        cancelled = true;
        event.cancel();
      },
    };
  }

  defer(action: () => void): void {
    this.scheduler.after(TURN_MS, () => this.deliver(action));
  }

  deliver(action: () => void): void {
    if (this.state === 'running') action();
    else if (this.state === 'paused') this.held.push(action);
  }

  pause(): void {
    if (this.state === 'running') this.state = 'paused';
  }

  resume(): void {
    if (this.state !== 'paused') return;
    this.state = 'running';
    for (const action of this.held) this.scheduler.after(0, () => this.deliver(action));
    this.held = [];
  }

  /** Registers what the operating system does when the process ends. Returns the way to take it back. */
  atEnd(cleanup: (ending: Ending) => void): () => void {
    this.cleanups.add(cleanup);
    return () => void this.cleanups.delete(cleanup);
  }

  end(ending: Ending): void {
    if (this.dead) return;
    this.state = 'dead';
    this.held = [];
    for (const cleanup of [...this.cleanups]) cleanup(ending);
    this.cleanups.clear();
  }
}
