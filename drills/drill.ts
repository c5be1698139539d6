/** What a drill is given to work with. */
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { withBroker } from '#cli/remote/call';
import { securityOf } from '#cli/remote/credentials';
import { counted } from '#cli/remote/output';
import { refusal } from '#cli/settings/values';
import { type Client, type ClientOptions, connect, type Topics } from '#client/index';
import { ClusterService } from '#proto/generated/weir/v1/cluster_pb';
import { messageOf } from '#runtime/errors';
import { DEFAULT_TIMEOUT_MS, type DrillOptions } from './catalog.ts';
import { type ClusterOptions, LocalCluster, type Programs } from './local-cluster.ts';
import type { Recorder } from './recorder.ts';
import { isWhole, type Status, statusOf, type Target, tokenOf } from './target.ts';

/** A drill throws this when something that it needs is missing. That is neither a pass nor a miss. */
export class CannotRun extends Error {}

export interface Surroundings {
  programs: Programs;
  /** A folder that is deleted afterwards. */
  scratch: string;
  /** Aborts at Ctrl-C. */
  signal: AbortSignal;
}

const POLL_MS = 50;

export class Drill<Options extends DrillOptions = DrillOptions> {
  readonly quick: boolean;
  readonly scratch: string;
  signal: AbortSignal;
  readonly programs: Programs;
  /** How long a client or a step may wait. */
  readonly timeoutMs: number;
  /** Those that it has started. */
  readonly clusters: LocalCluster[] = [];
  private readonly tag = randomUUID().slice(0, 8);
  private readonly deferred: (() => unknown)[] = [];

  constructor(
    readonly options: Options,
    readonly report: Recorder,
    surroundings: Surroundings,
  ) {
    this.quick = options.quick ?? false;
    this.timeoutMs = options.timeout ?? DEFAULT_TIMEOUT_MS;
    ({ scratch: this.scratch, signal: this.signal, programs: this.programs } = surroundings);
  }

  /** `end` is called when the drill is over, however it ends; the last one first. */
  defer(end: () => unknown): void {
    this.deferred.push(end);
  }

  /** Resolves once every broker is ready. `whole` then waits for their mirrors. */
  async startCluster(options: ClusterOptions = {}): Promise<LocalCluster> {
    const { brokers = 3 } = options;
    this.report.step(`Starting MinIO, etcd and ${counted(brokers, 'broker')}`);
    const dataDir = join(this.scratch, `cluster-${this.clusters.length + 1}`);
    const place = { dataDir, programs: this.programs, defer: this.defer.bind(this) };
    const cluster = await LocalCluster.prepare(options, place).catch((error: unknown) => {
      throw new CannotRun(messageOf(error));
    });
    this.clusters.push(cluster);
    const starts = Array.from({ length: brokers }, (_, index) => cluster.add(index + 1));
    await Promise.allSettled(starts);
    await Promise.all(starts);
    this.report.describe('Cluster', `${counted(brokers, 'broker')}, MinIO and etcd, all on this machine`);
    return cluster;
  }

  /** The user's cluster if they gave `--server`, and otherwise a local one that is whole. */
  async target(local: ClusterOptions = {}): Promise<Target> {
    const { server } = this.options;
    if (server === undefined) return this.whole(await this.startCluster(local));
    const ask = (each: string): Promise<Status> =>
      withBroker({ ...this.options, server: each }, ({ call }) => call(ClusterService.method.getClusterStatus, {}));
    const { brokers, clusterId } = await Promise.any(server.map(ask)).catch(({ errors }: AggregateError) => {
      throw new CannotRun(messageOf(errors[0]));
    });
    this.report.describe('Cluster', `${clusterId} at ${server.join(', ')}, with ${counted(brokers.length, 'broker')}`);
    return {
      servers: [...new Set([...server, ...brokers.map(({ grpcAddress }) => grpcAddress).filter(Boolean)])],
      bootstrap: brokers.map(({ kafkaAddress }) => kafkaAddress),
      metricsUrls: this.options.metrics ?? [],
      security: securityOf(this.options),
    };
  }

  /** Waits until the running brokers, and no others, serve with mirrors and own every partition. */
  async whole(cluster: LocalCluster): Promise<LocalCluster> {
    await this.until('the cluster to be whole', async () => isWhole(await statusOf(cluster), cluster.running.length));
    return cluster;
  }

  /** A client that is closed afterwards. It outlasts any fault that a drill causes. */
  connect({ servers, security }: Pick<Target, 'servers' | 'security'>, options: ClientOptions = {}): Client {
    const client = connect(servers, { timeoutMs: this.timeoutMs, ...security, ...options });
    this.defer(() => Promise.race([client.close({ timeoutMs: 0 }), delay(1000)]));
    return client;
  }

  /** The same client, as plain data for another process. */
  async clientPlan({ servers, security = {} }: Target): Promise<{ servers: string[]; client: ClientOptions }> {
    return { servers, client: { ...security, token: await tokenOf(security), timeoutMs: this.timeoutMs } };
  }

  sleep(durationMs: number): Promise<void> {
    return delay(durationMs, undefined, { signal: this.signal });
  }

  /** A wait that Ctrl-C only cuts short: the drill then goes on to its verdict. */
  async sleepOrInterrupt(durationMs: number): Promise<void> {
    await this.sleep(durationMs).catch(() => (this.signal = new AbortController().signal));
  }

  /** A name of its own for a topic, a subscription or a group. */
  nameFor(purpose: string): string {
    return `weir-drill-${purpose}-${this.tag}`;
  }

  /** Makes a topic, which on the user's cluster is deleted afterwards. */
  async createTopic(weir: Client, purpose: string, options: Parameters<Topics['create']>[1]): Promise<string> {
    const { name } = await weir.topics.create(this.nameFor(purpose), options);
    this.deferOnServer(() => weir.topics.delete(name));
    return name;
  }

  /** `defer`, for what need not be undone on a local cluster. */
  deferOnServer(end: () => unknown): void {
    if (this.options.server) this.defer(end);
  }

  /** Calls `look` every `intervalMs`, never twice at once, until the result is called. A failed look is skipped. */
  every(intervalMs: number, look: () => unknown): () => void {
    let isOn = true;
    void (async () => {
      for (; isOn; await delay(intervalMs))
        await Promise.resolve()
          .then(look)
          .catch(() => undefined);
    })();
    const stop = (): void => void (isOn = false);
    this.defer(stop);
    return stop;
  }

  /** Asks until the answer is truthy, and returns it. An error counts as a no, and is quoted if time runs out. */
  async until<T>(what: string, ask: () => T | Promise<T>, timeoutMs = this.timeoutMs): Promise<NonNullable<T>> {
    let lastError = '';
    for (const deadlineMs = performance.now() + timeoutMs; performance.now() < deadlineMs; await this.sleep(POLL_MS)) {
      try {
        const answer = await ask();
        if (answer) return answer;
      } catch (error) {
        lastError = `; the last error was: ${messageOf(error)}`;
      }
    }
    throw refusal(`waited ${timeoutMs / 1000} s in vain for ${what}${lastError}`);
  }

  /** For the runner. */
  async end(): Promise<void> {
    for (let end; (end = this.deferred.pop());) {
      try {
        await end();
      } catch (error) {
        this.report.step(`Could not clean up: ${messageOf(error)}`);
      }
    }
  }
}
