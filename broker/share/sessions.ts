/**
 * Share sessions: which partitions a member reads at this broker, and which records it holds there. Kafka's
 * acknowledgements name only offsets, so the session remembers the leases behind them. None of it is stored.
 *
 * - A session ends with its connection, and then its leases end too.
 */
import { setMaxListeners } from 'node:events';
import { invalid, retriable } from '#runtime/errors';
import { keyOf } from '../groups/assignment.ts';
import type { PartitionQueue } from '../queues/owner/partition-queue.ts';
import { Locks } from './locks.ts';
import type { ShareAcknowledgeRequest, SharePartition } from './types.ts';

export const OPENING_EPOCH = 0;
export const CLOSING_EPOCH = -1;
const MAX_EPOCH = 2 ** 31 - 1;

export const MAX_SHARE_SESSIONS = 20_000;
/** Over all sessions of a broker. */
export const MAX_SESSION_PARTITIONS = 500_000;

export class ShareSession {
  nextEpoch = OPENING_EPOCH;
  /** A partition goes to the back when it yields records, so that none starves. */
  readonly partitions = new Map<string, SharePartition>();
  isClosed = false;
  /** The last record that it was given alone, for having outlived other members. */
  private suspect: { locks: Locks; offset: number } | undefined;
  private readonly locks = new Map<PartitionQueue, Locks>();

  constructor(
    readonly key: string,
    public unbind: () => void,
  ) {}

  get takesSuspect(): boolean {
    return !this.suspect?.locks.holds(this.suspect.offset);
  }

  noteSuspect(queue: PartitionQueue, offset: number): void {
    this.suspect = { locks: this.locksIn(queue), offset };
  }

  locksIn(queue: PartitionQueue): Locks {
    let locks = this.locks.get(queue);
    if (locks) return locks;
    for (const known of this.locks.keys()) if (known.closed) this.locks.delete(known);
    this.locks.set(queue, (locks = new Locks(queue)));
    return locks;
  }

  sendToBack({ topicId, partition }: SharePartition): void {
    const key = keyOf(topicId, partition);
    if (this.partitions.delete(key)) this.partitions.set(key, { topicId, partition });
  }

  abandonLocks(): void {
    for (const locks of this.locks.values()) locks.abandon();
  }
}

export class ShareSessions {
  private readonly sessions = new Map<string, ShareSession>();
  private partitionCount = 0;

  get size(): number {
    return this.sessions.size;
  }

  /** The session of a request, whose epoch it uses up. A member that opens another keeps its records. */
  enter({ groupId, memberId, epoch, connection }: ShareAcknowledgeRequest): ShareSession {
    connection.throwIfAborted();
    const key = JSON.stringify([groupId, memberId]);
    let session = this.sessions.get(key);
    if (epoch === OPENING_EPOCH) {
      if (!session && this.sessions.size >= MAX_SHARE_SESSIONS) {
        throw retriable('SHARE_SESSION_LIMIT_REACHED', `a broker has at most ${MAX_SHARE_SESSIONS} share sessions`);
      }
      session ??= new ShareSession(key, () => {});
      this.sessions.set(key, session);
      this.bind(session, connection);
      this.partitionCount -= session.partitions.size;
      session.partitions.clear();
    }
    if (!session) throw retriable('SHARE_SESSION_NOT_FOUND', 'the member has no share session at this broker');
    if (epoch !== OPENING_EPOCH && epoch !== CLOSING_EPOCH && epoch !== session.nextEpoch) {
      throw invalid('INVALID_SHARE_SESSION_EPOCH', `the share session is at epoch ${session.nextEpoch}, not ${epoch}`);
    }
    session.nextEpoch = (epoch % MAX_EPOCH) + 1;
    return session;
  }

  update(session: ShareSession, added: readonly SharePartition[], forgotten: readonly SharePartition[]): void {
    const { partitions } = session;
    this.partitionCount -= partitions.size;
    for (const { topicId, partition } of added) partitions.set(keyOf(topicId, partition), { topicId, partition });
    for (const { topicId, partition } of forgotten) partitions.delete(keyOf(topicId, partition));
    this.partitionCount += partitions.size;
    if (this.partitionCount <= MAX_SESSION_PARTITIONS) return;
    this.close(session);
    throw retriable('SHARE_SESSION_LIMIT_REACHED', `share sessions hold at most ${MAX_SESSION_PARTITIONS} partitions`);
  }

  close(session: ShareSession): void {
    if (session.isClosed) return;
    session.isClosed = true;
    session.unbind();
    session.abandonLocks();
    this.sessions.delete(session.key);
    this.partitionCount -= session.partitions.size;
  }

  private bind(session: ShareSession, connection: AbortSignal): void {
    const close = (): void => this.close(session);
    session.unbind();
    session.unbind = () => connection.removeEventListener('abort', close);
    setMaxListeners(0, connection);
    connection.addEventListener('abort', close);
  }
}
