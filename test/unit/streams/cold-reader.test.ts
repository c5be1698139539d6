import { describe, expect, it } from 'vitest';
import { KiB, MiB } from '#runtime/sizes';
import { coldReading } from '../../support/cold-reading.ts';
import { modelStreams } from '../../support/segments.ts';

describe('a cold read', () => {
  it('starts at the batch that holds the offset, or the first after a gap, and keeps to its limits', async () => {
    const { world, read, seal } = coldReading();
    const [stream] = modelStreams(1);
    seal(stream.append({ records: 5 }).append({ records: 5, gap: 10 }).append());
    const [first, second] = stream.batches.map(({ bytes }) => bytes);
    await world.run(async () => {
      expect(await read(stream, 3)).toEqual(stream.bytesFrom(0));
      expect(await read(stream, 8)).toEqual(stream.bytesFrom(15));
      expect(await read(stream, 0, { endOffset: 15 })).toEqual(first);
      expect(await read(stream, 8, { endOffset: 15 })).toHaveLength(0);
      expect(await read(stream, 0, { maxBytes: first.length + second.length - 1 })).toEqual(first);
      expect(await read(stream, 0, { maxBytes: 0 })).toEqual(first);
      expect(await read(stream, 0, { maxBytes: first.length - 1, oversized: 'nothing' })).toHaveLength(0);
    });
    expect(world.bucket.counts.read).toBe(1);
  });

  it('goes on into the ranges that memory holds', async () => {
    const { world, read, replay, seal } = coldReading();
    const [stream] = modelStreams(1);
    for (let count = 0; count < 10; count++) seal(stream.append());
    await world.run(async () => {
      await replay(stream);
      expect(await read(stream, 2)).toEqual(stream.bytesFrom(2));
    });
    expect(world.bucket.counts.read).toBe(10);
  });

  it('shares its requests with concurrent readers, and is counted', async () => {
    const { world, read, seal, metric } = coldReading();
    const [stream] = modelStreams(1);
    seal(stream.appendMany(50, { valueBytes: 10 * KiB }));
    const answers = await world.run(() => Promise.all(Array.from({ length: 20 }, () => read(stream, 0))));
    expect(answers.every((bytes) => bytes.equals(stream.bytesFrom(0)))).toBe(true);
    expect(world.bucket.counts.read).toBe(2);
    expect(metric('weir_cold_reads_total')).toBe(20);
  });

  it('finds an index that is longer than its first guess', async () => {
    const { world, replay, seal } = coldReading();
    const streams = modelStreams(7000).map((stream) => stream.append({ valueBytes: 1 }));
    seal(...streams);
    await world.run(() => replay(streams[3500]));
    expect(world.bucket.counts.read).toBe(3);
  });

  it('is retriable while the object is missing or the bucket down', async () => {
    const { world, read, replay, seal } = coldReading();
    const [stream] = modelStreams(1);
    const key = seal(stream.append());
    const object = world.bucket.objects.get(key)!;
    await world.run(async () => {
      world.bucket.objects.delete(key);
      await expect(read(stream, 0)).rejects.toMatchObject({ kind: 'retriable' });
      world.bucket.objects.set(key, object);
      world.bucket.down = true;
      await expect(read(stream, 0)).rejects.toMatchObject({ kind: 'retriable' });
      world.bucket.down = false;
      await replay(stream);
    });
  });

  it('serves what lies around a damaged block, reports the block, and does not cache the damage', async () => {
    const { world, read, replay, seal } = coldReading();
    const [stream, neighbour] = modelStreams(2);
    const key = seal(stream.appendMany(3, { valueBytes: 130 * KiB }), neighbour.append());
    world.bucket.damage(key, 200 * KiB);
    await world.run(async () => {
      expect((await read(stream, 0)).equals(stream.batches[0].bytes)).toBe(true);
      await expect(read(stream, 1)).rejects.toMatchObject({ kind: 'corrupt', message: expect.stringContaining(key) });
      await replay(stream, { offset: 2 });
      await replay(neighbour);
      world.bucket.damage(key, 200 * KiB);
      await replay(stream);
    });
  });

  it("calls another segment under the range's key corrupt", async () => {
    const { world, read, seal } = coldReading();
    const [stream, other] = modelStreams(2);
    world.bucket.objects.set(seal(stream.append()), world.bucket.objects.get(seal(other.append()))!);
    await expect(world.run(() => read(stream, 0))).rejects.toMatchObject({ kind: 'corrupt' });
  });

  it('ends when the reader stops', async () => {
    const { world, reader, read, seal } = coldReading();
    const streams = modelStreams(100);
    for (const stream of streams) seal(stream.append());
    world.bucket.intercept = () => 'lost';
    await world.run(async () => {
      const reads = Promise.all(streams.map((stream) => read(stream, 0).catch(({ kind }) => kind)));
      await reader.stop();
      expect(await reads).toEqual(Array(100).fill('retriable'));
    });
    expect(world.elapsedMs).toBeLessThan(1);
    expect(world.bucket.counts.read).toBeLessThan(50);
  });

  it.each([1, 2, 3, 4, 5, 6])(
    'is right for many readers, on a faulty bucket and a tiny cache (seed %i)',
    async (seed) => {
      const cacheBytes = [KiB, 100 * KiB, MiB][seed % 3];
      const { world, consumer, seal, metric } = coldReading({ seed, cacheBytes });
      const { random } = world;
      const streams = modelStreams(4);
      for (let segments = 0; segments < 12; segments++) {
        for (let batches = 0; batches < 20; batches++) {
          const valueBytes = random.pick([1, 100, 5000, 30_000]);
          random.pick(streams).append({ valueBytes, records: random.integer(1, 3), gap: random.pick([0, 0, 1000]) });
        }
        seal(...streams);
      }
      world.bucket.faultChance = 0.05;
      const readOn = async () => {
        const stream = random.pick(streams);
        const offset = random.integer(0, stream.endOffset - 1);
        for (
          const reading = consumer(stream, { offset, maxBytes: random.pick([1, 20_000, MiB]) });
          !reading.isDone();
        ) {
          await reading.step().catch((error) => expect(error.kind).toBe('retriable'));
          expect(metric('weir_block_cache_bytes')).toBeLessThanOrEqual(cacheBytes + 256 * KiB);
        }
      };
      await world.run(() => Promise.all(Array.from({ length: 8 }, readOn)));
    },
  );
});

it('a search by time gives the first batch at or after the time, wherever later times lie', async () => {
  const { world, reader, seal } = coldReading();
  const [stream] = modelStreams(1);
  for (const timestamp of [20, 80, 40, 10, 60, 90, 30]) stream.append({ timestamp, valueBytes: 70 * KiB });
  seal(stream);
  await world.run(async () => {
    for (let timestamp = 0; timestamp <= 100; timestamp += 10) {
      for (let offset = 0; offset <= 7; offset++) {
        const expected = stream.batches.find((batch) => batch.endOffset > offset && batch.maxTimestamp >= timestamp);
        const found = await reader.findByTime(stream.ranges[0], timestamp, offset);
        expect(found?.subarray(0, 100)).toEqual(expected?.bytes.subarray(0, 100));
        expect(found?.length).toBe(expected?.bytes.length);
      }
    }
  });
});
