import type { Clock, Timer } from '#runtime/clock';
import { retriable, type WeirError } from '#runtime/errors';
import { deferred, type Deferred } from '#runtime/waiting';
import type { WriteClass } from './types.ts';
import type { WalWriter } from './wal-writer.ts';

/** The share of the WAL that records may fill. */
const RECORDS_SHARE = 7 / 8;

interface Asker extends Deferred<void> {
  timer: Timer;
}

/** Holds writers back while the WAL is full or its disk is behind, and lets them in again in order. */
export class Room {
  private readonly askers: Record<WriteClass, Set<Asker>> = { reserved: new Set(), records: new Set() };
  private readonly limitBytes: Record<WriteClass, number>;
  private granting = false;
  private closure: WeirError | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly writer: WalWriter,
    walBytes: number,
  ) {
    this.limitBytes = { reserved: walBytes, records: walBytes * RECORDS_SHARE };
  }

  get usedBytes(): number {
    return this.writer.log.endPosition - this.writer.committedPosition;
  }

  get isFull(): boolean {
    return this.usedBytes >= this.limitBytes.records;
  }

  get waiting(): number {
    return this.askers.reserved.size + this.askers.records.size;
  }

  ask(writeClass: WriteClass, timeoutMs: number): Promise<void> | undefined {
    const askers = this.askers[writeClass];
    if (this.closure) return Promise.reject(this.closure);
    if (askers.size === 0 && this.hasRoom(writeClass)) return undefined;
    const timer = this.clock.after(timeoutMs, () => {
      askers.delete(asker);
      asker.reject(retriable('REQUEST_TIMED_OUT', this.cause()));
    });
    const asker = { ...deferred(), timer };
    askers.add(asker);
    return asker.promise;
  }

  /** Call whenever room may have appeared. */
  grant(): void {
    if (this.granting || this.waiting === 0) return;
    const writeClass = (['reserved', 'records'] as const).find((c) => this.askers[c].size > 0 && this.hasRoom(c));
    if (!writeClass) return;
    const askers = this.askers[writeClass];
    const asker = askers.values().next().value!;
    askers.delete(asker);
    asker.timer.cancel();
    asker.resolve();
    // The asker appends when it wakes. Look at the room again only after that.
    this.granting = true;
    queueMicrotask(() =>
      queueMicrotask(() => {
        this.granting = false;
        this.grant();
      }),
    );
  }

  close(reason: WeirError): void {
    this.closure = reason;
    for (const askers of Object.values(this.askers)) {
      for (const asker of askers) {
        asker.timer.cancel();
        asker.reject(reason);
      }
      askers.clear();
    }
  }

  private hasRoom(writeClass: WriteClass): boolean {
    return this.usedBytes < this.limitBytes[writeClass] && !this.writer.log.congested;
  }

  private cause(): string {
    if (this.writer.log.congested) return "nothing was written: the WAL's disk is full or too slow";
    return 'nothing was written: the WAL is full, because the bucket is unreachable or slower than the writers';
  }
}
