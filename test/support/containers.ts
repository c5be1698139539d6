/**
 * Runs containers' command lines as plain processes, for machines without a container engine. Each container gets its own
 * address in 127.0.0.0/8, which only Linux offers. In its arguments, variables and files, `0.0.0.0` and the names of
 * containers become those addresses, and mount points become folders. `weir` runs from the files that the image holds.
 */
import { randomInt } from 'node:crypto';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';
import { ETCD } from '#cli/programs/etcd';
import { findOrInstall } from '#cli/programs/install';
import { processLauncher } from '#cli/programs/launcher';
import { MINIO } from '#cli/programs/minio';
import { answersOk } from '#cli/programs/server';
import { runClient } from './kafka-tools.ts';
import { TOOLS_DIR } from './programs.ts';
import { cleanEnvironment } from './weir.ts';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));

export interface Container {
  name: string;
  command: string[];
  env: Record<string, string>;
  /** Files by name, for each mount point. */
  mounts: Record<string, Record<string, string>>;
}

/** The settings of the Dockerfile's last stage. */
export function imageSettings() {
  const stage = readFileSync(join(ROOT, 'Dockerfile'), 'utf8')
    .split(/^FROM /m)
    .at(-1);
  const line = (instruction) => new RegExp(`^${instruction} (.*)$`, 'm').exec(stage)[1];
  const { PATH, ...env } = Object.fromEntries(
    line('ENV')
      .split(' ')
      .map((pair) => pair.split('=')),
  );
  expect(PATH).toBe(`${line('COPY').split(' ').at(-1)}/bin:$PATH`);
  return { env, command: [...JSON.parse(line('ENTRYPOINT')), ...JSON.parse(line('CMD'))] };
}

/** Fills `folder` with the image's files, and `folder/bin` with the other images' programs. */
export async function buildImages(folder: string) {
  await runClient(process.execPath, [join(ROOT, 'scripts/image-files.js'), folder]);
  for (const each of [ETCD, MINIO])
    symlinkSync(await findOrInstall(each, TOOLS_DIR), join(folder, 'bin', each.command));
}

export class Containers {
  private readonly subnet = `127.${randomInt(1, 255)}.${randomInt(1, 255)}`;
  private readonly addresses = new Map<string, string>();
  private readonly outputs = new Map<string, string>();

  private readonly exited = new Set<string>();

  constructor(
    private readonly images: string,
    private readonly folder: string,
  ) {}

  /** Gives a host name its address, or that of `sameAs`. Name every host before anything starts. */
  address(name: string, sameAs?: string) {
    if (!this.addresses.has(name)) {
      this.addresses.set(name, sameAs ? this.address(sameAs) : `${this.subnet}.${this.addresses.size + 1}`);
    }
    return this.addresses.get(name);
  }

  /** Ends with the test. */
  async start(container: Container) {
    const { command, env } = this.prepare(container);
    this.outputs.set(container.name, '');
    const onOutput = (text) => this.outputs.set(container.name, this.outputs.get(container.name) + text);
    const running = await processLauncher('env').launch({ args: ['-i', ...env, ...command], env: {}, onOutput });
    void running.exited.then(() => this.exited.add(container.name));
    onTestFinished(() => running.signal('SIGKILL').then(() => running.exited));
    return running;
  }

  /** Returns what it printed. Rejects if it fails. */
  run(container: Container) {
    const { command, env } = this.prepare(container);
    return runClient('env', ['-i', ...env, ...command]);
  }

  output(name: string) {
    return this.outputs.get(name);
  }

  async whenAnswering(name: string, port: number, path: string) {
    const isSettled = () => this.exited.has(name) || answersOk(`http://${this.address(name)}:${port}${path}`);
    await expect.poll(isSettled, { timeout: 120_000, interval: 200 }).toBe(true);
    if (this.exited.has(name)) throw new Error(`${name} exited: ${this.output(name)}`);
  }

  /** What a published port or a Service does. */
  async forward(from: { name: string; port: number }, to: { name: string; port: number }) {
    const server = createServer((client) => {
      const target = connect(to.port, this.address(to.name));
      client.on('error', () => target.destroy()).pipe(target);
      target.on('error', () => client.destroy()).pipe(client);
    });
    await new Promise((resolve) => server.listen(from.port, this.address(from.name), resolve));
    onTestFinished(() => void server.close());
  }

  private prepare({ name, command: [program, ...args], env, mounts }: Container) {
    const root = join(this.folder, name);
    const mountPoints = new RegExp(`(?<=^|[= ])(${Object.keys(mounts).join('|')})(?=/|$)`, 'gm');
    const translate = (text: string) =>
      text
        .replace(/(?<=^|\/\/|advertise=)[\w.-]+(?=:\d)/g, (host) => this.addresses.get(host) ?? host)
        .replaceAll('0.0.0.0', this.address(name))
        .replace(mountPoints, (path) => path && root + path);
    for (const [path, files] of Object.entries(mounts)) {
      mkdirSync(root + path, { recursive: true });
      for (const [file, text] of Object.entries(files)) {
        writeFileSync(join(root + path, file), file.endsWith('.yaml') ? translate(text) : text);
      }
    }
    const base = {
      PATH: [join(this.images, 'bin'), dirname(process.execPath), cleanEnvironment().PATH].join(':'),
      HOME: root,
      AWS_EC2_METADATA_DISABLED: 'true',
    };
    const translated = Object.entries(env).map(([variable, value]) => {
      return [variable, (variable === 'WEIR_ADVERTISE_HOST' && this.addresses.get(value)) || translate(value)];
    });
    return {
      command: [program, ...args.map(translate)],
      env: [...Object.entries(base), ...translated].map((pair) => pair.join('=')),
    };
  }
}
