import { type ChildProcess, spawn } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Tuning } from '#broker/settings';
import { freePort } from '#cli/programs/ports';

export const WEIR_COMMAND = fileURLToPath(new URL('../../bin/weir', import.meta.url));
const READY_LINE = /^Weir (.* )?is ready/m;

export interface WeirOptions {
  /** Flags of `weir serve`. They win over the ports and the folder chosen here. */
  args?: string[];
  env?: Record<string, string>;
  /** Flags of Node itself, such as `--cpu-prof`. */
  nodeArgs?: string[];
  /** By default a temporary folder, which `dispose` removes. */
  dataDir?: string;
  tuning?: Partial<Tuning>;
}

export interface Exit {
  code: number | null;
  signal: NodeJS.Signals | null;
  stdout: string;
  stderr: string;
}

/** A start that failed. */
export class WeirExited extends Error {
  constructor(readonly exit: Exit) {
    super(`weir exited with ${exit.signal ?? exit.code} before it was ready:\n${exit.stdout}${exit.stderr}`);
  }
}

const running = new Set<ChildProcess>();
process.once('exit', () => running.forEach((child) => child.kill('SIGKILL')));

/** This process's environment, less whatever would configure a broker, slow its start or lead the AWS SDK off this machine. */
export function cleanEnvironment(): Record<string, string | undefined> {
  const inherited = Object.entries(process.env).filter(([name]) => !/^(WEIR_|AWS_|NODE_EXTRA_CA_CERTS$)/.test(name));
  return { ...Object.fromEntries(inherited), AWS_EC2_METADATA_DISABLED: 'true' };
}

/** One run of the built `weir` command. */
export class WeirProcess {
  readonly child: ChildProcess;
  readonly exited: Promise<Exit>;
  stdout = '';
  stderr = '';

  constructor(
    args: string[],
    { env, nodeArgs = [], cwd }: Pick<WeirOptions, 'env' | 'nodeArgs'> & { cwd?: string } = {},
  ) {
    const child = spawn(process.execPath, [...nodeArgs, WEIR_COMMAND, ...args], {
      cwd,
      env: { ...cleanEnvironment(), ...env },
      stdio: ['ignore', 'pipe', 'pipe'],
    });
    this.child = child;
    running.add(child);
    child.stdout.setEncoding('utf8').on('data', (text) => (this.stdout += text));
    child.stderr.setEncoding('utf8').on('data', (text) => (this.stderr += text));
    this.exited = new Promise((resolve) => {
      child.once('close', (code, signal) => {
        running.delete(child);
        resolve({ code, signal, stdout: this.stdout, stderr: this.stderr });
      });
    });
  }

  /** Rejects with `WeirExited` if the process ends first. */
  ready(): Promise<void> {
    return new Promise((resolve, reject) => {
      const look = () => READY_LINE.test(this.stdout) && resolve();
      this.child.stdout.on('data', look);
      look();
      void this.exited.then((exit) => reject(new WeirExited(exit)));
    });
  }

  signal(name: NodeJS.Signals): Promise<Exit> {
    this.child.kill(name);
    return this.exited;
  }
}

/** A broker process that keeps its ports and its data folder across restarts. */
export class Weir {
  process: WeirProcess;
  private earlierOutput = '';

  constructor(
    readonly ports: { kafka: number; grpc: number; http: number; peer: number },
    readonly dataDir: string,
    private readonly options: WeirOptions,
  ) {}

  /** `host:port` of the Kafka listener. */
  get bootstrap(): string {
    return `127.0.0.1:${this.ports.kafka}`;
  }

  get httpUrl(): string {
    return `http://127.0.0.1:${this.ports.http}`;
  }

  get pid(): number {
    return this.process.child.pid;
  }

  get isRunning(): boolean {
    return running.has(this.process?.child);
  }

  /** All that every run so far has printed. */
  output(): string {
    return this.earlierOutput + (this.process ? this.process.stdout + this.process.stderr : '');
  }

  /** Starts a broker that is not running, with `extra` for this run only. Rejects with `WeirExited` if it refuses. */
  async start(extra: Omit<WeirOptions, 'dataDir'> = {}): Promise<void> {
    if (this.isRunning) throw new Error('weir is running already');
    const { args = [], env, nodeArgs, tuning } = this.options;
    const listeners = Object.entries(this.ports).flatMap(([name, port]) => [`--${name}`, `127.0.0.1:${port}`]);
    this.earlierOutput = this.output();
    this.process = new WeirProcess(
      ['serve', '--data-dir', this.dataDir, ...listeners, ...args, ...(extra.args ?? [])],
      {
        env: { WEIR_TUNING: JSON.stringify({ ...tuning, ...extra.tuning }), ...env, ...extra.env },
        nodeArgs: extra.nodeArgs ?? nodeArgs,
      },
    );
    await this.process.ready();
  }

  /** SIGTERM. Rejects unless the broker flushes everything and exits with 0. */
  async stop(): Promise<Exit> {
    const exit = await this.process.signal('SIGTERM');
    if (exit.code !== 0) throw new Error(`weir stopped with ${exit.signal ?? exit.code}:\n${exit.stderr}`);
    return exit;
  }

  /** SIGKILL. */
  kill(): Promise<Exit> {
    return this.process.signal('SIGKILL');
  }

  /** Stops the broker cleanly if it is running, and starts it again. */
  async restart(extra?: Omit<WeirOptions, 'dataDir'>): Promise<void> {
    if (this.isRunning) await this.stop();
    await this.start(extra);
  }

  deleteDataDir(): Promise<void> {
    return rm(this.dataDir, { recursive: true, force: true });
  }

  /** The sum of a metric's samples, or undefined if it has none. */
  async metric(name: string): Promise<number | undefined> {
    const text = await (await fetch(`${this.httpUrl}/metrics`)).text();
    const samples = text.split('\n').filter((line) => line.startsWith(`${name} `) || line.startsWith(`${name}{`));
    if (samples.length === 0) return undefined;
    return samples.reduce((sum, line) => sum + Number(line.slice(line.lastIndexOf(' '))), 0);
  }

  /** Kills the broker, and removes the data folder unless the caller gave it. */
  async dispose(): Promise<void> {
    if (this.isRunning) await this.kill();
    if (this.options.dataDir === undefined) await this.deleteDataDir();
  }
}

/** A broker with free ports and a data folder, not started yet. */
export async function prepareWeir(options: WeirOptions = {}): Promise<Weir> {
  const ports = { kafka: await freePort(), grpc: await freePort(), http: await freePort(), peer: await freePort() };
  return new Weir(ports, options.dataDir ?? (await mkdtemp(join(tmpdir(), 'weir-'))), options);
}

/** Starts `weir serve` and waits until it is ready. Rejects with `WeirExited` if it refuses. */
export async function startWeir(options: WeirOptions = {}): Promise<Weir> {
  const weir = await prepareWeir(options);
  try {
    await weir.start();
  } catch (error) {
    await weir.dispose();
    throw error;
  }
  return weir;
}
