/**
 * Simulated time. Events run one at a time, by due time and then in the order made, and every microtask that one causes
 * runs before the next. So a run depends on nothing but its seed, as long as the code under test does no real I/O.
 */
import type { Timer } from '#runtime/clock';

/** The real event loop gets a turn this often, so that a test runner's time-out still works. */
const EVENTS_PER_TURN = 4096;
/** With nothing left to run, real work (a lazy import) gets this long to show up before the run counts as stuck. */
const REAL_PATIENCE_MS = 2000;
const REAL_POLL_MS = 2;

class Event implements Timer {
  constructor(
    readonly dueMs: number,
    readonly order: number,
    public action: (() => void) | undefined,
  ) {}

  cancel(): void {
    this.action = undefined;
  }

  precedes(other: Event): boolean {
    return this.dueMs < other.dueMs || (this.dueMs === other.dueMs && this.order < other.order);
  }
}

export class Scheduler {
  nowMs = 0;
  eventCount = 0;
  /** A hash of when each event ran and which it was. Two runs that differ at all soon differ here. */
  fingerprint = 0;
  private readonly heap: Event[] = [];
  private made = 0;
  private abort: ((error: unknown) => void) | undefined;

  after(delayMs: number, action: () => void): Timer {
    const event = new Event(this.nowMs + (delayMs > 0 ? delayMs : 0), this.made++, action);
    const { heap } = this;
    let at = heap.length;
    for (; at > 0 && event.precedes(heap[(at - 1) >> 1]); at = (at - 1) >> 1) heap[at] = heap[(at - 1) >> 1];
    heap[at] = event;
    return event;
  }

  /** Ends the run with `error`. */
  fail(error: unknown): void {
    this.abort?.(error);
  }

  /** Runs events until `main` settles. Those left over wait for the next run. */
  run<T>(main: () => Promise<T>, limitMs: number): Promise<T> {
    if (this.abort) throw new Error('this world is running already');
    const deadlineMs = this.nowMs + limitMs;
    return new Promise<T>((resolve, reject) => {
      let ended = false;
      let idleMs = 0;
      const end = (settle: () => void): void => {
        if (ended) return;
        ended = true;
        this.abort = undefined;
        process.off('unhandledRejection', abort);
        settle();
      };
      const abort = (error: unknown): void => end(() => reject(error));
      // A tick that is queued from a microtask runs only once no microtask is left.
      const afterMicrotasks = (): void => process.nextTick(step);
      const step = (): void => {
        if (ended) return;
        const event = this.takeNext();
        if (!event) {
          idleMs += REAL_POLL_MS;
          if (idleMs <= REAL_PATIENCE_MS) setTimeout(step, REAL_POLL_MS);
          else abort(new Error(`stuck at ${this.nowMs.toFixed(1)} ms: the test waits, and nothing is left to happen`));
          return;
        }
        idleMs = 0;
        if (event.dueMs > deadlineMs) return abort(new Error(`not finished after ${limitMs} ms of simulated time`));
        this.perform(event);
        if (this.eventCount % EVENTS_PER_TURN === 0) setImmediate(step);
        else void settled.then(afterMicrotasks);
      };
      const settled = Promise.resolve();
      this.abort = abort;
      process.on('unhandledRejection', abort);
      settled.then(main).then((value) => end(() => resolve(value)), abort);
      void settled.then(afterMicrotasks);
    });
  }

  private perform(event: Event): void {
    this.nowMs = event.dueMs;
    this.eventCount++;
    this.fingerprint = (Math.imul(this.fingerprint, 0x01000193) ^ event.order ^ (event.dueMs * 1024)) >>> 0;
    try {
      event.action?.();
    } catch (error) {
      this.fail(error);
    }
  }

  private takeNext(): Event | undefined {
    const { heap } = this;
    while (heap.length > 0) {
      const first = heap[0];
      const last = heap.pop()!;
      if (heap.length > 0) {
        let at = 0;
        for (let child = 1; child < heap.length; at = child, child = 2 * at + 1) {
          if (child + 1 < heap.length && heap[child + 1].precedes(heap[child])) child++;
          if (!heap[child].precedes(last)) break;
          heap[at] = heap[child];
        }
        heap[at] = last;
      }
      if (first.action) return first;
    }
    return undefined;
  }
}
