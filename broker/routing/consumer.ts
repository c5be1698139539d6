/**
 * A group's consumer that runs at a broker, for a client that only reads records and commits.
 *
 * - Each generation is `assign`, pieces, `revoke`. No piece follows a `revoke` until the next `assign`.
 * - The member joins again only after the commits that came before its client's release have ended.
 * - A client that takes nothing more holds up nobody: its member leaves, and returns when the client reads again.
 */
import { setMaxListeners } from 'node:events';
import type { TopicRow } from '#metadata/rows';
import { type WeirError, invalid, retriable } from '#runtime/errors';
import { Condition, abortable } from '#runtime/waiting';
import type { BrokerContext } from '../context.ts';
import type { MemberClaim, PartitionPosition, TopicPartition } from '../groups/types.ts';
import type { Principal } from '../principal.ts';
import type { Position } from '../queues/types.ts';
import { asRefusal, quoted } from '../topics/outcome.ts';
import type { GroupCalls } from './group-calls.ts';
import { MAX_RELEASE_TIMEOUT_MS, MAX_TOPICS_PER_MEMBER } from './limits.ts';
import { Membership, endsGeneration } from './membership.ts';
import type { Partitions } from './partitions.ts';
import type { Reading } from './reading.ts';
import type { Piece, Visibility } from './topic-reader.ts';

const DEFAULT_SESSION_TIMEOUT_MS = 10_000;
/** Beyond the release time-out: for the `revoke` to leave the process, and for the last commits. */
const SEND_GRACE_MS = 1000;
const COMMIT_GRACE_MS = 10_000;
/** How long a stopping broker waits for a release. */
const CLOSING_RELEASE_MS = 2000;
/** Ends a part of the work. It is never shown. */
const OVER = retriable('REBALANCE_IN_PROGRESS', 'the generation is over');

export interface ConsumerOptions {
  groupId: string;
  topics: readonly string[];
  /** For partitions in which the group has committed nothing. */
  from: Position;
  clientId: string;
  releaseTimeoutMs: number;
  sessionTimeoutMs?: number;
  /** In records. Infinity for a client that grants none. */
  credit: number;
  visibility: Visibility;
}

export type GroupOffset = TopicPartition & { readonly offset: number; readonly metadata: string };

/** Each resolves once the client has been sent the event, or is gone. */
export interface ConsumerSink {
  assign(assignment: { generation: number; memberId: string; partitions: GroupOffset[] }): Promise<void>;
  piece(piece: Piece): Promise<void>;
  revoke(generation: number): Promise<void>;
}

export interface ConsumerSignals {
  /** The client is gone. */
  signal: AbortSignal;
  /** Aborts with `signal` or before it: the consumer revokes, leaves, and rejects with the reason. */
  closing: AbortSignal;
}

export interface ConsumerParts {
  context: BrokerContext;
  calls: GroupCalls;
  partitions: Partitions;
  reading: Reading;
}

/** Aborts when `parent` does, or when it is told to. It holds on to nothing afterwards. */
function childOf(parent: AbortSignal): AbortController {
  const child = new AbortController();
  setMaxListeners(0, child.signal);
  if (parent.aborted) child.abort(parent.reason);
  else parent.addEventListener('abort', () => child.abort(parent.reason), { signal: child.signal });
  return child;
}

function keyOf({ topic, partition }: TopicPartition): string {
  return `${partition} ${topic}`;
}

function checkOptions({ topics, from, releaseTimeoutMs }: ConsumerOptions): void {
  const refuse = (message: string): WeirError => invalid('INVALID_REQUEST', message);
  if (topics.length === 0 || topics.length > MAX_TOPICS_PER_MEMBER) {
    throw refuse(`A member reads 1 to ${MAX_TOPICS_PER_MEMBER} topics, not ${topics.length}`);
  }
  if (from.at === 'offsets') throw refuse("A member cannot start at offsets; reset the group's offsets instead");
  if (releaseTimeoutMs > MAX_RELEASE_TIMEOUT_MS)
    throw refuse(`The release time-out is at most ${MAX_RELEASE_TIMEOUT_MS} ms`);
}

export class Consumer {
  private readonly membership: Membership;
  private readonly changed = new Condition();
  /** Aborts when the client has asked to leave, or with `closing`. */
  private readonly leaving: AbortController;
  private credit: number;
  /** The newest generation that the client has been told of. */
  private held: { claim: MemberClaim; keys: Set<string> } | undefined;
  private releasedGeneration = -1;
  private commits: Promise<unknown> = Promise.resolve();
  private hasAskedToLeave = false;

  constructor(
    private readonly parts: ConsumerParts,
    private readonly principal: Principal,
    private readonly options: ConsumerOptions,
    private readonly signals: ConsumerSignals,
  ) {
    checkOptions(options);
    const { groupId, clientId, sessionTimeoutMs = DEFAULT_SESSION_TIMEOUT_MS, releaseTimeoutMs } = options;
    this.credit = options.credit;
    this.leaving = childOf(signals.closing);
    this.membership = new Membership(parts.context, parts.calls, {
      ...{ principal, groupId, clientId, sessionTimeoutMs },
      topics: [...new Set(options.topics)],
      rebalanceTimeoutMs: releaseTimeoutMs + SEND_GRACE_MS + COMMIT_GRACE_MS,
    });
  }

  /** Resolves after `leave`. However it ends, the member has left by then. */
  async run(sink: ConsumerSink): Promise<void> {
    const { signal } = this.leaving;
    try {
      for (const name of this.options.topics) await this.parts.partitions.find(this.principal, name, { signal });
      for (;;) await this.serveGeneration(sink);
    } catch (error) {
      if (!this.hasAskedToLeave || !signal.aborted) throw error;
      asRefusal(error);
    } finally {
      await this.commits;
      await this.membership.leave();
    }
  }

  grant(records: number): void {
    this.credit += records;
    this.changed.notify();
  }

  /** Commits end in the order of the calls. Resolves with the refusal, if there is one. */
  commit(offsets: readonly GroupOffset[]): Promise<WeirError | undefined> {
    const { held } = this;
    const store = async (): Promise<undefined> => {
      const foreign = offsets.find((each) => !held?.keys.has(keyOf(each)));
      if (foreign) {
        const what = `partition ${foreign.partition} of the topic ${quoted(foreign.topic)}`;
        throw invalid('ILLEGAL_GENERATION', `This member does not hold ${what}`);
      }
      if (held && offsets.length > 0) await this.store(held.claim, offsets, this.signals.signal);
    };
    const outcome = this.commits.then(store).catch(asRefusal);
    this.commits = outcome.catch(() => {});
    return outcome;
  }

  release(generation: number): void {
    this.releasedGeneration = generation;
    this.changed.notify();
  }

  /** Leaves the group, once the commits so far have ended. */
  leave(): void {
    this.hasAskedToLeave = true;
    this.leaving.abort(OVER);
    this.changed.notify();
  }

  private async serveGeneration(sink: ConsumerSink): Promise<void> {
    const { claim, partitions } = await this.membership.join(this.leaving.signal);
    const delivering = childOf(this.leaving.signal);
    const beating = childOf(this.signals.signal);
    const heartbeats = this.membership
      .beat(claim, beating.signal, () => delivering.abort(OVER))
      .catch((error: unknown) => delivering.abort(error));
    let stalled: Promise<void> | undefined;
    try {
      await this.deliver(claim, partitions, sink, delivering.signal).catch((error: unknown) => {
        const refusal = asRefusal(error);
        const cause: unknown = delivering.signal.reason ?? refusal;
        if (!endsGeneration(cause) && !this.leaving.signal.aborted) throw cause;
      });
      delivering.abort(OVER);
      if (this.held?.claim === claim && !this.hasAskedToLeave) ({ stalled } = await this.revoke(claim, sink));
      await this.commits;
    } finally {
      delivering.abort(OVER);
      beating.abort(OVER);
      await heartbeats;
    }
    if (!stalled) return;
    await this.membership.leave();
    await abortable(stalled, this.leaving.signal);
  }

  /** Ends only by rejecting. */
  private async deliver(
    claim: MemberClaim,
    given: TopicPartition[],
    sink: ConsumerSink,
    signal: AbortSignal,
  ): Promise<void> {
    const { principal, parts } = this;
    const { visibility } = this.options;
    const starts = await this.startsOf(claim, given, signal);
    const reader = parts.reading.newReader({
      ...{ principal, visibility, signal },
      relocate: (range) => parts.reading.earliest(principal, range, signal),
    });
    for (const { row, partition, offset } of starts) reader.add({ topic: row, partition, offset });
    this.held = { claim, keys: new Set(starts.map(keyOf)) };
    const partitions = starts.map(({ topic, partition, offset, metadata }) => ({ topic, partition, offset, metadata }));
    await abortable(sink.assign({ generation: claim.generation, memberId: claim.memberId, partitions }), signal);
    for (;;) {
      await this.changed.until(() => this.credit > 0, signal);
      const piece = await reader.next(this.credit);
      if (!piece) continue;
      this.credit -= piece.records.length;
      await abortable(sink.piece(piece), signal);
    }
  }

  /** A leader of another make may hand out topics that this member did not ask for; those it leaves alone. */
  private async startsOf(
    claim: MemberClaim,
    given: readonly TopicPartition[],
    signal: AbortSignal,
  ): Promise<(GroupOffset & { row: TopicRow })[]> {
    const { principal } = this;
    const { calls, partitions } = this.parts;
    const { topics, from, visibility } = this.options;
    const stored = await calls.positions(this.membership.target(signal), given);
    const starts: (GroupOffset & { row: TopicRow })[] = [];
    for (const topic of new Set(topics)) {
      const own = stored.filter((position) => position.topic === topic);
      const count = own.reduce((most, { partition }) => Math.max(most, partition + 1), 0);
      const row = await partitions.find(principal, topic, { expectedCount: count, signal });
      const unread = own.filter(({ offset }) => offset < 0).map(({ partition }) => partition);
      const found = await partitions.offsets(principal, row, { at: from, partitions: unread, visibility, signal });
      const fresh = found.map((each) => ({ topic, ...each, metadata: '' }));
      // Otherwise the next holder would start at a later end, and pass over what lies between.
      if (from.at === 'latest' && fresh.length > 0) await this.store(claim, fresh, signal);
      for (const start of [...own.filter(({ offset }) => offset >= 0), ...fresh]) starts.push({ ...start, row });
    }
    return starts;
  }

  private store(claim: MemberClaim, offsets: readonly GroupOffset[], signal: AbortSignal): Promise<void> {
    const positions = offsets.map((each): PartitionPosition => ({ ...each, leaderEpoch: -1 }));
    return this.parts.calls.commit(this.membership.target(signal), { claim, positions });
  }

  /** `stalled` is the sending of a `revoke` that the client has not taken in time. */
  private async revoke({ generation }: MemberClaim, sink: ConsumerSink): Promise<{ stalled?: Promise<void> }> {
    const { clock } = this.parts.context.runtime;
    const { signal, closing } = this.signals;
    const startedMs = clock.monotonicMs();
    let isSent = false;
    const sending = sink.revoke(generation).then(() => {
      isSent = true;
      this.changed.notify();
    });
    while (this.releasedGeneration !== generation && !this.hasAskedToLeave) {
      const patienceMs = Math.min(this.options.releaseTimeoutMs, closing.aborted ? CLOSING_RELEASE_MS : Infinity);
      const leftMs = startedMs + patienceMs + (isSent ? 0 : SEND_GRACE_MS) - clock.monotonicMs();
      if (leftMs <= 0) break;
      await this.changed.next(signal, { clock, timeoutMs: Math.min(leftMs, SEND_GRACE_MS) });
    }
    return isSent ? {} : { stalled: sending };
  }
}
