import { describe, expect, test } from 'vitest';
import { sleep } from '#runtime/clock';
import type { Socket } from '#runtime/network';
import { deferred } from '#runtime/waiting';
import { World } from '../../simulation/world/world.ts';

const never = new AbortController().signal;

describe('simulated time', () => {
  test('runs events in order, with all microtasks between them', async () => {
    const world = new World();
    const seen: string[] = [];
    await world.run(async () => {
      world.runtime.clock.after(5, async () => {
        for (let turn = 0; turn < 100; turn++) await null;
        seen.push('first');
      });
      world.runtime.clock.after(5, () => seen.push('second'));
      world.runtime.clock.after(1, () => seen.push('cancelled')).cancel();
      await world.sleep(60_000);
    });
    expect(seen).toEqual(['first', 'second']);
    expect(world.elapsedMs).toBe(60_000);
  });

  test('holds a paused process back, and never runs a crashed one', async () => {
    const world = new World();
    const [paused, crashed] = [world.machine('a').start(), world.machine('a').start()];
    const woke: [string, number][] = [];
    await world.run(async () => {
      for (const { runtime, name } of [paused, crashed]) {
        void sleep(runtime.clock, 10).then(() => woke.push([name, world.elapsedMs]));
      }
      paused.pause();
      crashed.crash();
      await world.sleep(100);
      paused.resume();
      await world.sleep(100);
    });
    expect(woke).toEqual([['a#1', 100]]);
  });

  test('fails the run on a fatal error that the test did not expect', async () => {
    const world = new World();
    world.runtime.clock.after(1, () => world.runtime.fatal(new Error('boom')));
    await expect(world.run(() => world.sleep(10))).rejects.toThrow('boom');
  });
});

describe('the simulated disk', () => {
  async function survivor(seed: number, end: 'crash' | 'power-cut', syncs: string[]): Promise<Buffer | undefined> {
    const world = new World(seed);
    const machine = world.machine('a');
    return world.run(async () => {
      const process = machine.start();
      const file = await process.runtime.disk.open('/file');
      await file.write([Buffer.alloc(2048, 1)], 0);
      if (syncs.includes('file')) await file.sync();
      if (syncs.includes('folder')) await process.runtime.disk.syncFolder('/');
      if (end === 'crash') process.crash();
      else machine.powerCut();
      return machine.start().runtime.disk.readFile('/file');
    });
  }

  async function outcomes(end: 'crash' | 'power-cut', syncs: string[]): Promise<string[]> {
    const seen = new Set<string>();
    for (let seed = 0; seed < 40; seed++) {
      const bytes = await survivor(seed, end, syncs);
      if (!bytes) seen.add('missing');
      else seen.add(bytes.equals(Buffer.alloc(2048, 1)) ? 'whole' : bytes.length === 0 ? 'empty' : 'torn');
    }
    return [...seen].sort();
  }

  test('keeps unsynced writes through a crash, and only synced ones through a power cut', async () => {
    expect(await outcomes('crash', [])).toEqual(['whole']);
    expect(await outcomes('power-cut', ['file', 'folder'])).toEqual(['whole']);
    expect(await outcomes('power-cut', ['folder'])).toEqual(['empty', 'torn', 'whole']);
    expect(await outcomes('power-cut', ['file'])).toEqual(['missing', 'whole']);
  });
});

describe('the simulated network', () => {
  async function connect(world: World) {
    const server = world.machine('server').start();
    const seen = { chunks: [] as Buffer[], drains: 0, closes: [] as string[] };
    const watch = (name: string, socket: Socket) =>
      socket.start({
        data: (chunk) => seen.chunks.push(Buffer.from(chunk)),
        drain: () => seen.drains++,
        close: () => seen.closes.push(name),
      });
    const { address } = await server.runtime.network.listen({ host: 'server', port: 0 }, (far) => watch('far', far));
    const socket = await world.runtime.network.connect(address, never);
    watch('near', socket);
    return { server, socket, seen, address };
  }

  test('delivers a stream in order, in other chunks, before its end', async () => {
    const world = new World();
    world.network.splitChance = 0.9;
    await world.run(async () => {
      const { socket, seen } = await connect(world);
      const sent = Array.from({ length: 50 }, () => world.random.bytes(100));
      for (const bytes of sent) socket.write([bytes]);
      socket.end();
      await world.until(() => seen.closes.length === 2);
      expect(Buffer.concat(seen.chunks)).toEqual(Buffer.concat(sent));
      expect(seen.chunks.some((chunk) => chunk.length % 100 !== 0)).toBe(true);
    });
  });

  test('pushes back across a partition, and delivers on healing', async () => {
    const world = new World();
    await world.run(async () => {
      const { socket, seen } = await connect(world);
      world.network.block({ from: 'test', to: 'server' });
      expect(socket.write([Buffer.alloc(100_000)])).toBe(false);
      await world.sleep(1000);
      expect(seen.chunks).toEqual([]);
      world.network.heal();
      await world.until(() => seen.drains === 1);
      expect(Buffer.concat(seen.chunks).length).toBe(100_000);
    });
  });

  test('closes the connections and frees the port of a crashed process', async () => {
    const world = new World();
    await world.run(async () => {
      const { server, seen, address } = await connect(world);
      server.crash();
      await expect(world.runtime.network.connect(address, never)).rejects.toMatchObject({ kind: 'retriable' });
      await world.sleep(100);
      expect(seen.closes).toEqual(['near']);
    });
  });
});

describe('the simulated bucket', () => {
  test('lands a write after it has timed out', async () => {
    const world = new World();
    await world.run(async () => {
      const gate = deferred();
      world.bucket.intercept = ({ method }) => (method === 'create' ? { landsAfter: gate.promise } : undefined);
      await expect(world.store.create('k', Buffer.from('v'))).rejects.toMatchObject({ kind: 'unknown-outcome' });
      expect(await world.store.get('k')).toBeUndefined();
      gate.resolve();
      expect(await world.store.get('k')).toEqual(Buffer.from('v'));
      expect(world.bucket.counts).toMatchObject({ create: 1, get: 2 });
    });
  });

  test('lists in key order across pages', async () => {
    const world = new World();
    const keys = Array.from({ length: 120 }, (_, index) => `a/${1000 + index}`);
    await world.run(async () => {
      for (const key of ['b', ...keys].reverse()) await world.store.put(key, [Buffer.of(1)]);
      const listed = [];
      for await (const { key } of world.store.list('a/')) listed.push(key);
      expect(listed).toEqual(keys);
    });
  });
});
