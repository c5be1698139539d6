import { mkdtemp, readFile, readdir, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { withDeadlines } from '#objectstore/deadline-store';
import { openFolderStore } from '#objectstore/folder-store';
import { withMetrics } from '#objectstore/metered-store';
import { openStore } from '#objectstore/open-store';
import { withRetries } from '#objectstore/retrying-store';
import type { Fate } from '../../simulation/world/bucket.ts';
import { World } from '../../simulation/world/world.ts';
import { keysOf, storeContract } from '../../support/store-contract.ts';

const body = Buffer.from('body');

async function newFolder(): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), 'weir-store-'));
  onTestFinished(() => rm(folder, { recursive: true, force: true }));
  return folder;
}

describe('a folder as a bucket', () => {
  storeContract(
    async (test) => {
      const path = join(await newFolder(), 'not', 'there yet');
      await test({ store: await openFolderStore(path), inspect: (key) => readFile(join(path, key)) });
      expect(await readdir(join(path, '.tmp'))).toEqual([]);
    },
    { manyKeys: 30 },
  );

  it('removes what a crash left half written, and lists no stray files', async () => {
    const path = await newFolder();
    await openFolderStore(path);
    await writeFile(join(path, '.tmp', 'half'), 'x');
    await writeFile(join(path, '.DS_Store'), 'x');
    expect(await keysOf(await openFolderStore(path))).toEqual([]);
    expect(await readdir(join(path, '.tmp'))).toEqual([]);
  });

  it('does not take a vanished folder for an empty bucket', async () => {
    const path = await newFolder();
    const store = await openFolderStore(path);
    await store.put('a/b', [body]);
    await rm(path, { recursive: true });
    for (const call of [() => store.get('a/b'), () => keysOf(store), () => store.create('a/b', body)]) {
      await expect(call()).rejects.toMatchObject({ kind: 'retriable' });
    }
  });

  it('serves every one of many cold reads', async () => {
    const store = await openFolderStore(await newFolder());
    await store.put('a', [body]);
    const bodies = await Promise.all(Array.from({ length: 20 }, () => store.get('a', { lane: 'cold' })));
    expect(bodies).toEqual(Array(20).fill(body));
  });

  it('is refused, with the cause, when the address is wrong', async () => {
    const file = join(await newFolder(), 'file');
    await writeFile(file, '');
    const { runtime } = new World();
    for (const [address, message] of [
      [{ bucket: file }, /cannot use the folder .*not a directory/],
      [{ bucket: 'gs://name' }, /neither a folder nor s3:/],
      [{ bucket: file, s3Endpoint: 'http://127.0.0.1:1' }, /write s3:\/\/name/],
    ] as const) {
      const refusal = { kind: 'invalid', message: expect.stringMatching(message) };
      await expect(openStore(address, runtime)).rejects.toMatchObject(refusal);
    }
  });
});

/** The simulated bucket behind all wrappers. Its next calls meet `fates`. */
function wrapped(...fates: Fate[]) {
  const world = new World();
  const { runtime } = world;
  world.bucket.intercept = () => fates.shift();
  return {
    world,
    store: withRetries(withMetrics(withDeadlines(world.store, runtime.clock), runtime.metrics), runtime),
  };
}

describe("the simulator's bucket, behind the wrappers", () => {
  storeContract(
    (test) => {
      const { world, store } = wrapped();
      return world.run(() => test({ store, inspect: async (key) => world.bucket.objects.get(key)! }));
    },
    { manyKeys: 120 },
  );

  it('hides a hiccup, and counts every try', async () => {
    const { world, store } = wrapped('refused', 'lost');
    expect(await world.run(() => store.create('a', body))).toBe('created');
    expect(world.process.metrics.value('weir_bucket_requests_total')).toBe(3);
    expect(world.process.metrics.value('weir_bucket_failures_total')).toBe(2);
    expect(world.process.metrics.value('weir_bucket_bytes_total')).toBe(body.length);
  });

  it('tries a put only once', async () => {
    const { world, store } = wrapped('late');
    await expect(world.run(() => store.put('a', [body]))).rejects.toMatchObject({ kind: 'unknown-outcome' });
    expect(world.bucket.counts.put).toBe(1);
  });

  it('keeps an outcome unknown although later tries are refused', async () => {
    const { world, store } = wrapped('late');
    world.bucket.down = true;
    await expect(world.run(() => store.create('a', body))).rejects.toMatchObject({ kind: 'unknown-outcome' });
  });

  it('ends a call that hangs by its own deadline', async () => {
    const { world, store } = wrapped('lost');
    world.bucket.timeoutMs = 3_600_000;
    await expect(world.run(() => store.put('a', [body]))).rejects.toMatchObject({ kind: 'unknown-outcome' });
    expect(Math.round(world.elapsedMs / 1000)).toBe(10);
  });

  it('resumes a listing that hangs midway, and gives each key once', async () => {
    const { world, store } = wrapped('succeeds', 'lost');
    world.bucket.timeoutMs = 3_600_000;
    for (let at = 100; at < 220; at++) world.bucket.objects.set(`k${at}`, body);
    expect(await world.run(() => keysOf(store))).toEqual(world.bucket.keys());
    expect(world.elapsedMs).toBeLessThan(11_000);
  });
});
