/** One broker of a fleet: its machine, its processes, and which of their exits the faults explain. */
import { clusterOf } from '#broker/cluster/clustered';
import type { Cluster, Ground } from '#broker/cluster/membership';
import { PeerListener } from '#broker/cluster/peers/listener';
import { type Broker, createBroker } from '#broker/create-broker';
import type { BrokerSettings } from '#broker/settings';
import { type KafkaGateway, serveKafka } from '#gateway/kafka/serve';
import { inlineInspector } from '#protocol/batch-inspector';
import { isTransient, kindOf, messageOf, retriable } from '#runtime/errors';
import type { Address } from '#runtime/network';
import type { Witness } from './checker/history.ts';
import { Violation } from './checker/violation.ts';
import type { Fleet } from './fleet.ts';
import type { LogLine, Machine, Process } from './world/machine.ts';

const STOP_DEADLINE_MS = 5000;
const COUNTED_LINES = ['balancing', 'dropping the mirror', 'rebuilt the metadata replica'];

/** One process of a node. */
export class Run implements Witness {
  mayBeStale = false;
  /** In a cluster, set once it has read the metadata, and once it has an id. */
  ground: Ground | undefined;
  incarnationId = 0;
  /** Set once it serves. */
  serving: { broker: Broker; gateway: KafkaGateway } | undefined;

  constructor(
    readonly process: Process,
    public era: number,
    readonly startedAtMs: number,
  ) {}

  get dead(): boolean {
    return this.process.dead;
  }
}

/** A broker's machine, and the operator who starts it. */
export class Node {
  readonly machine: Machine;
  readonly address: Address;
  run: Run | undefined;
  /** A WAL with acknowledged writes may be gone or elsewhere, so a start may be refused. */
  mayLackWal = false;
  private onLoss: BrokerSettings['onLoss'] = 'refuse';

  constructor(
    private readonly fleet: Fleet,
    readonly name: string,
    readonly nodeId: number,
  ) {
    this.machine = fleet.world.machine(name);
    this.address = { host: name, port: 9092 };
  }

  get alive(): boolean {
    return this.run !== undefined && !this.run.dead;
  }

  get serving(): boolean {
    return this.alive && this.run!.serving !== undefined;
  }

  /** Starts one process. Resolves once it serves or has been ended, and rejects with the error that it exits with. */
  async boot(): Promise<void> {
    const { world, history, settings, zones } = this.fleet;
    const process = this.machine.start();
    const run = (this.run = new Run(process, history.era, world.elapsedMs));
    world.trace(`${process.name} starts`);
    history.count('starts');
    process.onFatal = (error) => this.judgeExit(run, error);
    process.onLog = (line) => this.judgeLine(run, line);
    const serve = async (): Promise<void> => {
      const { runtime, store } = process;
      const gateway = await serveKafka(runtime, this.address);
      const peer = this.fleet.isCluster ? { host: this.name, port: this.address.port + 4 } : null;
      const cluster = peer ? this.clusterFor(run, await PeerListener.bind(runtime, peer)) : undefined;
      const endpoints = { kafka: this.address, grpc: null, http: null, peer };
      const zone = zones[(this.nodeId - 1) % zones.length];
      const own = { dataDir: '/data', nodeId: this.nodeId, zone, endpoints, onLoss: this.onLoss };
      const broker = await createBroker({
        runtime,
        store,
        cluster,
        inspector: inlineInspector,
        settings: { ...settings, ...own },
      });
      if (process.dead) return;
      gateway.attach(broker);
      run.serving = { broker, gateway };
      process.life.atEnd(() => history.count('bytes rewritten', process.metrics.value('weir_rewritten_bytes_total')));
      this.mayLackWal = false;
      this.onLoss = 'refuse';
      world.trace(`${process.name} serves`);
    };
    await process.unlessEnded(serve()).catch((error: unknown) => {
      world.trace(`${process.name} exits: ${messageOf(error)}`);
      process.crash();
      throw error;
    });
  }

  /** As `boot`, but resolves with the error, and fails the run if the faults do not explain it. */
  start(): Promise<unknown> {
    const booting = this.boot();
    const run = this.run!;
    return booting.catch((error: unknown) => {
      if (!isTransient(error) && !(this.mayLackWal && asksToAcceptLoss(error))) this.judgeExit(run, error);
      return error;
    });
  }

  /** Starts it as often as it takes, and accepts a loss only when a refusal asks for that. */
  async bringUp(): Promise<void> {
    while (!this.serving) {
      if (!this.alive && asksToAcceptLoss(await this.start())) this.acceptLoss();
      if (!this.serving) await this.fleet.world.sleep(50);
    }
  }

  /** The next starts pass --accept-loss, until one succeeds. */
  acceptLoss(): void {
    this.onLoss = 'accept';
    this.fleet.history.acceptLoss();
  }

  /** As SIGTERM does. True if it flushed everything. */
  async stop(): Promise<boolean> {
    const run = this.run!;
    const { process, serving } = run;
    const stop = async (): Promise<boolean> => {
      if (!serving) return false;
      const deadline = new AbortController();
      process.runtime.clock.after(STOP_DEADLINE_MS, () =>
        deadline.abort(retriable('REQUEST_TIMED_OUT', 'the stop is late')),
      );
      await serving.broker.handOver(deadline.signal);
      await serving.gateway.stop();
      await serving.broker.stop(deadline.signal);
      return true;
    };
    const isClean = await process.unlessEnded(stop()).catch((error: unknown) => {
      if (!isTransient(error)) this.judgeExit(run, error);
    });
    process.crash();
    this.fleet.world.trace(`${process.name} has stopped ${isClean ? 'cleanly' : 'without flushing'}`);
    return isClean === true;
  }

  /** The real way into a cluster, with a look at what passes through it. */
  private clusterFor(run: Run, peers: PeerListener): Cluster {
    const cluster = clusterOf({ etcd: this.fleet.etcd.attach(run.process.life), secret: 'secret', peers });
    const membership: Cluster['membership'] = (ground) => {
      const made = cluster.membership(ground);
      const apply = made.apply.bind(made);
      made.apply = (incarnationId, signal) => apply((run.incarnationId = incarnationId), signal);
      run.ground = ground;
      this.fleet.follow(run, ground.metadata);
      return made;
    };
    return { ...cluster, membership };
  }

  /** No random run damages data, so a broker that reports an error is wrong about that or has found a fault. */
  private judgeLine({ process }: Run, { level, message, fields }: LogLine): void {
    const { history, world } = this.fleet;
    if (message === 'recovered unflushed writes') history.count(`recoveries from ${fields.from}`);
    else if (COUNTED_LINES.includes(message)) history.count(message);
    if (level !== 'error' || this.fleet.mayHoldDamage) return;
    world.scheduler.fail(new Violation(`${process.name} reports: ${message}: ${messageOf(fields.err)}`));
  }

  private judgeExit(run: Run, error: unknown): void {
    const { history, world } = this.fleet;
    if (kindOf(error) === 'fenced' && run.mayBeStale) return history.count('fenced brokers');
    if (!run.serving && this.mayBeRefused(run, messageOf(error))) return history.count('refused starts');
    if (this.machine.disk.fsync === 'fails' && /EIO/.test(messageOf(error))) return history.count('failed fsyncs');
    world.scheduler.fail(new Violation(`${run.process.name} stopped: ${messageOf(error)}`, { cause: error }));
  }

  /** Its etcd was empty, or its predecessor's lease was kept by an outage of etcd. */
  private mayBeRefused(run: Run, message: string): boolean {
    if (run.startedAtMs <= this.fleet.restoredAtMs && message.includes('weir metadata restore')) return true;
    return this.fleet.isCluster && message.includes(`broker ${this.nodeId} is already running`);
  }
}

export function asksToAcceptLoss(error: unknown): boolean {
  return kindOf(error) === 'invalid' && messageOf(error).includes('--accept-loss');
}
