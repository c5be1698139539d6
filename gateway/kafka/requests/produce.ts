/** Produce. Versions 0 to 2 carry the old message formats: advertised, since librdkafka compresses only then, but refused. */
import { WRITING } from '#broker/auth/meters';
import type { Outcome } from '#broker/topics/outcome';
import type { Appended, BatchWrite } from '#broker/topics/produce';
import { NO_BYTES } from '#protocol/api';
import { codecOf, isWholeBatch } from '#protocol/batch-header';
import { type ProduceRequest, type ProduceResponse, produceApi } from '#protocol/generated/produce';
import { WeirError, invalid } from '#runtime/errors';
import { type Answer, CLOSE_CONNECTION, NO_ANSWER, type RequestContext, defineHandler } from '../handler.ts';
import { charge, heldBack } from '../throttling.ts';
import { LeaderHints } from '../topic-answers.ts';
import { withoutAbortable } from '../transaction-answers.ts';

const FIRST_BATCH_VERSION = 3;
const FIRST_ZSTD_VERSION = 7;
const FIRST_ABORTABLE_VERSION = 11;
const FIRST_JOINING_VERSION = 12;
const FIRST_TOPIC_ID_VERSION = 13;
const ZSTD = 4;

function refusalOf({ acks }: ProduceRequest, writes: readonly BatchWrite[], version: number): WeirError | undefined {
  if (version < FIRST_BATCH_VERSION) {
    return invalid('UNSUPPORTED_VERSION', `Produce needs version ${FIRST_BATCH_VERSION} or later`);
  }
  if (acks < -1 || acks > 1) return invalid('INVALID_REQUIRED_ACKS', `acks must be 0, 1 or -1, not ${acks}`);
  if (version < FIRST_ZSTD_VERSION && writes.some(({ batch }) => isWholeBatch(batch) && codecOf(batch) === ZSTD)) {
    return invalid('UNSUPPORTED_COMPRESSION_TYPE', `zstd needs Produce version ${FIRST_ZSTD_VERSION} or later`);
  }
  return undefined;
}

function answer(
  request: ProduceRequest,
  writes: readonly BatchWrite[],
  outcomes: readonly Outcome<Appended>[],
  context: RequestContext,
): Answer<ProduceResponse> {
  // Its bytes were charged before the write, so that pipelined requests could not run ahead of their debt.
  const throttleTimeMs = charge(context, 'produce', 0);
  // A closed connection is the only way to tell a producer that takes no answers to look at the metadata again.
  if (request.acks === 0)
    return outcomes.some((outcome) => outcome instanceof WeirError) ? CLOSE_CONNECTION : NO_ANSWER;
  let hints: LeaderHints | undefined;
  let next = 0;
  const responses = request.topicData.map(({ name, topicId, partitionData }) => ({
    name,
    topicId,
    partitionResponses: partitionData.map(({ index }) => {
      const write = writes[next]!;
      const outcome = outcomes[next++]!;
      if (!(outcome instanceof WeirError)) {
        const { baseOffset, appendTimeMs, startOffset } = outcome;
        return { index, baseOffset, logAppendTimeMs: appendTimeMs, logStartOffset: startOffset };
      }
      const error = context.errorOf(outcome);
      if (context.version < FIRST_ABORTABLE_VERSION) error.errorCode = withoutAbortable(error.errorCode);
      hints ??= new LeaderHints(context);
      return { index, baseOffset: -1, ...error, currentLeader: hints.leaderOf(write, error.errorCode) };
    }),
  }));
  return { throttleTimeMs, responses, nodeEndpoints: hints?.nodeEndpoints };
}

function append(
  request: ProduceRequest,
  context: RequestContext,
): Answer<ProduceResponse> | Promise<Answer<ProduceResponse>> {
  const { broker, principal, version } = context;
  const writes: BatchWrite[] = [];
  for (const { name, topicId, partitionData } of request.topicData) {
    const topic = version >= FIRST_TOPIC_ID_VERSION ? { id: topicId } : name;
    for (const { index, records } of partitionData)
      writes.push({ topic, partition: index, batch: records ?? NO_BYTES });
  }
  charge(context, 'produce', context.requestBytes);
  const refusal = refusalOf(request, writes, version);
  if (refusal) return answer(request, writes, new Array<WeirError>(writes.length).fill(refusal), context);
  const answerWhen = request.acks === 0 ? 'appended' : 'safe';
  const { timeoutMs, transactionalId } = request;
  const joining = version < FIRST_JOINING_VERSION ? 'explicit' : 'implicit';
  const transaction = transactionalId === null ? undefined : ({ transactionalId, joining } as const);
  const producing = broker.topics.produce(principal, { writes, timeoutMs, answerWhen, transaction });
  context.admit();
  return producing.then((outcomes) => {
    // A write that failed may still be in a queue, or with the thread that checks batches.
    if (!outcomes.some((outcome) => outcome instanceof WeirError)) context.releaseRequest();
    return answer(request, writes, outcomes, context);
  });
}

export const produce = defineHandler({
  api: produceApi,
  versions: [0, 13],
  pipelined: true,
  handle(request, context) {
    const wait = heldBack(context, WRITING);
    return wait ? wait.then(() => append(request, context)) : append(request, context);
  },
});
