import type { OutgoingRecord, Publication } from '#broker/routing/publish-plan';
import { type NewRecord, type PublishRequest, PublishService } from '#proto/generated/weir/v1/publish_pb';
import { asBuffer } from '#proto/wire';
import { badRequest } from '../errors.ts';
import { type Method, duplex, unary } from '../method.ts';
import { pipeline } from '../pipeline.ts';
import { optionalNumber } from '../shapes.ts';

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

function publicationOf({ topic, records, producer, sequence, createTopic }: PublishRequest): Publication {
  return {
    topic,
    records: records.map(recordOf),
    producer: producer && { id: Number(producer.id), partitionCount: producer.partitionCount },
    sequence,
    missing: createTopic ? 'create' : 'refuse',
  };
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
];
