/** Real brokers on a real etcd and MinIO. All of it ends with the test, or for `sharedCluster` with the suite. */
import { rm } from 'node:fs/promises';
import { afterAll, beforeAll, beforeEach, expect, onTestFailed, onTestFinished, vi } from 'vitest';
import type { LoadOptions } from './checked-load.ts';
import { startEtcd } from './etcd.ts';
import { layoutFrom, reassign } from './kafka-layout.ts';
import { configList, requestTopic, untilServed } from './kafka-requests.ts';
import { connectKafka } from './kafka-wire.ts';
import { startMinio } from './minio.ts';
import { describeWith } from './programs-suite.ts';
import { loadOn, newBucket } from './system.ts';
import { type Exit, prepareWeir, type Weir, type WeirOptions, WeirProcess } from './weir.ts';
import { startWitness } from './witness.ts';

export const IS_FULL = process.env.WEIR_TEST_FULL === '1';
export const KILLS = Number(process.env.WEIR_TEST_KILLS ?? (IS_FULL ? 20 : 3));
/** The short one is still longer than a lease. */
export const OUTAGE_MS = 1000 * Number(process.env.WEIR_TEST_OUTAGE_SECONDS ?? (IS_FULL ? 30 : 4));
export const SECRET = 'a secret of the tests';

/** On a small machine, what a load takes of the processor is missing for the brokers that start. */
const WITNESS_PAUSE_MS = IS_FULL ? 10 : 40;
const PATIENCE = { timeout: 120_000, interval: 100 };

export function describeCluster(name: string, body: () => void, programs = []) {
  vi.setConfig({ testTimeout: 300_000 + KILLS * 30_000 + 4 * OUTAGE_MS });
  return describeWith(['minio', 'etcd', 'go-clients', ...programs], name, body);
}

/** Repeats `attempt` until it stops throwing. */
export const waitFor = <T>(attempt: () => T) => vi.waitFor(attempt, PATIENCE);

export function runWeir(args: string[], env?: Record<string, string>): Promise<Exit> {
  return new WeirProcess(args, { env }).exited;
}

/** A connection for the rest of the test. */
export async function wireTo(weir: Pick<Weir, 'bootstrap'>) {
  const wire = await connectKafka(weir.bootstrap);
  onTestFinished(() => wire.close());
  return wire;
}

/** The broker's log lines with this message. */
export function logged(weir: Weir, message: string) {
  const lines = weir.output().match(/^\{"level".*\}$/gm) ?? [];
  return lines.map((line) => JSON.parse(line)).filter(({ msg }) => msg === message);
}

/** Is given whatever has to be ended. */
type Defer = (end: () => Promise<void>) => void;

export class TestCluster {
  /** By node id. Broker `n` is in zone `n`, with etcd's member `n`. */
  readonly brokers = new Map<number, Weir>();
  readonly bucket;
  /** The topic of the latest `underLoad`. */
  private loadedTopic: string;
  private loads = 0;

  constructor(
    readonly minio,
    readonly etcd,
    private readonly options: WeirOptions,
    private readonly defer: Defer,
  ) {
    this.bucket = newBucket(minio);
  }

  /** In order of node id, whichever was prepared first. */
  get running(): Weir[] {
    return [...this.brokers].sort(([a], [b]) => a - b).flatMap(([, weir]) => (weir.isRunning ? weir : []));
  }

  /** The flags that make a broker one of this cluster. */
  get joinArgs(): string[] {
    return ['--etcd', this.etcd.endpoints.join(','), '--cluster-secret', SECRET];
  }

  /** A broker with new ports and an empty folder. It is not started, and not counted in `brokers`. */
  async prepare(nodeId: number, joinArgs = this.joinArgs): Promise<Weir> {
    const args = [...joinArgs, '--node-id', `${nodeId}`, '--zone', `zone-${nodeId}`, ...(this.options.args ?? [])];
    const weir = await prepareWeir(this.bucket.options({ ...this.options, args }));
    this.defer(() => weir.dispose());
    return weir;
  }

  async add(nodeId: number): Promise<Weir> {
    const weir = await this.prepare(nodeId);
    this.brokers.set(nodeId, weir);
    await weir.start();
    return weir;
  }

  /** If the present test fails, it prints the end of each broker's output. */
  explainFailure(): void {
    onTestFailed(() => this.brokers.forEach((weir) => console.error(weir.output().slice(-8000))));
  }

  /** SIGKILL, and the data folder is deleted. */
  async destroy(nodeId: number): Promise<void> {
    await this.brokers.get(nodeId).kill();
    await this.brokers.get(nodeId).deleteDataDir();
  }

  async destroyEtcd(members = this.etcd.members): Promise<void> {
    await Promise.all(members.map((member) => member.kill()));
    await Promise.all(members.map((member) => rm(member.dataDir, { recursive: true })));
  }

  async etcdLeader() {
    return waitFor(async () => {
      for (const [index, endpoint] of this.etcd.endpoints.entries()) {
        const metrics = await (await fetch(`${endpoint}/metrics`)).text();
        if (/^etcd_server_is_leader 1$/m.test(metrics)) return this.etcd.members[index];
      }
      throw new Error('etcd has no leader');
    });
  }

  /** Runs `weir cluster <args>` against a running broker. */
  command(...args: string[]): Promise<Exit> {
    return runWeir(['cluster', ...args, '--server', `127.0.0.1:${this.running[0].ports.grpc}`]);
  }

  /** What `weir cluster status --json` prints. */
  async status() {
    const { code, stdout, stderr } = await this.command('status', '--json');
    expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
    return JSON.parse(stdout);
  }

  restoreMetadata(): Promise<Exit> {
    const { args, env } = this.bucket.options({ args: this.joinArgs });
    return runWeir(['metadata', 'restore', ...args], env);
  }

  /** Waits until every running broker lists just the running ones, has a mirror if it can, and knows every leader. */
  whole(): Promise<void> {
    return waitFor(async () => {
      const nodeIds = [...this.brokers].flatMap(([nodeId, weir]) => (weir.isRunning ? nodeId : [])).sort();
      for (const weir of this.running) {
        const layout = await layoutFrom(weir);
        expect(layout.nodeIds).toEqual(nodeIds);
        expect(Object.values(layout.leaders).flat()).not.toContain(-1);
        expect(await weir.metric('weir_mirror_up')).toBe(Number(nodeIds.length > 1));
      }
    });
  }

  /**
   * Waits until the cluster is whole and every running broker leads a partition. Name a `topic` only if it is the one
   * that is busy: the balancer evens out the load of all topics together.
   */
  async spread(topic?: string): Promise<void> {
    await this.whole();
    await waitFor(async () => {
      const { nodeIds, leaders } = await layoutFrom(this.running[0]);
      expect([...new Set(topic ? leaders[topic] : Object.values(leaders).flat())].sort()).toEqual(nodeIds);
    });
  }

  /** Waits until the cluster is whole, and deals the checked load's partitions out, so that each broker has some to lose. */
  async deal(): Promise<void> {
    await this.whole();
    const { nodeIds, leaders } = await layoutFrom(this.running[0]);
    const owners = leaders[this.loadedTopic].map((_, partition) => nodeIds[partition % nodeIds.length]);
    const replicas = owners.map((nodeId) => [nodeId]);
    expect(await reassign(await wireTo(this.running[0]), this.loadedTopic, replicas)).toEqual(owners.map(() => 'NONE'));
    await waitFor(async () => expect((await layoutFrom(this.running[0])).leaders[this.loadedTopic]).toEqual(owners));
  }

  /** A new topic of one partition, which the balancer leaves on `leaderId`. */
  async pinnedTopic(leaderId = 1, configs = {}) {
    const wire = await wireTo(this.brokers.get(leaderId));
    const { name, topicId } = await requestTopic(wire, { numPartitions: 1, configs: configList(configs) });
    expect(await reassign(wire, name, [[leaderId]])).toEqual(['NONE']);
    const topic = { name, topicId };
    await untilServed(wire, topic);
    return { topic, leaderId };
  }

  /** A connection to the broker that `informant` names as the leader of partition 0. */
  async wireToLeader(topic, informant = this.running[0]) {
    return wireTo(this.brokers.get((await layoutFrom(informant)).leaders[topic.name][0]));
  }

  /** The checked load, and stock clients beside it. `verify` ends both and judges them. */
  async underLoad(options: Partial<LoadOptions> = {}) {
    const brokers = [...this.brokers.values()];
    this.loadedTopic = `checked-${++this.loads}`;
    const [witness, load] = await Promise.all([
      startWitness(
        brokers.map(({ bootstrap }) => bootstrap),
        `witness-${this.loads}`,
        WITNESS_PAUSE_MS,
      ),
      loadOn(brokers, { topic: this.loadedTopic, partitions: 6, maxValueBytes: 200, pauseMs: 40, ...options }),
    ]);
    const verify = async () => {
      await load.progress();
      await load.finish();
      await Promise.all([load.verify(), witness.verify()]);
      for (const weir of this.brokers.values()) expect(weir.output()).not.toMatch(/^weir: |"level":(50|"error")/m);
    };
    return { load, verify };
  }
}

/** Balancing looks often, so that a broker that has joined soon has partitions to lose. */
async function startServers({ etcdMembers = 3, ...options }, defer: Defer): Promise<TestCluster> {
  const own = (server) => (defer(() => server.close()), server);
  const [minio, etcd] = await Promise.all([startMinio().then(own), startEtcd({ members: etcdMembers }).then(own)]);
  const tuning = { balanceIntervalMs: 500, ...options.tuning };
  return new TestCluster(minio, etcd, { ...options, tuning }, defer);
}

async function addBrokers(cluster: TestCluster, count: number): Promise<void> {
  await Promise.all(Array.from({ length: count }, (_, index) => cluster.add(index + 1)));
  await cluster.whole();
}

export async function startCluster({ brokers = 3, ...options } = {}): Promise<TestCluster> {
  const cluster = await startServers(options, onTestFinished);
  cluster.explainFailure();
  await addBrokers(cluster, brokers);
  return cluster;
}

/** One cluster for the tests of a suite, which get it from the result. All but the last must leave it running. */
export function sharedCluster({ brokers = 3, ...options } = {}): () => TestCluster {
  const ends: (() => Promise<void>)[] = [];
  let cluster: TestCluster;
  beforeAll(async () => {
    cluster = await startServers(options, (end) => ends.unshift(end));
    await addBrokers(cluster, brokers);
  });
  beforeEach(() => cluster.explainFailure());
  afterAll(async () => {
    for (const end of ends) await end();
  });
  return () => cluster;
}
