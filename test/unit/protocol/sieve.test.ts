import { createHash } from 'node:crypto';
import { fileURLToPath } from 'node:url';
import { Worker } from 'node:worker_threads';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { codecOf, hasValidCrc, maxTimestampOf, producerIdOf, recordCountOf } from '#protocol/batch-header';
import { CODECS } from '#protocol/compression/payload';
import { KeyMap, digestKey } from '#protocol/key-map';
import { buildBatch } from '#protocol/records';
import { catchesAny, mapKeys, sift } from '#protocol/sieve';
import { ThreadedSifter } from '#protocol/threaded-sifter';
import { nodeClock } from '#runtime/node/clock';
import { decodeBatches, keyedBatch, showRecord } from '../../support/keyed-records.ts';

const salt = Buffer.from('salt');
const compaction = (room, fields = {}) => {
  return { kind: 'compaction', keys: KeyMap.withRoomFor(room).memory, salt, aborted: [], expiredOffset: 0, ...fields };
};
const erasure = (key, only?) => ({ kind: 'erasure', salt, keyDigest: digestKey(salt, Buffer.from(key)), only });
const shown = (bytes) => decodeBatches(Buffer.from(bytes)).records.map(showRecord);

const anyRecord = fc.record({
  timestamp: fc.integer({ min: -1, max: 2 ** 42 }),
  key: fc.constantFrom('', 'a', 'b', 'c', 'long'.repeat(40)).map((key) => Buffer.from(key)),
  value: fc.option(fc.uint8Array({ maxLength: 80 }).map((bytes) => Buffer.from(bytes))),
  headers: fc.array(fc.record({ key: fc.string(), value: fc.constant(Buffer.from('v')) }), { maxLength: 2 }),
});
const anyBatch = fc.record({
  records: fc.array(anyRecord, { minLength: 1, maxLength: 6 }),
  compression: fc.constantFrom(undefined, ...CODECS),
  gap: fc.nat(2),
});

test('compaction keeps what a list of records would, byte for byte, and ends where its input did', () => {
  const property = fc.property(fc.array(anyBatch, { minLength: 1 }), fc.nat(30), fc.nat(30), (shapes, end, expired) => {
    let offset = 0;
    const bytes = Buffer.concat(
      shapes.map(({ gap, ...shape }) => {
        offset += gap + shape.records.length;
        return buildBatch({ ...shape, baseOffset: offset - shape.records.length });
      }),
    );
    const sieve = { startOffset: 0, endOffset: end, rule: compaction(5, { expiredOffset: Math.min(end, expired) }) };
    const { records } = decodeBatches(bytes);
    const expected = records.filter((record) => {
      if (record.offset >= end) return true;
      if (record.value === null && record.offset < expired) return false;
      return !records.some(({ key, offset }) => key.equals(record.key) && offset > record.offset && offset < end);
    });
    expect(mapKeys(bytes, sieve).fullAtOffset).toBeUndefined();
    expect(catchesAny(bytes, sieve)).toBe(expected.length < records.length);
    const { batches = bytes, removedRecords } = sift(bytes, sieve);
    expect(decodeBatches(batches)).toEqual({ records: expected, endOffset: offset });
    expect(removedRecords).toBe(records.length - expected.length);
    expect(catchesAny(batches, sieve)).toBe(false);
  });
  fc.assert(property, { seed: 1, numRuns: 60 });
});

test('a full map says where it stopped, and still takes the keys that it knows', () => {
  const sieve = { startOffset: 0, endOffset: 9, rule: compaction(2) };
  expect(mapKeys(keyedBatch(['a=1', 'b=1', 'a=2', 'c=1', 'b=2']), sieve).fullAtOffset).toBe(3);
  expect(new KeyMap(sieve.rule.keys).latest(digestKey(salt, Buffer.from('a')))).toBe(2);
});

test.for(CODECS)(
  'a rebuilt $name batch keeps its codec and producer, and has the time of what is left',
  (compression) => {
    const records = [9, 4].map((timestamp) => ({ timestamp, key: Buffer.from(`k${timestamp}`), value: null }));
    const batch = buildBatch({ records, compression, producer: { id: 7, epoch: 1, baseSequence: 3 } });
    const { batches } = sift(batch, { startOffset: 0, endOffset: 2, rule: erasure('k9') });
    const facts = [hasValidCrc, codecOf, producerIdOf, maxTimestampOf, recordCountOf].map((read) => read(batches));
    expect(facts).toEqual([true, compression.id, 7, 4, 1]);
  },
);

test('erasure spares a record whose header names another origin', () => {
  const from = (topic) => ({
    timestamp: 1,
    key: Buffer.from('k'),
    value: Buffer.from(topic ?? 'none'),
    headers: topic ? [{ key: 'origin', value: Buffer.from(topic) }] : [],
  });
  const batch = buildBatch({ records: [from('mine'), from('other'), from(undefined)] });
  const rule = erasure('k', { header: 'origin', values: ['mine'] });
  expect(shown(sift(batch, { startOffset: 0, endOffset: 3, rule }).batches)).toEqual(['1:k=other']);
});

test('the thread shares the map, and reports damage as such', async () => {
  const source = fileURLToPath(new URL('../../../protocol/sifter-thread.ts', import.meta.url));
  const startThread = () => new Worker(`require('tsx/cjs'); require(${JSON.stringify(source)})`, { eval: true });
  const sifter = new ThreadedSifter(nodeClock, startThread);
  const batch = keyedBatch(['a=1', 'b=1', 'a=2'], { compression: CODECS[0] });
  const sieve = { startOffset: 0, endOffset: 3, rule: compaction(2) };
  await sifter.run('mapKeys', batch, sieve);
  expect(catchesAny(batch, sieve)).toBe(true);
  expect(shown((await sifter.run('sift', batch, sieve)).batches)).toEqual(['1:b=1', '2:a=2']);
  await expect(sifter.run('sift', batch.fill(1, 70), sieve)).rejects.toMatchObject({ kind: 'corrupt' });
  await sifter.close();
  await expect(sifter.run('sift', batch, sieve)).rejects.toMatchObject({ kind: 'retriable' });
});

test.each([0, 5, 1008, 1009, 5000])(
  'the digest of a key of %i bytes is its salted SHA-256, as erasures store it',
  (size) => {
    const [salt, key] = [Buffer.alloc(16, 0xf1), Buffer.alloc(size, 0x80)];
    const expected = createHash('sha256').update(salt).update(key).digest();
    expect(Buffer.from(digestKey(salt, key), 'binary')).toEqual(expected);
  },
);
