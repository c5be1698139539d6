import { withDeadline } from '#runtime/clock';
import { nodeClock } from '#runtime/node/clock';
import { deferred } from '#runtime/waiting';
import { Access } from './access.ts';
import type { PartitionOffset } from './arguments.ts';
import { Consumer, type ConsumerOptions } from './consumer.ts';
import { Groups } from './groups.ts';
import { closedError, Link, type LinkOptions } from './link.ts';
import { Producer, type ProducerOptions } from './producer.ts';
import { Queues } from './queues.ts';
import { Reader, type ReadOptions } from './reader.ts';
import type { NewRecord } from './records.ts';
import { Topics } from './topics.ts';
import { Transactions, type TransactOptions } from './transactions.ts';
import { Users } from './users.ts';
import { type Handler, Worker, type WorkerOptions } from './worker.ts';

export interface ClientOptions extends LinkOptions {
  /** How the transactional ids that the client makes up begin, for ACLs. `weir-client-` by default. */
  transactionalIdPrefix?: string;
}

const DEFAULT_SERVER = '127.0.0.1:9095';
const DEFAULT_CLOSE_MS = 30_000;

/** A way to a broker or a cluster. One serves a whole process. Every failure is a WeirError. */
export class Client {
  readonly topics: Topics;
  readonly queues: Queues;
  readonly groups: Groups;
  readonly access: Access;
  readonly users: Users;
  private readonly link: Link;
  private readonly transactions: Transactions;
  private readonly sharedProducers = new Map<string, Producer>();
  private readonly producers = new Set<Producer>();
  private readonly workers = new Set<Worker>();
  private readonly readers = new Set<Reader>();
  /** Those whose loops run, each with the end of its loop. */
  private readonly consumers = new Map<Consumer, Promise<void>>();
  private closed: Promise<void> | undefined;
  private takesRecords = true;

  constructor(servers: string | readonly string[], { transactionalIdPrefix, ...options }: ClientOptions) {
    this.link = new Link(servers, options);
    this.transactions = new Transactions(this.link, transactionalIdPrefix);
    this.topics = new Topics(this.link);
    this.queues = new Queues(this.link);
    this.access = new Access(this.link);
    this.groups = new Groups(this.link);
    this.users = new Users(this.link);
  }

  /** Sends through a producer with the default options, which all calls for this topic share. */
  publish(topic: string, record: NewRecord): Promise<PartitionOffset> {
    if (!this.takesRecords) return Promise.reject(closedError('client'));
    let producer = this.sharedProducers.get(topic);
    if (!producer) this.sharedProducers.set(topic, (producer = this.producer(topic)));
    return producer.send(record);
  }

  /** Publishes records, given by topic, so that readers and workers see all of them or none. */
  transact(records: Readonly<Record<string, Iterable<NewRecord>>>, options: TransactOptions = {}): Promise<void> {
    return this.transactions.run(records, options);
  }

  /** A batching, idempotent producer for one topic. */
  producer(topic: string, options: ProducerOptions = {}): Producer {
    if (!this.takesRecords) throw closedError('client');
    const producer: Producer = new Producer(this.link, topic, options, () => this.producers.delete(producer));
    this.producers.add(producer);
    return producer;
  }

  /** Starts running `handler` for the jobs of a subscription. */
  worker(subscription: string, handler: Handler, options: WorkerOptions = {}): Worker {
    this.checkOpen();
    const worker: Worker = new Worker(this.link, subscription, handler, options, () => this.workers.delete(worker));
    this.workers.add(worker);
    return worker;
  }

  /** The records of topics, for a member of a consumer group. It joins when the loop begins. */
  consume(topics: string | readonly string[], options: ConsumerOptions): Consumer {
    this.checkOpen();
    const end = deferred();
    const consumer: Consumer = new Consumer(this.link, [topics].flat(), options, {
      started: () => {
        this.checkOpen();
        this.consumers.set(consumer, end.promise);
      },
      ended: () => {
        this.consumers.delete(consumer);
        end.resolve();
      },
    });
    return consumer;
  }

  /** The records of a topic from a position, with no group and nothing committed. */
  read(topic: string, options: ReadOptions = {}): Reader {
    this.checkOpen();
    const reader: Reader = new Reader(this.link, topic, options, () => this.readers.delete(reader));
    this.readers.add(reader);
    return reader;
  }

  /**
   * Closes workers and stops loops, giving their work up to `timeoutMs` (30 s by default) to end. Then it flushes the
   * producers and disconnects. Do not await it inside a handler or a loop, for which it would wait.
   */
  close({ timeoutMs = DEFAULT_CLOSE_MS }: { timeoutMs?: number } = {}): Promise<void> {
    return (this.closed ??= this.closeAll(timeoutMs));
  }

  private checkOpen(): void {
    if (this.closed) throw closedError('client');
  }

  private async closeAll(timeoutMs: number): Promise<void> {
    for (const loop of [...this.readers, ...this.consumers.keys()]) loop.stop();
    await Promise.allSettled([
      ...[...this.workers].map((worker) => worker.close({ timeoutMs })),
      withDeadline(nodeClock, timeoutMs, Promise.all(this.consumers.values()), () => closedError('client')),
    ]);
    // Handlers and loops may publish to their last moment.
    this.takesRecords = false;
    await Promise.all([...this.producers].map((producer) => producer.close()));
    this.link.close();
  }
}

/**
 * A client for the gRPC listeners at `servers`: `host:port`, or several in an array or with commas between. Any broker
 * answers any call, so a load balancer's address is enough. It connects when it is first used, and again as needed.
 */
export function connect(servers?: string | readonly string[], options: ClientOptions = {}): Client {
  return new Client(servers ?? (process.env.WEIR_SERVER || DEFAULT_SERVER), options);
}
