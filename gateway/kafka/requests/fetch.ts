/** Fetch, from version 4, the first with record batches. No sessions: session id 0 tells clients to send full requests. */
import { NO_BYTES } from '#protocol/api';
import { ErrorCode } from '#protocol/generated/error-codes';
import { fetchApi } from '#protocol/generated/fetch';
import { WeirError } from '#runtime/errors';
import { defineHandler } from '../handler.ts';
import { LeaderHints } from '../topic-answers.ts';

const FIRST_STORAGE_ERROR_VERSION = 6;
const FIRST_TOPIC_ID_VERSION = 13;
const READ_COMMITTED = 1;

export const fetch = defineHandler({
  api: fetchApi,
  versions: [4, 18],
  async handle(request, context) {
    const { broker, principal, version, signal } = context;
    if (request.sessionId !== 0 && request.sessionEpoch > 0) return { errorCode: ErrorCode.FETCH_SESSION_ID_NOT_FOUND };
    const reads = request.topics.flatMap(({ topic: name, topicId, partitions }) => {
      const topic = version >= FIRST_TOPIC_ID_VERSION ? { id: topicId } : name;
      return partitions.map(({ partition, currentLeaderEpoch, fetchOffset, partitionMaxBytes }) => ({
        topic,
        partition,
        leaderEpoch: currentLeaderEpoch,
        offset: fetchOffset,
        maxBytes: partitionMaxBytes,
      }));
    });
    const { minBytes, maxBytes, maxWaitMs } = request;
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
    let next = 0;
    const responses = request.topics.map(({ topic, topicId, partitions }) => ({
      topic,
      topicId,
      partitions: partitions.map(({ partition: partitionIndex }) => {
        const read = reads[next]!;
        const outcome = outcomes[next++]!;
        if (!(outcome instanceof WeirError)) {
          const { batches, startOffset, endOffset, stableOffset, aborted = [] } = outcome;
          return {
            partitionIndex,
            highWatermark: endOffset,
            lastStableOffset: stableOffset,
            logStartOffset: startOffset,
            abortedTransactions: isolation === 'committed' ? aborted : null,
            records: batches,
          };
        }
        const { errorCode } = context.errorOf(outcome);
        const isTooNew = errorCode === ErrorCode.KAFKA_STORAGE_ERROR && version < FIRST_STORAGE_ERROR_VERSION;
        return {
          partitionIndex,
          errorCode: isTooNew ? ErrorCode.NOT_LEADER_OR_FOLLOWER : errorCode,
          highWatermark: -1,
          currentLeader: hints.leaderOf(read, errorCode),
          records: NO_BYTES,
        };
      }),
    }));
    return { responses, nodeEndpoints: hints.nodeEndpoints };
  },
});
