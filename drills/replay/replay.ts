/** Cold readers replay a history far larger than the caches, at five times the rate of a live load. */
import { counted } from '#cli/remote/output';
import { formatSize } from '#cli/remote/values';
import type { Client, NewRecord } from '#client/index';
import { GiB, MiB } from '#runtime/sizes';
import type { Drill } from '../drill.ts';
import { Helper } from '../helper.ts';
import { Load, type Shape, shapeOf } from '../load/load.ts';
import type { LoadOptions } from '../load/options.ts';
import { Payloads } from '../load/payload.ts';
import { growth, readMetrics, sum } from '../metrics.ts';
import { formatNumber } from '../result.ts';
import type { HistoryPlan, ReaderNews, ReaderPlan } from './reader.ts';

export interface ReplayOptions extends LoadOptions {
  /** In bytes. */
  history?: number;
}

const SPEED_UP = 5;
const WORST_RATIO = 2;
const MB = 1e6;
const RUN_BYTES = MiB / 4;
const SMALL_CACHES = { tailCacheBytes: MiB, blockCacheBytes: 4 * MiB };

/** With `object` durability, so that all of it is in the bucket when this resolves. */
async function writeHistory(
  drill: Drill,
  weir: Client,
  { partitions, sizeBytes }: Shape,
  totalBytes: number,
): Promise<HistoryPlan> {
  const topic = await drill.createTopic(weir, 'history', { partitions, configs: { 'weir.durability': 'object' } });
  const recordsEach = Math.ceil(totalBytes / sizeBytes / partitions);
  const payloads = new Payloads(sizeBytes);
  const runLength = Math.ceil(RUN_BYTES / sizeBytes);
  let sentBytes = 0;
  function* records(): Generator<NewRecord> {
    for (let first = 0; first < recordsEach; first += runLength) {
      drill.signal.throwIfAborted();
      for (let partition = 0; partition < partitions; partition++) {
        for (let offset = first; offset < Math.min(first + runLength, recordsEach); offset++) {
          yield { ...payloads.record(partition, offset), partition };
          sentBytes += sizeBytes;
        }
      }
    }
  }
  const stop = drill.every(5000, () =>
    drill.report.step(`Writing history: ${formatSize(sentBytes)} of ${formatSize(totalBytes)}`),
  );
  await weir.producer(topic, { batchBytes: 3 * MiB }).sendAll(records());
  stop();
  return { topic, partitions, sizeBytes, recordsEach };
}

/** By least squares, per second. */
function slopeOf(points: readonly (readonly [atMs: number, value: number])[]): number {
  const meanMs = sum(points.map(([atMs]) => atMs)) / points.length;
  return (
    (1000 * sum(points.map(([atMs, value]) => (atMs - meanMs) * value))) /
    sum(points.map(([atMs]) => (atMs - meanMs) ** 2))
  );
}

export async function run(drill: Drill<ReplayOptions>): Promise<void> {
  const { report, quick, options } = drill;
  const historyBytes = options.history ?? (quick ? 24 * MiB : 1.5 * GiB);
  const calmMs = options.duration ?? (quick ? 700 : 20_000);
  const shape = shapeOf(drill, { rate: quick ? 2000 : 5000, plannedMs: calmMs });
  const replayMs = (1000 * historyBytes) / (SPEED_UP * shape.rate * shape.sizeBytes);
  const plan = { rate: shape.rate, plannedMs: 1.5 * calmMs + replayMs };
  shapeOf(drill, plan);
  const target = await drill.target(quick ? { brokers: 2, tuning: SMALL_CACHES } : {});
  const history = await writeHistory(drill, drill.connect(target), shape, historyBytes);
  const total = history.recordsEach * history.partitions;
  report.describe(
    'History',
    `${formatSize(historyBytes)} in ${counted(total, 'record')}, with a reader for each partition`,
  );

  let news: ReaderNews | undefined;
  const addBehind = report.series('Lag of the replay', 'cold readers', 'records');
  const readerPlan: ReaderPlan = {
    ...history,
    ...(await drill.clientPlan(target)),
    recordsPerSecond: SPEED_UP * shape.rate,
  };
  const reader = new Helper<object, ReaderNews>(drill, 'reader', readerPlan, (latest) => {
    if (news) addBehind(total - latest.records);
    news = latest;
  });
  const hear = (what: string, ask: () => unknown, timeoutMs?: number): Promise<unknown> =>
    Promise.race([reader.exited, drill.until(what, ask, timeoutMs)]);
  await hear('the readers to connect', () => news);

  const load = await Load.start(drill, target, plan);
  report.step('Warming up');
  // The first reading loads this process's HTTP client, which stalls the live producers.
  await readMetrics(target);
  await load.run(calmMs / 2);
  const measured = report.event('Live traffic alone');
  const before = await load.run(calmMs);
  measured();

  const metricsBefore = await readMetrics(target);
  const fromMs = report.nowMs();
  const replayed = report.fault(`Cold readers replay ${formatSize(historyBytes)}`);
  reader.tell({});
  await hear('the replay to end', () => news!.faults, 10 * replayMs + 2 * drill.timeoutMs + 60_000);
  replayed();
  const during = { fromMs, toMs: report.nowMs() };
  const fetchedBytes = growth(metricsBefore, await readMetrics(target))('weir_bucket_bytes_total', '"read"');
  await load.verify();

  const { records, faults = [] } = news!;
  report.checkNone(
    'The replay gives every record once, in order',
    faults,
    `${formatNumber(records)} of ${formatNumber(total)}`,
  );
  if (target.metricsUrls.length > 0) {
    const evidence = `brokers fetched ${formatSize(fetchedBytes)} for a history of ${formatSize(historyBytes)}`;
    report.check('The history comes from the bucket', fetchedBytes >= historyBytes / 2, evidence);
  }
  const [p99Before, p99During] = [load.ackLatency(0.99, before), load.ackLatency(0.99, during)];
  const recordsPerSecond = (1000 * records) / (during.toMs - fromMs);
  const speedUp = recordsPerSecond / shape.rate;
  const lagSlope = slopeOf(load.lags.filter(([atMs]) => atMs >= fromMs && atMs <= during.toMs));
  const p99s = `${formatNumber(p99Before)} ms before, ${formatNumber(p99During)} ms during`;
  report.checkSpeed(`Live ack p99 grows at most ${WORST_RATIO} times`, p99During <= WORST_RATIO * p99Before, p99s);
  report.checkSpeed(
    `The replay keeps to ${SPEED_UP} times the live rate`,
    speedUp >= 0.9 * SPEED_UP,
    `${formatNumber(speedUp)} times`,
  );
  report.checkSpeed(
    'The live reader keeps up',
    lagSlope <= shape.rate / 100,
    `its lag grows by ${formatNumber(lagSlope)} records a second`,
  );
  report.figure('ratio', 'Live ack p99, during ÷ before', p99During / p99Before, '×');
  report.figure('ackP99Before', 'Ack p99 before', p99Before, 'ms');
  report.figure('ackP99During', 'Ack p99 during', p99During, 'ms');
  report.figure('replayRate', 'Replay rate', (recordsPerSecond * shape.sizeBytes) / MB, 'MB/s');
  report.figure('lagSlope', 'Slope of the live lag', lagSlope, 'records/s');
}
