/**
 * One subscription in one partition, at its owner: the machine, with a clock and the log around it.
 *
 * - Every change happens within one turn. A read that memory cannot answer runs beside, and watchers hear when it is done.
 * - Nothing that `take`, `settle` or the ledger tell may be shown before `commit` resolves.
 * - A closed queue changes nothing.
 */
import type { SubscriptionRow } from '#metadata/rows';
import { type StoredRecord, readRecords } from '#protocol/records';
import type { Timer } from '#runtime/clock';
import type { WeirError } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import { abortable } from '#runtime/waiting';
import { notLeader } from '#broker/topics/lookup';
import { asRefusal } from '#broker/topics/outcome';
import { settingsOf } from '#broker/topics/topic-configs';
import { Op } from '../core/deltas.ts';
import type { LeaseEnd } from '../core/lease-history.ts';
import type { Ledger } from '../core/ledger.ts';
import { QueueMachine, type Verdict } from '../core/machine.ts';
import { leasePrefix } from '../lease.ts';
import { LEASES_PAST_BUDGET, LOOK_AHEAD_RECORDS, MAX_LEASES_PER_PARTITION, MEMORY_FLOOR_BYTES } from '../limits.ts';
import type { Delivery } from '../types.ts';
import { Recall } from './recall.ts';
import {
  type Batch,
  LONE_READ_BYTES,
  RUN_READ_BYTES,
  type Span,
  covers,
  isPlain,
  readBytesFor,
  weightOf,
} from './record-source.ts';
import { type ScanOptions, scanSpan } from './scan.ts';
import type { Site } from './site.ts';
import { Undertaker } from './undertaker.ts';

const TIMERS_PER_TURN = 5000;
const SCAN_BYTES_PER_TURN = 4 * MiB;
/** Scattered records, such as retries, are fetched from the bucket this many at a time. */
const READS_AT_ONCE = 16;

/** What a worker has room for. `take` uses it up. */
export interface Order {
  records: number;
  bytes: number;
  readonly leaseMs: number | undefined;
  /** Whether the worker may be given a record that has outlived its workers. It holds one at a time. */
  takesSuspect: boolean;
  /** False if the answer holds records from elsewhere. Only an answer's first record may be larger than `bytes`. */
  readonly isEmpty?: boolean;
  readonly deliveries: Delivery[];
}

export class PartitionQueue {
  readonly machine: QueueMachine;
  readonly undertaker: Undertaker;
  closed = false;
  /** Why the last read failed. Reading is tried again at the next `tick`. */
  trouble: WeirError | undefined;

  private readonly prefix: string;
  private readonly recall = new Recall(this);
  private readonly listeners = new Set<() => void>();
  /** Spans read for a `take` that has not come yet. Held here, the cache cannot drop them first. */
  private fetched: Span[] = [];
  /** The spans that the last `take` drew on, until the end of its turn. */
  private taken: Span[] = [];
  /** Is `trouble`, if that keeps ready records from going out. */
  private fetchTrouble: WeirError | undefined;
  private ticksInTrouble = 0;
  private isFetching = false;
  private isScanning = false;
  private isAwake = false;
  private alarm: { timer: Timer; atMs: number } | undefined;
  private chargedBytes = 0;
  private chargedParked = 0;
  private seenStartOffset = 0;
  private scannedAtMs: number;

  constructor(
    readonly site: Site,
    public row: SubscriptionRow,
    readonly ledger: Ledger,
  ) {
    const { random, clock } = site.services.context.runtime;
    this.machine = new QueueMachine(ledger, row.settings, random);
    this.undertaker = new Undertaker(this);
    this.prefix = leasePrefix(row.id, site.partition);
    this.scannedAtMs = clock.monotonicMs();
    this.follow(row);
  }

  /** Records that have not been acked, dead-lettered or dropped, scanned or not. */
  get unfinished(): number {
    return this.ledger.backlog.unfinished.size + Math.max(0, this.site.shard.log.nextOffset - this.ledger.cursor);
  }

  /** Whether work under way may yield records without another event. */
  get isBusy(): boolean {
    return this.isFetching || this.isScanning || this.isAwake || this.recall.isBusy;
  }

  get isOverBudget(): boolean {
    const { memory, context } = this.site.services;
    return memory.usedBytes >= context.tuning.queueMemoryBytes && this.chargedBytes >= MEMORY_FLOOR_BYTES;
  }

  /** How many records a `take` could lease now, at best. */
  available({ takesSuspect }: Pick<Order, 'takesSuspect'>): number {
    if (this.closed || this.row.paused || this.isFetching || this.site.isHeldBack) return 0;
    if (this.trouble && this.trouble === this.fetchTrouble) return 0;
    const { ready, suspects } = this.ledger.backlog;
    return Math.min(ready.size + (takesSuspect && suspects.size > 0 ? 1 : 0), this.leaseRoom);
  }

  /** `listener` runs when records may have become available, when leases have ended, and on closing. */
  watch(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }

  /** Takes up a new revision of the row. */
  follow(row: SubscriptionRow): void {
    const { site, ledger } = this;
    this.row = row;
    this.machine.settings = row.settings;
    const { generation, offset } = row.starts[site.partition] ?? { generation: 0, offset: 0 };
    const { safeOffset } = site.shard.log;
    // Only an accepted loss leaves a position beyond the end.
    if (generation > ledger.generation || ledger.cursor > safeOffset) {
      const cursor = generation > ledger.generation ? Math.max(offset, site.keptOffset) : safeOffset;
      this.machine.emit([Op.restart, Math.max(generation, ledger.generation), Math.min(cursor, safeOffset)]);
    }
    this.wake();
  }

  /** Leases records into `order`. Returns the one among them that is a suspect, if any. */
  take(order: Order): Delivery | undefined {
    if (this.available(order) === 0) return undefined;
    const { machine } = this;
    const before = order.deliveries.length;
    const suspect = order.takesSuspect ? machine.nextSuspect() : undefined;
    // A suspect goes out alone.
    if (suspect !== undefined && before > 0) return undefined;
    const offsets = suspect === undefined ? machine.nextReady(Math.min(order.records, this.leaseRoom)) : [suspect];
    const records: StoredRecord[] = [];
    try {
      this.gather(offsets, order, records);
    } catch (error) {
      this.trouble = this.fetchTrouble = asRefusal(error);
    }
    this.lease(records, order);
    this.wake();
    return suspect === undefined ? undefined : order.deliveries[before];
  }

  /**
   * Leases the stored batch that is next in line, without decoding it, if that can be done and `fits` agrees. Otherwise
   * `take` serves its records. The batch's bytes are lent for this turn.
   */
  takeBatch(fits: (batch: Batch) => boolean): { batch: Batch; serial: number } | undefined {
    const { machine, site } = this;
    if (this.available({ takesSuspect: false }) === 0 || !machine.leasesUnseen) return undefined;
    const offsets = machine.nextReady(1);
    const offset = offsets[0]!;
    if (this.ledger.backlog.carried.has(offset)) return undefined;
    this.wake();
    let span: Span | undefined;
    try {
      span = this.spanFor(offsets, 0);
    } catch (error) {
      this.trouble = this.fetchTrouble = asRefusal(error);
    }
    const batch = span && offset >= site.shard.log.startOffset ? site.source.batchIn(span, offset) : undefined;
    if (batch?.baseOffset !== offset || batch.endOffset - offset > this.leaseRoom) return undefined;
    if (!fits(batch) || !isPlain(batch)) return undefined;
    const serial = machine.leaseUnseen(offset, batch.endOffset, this.nowMs() + machine.settings.leaseMs);
    return serial === undefined ? undefined : { batch, serial };
  }

  /** After a `take`: if the next run of records has left memory, reads it while the worker is busy with these. */
  readAhead(): void {
    if (this.trouble || this.available({ takesSuspect: false }) === 0) return;
    const [offset] = this.machine.nextReady(1) as [number];
    const { ready, carried } = this.ledger.backlog;
    if (offset >= this.site.shard.log.committedOffset || ready.priorityOf(offset + 1) < 0 || carried.has(offset))
      return;
    try {
      this.spanFor([offset], 0);
    } catch (error) {
      this.trouble = this.fetchTrouble = asRefusal(error);
    }
  }

  /** The stored batch of a record that was taken in this turn, lent for the rest of it. */
  batchOf(offset: number): Buffer | undefined {
    const carried = this.ledger.backlog.carried.get(offset);
    if (carried) return carried;
    const span = this.taken.find((span) => covers(span, offset));
    return span && this.site.source.batchIn(span, offset)?.bytes;
  }

  /** Returns the verdicts that did not hold, by index. */
  settle(verdicts: readonly Verdict[]): [index: number, end: LeaseEnd][] {
    if (this.closed) throw notLeader();
    const nowMs = this.nowMs();
    const refused: [number, LeaseEnd][] = [];
    for (let index = 0; index < verdicts.length;) {
      const acked = this.machine.ackFrom(verdicts, index);
      const end = acked === 0 ? this.machine.settle(verdicts[index]!, nowMs) : undefined;
      if (end) refused.push([index, end]);
      index += Math.max(1, acked);
    }
    this.wake();
    return refused;
  }

  commit(): Promise<void> {
    return this.site.commit();
  }

  /** Unfinished records by their rising offsets, as `RecordSource.read` gives them. */
  async read(offsets: readonly number[], maxBytes: number): Promise<(StoredRecord | null)[]> {
    const { carried } = this.ledger.backlog;
    const isCarried = offsets.length > 0 && carried.has(offsets[0]!);
    const end = offsets.findIndex((offset) => carried.has(offset) !== isCarried);
    const alike = end < 0 ? offsets : offsets.slice(0, end);
    if (!isCarried) return this.site.source.read(alike, maxBytes);
    const records = alike.map((offset) => readRecords(carried.get(offset)!)[0]!);
    return records.filter((record, index) => (maxBytes -= weightOf(record)) >= 0 || index === 0);
  }

  /** Call it after any change to the machine, or to the log. */
  wake(): void {
    if (this.closed) return;
    if (this.machine.undrained > 0) this.site.commitSoon();
    if (this.isAwake) return;
    this.isAwake = true;
    this.site.services.context.runtime.clock.defer(() => this.work());
  }

  /** About once a second: tries again what failed or was held back, and notices a clock that has jumped. */
  tick(): void {
    if (this.closed) return;
    const { dedup, cursor, backlog } = this.ledger;
    const hasUnscanned = cursor < this.site.stableOffset;
    const idleMs = this.site.services.context.runtime.clock.monotonicMs() - this.scannedAtMs;
    if (!hasUnscanned) this.machine.forgetDedupIds(dedup.latestMs + idleMs);
    if (this.trouble?.kind !== 'corrupt' || ++this.ticksInTrouble % 10 === 0) this.trouble = undefined;
    this.fetched = [];
    this.undertaker.resume();
    if (hasUnscanned || backlog.unfinished.size > 0 || this.machine.undrained > 0) this.wake();
  }

  nowMs(): number {
    return Math.floor(this.site.services.context.runtime.clock.nowMs());
  }

  close(): void {
    if (this.closed) return;
    this.closed = true;
    this.alarm?.timer.cancel();
    this.charge(0, 0);
    this.notify();
  }

  private get leaseRoom(): number {
    const limit = this.isOverBudget ? LEASES_PAST_BUDGET : MAX_LEASES_PER_PARTITION;
    return Math.max(0, limit - this.ledger.backlog.leasedCount);
  }

  private notify(): void {
    for (const listener of this.listeners) listener();
  }

  private lease(records: readonly StoredRecord[], order: Order): void {
    const { machine, prefix } = this;
    const { partition } = this.site;
    const leaseEndsAtMs = this.nowMs() + (order.leaseMs ?? machine.settings.leaseMs);
    for (let at = 0, runEnd = 0; at < records.length; at++) {
      const { offset, timestamp, key, value, headers } = records[at]!;
      if (at === runEnd) {
        while (records[runEnd]?.offset === offset + runEnd - at) runEnd++;
        machine.leaseRun(offset, offset + runEnd - at, leaseEndsAtMs);
      }
      const { serial, attempt, priority } = machine.noteDelivery(offset);
      const id = `${partition}-${offset}`;
      const lease = `${prefix}${offset}.${serial}`;
      // prettier-ignore
      order.deliveries.push({ id, lease, leaseEndsAtMs, attempt, partition, offset, timestamp, priority, key, value, headers });
    }
    order.records -= records.length;
  }

  /** Puts into `records` those that may go out, as far as memory holds them and the order's bytes go. */
  private gather(offsets: readonly number[], order: Order, records: StoredRecord[]): void {
    const { carried } = this.ledger.backlog;
    const nowMs = this.nowMs();
    const isEmpty = order.deliveries.length === 0 && order.isEmpty !== false;
    let span: Span | undefined;
    for (let index = 0; index < offsets.length; index++) {
      const offset = offsets[index]!;
      let record: StoredRecord | undefined;
      if (carried.size > 0 && carried.has(offset)) {
        [record] = readRecords(carried.get(offset)!);
      } else {
        if (!span || !covers(span, offset)) span = this.spanFor(offsets, index);
        if (!span) return;
        record = this.site.source.recordIn(span, offset);
      }
      if (!this.machine.vet(offset, record, nowMs)) continue;
      order.bytes -= weightOf(record);
      if (order.bytes < 0 && (records.length > 0 || !isEmpty)) return;
      records.push(record);
    }
  }

  /** Undefined if it has to be fetched, which then has begun. */
  private spanFor(offsets: readonly number[], index: number): Span | undefined {
    const { source } = this.site;
    const offset = offsets[index]!;
    const isInRun = this.ledger.backlog.ready.priorityOf(offset + 1) >= 0;
    const maxBytes = isInRun ? RUN_READ_BYTES : readBytesFor(offsets, index);
    const span = this.fetched.find((span) => covers(span, offset)) ?? source.spanAt(offset, maxBytes);
    if (!(span instanceof Promise)) {
      this.taken.push(span);
      return span;
    }
    const reads: (Span | Promise<Span>)[] = [span];
    const asked = [offset];
    const next = offsets.length - index < READS_AT_ONCE ? this.machine.nextReady(index + READS_AT_ONCE) : offsets;
    for (const other of maxBytes === LONE_READ_BYTES ? next.slice(index) : []) {
      if (asked.some((each) => Math.abs(each - other) < source.batchOffsets)) continue;
      reads.push(source.spanAt(other, LONE_READ_BYTES));
      if (asked.push(other) === READS_AT_ONCE) break;
    }
    this.isFetching = true;
    this.beside(Promise.all(reads.map(async (read) => read)), (spans) => {
      this.isFetching = false;
      this.fetched = spans ?? [];
      if (!spans) this.fetchTrouble = this.trouble;
    });
    return undefined;
  }

  /** Calls `done` with what was read, or with nothing once `trouble` says why not. */
  beside<T>(reading: Promise<T>, done: (result: T | undefined) => void): void {
    const { tasks, context } = this.site.services;
    reading.catch(() => undefined);
    tasks.spawn(`reading a subscription's records`, async (signal) => {
      let result: T | undefined;
      try {
        result = await abortable(reading, signal);
      } catch (error) {
        this.trouble = asRefusal(error);
        if (this.trouble.kind === 'corrupt') {
          context.runtime.log.error({ err: error, subscription: this.row.name }, 'a subscription met damaged data');
        }
      }
      if (this.closed) return;
      done(result);
      this.wake();
    });
  }

  private work(): void {
    this.isAwake = false;
    this.taken = [];
    if (this.closed) return;
    const { machine, site } = this;
    if (!site.isHeldBack) {
      const nowMs = this.nowMs();
      machine.advance(nowMs, TIMERS_PER_TURN);
      this.scan();
      this.recall.start(nowMs);
      this.undertaker.start();
      this.setAlarm(nowMs);
    }
    this.charge();
    if (machine.undrained > 0) site.commitSoon();
    this.notify();
  }

  private charge(sizeBytes = this.ledger.sizeBytes, parked = this.ledger.backlog.parked.size): void {
    const { memory } = this.site.services;
    memory.usedBytes += sizeBytes - this.chargedBytes;
    memory.parkedRecords += parked - this.chargedParked;
    this.chargedBytes = sizeBytes;
    this.chargedParked = parked;
  }

  private setAlarm(nowMs: number): void {
    const { timers, parked } = this.ledger.backlog;
    // A page that is due already is being read, or waits for a tick.
    const atMs = Math.min(timers.firstTimeMs, parked.firstDueAtMs > nowMs ? parked.firstDueAtMs : Infinity);
    if (atMs >= (this.alarm?.atMs ?? Infinity)) return;
    this.alarm?.timer.cancel();
    const timer = this.site.services.context.runtime.clock.after(Math.max(1, atMs - this.nowMs()), () => {
      this.alarm = undefined;
      this.wake();
    });
    this.alarm = { timer, atMs };
  }

  /** Drops what the log has lost. */
  private catchUpWithStart(): void {
    const { startOffset } = this.site.shard.log;
    if (startOffset === this.seenStartOffset) return;
    this.seenStartOffset = startOffset;
    const { cursor, backlog } = this.ledger;
    if (Math.min(cursor, backlog.unfinished.first) < startOffset) this.machine.emit([Op.dropBelow, startOffset]);
  }

  private wantsScan(): boolean {
    const { site, ledger } = this;
    if (this.isScanning || this.trouble || ledger.cursor >= site.stableOffset || this.isOverBudget) return false;
    const isCold = ledger.cursor < site.shard.log.committedOffset;
    return !isCold || this.row.settings.priorities === 'strict' || ledger.backlog.ready.size < LOOK_AHEAD_RECORDS;
  }

  private scan(): void {
    this.catchUpWithStart();
    for (const turn = { workBytes: SCAN_BYTES_PER_TURN }; this.wantsScan(); turn.workBytes -= LONE_READ_BYTES) {
      if (turn.workBytes <= 0) return this.wake();
      let span: Span | Promise<Span>;
      try {
        span = this.site.source.spanAt(this.ledger.cursor, RUN_READ_BYTES);
      } catch (error) {
        this.trouble = asRefusal(error);
        return;
      }
      if (span instanceof Promise) {
        this.isScanning = true;
        return this.beside(span, (read) => {
          this.isScanning = false;
          this.catchUpWithStart();
          if (read) this.scanOver(read, { workBytes: SCAN_BYTES_PER_TURN });
        });
      }
      this.scanOver(span, turn);
    }
  }

  private scanOver(span: Span, turn: ScanOptions['turn']): void {
    const { site, row } = this;
    if (!site.source.isCurrentAt(span, this.ledger.cursor)) return;
    const lossOffset = settingsOf(site.topic).compacts ? (row.starts[site.partition]?.endOffset ?? 0) : Infinity;
    try {
      const nowMs = this.nowMs();
      scanSpan(this.machine, site, span, { turn, nowMs, parkAfterMs: this.recall.parkAfterMs(nowMs), lossOffset });
    } catch (error) {
      this.trouble = asRefusal(error);
    }
    this.scannedAtMs = site.services.context.runtime.clock.monotonicMs();
    this.charge();
  }
}
