import { describe, expect, test } from 'vitest';
import { TRANSACTIONAL } from '#protocol/batch-header';
import { DEFAULT_TUNING } from '#broker/settings';
import { KiB } from '#runtime/sizes';
import { decodeBatches, keyedBatch, showRecord } from '../../support/keyed-records.ts';
import { HOUR_MS, MINUTE_MS, requestCount } from '../../support/upkept-bucket.ts';
import { onBench, user } from './harness.ts';

const COMPACT = { 'cleanup.policy': 'compact' };
const EAGER = { ...COMPACT, 'segment.ms': 1, 'min.cleanable.dirty.ratio': 0 };
/** For tests that let hours pass: the same policy, with fewer idle rounds to simulate. */
const SLOW = { tuning: { upkeepIntervalMs: 20_000, garbageGraceMs: DEFAULT_TUNING.garbageGraceMs } };

const put = (b, pairs, place?, fields = {}) => b.send(keyedBatch(pairs, { timestamp: b.nowMs, ...fields }), place);

/** Reads as a consumer does, and fails unless its position reaches the end. */
async function log(b, place = {}) {
  const shown = [];
  const end = (await b.offset('latest', place)).offset;
  for (let offset = (await b.offset('earliest', place)).offset; offset < end;) {
    const { records, endOffset } = decodeBatches((await b.fetch([{ ...place, offset }]))[0].batches);
    expect(endOffset).toBeGreaterThan(offset);
    shown.push(...records.filter((record) => record.offset >= offset).map(showRecord));
    offset = endOffset;
  }
  return shown;
}

const stored = ({ world }, text) => [...world.bucket.objects.values()].some((object) => object.includes(text));

describe('compaction', () => {
  test(
    'new records rest for ten minutes; then no cache serves the replaced ones, and the bucket drops them',
    onBench(async (b) => {
      await b.create({ configs: COMPACT });
      await put(b, ['a=<old>', 'b=1']);
      await put(b, ['a=2']);
      await b.world.sleep(9 * MINUTE_MS);
      expect(await log(b)).toEqual(['0:a=<old>', '1:b=1', '2:a=2']);
      await b.world.sleep(2 * MINUTE_MS);
      expect(await log(b)).toEqual(['1:b=1', '2:a=2']);
      expect(stored(b, '<old>')).toBe(false);
      await b.replace();
      expect(await log(b)).toEqual(['1:b=1', '2:a=2']);
    }),
  );

  test(
    'below the dirty ratio it waits, but for max.compaction.lag.ms at most',
    onBench(async (b) => {
      await b.create({ configs: { ...COMPACT, 'segment.ms': 1000, 'max.compaction.lag.ms': 10 * MINUTE_MS } });
      await put(b, ['a=1', `b=${'x'.repeat(5000)}`]);
      await b.world.sleep(MINUTE_MS);
      await put(b, ['a=2']);
      await b.world.sleep(5 * MINUTE_MS);
      expect(await log(b)).toContain('0:a=1');
      await b.world.sleep(5 * MINUTE_MS);
      expect(await log(b)).not.toContain('0:a=1');
    }),
  );

  test(
    'records younger than min.compaction.lag.ms neither go nor replace others',
    onBench(async (b) => {
      await b.create({ configs: { ...EAGER, 'min.compaction.lag.ms': 10 * MINUTE_MS } });
      await put(b, ['a=1', 'a=2'], {}, { timestamp: b.nowMs - 11 * MINUTE_MS });
      await put(b, ['a=3', 'a=4']);
      await b.world.sleep(9 * MINUTE_MS);
      expect(await log(b)).toEqual(['1:a=2', '2:a=3', '3:a=4']);
      await b.world.sleep(2 * MINUTE_MS);
      expect(await log(b)).toEqual(['3:a=4']);
    }),
  );

  test(
    'a tombstone stays for delete.retention.ms, also across a restart, and the emptied log still has an end',
    onBench(async (b) => {
      await b.create({ configs: { ...EAGER, 'delete.retention.ms': 8 * MINUTE_MS } });
      await put(b, ['<key>=1']);
      await put(b, ['<key>=']);
      await b.world.sleep(7 * MINUTE_MS);
      await b.powerCut();
      await b.world.sleep(MINUTE_MS);
      expect(await log(b)).toEqual(['1:<key>=']);
      await b.world.sleep(2 * MINUTE_MS);
      expect(await log(b)).toEqual([]);
      expect(stored(b, '<key>')).toBe(false);
      await b.replace();
      expect(await put(b, ['a=1'])).toMatchObject({ baseOffset: 2 });
    }),
  );

  test(
    'a partition with more keys than the map holds is compacted in several rounds',
    onBench(
      async (b) => {
        await b.create({ configs: EAGER });
        const keys = Array.from({ length: 50 }, (_, key) => key);
        for (const value of [1, 2, 3])
          await put(
            b,
            keys.map((key) => `${key}=${value}`),
          );
        await b.world.sleep(MINUTE_MS);
        expect(await log(b)).toEqual(keys.map((key) => `${100 + key}:${key}=3`));
        expect(b.process.metrics.value('weir_compactions_total')).toBe(Math.ceil(150 / 16));
      },
      { tuning: { compactionKeys: 16 } },
    ),
  );

  test(
    'a retry of a batch that has been compacted away is still recognised after a power cut',
    onBench(async (b) => {
      await b.create({ configs: EAGER });
      const producer = { id: await b.topics.newProducerId(user), epoch: 0, baseSequence: 0 };
      const batch = keyedBatch(['a=1'], { timestamp: b.nowMs, producer });
      await b.send(batch);
      await put(b, ['a=2']);
      await b.world.until(async () => (await log(b)).length === 1);
      await b.powerCut();
      expect(await b.send(batch)).toMatchObject({ baseOffset: 0 });
      expect(await log(b)).toEqual(['1:a=2']);
    }),
  );

  test(
    'an open transaction holds it back; aborted records go first, and their markers only with the tombstones',
    onBench(async (b) => {
      const { shardIds } = await b
        .create({ configs: { ...EAGER, 'delete.retention.ms': 5 * MINUTE_MS } })
        .then(() => b.topics.list(user)[0]);
      const open = () => b.topics.openPartition(shardIds[0]);
      let number = 0;
      const begin = async (pair) => {
        const producer = { id: 9, epoch: ++number, baseSequence: 0 };
        (await open()).append(
          keyedBatch([pair], { timestamp: b.nowMs, producer, attributes: TRANSACTIONAL }),
          b.nowMs,
          number,
        );
      };
      const end = async (verdict) =>
        (await open()).appendMarker(
          { producerId: 9, producerEpoch: number, coordinatorEpoch: 0, number, verdict },
          b.nowMs,
        );
      await put(b, ['a=0', 'a=1']);
      await begin('a=aborted');
      await put(b, ['b=1', 'b=2']);
      await b.world.sleep(MINUTE_MS);
      expect(await log(b)).toEqual(['1:a=1', '2:a=aborted', '3:b=1', '4:b=2']);
      await end('abort');
      await begin('b=aborted');
      await end('abort');
      await begin('c=committed');
      await end('commit');
      await b.world.sleep(MINUTE_MS);
      expect(await log(b)).toEqual(['1:a=1', '4:b=2', '5:marker', '7:marker', '8:c=committed', '9:marker']);
      await b.world.sleep(6 * MINUTE_MS);
      await b.powerCut();
      expect(await log(b)).toEqual(['1:a=1', '4:b=2', '8:c=committed']);
      expect((await open()).committed.abortedBetween(0, 10)).toEqual([]);
    }),
  );

  test('its requests do not grow with the number of partitions', async () => {
    const requests = [];
    for (const partitions of [2, 100]) {
      await onBench(async (b) => {
        await b.create({ partitions, configs: { ...COMPACT, 'segment.ms': MINUTE_MS } });
        await b.world.sleep(100);
        for (const value of [1, 2]) {
          await Promise.all(
            Array.from({ length: partitions }, (_, partition) => put(b, [`k=${value}`], { partition })),
          );
        }
        await b.world.sleep(MINUTE_MS / 2);
        const before = requestCount(b.world);
        await b.world.sleep(MINUTE_MS);
        requests.push(requestCount(b.world) - before);
        expect(await log(b, { partition: partitions - 1 })).toEqual(['1:k=2']);
      })();
    }
    expect(requests[1]).toBeLessThanOrEqual(requests[0] * 1.2);
  });

  test(
    'a damaged segment stops the compaction of its own partition alone, and nothing is deleted for it',
    onBench(async (b) => {
      for (const name of ['t', 'sound']) {
        await b.create({ name, configs: { ...COMPACT, 'segment.ms': name === 't' ? 60_000 : 55_000 } });
        await put(b, [`a=<${name}>`, 'a=2'], { topic: name });
        await b.world.sleep(5000);
      }
      const [key, object] = [...b.world.bucket.objects].find(([, object]) => object.includes('<t>'));
      object[object.indexOf('<t>')] ^= 1;
      await b.world.sleep(3 * MINUTE_MS);
      expect(await log(b, { topic: 'sound' })).toEqual(['1:a=2']);
      expect(b.world.bucket.objects.has(key)).toBe(true);
    }),
  );
});

test(
  'with default configs, whatever is replaced or deleted leaves the bucket within 13 hours',
  onBench(async (b) => {
    const ballast = `ballast=${'x'.repeat(20 * KiB)}`;
    await b.create({ name: 'compacted', configs: COMPACT });
    await b.create({ name: 'both', configs: { 'cleanup.policy': 'compact,delete', 'retention.ms': HOUR_MS } });
    await b.create({ name: 'trickling' });
    for (const name of ['cut', 'deleted']) await b.create({ name });
    await put(b, ['a=<replaced>', ballast], { topic: 'compacted' });
    await put(b, ['a=<both>'], { topic: 'both' });
    await put(b, ['a=<cut>', 'b=<kept>', ballast], { topic: 'cut' });
    await put(b, ['a=<deleted>'], { topic: 'deleted' });
    // One stored range has both an expired record and one with days to live.
    await put(b, ['a=<expired>'], { topic: 'trickling' }, { timestamp: b.nowMs - 7 * 24 * HOUR_MS });
    await put(b, ['a=<young>'], { topic: 'trickling' });
    await b.world.sleep(HOUR_MS);
    await put(b, ['a=2'], { topic: 'compacted' });
    await b.topics.deleteRecords(user, [{ topic: 'cut', partition: 0, offset: 1 }]);
    await b.topics.delete(user, ['deleted']);
    await b.world.sleep(13 * HOUR_MS);
    const left = ['replaced', 'both', 'cut', 'deleted', 'expired', 'kept', 'young'].filter((name) =>
      stored(b, `<${name}>`),
    );
    expect(left).toEqual(['kept', 'young']);
  }, SLOW),
);
