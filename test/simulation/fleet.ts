/** Real brokers, each behind the real Kafka gateway, on the machines of a world. */
import { type Broker, createBroker } from '#broker/create-broker';
import { type BrokerSettings, DEFAULT_TUNING } from '#broker/settings';
import { type KafkaGateway, serveKafka } from '#gateway/kafka/serve';
import { inlineInspector } from '#protocol/batch-inspector';
import { isTransient, kindOf, messageOf, retriable } from '#runtime/errors';
import type { Address } from '#runtime/network';
import { KiB } from '#runtime/sizes';
import { History, type Witness } from './checker/history.ts';
import { Violation } from './checker/violation.ts';
import type { Machine, Process } from './world/machine.ts';
import type { World } from './world/world.ts';

export type FleetSettings = Pick<BrokerSettings, 'walBytes' | 'flushIntervalMs' | 'durability' | 'tuning'>;

/** So small that a few dozen batches fill the WAL, reuse its files and set all upkeep going. */
export const TINY_SETTINGS: FleetSettings = {
  walBytes: 64 * KiB,
  flushIntervalMs: 500,
  durability: 'wal',
  tuning: {
    ...DEFAULT_TUNING,
    tailCacheBytes: 8 * KiB,
    walFileBytes: 8 * KiB,
    segmentBytes: 8 * KiB,
    blockCacheBytes: 32 * KiB,
    journalCheckpointBytes: 512,
    upkeepIntervalMs: 1000,
    garbageGraceMs: 2000,
    snapshotEveryEntries: 16,
    replica: 'memory',
  },
};

const STOP_DEADLINE_MS = 5000;

/** One process of a node. */
export class Run implements Witness {
  mayBeStale = false;
  /** Set once it serves. */
  serving: { broker: Broker; gateway: KafkaGateway } | undefined;

  constructor(
    readonly process: Process,
    readonly era: number,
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
    const { world, history, settings } = this.fleet;
    const process = this.machine.start();
    const run = (this.run = new Run(process, history.era));
    world.trace(`${process.name} starts`);
    history.count('starts');
    process.onFatal = (error) => this.judgeExit(run, error);
    const serve = async (): Promise<void> => {
      const { runtime, store } = process;
      const gateway = await serveKafka(runtime, this.address);
      const endpoints = { kafka: this.address, grpc: null, http: null, peer: null };
      const own = { dataDir: '/data', nodeId: this.nodeId, zone: null, endpoints, onLoss: this.onLoss };
      const broker = await createBroker({
        runtime,
        store,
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
    const { process, serving } = this.run!;
    const stop = async (): Promise<boolean> => {
      if (!serving) return false;
      const deadline = new AbortController();
      process.runtime.clock.after(STOP_DEADLINE_MS, () =>
        deadline.abort(retriable('REQUEST_TIMED_OUT', 'the stop is late')),
      );
      await serving.gateway.stop();
      await serving.broker.stop(deadline.signal);
      return true;
    };
    const isClean = await process.unlessEnded(stop()).catch((error: unknown) => {
      if (!isTransient(error)) this.judgeExit(this.run!, error);
    });
    process.crash();
    this.fleet.world.trace(`${process.name} has stopped ${isClean ? 'cleanly' : 'without flushing'}`);
    return isClean === true;
  }

  private judgeExit(run: Run, error: unknown): void {
    const { history, world } = this.fleet;
    if (kindOf(error) === 'fenced' && run.mayBeStale) return history.count('fenced brokers');
    if (this.machine.disk.fsync === 'fails' && /EIO/.test(messageOf(error))) return history.count('failed fsyncs');
    world.scheduler.fail(new Violation(`${run.process.name} stopped: ${messageOf(error)}`, { cause: error }));
  }
}

export function asksToAcceptLoss(error: unknown): boolean {
  return kindOf(error) === 'invalid' && messageOf(error).includes('--accept-loss');
}

export class Fleet {
  readonly history: History;
  /** Every node that was ever added, running or not. */
  readonly nodes: Node[] = [];

  constructor(
    readonly world: World,
    readonly settings: FleetSettings = TINY_SETTINGS,
  ) {
    this.history = new History(world, settings.durability);
  }

  addNode(nodeId = this.nodes.length + 1): Node {
    const node = new Node(this, `broker${this.nodes.length + 1}`, nodeId);
    this.nodes.push(node);
    return node;
  }

  /** What clients bootstrap from. */
  addresses(): Address[] {
    return this.nodes.map(({ address }) => address);
  }

  /** The process that a connection just made to `host` has reached. */
  witnessAt(host: string): Run {
    return this.nodes.find(({ name }) => name === host)!.run!;
  }
}
