import { describe, expect, test } from 'vitest';
import { openWalFolder } from '#wal/folder';
import { encodeFrame, FRAME_OVERHEAD_BYTES, frameBytes, parseFrames } from '#wal/frame';
import { World } from '../../simulation/world/world.ts';
import { append, content, scanAll, summary, whenDurable } from './frames.ts';

const FILE_BYTES = 16_384;
const fileOf = (index: number) => `/wal/own.log/000000000${index}.frames`;

async function setUp(world: World) {
  const machine = world.machine('a');
  const process = machine.start();
  const folder = await openWalFolder(process.runtime, '/wal');
  const log = await folder.create('own', { cacheBytes: 16_384, fileBytes: FILE_BYTES });
  /** Commits frames of 1 KiB, one at a time. */
  const commit = async (count: number) => {
    const frames = [];
    while (frames.length < count) {
      frames.push(append(log, content(world.random.bytes(1024 - FRAME_OVERHEAD_BYTES - 4))));
      await whenDurable(log);
    }
    return frames;
  };
  const reopen = () => openWalFolder(machine.start().runtime, '/wal');
  const recover = async (from?: number) => {
    machine.powerCut();
    return summary(await scanAll(await reopen(), 'own', from));
  };
  return { world, disk: machine.disk, process, folder, log, commit, reopen, recover };
}

function walTest(name: string, body: (rig: Awaited<ReturnType<typeof setUp>>) => Promise<void>): void {
  test(name, () => {
    const world = new World();
    return world.run(async () => body(await setUp(world)));
  });
}

describe('appending', () => {
  for (const waitMs of [0, 1000]) {
    walTest(`a log is read back without knowing its start, ${waitMs} ms after a trim`, async (rig) => {
      const frames = await rig.commit(40);
      rig.log.trim(35 * 1024);
      await rig.world.sleep(waitMs);
      frames.push(...(await rig.commit(30)));
      expect(rig.disk.paths().includes(fileOf(1))).toBe(waitMs === 0);
      expect(await rig.recover()).toEqual(summary(frames.slice(waitMs === 0 ? 0 : 35)));
    });
  }

  walTest('the frames of one turn share one write, without padding', async ({ log, disk, recover }) => {
    const writes = disk.counts.write;
    const frames = Array.from({ length: 50 }, (_, index) => append(log, content(Buffer.alloc(10, index))));
    expect(log.durablePosition).toBe(0);
    await whenDurable(log);
    expect(disk.counts.write - writes).toBe(1);
    expect(log.endPosition).toBe(50 * (FRAME_OVERHEAD_BYTES + 4 + 10));
    expect(await recover()).toEqual(summary(frames));
  });

  walTest(
    'a frame larger than the cache is readable at once, and congests the log',
    async ({ world, log, recover }) => {
      const frames = [100, 100_000, 100].map((size) => append(log, content(world.random.bytes(size))));
      const bytes = Buffer.alloc(log.endPosition);
      log.copyCached(0, bytes.length, bytes, 0);
      expect(summary(parseFrames(bytes, 0))).toEqual(summary(frames));
      expect(log.congested).toBe(true);
      await whenDurable(log);
      expect(log.congested).toBe(false);
      expect(log.endPosition - log.cachedPosition).toBe(16_384);
      expect(await recover()).toEqual(summary(frames));
    },
  );

  walTest('a full disk congests the log until there is room', async ({ world, log, disk, commit, recover }) => {
    const frames = await commit(15);
    disk.capacityBytes = disk.usedBytes;
    frames.push(append(log, content(Buffer.alloc(2000, 1))));
    await world.sleep(5000);
    expect([log.congested, log.durablePosition]).toEqual([true, 15 * 1024]);
    disk.capacityBytes = Infinity;
    await whenDurable(log);
    expect(log.congested).toBe(false);
    expect(await recover()).toEqual(summary(frames));
  });

  test('a failed fsync is fatal, and is never tried again', async () => {
    const world = new World();
    const { disk } = world.machine('test');
    const fatal: unknown[] = [];
    await world.run(async () => {
      const folder = await openWalFolder({ ...world.runtime, fatal: (error) => fatal.push(error) }, '/wal');
      const log = await folder.create('own', { cacheBytes: 8192, fileBytes: 8192 });
      disk.fsync = 'fails';
      log.append(content(Buffer.alloc(10)));
      await world.until(() => fatal.length > 0);
      disk.fsync = 'works';
      log.append(content(Buffer.alloc(10)));
      await world.sleep(5000);
      expect([fatal.length, log.durablePosition, log.congested]).toEqual([1, 0, true]);
    });
  });
});

describe('releasing', () => {
  walTest('files are reused under load and given back when idle', async ({ world, log, disk, commit }) => {
    for (let round = 0; round < 5; round++) {
      await commit(40);
      log.release(log.endPosition);
    }
    expect(disk.counts.rename).toBeGreaterThan(8);
    expect(disk.usedBytes).toBeLessThan(6 * FILE_BYTES);
    await world.sleep(30_000);
    expect(disk.paths('/wal/own.log').length).toBeLessThanOrEqual(3);
  });

  walTest('a reused file brings no old frame back', async ({ log, commit, recover }) => {
    await commit(20);
    log.release(log.endPosition);
    const frames = await commit(14);
    expect(await recover(20 * 1024)).toEqual(summary(frames));
  });

  walTest('a payload left in a reused file cannot pass for a frame', async ({ log, commit, recover }) => {
    const forged = content(Buffer.from('forged'));
    const body = Buffer.alloc(2048 - FRAME_OVERHEAD_BYTES - 4);
    const endPosition = 2 * FILE_BYTES + 4096;
    await commit(3);
    encodeFrame(body, 1024 - FRAME_OVERHEAD_BYTES - 4, forged, { tag: 0, endPosition, durablePosition: endPosition });
    log.append(content(body));
    await commit(15);
    log.release(log.endPosition);
    const frames = await commit(16);
    expect(log.endPosition).toBe(endPosition);
    expect(await recover(20 * 1024)).toEqual(summary(frames));
  });

  walTest('a read under way is not disturbed', async ({ log, disk, commit }) => {
    const frames = await commit(60);
    const bytes = Buffer.alloc(log.endPosition);
    disk.latencyMs = [200, 200];
    const read = log.read(0, bytes);
    disk.latencyMs = [0.1, 0.1];
    log.release(log.endPosition);
    await commit(60);
    await read;
    expect(summary(parseFrames(bytes, 0))).toEqual(summary(frames));
  });
});

describe('damage', () => {
  const damaged = { kind: 'corrupt', message: expect.stringContaining('/wal/') };

  for (const at of [0, 4, 8, 16, 24, 28, 32, 34, 500]) {
    walTest(`at byte ${at} of a frame is told by a later frame`, async ({ disk, commit, recover }) => {
      await commit(3);
      disk.damage(fileOf(0), 1024 + at);
      await expect(recover()).rejects.toMatchObject(damaged);
    });
  }

  walTest('in the last commit is told by the descriptor', async ({ world, disk, commit, recover }) => {
    await commit(3);
    await world.sleep(1000);
    disk.damage(fileOf(0), 2500);
    await expect(recover()).rejects.toMatchObject(damaged);
  });

  for (const path of [fileOf(0), fileOf(1), fileOf(2), '/wal/own.log/descriptor', '/wal/identity.json']) {
    walTest(`is reported when ${path} is missing`, async ({ process, folder, commit, reopen }) => {
      await commit(40);
      await folder.close();
      await process.runtime.disk.remove(path);
      await expect(reopen().then((again) => scanAll(again, 'own'))).rejects.toMatchObject(damaged);
    });
  }

  for (const [path, at] of Object.entries({ '/wal/own.log/descriptor': 9, '/wal/identity.json': 25 })) {
    walTest(`in ${path} is reported`, async ({ disk, recover }) => {
      disk.damage(path, at);
      await expect(recover()).rejects.toMatchObject(damaged);
    });
  }

  test('in raw bytes is refused, as are a cut and a wrong position', () => {
    const frame = content(Buffer.from('body'));
    const bytes = Buffer.alloc(frameBytes(frame));
    const position = 2 ** 50;
    encodeFrame(bytes, 0, frame, { tag: 7, endPosition: position, durablePosition: 0 });
    expect(parseFrames(bytes, position)).toEqual([{ ...frame, position, endPosition: position + bytes.length }]);
    expect(() => parseFrames(bytes, 0)).toThrow('damaged');
    for (let at = 1; at < bytes.length; at++) {
      const flipped = Buffer.from(bytes);
      flipped[at] ^= 1;
      expect(() => parseFrames(flipped, position)).toThrow('damaged');
      expect(() => parseFrames(bytes.subarray(0, at), position)).toThrow('cut short');
    }
  });
});

describe('the folder', () => {
  walTest('refuses a second broker while the first lives, even paused', async ({ process, folder, reopen }) => {
    process.pause();
    await expect(reopen()).rejects.toMatchObject({
      kind: 'invalid',
      message: expect.stringContaining('another broker'),
    });
    process.crash();
    expect((await reopen()).id).toBe(folder.id);
  });

  walTest('is another WAL once the disk is emptied', async ({ world, folder, reopen }) => {
    world.machine('a').wipe();
    expect((await reopen()).id).not.toBe(folder.id);
  });

  walTest('stays with its cluster', async ({ folder }) => {
    await folder.bind('one');
    await folder.bind('one');
    await expect(folder.bind('two')).rejects.toThrow('belongs to cluster one');
  });

  walTest('refuses a name that exists or is sealed, even when its log is gone', async ({ folder }) => {
    const create = () => folder.create('own', { cacheBytes: 8192, fileBytes: 8192 });
    await expect(create()).rejects.toThrow('exists');
    await folder.seal('own');
    await folder.remove('own');
    await expect(create()).rejects.toThrow('sealed');
    await folder.forgetSeal('own');
    expect((await create()).endPosition).toBe(0);
  });

  walTest('refuses a format that it does not know', async ({ process, recover }) => {
    const file = await process.runtime.disk.open('/wal/identity.json');
    await file.write([Buffer.from('{"version":9')], 0);
    await file.sync();
    await expect(recover()).rejects.toThrow('format version 9');
  });
});
