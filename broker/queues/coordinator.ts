/**
 * What spans the partitions of the subscriptions in one coordinator slot: permits, the count of workers, and the seat of
 * the one broker whose worker is active.
 *
 * Only the seats are stored. A seat is its holder's for SEAT_MS after each attendance, and after the slot opens.
 */
import type { SubscriptionRow } from '#metadata/rows';
import { corrupt } from '#runtime/errors';
import type { BrokerContext } from '../context.ts';
import type { Slot, SlotState } from '../slots/slot.ts';
import type { Slots } from '../slots/slots.ts';
import { SECTIONS } from '../streams/types.ts';
import { ATTEND, type AboutSubscription, type Attendance, COUNT_WORKERS, PERMIT, type Seat } from './calls.ts';
import { type Catalog, notFound, slotKeyOf } from './catalog.ts';
import { Allowance } from './core/allowance.ts';

export const SEAT_MS = 4000;
/** Brokers attend every second. */
const SILENCE_MS = 1500;
const PRESENCE_MS = 2500;
const VERSION = 1;

export function hasOneWorker({ settings: { mode } }: SubscriptionRow): boolean {
  return mode === 'failover' || mode === 'exclusive';
}

/** An empty holder frees the seat. */
function encodeSeat(subscriptionId: number, holder: string): Buffer {
  return Buffer.concat([Buffer.from([VERSION]), Buffer.from(JSON.stringify([subscriptionId, holder]))]);
}

interface Oversight {
  readonly allowance: Allowance;
  readonly present: Map<string, { workers: number; atMs: number }>;
}

class QueueCoordinator implements SlotState {
  readonly id = SECTIONS.queueSeats;
  private readonly seats = new Map<number, { holder: string; sinceMs: number }>();
  private readonly overseen = new Map<number, Oversight>();

  constructor(
    private readonly context: BrokerContext,
    readonly slot: Slot,
  ) {}

  get nowMs(): number {
    return this.context.runtime.clock.monotonicMs();
  }

  replay(entry: Buffer): void {
    if (entry[0] !== VERSION)
      throw corrupt(`a slot has a seat of version ${entry[0]}, which this release does not read`);
    const [subscriptionId, holder] = JSON.parse(entry.toString('utf8', 1)) as [number, string];
    if (holder === '') this.seats.delete(subscriptionId);
    else this.seats.set(subscriptionId, { holder, sinceMs: this.nowMs });
  }

  checkpoint(): Buffer[] {
    this.forgetDeleted();
    return [...this.seats].map(([subscriptionId, { holder }]) => encodeSeat(subscriptionId, holder));
  }

  start(): void {
    for (const seat of this.seats.values()) seat.sinceMs = this.nowMs;
  }

  of(subscriptionId: number): Oversight {
    if (!this.overseen.has(subscriptionId)) {
      this.forgetDeleted();
      this.overseen.set(subscriptionId, { allowance: new Allowance(this.nowMs), present: new Map() });
    }
    return this.overseen.get(subscriptionId)!;
  }

  async attend(row: SubscriptionRow, { holder, workers }: Attendance): Promise<Seat> {
    const { present } = this.of(row.id);
    if (workers > 0) present.set(holder, { workers, atMs: this.nowMs });
    else present.delete(holder);
    if (!hasOneWorker(row)) return 'yours';
    return this.slot.write((): Seat => {
      const { nowMs } = this;
      const seat = this.seats.get(row.id);
      if (seat && seat.holder !== holder && nowMs < seat.sinceMs + SEAT_MS) {
        return nowMs - (present.get(seat.holder)?.atMs ?? -Infinity) < SILENCE_MS ? 'taken' : 'doubtful';
      }
      const next = workers > 0 ? holder : '';
      if (next !== (seat?.holder ?? '')) this.slot.append(this, encodeSeat(row.id, next));
      if (workers > 0) this.seats.set(row.id, { holder, sinceMs: nowMs });
      else this.seats.delete(row.id);
      return workers > 0 ? 'yours' : 'taken';
    });
  }

  countWorkers(subscriptionId: number, except: string): number {
    const { present } = this.of(subscriptionId);
    let count = 0;
    for (const [holder, { workers, atMs }] of present) {
      if (atMs < this.nowMs - PRESENCE_MS) present.delete(holder);
      else if (holder !== except) count += workers;
    }
    return count;
  }

  private forgetDeleted(): void {
    const { subscriptions } = this.context.metadata.view;
    for (const map of [this.seats, this.overseen])
      for (const id of map.keys()) if (!subscriptions.get(id)) map.delete(id);
  }
}

/** Attaches the coordinators to the slots, and answers their calls. */
export function coordinateQueues(context: BrokerContext, slots: Slots, catalog: Catalog): void {
  const { calls } = context;
  const coordinators = slots.attach((slot) => new QueueCoordinator(context, slot));
  const open = async (
    request: AboutSubscription,
    signal: AbortSignal,
  ): Promise<[QueueCoordinator, SubscriptionRow]> => {
    await catalog.reach(request, signal);
    const coordinator = await coordinators.open(slotKeyOf(request.subscriptionId));
    coordinator.slot.signal.throwIfAborted();
    const row = catalog.peek(request);
    if (!row) throw notFound();
    return [coordinator, row];
  };
  calls.handle(PERMIT, async (request, signal) => {
    const [coordinator, row] = await open(request, signal);
    const partitions = context.metadata.view.topics.get(row.topicId)?.shardIds.length ?? 0;
    return coordinator.of(row.id).allowance.grant(request, { ...row.settings, partitions }, coordinator.nowMs);
  });
  calls.handle(ATTEND, async (request, signal) => {
    const [coordinator, row] = await open(request, signal);
    return coordinator.attend(row, request);
  });
  calls.handle(COUNT_WORKERS, async (request, signal) => {
    const [coordinator, row] = await open(request, signal);
    return coordinator.countWorkers(row.id, request.holder);
  });
}
