import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { messageOf } from '#runtime/errors';
import { processLauncher } from '../programs/launcher.ts';
import { LOOPBACK } from '../programs/ports.ts';
import { answersOk, Server } from '../programs/server.ts';
import { printLines } from '../remote/output.ts';
import { SETTING_NAMES, variableOf } from '../settings/table.ts';

const PORT_STEP = 100;
/** Long enough for the others to take over, which is what somebody who kills a broker wants to see. */
const RESTART_DELAY_MS = 10_000;
/** Below the time that a `Server` gives a process to stop. */
const DRAIN_TIMEOUT = '15s';

/** Variables that are meant for some other cluster. An empty one counts as unset. */
const FOREIGN_VARIABLES = [
  ...SETTING_NAMES.filter((name) => /^(etcd|advertiseHost)/.test(name)).map(variableOf),
  'WEIR_CONFIG',
  'AWS_PROFILE',
  'AWS_SESSION_TOKEN',
];

/** The listeners keep the distances that their defaults have. */
export function portsOf(firstKafkaPort: number, nodeId: number): Record<'kafka' | 'grpc' | 'http' | 'peer', number> {
  const kafka = firstKafkaPort + (nodeId - 1) * PORT_STEP;
  return { kafka, grpc: kafka + 3, http: kafka - 2, peer: kafka + 4 };
}

/** One `weir serve` of a local cluster. */
export class DevBroker {
  readonly server: Server;
  private readonly logPath: string;
  private complaint: string | undefined;

  constructor(
    readonly nodeId: number,
    readonly ports: ReturnType<typeof portsOf>,
    shared: { dataDir: string; env: Record<string, string>; script?: string; flags?: readonly string[] },
  ) {
    const dataDir = join(shared.dataDir, `broker-${nodeId}`);
    const listeners = Object.entries(ports).map(([name, port]) => `--${name}=${LOOPBACK}:${port}`);
    const identity = [`--node-id=${nodeId}`, `--zone=zone-${nodeId}`, `--data-dir=${dataDir}`];
    const { script = process.argv[1]!, flags = [] } = shared;
    this.logPath = `${dataDir}.log`;
    this.server = new Server({
      name: `broker ${nodeId}`,
      launcher: processLauncher(process.execPath),
      args: [script, 'serve', ...identity, ...listeners, `--drain-timeout=${DRAIN_TIMEOUT}`, ...flags],
      env: { ...Object.fromEntries(FOREIGN_VARIABLES.map((name) => [name, ''])), ...shared.env },
      ports: Object.values(ports),
      dataDir,
      isReady: () => answersOk(`http://${LOOPBACK}:${ports.http}/readyz`),
      onOutput: (text) => {
        appendFileSync(this.logPath, text);
        this.complaint = /^weir: (.*)$/m.exec(text)?.[1] ?? this.complaint;
      },
    });
  }

  /** Starts the broker again whenever it has ended, until `stop` aborts. */
  async keepRunning(stop: AbortSignal): Promise<void> {
    const again = `It starts again in ${RESTART_DELAY_MS / 1000} s.`;
    for (;;) {
      await this.server.exited();
      if (stop.aborted) return;
      printLines([`Broker ${this.nodeId} has ended${this.complaint ? `: ${this.complaint}` : ''}. ${again}`]);
      await delay(RESTART_DELAY_MS, undefined, { signal: stop }).catch(() => undefined);
      this.complaint = undefined;
      if (stop.aborted) return;
      await this.server.start().then(
        () => printLines([`Broker ${this.nodeId} is back, with pid ${this.server.pid}.`]),
        (error: unknown) => (this.complaint ??= messageOf(error)),
      );
    }
  }

  /** Drains. Returns what went wrong, if anything. */
  async stop(): Promise<string | undefined> {
    this.complaint = undefined;
    await this.server.stop();
    return this.complaint && `broker ${this.nodeId}: ${String(this.complaint)}`;
  }
}
