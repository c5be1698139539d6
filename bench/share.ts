/** A backlog of 1 KiB jobs in 16 partitions, received and acknowledged by four of Java's share consumers. */
import { execFileSync, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { KiB } from '#runtime/sizes';
import { QUIET_LOGS } from '../test/support/kafka.ts';
import { connectKafka } from '../test/support/kafka-wire.ts';
import { program } from '../test/support/programs.ts';
import { createTopic, MB, type Sample, type Scenario } from './measure.ts';
import type { Rig, Target } from './rig.ts';
import { watchUsage } from './usage.ts';

const WARM_UP_SECONDS = 12;
const BACKLOG_WALS = 2;
const GROUP_RESOURCE = 32;
const GB = 1e9;

/** One JVM serves all the rounds of a side, so that neither its start nor the group's first assignment is timed. */
async function startConsumers(rig: Rig, target: Target) {
  const topic = await createTopic(rig, target);
  const wire = await connectKafka(target.brokers[0]);
  const configs = [{ name: 'share.auto.offset.reset', value: 'earliest' }];
  const resources = [{ resourceType: GROUP_RESOURCE, resourceName: topic.topic, configs }];
  const { responses } = await wire.call('IncrementalAlterConfigs', { resources }).finally(() => wire.close());
  if (responses[0].error !== 'NONE') throw new Error(`the group's config was refused: ${responses[0].error}`);
  const { java, classpath } = await program('java-clients');
  const args = [target.brokers[0], topic.topic, `${WARM_UP_SECONDS * rig.settings.scale}`];
  const jvm = spawn(java, ['-Xmx1g', '-XX:+UseParallelGC', QUIET_LOGS, '-cp', classpath, 'ShareLoad', ...args], {
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  const lines = createInterface({ input: jvm.stdout })[Symbol.asyncIterator]();
  async function nextLine(): Promise<string> {
    const { value, done } = await lines.next();
    if (done) throw new Error('the share consumers have exited');
    return value;
  }
  await nextLine();
  return { topic, jvm, nextLine, close: async () => void jvm.kill('SIGKILL') };
}

async function run(rig: Rig, side: string, target: Target): Promise<Sample> {
  const { topic, jvm, nextLine } = await rig.server(`share-${side}`, () => startConsumers(rig, target));
  const totalBytes = Math.round(BACKLOG_WALS * rig.settings.walBytes * rig.settings.scale);
  const { contents: written } = await rig.load({ kind: 'bulk', recordBytes: KiB, totalBytes, ...topic });
  execFileSync('sync');
  const [server, client] = [watchUsage(target.pids()), watchUsage([jvm.pid])];
  jvm.stdin.write(`${written.records}\n`);
  const [seconds, bytes] = (await nextLine()).split(' ').map(Number);
  const { cpuSeconds, residentBytes } = server.stop();
  const clientSeconds = client.stop().cpuSeconds;
  if (bytes !== written.bytes) throw new Error(`wrote ${written.bytes} bytes of jobs, but received ${bytes}`);
  return {
    jobsPerSecond: written.records / seconds,
    peakMegabytes: residentBytes / MB,
    serverCpuPerGB: cpuSeconds / (bytes / GB),
    clientCpuPerGB: clientSeconds / (bytes / GB),
  };
}

export const shareJobs: Scenario = {
  name: 'share group',
  stage: 'share groups',
  // A round takes seconds, and the consumers' JVM is still compiling in the second and the third.
  warmUpRounds: 3,
  sides: {
    Weir: async (rig) => run(rig, 'weir', await rig.weir()),
    Kafka: async (rig) => run(rig, 'kafka', (await rig.once('kafka', () => rig.newKafka(1))).target),
  },
};
