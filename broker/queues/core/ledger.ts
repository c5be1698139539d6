/**
 * All that is stored of one subscription in one partition. It changes only by `apply`, live and in a replay alike, and
 * applying decides nothing. The one exception is that a delayed record becomes ready unrecorded, since a replay can
 * tell that from the time.
 */
import { corrupt } from '#runtime/errors';
import { Backlog } from './backlog.ts';
import { Dedup } from './dedup.ts';
import { COUNTERS, Counter, type Delta, Op } from './deltas.ts';
import { LeaseHistory } from './lease-history.ts';
import { OffsetSet } from './offset-set.ts';
import { Mark, NONE, State } from './rows.ts';

export class Ledger {
  /** -1 until the first restart. */
  generation = -1;
  /** Records from here on have not been looked at. */
  cursor = 0;
  backlog = new Backlog();
  dedup = new Dedup();
  readonly leases = new LeaseHistory();
  readonly counts: number[] = COUNTERS.map(() => 0);
  /** The dead letters that have not been redriven, by the shard that holds them. */
  readonly letters = new Map<number, OffsetSet>();

  get sizeBytes(): number {
    let sizeBytes = this.backlog.sizeBytes + this.dedup.sizeBytes + this.leases.sizeBytes;
    for (const offsets of this.letters.values()) sizeBytes += offsets.sizeBytes;
    return sizeBytes;
  }

  apply(delta: Delta): void {
    const { backlog } = this;
    switch (delta[0]) {
      case Op.restart:
        [, this.generation, this.cursor] = delta;
        this.backlog = new Backlog();
        this.dedup = new Dedup();
        return this.leases.forgetBelow(this.leases.nextSerial);
      case Op.cursor:
        return this.pass(delta[1]);
      case Op.count:
        return this.count(delta[1], delta[2]);
      case Op.admit:
        backlog.admit(delta[1], delta[2], delta[3]);
        return this.pass(delta[2]);
      case Op.track:
        backlog.track(delta[1], delta[2], delta[3], delta[4], delta[5]);
        return this.pass(delta[1] + 1);
      case Op.park:
        backlog.park(delta[1], delta[2], delta[3]);
        return this.pass(delta[2]);
      case Op.postpone:
        return backlog.parked.postpone(delta[1], delta[2]);
      case Op.page:
        return backlog.restorePage(delta[1], delta[2], delta[3]);
      case Op.lease:
        this.lease(delta[1], delta[2], delta[3]);
        return this.count(Counter.delivered, delta[2] - delta[1]);
      case Op.renew:
        return this.hold(backlog.lift(delta[1]), delta[2]);
      case Op.finish:
        backlog.finish(delta[1], delta[2]);
        return this.count(delta[3], delta[2] - delta[1]);
      case Op.release:
        return this.release(delta[1]);
      case Op.retry:
        return this.retry(delta[1], delta[2], delta[3]);
      case Op.condemn:
        backlog.noteError(delta[1], delta[3]);
        return backlog.place(this.fail(delta[1], delta[2]), State.dying);
      case Op.dropBelow:
        this.count(Counter.lost, backlog.dropBelow(delta[1]) + Math.max(0, delta[1] - this.cursor));
        return this.pass(delta[1]);
      case Op.remember:
        return this.dedup.remember(delta[1], delta[2]);
      case Op.forget:
        return this.dedup.forget(delta[1]);
      case Op.carry:
        return backlog.carry(delta[1], delta[2]);
      case Op.addLetters:
        if (!this.letters.has(delta[3])) this.letters.set(delta[3], new OffsetSet());
        return this.letters.get(delta[3])?.add(delta[1], delta[2]);
      case Op.removeLetters:
        this.letters.get(delta[3])?.remove(delta[1], delta[2]);
        if (this.letters.get(delta[3])?.size === 0) this.letters.delete(delta[3]);
        return;
      case Op.serials:
        this.leases.nextSerial = delta[1];
        return this.leases.forgetBelow(delta[2]);
      case Op.ended:
        return this.leases[delta[3]].add(delta[1], delta[2]);
      case Op.row:
        return backlog.restore(delta);
      default:
        throw corrupt(`a subscription's journal has a change of kind ${String(delta[0])}, unknown to this release`);
    }
  }

  /** Deltas that rebuild this ledger from nothing. Use them up before it changes. */
  *checkpoint(): Iterable<Delta> {
    const { backlog, leases } = this;
    yield [Op.restart, this.generation, this.cursor];
    yield [Op.serials, leases.nextSerial, leases.floor];
    for (const [counter, amount] of this.counts.entries()) yield [Op.count, counter, amount];
    for (const how of ['returned', 'lapsed'] as const) {
      for (const [start, end] of leases[how].runs()) yield [Op.ended, start, end, how];
    }
    for (const [shardId, offsets] of this.letters) {
      for (const [start, end] of offsets.runs()) yield [Op.addLetters, start, end, shardId];
    }
    for (const [digest, atMs] of this.dedup.entries()) yield [Op.remember, digest, atMs];
    for (const { priority, offsets } of backlog.ready.filled()) {
      for (const [start, end] of offsets.runs()) yield [Op.admit, start, end, priority];
    }
    for (const { start, dueAtMs, bits } of backlog.parked.pages.values()) yield [Op.page, start, dueAtMs, bits];
    const { count, offset, state, priority, marks, attempts, timeMs, serial, key, nextInKey } = backlog.rows;
    for (let row = 0; row < count; row++) {
      const error = backlog.errors.get(offset[row]!) ?? '';
      // prettier-ignore
      yield [Op.row, offset[row]!, state[row]!, priority[row]!, marks[row]!, attempts[row]!, timeMs[row]!, serial[row]!,
        key[row] ?? NONE, nextInKey[row] ?? NONE, error];
    }
    for (const [carried, batch] of backlog.carried) yield [Op.carry, carried, batch];
  }

  private pass(offset: number): void {
    if (offset > this.cursor) this.cursor = offset;
  }

  private count(counter: number, amount: number): void {
    this.counts[counter]! += amount;
  }

  private lease(start: number, end: number, untilMs: number): void {
    const { backlog } = this;
    const { rows } = backlog;
    const priority = end - start > 1 ? backlog.priorityOfUntried(start, end) : -1;
    if (priority >= 0) backlog.ready.remove(priority, start, end);
    for (let offset = start; offset < end; offset++) {
      const row = priority >= 0 ? rows.add(offset, priority) : backlog.lift(offset);
      rows.attempts[row]!++;
      rows.serial[row] = this.leases.nextSerial++;
      this.hold(row, untilMs);
    }
  }

  private hold(row: number, untilMs: number): void {
    this.backlog.rows.timeMs[row] = untilMs;
    this.backlog.place(row, State.leased);
  }

  private release(offset: number): void {
    const row = this.backlog.lift(offset);
    const { rows } = this.backlog;
    this.leases.note('returned', rows.serial[row]!);
    rows.attempts[row]!--;
    this.backlog.place(row, State.ready);
  }

  private retry(offset: number, dueAtMs: number, marks: number): void {
    const row = this.fail(offset, marks);
    this.backlog.rows.timeMs[row] = dueAtMs;
    this.backlog.schedule(row);
    this.count(Counter.retried, 1);
  }

  /** Lifts a record, ends its lease if it has one, and gives it new marks. */
  private fail(offset: number, marks: number): number {
    const { backlog } = this;
    const leasedBefore = backlog.leasedCount;
    const row = backlog.lift(offset);
    if (backlog.leasedCount < leasedBefore) {
      this.leases.note(marks & Mark.lapsed ? 'lapsed' : 'returned', backlog.rows.serial[row]!);
    }
    backlog.rows.marks[row] = marks;
    return row;
  }
}
