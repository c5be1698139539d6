/**
 * The shell around the transactions of one slot: it journals what is decided, keeps time, and has markers delivered.
 *
 * - Each ongoing transaction has a timer, and each prepared one a task that completes it. Both start anew on opening.
 * - A prepare is safe before any marker leaves, and all markers are safe before the completion is written.
 * - A refusal is final for a client, so it leaves only after a write has shown that this is still the coordinator.
 *   So does the answer to a repeated end: in the older protocol, it may mean a transaction that only a successor knows.
 */
import { setMaxListeners } from 'node:events';
import { asCoordinatorError, type Slot, type SlotState } from '#broker/slots/slot';
import { SECTIONS } from '#broker/streams/types';
import type { Marker } from '#protocol/markers';
import type { Timer } from '#runtime/clock';
import { invalid, isTransient, kindOf, retriable } from '#runtime/errors';
import type { Runtime } from '#runtime/runtime';
import { persist, type Tasks } from '#runtime/tasks';
import { Condition, abortable } from '#runtime/waiting';
import * as decisions from './decisions.ts';
import { type TransactionEntry, decodeEntry, encodeEntry } from './entries.ts';
import { TRANSACTIONAL_ID_EXPIRY_MS } from './limits.ts';
import { type Transaction, TransactionTable, isIdle, isPrepared } from './table.ts';
import type { EndRequest, InitRequest, JoinRequest, ProducerIdentity, TransactionSummary } from './types.ts';

/** How long a request waits for the previous transaction's markers before its client is told to try again. */
const COMPLETION_WAIT_MS = 5000;
/** An end is certain once prepared. Its answer waits this long for the markers, so that readers normally see it. */
const MARKER_WAIT_MS = 1000;
const EXPIRIES_PER_WRITE = 1000;

export interface CoordinatorServices {
  readonly runtime: Runtime;
  readonly tasks: Tasks;
  newProducerId(): Promise<number>;
  /** Resolves once the marker is safe in every one of the shards that still exists. Rejects only by the signal. */
  deliver(marker: Marker, shardIds: Iterable<number>, signal: AbortSignal): Promise<void>;
}

type Decide<Answer> = (
  transaction: Transaction | undefined,
  now: decisions.Circumstances,
) => decisions.Decision<Answer>;

function summaryOf({ transactionalId, status }: Transaction): TransactionSummary {
  const { state, holder, timeoutMs, startedAtMs } = status;
  return { transactionalId, ...holder, state, timeoutMs, startedAtMs };
}

export class TransactionCoordinator implements SlotState {
  readonly id = SECTIONS.transactions;
  private readonly table = new TransactionTable();
  private readonly timers = new Map<Transaction, Timer>();
  /** By transactional id, while its transaction is prepared. */
  private readonly completions = new Map<string, Condition>();
  private readonly serving = new AbortController();

  constructor(
    private readonly services: CoordinatorServices,
    private readonly slot: Slot,
  ) {
    setMaxListeners(0, this.serving.signal);
  }

  replay(entry: Buffer): void {
    this.table.apply(decodeEntry(entry));
  }

  checkpoint(): Iterable<Buffer> {
    return Array.from(this.table.checkpoint(), encodeEntry);
  }

  start(): void {
    const signals = [this.slot.signal, this.services.tasks.signal];
    const close = (): void => {
      for (const signal of signals) signal.removeEventListener('abort', close);
      for (const timer of this.timers.values()) timer.cancel();
      this.serving.abort(this.slot.signal.reason ?? asCoordinatorError(this.services.tasks.signal.reason));
    };
    if (signals.some(({ aborted }) => aborted)) return close();
    for (const signal of signals) signal.addEventListener('abort', close);
    for (const transaction of this.table.all()) this.follow(transaction);
  }

  /** How many transactions are ongoing or prepared. */
  get openCount(): number {
    return this.timers.size + this.completions.size;
  }

  init(request: InitRequest): Promise<ProducerIdentity> {
    return this.decide(request.transactionalId, (transaction, now) => decisions.init(transaction, request, now));
  }

  join(request: JoinRequest): Promise<number> {
    return this.decide(request.transactionalId, (transaction, now) => decisions.join(transaction, request, now));
  }

  async end(request: EndRequest): Promise<ProducerIdentity> {
    const { transactionalId } = request;
    const next = await this.decide(transactionalId, (transaction, now) => decisions.end(transaction, request, now));
    await this.completion(transactionalId, MARKER_WAIT_MS).catch(() => undefined);
    return next;
  }

  describe(transactionalId: string): Promise<TransactionSummary & { shardIds: number[] }> {
    return this.slot.read(() => {
      const transaction = this.table.get(transactionalId);
      if (transaction) return { ...summaryOf(transaction), shardIds: [...transaction.shardIds] };
      throw invalid('TRANSACTIONAL_ID_NOT_FOUND', `there is no transactional id ${JSON.stringify(transactionalId)}`);
    });
  }

  list(): Promise<TransactionSummary[]> {
    return this.slot.read(() => this.table.all().map(summaryOf));
  }

  /** Forgets the ids that have been idle for too long. */
  async expire(): Promise<void> {
    const cutoffMs = this.services.runtime.clock.nowMs() - TRANSACTIONAL_ID_EXPIRY_MS;
    const isDue = ({ status }: Transaction): boolean => isIdle(status) && status.updatedAtMs <= cutoffMs;
    const due = this.table.all().filter(isDue);
    while (due.length > 0) {
      await this.slot.write(() => {
        const still = due.splice(0, EXPIRIES_PER_WRITE).filter(isDue);
        this.record(still.map(({ transactionalId }) => ({ kind: 'forgotten', transactionalId })));
      });
    }
  }

  private async decide<Answer>(transactionalId: string, decide: Decide<Answer>): Promise<Answer> {
    const { clock } = this.services.runtime;
    const deadlineMs = clock.monotonicMs() + COMPLETION_WAIT_MS;
    for (;;) {
      const needsId = decisions.needsProducerId(this.table.get(transactionalId));
      const freshProducerId = needsId ? await this.services.newProducerId() : undefined;
      const answer = await this.slot.write(() => this.step(transactionalId, decide, freshProducerId));
      if (answer !== undefined) return answer;
      const leftMs = deadlineMs - clock.monotonicMs();
      if (leftMs <= 0) throw retriable('CONCURRENT_TRANSACTIONS', 'the previous transaction is still being ended');
      await this.completion(transactionalId, leftMs);
    }
  }

  private step<Answer>(
    transactionalId: string,
    decide: Decide<Answer>,
    freshProducerId: number | undefined,
  ): Answer | undefined {
    this.serving.signal.throwIfAborted();
    const transaction = this.table.get(transactionalId);
    if (freshProducerId === undefined && decisions.needsProducerId(transaction)) return undefined;
    const nowMs = Math.floor(this.services.runtime.clock.nowMs());
    const { spareBytes } = this.table;
    try {
      const { entries, answer } = decide(transaction, {
        nowMs,
        slotEpoch: this.slot.epoch,
        spareBytes,
        freshProducerId,
      });
      this.record(entries);
      if (entries.length > 0) this.follow(this.table.get(transactionalId)!);
      return answer;
    } catch (error) {
      if (kindOf(error) === 'invalid') this.record([decisions.PROBE]);
      throw error;
    }
  }

  private record(entries: readonly TransactionEntry[]): void {
    if (entries.length === 0) return;
    for (const entry of entries) this.table.apply(entry);
    this.slot.append(this, ...entries.map(encodeEntry));
  }

  /** Resolves once the id has no prepared transaction, or after `timeoutMs`. */
  private async completion(transactionalId: string, timeoutMs: number): Promise<void> {
    const { clock } = this.services.runtime;
    await this.completions.get(transactionalId)?.next(this.serving.signal, { clock, timeoutMs });
  }

  /** Gives a transaction the timer or the task that its state calls for. */
  private follow(transaction: Transaction): void {
    const { transactionalId, status } = transaction;
    if (status.state === 'Ongoing') {
      if (!this.timers.has(transaction)) this.setTimer(transaction);
      return;
    }
    this.timers.get(transaction)?.cancel();
    this.timers.delete(transaction);
    if (!isPrepared(status) || this.completions.has(transactionalId)) return;
    this.completions.set(transactionalId, new Condition());
    this.persist('completing a transaction', () => this.complete(transaction, status.number));
  }

  private setTimer({ transactionalId, status }: Transaction): void {
    const { clock } = this.services.runtime;
    const { number, startedAtMs, timeoutMs } = status;
    // Another broker's clock may have set the start.
    const leftMs = Math.min(Math.max(0, startedAtMs + timeoutMs - clock.nowMs()), timeoutMs);
    const abort = (): Promise<unknown> =>
      this.decide(transactionalId, (transaction, now) => decisions.timeOut(transaction, number, now));
    const timer = clock.after(leftMs, () => this.persist('aborting a transaction that timed out', abort));
    this.timers.set(this.table.get(transactionalId)!, timer);
  }

  private async complete(transaction: Transaction, number: number): Promise<void> {
    const { transactionalId, status, shardIds } = transaction;
    // An earlier attempt wrote the completion, and only its wait for safety failed.
    if (!isPrepared(status) || status.number !== number) return;
    await this.slot.read(() => undefined);
    const verdict = decisions.verdictOf(status)!;
    const marker = { ...status.marker!, verdict, number, coordinatorEpoch: this.slot.epoch };
    await this.services.deliver(marker, shardIds, this.serving.signal);
    await this.slot.write(() => {
      this.record(decisions.complete(transaction, Math.floor(this.services.runtime.clock.nowMs())));
      this.completions.get(transactionalId)!.notify();
      this.completions.delete(transactionalId);
    });
  }

  private persist(name: string, attempt: () => Promise<unknown>): void {
    const { runtime, tasks } = this.services;
    const { signal } = this.serving;
    tasks.spawn(name, () =>
      persist(runtime, { name, signal }, () => abortable(attempt(), signal)).catch((error: unknown) => {
        if (!signal.aborted || !isTransient(error)) throw error;
      }),
    );
  }
}
