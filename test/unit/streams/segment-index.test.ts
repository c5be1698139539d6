import { expect, test } from 'vitest';
import { SegmentIndex } from '#broker/streams/segment-index';
import { packRanges } from '#objectstore/packed-ranges';
import { World } from '../../simulation/world/world.ts';
import { openOn, segmentRow, shardRow } from '../../support/metadata.ts';

const STREAM = 2;

function segment(startOffset, endOffset) {
  const range = { streamId: STREAM, startOffset, endOffset, position: 0, sizeBytes: 10, maxTimestamp: 0 };
  const fields = { firstStreamId: STREAM, lastStreamId: STREAM, ranges: packRanges([range]) };
  return segmentRow(`${startOffset}-${endOffset}`, fields);
}

async function tracked({ runtime }, metadata, clock = runtime.clock) {
  const index = new SegmentIndex(metadata);
  await index.track([STREAM], { clock, signal: new AbortController().signal });
  return index.get(STREAM);
}

test('a merge, a trim and a drop look at few ranges of a long stream, and leave what a new index finds', () => {
  const world = new World(1);
  return world.run(async () => {
    const process = world.machine('a').start();
    const metadata = await openOn(process);
    await metadata.change((draft) => {
      draft.put('shards', shardRow(1));
      for (let offset = 0; offset < 2000; offset++) draft.put('segments', segment(offset, offset + 1));
    });
    const stored = await tracked(process, metadata);
    const seen = new Set();
    stored.ranges = stored.ranges.map(
      (range) => new Proxy(range, { get: (target, field) => (seen.add(target), target[field]) }),
    );

    await metadata.change((draft) => {
      draft.delete('segments', ['1991-1992', '1990-1991']);
      draft.put('segments', segment(1990, 1992));
    });
    await metadata.change((draft) => draft.patch('shards', [1], { logStart: 2 }));
    await metadata.change((draft) => draft.delete('segments', ['0-1', '1-2']));

    expect(seen.size).toBeLessThan(50);
    expect(stored.sizeBytes).toBe(1997 * 10);
    expect(stored.ranges).toEqual((await tracked(process, metadata)).ranges);
  });
});

test('a long index is expanded in slices, and shows the entries that were applied between them', () => {
  const world = new World(1);
  return world.run(async () => {
    const process = world.machine('a').start();
    const metadata = await openOn(process);
    await metadata.change((draft) => {
      draft.put('shards', shardRow(1));
      for (let offset = 1000; offset < 6000; offset++) draft.put('segments', segment(offset, offset + 1));
    });
    let slices = 0;
    const changeAll = (draft) => {
      // One merge lies behind the pass, and one ahead of it.
      for (const first of [1100 + 2 * slices, 5900 + 2 * slices]) {
        draft.delete('segments', [segment(first, first + 1).id, segment(first + 1, first + 2).id]);
        draft.put('segments', segment(first, first + 2));
      }
      draft.put('segments', segment(6000 + slices, 6001 + slices));
      draft.patch('shards', [1], { logStart: 1001 + slices });
    };
    const clock = { defer: (resume) => void metadata.change(changeAll).then(() => (slices++, resume())) };
    const stored = await tracked(process, metadata, clock);

    expect(slices).toBeGreaterThan(1);
    expect(stored.ranges).toHaveLength(5000 - 2 * slices);
    expect(stored).toEqual(await tracked(process, metadata));
  });
});
