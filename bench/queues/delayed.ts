/** Jobs that are scheduled for random times: published, held through a `kill -9`, and then received and acked. */
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Client, connect } from '#client/index';
import { deferred } from '#runtime/waiting';
import { MB, type Sample } from '../measure.ts';
import type { Rig } from '../rig.ts';
import { atBothSizes, secondsOf } from '../size.ts';
import { watchUsage } from '../usage.ts';

const NAME = 'delayed';
const JOB_BYTES = 100;
/** For each million jobs: the time until the first is due, and again until the last. */
const MS_PER_MILLION = 6000;
const RESTART_MS = 3000;
const STALL_MS = 60_000;

function* jobsDueAt(dueMs: Float64Array) {
  const filler = randomBytes(JOB_BYTES);
  for (let index = 0; index < dueMs.length; index++) {
    const value = Buffer.from(filler);
    value.writeUInt32LE(index);
    yield { value, deliverAt: dueMs[index] };
  }
}

async function untilScanned(client: Client): Promise<void> {
  while ((await client.queues.stats(NAME)).unscanned > 0) await sleep(100);
}

/** Gives the time from when the last job was due until all were acked. */
async function receiveAll(client: Client, dueMs: Float64Array, lastDueMs: number): Promise<number> {
  const done = deferred();
  let left = dueMs.length;
  let leftBefore = Infinity;
  const watch = setInterval(() => {
    if (left === leftBefore && Date.now() > lastDueMs) done.reject(new Error(`${left} jobs never came`));
    leftBefore = left;
  }, STALL_MS);
  const check = ({ value }) => {
    const index = value.readUInt32LE();
    if (!(dueMs[index] <= Date.now())) done.reject(new Error(`job ${index} came early or twice`));
    dueMs[index] = NaN;
  };
  const worker = client.worker(NAME, check, { onAcked: () => --left === 0 && done.resolve(), onError: done.reject });
  await done.promise.finally(() => (clearInterval(watch), worker.close()));
  return (Date.now() - lastDueMs) / 1000;
}

async function delayedJobs(rig: Rig, count: number): Promise<Sample> {
  const weir = await rig.newWeir();
  const withClient = async <T>(use: (client: Client) => Promise<T>) => {
    const [client, watch] = [connect(`127.0.0.1:${weir.ports.grpc}`), watchUsage([weir.pid])];
    const result = await use(client).finally(() => client.close());
    return { result, ...watch.stop() };
  };
  await weir.start();
  const spanMs = (count / 1e6) * MS_PER_MILLION;
  const firstDueMs = Date.now() + spanMs + RESTART_MS;
  const dueMs = new Float64Array(count).map(() => Math.floor(firstDueMs + Math.random() * spanMs));
  const publishing = await withClient(async (client) => {
    await client.topics.create(NAME);
    await client.queues.create(NAME, { topic: NAME });
    await client.producer(NAME).sendAll(jobsDueAt(dueMs));
    await untilScanned(client);
    return weir.metric('weir_queue_memory_bytes');
  });

  await weir.kill();
  const restartSeconds = await secondsOf(() => weir.start().then(() => withClient(untilScanned)));
  const receiving = await withClient((client) => receiveAll(client, dueMs, firstDueMs + spanMs));
  return {
    cpuSeconds: publishing.cpuSeconds + receiving.cpuSeconds,
    publishCpuSeconds: publishing.cpuSeconds,
    peakMegabytes: Math.max(publishing.residentBytes, receiving.residentBytes) / MB,
    stateMegabytes: publishing.result / MB,
    restartSeconds,
    behindSeconds: receiving.result,
  };
}

export const delayed = atBothSizes('delayed', 1_000_000, delayedJobs);
