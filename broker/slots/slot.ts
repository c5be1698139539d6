/**
 * One coordinator slot, while this broker serves it.
 *
 * - Nothing is appended once `signal` has aborted.
 * - No answer leaves before the state that it was read from is safe. That includes refusals.
 * - Failures reach callers under Kafka's coordinator codes, which make clients find the coordinator again and retry.
 */
import { setMaxListeners } from 'node:events';
import type { BrokerContext } from '#broker/context';
import type { JournalSection, Shard, Tenant } from '#broker/streams/types';
import { withDeadline } from '#runtime/clock';
import { isTransient, retriable, WeirError } from '#runtime/errors';

/** Bounds each wait for a slot: to be made, to open, for room and for safety. Clients give up after 30 s. */
export const SLOT_WAIT_MS = 15_000;

/** What a feature keeps in a slot. */
export interface SlotState extends JournalSection {
  /** The journal has been replayed, and requests are about to arrive. */
  start(): void;
}

/** Restates a transient failure of the storage below in a coordinator's terms. Other errors pass unchanged. */
export function asCoordinatorError(error: unknown): unknown {
  if (!(error instanceof WeirError) || !isTransient(error)) return error;
  const code = error.code === 'NOT_LEADER_OR_FOLLOWER' ? 'NOT_COORDINATOR' : 'COORDINATOR_NOT_AVAILABLE';
  return new WeirError(error.kind, error.message, { code, cause: error });
}

export class Slot implements Tenant {
  private readonly serving = new AbortController();
  /** Aborts, with a `retriable` NOT_COORDINATOR error, at a hand-over and when the shard closes. */
  readonly signal: AbortSignal = this.serving.signal;

  constructor(
    private readonly context: BrokerContext,
    private readonly shard: Shard,
  ) {
    setMaxListeners(0, this.signal);
    if (shard.signal.aborted) this.resign();
    else shard.signal.addEventListener('abort', () => this.resign(), { once: true });
  }

  get shardId(): number {
    return this.shard.id;
  }

  /** Rises each time the slot gets an owner. */
  get epoch(): number {
    return this.shard.epoch;
  }

  /** Orders the slot's writes: it rises with every `append`. */
  get journalOffset(): number {
    return this.shard.journal.nextOffset;
  }

  handOver(): Promise<void> {
    this.resign();
    return Promise.resolve();
  }

  /** Runs `look` now, and settles as it does once all that it may have seen is safe. */
  async read<T>(look: () => T | Promise<T>): Promise<T> {
    this.signal.throwIfAborted();
    try {
      return await look();
    } finally {
      await this.whenSafe();
    }
  }

  /** As `read`, once the WAL has room. `change` may `append`, until it first yields. */
  async write<T>(change: () => T | Promise<T>): Promise<T> {
    this.signal.throwIfAborted();
    try {
      const room = this.context.shards.room('reserved', SLOT_WAIT_MS);
      if (room) await room;
    } catch (error) {
      throw asCoordinatorError(error);
    }
    return this.read(change);
  }

  /** Journals deltas, which survive together or not at all. Only inside `write`. */
  append(section: JournalSection, ...entries: Buffer[]): void {
    this.shard.journal.append(section, ...entries);
  }

  private async whenSafe(): Promise<void> {
    const late = (): Error => new WeirError('unknown-outcome', `the coordinator's writes are not safe yet`);
    try {
      await withDeadline(this.context.runtime.clock, SLOT_WAIT_MS, this.shard.journal.whenSafe(), late);
    } catch (error) {
      throw asCoordinatorError(error);
    }
  }

  private resign(): void {
    this.serving.abort(retriable('NOT_COORDINATOR', 'this broker is no longer the coordinator'));
  }
}
