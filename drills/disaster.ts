/** Every broker, disk and etcd goes at once. The runbook's three steps bring the cluster back from the bucket. */
import { rm } from 'node:fs/promises';
import { counted } from '#cli/remote/output';
import type { Drill } from './drill.ts';
import { Load } from './load/load.ts';
import type { LoadOptions } from './load/options.ts';
import { percentile } from './load/timetable.ts';
import { flushedSinceNow } from './metrics.ts';
import { formatNumber } from './result.ts';
import { isWhole, statusOf } from './target.ts';

export async function run(drill: Drill<LoadOptions>): Promise<void> {
  const { report, quick } = drill;
  const [brokers, calmMs] = [quick ? 2 : 3, drill.options.duration ?? (quick ? 500 : 15_000)];
  const cluster = await drill.whole(await drill.startCluster({ brokers }));
  const loadOf = (label: string): Promise<Load> =>
    Load.start(drill, cluster, { label, configs: { 'weir.durability': label }, plannedMs: 2 * calmMs });
  const [object, wal] = [await loadOf('object'), await loadOf('wal')];
  const subscription = await drill
    .connect(cluster)
    .queues.create(drill.nameFor('queue'), { topic: wal.topic, maxAttempts: 7 });
  const flushed = await wal.run(calmMs);
  await drill.until('a flush', flushedSinceNow(cluster));
  await object.progress();

  const lostAtMs = report.nowMs();
  const recovered = report.fault('Every broker and etcd is killed, and every disk wiped');
  await Promise.all([cluster.etcd.kill(), ...cluster.all.map(({ nodeId }) => cluster.destroy(nodeId))]);
  await Promise.all(cluster.etcd.members.map(({ dataDir }) => rm(dataDir, { recursive: true })));
  for (const load of [object, wal]) load.abandon();
  // New machines have new addresses, at which no old client can finish its writes.
  cluster.brokers.clear();

  report.step('Starting an empty etcd, and running weir metadata restore');
  await cluster.etcd.start();
  await cluster.weir('metadata', 'restore');
  report.step(`Starting ${counted(brokers, 'empty broker')}`);
  await Promise.all(Array.from({ length: brokers }, (_, index) => cluster.add(index + 1)));
  report.step('Running weir cluster recover --accept-loss');
  await drill.until('the partitions to open', async () => {
    await cluster.weir('cluster', 'recover', '--accept-loss');
    return isWhole(await statusOf(cluster), brokers);
  });
  recovered();
  report.figure('recovery', 'From the disaster to a whole cluster', (report.nowMs() - lostAtMs) / 1000, 's');

  await object.verify();
  const { lostDueMs } = await wal.verify({ loss: 'tail' });
  const oldestMs = lostDueMs.length === 0 ? lostAtMs : percentile(lostDueMs, Number.MIN_VALUE);
  const lost = `${counted(lostDueMs.length, 'record')} lost, from the last ${formatNumber(lostAtMs - oldestMs)} ms`;
  report.check('Nothing that was flushed is lost (wal)', oldestMs >= flushed.toMs, lost);
  report.figure('walLost', 'Unflushed records lost (wal)', lostDueMs.length);
  report.describe(
    'Loss',
    'The object topic makes brokers flush all the time. Without one, wal topics lose up to --flush-interval.',
  );

  const weir = drill.connect(cluster);
  const { maxAttempts } = (await weir.queues.describe(subscription.name)).settings;
  const { configs } = await weir.topics.describe(object.topic);
  const durability = configs.find(({ name }) => name === 'weir.durability')?.value;
  const kept = `weir.durability is ${durability}, and the subscription allows ${maxAttempts} attempts`;
  report.check('Configs and subscriptions are back', durability === 'object' && maxAttempts === 7, kept);
  const ends = await weir.topics.offsets(wal.topic);
  const next = await Promise.all(ends.map(({ partition }) => weir.publish(wal.topic, { partition, value: 'after' })));
  const goesOn = next.every(({ offset }, at) => offset === ends[at]!.offset);
  report.check(
    'New writes follow the recovered records',
    goesOn,
    `at offsets ${next
      .map(({ offset }) => offset)
      .slice(0, 6)
      .join(', ')}`,
  );
}
