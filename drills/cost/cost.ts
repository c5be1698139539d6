/** Measures what each durability setting uses, and prices a load with that. */
import { counted } from '#cli/remote/output';
import { formatDuration } from '#cli/remote/values';
import { messageOf } from '#runtime/errors';
import { BucketProxy } from '../bucket-proxy.ts';
import { CannotRun, type Drill } from '../drill.ts';
import { Load } from '../load/load.ts';
import { flushedSinceNow, growth, readMetrics, sum } from '../metrics.ts';
import { formatNumber } from '../result.ts';
import { statusOf, type Target } from '../target.ts';
import { ASSUMPTIONS, ITEMS, kafkaBill, sqsBill, totalOf, type Usage, weirBill, type Workload } from './bill.ts';
import { type CostOptions, PRICES, type Prices } from './options.ts';

const DURABILITIES = ['wal', 'object'] as const;
/** Below this, most writes went without a mirror, and the bill would be too low. */
const FEWEST_WAL_COPIES = 0.5;

async function measure(
  drill: Drill<CostOptions>,
  target: Target,
  label: (typeof DURABILITIES)[number],
): Promise<{ usage: Usage; recordBytes: number }> {
  const durationMs = drill.options.duration ?? (drill.quick ? 2200 : 30_000);
  const plan = { label, configs: { 'weir.durability': label }, rate: drill.quick ? 100 : 2000, plannedMs: durationMs };
  const load = await Load.start(drill, target, plan);
  const [before, fromMs] = [await readMetrics(target), drill.report.nowMs()];
  const measured = drill.report.event(`Measuring ${label} durability`);
  await load.run(durationMs);
  const grown = growth(before, await readMetrics(target));
  const brokerSeconds = (target.metricsUrls.length * (drill.report.nowMs() - fromMs)) / 1000;
  measured();
  await load.verify();
  await drill.until('a flush', flushedSinceNow(target));

  const { partitions } = await drill.connect(target).topics.describe(load.topic);
  const storedBytes = sum(partitions.map(({ sizeBytes }) => sizeBytes ?? 0)) / (load.acked * load.shape.sizeBytes);
  const rateOf = (...operations: string[]): number =>
    sum(operations.map((each) => grown('weir_bucket_requests_total', `"${each}"`))) / brokerSeconds;
  const usage = {
    putRate: rateOf('put', 'create', 'list'),
    getRate: rateOf('get', 'read'),
    storedBytes,
    // Priced as if each mirror were in another zone, as it is wherever there are zones.
    mirroredBytes: (storedBytes * grown('weir_mirror_sent_bytes_total')) / grown('weir_bytes_in_total'),
  };
  return { usage, recordBytes: load.shape.sizeBytes };
}

async function openTarget(drill: Drill<CostOptions>): Promise<Target> {
  const { server, bucketLatency } = drill.options;
  const proxy = new BucketProxy();
  drill.defer(() => proxy.close());
  const target = await drill.target({ brokers: drill.quick ? 2 : 3, bucketPort: (port) => proxy.listen(port) });
  proxy.delayMs = bucketLatency;
  if (!server) drill.report.describe('Bucket', `Each request takes ${bucketLatency} ms longer than MinIO needs`);
  const { length } = (await statusOf(target)).brokers;
  if (target.metricsUrls.length !== length)
    throw new CannotRun(`it needs --metrics with one URL for each of the ${counted(length, 'broker')}`);
  await readMetrics(target).catch((error: unknown) => Promise.reject(new CannotRun(messageOf(error))));
  return target;
}

export async function run(drill: Drill<CostOptions>): Promise<void> {
  const { report, options } = drill;
  const target = await openTarget(drill);
  const { usage: wal, recordBytes } = await measure(drill, target, 'wal');
  const { usage: object } = await measure(drill, target, 'object');

  const presets = Object.fromEntries(Object.entries(PRICES).map(([name, { value }]) => [name, value])) as Prices;
  const prices = { ...presets, ...options.price };
  const { consumers, brokers } = options;
  const work: Workload = {
    bytesPerSecond: options.load * 1e6,
    retentionSeconds: options.retention / 1000,
    recordBytes,
    consumers,
    brokers,
  };
  const bills = [
    { id: 'wal', name: 'Weir, wal', bill: weirBill(work, wal, prices) },
    { id: 'object', name: 'Weir, object', bill: weirBill(work, object, prices) },
    { id: 'kafka', name: 'Kafka', bill: kafkaBill(work, wal, prices) },
    { id: 'sqs', name: 'SQS', bill: sqsBill(work, prices) },
  ];
  const totals = bills.map(({ bill }) => totalOf(bill));
  bills.forEach(({ id, name }, at) => report.figure(`${id}Bill`, name, totals[at]!, '$ a month'));
  report.table({
    title: `Dollars a month for ${options.load} MB/s, kept for ${formatDuration(options.retention)}, with ${counted(consumers, 'consumer group')}`,
    headings: ['Item', ...bills.map(({ name }) => name)],
    rows: [
      ...ITEMS.map((item) => [item, ...bills.map(({ bill }) => Math.round(bill[item] ?? 0))]),
      ['Total', ...totals.map(Math.round)],
    ],
    note: ASSUMPTIONS,
  });
  const row = (title: string, name: keyof Usage): (string | number)[] => [
    title,
    ...[wal, object].map((usage) => Number(usage[name].toFixed(2))),
  ];
  report.table({
    title: 'Measured',
    headings: ['Use', ...DURABILITIES],
    rows: [
      row('PUT and LIST requests a second, for each broker', 'putRate'),
      row('GET requests a second, for each broker', 'getRate'),
      row('Bytes stored for each byte of a value', 'storedBytes'),
      row('Bytes sent to a mirror for each', 'mirroredBytes'),
    ],
  });
  report.table({
    title: 'Prices',
    headings: ['Name', 'Dollars', 'Per', 'Source'],
    rows: Object.entries(PRICES).map(([name, { per }]) => [
      name,
      prices[name as keyof Prices],
      per,
      Object.hasOwn(options.price ?? {}, name) ? '--price' : 'example',
    ]),
  });

  const [walCopies, objectCopies] = [wal.mirroredBytes / wal.storedBytes, object.mirroredBytes / object.storedBytes];
  if (target.metricsUrls.length > 1) {
    report.check(
      'With wal durability, brokers send one copy between zones, where Kafka sends 2',
      walCopies >= FEWEST_WAL_COPIES && walCopies < 2,
      `${formatNumber(walCopies)} of each byte`,
    );
  } else {
    report.describe('Mirror', 'A lone broker has none, so the bill for wal lacks its bytes between zones');
  }
  report.check(
    'With object durability they send next to none',
    objectCopies < 0.25,
    `${formatNumber(objectCopies)} of each byte`,
  );
  const [weir, kafka] = [Math.min(totals[0]!, totals[1]!), totals[2]!];
  report.checkSpeed(
    'At this load and these prices, Weir costs less than Kafka',
    weir < kafka,
    `$${formatNumber(weir)} against $${formatNumber(kafka)} a month`,
  );
}
