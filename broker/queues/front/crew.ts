/** The sessions of one subscription at this broker: where their records are, and which of them may have any. */
import type { SubscriptionRow } from '#metadata/rows';
import type { Node } from '#broker/cluster/types';
import { asRefusal } from '#broker/topics/outcome';
import { ATTEND, type Seat } from '../calls.ts';
import { about, notFound, slotKeyOf } from '../catalog.ts';
import { SEAT_MS, hasOneWorker } from '../coordinator.ts';
import type { Front } from './front.ts';

const ATTEND_TIMEOUT_MS = 2000;

export interface Member {
  /** Ends the present wait, so that the session looks at its crew again. */
  interrupt(): void;
}

export class Crew {
  /** Oldest first. */
  readonly members = new Set<Member>();
  seat: Seat | undefined;
  private seatEndsAtMs = 0;
  private owners: Map<number, Node> | undefined;
  private turn = 0;
  private attending: Promise<unknown> = Promise.resolve();
  private attendances = 0;
  private toldWorkers = 0;

  constructor(
    private readonly front: Front,
    readonly subscriptionId: number,
  ) {}

  get row(): SubscriptionRow {
    const row = this.front.context.metadata.view.subscriptions.get(this.subscriptionId);
    if (!row) throw notFound();
    return row;
  }

  /** Whether it has no session, and its coordinator knows. */
  get isGone(): boolean {
    return this.members.size + this.toldWorkers + this.attendances === 0;
  }

  /** For how much longer `member` may take records. */
  activeMs(member: Member): number {
    if (!hasOneWorker(this.row)) return Infinity;
    if (this.members.values().next().value !== member) return 0;
    return Math.max(0, this.seatEndsAtMs - this.front.context.runtime.clock.monotonicMs());
  }

  /** The brokers that own these partitions. Each call starts with another. */
  nodes(partitions: readonly number[] | undefined): Node[] {
    const nodes = [...(partitions ? this.ownersOf(partitions) : (this.owners ??= this.ownersOf())).values()];
    const first = this.turn++ % Math.max(1, nodes.length);
    return nodes.slice(first).concat(nodes.slice(0, first));
  }

  /** The subscription, its partitions or their owners may have changed. */
  replan(): void {
    this.owners = undefined;
    for (const member of this.members) member.interrupt();
  }

  tick(): void {
    if (this.attendances === 0 && !this.isGone) this.front.tasks.spawn('attending', () => this.attend());
  }

  /** Tells the coordinator of the sessions, after any earlier attendance. Undefined if it did not answer. */
  attend(): Promise<Seat | undefined> {
    this.attendances++;
    const attendance = this.attending.then(() => this.attendNow()).finally(() => this.attendances--);
    this.attending = attendance;
    return attendance;
  }

  private async attendNow(): Promise<Seat | undefined> {
    const { router, holder, context } = this.front;
    const { clock } = context.runtime;
    const workers = (this.toldWorkers = this.members.size);
    const sentAtMs = clock.monotonicMs();
    if (workers === 0) this.seatEndsAtMs = 0;
    try {
      const request = { ...about(this.row), holder, workers };
      this.seat = await router.within({ timeoutMs: ATTEND_TIMEOUT_MS }, (signal) =>
        router.askCoordinator(slotKeyOf(this.subscriptionId), ATTEND, request, signal),
      );
    } catch (error) {
      asRefusal(error);
      return undefined;
    }
    if (workers === 0) return (this.seat = undefined);
    const wasActive = this.seatEndsAtMs > clock.monotonicMs();
    this.seatEndsAtMs = this.seat === 'yours' ? sentAtMs + SEAT_MS : 0;
    const row = context.metadata.view.subscriptions.get(this.subscriptionId);
    if (row && hasOneWorker(row) && !(wasActive && this.seat === 'yours'))
      this.members.values().next().value?.interrupt();
    return this.seat;
  }

  private ownersOf(partitions?: readonly number[]): Map<number, Node> {
    const { shardIds } = this.front.catalog.topicOf(this.row);
    const owners = new Map<number, Node>();
    for (const partition of partitions ?? shardIds.keys()) {
      const leader = this.front.context.directory.locate(shardIds[partition]!)?.leader;
      if (leader) owners.set(leader.nodeId, leader);
    }
    return owners;
  }
}
