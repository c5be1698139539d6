import type { ObjectStore } from '#objectstore/store';
import type { Runtime } from '#runtime/runtime';
import { SimulatedBucket } from './bucket.ts';
import { Machine, type Process } from './machine.ts';
import { SimulatedNetwork } from './network.ts';
import { SeededRandom } from './random.ts';
import { Scheduler } from './scheduler.ts';

export interface WorldOptions {
  /** Receives every log line and event of note, with its simulated time. */
  trace?: (line: string) => void;
}

const HOUR_MS = 3_600_000;

/**
 * Machines, a network and a bucket on simulated time, all from one seed.
 *
 *     const world = new World(seed);
 *     await world.run(async () => {
 *       const { runtime, store } = world.machine('a').start();
 *       …
 *       world.machine('a').powerCut();
 *     });
 */
export class World {
  readonly scheduler = new Scheduler();
  readonly random: SeededRandom;
  readonly network: SimulatedNetwork;
  readonly bucket: SimulatedBucket;
  /** A process on the machine `test`, for tests that need only one. */
  readonly process: Process;
  readonly runtime: Runtime;
  readonly store: ObjectStore;
  private readonly machines = new Map<string, Machine>();

  constructor(
    readonly seed = 1,
    private readonly options: WorldOptions = {},
  ) {
    this.random = new SeededRandom(seed);
    this.network = new SimulatedNetwork(this.random.fork());
    this.bucket = new SimulatedBucket(this.random.fork());
    this.process = this.machine('test').start();
    this.runtime = this.process.runtime;
    this.store = this.process.store;
  }

  /** Simulated time since the world began. */
  get elapsedMs(): number {
    return this.scheduler.nowMs;
  }

  get tracing(): boolean {
    return this.options.trace !== undefined;
  }

  /** The machine of this name, made on first use. */
  machine(name: string): Machine {
    if (!this.machines.has(name)) this.machines.set(name, new Machine(this, name));
    return this.machines.get(name)!;
  }

  /**
   * Lets time run until `main` settles. It also fails on an exception in any event, an unhandled rejection, an
   * unexpected `runtime.fatal`, a wait that nothing can end, and after `limitMs` of simulated time.
   */
  run<T>(main: () => Promise<T>, { limitMs = 24 * HOUR_MS } = {}): Promise<T> {
    return this.scheduler.run(main, limitMs);
  }

  sleep(delayMs: number): Promise<void> {
    return new Promise((resolve) => this.scheduler.after(delayMs, resolve));
  }

  /** Looks at `holds` ever less often, up to every 50 ms, and fails after `timeoutMs`. */
  async until(holds: () => unknown, { timeoutMs = 120_000, what = String(holds) } = {}): Promise<void> {
    const deadlineMs = this.elapsedMs + timeoutMs;
    for (let stepMs = 0.1; !(await holds()); stepMs = Math.min(stepMs * 1.5, 50)) {
      if (this.elapsedMs >= deadlineMs) throw new Error(`still waiting after ${timeoutMs} ms for: ${what}`);
      await this.sleep(stepMs);
    }
  }

  trace(line: string): void {
    this.options.trace?.(`${this.elapsedMs.toFixed(2).padStart(10)} ${line}`);
  }
}
