/** One slow record stalls nothing but its own key. With WEIR_TEST_FULL=1 these run at the sizes in their names. */
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { Ledger } from '#broker/queues/core/ledger';
import { QueueMachine } from '#broker/queues/core/machine';
import { defaultSettings } from '#broker/queues/validation';
import { DEFAULT_TUNING } from '#broker/settings';
import { zstd } from '#protocol/compression/zstd';
import { KiB, MiB } from '#runtime/sizes';
import { describe, expect, it } from 'vitest';
import { SeededRandom } from '../../simulation/world/random.ts';
import { Queue, numbered, values } from './rig.ts';

const FULL = Boolean(process.env.WEIR_TEST_FULL);
const scaled = (count) => (FULL ? count : Math.max(5000, count / 100));
const broker = {
  walBytes: 256 * MiB,
  tuning: { ...DEFAULT_TUNING, replica: 'memory', tailCacheBytes: 4 * MiB, walFileBytes: 4 * MiB },
};
const timeout = 600_000;

describe('at scale', { timeout }, () => {
  it('100,000 records flow past one that is held', () =>
    Queue.run({ broker }, async (queue) => {
      await queue.publish(numbered(1 + scaled(100_000)));
      const held = await queue.receive(1);
      expect(await queue.drain()).toBe(scaled(100_000));
      await queue.settle('ack', held);
    }));

  it('with every other one of 2 million acked, a crash brings back exactly the rest', () =>
    Queue.run({ broker, leaseMs: 600_000 }, async (queue) => {
      const count = scaled(2_000_000);
      await queue.publish(numbered(count));
      await queue.drain((deliveries) =>
        queue.settle(
          'ack',
          deliveries.filter(({ offset }) => offset % 2 === 0),
        ),
      );
      await queue.crash({ downMs: 600_000 });
      const times = new Uint8Array(count);
      await queue.drain((deliveries) => {
        for (const { value } of deliveries) times[Number(value)]++;
        return queue.settle('ack', deliveries);
      });
      expect(times.findIndex((seen, offset) => seen !== offset % 2)).toBe(-1);
    }));

  it('of a million records delayed to random times, none is early or lost after a restart', () =>
    Queue.run({ broker }, async (queue, world) => {
      const count = scaled(1_000_000);
      const fromMs = queue.nowMs + 60_000;
      const dueMs = numbered(count).map(() => fromMs + world.random.integer(0, 5) * 20_000);
      await queue.publish(dueMs.map((timeMs, at) => ({ value: String(at), headers: { 'weir-deliver-at': timeMs } })));
      await queue.until(({ delayed }) => delayed === count);
      await queue.crash();
      for (let left = count; left > 0;) {
        const deliveries = await queue.settle('ack', await queue.receive(10_000, 120_000));
        const early = deliveries.filter(
          ({ value, leaseEndsAtMs }) => !(dueMs[Number(value)] <= leaseEndsAtMs - 30_000),
        );
        expect([early, deliveries.length > 0]).toEqual([[], true]);
        for (const { value } of deliveries) dueMs[Number(value)] = NaN;
        left -= deliveries.length;
      }
    }));

  it('another key is delivered from behind 200,000 records of a blocked one', () =>
    Queue.run({ broker, mode: 'key_shared' }, async (queue) => {
      await queue.publish(numbered(scaled(200_000)).map((value) => ({ key: 'A', value })));
      expect(values(await queue.receive())).toEqual(['0']);
      await queue.publish([{ key: 'B', value: 'other' }]);
      expect(values(await queue.receive(9, 5000))).toEqual(['other']);
    }));

  it('a scan of compressed batches leaves the event loop between them', () =>
    Queue.run({ broker }, async (queue, world) => {
      for (let batch = 0; batch < 4; batch++) await queue.publish(['x'.repeat(5 * MiB)], { compression: zstd });
      const cursors = new Set();
      const { clock } = queue.node.process.runtime;
      const look = () => {
        const late = [...queue.broker.queues.owner.queues()].find(({ row }) => row.name === 'late');
        cursors.add(late?.ledger.cursor);
        if (late?.ledger.cursor !== 4) clock.defer(look);
      };
      const unfollow = queue.broker.queues.owner.services.context.metadata.onChange(() => clock.defer(look));
      await queue.sibling('late');
      await world.until(() => cursors.has(4));
      unfollow();
      expect([1, 2, 3].filter((cursor) => !cursors.has(cursor))).toEqual([]);
    }));

  it('past the memory budget the scan stops, says so, and forgets nothing', () =>
    Queue.run(
      { broker: { tuning: { queueMemoryBytes: 200 * KiB, segmentBytes: 16 * KiB } }, mode: 'key_shared' },
      async (queue) => {
        const headers = { 'weir-deliver-at': queue.nowMs + 20_000 };
        // A record in a key's line cannot be parked.
        for (let first = 0; first < 8000; first += 1000) {
          await queue.publish(numbered(1000, first).map((value) => ({ key: value, value, headers })));
        }
        const stats = await queue.stats();
        expect(stats.warnings).toEqual([expect.stringContaining('memory budget')]);
        expect([stats.unscanned > 0, stats.unscanned + stats.delayed]).toEqual([true, 8000]);
        const small = await queue.sibling('small', { from: { at: 'latest' } });
        await queue.publish(['prompt']);
        expect(values(await small.receive())).toEqual(['prompt']);
        await queue.sleep(20_000);
        expect(await queue.drain()).toBe(8001);
      },
    ));
});

describe('a million unfinished records cost under 100 MB', { timeout }, () => {
  setFlagsFromString('--expose-gc');
  const collect = runInNewContext('gc');
  const usedBytes = () => {
    // Buffers are given back by the collection after the one that finds them dead.
    collect();
    collect();
    const { heapUsed, arrayBuffers } = process.memoryUsage();
    return heapUsed + arrayBuffers;
  };

  it.each(['delayed', 'leased', 'keyed'])('%s', (kind) => {
    const count = FULL ? 1_000_000 : 100_000;
    const random = new SeededRandom(1);
    const before = usedBytes();
    const machine = new QueueMachine(
      new Ledger(),
      { ...defaultSettings('s'), mode: kind === 'keyed' ? 'key_shared' : 'shared' },
      random,
    );
    // Gaps keep the sets of offsets from compressing. With keys too, they fit only once the sets are large enough to pack.
    const stride = kind === 'keyed' && !FULL ? 1 : 2;
    for (let offset = 0; offset < stride * count; offset += stride) {
      const headers =
        kind === 'delayed' ? [{ key: 'weir-deliver-at', value: Buffer.from(String(random.integer(1, 1e9))) }] : [];
      machine.scan({ offset, timestamp: 0, key: Buffer.from(String(offset)), value: null, headers }, 0);
      if (kind === 'leased') machine.leaseRun(offset, offset + 1, 1000);
      machine.drain();
    }
    const measured = usedBytes() - before;
    if (FULL) console.log(`${kind}: ${(measured / 1e6).toFixed(1)} MB`);
    expect(machine.ledger.backlog.unfinished.size).toBe(count);
    expect(measured).toBeLessThan(100 * count);
    // The budget goes by the ledger's own figure.
    expect(machine.ledger.sizeBytes / measured).toBeGreaterThan(0.75);
  });
});
