/** Weir's own client and commands, in tests. All that these start ends with the test. */
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, connect as connectTcp, createServer, type Socket } from 'node:net';
import { onTestFinished, vi } from 'vitest';
import { type ClientOptions, connect } from '#client/index';
import { cleanEnvironment, type Weir } from './weir.ts';

export const serverOf = (weir: Weir) => `127.0.0.1:${weir.ports.grpc}`;
export const newName = () => `t-${randomUUID().slice(0, 8)}`;
export const range = (count: number, from = 0) => Array.from({ length: count }, (_, index) => from + index);
export const eventually = <T>(attempt: () => T) => vi.waitFor(attempt, { timeout: 120_000, interval: 25 });

export function clientOf(servers: string | string[], options?: ClientOptions) {
  const client = connect(servers, { timeoutMs: 120_000, ...options });
  onTestFinished(() => client.close({ timeoutMs: 0 }));
  return client;
}

/** Makes a topic or a subscription in a cluster, where a takeover can leave the first try's outcome unknown. */
export function ensure(create: () => Promise<unknown>) {
  return eventually(() =>
    create().catch((error) => (/ALREADY_EXISTS/.test(error.code) ? undefined : Promise.reject(error))),
  );
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

/** A process whose output is kept. Without `input`, its standard input stays open. */
export function startProgram(command: string, args: string[], { env = {}, input = undefined } = {}) {
  const child = spawn(command, args, { env: { ...cleanEnvironment(), ...env } });
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr']) child[name].setEncoding('utf8').on('data', (text) => (output[name] += text));
  child.stdin.on('error', () => undefined);
  if (input !== undefined) child.stdin.end(input);
  const exited = once(child, 'close').then(([code, signal]) => ({ code, signal, ...output }));
  const signal = (name: NodeJS.Signals) => (child.kill(name), exited);
  onTestFinished(() => void child.kill('SIGKILL'));
  return { child, output, exited, signal, lines: () => output.stdout.split('\n').slice(0, -1) };
}

/** A plain TCP balancer. Each connection goes to the first of the ports that takes it. */
export async function startBalancer(ports: number[]) {
  const sockets = new Set<Socket>();
  const state = { dropsAnswers: false, answeredBytes: 0 };
  const server = createServer(async (front) => {
    sockets.add(front.on('error', () => undefined).setNoDelay());
    for (const port of ports) {
      const back = connectTcp({ host: '127.0.0.1', port, noDelay: true }).on('error', () => undefined);
      if (!(await once(back, 'connect').catch(() => false))) continue;
      sockets.add(back);
      front.on('close', () => back.destroy()).pipe(back);
      back.on('data', (bytes) => (state.answeredBytes += bytes.length));
      back.on('close', () => front.end()).on('data', (bytes) => state.dropsAnswers || front.write(bytes));
      return;
    }
    front.destroy();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  /** Breaks every connection. New ones work. */
  const cut = () => {
    sockets.forEach((socket) => socket.destroy());
    sockets.clear();
    state.dropsAnswers = false;
  };
  onTestFinished(() => (server.close(), cut()));
  const dropAnswers = () => void (state.dropsAnswers = true);
  const address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { address, cut, dropAnswers, answeredBytes: () => state.answeredBytes };
}
