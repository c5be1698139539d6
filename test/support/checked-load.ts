/**
 * A load that remembers every acknowledgement, for tests that hurt brokers. KafkaJS runs idempotent writers, a reader at
 * the tail and a committer of offsets. Each repeats a request until it succeeds, so the load outlasts any outage.
 *
 *     const load = await startCheckedLoad({ brokers, seed });
 *     await load.progress();  // …then kill, pause or restart something, and call it again…
 *     await load.finish();
 *     await load.verify();
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { Kafka, logLevel, Partitioners } from 'kafkajs';
import { isFinal } from '../../drills/load/kafka.ts';
import { type History, judge, type Send, type StoredRecord } from '../../drills/load/judge.ts';
import { SeededRandom } from '../simulation/world/random.ts';

export interface LoadOptions {
  /** `host:port` of each broker. */
  brokers: string[];
  seed: number;
  /** Created by the load. */
  topic?: string;
  configs?: Record<string, string | number>;
  partitions?: number;
  writers?: number;
  /** Sizes and counts are drawn from 1 up to these. */
  maxValueBytes?: number;
  maxBatchRecords?: number;
  /** The writers rest once they have sent this much, which bounds the judge's work. */
  maxTotalBytes?: number;
  /** Each client rests this long between requests, which leaves the processor to the brokers. */
  pauseMs?: number;
  /** `none` leaves offset commits out, for a test in which they may be lost. */
  commits?: 'checked' | 'none';
}

const DEFAULTS = {
  topic: 'checked',
  configs: {},
  partitions: 4,
  writers: 3,
  maxValueBytes: 2000,
  maxBatchRecords: 20,
  maxTotalBytes: 512 << 20,
  pauseMs: 0,
  commits: 'checked',
};
const PATIENCE_MS = 120_000;
const RETRY_PAUSE_MS = 25;
const COMMIT_PAUSE_MS = 10;
const RETRY = { retries: 1, initialRetryTime: RETRY_PAUSE_MS };
const RECORD_ID = /^<[^/]+\/(\d+)\/(\d+)>$/;

/** KafkaJS's connection pool. Its public consumer can neither fetch nor commit without first joining a group. */
function openCluster(kafka: Kafka) {
  const create = Object.getOwnPropertySymbols(kafka).find((symbol) => symbol.description.endsWith(':createCluster'));
  return kafka[create]({ metadataMaxAge: 300_000, allowAutoTopicCreation: false, isolationLevel: 0 });
}

export class CheckedLoad {
  readonly options: Required<LoadOptions>;
  ackedRecords = 0;
  ackedBytes = 0;
  /** Commit `n` is the only one for its group and partition, so no later commit can hide its loss. */
  ackedCommits = 0;
  /** How often a request failed and was repeated. */
  retries = 0;

  private readonly history: History;
  private readonly kafka: Kafka;
  private readonly noise: Buffer;
  private readonly acksByWriter: number[];
  private state: 'running' | 'finishing' | 'abandoned' = 'running';
  private ended: Promise<unknown> = Promise.resolve();
  private failure: Error | undefined;
  private lastRetried: Error | undefined;

  constructor(options: LoadOptions) {
    this.options = { ...DEFAULTS, ...options };
    const { brokers, seed, partitions, writers, maxValueBytes } = this.options;
    this.history = { sends: [], shown: Array.from({ length: partitions }, () => []) };
    this.kafka = new Kafka({
      brokers,
      logLevel: logLevel.NOTHING,
      connectionTimeout: 5000,
      requestTimeout: 10_000,
      retry: RETRY,
    });
    this.noise = new SeededRandom(seed, 1).bytes(maxValueBytes + 65_536);
    this.acksByWriter = new Array(writers).fill(0);
  }

  async start(): Promise<void> {
    const { topic, partitions, configs, seed, commits } = this.options;
    const configEntries = Object.entries(configs).map(([name, value]) => ({ name, value: String(value) }));
    const admin = this.kafka.admin();
    await this.persist(() =>
      admin.createTopics({ topics: [{ topic, numPartitions: partitions, configEntries }] }),
    ).finally(() => admin.disconnect());
    const random = new SeededRandom(seed);
    const clients = this.acksByWriter.map((_, writer) => this.write(writer, random.fork()));
    clients.push(this.follow(random.fork()), ...(commits === 'checked' ? [this.commit()] : []));
    this.ended = Promise.all(clients.map((client) => client.catch((error) => (this.failure ??= error))));
  }

  /** Waits until `holds`. Rejects if a client has met an error that it cannot retry. */
  async until(what: string, holds: () => boolean | Promise<boolean>): Promise<void> {
    for (const deadline = Date.now() + PATIENCE_MS; !(await holds()); await sleep(5)) {
      if (this.failure) throw this.failure;
      if (Date.now() > deadline) throw new Error(`waited in vain for ${what}; last retried: ${this.lastRetried}`);
    }
  }

  /** Waits until every writer has had `acks` more acknowledgements, and the committer some too. */
  progress(acks = 5): Promise<void> {
    const [before, commitsBefore] = [[...this.acksByWriter], this.ackedCommits];
    const writersMoved = () =>
      this.isSated || before.every((count, writer) => this.acksByWriter[writer] >= count + acks);
    return this.until(
      'progress',
      () => writersMoved() && (this.options.commits === 'none' || this.ackedCommits > commitsBefore + 1),
    );
  }

  /** Begins nothing new, and waits until all that was begun is acknowledged. */
  async finish(): Promise<void> {
    this.state = 'finishing';
    await this.ended;
    if (this.failure) throw this.failure;
  }

  /** Stops retrying, as when the brokers are gone. What is not acknowledged stays in doubt. */
  async abandon(): Promise<void> {
    this.state = 'abandoned';
    await this.ended;
  }

  /** The key of every acknowledged record. Keys are ASCII, so they can be found in stored bytes. */
  ackedIds(): string[] {
    return this.history.sends.flatMap(({ ids, baseOffset }) => (baseOffset === undefined ? [] : ids));
  }

  /**
   * Reads everything back, and rejects unless each acknowledged record and commit is there once, in order and where it
   * was shown. With `loss: 'tail'`, a partition may end early. Returns the number of records stored.
   */
  async verify({ loss }: { loss?: 'tail' } = {}): Promise<number> {
    if (this.failure) throw this.failure;
    this.state = 'finishing';
    const cluster = openCluster(this.kafka);
    try {
      const logs: StoredRecord[][] = this.history.shown.map(() => []);
      for (const [partition, log] of logs.entries()) {
        while ((await this.persist(() => this.readOn(cluster, partition, log), cluster)) === false);
      }
      const faults = judge(this.history, logs, loss === 'tail' ? logs.map((log) => log.length) : []);
      faults.push(...(await this.commitFaults(cluster)));
      if (faults.length > 0)
        throw new Error(`seed ${this.options.seed}: ${faults.length} faults:\n${faults.slice(0, 10).join('\n')}`);
      return logs.flat().length;
    } finally {
      await cluster.disconnect();
    }
  }

  private get isSated(): boolean {
    return this.ackedBytes >= this.options.maxTotalBytes;
  }

  private async rest(): Promise<void> {
    if (this.options.pauseMs > 0) await sleep(this.options.pauseMs);
  }

  private valueOf(writer: number, sequence: number): Buffer {
    const random = new SeededRandom(sequence, writer);
    const start = random.integer(0, 65_535);
    return this.noise.subarray(start, start + random.integer(1, this.options.maxValueBytes));
  }

  /** Repeats `attempt`, on a fresh view of `cluster` if one is given. Undefined once the load is abandoned. */
  private async persist<T>(attempt: () => Promise<T>, cluster?): Promise<T | undefined> {
    for (let tries = 0, deadline = Date.now() + 5 * PATIENCE_MS; this.state !== 'abandoned'; tries++) {
      try {
        if (cluster && (tries > 0 || !cluster.isConnected())) {
          await cluster.disconnect();
          await cluster.connect();
          await cluster.addTargetTopic(this.options.topic);
          await cluster.refreshMetadata();
        }
        return await attempt();
      } catch (error) {
        if (isFinal(error) || Date.now() > deadline) throw error;
        this.lastRetried = error;
        this.retries++;
        await sleep(RETRY_PAUSE_MS + this.options.pauseMs);
      }
    }
  }

  private async write(writer: number, random: SeededRandom): Promise<void> {
    const { topic, partitions, maxBatchRecords } = this.options;
    const producer = this.kafka.producer({
      idempotent: true,
      retry: RETRY,
      allowAutoTopicCreation: false,
      createPartitioner: Partitioners.DefaultPartitioner,
    });
    try {
      await this.persist(() => producer.connect());
      for (let sequence = 0; this.state === 'running' && !this.isSated;) {
        const partition = random.integer(0, partitions - 1);
        const messages = Array.from({ length: random.integer(1, maxBatchRecords) }, () => {
          return { partition, key: `<${topic}/${writer}/${sequence}>`, value: this.valueOf(writer, sequence++) };
        });
        const send: Send = { writer, partition, ids: messages.map(({ key }) => key) };
        this.history.sends.push(send);
        // After a failure KafkaJS takes its sequence number back, so sending the same records again is a true retry.
        const answers = await this.persist(() => producer.send({ topic, messages, acks: -1, timeout: 5000 }));
        if (!answers) return;
        send.baseOffset = Number(answers[0].baseOffset);
        this.acksByWriter[writer]++;
        this.ackedRecords += messages.length;
        this.ackedBytes += messages.reduce((sum, { value }) => sum + value.length, 0);
        await this.rest();
      }
    } finally {
      await producer.disconnect();
    }
  }

  /** Adds the records that follow `log` to it. Returns whether it has reached the end of the partition. */
  private async readOn(cluster, partition: number, log: StoredRecord[], maxWaitTime = 0): Promise<boolean> {
    const { topic } = this.options;
    const fetchOffset = (log.at(-1)?.offset ?? -1) + 1;
    const [nodeId] = Object.keys(cluster.findLeaderForPartitions(topic, [partition]));
    const topics = [{ topic, partitions: [{ partition, fetchOffset: String(fetchOffset), maxBytes: 4 << 20 }] }];
    const { responses } = await (
      await cluster.findBroker({ nodeId })
    ).fetch({ isolationLevel: 0, maxWaitTime, topics });
    const { messages, highWatermark } = responses[0].partitions[0];
    for (const { offset, key, value } of messages) {
      if (Number(offset) < fetchOffset) continue;
      const [id, writer, sequence] = RECORD_ID.exec(String(key)) ?? [];
      const isSound = id !== undefined && value?.equals(this.valueOf(Number(writer), Number(sequence)));
      log.push({ offset: Number(offset), id: isSound ? id : undefined });
    }
    return (log.at(-1)?.offset ?? -1) + 1 >= Number(highWatermark);
  }

  private async follow(random: SeededRandom): Promise<void> {
    const cluster = openCluster(this.kafka);
    try {
      while (this.state === 'running') {
        const partition = random.integer(0, this.options.partitions - 1);
        await this.persist(() => this.readOn(cluster, partition, this.history.shown[partition], 20), cluster);
        await this.rest();
      }
    } finally {
      await cluster.disconnect();
    }
  }

  private commitAt(count: number) {
    const { topic, partitions } = this.options;
    const committed = { partition: count % partitions, offset: String(count), metadata: `commit ${count}` };
    return { groupId: `${topic}-${Math.floor(count / partitions)}`, committed };
  }

  private async commit(): Promise<void> {
    const cluster = openCluster(this.kafka);
    try {
      for (; this.state === 'running'; await sleep(COMMIT_PAUSE_MS + this.options.pauseMs)) {
        const { groupId, committed } = this.commitAt(this.ackedCommits);
        const topics = [{ topic: this.options.topic, partitions: [committed] }];
        const request = { groupId, groupGenerationId: -1, memberId: '', topics };
        const answer = await this.persist(
          async () => (await cluster.findGroupCoordinator({ groupId })).offsetCommit(request),
          cluster,
        );
        if (answer) this.ackedCommits++;
      }
    } finally {
      await cluster.disconnect();
    }
  }

  private async commitFaults(cluster): Promise<string[]> {
    const faults = [];
    let stored;
    for (let count = 0; count < this.ackedCommits; count++) {
      const { groupId, committed } = this.commitAt(count);
      if (committed.partition === 0) {
        const fetch = async () =>
          (await cluster.findGroupCoordinator({ groupId })).offsetFetch({ groupId, topics: [] });
        stored = (await this.persist(fetch, cluster)).responses[0]?.partitions ?? [];
      }
      const found = stored.find(({ partition }) => partition === committed.partition);
      if (found?.offset === committed.offset && found.metadata === committed.metadata) continue;
      faults.push(`${groupId} committed ${JSON.stringify(committed)}, and has ${JSON.stringify(found)}`);
    }
    return faults;
  }
}

/** Creates the topic and starts the clients. End them with `finish` or `abandon`. */
export async function startCheckedLoad(options: LoadOptions): Promise<CheckedLoad> {
  const load = new CheckedLoad(options);
  await load.start();
  return load;
}
