/**
 * A subscription's rate limit and in-flight cap, at its coordinator. Pure, and not stored: a new coordinator grants
 * nothing under a cap until the owner of every partition has reported, and an owner that reports gives up its permits.
 */
import type { SubscriptionSettings } from '#metadata/rows';
import type { PermitGrant, PermitRequest } from '../calls.ts';

/** Unused rate is saved up for this long, so that a late request loses none. */
const BURST_MS = 100;
const POLL_MS = 20;
const LONGEST_RETRY_MS = 500;
/** An owner that was refused keeps its place for this long without asking. */
const PLACE_MS = 2 * LONGEST_RETRY_MS;

type Limits = Pick<SubscriptionSettings, 'maxPerSecond' | 'maxInFlight'> & { partitions: number };

export class Allowance {
  private tokens = 1;
  private readonly partitions = new Map<number, { holder: string; epoch: number; count: number }>();
  private readonly holders = new Map<string, { sequence: number; permits: number }>();
  /** The owners that were refused, in order. Nobody is served at the cost of one ahead. */
  private readonly line = new Map<string, { wanted: number; atMs: number }>();

  constructor(private refilledAtMs: number) {}

  grant(request: Omit<PermitRequest, 'subscriptionId' | 'revision'>, limits: Limits, nowMs: number): PermitGrant {
    const { holder, sequence, wanted } = request;
    const before = this.holders.get(holder);
    if (before && sequence < before.sequence) return { permits: 0, retryMs: POLL_MS };
    const state = { sequence, permits: 0 };
    this.holders.set(holder, state);
    this.note(request);

    const { maxPerSecond } = limits;
    const earned = ((nowMs - this.refilledAtMs) * maxPerSecond) / 1000;
    const refund = Math.min(request.unused, before?.permits ?? 0);
    this.tokens = Math.min(this.tokens + earned + refund, 1 + (maxPerSecond * BURST_MS) / 1000);
    this.refilledAtMs = nowMs;

    let free = Math.min(maxPerSecond > 0 ? Math.floor(this.tokens) : Infinity, this.freeSlots(limits));
    for (const [other, place] of this.line) {
      if (other === holder) break;
      if (place.atMs < nowMs - PLACE_MS) this.line.delete(other);
      else free -= place.wanted;
    }
    state.permits = Math.max(0, Math.min(wanted, free));
    if (maxPerSecond > 0) this.tokens -= state.permits;
    if (wanted > 0 && state.permits === 0) this.line.set(holder, { wanted, atMs: nowMs });
    else this.line.delete(holder);
    const tokenMs = maxPerSecond > 0 && this.tokens < 1 ? ((1 - this.tokens) * 1000) / maxPerSecond : 0;
    return { permits: state.permits, retryMs: Math.min(Math.max(Math.ceil(tokenMs), POLL_MS), LONGEST_RETRY_MS) };
  }

  private note({ holder, leases }: Pick<PermitRequest, 'holder' | 'leases'>): void {
    // A partition that it no longer names has leases that only the next owner can tell of.
    for (const [partition, known] of this.partitions) if (known.holder === holder) this.partitions.delete(partition);
    for (const [partition, epoch, count] of leases) {
      if (epoch >= (this.partitions.get(partition)?.epoch ?? 0))
        this.partitions.set(partition, { holder, epoch, count });
    }
    const owners = new Set([holder]);
    for (const known of this.partitions.values()) owners.add(known.holder);
    for (const other of this.holders.keys()) if (!owners.has(other)) this.holders.delete(other);
  }

  private freeSlots({ maxInFlight, partitions }: Limits): number {
    if (maxInFlight === 0) return Infinity;
    if (this.partitions.size < partitions) return 0;
    let free = maxInFlight;
    for (const { count } of this.partitions.values()) free -= count;
    for (const { permits } of this.holders.values()) free -= permits;
    return free;
  }
}
