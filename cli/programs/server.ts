/**
 * One outside server that can be stopped, killed and started again on the same ports and data.
 *
 * Invariants: at most one process runs at a time; `start` resolves only once the server answers, and leaves no process
 * when it rejects; `stop` and `kill` resolve only once the process is gone.
 */
import { mkdir, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { WeirError } from '#runtime/errors';
import { lastLines } from './install.ts';
import type { Launch, Launched, Launcher } from './launcher.ts';
import { canListen } from './ports.ts';

const READY_TIMEOUT_MS = 180_000;
const STOP_TIMEOUT_MS = 20_000;
const PROBE_INTERVAL_MS = 25;
const PROBE_TIMEOUT_MS = 2000;
const KEPT_OUTPUT_CHARS = 64 * 1024;

export interface DataFolder {
  readonly path: string;
  /** Deletes the folder if it is a temporary one. */
  release(): Promise<void>;
}

/** The folder at `path`, which is kept; without a path, a temporary one. */
export async function dataFolder(name: string, path: string | undefined): Promise<DataFolder> {
  if (path !== undefined) return { path: resolve(path), release: () => Promise.resolve() };
  const temporary = await mkdtemp(join(tmpdir(), `weir-${name}-`));
  return { path: temporary, release: () => rm(temporary, { recursive: true, force: true }) };
}

export interface ServerPlan extends Omit<Launch, 'onOutput'> {
  name: string;
  launcher: Launcher;
  isReady(): Promise<boolean>;
  onOutput?(text: string): void;
}

export class Server {
  private readonly plan: ServerPlan;
  private running: Launched | undefined;
  private recentOutput = '';

  constructor(plan: ServerPlan) {
    this.plan = plan;
  }

  /** Undefined while it is stopped, and for a container. */
  get pid(): number | undefined {
    return this.running?.pid;
  }

  get dataDir(): string {
    return this.plan.dataDir;
  }

  /** The end of what the server has printed. */
  output(): string {
    return this.recentOutput;
  }

  /** Resolves once it is not running. */
  async exited(): Promise<void> {
    await this.running?.exited;
  }

  /** Does nothing if the server runs already. */
  async start(): Promise<void> {
    if (this.running) return;
    const { name, launcher, args, env, ports, dataDir } = this.plan;
    for (const port of ports) {
      if (!(await canListen(port))) throw new WeirError('invalid', `${name} cannot start: port ${port} is taken`);
    }
    await mkdir(dataDir, { recursive: true });
    const onOutput = (text: string): void => {
      this.recentOutput = (this.recentOutput + text).slice(-KEPT_OUTPUT_CHARS);
      this.plan.onOutput?.(text);
    };
    const running = await launcher.launch({ args, env, ports, dataDir, onOutput });
    this.running = running;
    void running.exited.then(() => {
      if (this.running === running) this.running = undefined;
    });
    await this.untilReady(running);
  }

  /** SIGTERM, and SIGKILL if that is not enough. */
  async stop(): Promise<void> {
    const running = this.running;
    if (!running) return;
    await running.signal('SIGTERM');
    await running.signal('SIGCONT');
    await Promise.race([running.exited, delay(STOP_TIMEOUT_MS, undefined, { ref: false })]);
    await this.kill();
  }

  async kill(): Promise<void> {
    const running = this.running;
    await running?.signal('SIGKILL');
    await running?.exited;
  }

  async restart(): Promise<void> {
    await this.stop();
    await this.start();
  }

  /** Freezes the process: its connections stay open and get no answer. */
  async pause(): Promise<void> {
    await this.running?.signal('SIGSTOP');
  }

  async resume(): Promise<void> {
    await this.running?.signal('SIGCONT');
  }

  private async untilReady(running: Launched): Promise<void> {
    const deadlineMs = performance.now() + READY_TIMEOUT_MS;
    while (this.running === running && performance.now() < deadlineMs) {
      if (await this.plan.isReady()) return;
      await delay(PROBE_INTERVAL_MS);
    }
    const what =
      this.running === running ? `was not ready after ${READY_TIMEOUT_MS / 1000} s` : 'exited while starting';
    await this.kill();
    throw new WeirError('retriable', `${this.plan.name} ${what}: ${lastLines(this.recentOutput)}`);
  }
}

export interface ServerGroup {
  /** Starts those that are not running, side by side, as members of a quorum need. */
  start(): Promise<void>;
  stop(): Promise<void>;
  kill(): Promise<void>;
  /** Ends the servers for good, and deletes their data if it is temporary. */
  close(): Promise<void>;
}

/** Starts `servers`. If one fails, none is left running. */
export async function startGroup(servers: readonly Server[], folder: DataFolder): Promise<ServerGroup> {
  const each = async (action: (server: Server) => Promise<void>): Promise<void> => {
    await Promise.all(servers.map(action));
  };
  const group: ServerGroup = {
    start: () => each((server) => server.start()),
    stop: () => each((server) => server.stop()),
    kill: () => each((server) => server.kill()),
    async close() {
      await group.kill();
      await folder.release();
    },
  };
  try {
    await group.start();
  } catch (error) {
    await group.close();
    throw error;
  }
  return group;
}

export async function answersOk(url: string): Promise<boolean> {
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) });
    await response.arrayBuffer();
    return response.ok;
  } catch {
    return false;
  }
}
