import { describe, expect, test } from 'vitest';
import { kafkaBill, sqsBill, totalOf, weirBill } from '../../../drills/cost/bill.ts';
import { verdictOf } from '../../../drills/gates.ts';
import { Payloads } from '../../../drills/load/payload.ts';
import { percentile, Timetable } from '../../../drills/load/timetable.ts';
import { Recorder } from '../../../drills/recorder.ts';
import { drillPage } from '../../../drills/report/drill-page.ts';
import { Ledger } from '../../../drills/workers/ledger.ts';

describe('bills', () => {
  // 1 MB/s is 2,628 GB in a month of 730 hours, and 1,000 s of it is 1 GB.
  const work = { bytesPerSecond: 1e6, recordBytes: 1000, retentionSeconds: 1000, consumers: 2, brokers: 3 };
  const usage = { putRate: 1, getRate: 0, storedBytes: 1, mirroredBytes: 1 };
  const free = { storage: 0, put: 0, get: 0, transfer: 0, disk: 0, broker: 0, quorum: 0, sqs: 0 };

  test.each([
    ['transfer', 2628 * (2 / 3 + 4 / 3 + 1), 2628 * (2 / 3 + 2), 0],
    ['storage', 1, 0, 0],
    ['disk', 30, 4, 0],
    ['broker', 3, 3, 0],
    ['quorum', 3, 3, 0],
    ['put', 2628 * (3 + 4e6 / 2 ** 24), 0, 0],
    ['sqs', 0, 0, 2.628 * 100 * 3 * 2],
  ])('with only %s costing a dollar', (name, ...expected) => {
    const prices = { ...free, [name]: 1 };
    const totals = [weirBill(work, usage, prices), kafkaBill(work, usage, prices), sqsBill(work, prices)].map(totalOf);
    expect(totals).toEqual(expected.map((total) => expect.closeTo(total)));
  });
});

test('a record vouches for its key and every byte of its value', () => {
  const payloads = new Payloads(100);
  const [key, value] = [Buffer.from('1/7'), Buffer.from(payloads.record(1, 7).value)];
  expect(payloads.identify({ key, value })).toEqual({ id: '1/7', writer: 1, sequence: 7 });
  expect(payloads.identify({ key: Buffer.from('1/8'), value })).toBeUndefined();
  value[99] ^= 1;
  expect(payloads.identify({ key, value })).toBeUndefined();
});

test('latency counts from when a record was due, however late it was sent', async () => {
  const timetable = new Timetable({ nowMs: () => 1100 }, 1000, 200);
  expect(await timetable.due(0)).toBe(22);
  for (let sequence = 0; sequence < 22; sequence++) timetable.note('ack', sequence);
  expect(timetable.during('ack', { fromMs: 1010, toMs: 1030 })).toEqual([90, 90, 80, 80]);
  expect([0.5, 1].map((share) => percentile([100, 9, 20, 3], share))).toEqual([9, 100]);
});

test('the ledger finds a lost job, an overtaking and a delivery after the ack', () => {
  const ledger = new Ledger(3);
  const [first, second] = [ledger.add('a'), ledger.add('a')];
  ledger.began(second, 1);
  ledger.finished(second);
  ledger.acked(second, 1);
  expect([ledger.undone(), ledger.revived()]).toEqual([[`job ${first} was never done`], []]);
  expect(ledger.overtakings).toHaveLength(1);
  ledger.began(second, 1);
  expect(ledger.revived()).toEqual([`job ${second} came again after its ack`]);
});

test.each([
  [0, 1],
  [2, 1],
  [3, 0],
])('a job that begins after its key’s poison has failed %i of 3 attempts makes %i overtakings', (failures, count) => {
  const ledger = new Ledger(3);
  const [poison, behind] = [ledger.add('a', 'poison'), ledger.add('a')];
  for (let attempt = 1; attempt <= failures; attempt++) {
    ledger.began(poison, attempt);
    ledger.failed(poison, attempt);
  }
  if (failures < 3) ledger.began(poison, failures + 1);
  ledger.began(behind, 1);
  expect(ledger.overtakings).toHaveLength(count);
});

test('only the full form judges a time', () => {
  const outcomes = (['quick', 'full'] as const).map((form) => {
    const report = new Recorder(form, () => undefined);
    report.checkSpeed('fast', false, 'slow');
    return report.findings.checks[0].outcome;
  });
  expect(outcomes).toEqual(['unjudged', 'missed']);
});

test('a gate passes only if all its drills did', () => {
  const of = (...verdicts) => verdictOf(verdicts.map((verdict) => ({ verdict })));
  expect([of('passed', 'passed'), of('passed', 'not run'), of('not run', 'failed')]).toEqual([
    'passed',
    'not run',
    'failed',
  ]);
});

test('text stays text in a report, and a chart survives gaps and zeros', () => {
  const text = '"><script>alert(1)</script>';
  const report = new Recorder('full', () => undefined);
  report.check(text, false, text);
  report.describe(text, text);
  report.figure('id', text, 1, text);
  report.table({ title: text, headings: [text], rows: [[text]], note: text });
  report.fault(text)();
  [0, null, 0].forEach(report.series(text, text, text));
  [0.5, null, 4000].forEach(report.series('latency', 'p99', 'ms'));
  const head = { version: 1, drill: text, promise: text, form: 'full', verdict: 'failed', durationMs: 5 } as const;
  const page = drillPage({ ...head, startedAt: '2030-01-01T00:00:00Z', ...report.findings });
  expect(page).not.toMatch(/<script|NaN|Infinity/);
  expect(page.match(/<svg/g)).toHaveLength(2);
});
