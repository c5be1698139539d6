/** What the clients of one subscription have been told, and what may follow from it. */
import { parseLease } from '#broker/queues/lease';
import type { Delivery, Settlement, SubscriptionSettings } from '#broker/queues/types';
import { check } from './violation.ts';

export interface Job {
  value: string;
  key: string;
  dueMs: number;
}

interface Lease {
  readonly delivery: Delivery;
  readonly serial: number;
  /** Whatever was sent may have taken effect. */
  readonly sent: Set<Settlement['action']>;
  acked: boolean;
}

export class SubscriptionModel {
  /** Set before a redrive is sent. It starts a dead record's attempts again. */
  mayBeRedriven = false;
  private readonly leases = new Map<string, Lease[]>();

  constructor(
    readonly name: string,
    readonly settings: Partial<SubscriptionSettings>,
    /** By id: the jobs whose publishing was acknowledged, or that were delivered. */
    private readonly jobs: Map<string, Job>,
  ) {}

  /** `skewMs` is how far a broker's clock may be off. */
  delivered(delivery: Delivery, job: Job | undefined, skewMs: number): Lease {
    const { id, attempt, leaseEndsAtMs } = delivery;
    const what = `${this.name} delivered ${id} (attempt ${attempt})`;
    check(job && (this.jobs.get(id) ?? job) === job, () => `${what} with another's value, ${delivery.value}`);
    this.jobs.set(id, job!);
    check(leaseEndsAtMs - this.settings.leaseMs! >= job!.dueMs - 2 * skewMs, () => `${what} before its time`);
    check(attempt >= 1 && attempt <= (this.settings.maxAttempts || Infinity), () => `${what}, past the last`);
    if (this.settings.mode === 'key_shared') this.checkKeyOrder(delivery, job!);

    const lease: Lease = { delivery, serial: parseLease(delivery.lease)!.serial, sent: new Set(), acked: false };
    this.leases.set(
      id,
      [...this.of(id), lease].sort((a, b) => a.serial - b.serial),
    );
    this.checkHistory(id);
    return lease;
  }

  acked(lease: Lease): void {
    lease.acked = true;
    this.checkHistory(lease.delivery.id);
  }

  /** The leases that are surely open at `nowMs` stay within the cap. */
  checkCap(nowMs: number): void {
    const isOpen = ({ sent, delivery }: Lease) => delivery.leaseEndsAtMs > nowMs && sent.size === 0;
    const open = [...this.leases.values()].flat().filter(isOpen).length;
    check(open <= (this.settings.maxInFlight || Infinity), () => `${this.name} has ${open} records in flight`);
  }

  /** Once the subscription says that it is empty. */
  checkAllFinished(): void {
    for (const id of this.jobs.keys()) {
      check(this.of(id).at(-1)?.sent.has('ack'), () => `${this.name} finished ${id}, whose last delivery nobody acked`);
    }
  }

  private of(id: string): Lease[] {
    return this.leases.get(id) ?? [];
  }

  private checkHistory(id: string): void {
    const leases = this.of(id);
    for (const [index, later] of leases.slice(1).entries()) {
      const earlier = leases[index];
      check(later.serial > earlier.serial, () => `${this.name} gave one lease on ${id} twice`);
      check(!earlier.acked, () => `${this.name} delivered ${id} again, although its ack was confirmed`);
      const least = this.mayBeRedriven ? 1 : earlier.delivery.attempt + (earlier.sent.has('release') ? 0 : 1);
      check(later.delivery.attempt >= least, () => `${this.name} did not count an attempt of ${id}`);
    }
  }

  /** Such a subscription has no last attempt, so only a worker's word finishes a record. */
  private checkKeyOrder({ id, partition, offset }: Delivery, { key }: Job): void {
    for (let before = 0; before < offset; before++) {
      const other = `${partition}-${before}`;
      if (this.jobs.get(other)?.key !== key) continue;
      const mayBeFinished = this.of(other).some(({ sent }) => sent.has('ack') || sent.has('reject'));
      check(mayBeFinished, () => `${this.name} delivered ${id} before ${other} of the same key was finished`);
    }
  }
}
