import { describe, expect, test } from 'vitest';
import { baseOffsetOf } from '#protocol/batch-header';
import { KiB } from '#runtime/sizes';
import { World } from '../../simulation/world/world.ts';
import { appendAt, readAll, startEngine } from './rig.ts';

const simulated = (name, body) =>
  test(name, () => {
    const world = new World(1);
    return world.run(() => body(world));
  });

describe('a stream', () => {
  const gappy = [
    [100, 'a'],
    [101, 'b'],
    [500, 'c'],
    [2 ** 40, 'd'],
  ];

  simulated('keeps a start above 0 and gaps, in memory, through recovery and in the bucket', async (world) => {
    const { log } = (await startEngine(world)).shard;
    for (const [offset, value] of gappy) appendAt(log, offset, value);
    await log.whenSafe(log.nextOffset);
    expect(await readAll(log)).toEqual(gappy);
    expect(await readAll(log, 200)).toEqual(gappy.slice(2));

    world.machine('a').powerCut();
    const recovered = (await startEngine(world)).shard.log;
    expect(await readAll(recovered)).toEqual(gappy);
    expect(await readAll(recovered, 200)).toEqual(gappy.slice(2));
    await recovered.trim(300);
    expect(await readAll(recovered)).toEqual(gappy.slice(2));
    expect(() => recovered.read(101, { maxBytes: 1, oversized: 'whole' })).toThrow(/below the start/);
  });

  simulated('shows nothing before it is safe', async (world) => {
    const { log } = (await startEngine(world)).shard;
    appendAt(log, 0, 'a');
    expect(await readAll(log)).toEqual([]);
    await log.whenSafe(1);
    expect(await readAll(log)).toEqual([[0, 'a']]);
  });

  simulated('with object durability shows nothing while the bucket is down', async (world) => {
    const { log } = (await startEngine(world, { durability: 'object' })).shard;
    world.bucket.down = true;
    appendAt(log, 0, 'a');
    await world.sleep(10_000);
    expect(log.safeOffset).toBe(0);
    world.bucket.down = false;
    await log.whenSafe(1);
    expect(log.committedOffset).toBe(1);
  });

  simulated('reads from the WAL files what has left memory, and holds records back before acks', async (world) => {
    const { shard, engine, process } = await startEngine(world, { walBytes: 1024 * KiB });
    world.bucket.down = true;
    const written = [];
    for (let offset = 0; ; offset++) {
      if (await engine.shards.room('records', 5000)?.catch((error) => error)) break;
      written.push([offset, `${offset}`.padEnd(3000, '.')]);
      appendAt(shard.log, ...written.at(-1));
    }
    await shard.log.whenSafe(written.length);
    expect(process.metrics.value('weir_wal_used_bytes')).toBeGreaterThan(800 * KiB);
    expect(process.metrics.value('weir_wal_used_bytes')).toBeLessThan(1024 * KiB);
    expect(engine.shards.room('reserved', 5000)).toBeUndefined();
    expect(await readAll(shard.log)).toEqual(written);

    world.bucket.down = false;
    await engine.shards.room('records', 60_000);
    await shard.log.whenCommitted(written.length);
    expect(await readAll(shard.log)).toEqual(written);
  });

  simulated('finds a time in the bucket and in the tail', async (world) => {
    const { log } = (await startEngine(world)).shard;
    [20, 10, 40].forEach((timestamp, offset) => appendAt(log, offset, 'x', timestamp));
    await log.whenCommitted(3);
    [30, 60].forEach((timestamp, at) => appendAt(log, 3 + at, 'x', timestamp));
    await log.whenSafe(5);
    const find = async (timestamp, from = 0) => {
      const batch = await log.findByTime(timestamp, from);
      return batch && baseOffsetOf(batch);
    };
    expect([await find(15), await find(25), await find(25, 3), await find(50), await find(61)]).toEqual([
      0,
      2,
      3,
      4,
      undefined,
    ]);
    expect(log.maxTimestamp()).toBe(60);
  });
});

describe('a journal', () => {
  /** A section whose deltas cannot be replayed twice unnoticed. */
  function counters() {
    const sums = new Map();
    const add = (entry) => {
      const [name, amount] = String(entry).split(' ');
      sums.set(name, (sums.get(name) ?? 0) + Number(amount));
    };
    const checkpoint = () => [...sums].map(([name, sum]) => Buffer.from(`${name} ${sum}`));
    return { id: 9, sums, replay: add, checkpoint };
  }

  test.each([1, 2, 3, 4, 5])('replays to what was acknowledged or later, and stays small (seed %i)', (seed) => {
    const world = new World(seed);
    return world.run(async () => {
      let acknowledged = 0;
      let appended = 0;
      for (let life = 0; life < 6; life++) {
        const { shard } = await startEngine(world);
        const section = counters();
        await shard.journal.open([section]);
        const total = [...section.sums.values()].reduce((a, b) => a + b, 0);
        expect(total).toBeGreaterThanOrEqual(acknowledged);
        expect(total).toBeLessThanOrEqual(appended);
        expect(shard.journalStream.sizeBytes).toBeLessThan(64 * KiB);
        appended = acknowledged = total;
        for (let left = 200 + world.random.fraction() * 200; left > 0; left--) {
          const entry = Buffer.from(`counter-${appended++ % 40} 1`);
          section.replay(entry);
          shard.journal.append(section, entry);
          if (world.random.fraction() < 0.7) continue;
          await (world.random.fraction() < 0.05 ? shard.journal.whenCommitted() : shard.journal.whenSafe());
          acknowledged = appended;
        }
        world.machine('a').powerCut();
      }
      expect(acknowledged).toBeGreaterThan(1000);
    });
  });

  async function append({ shard }, section, count) {
    for (let at = 0; at < count; at++) {
      const entry = Buffer.from(`${'counter'.repeat(100)}-${at % 20} 1`);
      section.replay(entry);
      shard.journal.append(section, entry);
      await shard.journal.whenSafe();
    }
  }

  simulated('that a recovery committed is trimmed to its last checkpoint when it opens', async (world) => {
    const first = await startEngine(world, { flushIntervalMs: 600_000, tuning: { segmentBytes: 1024 * KiB } });
    const section = counters();
    await first.shard.journal.open([section]);
    await append(first, section, 200);
    expect(first.shard.journalStream.committedOffset).toBe(0);
    for (let life = 0; life < 2; life++) {
      world.machine('a').powerCut();
      const { shard } = await startEngine(world);
      const replayed = counters();
      await shard.journal.open([replayed]);
      expect(replayed.sums).toEqual(section.sums);
      await world.until(() => shard.journalStream.startOffset > 200);
    }
  });

  simulated('that gets a small delta in each of many segments opens from a few of them', async (world) => {
    const tuning = { journalCheckpointBytes: 256 * KiB, upkeepIntervalMs: 600_000 };
    const { shard } = await startEngine(world, { tuning });
    const section = counters();
    await shard.journal.open([section]);
    for (let flush = 0; flush < 100; flush++) {
      section.replay('a 1');
      shard.journal.append(section, Buffer.from('a 1'));
      await shard.journal.whenCommitted();
      expect(shard.journalStream.ranges().length).toBeLessThanOrEqual(18);
    }
    // A delta is one record, and a checkpoint three.
    expect(shard.journal.nextOffset).toBeLessThanOrEqual(100 + 3 * 6);
    world.machine('a').powerCut();
    const replayed = counters();
    await (await startEngine(world, { tuning })).shard.journal.open([replayed]);
    expect(replayed.sums.get('a')).toBe(100);
  });

  simulated('holds a checkpoint back while the WAL is full', async (world) => {
    const rig = await startEngine(world, { walBytes: 16 * KiB, tuning: { journalCheckpointBytes: 16 * KiB } });
    const section = counters();
    await rig.shard.journal.open([section]);
    world.bucket.down = true;
    await rig.engine.shards.room('reserved', 1000);
    const entries = Array.from({ length: 20 }, (_, at) => Buffer.from(`${'counter'.repeat(150)}-${at} 1`));
    entries.forEach(section.replay);
    rig.shard.journal.append(section, ...entries);
    await world.sleep(5000);
    expect(rig.shard.journalStream.nextOffset).toBe(entries.length);
    world.bucket.down = false;
    await world.until(() => rig.shard.journalStream.startOffset === entries.length);
  });

  simulated('refuses a section that it does not know', async (world) => {
    const { shard } = await startEngine(world);
    const section = counters();
    await shard.journal.open([section]);
    shard.journal.append(section, Buffer.from('a 1'));
    await shard.journal.whenSafe();
    await expect(shard.journal.open([])).rejects.toMatchObject({ kind: 'corrupt' });
  });
});
