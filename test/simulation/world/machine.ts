import type { ObjectStore } from '#objectstore/store';
import { messageOf } from '#runtime/errors';
import type { Logger } from '#runtime/log';
import type { Runtime } from '#runtime/runtime';
import { SimulatedDisk } from './disk.ts';
import { SpoilingPool } from './buffers.ts';
import { Life } from './life.ts';
import { RecordedMetrics } from './metrics.ts';
import type { World } from './world.ts';

/** A host with a disk. Its processes share the disk and its page cache. */
export class Machine {
  readonly disk: SimulatedDisk;
  private readonly lives = new Set<Life>();
  private started = 0;

  constructor(
    private readonly world: World,
    readonly name: string,
  ) {
    this.disk = new SimulatedDisk(world.random.fork());
  }

  start(): Process {
    const life = new Life(this.world.scheduler, this.name);
    this.lives.add(life);
    life.atEnd(() => this.lives.delete(life));
    return new Process(this.world, this, life, `${this.name}#${++this.started}`);
  }

  /** Ends every process, and drops or tears whatever was not synced. */
  powerCut(): void {
    for (const life of [...this.lives]) life.end('power-cut');
    this.disk.dropUnsynced();
  }

  /** Ends every process, and empties the disk. */
  wipe(): void {
    this.powerCut();
    this.disk.erase();
  }
}

export interface LogLine {
  level: keyof Logger;
  message: string;
  fields: object;
}

/** One run of a program. Once it has crashed, no timer, I/O call or socket of its runtime does anything again. */
export class Process {
  readonly runtime: Runtime;
  /** This process's way to the world's bucket. */
  readonly store: ObjectStore;
  readonly metrics = new RecordedMetrics();
  /** What it logged, apart from debug lines. */
  readonly logged: LogLine[] = [];
  /** What it passed to `runtime.fatal`, which crashes it. */
  fatalError: unknown;
  /** By default a fatal error fails the run. Replace this where one is expected. */
  onFatal: (error: unknown) => void;
  onLog: ((line: LogLine) => void) | undefined;

  constructor(
    world: World,
    readonly machine: Machine,
    readonly life: Life,
    readonly name: string,
  ) {
    const logAt = (level: keyof Logger) => (fields: object, message: string) => {
      if (life.dead) return;
      if (level !== 'debug') this.logged.push({ level, message, fields });
      if (world.tracing) world.trace(`${name} ${level}: ${message} ${JSON.stringify(fields, showErrors)}`);
      this.onLog?.({ level, message, fields });
    };
    this.onFatal = (error) => world.scheduler.fail(error);
    this.store = world.bucket.attach(life);
    this.runtime = {
      clock: life,
      random: world.random.fork(),
      disk: machine.disk.attach(life),
      network: world.network.attach(life),
      log: { debug: logAt('debug'), info: logAt('info'), warn: logAt('warn'), error: logAt('error') },
      buffers: new SpoilingPool(),
      metrics: this.metrics,
      fatal: (error) => {
        if (life.dead) return;
        world.trace(`${name} fatal: ${messageOf(error)}`);
        this.fatalError = error;
        this.crash();
        this.onFatal(error);
      },
    };
  }

  get dead(): boolean {
    return this.life.dead;
  }

  /** As `kill -9`: its locks and ports are freed, its connections close, and the page cache stays. */
  crash(): void {
    this.life.end('crash');
  }

  /** As SIGSTOP: I/O under way still lands, but the process hears nothing until `resume`. */
  pause(): void {
    this.life.pause();
  }

  resume(): void {
    this.life.resume();
  }

  /** Resolves as `work` does, or with undefined once the process has ended: a dead process settles no promise. */
  unlessEnded<T>(work: Promise<T>): Promise<T | undefined> {
    return new Promise((resolve, reject) => {
      if (this.dead) resolve(undefined);
      const forget = this.life.atEnd(() => resolve(undefined));
      work.finally(forget).then(resolve, reject);
    });
  }
}

function showErrors(_key: string, value: unknown): unknown {
  return value instanceof Error ? value.message : value;
}
