/** What a replay costs, in simulated time and in requests. */
import { expect, it } from 'vitest';
import { KiB, MiB } from '#runtime/sizes';
import { coldReading } from '../support/cold-reading.ts';
import { modelStreams } from '../support/segments.ts';

function filled({ streams: count, segments, batches, valueBytes }: Record<string, number>, cacheBytes?: number) {
  const reading = coldReading({ cacheBytes });
  reading.world.bucket.latencyMs = [30, 30];
  const streams = modelStreams(count);
  for (let made = 0; made < segments; made++) {
    reading.seal(...streams.map((stream) => stream.appendMany(batches, { valueBytes })));
  }
  return { ...reading, streams };
}

it.each([
  ['ranges of 16 MiB', { streams: 1, segments: 6, batches: 64, valueBytes: 256 * KiB }, 40],
  ['ranges of 1 MiB', { streams: 2, segments: 64, batches: 64, valueBytes: 16 * KiB }, 135],
])('one reader of %s gets 100 MB/s at 30 ms a request', async (_, shape, mostRequests) => {
  const { world, streams, replay } = filled(shape);
  await world.run(() => replay(streams[0]));
  const sizeBytes = shape.segments * shape.batches * shape.valueBytes;
  expect(sizeBytes / world.elapsedMs / 1000).toBeGreaterThan(100);
  expect(world.bucket.counts.read).toBeLessThanOrEqual(mostRequests);
});

it.each([
  ['all at once', { streams: 1000, segments: 12, batches: 1, valueBytes: 8 * KiB }, 8],
  ['one by one', { streams: 1000, segments: 12, batches: 1, valueBytes: 8 * KiB }, 12],
  ['one by one', { streams: 1000, segments: 60, batches: 1, valueBytes: 200 }, 6],
  ['all at once', { streams: 16, segments: 6, batches: 4, valueBytes: 256 * KiB }, 18],
])('a consumer that reads its partitions %s shares requests among them: %j', async (order, shape, perSegment) => {
  const { world, streams, consumer } = filled(shape);
  let readings = streams.map((stream) => consumer(stream));
  await world.run(async () => {
    for (; readings.length > 0; readings = readings.filter((reading) => !reading.isDone())) {
      if (order === 'all at once') await Promise.all(readings.map((reading) => reading.step()));
      else for (const reading of readings) await reading.step();
    }
  });
  expect(world.bucket.counts.read / shape.segments).toBeLessThanOrEqual(perSegment);
});

it('a consumer of a few partitions does not fetch the others', async () => {
  const { world, streams, replay } = filled({ streams: 500, segments: 20, batches: 1, valueBytes: 4 * KiB });
  let fetchedBytes = 0;
  const { read } = world.store;
  world.store.read = (key, position, target, options) => (
    (fetchedBytes += target.length),
    read(key, position, target, options)
  );
  await world.run(() => Promise.all([0, 100, 200, 300, 400].map((at) => replay(streams[at]))));
  expect(fetchedBytes).toBeLessThan(world.bucket.sizeBytes / 8);
});

it('a replay beside live traffic starts gently, slows while its latency is up, never stops, and recovers', async () => {
  const shape = { streams: 1, segments: 16, batches: 8, valueBytes: 256 * KiB };
  const { world, reader, streams, consumer, metric } = filled(shape, 16 * MiB);
  let latencyMs = 2;
  let reading = consumer(streams[0]);
  const bytesIn = async (durationMs: number): Promise<number> => {
    let sizeBytes = 0;
    for (const endMs = world.elapsedMs + durationMs; world.elapsedMs < endMs;) {
      if (reading.isDone()) reading = consumer(streams[0]);
      sizeBytes += await reading.step();
    }
    return sizeBytes;
  };
  const live = () => {
    reader.noteLiveLatency(latencyMs);
    world.runtime.clock.after(10, live);
  };
  await world.run(async () => {
    live();
    await world.sleep(2000);
    const atFirst = await bytesIn(250);
    await bytesIn(2000);
    const before = await bytesIn(1000);
    expect(atFirst).toBeLessThan(8 * MiB);
    expect(before).toBeGreaterThan(50 * MiB);
    latencyMs = 20;
    await bytesIn(1000);
    const during = await bytesIn(1000);
    expect(during).toBeGreaterThan(5 * MiB);
    expect(during).toBeLessThan(before / 4);
    latencyMs = 2;
    await bytesIn(2000);
    expect(metric('weir_cold_read_budget_ratio')).toBe(1);
  });
});
