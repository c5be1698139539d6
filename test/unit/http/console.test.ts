import fc from 'fast-check';
import { expect, test } from 'vitest';
import { boundedSeries } from '#broker/monitoring/group-lags';
import { contentsOf } from '#gateway/http/console/contents';
import { trafficOf } from '../../../console/history.ts';
import { indented } from '../../../console/parts/record.tsx';

const show = async (value, decoded?) =>
  (await contentsOf({ key: null, value, headers: [] }, async () => decoded)).value;

test('bytes are shown as text if they are text, and never cut inside a character', async () => {
  expect(await show(Buffer.from('é\r\n'))).toEqual({ form: 'text', text: 'é\r\n', sizeBytes: 4, isCut: false });
  expect(await show(Buffer.from([0, 0, 0, 7]))).toMatchObject({ form: 'hex', text: '00 00 00 07' });
  expect(await show(Buffer.from([0xff]))).toMatchObject({ form: 'hex', text: 'ff' });
  expect(await show(Buffer.from('€'.repeat(10_000)))).toMatchObject({ text: '€'.repeat(5461), isCut: true });
  expect(await show(Buffer.alloc(9), { text: '{}', schema: 'Avro 1' })).toMatchObject({
    form: 'decoded',
    sizeBytes: 9,
  });
});

test('indenting JSON changes only its white space', () => {
  expect(indented('{"id":12345678901234567890}')).toBe('{\n  "id": 12345678901234567890\n}');
  expect(indented('{not json')).toBe('{not json');
  const agrees = (value) => indented(JSON.stringify(value)) === JSON.stringify(value, null, 2);
  fc.assert(fc.property(fc.jsonValue({ maxDepth: 5 }), agrees), { seed: 1 });
});

test('a broker that joins, restarts or misses an answer makes no spike or dip in the charts', () => {
  const pulse = (nodeId, atMs, recordsIn) => ({ nodeId, atMs, recordsIn, groupLag: 5 });
  const before = [pulse(1, 1000, 100), pulse(2, 9000, 900)];
  const [first, second] = [pulse(1, 3000, 300), pulse(2, 10_000, 950)];
  expect(trafficOf([second, first], before)).toMatchObject({ recordsIn: 150, groupLag: 10 });
  for (const latest of [[first], [first, pulse(2, 500, 10)], [first, second, pulse(3, 7000, 1e6)]])
    expect(trafficOf(latest, before)).toBeUndefined();
});

test('past 500 groups, those least behind share one series, and nothing is left out of it', () => {
  const lags = Array.from({ length: 600 }, (_, n) => ({ group: `g${n}`, lag: n, skew: 1, retentionLeftMs: n || null }));
  const series = boundedSeries(lags);
  expect(series).toHaveLength(501);
  expect(series[0].group).toBe('g599');
  expect(series.at(-1)).toEqual({ group: '(other)', lag: 4950, skew: 1, retentionLeftMs: 1 });
});
