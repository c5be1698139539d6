/** How long a cluster takes over things. Three brokers with their default timing, three etcd members, and MinIO. */
import { setTimeout as sleep } from 'node:timers/promises';
import { KiB } from '#runtime/sizes';
import { layoutFrom, reassign } from '../test/support/kafka-layout.ts';
import { connectKafka } from '../test/support/kafka-wire.ts';
import type { Weir } from '../test/support/weir.ts';
import { createTopic, MB, type Sample, type Scenario } from './measure.ts';
import { CLUSTER_SIZE, type Rig, targetOf } from './rig.ts';

const PATIENCE_MS = 60_000;
/** How long a probe runs before the cluster is disturbed. */
const LEAD_IN_MS = 1000;
/** Records a second, for each partition. */
export const PROBE_RATE = 50;

function clusterOn(rig: Rig) {
  return rig.once('cluster on MinIO', async () => {
    const { endpoint, env } = await rig.minio();
    const args = ['--bucket', 's3://cluster', '--s3-endpoint', endpoint];
    const cluster = await rig.newCluster({ args, env });
    return { ...cluster, target: targetOf(cluster.weirs) };
  });
}

export async function until(what: string, holds: () => Promise<boolean>): Promise<void> {
  for (const deadline = Date.now() + PATIENCE_MS; !(await holds()); await sleep(20)) {
    if (Date.now() > deadline) throw new Error(`waited in vain for ${what}`);
  }
}

export async function untilMirrored(weirs: Weir[]): Promise<void> {
  for (const weir of weirs) await until('a mirror', async () => (await weir.metric('weir_mirror_up')) === 1);
}

/** The longest wait for an acknowledgement, on any partition, while `disturb` runs and for the rest of `seconds`. */
async function longestWait(rig: Rig, topic, seconds: number, disturb: () => Promise<unknown>): Promise<Sample> {
  const job = {
    kind: 'probe',
    recordBytes: KiB,
    ...topic,
    seconds,
    partitionRates: new Array(topic.partitions).fill(PROBE_RATE),
  };
  let disturbedAfterMs: number;
  const result = await rig.load(job, {
    async started() {
      const startedAtMs = performance.now();
      await sleep(LEAD_IN_MS);
      await disturb();
      disturbedAfterMs = performance.now() - startedAtMs;
    },
    ended() {},
  });
  if (disturbedAfterMs > result.seconds * 1000) throw new Error('the probe ended before the disturbance did');
  return { seconds: result.longestWaitSeconds };
}

async function killWithDisk(rig: Rig, victimIs: 'the controller' | 'another'): Promise<Sample> {
  const { weirs, target } = await clusterOn(rig);
  await untilMirrored(weirs);
  const topic = await createTopic(rig, target, 12);
  const { controllerId } = await layoutFrom(weirs[0]);
  const victim = weirs[victimIs === 'the controller' ? controllerId - 1 : controllerId % CLUSTER_SIZE];
  // A controller fences nobody during its own first lease.
  await sleep(3000);
  const sample = await longestWait(rig, topic, 10, () => victim.kill().then(() => victim.deleteDataDir()));
  await victim.start();
  await rig.load({ kind: 'delete', ...topic });
  return sample;
}

export const takeover: Scenario = {
  name: 'takeover',
  stage: 'takeover',
  warmUpRounds: 0,
  sides: {
    Weir: (rig) => killWithDisk(rig, 'another'),
    'Weir, the controller': (rig) => killWithDisk(rig, 'the controller'),
  },
};

async function moveRetaining(rig: Rig, bytes: number): Promise<Sample> {
  const { weirs, target } = await clusterOn(rig);
  const topic = await rig.once(`retaining ${bytes}`, async () => {
    const created = await createTopic(rig, target, 1);
    await rig.load({ kind: 'bulk', recordBytes: KiB, totalBytes: Math.round(bytes * rig.settings.scale), ...created });
    return created;
  });
  return plannedMove(rig, weirs, topic);
}

/** The longest wait for an acknowledgement while the topic's first partition moves to the next broker. */
export async function plannedMove(rig: Rig, weirs: Weir[], topic): Promise<Sample> {
  await untilMirrored(weirs);
  const leader = async () => (await layoutFrom(weirs[0])).leaders[topic.topic][0];
  const toNodeId = ((await leader()) % CLUSTER_SIZE) + 1;
  const wire = await connectKafka(weirs[0].bootstrap);
  return longestWait(rig, { ...topic, partitions: 1 }, 4, async () => {
    const [error] = await reassign(wire, topic.topic, [[toNodeId]]);
    if (error !== 'NONE') throw new Error(`the move was refused with ${error}`);
    await until('the move', async () => (await leader()) === toNodeId);
  }).finally(() => wire.close());
}

export const move: Scenario = {
  name: 'move',
  stage: 'move',
  warmUpRounds: 0,
  sides: {
    'Weir, 10 MB': (rig) => moveRetaining(rig, 10 * MB),
    'Weir, 5 GB': (rig) => moveRetaining(rig, 5000 * MB),
  },
};

/** From the launch of a fourth broker, on an empty folder, to its answer with the leaders of all partitions. */
export const join: Scenario = {
  name: 'join',
  stage: 'join',
  warmUpRounds: 0,
  sides: {
    async Weir(rig) {
      const { target, newBroker } = await clusterOn(rig);
      const topic = await rig.once('wide topic', async () => {
        const created = await createTopic(rig, target, 10_000);
        await rig.load({ kind: 'bulk', recordBytes: KiB, totalBytes: MB, ...created });
        return created;
      });
      const weir = await newBroker(CLUSTER_SIZE + 1);
      const launchedAtMs = performance.now();
      await weir.start();
      const { leaders } = await layoutFrom(weir);
      const seconds = (performance.now() - launchedAtMs) / 1000;
      const led = leaders[topic.topic].filter((nodeId) => nodeId > 0).length;
      if (led !== topic.partitions) throw new Error(`the new broker names leaders for only ${led} partitions`);
      await rig.dismiss(weir);
      return { seconds };
    },
  },
};

/**
 * Broker 1 starts with nearly all the load, spread unevenly over its partitions. The load runs 30 s past the bound,
 * so `seconds`, the time of the last move, also shows that moves stop. The skew is that of the bytes taken in those 30 s.
 */
export const balance: Scenario = {
  name: 'balance',
  stage: 'balance',
  warmUpRounds: 0,
  maxRounds: 1,
  sides: {
    async Weir(rig) {
      const { weirs, target } = await clusterOn(rig);
      const topic = await createTopic(rig, target, 24);
      const look = async (): Promise<number[]> => (await layoutFrom(weirs[0])).leaders[topic.topic];
      let leaders = await look();
      let hot = 0;
      const partitionRates = leaders.map((nodeId) => (nodeId === 1 ? 8 + 4 * hot++ : 1));
      const seconds = 150 * rig.settings.scale;
      let [lastMoveMs, moves] = [0, 0];
      const bytesIn = () => Promise.all(weirs.map((weir) => weir.metric('weir_bytes_in_total')));
      let bytesAtBound: number[];
      await rig.load(
        { kind: 'probe', recordBytes: 4 * KiB, ...topic, seconds, partitionRates },
        {
          async started() {
            for (const startMs = performance.now(); performance.now() - startMs < seconds * 1000; await sleep(500)) {
              if (performance.now() - startMs > 0.8 * seconds * 1000) bytesAtBound ??= await bytesIn();
              const before = leaders;
              leaders = await look();
              const moved = leaders.filter((nodeId, partition) => nodeId !== before[partition]).length;
              if (moved > 0) [lastMoveMs, moves] = [performance.now() - startMs, moves + moved];
            }
          },
          ended() {},
        },
      );
      const loads = (await bytesIn()).map((bytes, at) => bytes - bytesAtBound[at]);
      const mean = loads.reduce((sum, load) => sum + load) / loads.length;
      const percentFromMean = Math.max(...loads.map((load) => (100 * Math.abs(load - mean)) / mean));
      return { seconds: lastMoveMs / 1000, percentFromMean, moves };
    },
  },
};
