/** ShareFetch 1–2. Version 2 can renew locks (KIP-1222) and hold to a count of records (KIP-1206). */
import { NO_BYTES } from '#protocol/api';
import { shareFetchApi } from '#protocol/generated/share-fetch';
import { invalid, WeirError } from '#runtime/errors';
import { defineHandler } from '../handler.ts';
import { acknowledgementsOf, answerOf } from '../share-answers.ts';
import { statusOf } from '../topic-answers.ts';

/** By Kafka's number. */
const MODES = ['whole-batches', 'record-limit'] as const;

export const shareFetch = defineHandler({
  api: shareFetchApi,
  versions: [1, 2],
  async handle(request, context) {
    const { maxRecords, maxBytes, minBytes, maxWaitMs, batchSize, shareAcquireMode, forgottenTopicsData } = request;
    const mode = MODES[shareAcquireMode];
    if (!mode) throw invalid('INVALID_REQUEST', `There is no acquire mode ${shareAcquireMode}`);
    const result = await context.broker.shares.fetch(context.principal, {
      ...acknowledgementsOf(request, context),
      maxRecords,
      maxBytes,
      minBytes,
      maxWaitMs,
      batchRecords: batchSize,
      mode,
      forgotten: forgottenTopicsData.flatMap(({ topicId, partitions }) =>
        partitions.map((partition) => ({ topicId, partition })),
      ),
    });
    return answerOf(result, context, ({ acquired, refusal }) => {
      const { errorCode: acknowledgeErrorCode, errorMessage: acknowledgeErrorMessage } = statusOf(refusal, context);
      const records = acquired instanceof WeirError ? undefined : acquired;
      return {
        ...statusOf(acquired, context),
        acknowledgeErrorCode,
        acknowledgeErrorMessage,
        records: records?.batches ?? NO_BYTES,
        acquiredRecords: records?.ranges,
      };
    });
  },
  refuse: (_, error) => error,
});
