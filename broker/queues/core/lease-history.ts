/**
 * Numbers the leases, and remembers how they ended, so that a repeated settlement can be told from a late one.
 * Acks are the rule and cost nothing: a lease that has ended and is in neither set was acked.
 */
import { OffsetSet } from './offset-set.ts';

const MAX_RUNS = 16_384;

/** `returned` is by its worker: a nack, a release or a reject. */
export type LeaseEnd = 'acked' | 'returned' | 'lapsed' | 'unknown';

export class LeaseHistory {
  nextSerial = 0;
  /** How the leases below this ended is forgotten. */
  floor = 0;
  readonly returned = new OffsetSet();
  readonly lapsed = new OffsetSet();

  get sizeBytes(): number {
    return this.returned.sizeBytes + this.lapsed.sizeBytes;
  }

  /** Of a lease that is not open. */
  endOf(serial: number): LeaseEnd {
    if (serial < this.floor || serial >= this.nextSerial) return 'unknown';
    if (this.lapsed.has(serial)) return 'lapsed';
    return this.returned.has(serial) ? 'returned' : 'acked';
  }

  note(end: 'returned' | 'lapsed', serial: number): void {
    if (serial < this.floor) return;
    this[end].add(serial);
    if (this.returned.runCount + this.lapsed.runCount <= MAX_RUNS) return;
    this.forgetBelow(Math.floor((this.floor + this.nextSerial) / 2));
  }

  forgetBelow(serial: number): void {
    this.floor = serial;
    this.returned.remove(-1, serial);
    this.lapsed.remove(-1, serial);
  }
}
