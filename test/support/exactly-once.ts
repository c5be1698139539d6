/** For tests of exactly-once processing on a cluster: an input that is known, programs that are killed, and a reader. */
import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { setTimeout as delay } from 'node:timers/promises';
import { expect, onTestFinished } from 'vitest';
import { endOffsetOf } from '#protocol/batch-header';
import { IS_FULL, type TestCluster, waitFor } from './cluster.ts';
import { batchesIn, committedRecordsIn } from './fetched-records.ts';
import { batchOf, describeTopic, fetchPartition, initProducer, produce, requestTopic } from './kafka-requests.ts';
import { READ_COMMITTED } from './kafka-transactions.ts';
import { connectKafka } from './kafka-wire.ts';

export const PARTITIONS = 3;
const FEED_REST_MS = IS_FULL ? 50 : 150;

/** A client program that is started again whenever it ends. */
export class Supervised {
  /** What all its processes have printed. */
  readonly lines: string[] = [];
  errors = '';
  private child;
  private isClosed = false;

  constructor(private readonly commandLine: () => string[]) {
    this.launch();
    onTestFinished(() => {
      this.isClosed = true;
      this.kill();
    });
  }

  count(line: string): number {
    return this.lines.filter((printed) => printed === line).length;
  }

  kill(): void {
    this.child.kill('SIGKILL');
  }

  private launch(): void {
    const [command, ...args] = this.commandLine();
    this.child = spawn(command, args, { stdio: ['ignore', 'pipe', 'pipe'] });
    createInterface({ input: this.child.stdout }).on('line', (line) => this.lines.push(line));
    this.child.stderr.on('data', (chunk) => (this.errors = (this.errors + chunk).slice(-4000)));
    this.child.on('close', () => setTimeout(() => this.isClosed || this.launch(), 200));
  }
}

/** A topic that is written and read through whichever brokers are alive. */
export class FollowedTopic {
  /** The committed records that `catchUp` has read, by partition. */
  readonly records = Array.from({ length: PARTITIONS }, () => []);
  private readonly positions = new Array(PARTITIONS).fill(0);
  private readonly wires = new Map();

  private constructor(
    private readonly cluster: TestCluster,
    readonly name: string,
  ) {
    onTestFinished(() => this.wires.forEach((wire) => wire.close()));
  }

  static async create(cluster: TestCluster, name: string): Promise<FollowedTopic> {
    const followed = new FollowedTopic(cluster, name);
    const { error, topicId } = await requestTopic(await followed.wireTo(cluster.running[0]), {
      name,
      numPartitions: PARTITIONS,
    });
    expect(error).toBe('NONE');
    return Object.assign(followed, { topic: { name, topicId } });
  }

  get values(): string[][] {
    return this.records.map((records) => records.map(({ value }) => String(value)));
  }

  /** Reads on, once. Resolves to whether no partition has an open transaction or anything more to read. */
  async catchUp(): Promise<boolean> {
    const reading = this.positions.map(async (fetchOffset, partition) => {
      const fetched = await fetchPartition(
        await this.leaderOf(partition),
        this.topic,
        { partition, fetchOffset },
        READ_COMMITTED,
      );
      if (fetched.error !== 'NONE' || fetchOffset !== this.positions[partition]) return false;
      this.records[partition].push(...committedRecordsIn(fetched));
      if (fetched.records.length > 0) this.positions[partition] = endOffsetOf(batchesIn(fetched.records).at(-1));
      return this.positions[partition] === fetched.highWatermark;
    });
    return (await Promise.all(reading)).every(Boolean);
  }

  /** Each partition's last stable offset and end, in words. */
  async describe(): Promise<string> {
    const ends = this.positions.map(async (fetchOffset, partition) => {
      const wire = await this.leaderOf(partition);
      const fetched = await fetchPartition(wire, this.topic, { partition, fetchOffset }, READ_COMMITTED);
      return `stable to ${fetched.lastStableOffset} of ${fetched.highWatermark}`;
    });
    return `${this.name}: ${(await Promise.all(ends)).join(', ')}`;
  }

  /** Writes `valueOf(0)`, `valueOf(1)`… once each, until `stop`, which resolves to what each partition was given. */
  async feed(valueOf: (index: number) => string) {
    const producer = await initProducer(await this.wireTo(this.cluster.running[0]));
    const sent = Array.from({ length: PARTITIONS }, () => []);
    let isFeeding = true;
    onTestFinished(() => void (isFeeding = false));
    const feeding = (async () => {
      for (let round = 0; isFeeding; round++) {
        const partition = round % PARTITIONS;
        const values = Array.from({ length: 5 }, (_, at) => valueOf(5 * round + at));
        const batch = batchOf(values, { producer: { ...producer, baseSequence: sent[partition].length } });
        await waitFor(async () => {
          expect((await produce(await this.leaderOf(partition), this.topic, batch, { partition })).error).toBe('NONE');
        });
        sent[partition].push(...values);
        await delay(FEED_REST_MS);
      }
    })();
    feeding.catch(() => undefined);
    return {
      sent,
      async stop() {
        isFeeding = false;
        await feeding;
        return sent;
      },
    };
  }

  private async leaderOf(partition: number) {
    const { partitions } = await describeTopic(await this.wireTo(this.cluster.running[0]), this.name);
    return this.wireTo(this.cluster.brokers.get(partitions[partition].leaderId));
  }

  private async wireTo({ bootstrap }) {
    if (this.wires.get(bootstrap)?.socket.destroyed === false) return this.wires.get(bootstrap);
    const wire = await connectKafka(bootstrap);
    if (this.wires.get(bootstrap)?.socket.destroyed === false) wire.close();
    else this.wires.set(bootstrap, wire);
    return this.wires.get(bootstrap);
  }
}
