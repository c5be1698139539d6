/** The drill's applications: stock producers and a consumer group, which know only a bootstrap address. */
import { setTimeout as delay } from 'node:timers/promises';
import kafkajs, { type Kafka, type Message } from 'kafkajs';
import { CODECS, MAX_PLAIN_BYTES } from '#protocol/compression/payload';
import { PRODUCER, kafkaFor } from '../load/kafka.ts';
import { runWithoutRereads, sendByPartition } from '../load/kafka-moves.ts';

export const PARTITIONS = 2;
export const COMPACTED = 'profiles';
export const TRANSACTIONAL = 'payments';
/** Its first records are deleted before the migration. */
export const TRIMMED = 'events-gzip';
export const TOPICS = [...CODECS.map(({ name }) => `events-${name}`), COMPACTED, TRANSACTIONAL];
export const GROUP = 'billing';

const RECORDS_PER_BATCH = 10;
const KEYS = 15;
const PAUSE_MS = 30;
const ABORTED = 'aborted';

// KafkaJS has only gzip built in, and takes the rest as plug-ins.
for (const codec of CODECS.filter(({ name }) => name !== 'gzip')) {
  Object.assign(kafkajs.CompressionCodecs, {
    [codec.id]: () => ({
      compress: ({ buffer }: { buffer: Buffer }) => codec.compress(buffer),
      decompress: (bytes: Buffer) => codec.decompress(bytes, MAX_PLAIN_BYTES),
    }),
  });
}

/** What was acknowledged and what was processed, over all of the drill's phases. A record's value is its name. */
export class Ledger {
  readonly acknowledged = new Set<string>();
  readonly processed = new Set<string>();
  readonly repeated: string[] = [];
  readonly misplaced: string[] = [];
  readonly aborted: string[] = [];
  abortedWrites = 0;
  /** The compacted topic's latest value for each key. */
  readonly latest = new Map<string, string>();
  private readonly lastNumbers = new Map<string, number>();
  private nextNumber = 0;

  batchFor(topic: string, fate = 'kept'): (Message & { key: string; value: string })[] {
    return Array.from({ length: RECORDS_PER_BATCH }, () => {
      const number = this.nextNumber++;
      const key = number % KEYS;
      return { key: `key-${key}`, partition: key % PARTITIONS, value: `${topic} ${fate} ${number}`, headers: { fate } };
    });
  }

  acknowledge(topic: string, batch: readonly { key: string; value: string }[]): void {
    for (const { key, value } of batch) {
      if (topic === COMPACTED) this.latest.set(key, value);
      else this.acknowledged.add(value);
    }
  }

  process(place: string, value: string): void {
    const [, fate, number] = value.split(' ');
    if (fate === ABORTED) this.aborted.push(value);
    if (this.processed.has(value)) this.repeated.push(value);
    else if (Number(number) < (this.lastNumbers.get(place) ?? 0)) this.misplaced.push(value);
    this.processed.add(value);
    this.lastNumbers.set(place, Number(number));
  }

  /** Compaction may take a key's earlier records before they are read. */
  missing(): string[] {
    return [...this.acknowledged, ...this.latest.values()].filter((value) => !this.processed.has(value));
  }
}

export function clientOf(bootstrap: string[]): Kafka {
  return kafkaFor(
    { bootstrap },
    { requestTimeout: 30_000, retry: { retries: 30, initialRetryTime: 50, maxRetryTime: 1000 } },
  );
}

export interface Producers {
  /** Each round writes a batch to every topic. Every third transaction is aborted. */
  readonly rounds: number;
  stop(): Promise<void>;
}

export function startProducers(kafka: Kafka, ledger: Ledger): Producers {
  const plain = kafka.producer({ ...PRODUCER, idempotent: true, maxInFlightRequests: 1 });
  const transactional = kafka.producer({ ...PRODUCER, transactionalId: 'checkout', maxInFlightRequests: 1 });
  let [rounds, isStopping] = [0, false];
  const round = async (): Promise<void> => {
    for (const topic of TOPICS.filter((name) => name !== TRANSACTIONAL)) {
      const messages = ledger.batchFor(topic);
      const compression = CODECS.find(({ name }) => topic.endsWith(name))?.id;
      await sendByPartition(plain, { topic, messages, compression }, PARTITIONS);
      ledger.acknowledge(topic, messages);
    }
    const aborts = rounds % 3 === 1;
    const messages = ledger.batchFor(TRANSACTIONAL, aborts ? ABORTED : undefined);
    const transaction = await transactional.transaction();
    await sendByPartition(transaction, { topic: TRANSACTIONAL, messages }, PARTITIONS);
    await (aborts ? transaction.abort() : transaction.commit());
    if (aborts) ledger.abortedWrites += messages.length;
    else ledger.acknowledge(TRANSACTIONAL, messages);
  };
  let failure: unknown;
  const running = (async () => {
    await Promise.all([plain.connect(), transactional.connect()]);
    for (; !isStopping; rounds++) await round().then(() => delay(PAUSE_MS));
  })().catch((error: unknown) => (failure = error));
  return {
    get rounds() {
      if (failure instanceof Error) throw failure;
      return rounds;
    },
    async stop() {
      isStopping = true;
      await running;
      await Promise.all([plain.disconnect(), transactional.disconnect()]);
      if (failure instanceof Error) throw failure;
    },
  };
}

/** The result stops it, with all that it has processed committed. */
export async function startConsumer(kafka: Kafka, ledger: Ledger): Promise<() => Promise<void>> {
  const consumer = kafka.consumer({ groupId: GROUP, maxWaitTimeInMs: 100, allowAutoTopicCreation: false });
  await consumer.connect();
  await consumer.subscribe({ topics: TOPICS, fromBeginning: true });
  return runWithoutRereads(consumer, ({ topic, partition, message }) =>
    ledger.process(`${topic}-${partition}`, String(message.value)),
  );
}
