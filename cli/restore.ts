import { restoreMetadata } from '#metadata/restore';
import { openStore } from '#objectstore/open-store';
import { nodeClock } from '#runtime/node/clock';
import { nodeLogger } from '#runtime/node/log';
import { NodeMetrics } from '#runtime/node/metrics';
import { nodeRandom } from '#runtime/node/random';
import { openEtcd } from './cluster-drivers.ts';
import { exitWith } from './exit.ts';
import type { Plan } from './settings/plan.ts';
import { refusal } from './settings/values.ts';

export async function restore(plan: Plan, format: 'json' | 'text'): Promise<void> {
  if (!plan.cluster) throw refusal('give --etcd, the URLs of the etcd to restore into');
  const log = nodeLogger(plan.logLevel);
  const runtime = { clock: nodeClock, random: nodeRandom, log, metrics: new NodeMetrics(), fatal: exitWith };
  const store = await openStore(plan, runtime);
  const etcd = await openEtcd(plan.cluster.etcd);
  const restored = await restoreMetadata({ runtime, store, etcd });
  await Promise.all([store.close(), etcd.close()]);
  const lines = [
    `Restored cluster ${restored.clusterId} from ${plan.bucket}, as generation ${restored.position.generation}.`,
    'Running brokers join again by themselves. Start the others, on their old data folders if those still exist.',
    'Then run: weir cluster status',
  ];
  process.stdout.write(`${format === 'json' ? JSON.stringify(restored, null, 2) : lines.join('\n')}\n`);
}
