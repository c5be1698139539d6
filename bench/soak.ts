/**
 * One broker on MinIO under a mixed, even load, with upkeep sped up so that it cycles many times. What the broker holds
 * must level off: each figure is a gauge's mean in the last third of the run, over its mean in the middle third.
 */
import { randomBytes } from 'node:crypto';
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Client, connect, RetryJob } from '#client/index';
import { KiB, MiB } from '#runtime/sizes';
import type { Weir } from '../test/support/weir.ts';
import { until } from './cluster-times.ts';
import { createTopic, MB, type Sample, type Scenario } from './measure.ts';
import { formatNumber } from './report.ts';
import { type Rig, targetOf } from './rig.ts';
import { watchUsage } from './usage.ts';

export const SOAK_GAUGES = ['memory', 'heap', 'handles', 'replica', 'objects', 'bucket'] as const;
type Reading = Record<(typeof SOAK_GAUGES)[number], number>;
const UNITS = { memory: ' MB', heap: ' MB', handles: '', replica: ' MB', objects: '', bucket: ' MB' };

const BUCKET = 'soak';
/** One tiny object for each metadata snapshot stays for good. They are counted apart, so that they hide no leak. */
const FLOOR_STEPS = 'metadata/floor/';
const TUNING = { upkeepIntervalMs: 250, garbageGraceMs: 2000, segmentBytes: 4 * MiB, snapshotEveryEntries: 64 };
const RETENTION = { 'retention.ms': '30000' };
const READING_INTERVAL_MS = 2000;
const REPORT_EVERY_READINGS = 15;
/** The stream's clients leave and new ones come this often. */
const EPISODE_SECONDS = 15;
const TICK_MS = 100;
const KEYS = 2000;
/** One record in this many is a tombstone, and one job in this many fails once. */
const ODD_ONE = 50;

type IsOver = () => boolean;

async function streams(rig: Rig, weir: Weir, isOver: IsOver): Promise<number> {
  const topic = await createTopic(rig, { ...targetOf([weir]), topicConfigs: RETENTION }, 32);
  const crowd = { recordBytes: KiB, producers: 4, groups: 2, recordsPerSecond: 400 };
  let records = 0;
  do {
    const seconds = EPISODE_SECONDS * rig.settings.scale;
    records += (await rig.load({ kind: 'crowd', ...topic, ...crowd, seconds })).contents.records;
  } while (!isOver());
  return records;
}

/** Calls `send` 200 times a second, with a count. Gives the count at the end. */
async function paced(isOver: IsOver, send: (index: number) => Promise<unknown>): Promise<number> {
  let sent = 0;
  while (!isOver()) await Promise.all([sleep(TICK_MS), ...Array.from({ length: TICK_MS / 5 }, () => send(sent++))]);
  return sent;
}

/** In the end the topic must give each key's last value. */
async function table(client: Client, isOver: IsOver): Promise<number> {
  const configs = { 'cleanup.policy': 'compact', 'delete.retention.ms': '10000', 'segment.ms': '5000' };
  await client.topics.create('table', { partitions: 4, configs });
  const [written, read] = [new Map<string, string | null>(), new Map<string, string | null>()];
  const sent = await paced(isOver, (index) => {
    const key = `${Math.floor(Math.random() * KEYS)}`;
    const value = index % ODD_ONE === 0 ? null : randomBytes(256).toString('hex');
    written.set(key, value);
    return client.publish('table', { key, value });
  });
  for await (const { key, value } of client.read('table')) read.set(key.toString(), value?.toString() ?? null);
  const wrong = [...written].filter(([key, value]) => (read.get(key) ?? null) !== value);
  if (wrong.length > 0) throw new Error(`${wrong.length} keys of the compacted topic lack their last value`);
  return sent;
}

/** Every job must be acked, once. */
async function queue(client: Client, isOver: IsOver): Promise<number> {
  await client.topics.create('jobs', { partitions: 4, configs: RETENTION });
  await client.queues.create('jobs', { topic: 'jobs' });
  const unacked = new Set<number>();
  const failures: unknown[] = [];
  const numberOf = (job): number => job.value.readUInt32BE(0);
  client.worker(
    'jobs',
    (job) => {
      if (numberOf(job) % ODD_ONE === 0 && job.attempt === 1) throw new RetryJob('on purpose', { delayMs: 500 });
    },
    {
      concurrency: 16,
      onAcked: (job) => unacked.delete(numberOf(job)) || failures.push(new Error(`job ${job.id} was acked twice`)),
      onError: (error) => error instanceof RetryJob || failures.push(error),
    },
  );
  const sent = await paced(isOver, (index) => {
    const value = randomBytes(KiB / 2);
    value.writeUInt32BE(index);
    unacked.add(index);
    return client.publish('jobs', { value });
  });
  await until('the last acks', async () => unacked.size === 0);
  if (failures.length > 0) throw failures[0];
  return sent;
}

async function takeReading(weir: Weir, minio): Promise<Reading> {
  const objects = await minio.client.listObjectsV2(BUCKET, '', true).toArray();
  return {
    memory: (await weir.metric('process_resident_memory_bytes')) / MB,
    heap: (await weir.metric('nodejs_heap_size_used_bytes')) / MB,
    handles: process.platform === 'linux' ? (await readdir(`/proc/${weir.pid}/fd`)).length : undefined,
    replica: (await stat(join(weir.dataDir, 'replica.sqlite'))).size / MB,
    objects: objects.filter(({ name }) => !name.startsWith(FLOOR_STEPS)).length,
    bucket: objects.reduce((sum, { size }) => sum + size, 0) / MB,
  };
}

async function watch(weir: Weir, minio, isOver: IsOver): Promise<Reading[]> {
  const readings: Reading[] = [];
  for (const startMs = performance.now(); !isOver() || readings.length < 3; await sleep(READING_INTERVAL_MS)) {
    const reading = await takeReading(weir, minio);
    if (readings.push(reading) % REPORT_EVERY_READINGS !== 0) continue;
    const figures = SOAK_GAUGES.map((gauge) => `${gauge} ${formatNumber(reading[gauge] ?? null)}${UNITS[gauge]}`);
    console.error(`soak, ${Math.round((performance.now() - startMs) / 1000)} s: ${figures.join(', ')}`);
  }
  return readings;
}

function levels(readings: Reading[]): Sample {
  const third = Math.floor(readings.length / 3);
  const figures = SOAK_GAUGES.filter((gauge) => readings[0][gauge] !== undefined).flatMap((gauge) => {
    const meanOf = (part: Reading[]) => part.reduce((sum, reading) => sum + reading[gauge], 0) / part.length;
    const [middle, last] = [meanOf(readings.slice(-2 * third, -third)), meanOf(readings.slice(-third))];
    return [
      [gauge, last],
      [`${gauge}.growth`, last / middle],
    ];
  });
  return Object.fromEntries(figures);
}

export const soak: Scenario = {
  name: 'soak',
  stage: 'soak',
  warmUpRounds: 0,
  maxRounds: 1,
  sides: {
    async Weir(rig) {
      const minio = await rig.minio();
      const args = ['--bucket', `s3://${BUCKET}`, '--s3-endpoint', minio.endpoint, '--flush-interval', '500ms'];
      // Small caches are full early in the run, so that their filling is not taken for a leak.
      const caches = { tailCacheBytes: 8 * MiB, blockCacheBytes: 8 * MiB };
      const weir = await rig.newWeir({ args, env: minio.env, tuning: { ...TUNING, ...caches } });
      await weir.start();
      const client = connect(`127.0.0.1:${weir.ports.grpc}`);
      const seconds = 60 * rig.settings.soakMinutes * rig.settings.scale;
      let endMs = performance.now() + 1000 * seconds;
      const isOver = () => performance.now() >= endMs;
      const usage = watchUsage([weir.pid]);
      try {
        const [readings, streamRecords, keyedRecords, jobs] = await Promise.all([
          watch(weir, minio, isOver),
          streams(rig, weir, isOver),
          table(client, isOver),
          queue(client, isOver),
        ]);
        const upkeep = {
          compactions: await weir.metric('weir_compactions_total'),
          rewrittenMegabytes: (await weir.metric('weir_rewritten_bytes_total')) / MB,
          deletedObjects: await weir.metric('weir_deleted_objects_total'),
          floorSteps: (await minio.client.listObjectsV2(BUCKET, FLOOR_STEPS, true).toArray()).length,
        };
        const cores = usage.stop().cpuSeconds / seconds;
        return { ...levels(readings), streamRecords, keyedRecords, jobs, ...upkeep, cores };
      } finally {
        endMs = 0;
        await client.close({ timeoutMs: 1000 });
      }
    },
  },
};
