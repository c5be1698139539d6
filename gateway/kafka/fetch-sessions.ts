/**
 * Incremental fetch sessions (KIP-227): the broker remembers what a consumer reads, so that requests and answers name
 * only what has changed. A session belongs to its connection, which has at most one, and ends with it.
 */
import type { Broker } from '#broker/create-broker';
import type { FetchRequest } from '#protocol/generated/fetch';
import { invalid } from '#runtime/errors';
import type { RequestContext } from './handler.ts';

export const FIRST_TOPIC_ID_VERSION = 13;
/** Over all sessions of a broker. Past it, a consumer gets no session and sends full requests. */
export const MAX_SESSION_PARTITIONS = 250_000;
/** A longer name is no topic's, and is not worth remembering. */
const MAX_NAME_LENGTH = 249;

const OPENING_EPOCH = 0;
const CLOSING_EPOCH = -1;
const MAX_INT32 = 2 ** 31 - 1;

/** One partition that a consumer reads. */
export interface Wanted {
  readonly topic: string;
  readonly topicId: string;
  readonly partition: number;
  readonly currentLeaderEpoch: number;
  readonly fetchOffset: number;
  readonly partitionMaxBytes: number;
}

/** What a session compares with the last answer. */
interface Answered {
  readonly errorCode?: number;
  readonly highWatermark: number;
  readonly lastStableOffset?: number;
  readonly logStartOffset?: number;
  readonly records: Buffer;
}

interface Entry {
  readonly key: string;
  wanted: Wanted;
  told?: Omit<Answered, 'records'>;
}

interface Session {
  readonly id: number;
  readonly usesIds: boolean;
  nextEpoch: number;
  /** A partition goes to the back when it gets records, so that none starves. */
  readonly entries: Map<string, Entry>;
  counted: number;
  readonly close: () => void;
}

export interface FetchPlan {
  /** 0 for none. */
  readonly sessionId: number;
  readonly wanted: readonly Wanted[];
  /** Notes the answer for `wanted[index]`, and says whether it has to be sent. */
  isNews(index: number, answer: Answered): boolean;
}

export class FetchSessions {
  private static readonly ofBrokers = new WeakMap<Broker, FetchSessions>();
  /** By the signal of their connections. */
  private readonly sessions = new Map<AbortSignal, Session>();
  private partitions = 0;

  static of(broker: Broker): FetchSessions {
    if (!this.ofBrokers.has(broker)) this.ofBrokers.set(broker, new FetchSessions());
    return this.ofBrokers.get(broker)!;
  }

  /** Throws Kafka's session errors, on which a client sends a full request. */
  plan(request: FetchRequest, context: RequestContext): FetchPlan {
    const wanted = request.topics.flatMap(({ topic, topicId, partitions }) =>
      partitions.map(({ partition, currentLeaderEpoch, fetchOffset, partitionMaxBytes }) => {
        return { topic, topicId, partition, currentLeaderEpoch, fetchOffset, partitionMaxBytes };
      }),
    );
    const { sessionId, sessionEpoch } = request;
    const known = this.sessions.get(context.signal);
    if (sessionEpoch === OPENING_EPOCH || sessionEpoch === CLOSING_EPOCH) {
      if (sessionEpoch === OPENING_EPOCH || known?.id === sessionId) known?.close();
      const isWorthOne = sessionEpoch === OPENING_EPOCH && wanted.length > 0 && !context.signal.aborted;
      const session = isWorthOne ? this.open(context) : undefined;
      return session && this.update(session, wanted) ? planOf(session) : { sessionId: 0, wanted, isNews: () => true };
    }
    if (known?.id !== sessionId) throw invalid('FETCH_SESSION_ID_NOT_FOUND', 'this connection has no such session');
    if (known.nextEpoch !== sessionEpoch)
      throw invalid('INVALID_FETCH_SESSION_EPOCH', 'the session is at another epoch');
    if (known.usesIds !== context.version >= FIRST_TOPIC_ID_VERSION) {
      throw invalid('FETCH_SESSION_TOPIC_ID_ERROR', 'a session names topics either by name or by id');
    }
    for (const { partitions, ...topic } of request.forgottenTopicsData) {
      for (const partition of partitions) known.entries.delete(keyOf(known, { ...topic, partition }));
    }
    if (!this.update(known, wanted)) throw invalid('FETCH_SESSION_ID_NOT_FOUND', 'the session grew too large');
    const plan = planOf(known);
    if (known.entries.size > 0) return plan;
    known.close();
    return { ...plan, sessionId: 0 };
  }

  private open({ signal, version, runtime }: RequestContext): Session {
    const session: Session = {
      id: 1 + Math.floor(runtime.random.fraction() * (MAX_INT32 - 1)),
      usesIds: version >= FIRST_TOPIC_ID_VERSION,
      nextEpoch: OPENING_EPOCH,
      entries: new Map(),
      counted: 0,
      close: () => {
        signal.removeEventListener('abort', session.close);
        this.sessions.delete(signal);
        this.partitions -= session.counted;
      },
    };
    signal.addEventListener('abort', session.close);
    this.sessions.set(signal, session);
    return session;
  }

  /** Takes a request's changes. If they do not fit, it closes the session and returns false. */
  private update(session: Session, changes: readonly Wanted[]): boolean {
    for (const wanted of changes) {
      const key = keyOf(session, wanted);
      const entry = session.entries.get(key);
      if (entry) entry.wanted = wanted;
      else session.entries.set(key, { key, wanted });
    }
    session.nextEpoch = (session.nextEpoch % MAX_INT32) + 1;
    this.partitions += session.entries.size - session.counted;
    session.counted = session.entries.size;
    const fits =
      this.partitions <= MAX_SESSION_PARTITIONS && changes.every(({ topic }) => topic.length <= MAX_NAME_LENGTH);
    if (!fits) session.close();
    return fits;
  }
}

function keyOf({ usesIds }: Session, wanted: Pick<Wanted, 'topic' | 'topicId' | 'partition'>): string {
  return `${wanted.partition}/${usesIds ? wanted.topicId : wanted.topic}`;
}

function planOf({ id, entries }: Session): FetchPlan {
  const order = [...entries.values()];
  return {
    sessionId: id,
    wanted: order.map(({ wanted }) => wanted),
    isNews(index, { errorCode, highWatermark, lastStableOffset, logStartOffset, records }) {
      const entry = order[index]!;
      const { told } = entry;
      const isSame =
        told?.highWatermark === highWatermark &&
        told.lastStableOffset === lastStableOffset &&
        told.logStartOffset === logStartOffset;
      if (!isSame) entry.told = { highWatermark, lastStableOffset, logStartOffset };
      if (records.length > 0 && entries.delete(entry.key)) entries.set(entry.key, entry);
      return !isSame || records.length > 0 || errorCode !== undefined;
    },
  };
}
