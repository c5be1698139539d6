/** The same load for each partition, connection, group or subscription: at a usual count, and at ten times it. */
import { setTimeout as sleep } from 'node:timers/promises';
import { type Client, connect } from '#client/index';
import type { Weir } from '../test/support/weir.ts';
import { until } from './cluster-times.ts';
import type { Job } from './load.ts';
import { createTopic, MB, measure, type Sample, type Scenario } from './measure.ts';
import { type Rig, targetOf } from './rig.ts';
import { watchUsage } from './usage.ts';

const RECORD_BYTES = 100;
const LOAD_SECONDS = 8;
/** Time for the last checkpoints to be written and flushed. */
const SETTLE_SECONDS = 8;
const IDLE_SECONDS = 20;
const SUBSCRIPTIONS_OF_TOPIC = 10;

type Run = (rig: Rig, count: number, size: 'usual' | 'large') => Promise<Sample>;

/** Each size has servers of its own. */
export function atBothSizes(name: string, usual: number, run: Run): Scenario {
  const sides = [10 * usual, usual].map((count) => [
    `Weir, ${count.toLocaleString('en-US')} ${name}`,
    (rig: Rig) =>
      rig.apart((own) => run(own, Math.ceil(count * rig.settings.scale), count > usual ? 'large' : 'usual')),
  ]);
  return { name, stage: name, warmUpRounds: 0, maxRounds: 1, sides: Object.fromEntries(sides) };
}

export async function secondsOf(work: () => Promise<unknown>): Promise<number> {
  const startMs = performance.now();
  await work();
  return (performance.now() - startMs) / 1000;
}

async function startedWeir(rig: Rig): Promise<Weir> {
  const weir = await rig.newWeir({ args: ['--max-connections', '20000'] });
  await weir.start();
  return weir;
}

/** After kill -9: from the launch until `useAll` has been served. */
async function restartSeconds(rig: Rig, weir: Weir, useAll: () => Promise<unknown>): Promise<number> {
  await (rig.isProfiling ? weir.stop() : weir.kill());
  return secondsOf(() => weir.start().then(useAll));
}

async function idle(rig: Rig, weir: Weir): Promise<Sample> {
  await sleep(1000 * SETTLE_SECONDS * rig.settings.scale);
  const requests = () => weir.metric('weir_bucket_requests_total');
  const requestsBefore = await requests();
  const watch = watchUsage([weir.pid]);
  const seconds = await secondsOf(() => sleep(1000 * IDLE_SECONDS * rig.settings.scale));
  const idlePercent = (100 * watch.stop().cpuSeconds) / seconds;
  return { idlePercent, idleRequests: (await requests()) - requestsBefore };
}

interface Crowd {
  partitions: number;
  producers: number;
  groups: number;
  recordsPerSecond: number;
}

/** `meanwhile` runs between the load and the restart, after which every client connects and is served once more. */
async function underCrowd(rig: Rig, crowd: Crowd, meanwhile?: (weir: Weir) => Promise<Sample>): Promise<Sample> {
  const weir = await startedWeir(rig);
  const topic = await createTopic(rig, targetOf([weir]), crowd.partitions);
  const job: Job = { kind: 'crowd', recordBytes: RECORD_BYTES, ...topic, ...crowd };
  let connections: number;
  const { sample } = await measure(
    rig,
    [weir.pid],
    { ...job, seconds: Math.max(1, LOAD_SECONDS * rig.settings.scale) },
    { started: async () => (connections = await weir.metric('weir_kafka_connections')), ended() {} },
  );
  const between = await meanwhile?.(weir);
  const useAll = () => rig.load({ ...job, recordsPerSecond: 100, seconds: 0.01 });
  const { cpuSeconds, peakMegabytes, ackP50Ms, ackP99Ms } = sample;
  const figures = { cpuSeconds, peakMegabytes, ackP50Ms, ackP99Ms, connections, ...between };
  return { ...figures, restartSeconds: await restartSeconds(rig, weir, useAll) };
}

/** Each partition gets a record a second, which a group reads. */
export const partitions = atBothSizes('partitions', 1000, (rig, count, size) => {
  const crowd = { partitions: count, producers: 1, groups: 1, recordsPerSecond: count };
  return underCrowd(rig, crowd, size === 'large' ? (weir) => idle(rig, weir) : undefined);
});

/** Each producer holds three connections, and sends a record a second. */
export const connections = atBothSizes('connections', 500, (rig, count) => {
  const producers = Math.ceil(count / 3);
  return underCrowd(rig, { partitions: 16, producers, groups: 0, recordsPerSecond: producers });
});

/** Each group reads two records a second, and commits once. */
export const groups = atBothSizes('groups', 100, (rig, count) =>
  underCrowd(rig, { partitions: 1, producers: 1, groups: count, recordsPerSecond: 2 }),
);

/** Each subscription has a worker, which acks a job a second. */
export const subscriptions = atBothSizes('subscriptions', 100, async (rig, count) => {
  const weir = await startedWeir(rig);
  const topics = Array.from({ length: Math.ceil(count / SUBSCRIPTIONS_OF_TOPIC) }, (_, at) => `topic-${at}`);
  const queues = Array.from({ length: count }, (_, at) => ({ name: `queue-${at}`, topic: topics[at % topics.length] }));
  /** The first client publishes. The others share the workers, since a connection has a bound on its open calls. */
  const withClients = async <T>(use: (clients: Client[]) => Promise<T>): Promise<T> => {
    const clients = Array.from({ length: 1 + Math.ceil(count / 100) }, () => connect(`127.0.0.1:${weir.ports.grpc}`));
    return use(clients).finally(() => Promise.all(clients.map((client) => client.close())));
  };
  /** Starts the workers. Each call of the result gives every one a job, in the course of `spreadMs`. */
  const startWorkers = ([client, ...working]: Client[]) => {
    let [due, acked] = [0, 0];
    queues.forEach(({ name }, at) => working[at % working.length].worker(name, () => {}, { onAcked: () => acked++ }));
    return async (spreadMs: number) => {
      due += count;
      const publishing = topics.map(async (topic, at) => {
        await sleep((spreadMs * at) / topics.length);
        await client.publish(topic, { value: Buffer.alloc(RECORD_BYTES) });
      });
      await Promise.all([...publishing, sleep(spreadMs)]);
      await until('the acks', async () => acked >= due);
      if (acked > due) throw new Error(`${acked} jobs were acked, but ${due} were published`);
    };
  };

  const { cpuSeconds, residentBytes } = await withClients(async (clients) => {
    const [client] = clients;
    for (const topic of topics) await client.topics.create(topic);
    for (const { name, topic } of queues) await client.queues.create(name, { topic });
    const round = startWorkers(clients);
    await round(0);
    const watch = watchUsage([weir.pid]);
    for (let second = 0; second < LOAD_SECONDS * rig.settings.scale; second++) await round(1000);
    return watch.stop();
  });
  const useAll = () => withClients((clients) => startWorkers(clients)(0));
  return { cpuSeconds, peakMegabytes: residentBytes / MB, restartSeconds: await restartSeconds(rig, weir, useAll) };
});
