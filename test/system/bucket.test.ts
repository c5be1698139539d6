import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { MiB } from '#runtime/sizes';
import {
  batchOf,
  createTopic,
  EARLIEST,
  eventually,
  fetchValues,
  listOffset,
  produce,
  produceValues,
  RESOURCE,
} from '../support/kafka-requests.ts';
import { connectKafka } from '../support/kafka-wire.ts';
import { startMinio } from '../support/minio.ts';
import { describeWith } from '../support/programs-suite.ts';
import { lastWords, loadOn, newBucket, refusalOf, runningWeir, scratchFolder, testWeir } from '../support/system.ts';

const OUTAGE_MS = Number(process.env.WEIR_TEST_OUTAGE_SECONDS ?? 6) * 1000;
const WAL_BYTES = 16 * MiB;
/** The rest is kept for offset commits and checkpoints. */
const RECORDS_BOUND_BYTES = (WAL_BYTES * 7) / 8;

async function wireTo(weir) {
  const wire = await connectKafka(weir.bootstrap);
  onTestFinished(() => wire.close());
  return wire;
}

await describeWith(['minio'], 'a broker and its bucket', () => {
  let minio;
  beforeAll(async () => void (minio = await startMinio()));
  afterAll(() => minio.close());

  /** Stops MinIO. Returns a way to start it again, which the end of the test does in any case. */
  async function stopMinio() {
    await minio.kill();
    let started;
    const start = () => (started ??= minio.start());
    onTestFinished(start);
    return start;
  }

  test(
    'while MinIO is down, writes go on up to the WAL bound, are held back, and then catch up',
    { timeout: 180_000 + OUTAGE_MS },
    async () => {
      const weir = await runningWeir(newBucket(minio).options({ args: ['--wal-size', String(WAL_BYTES)] }));
      const load = await loadOn([weir], { maxValueBytes: 20_000 });
      const startMinioAgain = await stopMinio();
      const [outage, bytesBefore] = [sleep(OUTAGE_MS), load.ackedBytes];

      await load.until('a full WAL', async () => (await weir.metric('weir_wal_used_bytes')) >= RECORDS_BOUND_BYTES);
      await load.until('held writes', async () => (await weir.metric('weir_wal_held_writes')) > 0);
      await Promise.all([outage, sleep(1000)]);
      expect(load.ackedBytes - bytesBefore).toBeGreaterThan(WAL_BYTES / 4);
      expect(load.ackedBytes - bytesBefore).toBeLessThan(WAL_BYTES);
      expect(await weir.metric('weir_wal_used_bytes')).toBeLessThanOrEqual(WAL_BYTES);
      expect((await fetch(`${weir.httpUrl}/readyz`)).status).toBe(200);

      await startMinioAgain();
      await load.until('writes beyond the bound', () => load.ackedBytes - bytesBefore > 1.5 * WAL_BYTES);
      await load.finish();
      await eventually(() => weir.metric('weir_wal_used_bytes')).toBeLessThan(MiB);
      expect(await load.verify()).toBe(load.ackedRecords);
    },
  );

  test('a stop that cannot flush fails, by its time-out or a second signal, and the next start recovers', async () => {
    const bucket = newBucket(minio);
    const weir = await runningWeir(bucket.options({ args: ['--drain-timeout', '300ms'] }));
    const patient = await runningWeir(newBucket(minio).options({ args: ['--drain-timeout', '1h'] }));
    const loads = [await loadOn([weir], { commits: 'none' }), await loadOn([patient], { commits: 'none' })];
    const startMinioAgain = await stopMinio();
    for (const load of loads) await load.progress().then(() => load.finish());

    expect(lastWords(await weir.process.signal('SIGTERM'))).toMatch(/before all was flushed.*--drain-timeout/);
    void patient.process.signal('SIGINT');
    await eventually(async () => (await fetch(`${patient.httpUrl}/readyz`)).status).toBe(503);
    const repeating = setInterval(() => patient.process.signal('SIGINT'), 200);
    expect(lastWords(await patient.process.exited.finally(() => clearInterval(repeating)))).toContain(
      'before all was flushed',
    );

    await startMinioAgain();
    await Promise.all([weir.start(), patient.start()]);
    for (const load of loads) expect(await load.verify()).toBe(load.ackedRecords);
  });

  test('retention gives the bytes back, and spares the topic that shared their objects', async () => {
    const bucket = newBucket(minio);
    const tuning = { upkeepIntervalMs: 100, garbageGraceMs: 200 };
    const weir = await runningWeir(bucket.options({ args: ['--flush-interval', '100ms'], tuning }));
    const [kept, expiring] = await Promise.all([
      loadOn([weir], { topic: 'kept', writers: 1, maxValueBytes: 100, maxBatchRecords: 3, commits: 'none' }),
      loadOn([weir], { topic: 'expiring', maxValueBytes: 50_000, maxTotalBytes: 24 * MiB, commits: 'none' }),
    ]);
    await expiring.until('24 MiB', () => expiring.ackedBytes >= 24 * MiB);
    await Promise.all([kept.finish(), expiring.finish()]);
    await eventually(bucket.sizeBytes).toBeGreaterThan(24 * MiB);

    const wire = await wireTo(weir);
    const configs = [{ name: 'retention.ms', configOperation: 0, value: '1' }];
    await wire.call('IncrementalAlterConfigs', {
      resources: [{ resourceType: RESOURCE.topic, resourceName: 'expiring', configs }],
    });
    await eventually(bucket.sizeBytes).toBeLessThan(3 * MiB);
    expect((await listOffset(wire, { name: 'expiring' }, EARLIEST)).offset).toBeGreaterThan(0);

    await weir.stop();
    await weir.deleteDataDir();
    await weir.start();
    expect(await kept.verify()).toBe(kept.ackedRecords);
  });

  test('a second broker on the bucket is refused, and the first goes on', async () => {
    const options = newBucket(minio).options();
    const first = await runningWeir(options);
    const load = await loadOn([first]);
    expect(await refusalOf(await testWeir(options))).toContain('still running');
    await load.progress();
    await load.finish();
    await first.restart();
    expect(await load.verify()).toBe(load.ackedRecords);
  });

  test.each(['MinIO', 'a folder'])('a second broker that takes over a bucket in %s fences the first', async (place) => {
    const inFolder = { args: ['--bucket', join(await scratchFolder(), 'bucket')] };
    const options = place === 'MinIO' ? newBucket(minio).options() : inFolder;
    const first = await runningWeir({ ...options, env: { ...options.env, WEIR_DURABILITY: 'object' } });
    const toFirst = await wireTo(first);
    const topic = await createTopic(toFirst);
    await produceValues(toFirst, topic, ['before']);

    const second = await runningWeir({ ...options, env: { ...options.env, WEIR_DURABILITY: 'object' } });
    const late = await produce(toFirst, topic, batchOf(['too late'])).catch(() => ({ error: 'closed' }));
    expect(late.error).not.toBe('NONE');
    expect(lastWords(await first.process.exited)).toMatch(/fenced|replaced|another broker/);

    expect(await produceValues(await wireTo(second), topic, ['after'])).toMatchObject({ baseOffset: 1 });
    await second.restart();
    const wire = await wireTo(second);
    expect((await fetchValues(wire, topic))[0]).toBe('before');
    expect(await fetchValues(wire, topic, { fetchOffset: 1 })).toEqual(['after']);
  });

  test('a wrong credential, endpoint or bucket name is one line that names it', async () => {
    const weir = await testWeir(newBucket(minio).options());
    const nobody = `http://127.0.0.1:${weir.ports.peer}`;
    expect(await refusalOf(weir, { env: { AWS_SECRET_ACCESS_KEY: 'not-the-secret' } })).toMatch(/credential|secret/i);
    expect(await refusalOf(weir, { env: { AWS_ACCESS_KEY_ID: 'nobody' } })).toMatch(/credential|access.key/i);
    expect(await refusalOf(weir, { args: ['--s3-endpoint', nobody] })).toContain(nobody);
    expect(await refusalOf(weir, { args: ['--s3-endpoint', weir.httpUrl] })).toContain(weir.httpUrl);
    expect(await refusalOf(weir, { args: ['--bucket', 's3://Not_A_Name'] })).toContain('Not_A_Name');
    expect(weir.output()).not.toContain('not-the-secret');
  });
});
