import { readFile } from 'node:fs/promises';
import { expect, test, vi } from 'vitest';
import { recordCountOf } from '#protocol/batch-header';
import { zstd } from '#protocol/compression/zstd';
import { wireTo } from '../support/cluster.ts';
import { batchesIn, createTopic, fetchPartition, produce } from '../support/kafka-requests.ts';
import { decodeBatches, keyedBatch } from '../support/keyed-records.ts';
import { loadOn, runningWeir } from '../support/system.ts';

const IS_FULL = process.env.WEIR_TEST_FULL === '1';
const EAGER = { 'cleanup.policy': 'compact', 'segment.ms': 1, 'min.cleanable.dirty.ratio': 0 };

async function* batchesOf(wire, topic) {
  for (let fetchOffset = 0; ;) {
    const batches = batchesIn((await fetchPartition(wire, topic, { fetchOffset })).records);
    if (batches.length === 0) return;
    yield* batches;
    fetchOffset = decodeBatches(batches.at(-1)).endOffset;
  }
}

test('more keys than the map holds are compacted beside a live load', { timeout: 900_000 }, async () => {
  const keyCount = IS_FULL ? 2_500_000 : 10_000;
  const weir = await runningWeir({ tuning: { upkeepIntervalMs: 200, ...(!IS_FULL && { compactionKeys: 8000 }) } });
  const wire = await wireTo(weir);
  const topic = await createTopic(wire, { configs: EAGER });
  const load = await loadOn([weir], { maxValueBytes: 200 });
  for (const value of ['old', 'new']) {
    for (let first = 0; first < keyCount; first += 5000) {
      const pairs = Array.from({ length: 5000 }, (_, at) => `key-${first + at}=${at % 2 ? value : value.repeat(30)}`);
      expect(await produce(wire, topic, keyedBatch(pairs, { compression: zstd }))).toMatchObject({ error: 'NONE' });
    }
  }
  const isCompacted = async () => {
    let count = 0;
    for await (const batch of batchesOf(wire, topic)) count += recordCountOf(batch);
    expect(count).toBe(keyCount);
  };
  await vi.waitFor(isCompacted, { timeout: 600_000, interval: IS_FULL ? 3000 : 100 });
  await load.finish();
  await load.verify();

  let key = 0;
  for await (const batch of batchesOf(wire, topic)) {
    const isLatest = (record) => record.offset === keyCount + key && String(record.key) === `key-${key++}`;
    expect(decodeBatches(batch).records.every(isLatest)).toBe(true);
  }
  if (IS_FULL) console.log(/VmHWM.*/.exec(await readFile(`/proc/${weir.pid}/status`, 'utf8'))[0]);
});
