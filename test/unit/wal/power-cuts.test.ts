import { expect, test } from 'vitest';
import { openWalFolder } from '#wal/folder';
import { parseFrames } from '#wal/frame';
import type { Frame, FrameLog } from '#wal/types';
import { World } from '../../simulation/world/world.ts';
import { append, content, scanAll, summary, whenDurable } from './frames.ts';

/** Appends, reads and releases at random, on a disk that is sometimes slow or full. Returns every frame appended. */
async function churn(world: World, log: FrameLog, problems: string[]): Promise<Frame[]> {
  const { random } = world;
  const { disk } = world.machine('a');
  const frames: Frame[] = [];
  // Frames of one size line up with their forerunners in a reused file.
  const sizes = random.pick([[1024 - 33], [0, 10, 100], [10, 500, 5000], [100, 30_000]]);
  const headBytes = sizes.length === 1 ? [0] : [0, 8, 255];
  let unreleased = 0;
  for (let steps = random.integer(1, 120); steps > 0; steps--) {
    const body = Buffer.alloc(random.pick(sizes), random.bytes(7));
    frames.push(append(log, content(body, Buffer.alloc(random.pick(headBytes), steps))));
    if (random.chance(0.2)) {
      const wanted = frames.slice(random.integer(unreleased, frames.length - 1)).slice(0, 4);
      const { position } = wanted[0];
      const bytes = Buffer.alloc(wanted.at(-1)!.endPosition - position);
      void log.read(position, bytes).then(() => {
        if (String(summary(parseFrames(bytes, position))) !== String(summary(wanted)))
          problems.push(`read ${position}`);
      });
    }
    if (random.chance(0.2)) log.release(frames[(unreleased = random.integer(unreleased, frames.length - 1))].position);
    if (random.chance(0.03)) disk.capacityBytes = random.pick([disk.usedBytes, Infinity, Infinity]);
    if (random.chance(0.6)) await world.sleep(random.latency([0, random.chance(0.05) ? 400 : 3]));
  }
  disk.capacityBytes = Infinity;
  return frames;
}

test('whenever the power is cut, a scan gives every durable frame and nothing that was not appended', async () => {
  const met = { tornTails: 0, reusedFiles: 0 };
  for (let seed = 0; seed < 160; seed++) {
    const world = new World(seed);
    const { random } = world;
    const machine = world.machine('a');
    await world.run(async () => {
      const process = machine.start();
      const options = { cacheBytes: random.pick([8192, 65_536]), fileBytes: random.pick([4096, 16_384]) };
      const log = await (await openWalFolder(process.runtime, '/data/wal')).create('own', options);
      const problems: string[] = [];
      const frames = await churn(world, log, problems);
      await world.sleep(random.latency([0, 3]));
      if (random.chance(0.3)) process.crash();
      else machine.powerCut();

      const from = log.releasedPosition;
      const recover = async () => scanAll(await openWalFolder(machine.start().runtime, '/data/wal'), 'own', from);
      const found = summary(await recover());
      const held = frames.filter(({ position }) => position >= from);
      const durable = held.filter(({ endPosition }) => endPosition <= log.durablePosition);
      expect(problems, `seed ${seed}`).toEqual([]);
      expect([0, ...frames.map(({ endPosition }) => endPosition)]).toContain(log.durablePosition);
      expect(found.length, `seed ${seed}`).toBeGreaterThanOrEqual(durable.length);
      expect(found, `seed ${seed}`).toEqual(summary(held.slice(0, found.length)));

      machine.powerCut();
      expect(summary(await recover()), `seed ${seed}: what a scan has yielded is durable`).toEqual(found);
      if (found.length < held.length) met.tornTails++;
      if (machine.disk.counts.rename > 2) met.reusedFiles++;
    });
  }
  expect(met.tornTails).toBeGreaterThan(30);
  expect(met.reusedFiles).toBeGreaterThan(30);
});

test('a scrub beside appends leaves no released byte in any file, and harms no frame wherever the power is cut', async () => {
  const met = { finished: 0, cutShort: 0 };
  for (let seed = 0; seed < 80; seed++) {
    const world = new World(seed);
    const { random } = world;
    const machine = world.machine('a');
    await world.run(async () => {
      const { runtime } = machine.start();
      const log = await (await openWalFolder(runtime, '/wal')).create('own', { cacheBytes: 8192, fileBytes: 16_384 });
      const write = async (text: string, count: number) => {
        const frames: Frame[] = [];
        while (frames.length < count) {
          frames.push(append(log, content(Buffer.alloc(random.pick([20, 900, 5000]), text))));
          if (text === 'secret') log.release(log.durablePosition);
          await world.sleep(random.latency([0, 3]));
        }
        return frames;
      };
      await write('secret', random.integer(1, 40));
      const from = log.endPosition;
      const frames = await write('kept', random.integer(0, 2));
      await whenDurable(log);
      log.release(from);
      let isFinished = false;
      const scrub = log.scrub().then(() => (isFinished = true));
      frames.push(...(await write('kept', random.integer(0, 12))));
      if (random.chance(0.4)) await scrub;
      machine.powerCut();

      const next = machine.start().runtime;
      const found = await scanAll(await openWalFolder(next, '/wal'), 'own', from);
      expect(summary(found), `seed ${seed}`).toEqual(summary(frames.slice(0, found.length)));
      expect(found.at(-1)?.endPosition ?? from, `seed ${seed}`).toBeGreaterThanOrEqual(log.durablePosition);
      met[isFinished ? 'finished' : 'cutShort']++;
      for (const path of isFinished ? machine.disk.paths() : []) {
        expect((await next.disk.readFile(path))?.includes('secret'), `seed ${seed}: ${path}`).toBe(false);
      }
    });
  }
  expect(Math.min(met.finished, met.cutShort)).toBeGreaterThan(5);
});

test('whenever the power is cut, the folder keeps each change that it had confirmed, and stays readable', async () => {
  for (let seed = 0; seed < 300; seed++) {
    const world = new World(seed);
    const machine = world.machine('a');
    await world.run(async () => {
      const confirmed = new Set<string>();
      let id: string | undefined;
      const process = machine.start();
      void (async () => {
        const folder = await openWalFolder(process.runtime, '/deep/data/wal');
        id = folder.id;
        const options = { cacheBytes: 8192, fileBytes: 8192 };
        const steps = {
          bind: () => folder.bind('cluster'),
          create: () => folder.create('kept', options),
          createOther: () => folder.create('gone', options),
          seal: () => folder.seal('gone'),
          remove: () => folder.remove('gone'),
        };
        for (const [name, step] of Object.entries(steps)) await step().then(() => confirmed.add(name));
      })();
      await world.sleep(world.random.fraction() * 16);
      if (world.random.chance(0.3)) process.crash();
      else machine.powerCut();

      const look = async () => {
        const folder = await openWalFolder(machine.start().runtime, '/deep/data/wal');
        for (const name of folder.names()) expect(await scanAll(folder, name)).toEqual([]);
        return { id: folder.id, clusterId: folder.clusterId, names: folder.names(), seals: folder.sealedNames() };
      };
      const seen = await look();
      if (id) expect(seen.id).toBe(id);
      if (confirmed.has('bind')) expect(seen.clusterId).toBe('cluster');
      if (confirmed.has('create')) expect(seen.names).toContain('kept');
      if (confirmed.has('seal')) expect(seen.seals).toEqual(['gone']);
      if (confirmed.has('remove')) expect(seen.names).toEqual(['kept']);
      machine.powerCut();
      expect(await look(), `seed ${seed}: what was seen once stays`).toEqual(seen);
    });
  }
});
