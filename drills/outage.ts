/** The bucket is slow, then fails two requests in three, and then is gone. */
import { counted } from '#cli/remote/output';
import { MiB } from '#runtime/sizes';
import { BucketProxy } from './bucket-proxy.ts';
import type { Drill } from './drill.ts';
import { Load } from './load/load.ts';
import type { LoadOptions } from './load/options.ts';
import { flushedSinceNow, readMetrics, sum } from './metrics.ts';
import { formatNumber } from './result.ts';

const LONGEST_P99_MS = 250;

export async function run(drill: Drill<LoadOptions>): Promise<void> {
  const { report, quick } = drill;
  const phaseMs = drill.options.duration ?? (quick ? 700 : 15_000);
  const proxy = new BucketProxy();
  drill.defer(() => proxy.close());
  const cluster = await drill.startCluster({
    brokers: quick ? 2 : 3,
    flags: quick ? ['--flush-interval=200ms'] : [],
    bucketPort: (port) => proxy.listen(port),
  });
  await drill.whole(cluster);
  const weir = drill.connect(cluster);
  const strict = await drill.createTopic(weir, 'object', { configs: { 'weir.durability': 'object' } });
  await weir.publish(strict, { value: 'before' });
  const load = await Load.start(drill, cluster, { plannedMs: 5 * phaseMs });
  const addUnflushed = report.series('Waiting for the bucket', 'all WALs', 'MiB');
  const stopLooking = drill.every(250, async () =>
    addUnflushed(sum((await readMetrics(cluster))('weir_wal_used_bytes')) / MiB),
  );
  const calm = await load.run(phaseMs / 2);

  /** Producers and the reader must make progress before it ends. */
  async function rideOut(end: () => void): Promise<void> {
    const { harmed } = proxy;
    await load.run(phaseMs);
    await drill.until('a request to meet the fault', () => proxy.harmed > harmed);
    end();
  }
  proxy.delayMs = quick ? 300 : 2000;
  await rideOut(report.fault(`Each request to the bucket takes ${proxy.delayMs} ms longer`));
  [proxy.delayMs, proxy.isErroring] = [0, true];
  await rideOut(report.fault('A third of the requests are refused, and a third lose their answers'));
  proxy.isErroring = false;

  const returned = report.fault('MinIO is killed');
  await cluster.minio.kill();
  const ackedBefore = load.acked;
  let isStrictAcked = false;
  const strictAck = weir.publish(strict, { value: 'during' }).then(() => (isStrictAcked = true));
  strictAck.catch(() => undefined);
  await load.run(phaseMs);
  const stormy = { fromMs: calm.toMs, toMs: report.nowMs() };
  report.check(
    'Writes go on without a bucket',
    load.acked > ackedBefore,
    `${counted(load.acked - ackedBefore, 'record')} acknowledged while it was gone`,
  );
  report.check(
    'A write with object durability waits for the bucket',
    !isStrictAcked,
    isStrictAcked ? 'it was acknowledged without one' : 'no ack until it was back',
  );
  await cluster.minio.start();
  returned();

  const backMs = report.nowMs();
  await drill.until('the brokers to catch up', flushedSinceNow(cluster));
  const catchUpSeconds = (report.nowMs() - backMs) / 1000;
  await strictAck;
  await load.run(phaseMs / 2);
  await load.finish();
  stopLooking();

  report.step('Replacing every broker with an empty one, so that only the bucket has the records');
  const complaints = await Promise.all(cluster.all.map((broker) => broker.stop()));
  report.checkNone(
    'The brokers flush all that waited',
    complaints.filter((each) => each !== undefined),
    'each stopped cleanly, and its disk was wiped',
  );
  await Promise.all(cluster.all.map(({ nodeId }) => cluster.destroy(nodeId).then(() => cluster.add(nodeId))));
  await load.verify();

  const p99 = load.ackLatency(0.99, stormy);
  report.checkSpeed(
    `Ack p99 stays under ${LONGEST_P99_MS} ms`,
    p99 <= LONGEST_P99_MS,
    `${formatNumber(p99)} ms during the three faults`,
  );
  report.figure('ackP99Before', 'Ack p99 before', load.ackLatency(0.99, calm), 'ms');
  report.figure('ackP99During', 'Ack p99 during the faults', p99, 'ms');
  report.figure('catchUp', "From the bucket's return to all flushed", catchUpSeconds, 's');
}
