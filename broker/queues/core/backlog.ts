/**
 * The unfinished records below the cursor, and where each one waits.
 *
 * - `unfinished` is the union of `ready`, `parked` and the rows. A record without a row is untried and has no key.
 * - By its state a row is in exactly one place: `ready` or `suspects`, the timers, `dying`, or behind its key.
 * - A carried record has a row.
 */
import { assert } from '#runtime/assert';
import type { RowDelta } from './deltas.ts';
import { KeyLines } from './key-lines.ts';
import { Lanes } from './lanes.ts';
import { OffsetSet } from './offset-set.ts';
import { Parked, nextIn } from './parked.ts';
import { NO_ROW } from './row-index.ts';
import { Mark, NONE, Rows, State } from './rows.ts';
import { Timers } from './timers.ts';

const MAP_ENTRY_BYTES = 128;

export class Backlog {
  readonly unfinished = new OffsetSet();
  readonly ready = new Lanes();
  readonly suspects = new Lanes();
  /** Waiting to be written to the dead-letter topic. */
  readonly dying = new OffsetSet();
  readonly rows: Rows = new Rows((_from, to) => {
    const state = this.rows.state[to];
    if (state === State.delayed || state === State.leased) this.timers.moved(to);
    this.lines.moved(to);
  });
  readonly timers = new Timers(this.rows);
  readonly parked = new Parked();
  readonly carried = new Map<number, Buffer>();
  readonly errors = new Map<number, string>();
  leasedCount = 0;
  behindKeyCount = 0;
  carriedBytes = 0;
  private errorBytes = 0;
  private readonly lines = new KeyLines(this.rows);

  get sizeBytes(): number {
    const sets = this.unfinished.sizeBytes + this.ready.sizeBytes + this.suspects.sizeBytes + this.dying.sizeBytes;
    return (
      sets + this.rows.sizeBytes + this.lines.sizeBytes + this.parked.sizeBytes + this.carriedBytes + this.errorBytes
    );
  }

  admit(start: number, end: number, priority: number): void {
    this.enter(start, end);
    this.ready.add(priority, start, end);
  }

  park(start: number, end: number, dueAtMs: number): void {
    this.unfinished.add(start, end);
    this.parked.add(start, end, dueAtMs);
  }

  restorePage(start: number, dueAtMs: number, bits: Uint8Array): void {
    const page = { start, bits };
    for (let first = nextIn(page, start), end; first < Infinity; first = nextIn(page, end)) {
      for (end = first + 1; nextIn(page, end) === end;) end++;
      this.park(first, end, dueAtMs);
    }
  }

  track(offset: number, priority: number, dueAtMs: number, key: number, marks: number): void {
    const row = this.rows.add(offset, priority);
    this.enter(offset, offset + 1);
    this.rows.marks[row] = marks;
    this.rows.timeMs[row] = dueAtMs;
    if (key !== NONE && this.lines.join(row, key) === 'behind') this.place(row, State.behindKey);
    else this.schedule(row);
  }

  restore([, offset, state, priority, marks, attempts, timeMs, serial, key, nextInKey, error]: RowDelta): void {
    const { rows } = this;
    const row = rows.add(offset, priority);
    this.unfinished.add(offset);
    rows.marks[row] = marks;
    rows.attempts[row] = attempts;
    rows.timeMs[row] = timeMs;
    rows.serial[row] = serial;
    if (key !== NONE) this.lines.restore(row, key, nextInKey);
    this.noteError(offset, error);
    this.place(row, state as State);
  }

  /** Takes an unfinished record that is not parked from where it waits, and returns its row. The caller places it again. */
  lift(offset: number): number {
    const { rows } = this;
    const row = rows.find(offset);
    if (row === NO_ROW) {
      const priority = this.ready.priorityOf(offset);
      assert(priority >= 0, 'an unfinished record without a row is ready');
      this.ready.remove(priority, offset);
      return rows.add(offset, priority);
    }
    const state = rows.state[row];
    if (state === State.ready) this.lanesOf(row).remove(rows.priority[row]!, offset);
    else if (state === State.behindKey) this.behindKeyCount--;
    else if (state === State.dying) this.dying.remove(offset);
    else this.timers.remove(row);
    if (state === State.leased) this.leasedCount--;
    return row;
  }

  place(row: number, state: State): void {
    const { rows } = this;
    rows.state[row] = state;
    if (state === State.ready) this.lanesOf(row).add(rows.priority[row]!, rows.offset[row]!);
    else if (state === State.behindKey) this.behindKeyCount++;
    else if (state === State.dying) this.dying.add(rows.offset[row]!);
    else this.timers.add(row);
    if (state === State.leased) this.leasedCount++;
  }

  /** Places a row by its due time, where 0 is now. */
  schedule(row: number): void {
    this.place(row, this.rows.timeMs[row] === 0 ? State.ready : State.delayed);
  }

  /** A delayed row's time has come. It gives the row up if that says nothing more. */
  makeDue(row: number): void {
    const { rows } = this;
    const [offset, priority] = [rows.offset[row]!, rows.priority[row]!];
    this.timers.remove(row);
    const isBare = rows.attempts[row] === 0 && rows.marks[row] === 0 && rows.keyOf(row) === NONE;
    if (!isBare || this.carried.has(offset)) return this.place(row, State.ready);
    rows.remove(row);
    this.ready.add(priority, offset);
  }

  /** The priority of these records if all are ready and none has a row, else -1. */
  priorityOfUntried(start: number, end: number): number {
    const priority = this.ready.priorityOfRun(start, end);
    for (let offset = start; priority >= 0 && offset < end; offset++) if (this.rows.find(offset) !== NO_ROW) return -1;
    return priority;
  }

  /** No record is behind its key when its turn comes. The next of each key takes its place. */
  finish(start: number, end = start + 1): void {
    for (let offset = start; offset < end; offset++) {
      const row = this.lift(offset);
      const next = this.lines.leave(row);
      if (next !== NO_ROW) this.schedule(this.lift(this.rows.offset[next]!));
      this.rows.remove(row);
      if (this.carried.size > 0) this.uncarry(offset);
      if (this.errors.size > 0) this.noteError(offset, '');
    }
    this.unfinished.remove(start, end);
  }

  /**
   * Drops the records below `offset` whose payload is gone, and returns how many. A leased one may still be acked, and
   * one behind its key cannot leave its line: those are found missing when their turn comes.
   */
  dropBelow(offset: number): number {
    const { rows, unfinished } = this;
    const sizeBefore = unfinished.size;
    const tracked = rows.offset
      .subarray(0, rows.count)
      .filter((tracked) => tracked < offset)
      .sort();
    const kept: number[] = [];
    for (const candidate of tracked) {
      const state = rows.state[rows.find(candidate)];
      if (state === State.leased || state === State.behindKey || this.carried.has(candidate)) kept.push(candidate);
      else this.finish(candidate);
    }
    for (const { priority } of this.ready.filled()) this.ready.remove(priority, -1, offset);
    this.parked.removeBelow(offset);
    unfinished.remove(-1, offset);
    for (const survivor of kept) {
      unfinished.add(survivor);
      const row = rows.find(survivor);
      if (rows.state[row] === State.ready) this.place(row, State.ready);
    }
    return sizeBefore - unfinished.size;
  }

  /** An empty `batch` takes the payload away, so that the record is found missing when its turn comes. */
  carry(offset: number, batch: Buffer): void {
    if (batch.length === 0) return this.uncarry(offset);
    if (this.rows.find(offset) === NO_ROW) this.place(this.lift(offset), State.ready);
    this.uncarry(offset);
    // A copy of its own, so that it keeps no larger buffer alive.
    const copy = Buffer.allocUnsafeSlow(batch.length);
    batch.copy(copy);
    this.carried.set(offset, copy);
    this.carriedBytes += batch.length + MAP_ENTRY_BYTES;
  }

  noteError(offset: number, error: string): void {
    const weigh = (text = ''): number => (text === '' ? 0 : 2 * text.length + MAP_ENTRY_BYTES);
    this.errorBytes += weigh(error) - weigh(this.errors.get(offset));
    if (error === '') this.errors.delete(offset);
    else this.errors.set(offset, error);
  }

  private enter(start: number, end: number): void {
    const { parked } = this;
    const parkedBefore = parked.size;
    if (parkedBefore > 0) parked.remove(start, end);
    if (parkedBefore - parked.size < end - start) this.unfinished.add(start, end);
  }

  private uncarry(offset: number): void {
    const batch = this.carried.get(offset);
    if (batch) this.carriedBytes -= batch.length + MAP_ENTRY_BYTES;
    this.carried.delete(offset);
  }

  private lanesOf(row: number): Lanes {
    return this.rows.marks[row]! & Mark.suspect ? this.suspects : this.ready;
  }
}
