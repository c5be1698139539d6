import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { Etcd3 } from 'etcd3';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { findOrInstall, installOnce } from '#cli/programs/install';
import { processLauncher } from '#cli/programs/launcher';
import { startMinio as startMinioWith } from '#cli/programs/minio';
import { canListen, freePort } from '#cli/programs/ports';
import { startEtcd } from '../support/etcd.ts';
import { startMinio } from '../support/minio.ts';
import { describeWith } from '../support/programs-suite.ts';

async function emptyFolder() {
  const folder = await mkdtemp(join(tmpdir(), 'weir-tools-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  return folder;
}

describe('installing', () => {
  test('installs that race end with one copy, which all of them use', async () => {
    const tools = await emptyFolder();
    const install = (mark) => installOnce(tools, 'tool', (folder) => writeFile(join(folder, 'mark'), mark));
    const folders = await Promise.all(['a', 'b', 'c'].map(install));
    const marks = await Promise.all(folders.map((folder) => readFile(join(folder, 'mark'), 'utf8')));
    expect(new Set(marks).size).toBe(1);
    expect(await readdir(tools)).toHaveLength(2);
  });

  test('a failed install leaves nothing behind', async () => {
    const tools = await emptyFolder();
    await expect(installOnce(tools, 'tool', () => Promise.reject(new Error('no space')))).rejects.toThrow('no space');
    expect(await readdir(tools)).toEqual([]);
  });

  test('a program that cannot be had is reported with the remedy', async () => {
    const tools = await emptyFolder();
    vi.stubEnv('PATH', tools);
    onTestFinished(() => void vi.unstubAllEnvs());
    await expect(findOrInstall({ command: 'etcd', packageName: 'etcd' }, tools)).rejects.toThrow(
      /etcd is not available: put it on PATH, or install micromamba/,
    );
  });
});

describe('launching', () => {
  test('a server that exits while starting is reported with its output', async () => {
    await expect(startMinioWith({ launcher: processLauncher('/no/such/minio') })).rejects.toThrow(
      /MinIO exited while starting: .*\/no\/such\/minio/,
    );
  });

  test('a program ends when the process that launched it is killed', async () => {
    const port = await freePort();
    const listener = `require('net').createServer().listen(${port}, '127.0.0.1', () => console.log('up'))`;
    const script = `
      import { processLauncher } from './cli/programs/launcher.ts';
      await processLauncher(process.execPath).launch({ args: ['-e', process.argv[1]], env: {}, onOutput: console.log });`;
    const parent = spawn(process.execPath, ['--import', 'tsx', '--input-type=module', '-e', script, listener]);
    await once(parent.stdout, 'data');
    expect(await canListen(port)).toBe(false);
    parent.kill('SIGKILL');
    await expect.poll(() => canListen(port), { timeout: 20_000 }).toBe(true);
  });
});

await describeWith(['minio'], 'MinIO', () => {
  test('comes back on the same port with its objects, after a stop and after a kill', async () => {
    const minio = await startMinio();
    onTestFinished(minio.close);
    await minio.client.makeBucket('kept');
    await minio.client.putObject('kept', 'key', 'value');
    for (const end of [minio.stop, minio.kill]) {
      await end();
      expect(await canListen(minio.port)).toBe(true);
      await minio.start();
      expect(await text(await minio.client.getObject('kept', 'key'))).toBe('value');
    }
    await expect(startMinio({ port: minio.port })).rejects.toThrow(`port ${minio.port} is taken`);
  });
});

await describeWith(['etcd'], 'etcd', () => {
  test('three members share their keys, and keep them when all are killed', async () => {
    const etcd = await startEtcd({ members: 3 });
    onTestFinished(etcd.close);
    const writer = new Etcd3({ hosts: etcd.endpoints[0] });
    await writer.put('key').value('value');
    writer.close();
    await etcd.kill();
    await etcd.start();
    const reader = new Etcd3({ hosts: etcd.endpoints[2] });
    onTestFinished(() => reader.close());
    expect(await reader.get('key').string()).toBe('value');
  });
});
