/**
 * Short forms of the common requests, over a KafkaWire. A topic is `{ name, topicId }`; each request carries both, and
 * its version decides which is sent. Those about one partition return that partition's part of the answer.
 */
import { expect, vi } from 'vitest';
import { buildBatch, readRecords } from '#protocol/records';
import { batchesIn } from './fetched-records.ts';
import { uniqueName } from './kafka-target.ts';

export { batchesIn };

export const EARLIEST = -2;
export const LATEST = -1;
export const MAX_TIMESTAMP = -3;
export const RESOURCE = { topic: 2, broker: 4 };
export const TIMEOUT_MS = 30_000;

const PATIENCE = { timeout: 60_000, interval: 25 };

/** Apache Kafka's brokers learn of a change a moment after its controller has answered, so tests wait to see one. */
export const eventually = (look) => expect.poll(look, PATIENCE);

/** Runs `attempt` until it stops throwing, and returns its result. */
export const retry = (attempt) => vi.waitFor(attempt, PATIENCE);

export function configList(configs) {
  return Object.entries(configs).map(([name, value]) => ({ name, value: String(value) }));
}

/** The answer to a CreateTopics for one topic, with the broker's defaults for what `fields` leaves out. */
export async function requestTopic(wire, fields, { version, validateOnly } = {}) {
  const topic = { name: uniqueName(), numPartitions: -1, replicationFactor: -1, ...fields };
  return (await wire.call('CreateTopics', { topics: [topic], timeoutMs: TIMEOUT_MS, validateOnly }, version)).topics[0];
}

/** Creates a topic and waits until its partitions are served. */
export async function createTopic(wire, { name = uniqueName(), partitions = 1, configs = {} } = {}) {
  const created = await requestTopic(wire, { name, numPartitions: partitions, configs: configList(configs) });
  expect(created).toMatchObject({ error: 'NONE' });
  const topic = { name, topicId: created.topicId };
  for (let partition = 0; partition < partitions; partition++) await untilServed(wire, topic, partition);
  return topic;
}

export function untilServed(wire, topic, partition = 0) {
  return retry(async () =>
    expect(await listOffset(wire, topic, LATEST, { partition })).toMatchObject({ error: 'NONE' }),
  );
}

export async function describeTopic(wire, name, version?) {
  // Before version 4, asking about a topic creates it.
  return (await wire.call('Metadata', { topics: [{ name }], allowAutoTopicCreation: false }, version)).topics[0];
}

/** A batch of text values. `fields` are `buildBatch`'s, and `timestamps` and `keys`, one for each value. */
export function batchOf(values: string[], { timestamps, keys, ...fields } = {}) {
  const nowMs = Date.now();
  const records = values.map((value, index) => ({
    timestamp: timestamps?.[index] ?? nowMs,
    key: keys && Buffer.from(keys[index]),
    value: Buffer.from(value),
  }));
  return buildBatch({ records, ...fields });
}

export function produceRequest(topic, records, { partition = 0, acks = -1 } = {}) {
  return { acks, timeoutMs: TIMEOUT_MS, topicData: [{ ...topic, partitionData: [{ index: partition, records }] }] };
}

export async function produce(wire, topic, records, { version, ...options } = {}) {
  const { responses } = await wire.call('Produce', produceRequest(topic, records, options), version);
  return responses[0].partitionResponses[0];
}

/** Produces one batch, which must be accepted. */
export async function produceValues(wire, topic, values: string[], { partition, ...fields } = {}) {
  const answer = await produce(wire, topic, batchOf(values, fields), { partition });
  expect(answer).toMatchObject({ error: 'NONE' });
  return answer;
}

/** A Fetch that does not wait, unless `fields` say so. `partitions` hold the request's own fields. */
export function fetchRequest(topic, partitions, fields = {}) {
  const filled = partitions.map((wanted) => ({ partition: 0, fetchOffset: 0, partitionMaxBytes: 8 << 20, ...wanted }));
  const topics = [{ topic: topic.name, topicId: topic.topicId, partitions: filled }];
  return { maxWaitMs: 0, minBytes: 1, maxBytes: 32 << 20, topics, ...fields };
}

export async function fetchPartition(wire, topic, wanted = {}, { version, ...fields } = {}) {
  const { responses } = await wire.call('Fetch', fetchRequest(topic, [wanted], fields), version);
  return responses[0].partitions[0];
}

/** The values in a fetched partition whose batches are not compressed. */
export function valuesIn({ records }) {
  return batchesIn(records).flatMap((batch) => readRecords(batch).map(({ value }) => String(value)));
}

export async function fetchValues(wire, topic, wanted?) {
  const fetched = await fetchPartition(wire, topic, wanted);
  expect(fetched).toMatchObject({ error: 'NONE' });
  return valuesIn(fetched);
}

export async function listOffset(wire, topic, timestamp, { partition = 0, version, currentLeaderEpoch } = {}) {
  const topics = [{ name: topic.name, partitions: [{ partitionIndex: partition, timestamp, currentLeaderEpoch }] }];
  return (await wire.call('ListOffsets', { replicaId: -1, topics, timeoutMs: TIMEOUT_MS }, version)).topics[0]
    .partitions[0];
}

export async function endOfEpoch(wire, topic, leaderEpoch, { version, ...fields } = {}) {
  const topics = [{ topic: topic.name, partitions: [{ partition: 0, leaderEpoch, ...fields }] }];
  return (await wire.call('OffsetForLeaderEpoch', { replicaId: -1, topics }, version)).topics[0].partitions[0];
}

export async function deleteRecords(wire, topic, offset, version?) {
  const topics = [{ name: topic.name, partitions: [{ partitionIndex: 0, offset }] }];
  return (await wire.call('DeleteRecords', { topics, timeoutMs: TIMEOUT_MS }, version)).topics[0].partitions[0];
}

/** `which` has a name or a topic id, not both. */
export async function deleteTopic(wire, which, version?) {
  const request = { topics: [which], topicNames: [which.name], timeoutMs: TIMEOUT_MS };
  return (await wire.call('DeleteTopics', request, version)).responses[0];
}

/** `{ id, epoch }` of a new idempotent producer. */
export async function initProducer(wire, version?) {
  const request = { transactionalId: null, transactionTimeoutMs: TIMEOUT_MS };
  return retry(async () => {
    const answer = await wire.call('InitProducerId', request, version);
    expect(answer).toMatchObject({ error: 'NONE' });
    return { id: answer.producerId, epoch: answer.producerEpoch };
  });
}
