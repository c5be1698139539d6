/**
 * Publishes to one topic, in batches, on one stream.
 *
 * Invariants: batches are sent in the order in which they were opened and answered in that order; a batch that has been
 * sent never changes, and keeps its producer and sequence number, so that sending it again doubles nothing.
 */
import type { MessageInitShape } from '@bufbuild/protobuf';
import type { Connection, Duplex } from '#proto/connection';
import {
  type PublishResponse,
  PublishService,
  type PublishStreamRequestSchema,
  type PublishStreamResponse,
} from '#proto/generated/weir/v1/publish_pb';
import { kindOf, WeirError } from '#runtime/errors';
import { Queue } from '#runtime/queue';
import { KiB, MiB } from '#runtime/sizes';
import { type Deferred, deferred } from '#runtime/waiting';
import { checkWhole, MAX_INT32, type PartitionOffset } from './arguments.ts';
import { Backoff, closedError, endedError, type Link } from './link.ts';
import { type NewRecord, sizeOf, type WireRecord, wireRecord } from './records.ts';

export interface ProducerOptions {
  /** Creates the topic, with the broker's defaults, if it does not exist. On by default. */
  createTopic?: boolean;
  /** The size at which a batch is full. 256 KiB by default. A larger record travels alone. */
  batchBytes?: number;
  /** How long a batch waits for more records. By default it leaves at the end of this turn of the event loop. */
  lingerMs?: number;
  /** With this much unacknowledged, `send` rejects with PRODUCER_FULL. 256 MiB by default. */
  maxPendingBytes?: number;
}

type Request = MessageInitShape<typeof PublishStreamRequestSchema>;

interface Batch {
  readonly records: WireRecord[];
  readonly answer: Deferred<PublishResponse>;
  readonly openedAtMs: number;
  sizeBytes: number;
  request?: Request;
}

/** The broker remembers this many requests of a producer. */
const MAX_UNANSWERED = 5;
/** The broker ends a stream, unanswered requests and all, at one over 16 MiB. */
const MAX_RECORD_BYTES = 16 * MiB - KiB;
const MAX_BATCH_RECORDS = 10_000;
/** An idle stream is ended, since it would keep the process alive. */
const IDLE_MS = 1000;

export class Producer {
  private readonly createTopic: boolean;
  private readonly batchBytes: number;
  private readonly lingerMs: number;
  private readonly maxPendingBytes: number;
  /** Those not answered yet, oldest first. The first `sent` are on the stream. */
  private readonly batches = new Queue<Batch>();
  private sent = 0;
  private pendingBytes = 0;
  /** The last batch, while it still takes records. */
  private open: Batch | undefined;
  private identity: { id: bigint; partitionCount: number } | undefined;
  private sequence = 0;
  private stream: Duplex<Request, PublishStreamResponse> | undefined;
  private running: Promise<void> | undefined;
  private isClosed = false;

  constructor(
    private readonly link: Link,
    readonly topic: string,
    options: ProducerOptions,
    private readonly onClose: () => void,
  ) {
    this.createTopic = options.createTopic ?? true;
    this.batchBytes = checkWhole('batchBytes', options.batchBytes, 1, 3 * MiB) ?? 256 * KiB;
    this.lingerMs = checkWhole('lingerMs', options.lingerMs, 0, link.timeoutMs >> 1) ?? 0;
    this.maxPendingBytes = checkWhole('maxPendingBytes', options.maxPendingBytes, 1) ?? 256 * MiB;
  }

  /**
   * Resolves once the record is safe. Records of one partition are stored in the order of the calls, whether or not
   * each is awaited. Leave the record's buffers unchanged until then.
   */
  send(record: NewRecord): Promise<PartitionOffset> {
    try {
      if (this.pendingBytes >= this.maxPendingBytes) {
        const message = `${this.pendingBytes} bytes await their acks; await ready() between sends, or use sendAll()`;
        throw new WeirError('retriable', message, { code: 'PRODUCER_FULL' });
      }
      const batch = this.add(record);
      const index = batch.records.length - 1;
      return batch.answer.promise.then(({ partitions, offsets }) => ({
        partition: partitions[index]!,
        offset: Number(offsets[index]),
      }));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /**
   * Publishes any number of records in bounded memory, taking them as fast as the broker does. Resolves with their
   * count once all are safe. It stops at the first failure, and rejects once the records under way have their answers.
   */
  async sendAll(records: Iterable<NewRecord> | AsyncIterable<NewRecord>): Promise<number> {
    let count = 0;
    let last: Batch | undefined;
    let answered: Promise<unknown> | undefined;
    let failure: { error: unknown } | undefined;
    const take = (record: NewRecord): void => {
      if (failure) throw failure.error;
      const batch = this.add(record);
      count++;
      if (batch !== last) answered = (last = batch).answer.promise.catch((error: unknown) => (failure ??= { error }));
    };
    try {
      if (Symbol.iterator in records) {
        for (const record of records) {
          if (!this.hasRoom) await this.ready();
          take(record);
        }
      } else {
        for await (const record of records) {
          if (!this.hasRoom) await this.ready();
          take(record);
        }
      }
    } finally {
      await answered;
    }
    if (failure) throw failure.error;
    return count;
  }

  /** Resolves once more records would not just pile up. Await it between sends that you do not await. */
  async ready(): Promise<void> {
    while (!this.hasRoom) await this.batches.peek()!.answer.promise.catch(() => undefined);
  }

  /** Resolves once every record sent so far has its answer. Failures go to those who sent the records. */
  async flush(): Promise<void> {
    this.seal(this.open);
    await this.batches.at(this.batches.length - 1)?.answer.promise.catch(() => undefined);
  }

  /** Flushes, and refuses further records. */
  async close(): Promise<void> {
    this.isClosed = true;
    await this.flush();
    this.stream?.cancel();
    await this.running;
    this.onClose();
  }

  private get hasRoom(): boolean {
    return this.batches.length <= 2 * MAX_UNANSWERED && this.pendingBytes < this.maxPendingBytes;
  }

  private add(given: NewRecord): Batch {
    if (this.isClosed) throw closedError('producer');
    const record = wireRecord(given);
    const sizeBytes = sizeOf(record);
    if (sizeBytes > MAX_RECORD_BYTES) {
      const message = `a record of ${sizeBytes} bytes exceeds the ${MAX_RECORD_BYTES} that a request can carry`;
      throw new WeirError('invalid', message, { code: 'MESSAGE_TOO_LARGE' });
    }
    let batch = this.open;
    if (!batch || batch.sizeBytes + sizeBytes > this.batchBytes || batch.records.length === MAX_BATCH_RECORDS) {
      this.seal(batch);
      batch = this.openBatch();
    }
    batch.records.push(record);
    batch.sizeBytes += sizeBytes;
    this.pendingBytes += sizeBytes;
    return batch;
  }

  private openBatch(): Batch {
    const batch: Batch = { records: [], answer: deferred(), openedAtMs: performance.now(), sizeBytes: 0 };
    this.batches.push(batch);
    this.open = batch;
    // While the stream is full, the batch goes on taking records; `transmit` seals it when its turn comes.
    const due = (): void => void (this.sent < MAX_UNANSWERED && this.seal(batch));
    if (this.lingerMs === 0) setImmediate(due);
    else setTimeout(due, this.lingerMs);
    return batch;
  }

  private seal(batch: Batch | undefined): void {
    if (!batch || batch !== this.open) return;
    this.open = undefined;
    this.running ??= this.run();
    this.transmit();
  }

  private transmit(): void {
    const { stream, identity } = this;
    if (!stream || !identity) return;
    for (let batch; this.sent < MAX_UNANSWERED && (batch = this.batches.at(this.sent)); this.sent++) {
      if (batch === this.open) {
        if (performance.now() - batch.openedAtMs < this.lingerMs - 1) return;
        this.open = undefined;
      }
      if (!batch.request && this.sequence === MAX_INT32) {
        // A new identity is made for the next stream.
        if (this.sent === 0) stream.cancel();
        return;
      }
      const { topic, createTopic } = this;
      batch.request ??= {
        batch: { topic, createTopic, records: batch.records, producer: { ...identity }, sequence: this.sequence++ },
      };
      stream.send(batch.request);
    }
  }

  /** Keeps a stream open for as long as there are batches. */
  private async run(): Promise<void> {
    const backoff = new Backoff();
    do {
      let connection: Connection | undefined;
      try {
        await this.identify();
        connection = this.link.connection;
        await this.exchange(connection, backoff);
      } catch (cause) {
        if (this.batches.length === 0) break;
        const error = connection ? this.link.failed(connection, cause) : (cause as WeirError);
        if (this.link.mayPass(error)) {
          await backoff.pause();
          while (this.isOverdue(this.batches.peek())) this.fail(error);
        } else if (connection) {
          this.fail(error);
        } else {
          while (this.batches.length > 0) this.fail(error);
        }
      }
    } while (this.batches.length > 0);
    this.running = undefined;
  }

  private async identify(): Promise<void> {
    if (this.identity && (this.sequence < MAX_INT32 || this.batches.peek()?.request)) return;
    const { topic, createTopic } = this;
    const { producer } = await this.link.call(PublishService.method.createProducer, { topic, createTopic });
    this.identity = { id: producer!.id, partitionCount: producer!.partitionCount };
    this.sequence = 0;
  }

  private async exchange(connection: Connection, backoff: Backoff): Promise<void> {
    const stream = connection.duplex(PublishService.method.publishStream);
    let failure: WeirError | undefined;
    let answeredAtMs = performance.now();
    this.stream = stream;
    // Ends the stream when it has been idle, or its oldest batch is overdue.
    const watch = setInterval(() => {
      const oldest = this.batches.peek();
      if (oldest ? !this.isOverdue(oldest) : performance.now() - answeredAtMs < IDLE_MS) return;
      // An old batch on a stream that makes progress has only waited for its turn.
      if (oldest && performance.now() - answeredAtMs < Math.min(this.link.timeoutMs / 2, 5000)) return;
      const message = `a publish to ${this.topic} had no answer within ${this.link.timeoutMs} ms`;
      failure = new WeirError('unknown-outcome', message, { code: 'REQUEST_TIMED_OUT' });
      this.stream = undefined;
      stream.cancel();
    }, IDLE_MS / 4);
    try {
      this.transmit();
      for await (const { batch: answer } of stream) {
        this.identity!.partitionCount = answer!.partitionCount;
        this.sent--;
        this.takeOldest().answer.resolve(answer!);
        answeredAtMs = performance.now();
        backoff.reset();
        this.transmit();
      }
      throw endedError();
    } catch (error) {
      throw failure ?? error;
    } finally {
      clearInterval(watch);
      this.stream = undefined;
      this.sent = 0;
    }
  }

  private isOverdue(batch: Batch | undefined): boolean {
    return batch !== undefined && performance.now() - batch.openedAtMs > this.link.timeoutMs;
  }

  private takeOldest(): Batch {
    const batch = this.batches.shift()!;
    this.pendingBytes -= batch.sizeBytes;
    if (batch === this.open) this.open = undefined;
    return batch;
  }

  private fail(error: WeirError): void {
    const batch = this.takeOldest();
    // The last try wrote nothing, but an earlier one may have.
    const mayHaveLanded = batch.request !== undefined && kindOf(error) === 'retriable';
    const details = { code: error.code, cause: error };
    batch.answer.reject(mayHaveLanded ? new WeirError('unknown-outcome', error.message, details) : error);
  }
}
