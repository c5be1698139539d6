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

test('a merge, a trim and a drop look at few ranges of a long stream, and leave what a new index finds', () => {
  const world = new World(1);
  return world.run(async () => {
    const metadata = await openOn(world.machine('a').start());
    await metadata.change((draft) => {
      draft.put('shards', shardRow(1));
      for (let offset = 0; offset < 2000; offset++) draft.put('segments', segment(offset, offset + 1));
    });
    const tracked = () => {
      const index = new SegmentIndex(metadata);
      index.track([STREAM]);
      return index.get(STREAM);
    };
    const stored = tracked();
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
    expect(stored.ranges).toEqual(tracked().ranges);
  });
});
