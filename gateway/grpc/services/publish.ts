import type { OutgoingRecord, Publication } from '#broker/routing/publish-plan';
import type { Published } from '#broker/routing/publishing';
import type { TransactionalProducer } from '#broker/routing/transactional-producer';
import {
  type NewRecord,
  type PublishRequest,
  PublishService,
  type TransactRequest,
} from '#proto/generated/weir/v1/publish_pb';
import { asBuffer } from '#proto/wire';
import { badRequest } from '../errors.ts';
import { type Method, duplex, unary } from '../method.ts';
import { pipeline } from '../pipeline.ts';
import { groupOffsetsOf, optionalNumber } from '../shapes.ts';

const { method } = PublishService;

function nullable(bytes: Uint8Array | undefined): Buffer | null {
  return bytes === undefined ? null : asBuffer(bytes);
}

function recordOf(record: NewRecord): OutgoingRecord {
  return {
    key: nullable(record.key),
    value: nullable(record.value),
    headers: record.headers.map(({ key, value }) => ({ key, value: nullable(value) })),
    timestampMs: optionalNumber(record.timestampMs),
    partition: record.partition,
    delayMs: optionalNumber(record.delayMs),
    deliverAtMs: optionalNumber(record.deliverAtMs),
    ttlMs: optionalNumber(record.ttlMs),
    expiresAtMs: optionalNumber(record.expiresAtMs),
    priority: record.priority,
    dedupId: record.dedupId,
  };
}

function publicationOf({
  topic,
  records,
  producer,
  sequence,
  createTopic,
}: Pick<PublishRequest, 'topic' | 'records' | 'createTopic'> &
  Partial<Pick<PublishRequest, 'producer' | 'sequence'>>): Publication {
  return {
    topic,
    records: records.map(recordOf),
    producer: producer && { id: Number(producer.id), partitionCount: producer.partitionCount },
    sequence,
    missing: createTopic ? 'create' : 'refuse',
  };
}

async function startStep(
  producer: TransactionalProducer,
  { kind }: TransactRequest,
): Promise<{ result: Promise<Published | undefined> }> {
  if (kind.case === 'publish') return { result: (await producer.publish(publicationOf(kind.value))).stored };
  if (kind.case === 'commit' || kind.case === 'abort') await producer.end(kind.case);
  else if (kind.case === 'offsets') {
    const { group: groupId, memberId, generation, offsets } = kind.value;
    const member = memberId === '' ? undefined : { memberId, generation };
    await producer.storeOffsets({ groupId, member, offsets: groupOffsetsOf(offsets) });
  } else throw badRequest('After the first, a request is a publish, offsets, a commit or an abort');
  return { result: Promise.resolve(undefined) };
}

export const publishMethods: Method[] = [
  unary(method.createProducer, async ({ broker, principal, signal }, { topic, createTopic }) => {
    const missing = createTopic ? 'create' : 'refuse';
    return { producer: await broker.routing.publishing.newProducer(principal, topic, { missing, signal }) };
  }),

  unary(method.publish, ({ broker, principal, signal }, request) =>
    broker.routing.publishing.publish(principal, publicationOf(request), signal),
  ),

  duplex(method.publishStream, (context, requests, send) => {
    const run = context.broker.routing.publishing.open(context.principal, context.signal);
    return pipeline(
      context,
      requests,
      async ({ batch }) => {
        if (!batch) throw badRequest('The request has no "batch"');
        return { result: (await run.submit(publicationOf(batch))).stored };
      },
      (batch) => send({ batch }),
    );
  }),

  duplex(method.transact, async (context, requests, send) => {
    const { broker, principal, signal, closing } = context;
    const first = await requests.next(closing);
    if (first?.kind.case !== 'start') throw badRequest('The first request must be "start"');
    const { transactionalId, timeoutMs } = first.kind.value;
    const producer = await broker.routing.startTransacting({
      principal,
      transactionalId,
      timeoutMs: timeoutMs || undefined,
      signal,
    });
    try {
      void send({});
      await pipeline(
        context,
        requests,
        (request) => startStep(producer, request),
        (published) => send({ published }),
      );
    } finally {
      await producer.close();
    }
  }),
];
