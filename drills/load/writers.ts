/** The two idempotent producers of a load. Each follows its timetable, and repeats a write until it is acknowledged. */
import { setTimeout as delay } from 'node:timers/promises';
import type { Client } from '#client/index';
import { KiB } from '#runtime/sizes';
import type { Target } from '../target.ts';
import type { Send } from './judge.ts';
import { isFinal, kafkaFor, PRODUCER } from './kafka.ts';
import type { Payloads } from './payload.ts';
import type { Timetable } from './timetable.ts';

export interface Writing {
  writer: number;
  topic: string;
  partitions: number;
  timeoutMs: number;
  payloads: Payloads;
  timetable: Timetable;
  /** `finishing` begins nothing new. `abandoned` also stops repeating. */
  state(): 'running' | 'finishing' | 'abandoned';
  begun(send: Send): void;
  acknowledged(send: Send, firstSequence: number, baseOffset: number): void;
}

const BATCH_BYTES = 256 * KiB;
const RETRY_PAUSE_MS = 50;

interface Turn {
  partition: number;
  records: (ReturnType<Payloads['record']> & { partition: number })[];
  firstSequence: number;
}

/** What is due goes to one partition, and the partitions take turns. */
async function* turnsOf(writing: Writing): AsyncGenerator<Turn> {
  const { writer, timetable, payloads, partitions } = writing;
  const most = Math.max(1, Math.floor(BATCH_BYTES / (payloads.sizeBytes + 32)));
  for (let [sequence, turn] = [0, 0]; ; turn++) {
    const length = Math.min(most, await timetable.due(sequence));
    if (writing.state() !== 'running') return;
    const partition = turn % partitions;
    const records = Array.from({ length }, (_, at) => ({ ...payloads.record(writer, sequence + at), partition }));
    yield { partition, records, firstSequence: sequence };
    sequence += length;
  }
}

export async function writeByGrpc(weir: Client, writing: Writing): Promise<void> {
  const producer = weir.producer(writing.topic, { createTopic: false });
  let failure: { error: unknown } | undefined;
  let last: Promise<unknown> | undefined;
  for await (const { partition, records, firstSequence } of turnsOf(writing)) {
    if (failure) break;
    // The client cuts its own batches, so only single records are sure to stay together.
    records.forEach((record, at) => {
      const send: Send = { writer: writing.writer, partition, ids: [record.key] };
      writing.begun(send);
      last = producer.send(record).then(
        ({ offset }) => writing.acknowledged(send, firstSequence + at, offset),
        (error: unknown) => (failure ??= { error }),
      );
    });
    await producer.ready();
  }
  await last;
  if (failure) throw failure.error;
}

export async function writeByKafka(target: Target, writing: Writing): Promise<void> {
  const retry = { retries: 1, initialRetryTime: RETRY_PAUSE_MS };
  const producer = kafkaFor(target, { retry }).producer({ ...PRODUCER, idempotent: true, retry });
  async function persist<T>(attempt: () => Promise<T>): Promise<T> {
    for (const deadlineMs = performance.now() + writing.timeoutMs; ; await delay(RETRY_PAUSE_MS)) {
      try {
        return await attempt();
      } catch (error) {
        if (isFinal(error) || writing.state() === 'abandoned' || performance.now() > deadlineMs) throw error;
      }
    }
  }
  try {
    await persist(() => producer.connect());
    for await (const { partition, records, firstSequence } of turnsOf(writing)) {
      const send: Send = { writer: writing.writer, partition, ids: records.map(({ key }) => key) };
      writing.begun(send);
      // After a failure KafkaJS takes its sequence number back, so sending the same records again is a true retry.
      const request = { topic: writing.topic, messages: records, acks: -1, timeout: 5000 };
      const [answer] = await persist(() => producer.send(request));
      writing.acknowledged(send, firstSequence, Number(answer!.baseOffset));
    }
  } finally {
    await producer.disconnect();
  }
}
