import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { KiB, MiB } from '#runtime/sizes';
import { SeededRandom } from '../simulation/world/random.ts';
import { startMinio } from '../support/minio.ts';
import { describeWith } from '../support/programs-suite.ts';
import { loadOn, newBucket, refusalOf, runningWeir, SEED } from '../support/system.ts';

const KILLS = Number(process.env.WEIR_TEST_KILLS ?? 4);

/** Keeps flushes, file reuse, checkpoints, snapshots, merges and deletions under way whenever a kill comes. */
const BUSY = {
  args: ['--flush-interval', '150ms', '--wal-size', '8MiB'],
  tuning: {
    walFileBytes: 512 * KiB,
    tailCacheBytes: MiB,
    journalCheckpointBytes: 4 * KiB,
    snapshotEveryEntries: 16,
    upkeepIntervalMs: 200,
    garbageGraceMs: 500,
  },
};
const NEVER_FLUSHING = { args: ['--flush-interval', '1h'] };
const IN_BUCKET = { topic: 'in-bucket', configs: { 'weir.durability': 'object' }, commits: 'none' };

await describeWith(['minio'], 'a broker on MinIO', () => {
  let minio;
  beforeAll(async () => void (minio = await startMinio()));
  afterAll(() => minio.close());

  test(
    'keeps every acknowledged record and commit, once and in order, through kill -9 at random moments',
    { timeout: 120_000 + KILLS * 30_000 },
    async () => {
      const random = new SeededRandom(SEED);
      const bucket = newBucket(minio);
      const weir = await runningWeir(bucket.options(BUSY));
      const loads = [await loadOn([weir]), await loadOn([weir], { ...IN_BUCKET, writers: 2 })];

      for (let kill = 0; kill < KILLS; kill++) {
        await sleep(random.integer(0, 600));
        await weir.kill();
        if (kill % 3 === 1) {
          // This one falls in the start, which recovers the WAL of the last.
          const starting = weir.start().catch((error) => expect(error.exit.signal, error.message).toBe('SIGKILL'));
          await sleep(random.integer(200, 1000));
          await Promise.all([weir.kill(), starting]);
        }
        await weir.start();
        for (const load of loads) await load.progress(2);
      }

      await Promise.all(loads.map((load) => load.finish()));
      await weir.kill();
      await weir.start();
      for (const load of loads) expect(await load.verify()).toBe(load.ackedRecords);
      await weir.stop();
      const inObjects = await bucket.recordIds();
      expect(loads.flatMap((load) => load.ackedIds()).filter((id) => !inObjects.has(id))).toEqual([]);
    },
  );

  test('brings topics, records and commits back from the bucket after SIGTERM under load and a deleted folder', async () => {
    const weir = await runningWeir(newBucket(minio).options(NEVER_FLUSHING));
    const load = await loadOn([weir]);
    for (let round = 0; round < 2; round++) {
      expect((await weir.stop()).stdout).toContain('Everything is in the bucket');
      await weir.deleteDataDir();
      await weir.start();
      await load.progress();
    }
    await load.finish();
    expect(await load.verify()).toBe(load.ackedRecords);
  });

  test('with --durability object, starts and has lost nothing after kill -9 and a deleted folder', async () => {
    const weir = await runningWeir(newBucket(minio).options({ args: ['--durability', 'object'] }));
    const load = await loadOn([weir]);
    for (let round = 0; round < 2; round++) {
      await weir.kill();
      await weir.deleteDataDir();
      await weir.start();
      await load.progress();
    }
    await load.finish();
    expect(await load.verify()).toBe(load.ackedRecords);
  });

  test('names what a lost WAL may have held, and goes on only with --accept-loss', async () => {
    const weir = await runningWeir(newBucket(minio).options(NEVER_FLUSHING));
    const inWal = await loadOn([weir], { topic: 'in-wal', commits: 'none' });
    const inBucket = await loadOn([weir], IN_BUCKET);
    // An object topic's flushes take the other topic along, so that one alone writes the tail.
    await inBucket.finish();
    await inWal.progress();
    await weir.kill();
    await inWal.abandon();
    await weir.deleteDataDir();

    for (let attempt = 0; attempt < 2; attempt++) {
      const refusal = await refusalOf(weir);
      expect(refusal).toMatch(/"in-wal".*--accept-loss/);
      expect(refusal).not.toContain('in-bucket');
    }

    await weir.start({ args: ['--accept-loss'] });
    expect(await inBucket.verify()).toBe(inBucket.ackedRecords);
    await expect(inWal.verify()).rejects.toThrow('was acknowledged');
    const kept = await inWal.verify({ loss: 'tail' });
    expect(kept).toBeGreaterThan(0);

    await weir.restart();
    expect(await inWal.verify({ loss: 'tail' })).toBe(kept);
  });
});
