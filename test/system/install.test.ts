/** The ways in which Weir reaches a user. They borrow this checkout's packages, whose addons take minutes to compile. */
import { execFile, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { zstd } from '#protocol/compression/zstd';
import { createTopic, fetchValues, produceValues } from '../support/kafka-requests.ts';
import { connectKafka } from '../support/kafka-wire.ts';
import { cleanEnvironment } from '../support/weir.ts';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const manifest = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
const sourceFolders = JSON.parse(readFileSync(join(ROOT, 'tsconfig.json'), 'utf8')).include;
const ANY_PORTS = ['--kafka', '0', '--grpc', '0', '--http', '0'];
const env = cleanEnvironment();
const run = (command: string, args: string[], cwd: string) => promisify(execFile)(command, args, { cwd, env });

const scratch = mkdtempSync(join(tmpdir(), 'weir install '));
const clone = join(scratch, 'clone');

beforeAll(() => {
  for (const path of [
    ...sourceFolders,
    'console',
    'bin',
    'scripts',
    'package.json',
    'package-lock.json',
    'tsconfig.json',
    '.gitignore',
  ]) {
    cpSync(join(ROOT, path), join(clone, path), { recursive: true });
  }
  symlinkSync(join(ROOT, 'node_modules'), join(clone, 'node_modules'));
});
afterAll(() => rmSync(scratch, { recursive: true, force: true }));

/** Runs a command that serves, in a process group of its own as a terminal would, until it says where it listens. */
async function serve(command: string, args: string[], cwd: string) {
  const child = spawn(command, [...args, ...ANY_PORTS], { cwd, env, detached: true });
  const closed = once(child, 'close');
  let [output, isOpen] = ['', true];
  void closed.then(() => (isOpen = false));
  onTestFinished(() => void (isOpen && process.kill(-child.pid, 'SIGKILL')));
  const bootstrap = await new Promise<string>((resolve, reject) => {
    const onText = (text) => {
      output += text;
      const address = /Kafka +(\S+)\n/.exec(output);
      if (address) resolve(address[1]);
    };
    for (const stream of [child.stdout, child.stderr]) stream.on('data', onText);
    void closed.then(() => reject(new Error(output)));
  });
  return { pid: child.pid, wire: await connectKafka(bootstrap), ended: closed.then(([code]) => ({ code, output })) };
}

test('npm start builds once, passes arguments on, and flushes at SIGTERM and at Ctrl-C', async () => {
  const args = ['start', '--', '--data-dir', join(scratch, 'data')];
  const flushed = { code: 0, output: expect.stringContaining('Everything is in the bucket') };
  const first = await serve('npm', args, clone);
  const topic = await createTopic(first.wire);
  await produceValues(first.wire, topic, ['kept']);
  process.kill(first.pid, 'SIGTERM');
  expect(await first.ended).toEqual(flushed);
  expect((await first.ended).output).toContain('Building');

  const second = await serve('npm', args, clone);
  expect(await fetchValues(second.wire, topic)).toEqual(['kept']);
  process.kill(-second.pid, 'SIGINT');
  expect(await second.ended).toEqual(flushed);
  expect((await second.ended).output).not.toContain('Building');
});

test('the packed tarball gives a command and a library that need only its declared dependencies', async () => {
  const project = join(scratch, 'project');
  const installed = join(project, 'node_modules/weir');
  mkdirSync(installed, { recursive: true });
  await run('npm', ['pack', '--pack-destination', project], clone);
  await run('tar', ['-xzf', `weir-${manifest.version}.tgz`, '-C', installed, '--strip-components=1'], project);
  for (const name of Object.keys(manifest.dependencies)) {
    mkdirSync(dirname(join(project, 'node_modules', name)), { recursive: true });
    symlinkSync(join(ROOT, 'node_modules', name), join(project, 'node_modules', name));
  }
  expect(readdirSync(join(installed, 'dist/cli'))).toContain('start-broker.d.ts');

  const weir = await serve(join(installed, manifest.bin.weir), ['serve'], project);
  const topic = await createTopic(weir.wire);
  // Large and compressed, so that it takes the worker thread and a lazily loaded addon.
  const large = randomBytes(300_000).toString('hex');
  expect(await produceValues(weir.wire, topic, [large], { compression: zstd })).toMatchObject({ baseOffset: 0 });
  process.kill(weir.pid, 'SIGTERM');
  expect((await weir.ended).code).toBe(0);

  // It has to end by itself: neither a stopped nor an aborted broker may leave a timer, a socket or a lock behind.
  const program = `
    import { startBroker } from 'weir/broker';
    for (const ending of ['abort', 'stop']) {
      const broker = await startBroker({ kafka: 0, grpc: 0, http: 0 });
      const metrics = await fetch('http://127.0.0.1:' + broker.listeners.http.port + '/metrics');
      console.log(metrics.status, broker.bootstrap);
      await broker[ending]();
    }`;
  const { stdout } = await run(process.execPath, ['--input-type=module', '--eval', program], project);
  expect(stdout).toMatch(/^(200 127\.0\.0\.1:\d+\n){2}$/);
});
