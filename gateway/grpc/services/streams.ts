import type { Consumer, ConsumerOptions } from '#broker/routing/consumer';
import type { Piece, Visibility } from '#broker/routing/topic-reader';
import {
  type ConsumeRequest,
  type ConsumeRequest_Join,
  type ConsumeResponseSchema,
  type RecordBatchSchema,
  StreamService,
} from '#proto/generated/weir/v1/stream_pb';
import { Condition } from '#runtime/waiting';
import { badRequest, failureOf } from '../errors.ts';
import { MAX_UNANSWERED_BYTES, MAX_UNANSWERED_REQUESTS } from '../limits.ts';
import { type Method, type Reply, type Requests, type Send, duplex, serverStream } from '../method.ts';
import { groupOffsetsOf, positionOf } from '../shapes.ts';

const { method } = StreamService;

function batchOf({ records, ...place }: Piece): Reply<typeof RecordBatchSchema> {
  return {
    ...place,
    records: records.map(({ offset, timestamp, key, value, headers }) => ({
      offset,
      timestampMs: timestamp,
      key,
      value,
      headers,
    })),
  };
}

function visibilityOf({ readUncommitted }: { readUncommitted: boolean }): Visibility {
  return readUncommitted ? 'uncommitted' : 'committed';
}

function optionsOf(join: ConsumeRequest_Join): ConsumerOptions {
  return {
    groupId: join.group,
    topics: join.topics,
    from: positionOf(join.from) ?? { at: 'earliest' },
    clientId: join.clientId || 'grpc',
    releaseTimeoutMs: join.releaseTimeoutMs,
    sessionTimeoutMs: join.sessionTimeoutMs || undefined,
    credit: join.credit ?? Infinity,
    visibility: visibilityOf(join),
  };
}

/** Passes on what a member says after joining. It does not wait for a commit, so that credit is never behind one. */
async function listen(
  consumer: Consumer,
  requests: Requests<ConsumeRequest>,
  send: Send<typeof ConsumeResponseSchema>,
  { signal, fail }: { signal: AbortSignal; fail: (error: unknown) => void },
): Promise<void> {
  const answered = new Condition();
  const unanswered = { count: 0, bytes: 0 };
  for (let request; (request = await requests.next());) {
    const { kind } = request;
    if (kind.case === 'credit') consumer.grant(kind.value.records);
    else if (kind.case === 'release') consumer.release(kind.value.generation);
    else if (kind.case !== 'commit') throw badRequest('After the first, a request is a commit, a release or credit');
    else {
      const sizeBytes = requests.lastSizeBytes;
      unanswered.count++;
      unanswered.bytes += sizeBytes;
      consumer
        .commit(groupOffsetsOf(kind.value.offsets))
        .then((refusal) => send({ kind: { case: 'committed', value: { failure: refusal && failureOf(refusal) } } }))
        .then(() => {
          unanswered.count--;
          unanswered.bytes -= sizeBytes;
          answered.notify();
        }, fail);
      await answered.until(
        () => unanswered.count < MAX_UNANSWERED_REQUESTS && unanswered.bytes < MAX_UNANSWERED_BYTES,
        signal,
      );
    }
  }
}

export const streamMethods: Method[] = [
  serverStream(method.read, async ({ broker, principal, closing }, request, send) => {
    const read = {
      topic: request.topic,
      from: positionOf(request.from) ?? { at: 'earliest' },
      partitions: request.partitions.length > 0 ? request.partitions : undefined,
      until: request.follow ? 'ever' : 'end',
      visibility: visibilityOf(request),
    } as const;
    for await (const piece of broker.routing.reading.read(principal, read, closing))
      await send({ batch: batchOf(piece) });
  }),

  duplex(method.consume, async ({ broker, principal, signal, closing }, requests, send) => {
    const first = await requests.next(closing);
    if (first?.kind.case !== 'join') throw badRequest('The first request must be "join"');
    const consumer = broker.routing.newConsumer(principal, optionsOf(first.kind.value), { signal, closing });
    let failure: Error | undefined;
    const fail = (error: unknown): void => {
      failure ??= error as Error;
      consumer.leave();
    };
    listen(consumer, requests, send, { signal, fail }).then(() => consumer.leave(), fail);
    await consumer.run({
      assign: (value) => send({ kind: { case: 'assign', value } }),
      piece: (piece) => send({ kind: { case: 'batch', value: batchOf(piece) } }),
      revoke: (generation) => send({ kind: { case: 'revoke', value: { generation } } }),
    });
    if (failure) throw failure;
  }),
];
