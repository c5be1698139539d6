/**
 * From the records of a publish to batches for partitions. It checks every record before it builds anything, and
 * a retry of an idempotent request is cut into the same batches, whenever and wherever it is planned.
 */
import type { TopicRow } from '#metadata/rows';
import { BATCH_HEADER_BYTES, TRANSACTIONAL } from '#protocol/batch-header';
import { partitionOfKey } from '#protocol/murmur2';
import { MAX_PRIORITY, QUEUE_HEADERS, QUEUE_HEADER_PREFIX, queueHeaderProblem } from '#protocol/queue-headers';
import { type NewBatch, type NewRecord, type RecordHeader, buildBatch } from '#protocol/records';
import type { BufferPool } from '#runtime/buffer-pool';
import { WeirError, invalid } from '#runtime/errors';
import { MAX_BATCHES_PER_REQUEST, isNumbered } from '../topics/numbered-producers.ts';
import { type TopicSettings, settingsOf } from '../topics/topic-configs.ts';
import { MAX_RECORDS_PER_PUBLISH } from './limits.ts';

/** The most that a record's lengths, offset and time take, and a header's lengths. */
const RECORD_OVERHEAD_BYTES = 36;
const HEADER_OVERHEAD_BYTES = 10;
/** The last instant that a Date holds. */
const MAX_TIME_MS = 8.64e15;
/** Counted for each time that is worked out here, whatever its digits. */
const TIME_TEXT_BYTES = 16;

export interface OutgoingRecord {
  key: Buffer | null;
  value: Buffer | null;
  headers: readonly RecordHeader[];
  timestampMs?: number;
  partition?: number;
  delayMs?: number;
  deliverAtMs?: number;
  ttlMs?: number;
  expiresAtMs?: number;
  /** 0 and the empty id are not stored. */
  priority?: number;
  dedupId?: string;
}

export interface NumberedProducer {
  id: number;
  /** Records are spread over this many, so that a retry goes where the first try went although the topic has grown. */
  partitionCount: number;
}

export interface Publication {
  topic: string;
  records: readonly OutgoingRecord[];
  /** With both, a retry is harmless. */
  producer?: NumberedProducer;
  sequence?: number;
  missing?: 'refuse' | 'create';
}

export interface PlannedBatch {
  partition: number;
  batch: Buffer;
  /** The loan that holds it. */
  memory: Buffer;
  /** Of its records, in the publication. */
  indexes: number[];
}

export interface PlanOptions {
  topic: TopicRow;
  buffers: BufferPool;
  nowMs: number;
  /** Places the records that have no key. */
  turn: number;
  /** In a transaction: Kafka's identity and sequence for the partition's next batch. */
  stamp?: (partition: number, recordCount: number) => NewBatch['producer'];
}

interface Share {
  partition: number;
  /** Among the request's batches for this partition. */
  place: number;
  records: NewRecord[];
  indexes: number[];
  sizeBytes: number;
}

function bad(message: string): WeirError {
  return invalid('INVALID_RECORD', message);
}

function checkedTime(name: string, valueMs: number): number {
  if (valueMs >= 0 && valueMs <= MAX_TIME_MS) return valueMs;
  throw bad(`its ${name} is ${valueMs} ms, which is ${valueMs < 0 ? 'negative' : 'too large'}`);
}

/** The record's own headers, and those that stand for its other fields. */
function headersOf(record: OutgoingRecord, nowMs: number): readonly RecordHeader[] {
  const { delayMs, deliverAtMs, ttlMs, expiresAtMs, priority, dedupId } = record;
  if (!priority && !dedupId && (delayMs ?? deliverAtMs ?? ttlMs ?? expiresAtMs) === undefined) return record.headers;
  if (delayMs !== undefined && deliverAtMs !== undefined) throw bad('it has both a delay and a delivery time');
  if (ttlMs !== undefined && expiresAtMs !== undefined) throw bad('it has both a TTL and an expiry time');
  if (priority && priority > MAX_PRIORITY) throw bad(`its priority is ${priority}; the highest is ${MAX_PRIORITY}`);
  const dueMs = delayMs === undefined ? deliverAtMs : nowMs + checkedTime('delay', delayMs);
  const endMs = ttlMs === undefined ? expiresAtMs : (dueMs ?? nowMs) + checkedTime('TTL', ttlMs);
  const headers = [...record.headers];
  const add = (key: string, value: string | number): unknown => headers.push({ key, value: Buffer.from(`${value}`) });
  if (dueMs !== undefined) add(QUEUE_HEADERS.deliverAt, checkedTime('delivery time', dueMs));
  if (endMs !== undefined) add(QUEUE_HEADERS.expiresAt, checkedTime('expiry time', endMs));
  if (priority) add(QUEUE_HEADERS.priority, priority);
  if (dedupId) add(QUEUE_HEADERS.dedupId, dedupId);
  return headers;
}

function storedForm(
  record: OutgoingRecord,
  settings: TopicSettings,
  nowMs: number,
): Required<Omit<NewRecord, 'offset'>> {
  const { key, value } = record;
  if (key === null && settings.compacts) throw bad('it has no key, which a compacted topic needs');
  const timestamp = checkedTime('timestamp', record.timestampMs ?? nowMs);
  const isTooFar =
    timestamp < nowMs - settings.maxTimestampBehindMs || timestamp > nowMs + settings.maxTimestampAheadMs;
  const isStamped = settings.timestampType === 'LogAppendTime';
  if (isTooFar && !isStamped) {
    const config = `message.timestamp.${timestamp < nowMs ? 'before' : 'after'}.max.ms`;
    throw invalid('INVALID_TIMESTAMP', `its timestamp ${timestamp} is further from now than ${config} allows`);
  }
  const headers = headersOf(record, nowMs);
  for (const { key: name, value: text } of headers) {
    if (text === null || !name.startsWith(QUEUE_HEADER_PREFIX)) continue;
    const rules = { nowMs, retentionMs: settings.deletes ? settings.retentionMs : Infinity, isStamped };
    const problem = queueHeaderProblem({ key: name, value: text }, timestamp, rules);
    if (problem) throw bad(problem);
  }
  return { timestamp, key, value, headers };
}

function sizeAtMost({ key, value, headers = [] }: NewRecord): number {
  let sizeBytes = RECORD_OVERHEAD_BYTES + (key?.length ?? 0) + (value?.length ?? 0);
  for (const header of headers) {
    const valueBytes = Math.max(header.value?.length ?? 0, TIME_TEXT_BYTES);
    sizeBytes += HEADER_OVERHEAD_BYTES + Buffer.byteLength(header.key) + valueBytes;
  }
  return sizeBytes;
}

function routingKeyOf({ key, headers }: NewRecord): Buffer | null | undefined {
  return key ?? headers?.findLast((header) => header.key === QUEUE_HEADERS.dedupId)?.value;
}

function checkPublication({ records, producer, sequence = 0 }: Publication, topic: TopicRow): void {
  if (records.length === 0 || records.length > MAX_RECORDS_PER_PUBLISH) {
    throw invalid('INVALID_REQUEST', `A publish has 1 to ${MAX_RECORDS_PER_PUBLISH} records, not ${records.length}`);
  }
  if (!producer) return;
  const { id, partitionCount } = producer;
  if (!isNumbered(id) || !Number.isSafeInteger(id)) throw invalid('UNKNOWN_PRODUCER_ID', `There is no producer ${id}`);
  if (sequence < 0) throw invalid('INVALID_REQUEST', `The sequence is ${sequence}; it cannot be negative`);
  if (partitionCount < 1 || partitionCount > topic.shardIds.length) {
    const has = `the topic ${topic.name} has ${topic.shardIds.length}`;
    throw invalid('INVALID_REQUEST', `The producer spreads records over ${partitionCount} partitions, and ${has}`);
  }
}

/** The batches of one partition come in order. */
export function planPublication(
  publication: Publication,
  { topic, buffers, nowMs, turn, stamp }: PlanOptions,
): PlannedBatch[] {
  checkPublication(publication, topic);
  const { records, producer, sequence = 0 } = publication;
  const settings = settingsOf(topic);
  const spread = producer?.partitionCount ?? topic.shardIds.length;
  const keylessPartition = (producer ? (producer.id % spread) + sequence : turn) % spread;
  const shares: Share[] = [];
  const filling = new Map<number, Share>();

  const add = (record: OutgoingRecord, index: number): void => {
    const stored = storedForm(record, settings, nowMs);
    const routingKey = record.partition === undefined && routingKeyOf(stored);
    const partition = routingKey ? partitionOfKey(routingKey, spread) : (record.partition ?? keylessPartition);
    if (topic.shardIds[partition] === undefined) {
      throw invalid('UNKNOWN_TOPIC_OR_PARTITION', `the topic ${topic.name} has no partition ${partition}`);
    }
    const sizeBytes = sizeAtMost(stored);
    let share = filling.get(partition);
    if (!share || share.sizeBytes + sizeBytes > settings.maxBatchBytes) {
      share = {
        partition,
        place: share ? share.place + 1 : 0,
        records: [],
        indexes: [],
        sizeBytes: BATCH_HEADER_BYTES,
      };
      if (producer && share.place === MAX_BATCHES_PER_REQUEST) {
        const limit = `${MAX_BATCHES_PER_REQUEST} times max.message.bytes`;
        throw invalid('MESSAGE_TOO_LARGE', `with it, the request holds more than ${limit} for one partition`);
      }
      shares.push(share);
      filling.set(partition, share);
    }
    share.records.push(stored);
    share.indexes.push(index);
    share.sizeBytes += sizeBytes;
  };
  records.forEach((record, index) => {
    try {
      add(record, index);
    } catch (error) {
      throw error instanceof WeirError ? refusalOf(index, error) : error;
    }
  });

  return shares.map(({ partition, place, records: stored, indexes, sizeBytes }) => {
    const identity = producer
      ? { id: producer.id, epoch: place, baseSequence: sequence }
      : stamp?.(partition, stored.length);
    const memory = buffers.take(sizeBytes);
    const batch = buildBatch({ records: stored, memory, producer: identity, attributes: stamp ? TRANSACTIONAL : 0 });
    if (batch.length <= settings.maxBatchBytes) return { partition, batch, memory, indexes };
    const sizes = `it takes ${batch.length} bytes, and the topic's max.message.bytes is ${settings.maxBatchBytes}`;
    throw refusalOf(indexes[0]!, invalid('MESSAGE_TOO_LARGE', sizes));
  });
}

function refusalOf(index: number, { kind, code, message }: WeirError): WeirError {
  return new WeirError(kind, `Record ${index} of the request is refused, so none is stored: ${message}`, { code });
}
