import { describe, expect, it } from 'vitest';
import { segmentKey, uploaderOf } from '#broker/streams/uploads';
import { unpackRanges } from '#objectstore/packed-ranges';
import { deferred } from '#runtime/waiting';
import { World } from '../../simulation/world/world.ts';
import { ModelStream, modelStreams } from '../../support/segments.ts';
import { HOUR_MS, MINUTE_MS, UpkeptBucket, requestCount } from '../../support/upkept-bucket.ts';

type Scene = { world: World; bucket: UpkeptBucket; a: ModelStream; b: ModelStream };

function scene(name: string, test: (scene: Scene) => Promise<void>): void {
  it(name, () => {
    const world = new World();
    const [a, b] = modelStreams(2);
    return world.run(async () => test({ world, a, b, bucket: await UpkeptBucket.open(world, [a, b]) }));
  });
}

async function flushSmall({ bucket, a, b }: Scene, count: number): Promise<string[]> {
  const keys = [];
  while (keys.length < count) keys.push(await bucket.flush(a.append(), b.append()));
  return keys;
}

describe('an upload', () => {
  scene('takes a new key for each try, and names its uploader', async ({ world, bucket, a }) => {
    const fates = ['late', 'refused'] as const;
    world.bucket.intercept = ({ method }) => (method === 'put' ? fates[world.bucket.counts.put - 1] : undefined);
    expect(await bucket.flush(a.append())).toBe(segmentKey(bucket.incarnationId, 3));
    expect(uploaderOf(bucket.rows[0].id)).toBe(bucket.incarnationId);
  });

  scene('holds the floor until it is finished', async ({ bucket, a, b }) => {
    const floor = () => bucket.metadata.view.incarnations.get(bucket.incarnationId)!.uploadFloor;
    const { upload } = await bucket.upload([a.append()]);
    await bucket.flush(b.append());
    expect(floor()).toBe(1);
    upload.finish();
    await bucket.flush(b.append());
    expect(floor()).toBe(4);
  });
});

describe('dead data', () => {
  scene('in a wholly dead segment is deleted unread, after the grace period', async ({ world, bucket, a, b }) => {
    const key = await bucket.start().flush(a.append(), b.append());
    await Promise.all([bucket.trim(a, 1), bucket.delete(b)]);
    await world.until(() => bucket.rows.length === 0);
    await world.sleep(29_000);
    expect(bucket.keys).toEqual([key]);
    await world.until(() => bucket.keys.length === 0 && bucket.metadata.view.garbage.size === 0, { timeoutMs: 10_000 });
    expect(world.bucket.counts.read).toBe(0);
  });

  scene('in a mostly dead one is freed within a minute, even when busy', async ({ world, bucket, a, b }) => {
    await bucket.start({}, { isBusy: () => true }).flush(a.appendMany(10, { records: 2 }), b.append());
    await bucket.trim(a, 17);
    await world.until(() => !bucket.stores(a, 14), { timeoutMs: MINUTE_MS });
    bucket.check([a, b]);
    const { rows } = bucket;
    await world.sleep(2 * HOUR_MS);
    expect(bucket.rows, 'a trim inside a batch is no reason to copy it again').toEqual(rows);
  });

  scene('is freed in about an hour however little it is', async ({ world, bucket, a, b }) => {
    await bucket.start().flush(a.appendMany(100), b.append());
    await bucket.trim(a, 1);
    await world.sleep(50 * MINUTE_MS);
    expect(bucket.stores(a, 0)).toBe(true);
    await world.sleep(12 * MINUTE_MS);
    expect(bucket.stores(a, 0)).toBe(false);
    bucket.check([a, b]);
  });

  scene('in a journal is freed too', async ({ world, bucket, a }) => {
    const journal = new ModelStream(a.id + 1);
    await bucket.start({ upkeepIntervalMs: MINUTE_MS / 60 }).flush(a.appendMany(100), journal.appendMany(2));
    await bucket.trim(journal, 1);
    await world.sleep(HOUR_MS * 1.25);
    expect(bucket.stores(journal, 0)).toBe(false);
    bucket.check([a, journal]);
  });

  for (const which of ['a', 'b'] as const) {
    scene(`of stream ${which}, deleted between upload and commit, is freed`, async ({ world, bucket, ...streams }) => {
      const { commit } = await bucket.start().upload([streams.a.appendMany(5), streams.b.appendMany(5)]);
      await bucket.delete(streams[which]);
      await commit();
      await world.sleep(62 * MINUTE_MS);
      expect(bucket.stores(streams[which], 0)).toBe(false);
      bucket.check([streams.a, streams.b]);
    });
  }

  scene('is left alone in segments of others, and by a broker that is not the collector', async (given) => {
    const { world, bucket, a, b } = given;
    const [theirs, mine] = await flushSmall(given, 2);
    bucket.start({}, { isMine: ({ id }) => id === mine, isCollector: () => false });
    await Promise.all([bucket.delete(a), bucket.delete(b)]);
    await world.sleep(5 * MINUTE_MS);
    expect(bucket.rows.map(({ id }) => id)).toEqual([theirs]);
    expect(bucket.keys).toEqual([theirs, mine]);
  });
});

describe('a merge', () => {
  scene('turns sixteen small segments into one, with a range for each stream', async (given) => {
    const { world, bucket, a, b } = given;
    await flushSmall(given, 17);
    bucket.start();
    await world.sleep(MINUTE_MS);
    expect(bucket.rows.map((row) => [row.level, unpackRanges(row.ranges).length]).sort()).toEqual([
      [0, 2],
      [1, 2],
    ]);
    expect(bucket.keys).toHaveLength(2);
    expect(world.bucket.counts.read).toBe(16);
    bucket.check([a, b]);
  });

  scene('joins no ranges across a segment that it leaves out', async (given) => {
    const { world, bucket, a, b } = given;
    const keys = await flushSmall(given, 17);
    bucket.start({}, { isMine: ({ id }) => id !== keys[8] });
    await world.until(() => bucket.rows.length === 2);
    bucket.check([a, b]);
  });

  scene(
    'gives a large stream objects of its own, once its data is no longer fresh',
    async ({ world, bucket, a, b }) => {
      for (let count = 0; count < 18; count++) {
        await bucket.flush(a.append({ valueBytes: 30_000 }), b.append({ valueBytes: 30_000 }));
      }
      bucket.start();
      await world.sleep(9 * MINUTE_MS);
      expect(bucket.rows).toHaveLength(18);
      await world.sleep(2 * MINUTE_MS);
      expect(bucket.rows.every((row) => row.firstStreamId === row.lastStreamId)).toBe(true);
      bucket.check([a, b]);
    },
  );

  scene('waits while the broker is busy, though not for ever', async (given) => {
    const { world, bucket } = given;
    await flushSmall(given, 16);
    bucket.start({}, { isBusy: () => true });
    await world.sleep(55_000);
    expect(bucket.rows).toHaveLength(16);
    await world.until(() => bucket.rows.length === 1);
  });

  scene('that loses the race for its inputs leaves only garbage', async (given) => {
    const { world, bucket, a, b } = given;
    await flushSmall(given, 16);
    const rival = await UpkeptBucket.open(world, [], 'b');
    bucket.start();
    rival.start();
    await world.sleep(2 * MINUTE_MS);
    expect(world.bucket.counts.put).toBe(18);
    await bucket.metadata.catchUp();
    expect(bucket.rows).toHaveLength(1);
    bucket.check([a, b]);
    await world.until(() => bucket.keys.length === 1);
  });

  for (const harm of ['damaged', 'missing']) {
    scene(`reports a ${harm} input, keeps it indexed, and goes on without it`, async (given) => {
      const { world, bucket } = given;
      const key = (await flushSmall(given, 17))[3];
      if (harm === 'damaged') world.bucket.damage(key, 100);
      else world.bucket.objects.delete(key);
      bucket.start();
      await world.sleep(5 * MINUTE_MS);
      expect(bucket.rows.map(({ level }) => level).sort()).toEqual([0, 1]);
      expect(bucket.metadata.view.segments.get(key)).toBeDefined();
      expect(bucket.keys.includes(key)).toBe(harm === 'damaged');
      const errors = bucket.process.logged.filter(({ level }) => level === 'error');
      expect(errors).toMatchObject([{ fields: { err: { message: expect.stringContaining(key) } } }]);
    });
  }

  scene('stops at once, also during an outage', async (given) => {
    const { world, bucket } = given;
    await flushSmall(given, 16);
    world.bucket.down = true;
    bucket.start();
    await world.sleep(MINUTE_MS);
    await bucket.upkeep!.stop();
    const requests = requestCount(world);
    await world.sleep(MINUTE_MS);
    expect(requestCount(world)).toBe(requests);
    expect(bucket.rows).toHaveLength(16);
  });
});

describe('an upload that is not indexed', () => {
  scene('stays while its commit can still land', async ({ world, bucket, a, b }) => {
    const writer = await UpkeptBucket.open(world, [], 'b');
    const { commit } = await writer.upload([a.append()]);
    await writer.flush(b.append());
    const landing = deferred();
    world.bucket.intercept = ({ method, host }) =>
      method === 'create' && host === 'b' ? { landsAfter: landing.promise } : undefined;
    const committed = commit();
    const listings = world.bucket.counts.list;
    bucket.start();
    await world.sleep(2 * MINUTE_MS);
    expect(world.bucket.counts.list).toBeGreaterThan(listings);
    world.bucket.intercept = undefined;
    landing.resolve();
    await committed;
    writer.check([a, b]);
  });

  scene('is judged by a replica that has caught up', async ({ world, bucket, a }) => {
    const writer = await UpkeptBucket.open(world, [], 'b');
    await writer.flush(a.append());
    await bucket.metadata.catchUp();
    await writer.flush(a.append());
    await writer.metadata.change((draft) => draft.delete('incarnations', [writer.incarnationId]));
    await UpkeptBucket.open(world, [], 'c');
    bucket.start();
    await world.sleep(MINUTE_MS);
    writer.check([a]);
  });

  scene('goes once its number is given up or its uploader fenced', async ({ world, bucket, a, b }) => {
    const fenced = await UpkeptBucket.open(world, [], 'b');
    await fenced.upload([a.append()]);
    (await bucket.upload([a.append()])).upload.finish();
    const kept = [await bucket.flush(b.append()), segmentKey(99, 1), 'segments/notes.txt'];
    for (const key of kept.slice(1)) world.bucket.objects.set(key, Buffer.from('not ours to judge'));
    await bucket.metadata.change((draft) => draft.patch('incarnations', [fenced.incarnationId], { state: 'fenced' }));
    bucket.start();
    await world.sleep(MINUTE_MS);
    expect(bucket.keys).toEqual(kept);
  });
});

scene('an idle broker makes one request an hour, and reads no rows', async (given) => {
  const { world, bucket } = given;
  await flushSmall(given, 20);
  bucket.start();
  await world.sleep(5 * MINUTE_MS);
  const requests = requestCount(world);
  bucket.metadata.view.segments.all = () => expect.unreachable('a full scan');
  await world.sleep(2 * HOUR_MS);
  expect(requestCount(world) - requests).toBe(2);
});
