import { fileURLToPath } from 'node:url';
import { Worker } from 'node:worker_threads';
import { afterAll, expect, test } from 'vitest';
import { maxTimestampOf, setCreateTime } from '#protocol/batch-header';
import { gzip } from '#protocol/compression/gzip';
import { zstd } from '#protocol/compression/zstd';
import { buildBatch } from '#protocol/records';
import { ThreadedInspector } from '#protocol/threaded-inspector';
import { nodeClock } from '#runtime/node/clock';
import { SeededRandom } from '../../simulation/world/random.ts';

const RULES = { keys: 'optional' };
const random = new SeededRandom(1);
const source = fileURLToPath(new URL('../../../protocol/inspector-thread.ts', import.meta.url));
const startThread = () => new Worker(`require('tsx/cjs'); require(${JSON.stringify(source)})`, { eval: true });
const inspector = new ThreadedInspector(nodeClock, startThread);
afterAll(() => inspector.close());

const batchOf = (value, compression) =>
  buildBatch({ records: [3, 8].map((timestamp) => ({ timestamp, value })), compression });
const large = () => batchOf(random.bytes(100_000), gzip);

test('small and uncompressed batches are checked at once', () => {
  expect(inspector.validate(batchOf(random.bytes(100), gzip), RULES)).toBeUndefined();
  expect(inspector.validate(batchOf(random.bytes(400_000)), RULES)).toBeUndefined();
});

test('a large batch is checked, mended and searched off the loop', async () => {
  const batch = large();
  setCreateTime(batch, 0, -1);
  await expect(inspector.validate(batch, RULES)).resolves.toBeUndefined();
  expect(maxTimestampOf(batch)).toBe(8);
  expect(await inspector.findByTime(batch, 4)).toEqual({ offset: 1, timestamp: 8 });
  expect(await inspector.findByTime(batch, 4, 2)).toBeUndefined();
  await expect(inspector.validate(batch, { keys: 'required' })).rejects.toMatchObject({
    kind: 'invalid',
    code: 'INVALID_RECORD',
  });
});

test('a small batch that expands a great deal is accepted off the loop', async () => {
  await expect(inspector.validate(batchOf(Buffer.alloc(2_000_000), zstd), RULES)).resolves.toBeUndefined();
});

test('one turn of the loop decompresses only so much', async () => {
  const batch = batchOf(random.bytes(100), zstd);
  const results = Array.from({ length: 1000 }, () => inspector.validate(batch, RULES));
  expect(results.at(-1)).toBeInstanceOf(Promise);
  await Promise.all(results);
});

test('an ordinary batch overtakes a queue of bombs', async () => {
  const frame = zstd.compress(Buffer.alloc(2 ** 20));
  const bomb = batchOf(null, { id: zstd.id, compress: () => Buffer.concat(Array(200).fill(frame)) });
  const outcomes = [];
  const bombs = [1, 2, 3].map(() => inspector.validate(bomb, RULES).catch((error) => outcomes.push(error.code)));
  await Promise.all([...bombs, inspector.validate(large(), RULES).then(() => outcomes.push('accepted'))]);
  expect(outcomes.slice(2)).toEqual(['MESSAGE_TOO_LARGE', 'MESSAGE_TOO_LARGE']);
  expect(outcomes).toContain('accepted');
});

test('jobs fail as retriable when the thread dies or the inspector closes', async () => {
  const doomed = new ThreadedInspector(nodeClock, () => new Worker('throw new Error("no memory")', { eval: true }));
  await expect(doomed.validate(large(), RULES)).rejects.toMatchObject({ kind: 'retriable', message: /no memory/ });
  const pending = expect(doomed.validate(large(), RULES)).rejects.toMatchObject({ kind: 'retriable' });
  await doomed.close();
  await pending;
});
