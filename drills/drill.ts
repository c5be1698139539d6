/** What a drill is given to work with. */
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { counted } from '#cli/remote/output';
import { refusal } from '#cli/settings/values';
import { type Client, type ClientOptions, connect } from '#client/index';
import { messageOf } from '#runtime/errors';
import type { DrillOptions } from './catalog.ts';
import { type ClusterOptions, LocalCluster, type Programs } from './local-cluster.ts';
import type { Recorder } from './recorder.ts';
import { isWhole, statusOf, type Target } from './target.ts';

/** A drill throws this when something that it needs is missing. That is neither a pass nor a miss. */
export class CannotRun extends Error {}

export interface Surroundings {
  programs: Programs;
  /** A folder that is deleted afterwards. */
  scratch: string;
  /** Aborts at Ctrl-C. */
  signal: AbortSignal;
}

const PATIENCE_MS = 120_000;
const POLL_MS = 50;

export class Drill<Options extends DrillOptions = DrillOptions> {
  readonly quick: boolean;
  readonly scratch: string;
  readonly signal: AbortSignal;
  readonly programs: Programs;
  /** Those that it has started. */
  readonly clusters: LocalCluster[] = [];
  private readonly deferred: (() => unknown)[] = [];

  constructor(
    readonly options: Options,
    readonly report: Recorder,
    surroundings: Surroundings,
  ) {
    this.quick = options.quick ?? false;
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
    const { brokers, clusterId } = await statusOf({ servers: server }).catch((error: unknown) => {
      throw new CannotRun(messageOf(error));
    });
    this.report.describe('Cluster', `${clusterId} at ${server.join(', ')}, with ${counted(brokers.length, 'broker')}`);
    return {
      servers: [...new Set([...server, ...brokers.map(({ grpcAddress }) => grpcAddress).filter(Boolean)])],
      bootstrap: brokers.map(({ kafkaAddress }) => kafkaAddress),
      metricsUrls: this.options.metrics ?? [],
    };
  }

  /** Waits until the running brokers, and no others, serve with mirrors and own every partition. */
  async whole(cluster: LocalCluster): Promise<LocalCluster> {
    await this.until('the cluster to be whole', async () => isWhole(await statusOf(cluster), cluster.running.length));
    return cluster;
  }

  /** A client that is closed afterwards. It outlasts any fault that a drill causes. */
  connect({ servers }: Pick<Target, 'servers'>, options: ClientOptions = {}): Client {
    const client = connect(servers, { timeoutMs: PATIENCE_MS, ...options });
    this.defer(() => Promise.race([client.close({ timeoutMs: 0 }), delay(1000)]));
    return client;
  }

  sleep(durationMs: number): Promise<void> {
    return delay(durationMs, undefined, { signal: this.signal });
  }

  /** Asks until the answer is truthy, and returns it. An error counts as a no, and is quoted if time runs out. */
  async until<T>(what: string, ask: () => T | Promise<T>, timeoutMs = PATIENCE_MS): Promise<NonNullable<T>> {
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
