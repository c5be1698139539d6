import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { describe, expect, test } from 'vitest';
import type { Disk } from '#runtime/disk';
import { nodeClock } from '#runtime/node/clock';
import { nodeDisk } from '#runtime/node/disk';
import { openSyncedFile } from '#runtime/node/files';
import { MiB } from '#runtime/sizes';
import { openWalFolder } from '#wal/folder';
import { parseFrames } from '#wal/frame';
import type { WalRuntime } from '#wal/log';
import { World } from '../../simulation/world/world.ts';
import { append, content, scanAll, summary, whenDurable } from './frames.ts';

type Check = (runtime: WalRuntime, folder: string) => Promise<void>;

function onRealDisk(disk: Disk) {
  return async (check: Check): Promise<void> => {
    const folder = await mkdtemp(`${tmpdir()}/weir-disk-`);
    const fatal = (error: unknown) => expect.unreachable(String(error));
    await check({ ...new World().runtime, clock: nodeClock, disk, fatal }, folder).finally(() =>
      rm(folder, { recursive: true }),
    );
  };
}

const drivers = {
  'the real disk': onRealDisk(nodeDisk),
  'the real disk without direct I/O': onRealDisk({ ...nodeDisk, openDurable: openSyncedFile }),
  'the simulated disk': (check: Check) => {
    const world = new World();
    return world.run(() => world.runtime.disk.makeFolder('/tmp').then(() => check(world.runtime, '/tmp')));
  },
};

describe.each(Object.entries(drivers))('%s', (_name, run) => {
  test('reads back what was written, with zeros in a hole, and stops at the end', () =>
    run(async ({ disk }, folder) => {
      const file = await disk.open(`${folder}/file`);
      await file.write([Buffer.from('ab'), Buffer.alloc(0), Buffer.from('cd')], 2);
      await file.sync();
      const target = Buffer.alloc(8, '.');
      expect(await file.read(target, 1)).toBe(5);
      expect(target.toString()).toBe('\0abcd...');
      expect(await file.read(target, 100)).toBe(0);
      expect(await file.size()).toBe(6);
      await file.close();
    }));

  test('reads any range of a durable file into any memory', () =>
    run(async ({ disk, random }, folder) => {
      const memory = disk.allocate(3 * MiB).fill(random.bytes(1021));
      const file = await disk.openDurable(`${folder}/file`);
      await file.write([memory.subarray(0, 4096), memory.subarray(4096)], 0);
      for (const position of [0, 1, 4095, 3 * MiB - 5, 3 * MiB, 4 * MiB]) {
        const target = Buffer.alloc(2.5 * MiB + 1).subarray(1);
        const count = await file.read(target, position);
        expect(target.subarray(0, count).equals(memory.subarray(position, position + target.length))).toBe(true);
      }
      await file.close();
      expect((await disk.readFile(`${folder}/file`))?.equals(memory)).toBe(true);
    }));

  test('makes, lists, renames and removes, and finds nothing where nothing is', () =>
    run(async ({ disk }, folder) => {
      await disk.makeFolder(`${folder}/a/b`);
      await disk.makeFolder(`${folder}/a/b`);
      for (const name of ['z', 'y', 'x']) {
        const file = await disk.open(`${folder}/a/b/${name}`);
        await file.write([Buffer.from(name)], 0);
        await file.close();
      }
      await disk.rename({ from: `${folder}/a/b/z`, to: `${folder}/a/b/y` });
      await disk.rename({ from: `${folder}/a/b`, to: `${folder}/a/c` });
      await disk.syncFolder(`${folder}/a`);
      expect(await disk.list(`${folder}/a/c`)).toEqual(['x', 'y']);
      expect(String(await disk.readFile(`${folder}/a/c/y`))).toBe('z');
      await disk.remove(`${folder}/a`);
      await disk.remove(`${folder}/a`);
      expect(await disk.list(`${folder}/a`)).toEqual([]);
      expect(await disk.readFile(`${folder}/a/c/y`)).toBeUndefined();
    }));

  test('gives a lock to one holder at a time', () =>
    run(async ({ disk }, folder) => {
      const first = disk.lock(`${folder}/lock`)!;
      expect(disk.lock(`${folder}/lock`)).toBeUndefined();
      first.release();
      const second = disk.lock(`${folder}/lock`)!;
      first.release();
      expect(disk.lock(`${folder}/lock`)).toBeUndefined();
      second.release();
    }));

  test('carries a log through file reuse, reads from disk and a reopening', () =>
    run(async (runtime, path) => {
      const folder = await openWalFolder(runtime, `${path}/wal`);
      const log = await folder.create('own', { cacheBytes: 16_384, fileBytes: 32_768 });
      const frames = [];
      for (let round = 0; round < 30; round++) {
        frames.push(append(log, content(Buffer.alloc(1 + round * 700, round))));
        await whenDurable(log);
        log.release(frames.at(-5)?.position ?? 0);
      }
      const held = summary(frames.slice(-5));
      const bytes = Buffer.alloc(log.endPosition - log.releasedPosition);
      await log.read(log.releasedPosition, bytes);
      expect(summary(parseFrames(bytes, log.releasedPosition))).toEqual(held);
      await folder.close();

      const reopened = await openWalFolder(runtime, `${path}/wal`);
      expect(summary(await scanAll(reopened, 'own', log.releasedPosition))).toEqual(held);
      await reopened.close();
    }));
});

test('the real disk names a path that cannot be a folder', () =>
  onRealDisk(nodeDisk)(async (runtime, folder) => {
    await (await nodeDisk.open(`${folder}/file`)).close();
    await expect(openWalFolder(runtime, `${folder}/file/wal`)).rejects.toMatchObject({
      kind: 'invalid',
      message: expect.stringContaining(`${folder}/file/wal`),
    });
  }));
