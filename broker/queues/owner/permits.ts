/**
 * One broker's share of a subscription's rate limit and in-flight cap.
 *
 * A request gives back all permits and states the leases of each partition, and nothing is leased until its answer. So
 * the coordinator's sum of leases and permits is never below the truth.
 */
import type { SubscriptionRow } from '#metadata/rows';
import type { Timer } from '#runtime/clock';
import { abortable } from '#runtime/waiting';
import { asRefusal } from '#broker/topics/outcome';
import { PERMIT, type PermitRequest } from '../calls.ts';
import { about, slotKeyOf } from '../catalog.ts';
import type { PartitionQueue } from './partition-queue.ts';
import type { QueueServices } from './site.ts';

const ASK_TIMEOUT_MS = 2000;
const FAILURE_REST_MS = 100;

export class Permits {
  isAsking = false;
  private held = 0;
  private reportedLeases = -1;
  /** Counts the changes that void a grant: to the partitions, or to the limits. */
  private era = 0;
  private rest: Timer | undefined;

  constructor(
    private readonly services: QueueServices,
    private readonly queues: ReadonlySet<PartitionQueue>,
    private readonly onChange: () => void,
  ) {}

  left({ settings }: SubscriptionRow): number {
    return settings.maxPerSecond > 0 || settings.maxInFlight > 0 ? this.held : Infinity;
  }

  use(count: number): void {
    this.held = Math.max(0, this.held - count);
  }

  /** Drops what is held or on its way. */
  void(): void {
    this.era++;
    this.held = 0;
    this.reportedLeases = -1;
  }

  /** Asks for `wanted` permits if there are none, and tells of leases that have ended. */
  balance(row: SubscriptionRow, wanted: number): void {
    if (this.isAsking || this.left(row) === Infinity) return;
    const hasNews = row.settings.maxInFlight > 0 && this.leasedCount() + this.held !== this.reportedLeases;
    if (hasNews || (wanted > 0 && this.held === 0 && !this.rest)) this.ask(row, wanted);
  }

  /** A new coordinator grants nothing until it has heard of every partition, and idle permits are owed to others. */
  tick(row: SubscriptionRow): void {
    if (!this.isAsking && (row.settings.maxInFlight > 0 || this.held > 0)) this.ask(row, 0);
  }

  private leasedCount(): number {
    let count = 0;
    for (const { ledger } of this.queues) count += ledger.backlog.leasedCount;
    return count;
  }

  private ask(row: SubscriptionRow, wanted: number): void {
    const { tasks, router, holder, context } = this.services;
    const { clock } = context.runtime;
    const { era } = this;
    const queues = [...this.queues];
    const request: PermitRequest = {
      ...about(row),
      holder,
      sequence: clock.monotonicMs(),
      leases: queues.map(({ site, ledger }) => [site.partition, site.shard.epoch, ledger.backlog.leasedCount]),
      unused: this.held,
      wanted,
    };
    this.reportedLeases = this.leasedCount();
    this.held = 0;
    this.isAsking = true;
    this.rest?.cancel();
    this.rest = undefined;
    tasks.spawn('asking for permits', async () => {
      const grant = await router
        .within({ timeoutMs: ASK_TIMEOUT_MS }, async (signal) => {
          // A lease whose end is not safe may come back after a crash.
          if (row.settings.maxInFlight > 0) await abortable(Promise.all(queues.map((queue) => queue.commit())), signal);
          return router.askCoordinator(slotKeyOf(row.id), PERMIT, request, signal);
        })
        .catch((error: unknown) => (asRefusal(error), { permits: 0, retryMs: FAILURE_REST_MS }));
      this.isAsking = false;
      if (era === this.era) {
        this.held = grant.permits;
        this.reportedLeases += grant.permits;
      }
      if (wanted > 0 && grant.permits === 0 && !tasks.signal.aborted) {
        this.rest = clock.after(grant.retryMs, () => {
          this.rest = undefined;
          this.onChange();
        });
      }
      this.onChange();
    });
  }
}
