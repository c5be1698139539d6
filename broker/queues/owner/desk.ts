/**
 * One subscription at one broker: the workers that wait, and the partitions that can serve them.
 *
 * Workers are served in order of arrival, and share what is ready evenly. Partitions take turns.
 */
import type { SubscriptionRow } from '#metadata/rows';
import type { Timer } from '#runtime/clock';
import type { WeirError } from '#runtime/errors';
import { deferred, type Deferred } from '#runtime/waiting';
import { asRefusal } from '#broker/topics/outcome';
import type { Demand } from '../calls.ts';
import { parseLease } from '../lease.ts';
import type { Delivery } from '../types.ts';
import type { Order, PartitionQueue } from './partition-queue.ts';
import { Permits } from './permits.ts';
import type { QueueServices } from './site.ts';

/** A worker that was told of records may never come for them. */
const LOOK_AGAIN_MS = 50;
/** How long past its wait a worker stays for records that are being read. */
const BUSY_GRACE_MS = 5000;
/** One worker starts reads from the bucket in no more partitions than this. */
const FETCHES_PER_ORDER = 4;
const ANY_WORKER = { takesSuspect: true };

interface Waiter extends Deferred<Delivery[]> {
  readonly demand: Demand;
  readonly partitions: ReadonlySet<number> | undefined;
  /** Leaves its list, and stops its timer. */
  readonly leave: () => void;
  readonly signal: AbortSignal;
  isDue: boolean;
}

export class Desk {
  /** Partitions that are this broker's and still opening. */
  opening = 0;
  /** Why a partition could not be opened, if it is damaged. */
  damage: WeirError | undefined;
  readonly queues = new Set<PartitionQueue>();

  /** The queues that had records, work under way or trouble when they last told, next in turn first. */
  private readonly lively = new Set<PartitionQueue>();
  private readonly takers = new Set<Waiter>();
  private readonly lookers = new Set<Waiter>();
  private readonly suspects = new Map<string, { queue: PartitionQueue; offset: number; serial: number }>();
  private readonly permits: Permits;
  private isAwake = false;
  private lookAgain: Timer | undefined;

  constructor(
    private readonly services: QueueServices,
    private row: SubscriptionRow,
  ) {
    this.permits = new Permits(services, this.queues, () => this.wake());
  }

  add(queue: PartitionQueue): void {
    this.queues.add(queue);
    this.lively.add(queue);
    this.permits.void();
    queue.watch(() => {
      if (!queue.closed) this.lively.add(queue);
      else if (this.queues.delete(queue)) this.permits.void();
      this.wake();
    });
  }

  follow(row: SubscriptionRow): void {
    this.row = row;
    this.permits.void();
    this.wake();
  }

  /** Leases records, and resolves once that is safe. With none when the wait ends or `signal` aborts. */
  take(demand: Demand, signal: AbortSignal): Promise<Delivery[]> {
    return this.enter(this.takers, demand, signal);
  }

  /** Resolves when `take` is worth a try. */
  look(demand: Demand, signal: AbortSignal): Promise<unknown> {
    return this.enter(this.lookers, demand, signal);
  }

  tick(): void {
    for (const worker of this.suspects.keys()) this.takesSuspect(worker);
    if (this.queues.size > 0) this.permits.tick(this.row);
  }

  /** Refuses those who wait. */
  close(reason: WeirError): void {
    this.lookAgain?.cancel();
    for (const waiter of [...this.takers, ...this.lookers]) {
      waiter.leave();
      waiter.reject(reason);
    }
  }

  wake(): void {
    if (this.isAwake) return;
    this.isAwake = true;
    this.services.context.runtime.clock.defer(() => {
      this.isAwake = false;
      this.match();
    });
  }

  private enter(list: Set<Waiter>, demand: Demand, signal: AbortSignal): Promise<Delivery[]> {
    if (signal.aborted) return Promise.resolve([]);
    const { clock } = this.services.context.runtime;
    const giveUp = (): void => {
      waiter.leave();
      waiter.resolve([]);
    };
    const fallDue = (): Timer => {
      waiter.isDue = true;
      this.wake();
      return (timer = clock.after(BUSY_GRACE_MS, giveUp));
    };
    const leave = (): void => {
      list.delete(waiter);
      timer.cancel();
      signal.removeEventListener('abort', giveUp);
    };
    const partitions = demand.partitions && new Set(demand.partitions);
    const waiter: Waiter = { ...deferred(), demand, partitions, leave, signal, isDue: false };
    let timer: Timer;
    timer = demand.waitMs > 0 ? clock.after(demand.waitMs, fallDue) : fallDue();
    signal.addEventListener('abort', giveUp);
    list.add(waiter);
    this.wake();
    return waiter.promise;
  }

  private match(): void {
    const { permits, row } = this;
    let ready = 0;
    let isBusy = this.opening > 0;
    let damage = this.damage;
    for (const queue of this.lively) {
      const available = queue.available(ANY_WORKER);
      ready += available;
      isBusy ||= queue.isBusy && !queue.closed;
      if (queue.trouble?.kind === 'corrupt' && !queue.closed) damage = queue.trouble;
      else if (available === 0 && (queue.closed || !queue.isBusy)) this.lively.delete(queue);
    }

    let wanted = 0;
    let spare = Math.min(ready, permits.left(row));
    const share = Math.ceil(spare / (this.takers.size + this.lookers.size));
    for (const list of [this.takers, this.lookers]) {
      for (const waiter of list) {
        if (spare <= 0 && wanted >= ready) break;
        const available = this.availableTo(waiter);
        const count = Math.min(available, waiter.demand.maxRecords, share, spare);
        if (count <= 0) wanted += Math.min(available, waiter.demand.maxRecords);
        else spare -= list === this.takers ? this.fill(waiter, count) : this.tell(waiter, count);
        if (count > 0 && list.has(waiter)) isBusy = true;
      }
    }
    if (this.queues.size > 0) permits.balance(row, Math.min(wanted, ready));
    if (isBusy || (permits.isAsking && ready > 0)) return;
    for (const list of [this.takers, this.lookers]) {
      for (const waiter of list) {
        const refusal = ready === 0 ? damage : undefined;
        if (!refusal && !waiter.isDue) continue;
        waiter.leave();
        if (refusal) waiter.reject(refusal);
        else waiter.resolve([]);
      }
    }
  }

  private takesSuspect(worker: string): boolean {
    const held = this.suspects.get(worker);
    if (held && !held.queue.closed && held.queue.machine.isLeased(held.offset, held.serial)) return false;
    this.suspects.delete(worker);
    return true;
  }

  private availableTo({ demand, partitions }: Waiter): number {
    const worker = { takesSuspect: this.takesSuspect(demand.worker) };
    let available = 0;
    for (const queue of this.lively) {
      if (!partitions || partitions.has(queue.site.partition)) available += queue.available(worker);
      if (available >= demand.maxRecords) break;
    }
    return available;
  }

  private tell(waiter: Waiter, count: number): number {
    waiter.leave();
    waiter.resolve([]);
    this.lookAgain ??= this.services.context.runtime.clock.after(LOOK_AGAIN_MS, () => {
      this.lookAgain = undefined;
      this.wake();
    });
    return count;
  }

  /** Returns how many records it leased. */
  private fill(waiter: Waiter, count: number): number {
    const { worker, maxBytes, leaseMs } = waiter.demand;
    const takesSuspect = this.takesSuspect(worker);
    const order: Order = { records: count, bytes: maxBytes, leaseMs, takesSuspect, deliveries: [] };
    const { deliveries } = order;
    const tried: PartitionQueue[] = [];
    const parts: { queue: PartitionQueue; start: number; end: number }[] = [];
    for (const queue of this.lively) {
      if (waiter.partitions?.has(queue.site.partition) === false || queue.available(order) === 0) continue;
      const start = deliveries.length;
      const suspect = queue.take(order);
      tried.push(queue);
      if (deliveries.length > start) parts.push({ queue, start, end: deliveries.length });
      if (suspect) this.suspects.set(worker, { queue, ...parseLease(suspect.lease)! });
      if (suspect || order.records === 0 || order.bytes <= 0 || tried.length - parts.length >= FETCHES_PER_ORDER) break;
    }
    for (const { queue } of parts) this.lively.delete(queue);
    for (const { queue } of parts) this.lively.add(queue);
    if (deliveries.length === 0) return 0;

    this.permits.use(deliveries.length);
    waiter.leave();
    const safe = parts.map(({ queue, start, end }) =>
      this.onceSafe(queue, parts.length === 1 ? deliveries : deliveries.slice(start, end), waiter.signal),
    );
    Promise.all(safe).then((lists) => waiter.resolve(([] as Delivery[]).concat(...lists)), waiter.reject);
    return deliveries.length;
  }

  /** Gives the deliveries, or releases them if they cannot be shown or the worker has gone. */
  private async onceSafe(queue: PartitionQueue, deliveries: Delivery[], signal: AbortSignal): Promise<Delivery[]> {
    const failure = await queue.commit().catch(asRefusal);
    if (!failure && !signal.aborted) return deliveries;
    if (!queue.closed) queue.settle(deliveries.map(({ lease }) => ({ action: 'release', ...parseLease(lease)! })));
    return [];
  }
}
