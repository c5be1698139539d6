import { expect, test } from 'vitest';
import { ACTIVITIES } from './activities/table.ts';
import { bundleSimulator } from './bundle.ts';

/** Odd seeds run one broker, and even seeds a cluster, which costs three times as much. */
const SEEDS = [
  ...Array.from({ length: 40 }, (_, at) => 2 * at + 2),
  ...Array.from({ length: 160 }, (_, at) => 2 * at + 1),
];

/** Without these a pass would mean little. */
const MUST_HAPPEN = [
  ...['batches acknowledged', 'batches sent again', 'batches read', 'commits acknowledged', 'commits read'],
  ...['topics deleted', 'record deletions', 'durability changes', 'accepted losses', 'failed fsyncs', 'fenced brokers'],
  ...[
    'NOT_ENOUGH_REPLICAS',
    'bucket read',
    'bucket delete',
    'bytes rewritten',
    'trims by retention',
    'log floors raised',
  ],
  ...['recoveries from mirror copy', 'recoveries from own WAL', 'dropping the mirror', 'moves asked', 'balancing'],
  ...['restores', 'rebuilt the metadata replica', 'lone brokers turned into clusters'],
  ...Object.values(ACTIVITIES).flatMap(({ mustHappen }) => mustHappen),
];

test(`the guarantees hold under ${SEEDS.length} seeds`, async () => {
  const { addCounts, simulate } = await bundleSimulator();
  const totals: Record<string, number> = {};
  for (const seed of SEEDS) {
    const outcome = await simulate(seed).catch((cause: unknown) => {
      throw new Error(`${cause}\nReplay it with: npm run simulate -- --seed ${seed} --verbose`, { cause });
    });
    addCounts(totals, outcome);
  }
  expect(MUST_HAPPEN.filter((what) => !totals[what])).toEqual([]);
});
