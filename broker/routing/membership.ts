/** One member's standing in a classic Kafka group: joining, leading when it is chosen to, heartbeats and leaving. */
import { sleep } from '#runtime/clock';
import { WeirError } from '#runtime/errors';
import type { BrokerContext } from '../context.ts';
import { CONSUMER_PROTOCOL } from '../groups/subscription.ts';
import type { MemberClaim, TopicPartition } from '../groups/types.ts';
import type { Principal } from '../principal.ts';
import { asRefusal } from '../topics/outcome.ts';
import { assign, partitionsIn, protocolsFor } from './consumer-protocol.ts';
import type { GroupCalls, GroupTarget } from './group-calls.ts';

/** It is how a member learns of a rebalance, and it costs no more than a call between brokers. */
const HEARTBEAT_MS = 250;
const LEAVE_TIMEOUT_MS = 2000;
/** A join waits for the slowest member, whose time-out is not known here. It is simply asked again. */
const JOIN_TIMEOUT_MS = 10 * 60_000;
const REJOIN_REST_MS = 50;
/** Leaving outlasts the member's signal. */
const NEVER = new AbortController().signal;

const GENERATION_IS_OVER = new Set([
  'ILLEGAL_GENERATION',
  'REBALANCE_IN_PROGRESS',
  'REQUEST_TIMED_OUT',
  'STALE_MEMBER_EPOCH',
  'UNKNOWN_MEMBER_ID',
]);

export interface MembershipOptions {
  principal: Principal;
  groupId: string;
  topics: readonly string[];
  clientId: string;
  sessionTimeoutMs: number;
  rebalanceTimeoutMs: number;
}

export function endsGeneration(error: unknown): boolean {
  return error instanceof WeirError && GENERATION_IS_OVER.has(error.code ?? '');
}

export class Membership {
  private memberId = '';
  /** The topics that would need a rebalance if their size changed, and that size. */
  private partitionCounts = new Map<string, number>();

  constructor(
    private readonly context: BrokerContext,
    private readonly calls: GroupCalls,
    private readonly options: MembershipOptions,
  ) {}

  target(signal: AbortSignal, timeoutMs?: number): GroupTarget {
    return { principal: this.options.principal, groupId: this.options.groupId, signal, timeoutMs };
  }

  /** Waits through any number of rebalances and any outage, until a generation has given this member its share. */
  async join(signal: AbortSignal): Promise<{ claim: MemberClaim; partitions: TopicPartition[] }> {
    for (;;) {
      try {
        return await this.joinOnce(this.target(signal, JOIN_TIMEOUT_MS));
      } catch (error) {
        this.takeNote(error, signal);
      }
      await sleep(this.context.runtime.clock, REJOIN_REST_MS, signal);
    }
  }

  /**
   * Sends heartbeats until `signal` aborts, and calls `onEnd` each time that the generation is found to be over. That
   * is also so once the coordinator has been silent for a session: it may have given the partitions to another.
   */
  async beat(claim: MemberClaim, signal: AbortSignal, onEnd: () => void): Promise<never> {
    for (;;) {
      await sleep(this.context.runtime.clock, HEARTBEAT_MS, signal);
      try {
        await this.calls.heartbeat(this.target(signal, this.options.sessionTimeoutMs), claim);
        if ([...this.partitionCounts].some(([topic, count]) => this.partitionCountOf(topic) !== count)) onEnd();
      } catch (error) {
        this.takeNote(error, signal);
        onEnd();
      }
    }
  }

  /** If this fails, the session runs out. */
  async leave(): Promise<void> {
    const { memberId } = this;
    this.memberId = '';
    if (memberId !== '') await this.calls.leave(this.target(NEVER, LEAVE_TIMEOUT_MS), memberId).catch(asRefusal);
  }

  private async joinOnce(target: GroupTarget): Promise<{ claim: MemberClaim; partitions: TopicPartition[] }> {
    const { topics, clientId, sessionTimeoutMs, rebalanceTimeoutMs } = this.options;
    const joined = await this.calls.join(target, {
      ...{ memberId: this.memberId, instanceId: null, clientId, sessionTimeoutMs, rebalanceTimeoutMs },
      protocolType: CONSUMER_PROTOCOL,
      protocols: protocolsFor(topics),
      // With its id in hand before it waits, a member whose client goes away can leave at once.
      admission: 'confirm-id',
      canSkipAssignment: false,
    });
    this.memberId = joined.memberId;
    if (joined.kind === 'member-id-required') return this.joinOnce(target);

    const { memberId, generation, protocolType, protocolName } = joined;
    const { assignments, partitionCounts } = assign(joined, (topic) => this.partitionCountOf(topic));
    this.partitionCounts = partitionCounts;
    const claim = { memberId, instanceId: null, generation };
    const { assignment } = await this.calls.sync(target, { ...claim, protocolType, protocolName, assignments });
    return { claim, partitions: partitionsIn(assignment) };
  }

  /** Throws unless joining again is the remedy. */
  private takeNote(error: unknown, signal: AbortSignal): void {
    signal.throwIfAborted();
    if (!endsGeneration(error)) throw error;
    if ((error as WeirError).code === 'UNKNOWN_MEMBER_ID') this.memberId = '';
  }

  private partitionCountOf(topic: string): number {
    return this.context.metadata.view.topicByName(topic)?.shardIds.length ?? 0;
  }
}
