/** ShareFetch 1–2. Version 2 can renew locks (KIP-1222) and hold to a count of records (KIP-1206). */
import { READING } from '#broker/auth/meters';
import { NO_BYTES } from '#protocol/api';
import { shareFetchApi } from '#protocol/generated/share-fetch';
import { totalBytes } from '#protocol/writer';
import { invalid, WeirError } from '#runtime/errors';
import { defineHandler } from '../handler.ts';
import { acknowledgementsOf, answerOf } from '../share-answers.ts';
import { charge, fetchLimitBytes, heldBack } from '../throttling.ts';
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
    await heldBack(context, READING);
    const result = await context.broker.shares.fetch(context.principal, {
      ...acknowledgementsOf(request, context),
      maxRecords,
      maxBytes: Math.min(maxBytes, fetchLimitBytes(context)),
      minBytes,
      maxWaitMs,
      batchRecords: batchSize,
      mode,
      allocate: context.allocate,
      forgotten: forgottenTopicsData.flatMap(({ topicId, partitions }) =>
        partitions.map((partition) => ({ topicId, partition })),
      ),
    });
    let sizeBytes = 0;
    const answer = answerOf(result, context, ({ acquired, refusal }) => {
      const { errorCode: acknowledgeErrorCode, errorMessage: acknowledgeErrorMessage } = statusOf(refusal, context);
      const records = acquired instanceof WeirError ? undefined : acquired;
      sizeBytes += records ? totalBytes([records.batches].flat()) : 0;
      return {
        ...statusOf(acquired, context),
        acknowledgeErrorCode,
        acknowledgeErrorMessage,
        records: records?.batches ?? NO_BYTES,
        acquiredRecords: records?.ranges,
      };
    });
    return { ...answer, throttleTimeMs: charge(context, 'fetch', sizeBytes) };
  },
  refuse: (_, error) => error,
});
