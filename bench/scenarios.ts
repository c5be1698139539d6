/** The loads that speak Kafka's protocol, and the raw loads on MinIO that they are compared with. */
import { KiB, MiB } from '#runtime/sizes';
import type { Job } from './load.ts';
import {
  checkReadBack,
  createBarrierTopic,
  createTopic,
  MB,
  measure,
  measureOnNewTopic,
  newTopic,
  type Sample,
  type Scenario,
} from './measure.ts';
import { CLUSTER_SIZE, targetOf, type Rig, type Settings, type Target } from './rig.ts';

const BUCKET_REQUESTS = 'weir_bucket_requests_total';

type JobOf = (settings: Settings) => Job;

const bulkBytes = ({ walBytes, scale }: Settings, wals = 4) => Math.round(wals * walBytes * scale);

const bulkJob: JobOf = (settings) => ({ kind: 'bulk', recordBytes: KiB, totalBytes: bulkBytes(settings) });

function smallJob(seconds: number): JobOf {
  return ({ scale }) => ({ kind: 'small', recordBytes: 100, producers: 64, seconds: seconds * scale });
}

function steadyJob(bytesPerSecond: number): JobOf {
  return ({ scale }) => ({ kind: 'steady', recordBytes: KiB, bytesPerSecond, seconds: 5 * scale });
}

/** The JVM compiles by counts of calls, which a flood of small requests raises fastest. */
function warmKafka(rig: Rig, nodes: number): Promise<Target> {
  return rig.once(`kafka-${nodes}`, async () => {
    const { target } = await rig.newKafka(nodes);
    await measureOnNewTopic(rig, target, smallJob(15 * nodes)(rig.settings));
    return target;
  });
}

const TARGETS = {
  Weir: (rig: Rig) => rig.weir(),
  Kafka: (rig: Rig) => warmKafka(rig, 1),
  'Kafka+fsync': async (rig: Rig) => ({ ...(await warmKafka(rig, 1)), topicConfigs: { 'flush.messages': '1' } }),
  'Weir ×3': (rig: Rig) => rig.weirCluster(),
  'Kafka ×3': (rig: Rig) => warmKafka(rig, CLUSTER_SIZE),
};

/** The same job on each of the named targets. */
function sideBySide(name: string, stage: string, targets: (keyof typeof TARGETS)[], jobOf: JobOf): Scenario {
  const sideOf = (target) => async (rig: Rig) =>
    measureOnNewTopic(rig, await TARGETS[target](rig), jobOf(rig.settings));
  return { name, stage, warmUpRounds: 1, sides: Object.fromEntries(targets.map((each) => [each, sideOf(each)])) };
}

export const bulk = sideBySide('bulk', 'one broker', ['Weir', 'Kafka'], bulkJob);
export const small = sideBySide('small', 'one broker', ['Weir', 'Kafka', 'Kafka+fsync'], smallJob(3));
export const steady = sideBySide('steady', 'one broker', ['Weir', 'Kafka+fsync'], steadyJob(20 * MB));
export const tail = sideBySide('tail', 'one broker', ['Weir', 'Kafka'], (settings) => ({
  ...bulkJob(settings),
  kind: 'tail',
  groups: 3,
}));

export const clusterBulk = sideBySide('cluster bulk', 'cluster', ['Weir ×3', 'Kafka ×3'], (settings) => ({
  ...bulkJob(settings),
  totalBytes: bulkBytes(settings, 3 * CLUSTER_SIZE),
}));
export const clusterSteady = sideBySide('cluster steady', 'cluster', ['Weir ×3', 'Kafka ×3'], steadyJob(10 * MB));

async function secondsToFirstAck(rig: Rig, target: Target, launch: () => Promise<void>): Promise<Sample> {
  const launchedAtMs = performance.now();
  await launch();
  await rig.load({ kind: 'first-ack', recordBytes: KiB, ...newTopic(rig, target, 1) });
  return { seconds: (performance.now() - launchedAtMs) / 1000 };
}

/** Weir starts on an empty folder. Kafka's has been formatted beforehand, which is not timed. */
export const launch: Scenario = {
  name: 'launch',
  stage: 'launch',
  warmUpRounds: 0,
  sides: {
    async Weir(rig) {
      const weir = await rig.newWeir();
      const sample = await secondsToFirstAck(rig, targetOf([weir]), () => weir.start());
      await rig.dismiss(weir);
      return sample;
    },
    async Kafka(rig) {
      const { kafka, target } = await rig.once('formatted', () => rig.newKafka(1));
      await kafka.stop();
      const sample = await secondsToFirstAck(rig, target, () => kafka.start());
      await kafka.stop();
      return sample;
    },
  },
};

/** A new broker for each run, so that the clean-up after one run is not counted in the next. */
async function bucketRequests(rig: Rig, partitions: number): Promise<Sample> {
  const weir = await rig.newWeir();
  await weir.start();
  const target = targetOf([weir]);
  const bytesPerSecond = 50 * MB;
  const totalBytes = Math.round(6 * bytesPerSecond * rig.settings.scale);
  const barrierTopic = await createBarrierTopic(rig, target);
  let atStart: number, atEnd: number;
  const sample = await measureOnNewTopic(
    rig,
    target,
    { kind: 'bulk', recordBytes: KiB, partitions, bytesPerSecond, totalBytes, barrierTopic },
    {
      started: async () => (atStart = await weir.metric(BUCKET_REQUESTS)),
      ended: async () => (atEnd = await weir.metric(BUCKET_REQUESTS)),
    },
  );
  await rig.dismiss(weir);
  return { ...sample, bucketRequests: atEnd - atStart };
}

export const partitions: Scenario = {
  name: 'partitions',
  stage: 'partitions',
  warmUpRounds: 0,
  sides: {
    'Weir, 1,000 partitions': (rig) => bucketRequests(rig, 1000),
    'Weir, 10 partitions': (rig) => bucketRequests(rig, 10),
  },
};

function writeAndReplay(write: Sample, replay: Sample): Sample {
  const renamed = Object.entries(replay).map(([name, value]) => [`replay.${name}`, value]);
  return { ...write, ...Object.fromEntries(renamed) };
}

/** Lends an empty bucket of the rig's MinIO to `use`. */
async function withBucket(rig: Rig, use: (minio, bucket: string) => Promise<Sample>): Promise<Sample> {
  const minio = await rig.minio();
  const bucket = rig.newName('bench');
  await minio.client.makeBucket(bucket);
  const sample = await use(minio, bucket);
  const objects = await minio.client.listObjectsV2(bucket, '', true).toArray();
  await minio.client.removeObjects(
    bucket,
    objects.map(({ name }) => name),
  );
  return sample;
}

/** Weir's write is timed until the bucket holds all of it. A restart then empties its caches for the replay. */
export const minio: Scenario = {
  name: 'MinIO',
  stage: 'MinIO',
  warmUpRounds: 0,
  sides: {
    Weir: (rig) =>
      withBucket(rig, async ({ endpoint, env }, bucket) => {
        const weir = await rig.newWeir({ args: ['--bucket', `s3://${bucket}`, '--s3-endpoint', endpoint], env });
        await weir.start();
        const target = targetOf([weir]);
        const barrierTopic = await createBarrierTopic(rig, target);
        const topic = await createTopic(rig, target);
        const write = await measure(rig, target.pids(), { ...bulkJob(rig.settings), ...topic, barrierTopic });
        await weir.restart();
        const replay = await measure(rig, target.pids(), { kind: 'read', ...topic });
        checkReadBack(write.result, replay.result);
        await rig.dismiss(weir);
        return writeAndReplay(write.sample, replay.sample);
      }),
    'raw MinIO': (rig) =>
      withBucket(rig, async ({ client, server }, bucket) => {
        const objectBytes = 16 * MiB;
        const keys = Array.from({ length: Math.ceil(bulkBytes(rig.settings) / objectBytes) }, (_, index) => `${index}`);
        const sign = (method: string) => Promise.all(keys.map((key) => client.presignedUrl(method, bucket, key)));
        const put: Job = { kind: 'put', urls: await sign('PUT'), objectBytes, connections: 4 };
        const get: Job = { kind: 'get', urls: await sign('GET'), objectBytes, rangeBytes: 4 * MiB, connections: 8 };
        const write = await measure(rig, [server.pid], put);
        return writeAndReplay(write.sample, (await measure(rig, [server.pid], get)).sample);
      }),
  },
};
