/** The steps that scenarios are made of. */
import { execFileSync } from 'node:child_process';
import { isDeepStrictEqual } from 'node:util';
import type { Job, LoadResult, Timing } from './load.ts';
import type { Rig, Target } from './rig.ts';
import { watchUsage } from './usage.ts';

/** What one run of one side measured, by name. */
export type Sample = Record<string, number | undefined>;

/** Loads that give comparable samples. The name of each of Weir's sides starts with "Weir". */
export interface Scenario {
  name: string;
  /** Scenarios of one stage share their servers, and no other stage's servers run beside them. */
  stage: string;
  /** Rounds that are run first and thrown away. */
  warmUpRounds: number;
  /** For a scenario that takes minutes. */
  maxRounds?: number;
  sides: Record<string, (rig: Rig) => Promise<Sample>>;
}

export const MB = 1e6;
const GB = 1e9;
const PARTITIONS = 16;

/** Runs one timed job, once earlier runs have left the disk nothing to write. */
export async function measure(rig: Rig, pids: number[], job: Job, timing?: Timing) {
  execFileSync('sync');
  let watch, usage;
  const result = await rig.load(job, {
    started() {
      watch = watchUsage(pids);
      return timing?.started();
    },
    ended() {
      usage = watch.stop();
      return timing?.ended();
    },
  });
  const sample: Sample = {
    megabytesPerSecond: result.bytes / MB / result.seconds,
    recordsPerSecond: result.records / result.seconds,
    ackP50Ms: result.ackP50Ms,
    ackP99Ms: result.ackP99Ms,
    endToEndP99Ms: result.endToEndP99Ms,
    meanBatchBytes: result.meanBatchBytes,
    cpuSeconds: usage.cpuSeconds,
    peakMegabytes: usage.residentBytes / MB,
    serverCpuPerGB: usage.cpuSeconds / (result.bytes / GB),
    clientCpuPerGB: result.cpuSeconds / (result.bytes / GB),
  };
  return { sample, result };
}

/** The settings that name a new topic in a job. `create` makes it. */
export function newTopic(rig: Rig, { brokers, replicas, topicConfigs }: Target, partitions = PARTITIONS) {
  return { brokers, replicas, partitions, topic: rig.newName('bench'), configs: topicConfigs };
}

export async function createTopic(rig: Rig, target: Target, partitions?: number) {
  const topic = newTopic(rig, target, partitions);
  await rig.load({ kind: 'create', ...topic });
  return topic;
}

/** Weir commits its flushes in order, so an acknowledgement from this topic puts all earlier writes in the bucket. */
export async function createBarrierTopic(rig: Rig, weir: Target): Promise<string> {
  return (await createTopic(rig, { ...weir, topicConfigs: { 'weir.durability': 'object' } }, 1)).topic;
}

export function checkReadBack(written: LoadResult, read: LoadResult): void {
  if (isDeepStrictEqual(written.contents, read.contents)) return;
  throw new Error(`wrote ${JSON.stringify(written.contents)}, but read back ${JSON.stringify(read.contents)}`);
}

/** Measures `job` on a new topic, reads the topic back, and deletes it so that no upkeep falls into the next run. */
export async function measureOnNewTopic(rig: Rig, target: Target, job: Job, timing?: Timing): Promise<Sample> {
  const topic = await createTopic(rig, target, job.partitions as number | undefined);
  const { sample, result } = await measure(rig, target.pids(), { ...job, ...topic }, timing);
  checkReadBack(result, await rig.load({ kind: 'read', ...topic }));
  await rig.load({ kind: 'delete', ...topic });
  return sample;
}
