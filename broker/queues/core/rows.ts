/**
 * What is known of each unfinished record that is more than merely ready, in columns of typed arrays.
 *
 * Rows are dense: removing one moves the last into its place. So a row number is good only until the next `remove`,
 * and a column only until the next `add` or `remove`.
 */
import { NO_ROW, RowIndex } from './row-index.ts';

/** These numbers are stored. */
export const State = { ready: 0, delayed: 1, leased: 2, behindKey: 3, dying: 4 } as const;
export type State = (typeof State)[keyof typeof State];

/** The bits of `marks`. They are stored. */
export const Mark = {
  /** The last lease on it ran out. */
  lapsed: 1,
  /** It may be what kills workers, so it is delivered apart from others. */
  suspect: 2,
  /** An operator asked for it again, so it does not expire. */
  redriven: 4,
  /** Why it is dying, if not for its attempts. */
  rejected: 8,
  expired: 16,
} as const;

/** In `key` and `nextInKey`. */
export const NONE = -1;

const MIN_CAPACITY = 8;
const NEVER_SHRINK_BELOW = 1024;

type Column = Float64Array | Int32Array | Uint8Array;

function resized<T extends Column>(column: T, capacity: number): T {
  const next = new (column.constructor as new (length: number) => T)(capacity);
  next.set(column.subarray(0, capacity));
  return next;
}

export class Rows {
  count = 0;
  offset = new Float64Array(0);
  /** When it is due, or when its lease ends. */
  timeMs = new Float64Array(0);
  /** The number of its open lease. */
  serial = new Float64Array(0);
  attempts = new Int32Array(0);
  state = new Uint8Array(0);
  priority = new Uint8Array(0);
  marks = new Uint8Array(0);
  /** For `Timers`: the heap of row numbers, and each row's place in it. */
  heap = new Int32Array(0);
  heapPlace = new Int32Array(0);
  /** For `KeyLines`: a key's hash, and the offset that follows in its line. Empty until a record has a key. */
  key = new Float64Array(0);
  nextInKey = new Float64Array(0);

  private readonly index = new RowIndex((row) => this.offset[row]!);

  /** `onMove` runs while both rows hold the same values. */
  constructor(private readonly onMove: (from: number, to: number) => void) {}

  get sizeBytes(): number {
    return this.offset.length * 39 + this.key.length * 16 + this.index.sizeBytes;
  }

  find(offset: number): number {
    return this.count === 0 ? NO_ROW : this.index.get(offset);
  }

  add(offset: number, priority: number): number {
    const row = this.count++;
    if (row === this.offset.length) this.resize(Math.max(MIN_CAPACITY, row < 65_536 ? row * 2 : row + (row >> 3)));
    this.offset[row] = offset;
    this.priority[row] = priority;
    this.timeMs[row] = this.serial[row] = this.attempts[row] = this.marks[row] = 0;
    if (this.key.length > 0) this.key[row] = this.nextInKey[row] = NONE;
    this.index.set(offset, row);
    return row;
  }

  keyOf(row: number): number {
    return this.key.length > 0 ? this.key[row]! : NONE;
  }

  setKey(row: number, key: number, nextInKey: number): void {
    if (this.key.length === 0) {
      this.key = new Float64Array(this.offset.length).fill(NONE);
      this.nextInKey = new Float64Array(this.offset.length).fill(NONE);
    }
    this.key[row] = key;
    this.nextInKey[row] = nextInKey;
  }

  remove(row: number): void {
    this.index.delete(this.offset[row]!);
    const last = --this.count;
    if (row !== last) this.move(last, row);
    const capacity = this.offset.length;
    if (capacity > NEVER_SHRINK_BELOW && last * 4 < capacity) this.resize(capacity >> 1);
  }

  private move(from: number, to: number): void {
    this.offset[to] = this.offset[from]!;
    this.timeMs[to] = this.timeMs[from]!;
    this.serial[to] = this.serial[from]!;
    this.attempts[to] = this.attempts[from]!;
    this.state[to] = this.state[from]!;
    this.priority[to] = this.priority[from]!;
    this.marks[to] = this.marks[from]!;
    this.heapPlace[to] = this.heapPlace[from]!;
    if (this.key.length > 0) this.setKey(to, this.key[from]!, this.nextInKey[from]!);
    this.index.set(this.offset[to], to);
    this.onMove(from, to);
  }

  private resize(capacity: number): void {
    this.offset = resized(this.offset, capacity);
    this.timeMs = resized(this.timeMs, capacity);
    this.serial = resized(this.serial, capacity);
    this.attempts = resized(this.attempts, capacity);
    this.state = resized(this.state, capacity);
    this.priority = resized(this.priority, capacity);
    this.marks = resized(this.marks, capacity);
    this.heap = resized(this.heap, capacity);
    this.heapPlace = resized(this.heapPlace, capacity);
    if (this.key.length === 0) return;
    this.key = resized(this.key, capacity);
    this.nextInKey = resized(this.nextInKey, capacity);
  }
}
