/**
 * ShareFetch and ShareAcknowledge, at the owner of the partitions.
 *
 * - No record is handed out, and no acknowledgement is confirmed, before its partition's journal has it safe.
 * - A request's acknowledgements and its first records share one commit.
 */
import { invalid, retriable, WeirError } from '#runtime/errors';
import { abortable, Condition } from '#runtime/waiting';
import { keyOf } from '../groups/assignment.ts';
import { configsOf, configValue } from '../groups/configs.ts';
import { MAX_ID_BYTES } from '../groups/limits.ts';
import type { Front } from '../queues/front/front.ts';
import { MAX_RECEIVE_BYTES, MAX_RECEIVE_RECORDS } from '../queues/limits.ts';
import type { QueueOwner } from '../queues/owner/owner.ts';
import type { PartitionQueue } from '../queues/owner/partition-queue.ts';
import { MAX_FETCH_WAIT_MS } from '../topics/limits.ts';
import { notLeader, requireShardId, requireTopic } from '../topics/lookup.ts';
import { asRefusal, attempt, type Outcome } from '../topics/outcome.ts';
import { acquire, readyBytes } from './acquire.ts';
import { flawOf } from './locks.ts';
import { CLOSING_EPOCH, OPENING_EPOCH, ShareSessions, type ShareSession } from './sessions.ts';
import type { ShareSubscriptions } from './subscriptions.ts';
import type {
  Appetite,
  PartitionResult,
  ShareAcknowledgeRequest,
  ShareFetchRequest,
  SharePartition,
  ShareResult,
} from './types.ts';

/** Past its own wait, a fetch waits this long for records that are being read already. */
const BUSY_GRACE_MS = 2000;
/** A fetch with an error to report waits no longer than this, and no shorter, or its client would spin. */
const ERROR_WAIT_MS = 100;
const CATCH_UP_WAIT_MS = 1000;

/** One partition of a request. */
interface Part extends PartitionResult {
  queue: Outcome<PartitionQueue>;
  isNamed: boolean;
}

/** The errors on which share consumers look for the leader again, or wait. Any other, bar a denial, would end their `poll` for nothing. */
function asFetchFailure({ kind, code, message }: WeirError): WeirError {
  const isKnown =
    code === 'TOPIC_AUTHORIZATION_FAILED' ||
    code === 'NOT_LEADER_OR_FOLLOWER' ||
    code === 'UNKNOWN_TOPIC_ID' ||
    code === 'UNKNOWN_TOPIC_OR_PARTITION';
  return new WeirError(kind === 'corrupt' ? kind : 'retriable', message, {
    code: isKnown ? code : 'KAFKA_STORAGE_ERROR',
  });
}

function hasEnough(session: ShareSession, parts: readonly Part[], { minBytes, maxWaitMs }: Appetite): boolean {
  if (minBytes <= 1 || maxWaitMs <= 0) return true;
  let missingBytes = minBytes;
  return parts.some(({ queue }) => !(queue instanceof WeirError) && (missingBytes -= readyBytes(session, queue)) <= 0);
}

export class Delivering {
  readonly sessions = new ShareSessions();
  private catchingUp: Promise<unknown> | undefined;

  constructor(
    private readonly front: Front,
    private readonly owner: QueueOwner,
    private readonly subscriptions: ShareSubscriptions,
  ) {}

  async acknowledge(request: ShareAcknowledgeRequest): Promise<ShareResult> {
    if (request.epoch === OPENING_EPOCH)
      throw invalid('INVALID_SHARE_SESSION_EPOCH', 'only a fetch opens a share session');
    const session = this.enter(request);
    const parts = await this.open(request, []);
    const settled = this.settle(session, request, parts);
    if (request.epoch === CLOSING_EPOCH) this.sessions.close(session);
    await this.confirm(settled, request.connection);
    return this.resultOf(request, parts);
  }

  async fetch(request: ShareFetchRequest): Promise<ShareResult> {
    const { epoch, partitions, connection } = request;
    if (epoch === CLOSING_EPOCH) return this.acknowledge(request);
    if (epoch === OPENING_EPOCH && partitions.some(({ batches }) => batches.length > 0)) {
      throw invalid('INVALID_REQUEST', 'the request that opens a share session cannot acknowledge');
    }
    if (request.renews && (request.maxRecords !== 0 || request.maxBytes !== 0 || request.maxWaitMs !== 0)) {
      throw invalid('INVALID_REQUEST', 'a fetch that renews locks asks for no records and does not wait');
    }
    const session = this.enter(request);
    this.sessions.update(session, partitions, request.forgotten);
    const parts = await this.open(request, session.partitions.values());
    const wanted = request.maxRecords > 0 ? [...session.partitions.keys()].flatMap((key) => parts.get(key) ?? []) : [];
    const settled = this.settle(session, request, parts);
    const first = hasEnough(session, wanted, request) ? this.take(session, wanted, request) : [];
    const [commits] = await Promise.all([
      first.length > 0 ? first : this.takeInTime(session, wanted, request),
      this.confirm(settled, connection),
    ]);
    await abortable(Promise.all(commits), connection);
    for (const part of wanted) {
      const { queue } = part;
      const failure = queue instanceof WeirError ? queue : queue.closed ? notLeader() : queue.trouble;
      if (failure) part.acquired ??= asFetchFailure(failure);
    }
    return this.resultOf(request, parts);
  }

  private enter(request: ShareAcknowledgeRequest): ShareSession {
    for (const id of [request.groupId, request.memberId]) {
      if (id !== '' && Buffer.byteLength(id) <= MAX_ID_BYTES) continue;
      throw invalid(
        'INVALID_REQUEST',
        `a share session needs a group id and a member id of 1 to ${MAX_ID_BYTES} bytes`,
      );
    }
    return this.sessions.enter(request);
  }

  private async open(request: ShareAcknowledgeRequest, others: Iterable<SharePartition>): Promise<Map<string, Part>> {
    const wanted = new Map<string, SharePartition & { isNamed: boolean }>();
    for (const each of others) wanted.set(keyOf(each.topicId, each.partition), { ...each, isNamed: false });
    for (const { topicId, partition } of request.partitions)
      wanted.set(keyOf(topicId, partition), { topicId, partition, isNamed: true });
    const opening = Array.from(wanted, async ([key, part]): Promise<[string, Part]> => {
      return [
        key,
        {
          ...part,
          queue: request.refusalOf?.(part.topicId) ?? (await this.queueOf(request.groupId, part).catch(asRefusal)),
        },
      ];
    });
    return new Map(await abortable(Promise.all(opening), request.connection));
  }

  private async queueOf(groupId: string, { topicId, partition }: SharePartition): Promise<PartitionQueue> {
    const { metadata } = this.front.context;
    const find = (): { shardId: number; subscriptionId: number } => {
      const topic = requireTopic(metadata.view, { id: topicId });
      const row = this.subscriptions.of(groupId, topic);
      if (!row) throw retriable('UNKNOWN_TOPIC_OR_PARTITION', `no member of the group has subscribed to ${topic.name}`);
      return { shardId: requireShardId(topic, partition), subscriptionId: row.id };
    };
    let place = attempt(find);
    if (place instanceof WeirError) {
      await this.catchUp();
      place = find();
    }
    return this.owner.open(place.shardId, place.subscriptionId);
  }

  private catchUp(): Promise<unknown> {
    const { context, router } = this.front;
    if (context.directory.nodes().length === 1) return Promise.resolve();
    return (this.catchingUp ??= router
      .within({ timeoutMs: CATCH_UP_WAIT_MS }, (signal) => context.metadata.catchUp(signal))
      .catch(asRefusal)
      .finally(() => (this.catchingUp = undefined)));
  }

  /** Applies the acknowledgements, and returns the parts whose answers wait for a commit. */
  private settle(session: ShareSession, request: ShareAcknowledgeRequest, parts: Map<string, Part>): Part[] {
    const mayRenew = this.config(request, 'share.renew.acknowledge.enable') === 'true';
    return request.partitions.flatMap(({ topicId, partition, batches }) => {
      if (batches.length === 0) return [];
      const part = parts.get(keyOf(topicId, partition))!;
      const { queue } = part;
      const acknowledge = (): undefined => {
        if (queue instanceof WeirError) throw queue;
        if (queue.closed) throw notLeader();
        if (!mayRenew && flawOf(batches, 'unannounced'))
          throw invalid('INVALID_RECORD_STATE', 'the group does not allow renewals');
        session.locksIn(queue).acknowledge(batches);
      };
      part.refusal ??= flawOf(batches, request.renews ? 'allowed' : 'unannounced') ?? attempt(acknowledge);
      return part;
    });
  }

  private async confirm(parts: readonly Part[], connection: AbortSignal): Promise<void> {
    const commits = parts.map(async (part) => {
      const failure = part.queue instanceof WeirError ? undefined : await part.queue.commit().catch(asRefusal);
      if (failure) part.refusal ??= new WeirError('unknown-outcome', failure.message, { code: failure.code });
    });
    await abortable(Promise.all(commits), connection);
  }

  /** Leases what is ready now. Each commit puts its records, or why they cannot be shown, into its part. */
  private take(session: ShareSession, parts: readonly Part[], appetite: Appetite): Promise<void>[] {
    const room = {
      records: Math.min(appetite.maxRecords, MAX_RECEIVE_RECORDS),
      bytes: Math.min(appetite.maxBytes, MAX_RECEIVE_BYTES),
      isEmpty: true,
    };
    const commits: Promise<void>[] = [];
    for (const part of session.isClosed ? [] : parts) {
      const { queue } = part;
      const taken = queue instanceof WeirError ? undefined : acquire(session, queue, room, appetite);
      if (!taken || queue instanceof WeirError) continue;
      session.sendToBack(part);
      const refuse = (error: unknown): void => {
        part.acquired = asFetchFailure(asRefusal(error));
        session.locksIn(queue).release(taken.runs);
      };
      commits.push(queue.commit().then(() => void (part.acquired = taken.acquired), refuse));
      if (room.records <= 0 || room.bytes <= 0) break;
    }
    return commits;
  }

  private async takeInTime(
    session: ShareSession,
    parts: readonly Part[],
    request: ShareFetchRequest,
  ): Promise<Promise<void>[]> {
    if (request.maxRecords <= 0) return [];
    const { clock } = this.front.context.runtime;
    const queues = parts.flatMap(({ queue }) => (queue instanceof WeirError ? [] : queue));
    const startMs = clock.monotonicMs();
    const changed = new Condition();
    let isDue = false;
    const unwatch = queues.map((queue) =>
      queue.watch(() => {
        if (isDue || queue.closed || queue.available(session) > 0) changed.notify();
      }),
    );
    try {
      for (;;) {
        const hasError = queues.length < parts.length || queues.some(({ closed }) => closed);
        const dueMs = startMs + Math.min(request.maxWaitMs, hasError ? ERROR_WAIT_MS : MAX_FETCH_WAIT_MS);
        isDue = clock.monotonicMs() >= dueMs;
        const isWorthMore = isDue && queues.some((queue) => queue.isBusy && !queue.closed);
        const timeoutMs = Math.ceil(dueMs + (isWorthMore ? BUSY_GRACE_MS : 0) - clock.monotonicMs());
        if (timeoutMs <= 0 || session.isClosed) return this.take(session, parts, request);
        await changed.next(request.connection, { clock, timeoutMs });
        if (clock.monotonicMs() < dueMs && !hasEnough(session, parts, request)) continue;
        const commits = this.take(session, parts, request);
        if (commits.length > 0) return commits;
      }
    } finally {
      for (const stop of unwatch) stop();
    }
  }

  private config({ groupId }: ShareAcknowledgeRequest, name: string): string {
    return configValue(configsOf(this.front.context.metadata.view, groupId), name);
  }

  private resultOf(request: ShareAcknowledgeRequest, parts: Map<string, Part>): ShareResult {
    return {
      lockDurationMs: Number(this.config(request, 'share.record.lock.duration.ms')),
      partitions: [...parts.values()].filter(({ isNamed, acquired }) => isNamed || acquired),
    };
  }
}
