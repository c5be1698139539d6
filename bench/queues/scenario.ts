/** 1 KiB jobs through one queue: published with confirms, received, checked and acked, all at once. */
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { KiB } from '#runtime/sizes';
import { deferred } from '#runtime/waiting';
import type { Sample, Scenario } from '../measure.ts';
import type { Rig } from '../rig.ts';
import { watchUsage } from '../usage.ts';
import { type Driver, type Events, natsDriver, rabbitDriver, weirDriver } from './drivers.ts';
import { startNats, startRabbit } from './servers.ts';

const JOB_BYTES = KiB;
const MAX_UNCONFIRMED = 4096;
/** Publishing stays this close to the worker, so that every side works from memory. */
const MAX_UNRECEIVED = 16_384;
/** Payloads are reused in a ring, long after their jobs have been received. */
const RING_JOBS = 4 * MAX_UNRECEIVED;
/** A slower side stops publishing here. */
const LONGEST_MS = 10_000;
const STALL_MS = 60_000;
const GB = 1e9;

async function run(rig: Rig, pid: number, open: (name: string, events: Events) => Promise<Driver>): Promise<Sample> {
  const { walBytes, scale } = rig.settings;
  const ring = await rig.once('payloads', async () => randomBytes(RING_JOBS * JOB_BYTES));
  const startOf = (index: number) => (index % RING_JOBS) * JOB_BYTES;
  let total = Math.round((4 * walBytes * scale) / JOB_BYTES);
  const seen = new Uint8Array(total);
  const done = deferred();
  let [published, confirmed, received, isDue] = [0, 0, 0, false];

  function publishMore() {
    isDue = false;
    if (performance.now() - startedAtMs > LONGEST_MS) total = published;
    for (const end = Math.min(total, confirmed + MAX_UNCONFIRMED, received + MAX_UNRECEIVED); published < end;) {
      ring.writeUInt32LE(published, startOf(published));
      driver.publish(ring.subarray(startOf(published), startOf(published++) + JOB_BYTES));
    }
    if (confirmed === total && received === total) done.resolve();
  }
  function progressed() {
    if (!isDue) setImmediate(publishMore);
    isDue = true;
  }
  const driver = await open(rig.newName('jobs'), {
    confirmed: () => (confirmed++, progressed()),
    received(payload) {
      const index = payload[0] | (payload[1] << 8) | (payload[2] << 16) | (payload[3] << 24);
      const isIntact = payload.length === JOB_BYTES && payload[JOB_BYTES - 1] === ring[startOf(index) + JOB_BYTES - 1];
      if (!isIntact || seen[index]++ !== 0) done.reject(new Error(`job ${index} came damaged or twice`));
      received++;
      progressed();
    },
    failed: done.reject,
  });

  execFileSync('sync');
  const [server, client] = [watchUsage([pid]), watchUsage([process.pid])];
  const stall = setTimeout(
    () => done.reject(new Error(`only ${received} of ${total} jobs came`)),
    LONGEST_MS + STALL_MS,
  );
  const startedAtMs = performance.now();
  try {
    publishMore();
    await done.promise;
    await driver.finish(total);
    const seconds = (performance.now() - startedAtMs) / 1000;
    const gigabytes = (total * JOB_BYTES) / GB;
    const { cpuSeconds, residentBytes } = server.stop();
    return {
      jobsPerSecond: total / seconds,
      jobs: total,
      peakMegabytes: residentBytes / 1e6,
      serverCpuPerGB: cpuSeconds / gigabytes,
      clientCpuPerGB: client.stop().cpuSeconds / gigabytes,
    };
  } finally {
    total = published;
    clearTimeout(stall);
    await driver.close();
  }
}

export const jobs: Scenario = {
  name: 'jobs',
  stage: 'queues',
  warmUpRounds: 1,
  sides: {
    async Weir(rig) {
      const weir = await rig.once('queue-weir', () => rig.newWeir().then((made) => made.start().then(() => made)));
      return run(rig, weir.pid, (name, events) => weirDriver(`127.0.0.1:${weir.ports.grpc}`, name, events));
    },
    async RabbitMQ(rig) {
      const { server, url } = await rig.server('rabbit', startRabbit);
      return run(rig, server.pid, (name, events) => rabbitDriver(url, name, events));
    },
    async NATS(rig) {
      const { server, address } = await rig.server('nats', startNats);
      return run(rig, server.pid, (name, events) => natsDriver(address, name, events));
    },
  },
};
