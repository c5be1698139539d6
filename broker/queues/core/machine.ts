/**
 * The decisions of one subscription in one partition. It does no I/O: the time and the records come in, the ledger
 * changes, and the matching deltas pile up until `drain`. Nothing that they imply may be shown before they are safe.
 */
import type { SubscriptionSettings } from '#metadata/rows';
import type { StoredRecord } from '#protocol/records';
import type { Random } from '#runtime/random';
import type { DeadLetter, Settlement } from '../types.ts';
import { Counter, type Delta, Op, extend } from './deltas.ts';
import type { LeaseEnd } from './lease-history.ts';
import type { Ledger } from './ledger.ts';
import { pageStartOf } from './parked.ts';
import { NO_ROW } from './row-index.ts';
import { Mark, NONE, State } from './rows.ts';
import { dedupDigestOf, deliverAtMsOf, expiresAtMsOf, lineOf, passesFilters, priorityOf } from './traits.ts';

/** A settlement, with its lease taken apart. */
export interface Verdict {
  action: Settlement['action'];
  offset: number;
  serial: number;
  /** A nack's delay, or the length of a renewal. */
  durationMs?: number;
  error?: string;
}

export interface Lease {
  serial: number;
  attempt: number;
  priority: number;
}

/** What the log says of a parked record. */
export interface Recalled {
  offset: number;
  priority: number;
  dueAtMs: number;
}

export type Death = Pick<DeadLetter, 'attempts' | 'reason' | 'lastError'>;

const LAPSE_ERROR = 'The lease ended before the worker settled it';
/** The first scheduled records of a page get rows, since for so few a page would cost more. */
const ROWS_BEFORE_PARKING = 16;

export class QueueMachine {
  private deltas: Delta[] = [];
  /** The page that the scan is in, and how many records it could have parked there. */
  private readonly scanned = { pageStart: -1, count: 0 };

  constructor(
    readonly ledger: Ledger,
    public settings: SubscriptionSettings,
    private readonly random: Pick<Random, 'fraction'>,
  ) {}

  get undrained(): number {
    return this.deltas.length;
  }

  /** Whether records that have no queue header can be admitted without a look at each. */
  get admitsUnseen(): boolean {
    return this.settings.mode !== 'key_shared' && this.settings.filters.length === 0;
  }

  /** Whether `leaseUnseen` is worth a try. */
  get leasesUnseen(): boolean {
    const { ready, suspects } = this.ledger.backlog;
    return this.settings.ttlMs === 0 && suspects.size === 0 && ready.topPriority === 0;
  }

  drain(): Delta[] {
    const { deltas } = this;
    this.deltas = [];
    return deltas;
  }

  /** Applies a change that needs no decision. */
  emit(delta: Delta): void {
    this.ledger.apply(delta);
    const last = this.deltas[this.deltas.length - 1];
    if (!last || !extend(last, delta)) this.deltas.push(delta);
  }

  /** Looks at a record at or above the cursor. Call `endScan` in the same turn. */
  scan(record: StoredRecord, nowMs: number, parkAfterMs = Infinity): void {
    if (!passesFilters(record, this.settings)) return;
    if (this.isDuplicate(record, nowMs)) return this.emit([Op.count, Counter.duplicates, 1]);
    const { offset } = record;
    const deliverAtMs = deliverAtMsOf(record);
    const dueAtMs = deliverAtMs > nowMs ? deliverAtMs : 0;
    const line = lineOf(record, this.settings);
    if (line !== NONE) this.emit([Op.track, offset, priorityOf(record), dueAtMs, line, 0]);
    else if (dueAtMs <= parkAfterMs || !this.park(offset, dueAtMs)) this.schedule(offset, priorityOf(record), dueAtMs);
  }

  /** Given all the records of a page, in order, takes back those that are due and the `rows` that come next. */
  recall(page: readonly Recalled[], rows: number, nowMs: number): void {
    const { parked } = this.ledger.backlog;
    const records = page.filter(({ offset }) => parked.has(offset));
    const times = Float64Array.from(records.filter(({ dueAtMs }) => dueAtMs > nowMs).map(({ dueAtMs }) => dueAtMs));
    const restAtMs = times.sort()[rows] ?? Infinity;
    let ties = rows - times.indexOf(restAtMs);
    for (const { offset, priority, dueAtMs } of records) {
      if (dueAtMs > restAtMs || (dueAtMs === restAtMs && ties-- <= 0)) continue;
      this.schedule(offset, priority, dueAtMs > nowMs ? dueAtMs : 0);
    }
    if (restAtMs < Infinity) this.emit([Op.postpone, pageStartOf(records[0]!.offset), restAtMs]);
  }

  /** Keeps the payload of an unfinished record. */
  carry(record: StoredRecord, batch: Buffer): void {
    const { offset } = record;
    if (this.ledger.backlog.parked.has(offset)) this.schedule(offset, priorityOf(record), deliverAtMsOf(record));
    this.emit([Op.carry, offset, batch]);
  }

  endScan(cursor: number): void {
    if (cursor > this.ledger.cursor) this.emit([Op.cursor, cursor]);
    this.forgetDedupIds(this.ledger.dedup.latestMs);
  }

  forgetDedupIds(asOfMs: number): void {
    const beforeMs = asOfMs - this.settings.dedupWindowMs;
    if (this.ledger.dedup.oldestMs < beforeMs) this.emit([Op.forget, beforeMs]);
  }

  /** Makes ready what is due and ends the leases that have run out, at most `limit` in all. */
  advance(nowMs: number, limit = Infinity): void {
    const { backlog } = this.ledger;
    const { rows, timers } = backlog;
    for (let done = 0; done < limit && timers.firstTimeMs <= nowMs; done++) {
      const row = timers.first;
      if (rows.state[row] === State.leased) this.lapse(row);
      else backlog.makeDue(row);
    }
  }

  /** A record that must be delivered alone, if it is the turn of one. */
  nextSuspect(): number | undefined {
    const { ready, suspects } = this.ledger.backlog;
    if (suspects.size === 0) return undefined;
    if (this.settings.priorities === 'strict' && suspects.topPriority < ready.topPriority) return undefined;
    return suspects.peek(1, 'strict')[0];
  }

  nextReady(limit: number): number[] {
    return this.ledger.backlog.ready.peek(limit, this.settings.priorities);
  }

  /**
   * Whether a record that was ready may be leased now. If it is gone from the log, or has expired, that is the end of it.
   */
  vet(offset: number, record: StoredRecord | undefined, nowMs: number): record is StoredRecord {
    const { rows, ready } = this.ledger.backlog;
    const row = rows.find(offset);
    if (row === NO_ROW ? ready.priorityOf(offset) < 0 : rows.state[row] !== State.ready) return false;
    if (!record) {
      this.lose(offset);
      return false;
    }
    if (expiresAtMsOf(record, this.settings) > nowMs) return true;
    if (row !== NO_ROW && rows.marks[row]! & Mark.redriven) return true;
    if (this.settings.onExpiry === 'drop') this.emit([Op.finish, offset, offset + 1, Counter.expired]);
    else {
      this.emit([Op.count, Counter.expired, 1]);
      this.condemn(offset, Mark.expired, '');
    }
    return false;
  }

  /** The records have passed `vet` in this turn. Call `noteDelivery` for each. */
  leaseRun(start: number, end: number, untilMs: number): void {
    this.emit([Op.lease, start, end, untilMs]);
  }

  /** Counts a record that was just leased against its priority's share. */
  noteDelivery(offset: number): Lease {
    const { rows, ready } = this.ledger.backlog;
    const row = rows.find(offset);
    const priority = rows.priority[row]!;
    ready.charge(priority, this.settings.priorities);
    return { serial: rows.serial[row]!, attempt: rows.attempts[row]!, priority };
  }

  /**
   * Leases records that have no queue header without a look at each, if they are untried, next in line and cannot have
   * expired. Gives the serial of the first; the others follow it.
   */
  leaseUnseen(start: number, end: number, untilMs: number): number | undefined {
    const { backlog, leases } = this.ledger;
    if (!this.leasesUnseen || backlog.priorityOfUntried(start, end) !== 0) return undefined;
    const serial = leases.nextSerial;
    this.leaseRun(start, end, untilMs);
    backlog.ready.charge(0, this.settings.priorities, end - start);
    return serial;
  }

  /** Acks records that are all leased. */
  ackRun(start: number, end: number): void {
    this.emit([Op.finish, start, end, Counter.acked]);
  }

  /** Applies as many verdicts from `index` on as ack open leases of adjacent records, and says how many. */
  ackFrom(verdicts: readonly Verdict[], index: number): number {
    const start = verdicts[index]!.offset;
    let count = 0;
    for (let next; (next = verdicts[index + count]); count++) {
      if (next.action !== 'ack' || next.offset !== start + count || !this.isLeased(next.offset, next.serial)) break;
    }
    if (count > 0) this.ackRun(start, start + count);
    return count;
  }

  /** The serial of a record's open lease, or -1. */
  serialOf(offset: number): number {
    const { rows } = this.ledger.backlog;
    const row = rows.find(offset);
    return row !== NO_ROW && rows.state[row] === State.leased ? rows.serial[row]! : -1;
  }

  isLeased(offset: number, serial: number): boolean {
    return this.leasedRow(offset, serial) !== NO_ROW;
  }

  /** Undefined if the verdict holds, now or from before. Otherwise how the lease had ended. */
  settle({ action, offset, serial, durationMs, error = '' }: Verdict, nowMs: number): LeaseEnd | undefined {
    const row = this.leasedRow(offset, serial);
    if (row === NO_ROW) return this.judgeRepeat(action, offset, serial);
    if (action === 'ack') this.emit([Op.finish, offset, offset + 1, Counter.acked]);
    else if (action === 'release') this.emit([Op.release, offset]);
    else if (action === 'renew') this.emit([Op.renew, offset, nowMs + (durationMs ?? this.settings.leaseMs)]);
    else if (action === 'reject') this.condemn(offset, Mark.rejected, error);
    else if (this.attemptsLeft(row) <= 0) this.condemn(offset, 0, error);
    else {
      const { attempts, marks } = this.ledger.backlog.rows;
      const delayMs = durationMs ?? this.backoffMs(attempts[row]!);
      this.emit([Op.retry, offset, delayMs > 0 ? nowMs + delayMs : 0, marks[row]! & Mark.redriven]);
    }
    return undefined;
  }

  /** Undefined unless the record waits to be written to the dead-letter topic. */
  deathOf(offset: number): Death | undefined {
    const { rows, dying, errors } = this.ledger.backlog;
    if (!dying.has(offset)) return undefined;
    const row = rows.find(offset);
    const marks = rows.marks[row]!;
    return {
      attempts: rows.attempts[row]!,
      reason: marks & Mark.rejected ? 'rejected' : marks & Mark.expired ? 'expired' : 'max-attempts',
      lastError: marks & Mark.lapsed ? LAPSE_ERROR : (errors.get(offset) ?? ''),
    };
  }

  /** Finishes dying records, whose letters are safe from `place` on in that order, or are not wanted. */
  buried(offsets: readonly number[], place?: { shardId: number; offset: number }): void {
    const { dying } = this.ledger.backlog;
    for (const offset of offsets)
      if (dying.has(offset)) this.emit([Op.finish, offset, offset + 1, Counter.deadLettered]);
    if (place) this.emit([Op.addLetters, place.offset, place.offset + offsets.length, place.shardId]);
  }

  /** An unfinished record that is not behind its key was not found in the log. */
  lose(offset: number): void {
    if (!this.ledger.backlog.carried.has(offset)) this.emit([Op.finish, offset, offset + 1, Counter.lost]);
  }

  /** Brings a dead record back, at the end of its key's line, unless a seek has done so. `batch` is its payload. */
  revive(record: StoredRecord, batch: Buffer | undefined): void {
    const { offset } = record;
    if (offset >= this.ledger.cursor || this.ledger.backlog.unfinished.has(offset)) return;
    this.emit([Op.track, offset, priorityOf(record), 0, lineOf(record, this.settings), Mark.redriven]);
    if (batch) this.emit([Op.carry, offset, batch]);
  }

  /** `dueAtMs` is 0 for now. */
  private schedule(offset: number, priority: number, dueAtMs: number): void {
    this.emit(
      dueAtMs === 0 ? [Op.admit, offset, offset + 1, priority] : [Op.track, offset, priority, dueAtMs, NONE, 0],
    );
  }

  private park(offset: number, dueAtMs: number): boolean {
    const { scanned } = this;
    const pageStart = pageStartOf(offset);
    const page = this.ledger.backlog.parked.pages.get(pageStart);
    if (scanned.pageStart !== pageStart) Object.assign(scanned, { pageStart, count: 0 });
    if (!page && ++scanned.count <= ROWS_BEFORE_PARKING) return false;
    // With the page's time, neighbours share one delta.
    this.emit([Op.park, offset, offset + 1, Math.min(dueAtMs, page?.dueAtMs ?? Infinity)]);
    return true;
  }

  private leasedRow(offset: number, serial: number): number {
    const { rows } = this.ledger.backlog;
    const row = rows.find(offset);
    return row !== NO_ROW && rows.state[row] === State.leased && rows.serial[row] === serial ? row : NO_ROW;
  }

  private judgeRepeat(action: Verdict['action'], offset: number, serial: number): LeaseEnd | undefined {
    const { leases, backlog, cursor } = this.ledger;
    const end = leases.endOf(serial);
    if (end === 'acked' && (offset >= cursor || backlog.unfinished.has(offset))) return 'unknown';
    if (action === 'renew') return end;
    return end === (action === 'ack' ? 'acked' : 'returned') ? undefined : end;
  }

  /** Time in the window is the records' own, so that a backlog is judged as it would have been live. */
  private isDuplicate(record: StoredRecord, nowMs: number): boolean {
    const { dedupWindowMs } = this.settings;
    const digest = dedupWindowMs > 0 ? dedupDigestOf(record) : undefined;
    if (digest === undefined) return false;
    const { dedup } = this.ledger;
    const atMs = Math.max(dedup.latestMs, record.timestamp < 0 ? nowMs : Math.min(record.timestamp, nowMs));
    if (dedup.seenSince(digest, atMs - dedupWindowMs)) return true;
    this.emit([Op.remember, digest, atMs]);
    return false;
  }

  /**
   * A worker that dies takes a whole batch with it, so one lapse proves nothing. After a second, or before the last
   * attempt, the record goes out alone, and then only the guilty one lapses again.
   */
  private lapse(row: number): void {
    const { rows } = this.ledger.backlog;
    const [offset, marks, left] = [rows.offset[row]!, rows.marks[row]!, this.attemptsLeft(row)];
    if (left <= 0) return this.condemn(offset, Mark.lapsed, '');
    const suspect = marks & Mark.lapsed || left === 1 ? Mark.suspect : 0;
    this.emit([Op.retry, offset, 0, (marks & Mark.redriven) | Mark.lapsed | suspect]);
  }

  private condemn(offset: number, marks: number, error: string): void {
    this.emit([Op.condemn, offset, marks, error]);
  }

  private attemptsLeft(row: number): number {
    return (this.settings.maxAttempts || Infinity) - this.ledger.backlog.rows.attempts[row]!;
  }

  private backoffMs(attempts: number): number {
    const { backoffMs, backoffMultiplier, maxBackoffMs, backoffJitter } = this.settings;
    if (backoffMs === 0) return 0;
    const fullMs = Math.min(backoffMs * backoffMultiplier ** (attempts - 1), maxBackoffMs);
    return Math.round(fullMs * (1 - backoffJitter * this.random.fraction()));
  }
}
