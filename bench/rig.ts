/** The servers of one stage of the benchmark. Each starts when it is first asked for, and all end with the rig. */
import { randomUUID } from 'node:crypto';
import { mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { startEtcd } from '../test/support/etcd.ts';
import { startKafka } from '../test/support/kafka.ts';
import { startMinio } from '../test/support/minio.ts';
import { prepareWeir, type Weir } from '../test/support/weir.ts';
import type { Load } from './load.ts';

export interface Settings {
  walBytes: number;
  /** Scales every size and duration. Below 1, runs only show that the benchmark works. */
  scale: number;
  weirArgs: string[];
  nodeArgs: string[];
  tuning: object;
  soakMinutes: number;
}

/** Brokers, as a load sees them. */
export interface Target {
  brokers: string[];
  replicas: number;
  topicConfigs: Record<string, string>;
  /** The processes whose CPU time and memory count. */
  pids(): number[];
}

export const CLUSTER_SIZE = 3;

function pidsOf(servers): number[] {
  const pids = servers.map(({ pid }) => pid);
  if (pids.includes(undefined)) throw new Error('a server has exited, or runs in a container and cannot be measured');
  return pids;
}

export function targetOf(weirs: Weir[], others = []): Target {
  const brokers = weirs.map(({ bootstrap }) => bootstrap);
  return { brokers, replicas: weirs.length, topicConfigs: {}, pids: () => pidsOf([...weirs, ...others]) };
}

export class Rig {
  private readonly started = new Map<string, Promise<unknown>>();
  private readonly weirs = new Set<Weir>();
  private readonly servers: { close(): Promise<void> }[] = [];
  private names = 0;

  constructor(
    readonly settings: Settings,
    readonly load: Load,
    private readonly folder: string,
  ) {}

  /** Node writes a profile only at a clean stop. */
  get isProfiling(): boolean {
    return this.settings.nodeArgs.includes('--cpu-prof');
  }

  /** A name that this rig has not given before. */
  newName(prefix: string): string {
    return `${prefix}-${++this.names}`;
  }

  once<T>(name: string, start: () => Promise<T>): Promise<T> {
    if (!this.started.has(name)) this.started.set(name, start());
    return this.started.get(name) as Promise<T>;
  }

  /** A broker with an empty folder, not started yet. */
  async newWeir({ args = [], env = {}, tuning = {} } = {}): Promise<Weir> {
    const { walBytes, weirArgs, nodeArgs } = this.settings;
    const dataDir = await this.newFolder('weir');
    const weir = await prepareWeir({
      dataDir,
      env,
      nodeArgs,
      tuning: { ...tuning, ...this.settings.tuning },
      args: ['--wal-size', `${walBytes}`, ...args, ...weirArgs],
    });
    this.weirs.add(weir);
    return weir;
  }

  /** Stops cleanly, which is when Node writes a profile. A broker that has died is reported with what it printed. */
  async dismiss(weir: Weir): Promise<void> {
    this.weirs.delete(weir);
    if (weir.isRunning) await weir.stop();
    else if (weir.process?.child.exitCode !== 0 && !weir.process?.child.killed)
      console.error(weir.output().slice(-4000));
    await weir.deleteDataDir();
  }

  weir(): Promise<Target> {
    return this.once('weir', async () => {
      const weir = await this.newWeir();
      await weir.start();
      return targetOf([weir]);
    });
  }

  /** etcd has three members, as Kafka has three controllers, and its CPU time counts as Weir's. */
  weirCluster(): Promise<Target> {
    return this.once('weir-cluster', async () => {
      const { weirs, etcd } = await this.newCluster({ args: ['--bucket', await this.newFolder('bucket')] });
      return targetOf(weirs, etcd.members);
    });
  }

  /** Brokers 1 and up, on the bucket that `args` name. `newBroker` prepares one more. */
  async newCluster({ args, env = {}, tuning = {} }: { args: string[]; env?: Record<string, string>; tuning?: object }) {
    const etcd = this.own(await startEtcd({ members: CLUSTER_SIZE, dataDir: await this.newFolder('etcd') }));
    const shared = [...args, '--etcd', etcd.endpoints.join(','), '--cluster-secret', randomUUID()];
    const newBroker = (nodeId: number) => this.newWeir({ args: [...shared, '--node-id', `${nodeId}`], env, tuning });
    const weirs: Weir[] = [];
    for (let nodeId = 1; nodeId <= CLUSTER_SIZE; nodeId++) {
      weirs.push(await newBroker(nodeId));
      await weirs.at(-1).start();
    }
    return { weirs, etcd, newBroker };
  }

  /** Kafka's defaults, except that a new group does not wait for more members. No timed part includes that wait. */
  async newKafka(nodes: number) {
    const properties = { 'group.initial.rebalance.delay.ms': 0 };
    const kafka = this.own(await startKafka({ nodes, properties, heap: '1g', dataDir: await this.newFolder('kafka') }));
    const topicConfigs = nodes > 1 ? { 'min.insync.replicas': '2' } : {};
    const target: Target = { brokers: kafka.brokers, replicas: nodes, topicConfigs, pids: () => pidsOf(kafka.nodes) };
    return { kafka, target };
  }

  minio() {
    return this.server('minio', (dataDir) => startMinio({ dataDir }));
  }

  /** The one server of this name, in a folder of its own. */
  server<T extends { close(): Promise<void> }>(name: string, start: (dataDir: string) => Promise<T>): Promise<T> {
    return this.once(name, async () => this.own(await start(await this.newFolder(name))));
  }

  /** Lends `use` a rig whose servers end with it. */
  async apart<T>(use: (rig: Rig) => Promise<T>): Promise<T> {
    const rig = new Rig(this.settings, this.load, await this.newFolder('rig'));
    return use(rig).finally(() => rig.close());
  }

  async close(): Promise<void> {
    const failures = [];
    for (const weir of this.weirs) await this.dismiss(weir).catch((error) => failures.push(error));
    await Promise.all(this.servers.map((server) => server.close()));
    await rm(this.folder, { recursive: true, force: true });
    if (failures.length > 0) throw failures[0];
  }

  private own<T extends { close(): Promise<void> }>(server: T): T {
    this.servers.push(server);
    return server;
  }

  async newFolder(prefix: string): Promise<string> {
    const path = join(this.folder, this.newName(prefix));
    await mkdir(path, { recursive: true });
    return path;
  }
}
