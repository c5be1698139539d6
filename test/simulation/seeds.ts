import { expect, test } from 'vitest';
import { addCounts, simulate } from './simulate.ts';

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
];

/** Each range is a test file of its own, so that they run side by side. */
export function testSeeds(first: number, last: number): void {
  test(`the guarantees hold under seeds ${first} to ${last}`, async () => {
    const totals: Record<string, number> = {};
    for (let seed = first; seed <= last; seed++) {
      const outcome = await simulate(seed).catch((cause: unknown) => {
        throw new Error(`${cause}\nReplay it with: npm run simulate -- --seed ${seed} --verbose`, { cause });
      });
      addCounts(totals, outcome);
    }
    expect(MUST_HAPPEN.filter((what) => !totals[what])).toEqual([]);
  });
}
