import { expect, it } from 'vitest';
import { unpackRanges } from '#objectstore/packed-ranges';
import { KiB, MiB } from '#runtime/sizes';
import { ModelStream, modelStreams } from '../support/segments.ts';
import { MINUTE_MS, UpkeptBucket, requestCount } from '../support/upkept-bucket.ts';
import { World } from './world/world.ts';

it.each(Array.from({ length: 8 }, (_, at) => at + 1))(
  'two brokers that flush, trim, crash and rewrite on a faulty bucket keep every live batch and nothing else (seed %i)',
  (seed) => {
    const world = new World(seed);
    const { random } = world;
    const tuning = { segmentBytes: random.pick([2, 16, 256]) * KiB, upkeepIntervalMs: 100, garbageGraceMs: 500 };
    const streams = Array.from({ length: 8 }, (_, at) => new ModelStream(at + 2));
    return world.run(async () => {
      const bucket = (await UpkeptBucket.open(world, streams)).start(tuning, { isBusy: () => random.chance(0.3) });
      let rival = (await UpkeptBucket.open(world, [], 'b')).start(tuning);
      const starts = new Map<ModelStream, number>();
      world.bucket.faultChance = 0.05;
      for (let step = 0; step < 150; step++) {
        const live = streams.filter(({ id }) => bucket.metadata.view.shards.get(id >> 1));
        for (let batches = random.integer(1, 6); batches > 0; batches--) {
          const valueBytes = random.pick([20, 20, 500, 3000]);
          random.pick(live).append({ valueBytes, records: random.integer(1, 3), gap: random.pick([0, 0, 0, 50]) });
        }
        await bucket.flush(...live);
        const stream = random.pick(live);
        if (random.chance(0.2)) {
          starts.set(stream, random.integer(starts.get(stream) ?? 0, stream.endOffset));
          await bucket.trim(stream, starts.get(stream)!);
        }
        if (random.chance(0.01) && live.length > 2) await bucket.delete(stream);
        if (random.chance(0.05)) {
          rival.process.crash();
          const ids = [rival.incarnationId];
          await bucket.metadata.change((draft) => draft.patch('incarnations', ids, { state: 'fenced' }));
          world.bucket.faultChance = 0;
          rival = (await UpkeptBucket.open(world, [], 'b')).start(tuning);
          world.bucket.faultChance = 0.05;
        }
        if (step % 10 > 0) continue;
        await bucket.metadata.catchUp().then(
          () => bucket.check(streams),
          (error) => expect(error.kind).toBe('retriable'),
        );
      }

      world.bucket.faultChance = 0;
      rival.process.crash();
      await bucket.metadata.change((draft) => draft.patch('incarnations', [rival.incarnationId], { state: 'fenced' }));
      await world.sleep(10 * MINUTE_MS);
      bucket.check(streams);
      expect(bucket.keys).toEqual(bucket.rows.map(({ id }) => id).sort());
      for (const stream of streams) {
        const start = bucket.metadata.view.shards.get(stream.id >> 1) ? (starts.get(stream) ?? 0) : Infinity;
        const dead = stream.batches.filter(({ endOffset }) => endOffset <= start);
        expect(dead.filter(({ baseOffset }) => bucket.stores(stream, baseOffset))).toEqual([]);
      }
      expect(bucket.process.logged.filter(({ level }) => level === 'error')).toEqual([]);
    });
  },
);

/** Flushes `flushBytes` every 2 s, spread evenly over the partitions, and lets upkeep finish. */
function costOf(partitions: number, { flushBytes, flushes }: { flushBytes: number; flushes: number }) {
  const world = new World();
  const streams = modelStreams(partitions);
  const batchesPerFlush = Math.min(1000, Math.floor(flushBytes / 200));
  const valueBytes = Math.floor(flushBytes / batchesPerFlush) - 70;
  return world.run(async () => {
    const bucket = (await UpkeptBucket.open(world, streams)).start({ segmentBytes: MiB });
    for (let flush = 0, next = 0; flush < flushes; flush++) {
      for (let batch = 0; batch < batchesPerFlush; batch++) streams[next++ % partitions].append({ valueBytes });
      await Promise.all([bucket.flush(...streams), world.sleep(2000)]);
    }
    await world.sleep(15 * MINUTE_MS);
    bucket.check(streams.slice(0, 10));
    return {
      requests: requestCount(world),
      copies: bucket.process.metrics.value('weir_rewritten_bytes_total') / (flushBytes * flushes),
      ranges: bucket.rows.reduce((total, row) => total + unpackRanges(row.ranges).length, 0),
    };
  });
}

it.each([
  { flushBytes: MiB, flushes: 34 },
  { flushBytes: 256 * KiB, flushes: 66 },
  { flushBytes: 4 * KiB, flushes: 520 },
])('1,000 partitions cost at most 1.1 times the requests of 10, and few copies: %j', async (load) => {
  const few = await costOf(10, load);
  const many = await costOf(1000, load);
  expect(many.requests / few.requests).toBeLessThanOrEqual(1.1);
  expect(Math.max(many.copies, few.copies)).toBeLessThan(2.1);
  expect(many.ranges).toBeLessThan(10_000);
});
