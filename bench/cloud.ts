/** Weir at a cloud's distances: proxies on loopback add time to every bucket request, and to every call between servers. */
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { freePort, LOOPBACK } from '#cli/programs/ports';
import { KiB } from '#runtime/sizes';
import { startEtcd } from '../test/support/etcd.ts';
import { buildGoProgram } from '../test/support/programs.ts';
import type { Weir } from '../test/support/weir.ts';
import { untilMirrored } from './cluster-times.ts';
import { checkReadBack, createTopic, MB, measure, measureOnNewTopic, type Sample, type Scenario } from './measure.ts';
import { CLUSTER_SIZE, type Rig, targetOf } from './rig.ts';

export const BUCKET_DELAY_MS = 30;
const PEER_DELAY_MS = 1;
/** A broker advertises the port that it binds. So its peer listener moves to this address, and a proxy takes its place. */
const BEHIND_PROXY = '127.0.0.2';

async function startProxy(rig: Rig, listen: string, target: string, delayMs: number): Promise<void> {
  const command = await buildGoProgram('bench-delay', fileURLToPath(new URL('delay', import.meta.url)));
  await rig.server(rig.newName('proxy'), async () => {
    const child = spawn(command, [listen, target, `${delayMs}ms`], { stdio: ['pipe', 'pipe', 'inherit'] });
    const closed = once(child, 'close');
    const isReady = await Promise.race([once(child.stdout, 'data').then(() => true), closed.then(() => false)]);
    if (!isReady) throw new Error(`the proxy on ${listen} did not start`);
    return {
      async close() {
        child.stdin.end();
        await closed;
      },
    };
  });
}

/** A URL that leads to the same server, `delayMs` later. */
async function delayed(rig: Rig, url: string, delayMs: number): Promise<string> {
  const listen = `${LOOPBACK}:${await freePort()}`;
  await startProxy(rig, listen, new URL(url).host, delayMs);
  return `http://${listen}`;
}

async function brokerOnFarBucket(rig: Rig, bucket: string): Promise<Weir> {
  const { endpoint, env } = await rig.minio();
  const far = await rig.once('far bucket', () => delayed(rig, endpoint, BUCKET_DELAY_MS));
  return rig.newWeir({ args: ['--bucket', `s3://${bucket}`, '--s3-endpoint', far], env });
}

function farCluster(rig: Rig): Promise<Weir[]> {
  return rig.once('far cluster', async () => {
    const etcd = await rig.server('etcd', (dataDir) => startEtcd({ members: CLUSTER_SIZE, dataDir }));
    const urls: string[] = [];
    for (const url of etcd.endpoints) urls.push(await delayed(rig, url, PEER_DELAY_MS));
    const shared = ['--etcd', urls.join(','), '--cluster-secret', randomUUID(), '--advertise-host', LOOPBACK];
    const weirs: Weir[] = [];
    for (let nodeId = 1; nodeId <= CLUSTER_SIZE; nodeId++) {
      const weir = await brokerOnFarBucket(rig, 'cluster');
      const peer = `${BEHIND_PROXY}:${weir.ports.peer}`;
      await startProxy(rig, `${LOOPBACK}:${weir.ports.peer}`, peer, PEER_DELAY_MS);
      await weir.start({ args: [...shared, '--node-id', `${nodeId}`, '--peer', peer] });
      weirs.push(weir);
    }
    await untilMirrored(weirs);
    return weirs;
  });
}

/** The load is light, so that the figure shows the network and not the wait for a core. */
export const farAcks: Scenario = {
  name: 'far acks',
  stage: 'far acks',
  warmUpRounds: 1,
  sides: {
    async Weir(rig) {
      const job = { recordBytes: KiB, bytesPerSecond: MB / 4, seconds: 8 * rig.settings.scale };
      return measureOnNewTopic(rig, targetOf(await farCluster(rig)), { kind: 'steady', ...job });
    },
  },
};

/** One consumer with the client's default fetch sizes. The restart empties the broker's caches. */
async function replay(rig: Rig, partitions: number): Promise<Sample> {
  const weir = await brokerOnFarBucket(rig, rig.newName('replay'));
  await weir.start();
  const target = targetOf([weir]);
  const topic = await createTopic(rig, target, partitions);
  const totalBytes = Math.round(600 * MB * rig.settings.scale);
  const written = await rig.load({ kind: 'bulk', recordBytes: KiB, totalBytes, ...topic });
  await weir.restart();
  const { sample, result } = await measure(rig, target.pids(), { kind: 'read', ...topic });
  checkReadBack(written, result);
  await rig.dismiss(weir);
  return sample;
}

export const farReplay: Scenario = {
  name: 'far replay',
  stage: 'far replay',
  warmUpRounds: 0,
  sides: {
    'Weir, 1 partition': (rig) => replay(rig, 1),
    'Weir, 16 partitions': (rig) => replay(rig, 16),
  },
};
