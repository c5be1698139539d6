/** Fetch, from version 4, the first with record batches. Version 7 has sessions, and 13 names topics by id. */
import { READING } from '#broker/auth/meters';
import type { Fetched, PartitionRead } from '#broker/topics/fetch';
import { NO_BYTES, type Outgoing } from '#protocol/api';
import { ErrorCode } from '#protocol/generated/error-codes';
import { fetchApi, type PartitionData } from '#protocol/generated/fetch';
import { WeirError } from '#runtime/errors';
import { FetchSessions, FIRST_TOPIC_ID_VERSION } from '../fetch-sessions.ts';
import { CLOSE_CONNECTION, defineHandler } from '../handler.ts';
import { chargeFetch, fetchLimitBytes, heldBack } from '../throttling.ts';
import { LeaderHints } from '../topic-answers.ts';

const FIRST_STORAGE_ERROR_VERSION = 6;
const READ_COMMITTED = 1;

const SESSION_ERRORS: readonly number[] = [
  ErrorCode.FETCH_SESSION_ID_NOT_FOUND,
  ErrorCode.INVALID_FETCH_SESSION_EPOCH,
  ErrorCode.FETCH_SESSION_TOPIC_ID_ERROR,
];

type PartitionAnswer = Outgoing<PartitionData> & Pick<PartitionData, 'highWatermark'> & { records: Buffer };

export const fetch = defineHandler({
  api: fetchApi,
  versions: [4, 18],
  async handle(request, context) {
    const { broker, principal, version, signal } = context;
    const wait = heldBack(context, READING);
    if (wait) await wait;
    const plan = FetchSessions.of(broker).plan(request, context);
    const reads = plan.wanted.map((wanted) => ({
      topic: version >= FIRST_TOPIC_ID_VERSION ? { id: wanted.topicId } : wanted.topic,
      partition: wanted.partition,
      leaderEpoch: wanted.currentLeaderEpoch,
      offset: wanted.fetchOffset,
      maxBytes: wanted.partitionMaxBytes,
    }));
    const { minBytes, maxWaitMs } = request;
    const maxBytes = Math.min(request.maxBytes, fetchLimitBytes(context));
    const isolation = request.isolationLevel === READ_COMMITTED ? 'committed' : 'uncommitted';
    const outcomes = await broker.topics.fetch(principal, {
      reads,
      minBytes,
      maxBytes,
      maxWaitMs,
      isolation,
      signal,
      allocate: context.allocate,
    });

    const hints = new LeaderHints(context);
    const served = (
      { partition }: PartitionRead,
      { batches, startOffset, endOffset, stableOffset, aborted = [] }: Fetched,
    ): PartitionAnswer => ({
      partitionIndex: partition,
      highWatermark: endOffset,
      lastStableOffset: stableOffset,
      logStartOffset: startOffset,
      abortedTransactions: isolation === 'committed' ? aborted : null,
      records: batches,
    });
    const refused = (read: PartitionRead, error: WeirError): PartitionAnswer => {
      const { errorCode } = context.errorOf(error);
      const isTooNew = errorCode === ErrorCode.KAFKA_STORAGE_ERROR && version < FIRST_STORAGE_ERROR_VERSION;
      return {
        partitionIndex: read.partition,
        errorCode: isTooNew ? ErrorCode.NOT_LEADER_OR_FOLLOWER : errorCode,
        highWatermark: -1,
        currentLeader: hints.leaderOf(read, errorCode),
        records: NO_BYTES,
      };
    };
    const responses = new Map<string, { topic: string; topicId: string; partitions: PartitionAnswer[] }>();
    outcomes.forEach((outcome, index) => {
      const answer = outcome instanceof WeirError ? refused(reads[index]!, outcome) : served(reads[index]!, outcome);
      if (!plan.isNews(index, answer)) return;
      const { topic, topicId } = plan.wanted[index]!;
      const key = version >= FIRST_TOPIC_ID_VERSION ? topicId : topic;
      if (!responses.has(key)) responses.set(key, { topic, topicId, partitions: [] });
      responses.get(key)!.partitions.push(answer);
    });
    const throttleTimeMs = chargeFetch(context, outcomes);
    return {
      throttleTimeMs,
      sessionId: plan.sessionId,
      responses: [...responses.values()],
      nodeEndpoints: hints.nodeEndpoints,
    };
  },
  refuse: (_, { errorCode }) => (SESSION_ERRORS.includes(errorCode) ? { errorCode } : CLOSE_CONNECTION),
});
