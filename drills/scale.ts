/** Adds brokers under load, and then retires as many of the first ones, disks and all. */
import { counted } from '#cli/remote/output';
import type { Drill } from './drill.ts';
import { Load } from './load/load.ts';
import type { LoadOptions } from './load/options.ts';
import { formatNumber } from './result.ts';
import { statusOf } from './target.ts';

const LONGEST_PAUSE_SECONDS = 3;

export async function run(drill: Drill<LoadOptions>): Promise<void> {
  const { report, quick } = drill;
  const [brokers, steps] = quick ? [2, 1] : [3, 2];
  const calmMs = drill.options.duration ?? (quick ? 300 : 5000);
  const cluster = await drill.whole(
    await drill.startCluster({ brokers, tuning: quick ? { balanceIntervalMs: 500 } : {} }),
  );
  const load = await Load.start(drill, cluster, { plannedMs: (2 * steps + 1) * calmMs + 60_000 });
  const shares = new Map<number, (value: number) => void>();
  const stopLooking = drill.every(500, async () => {
    const { brokers } = await statusOf({ servers: cluster.servers.toReversed() });
    for (const { nodeId } of cluster.all) {
      if (!shares.has(nodeId)) shares.set(nodeId, report.series('Ownership', `broker ${nodeId}`, 'partitions'));
      shares.get(nodeId)!(brokers.find((broker) => broker.nodeId === nodeId)?.partitionCount ?? 0);
    }
  });
  const calm = await load.run(calmMs);

  const seconds = { join: [] as number[], leave: [] as number[] };
  for (let nodeId = brokers + 1; nodeId <= brokers + steps; nodeId++) {
    const fromMs = report.nowMs();
    const joined = report.event(`Broker ${nodeId} starts, and is given its share`);
    await cluster.add(nodeId);
    await drill.whole(cluster);
    // With fewer partitions than brokers, it may rightly get none.
    const isOwed = load.shape.partitions >= nodeId;
    await drill.until(`broker ${nodeId} to own a partition`, async () =>
      (await statusOf(cluster)).brokers.some((each) => each.nodeId === nodeId && (!isOwed || each.partitionCount > 0)),
    );
    joined();
    seconds.join.push((report.nowMs() - fromMs) / 1000);
    await load.run(calmMs);
  }
  const complaints: string[] = [];
  for (let nodeId = 1; nodeId <= steps; nodeId++) {
    const fromMs = report.nowMs();
    const left = report.fault(`Broker ${nodeId} gets SIGTERM; once it has ended, its disk is wiped`);
    const complaint = await cluster.broker(nodeId).stop();
    if (complaint) complaints.push(complaint);
    left();
    seconds.leave.push((report.nowMs() - fromMs) / 1000);
    await cluster.destroy(nodeId);
    await drill.whole(cluster);
    await load.run(calmMs);
  }
  stopLooking();

  await load.verify();
  const pauseSeconds = load.ackLatency(1, { fromMs: calm.toMs, toMs: Infinity }) / 1000;
  report.checkNone(
    'A broker that is stopped hands over all that it has',
    complaints,
    `${counted(steps, 'broker')} left cleanly`,
  );
  report.checkSpeed(
    `No write waits over ${LONGEST_PAUSE_SECONDS} s`,
    pauseSeconds <= LONGEST_PAUSE_SECONDS,
    `${formatNumber(pauseSeconds)} s at most`,
  );
  report.figure('join', 'From launch to owning partitions', Math.max(...seconds.join), 's');
  report.figure('leave', 'From SIGTERM to exit', Math.max(...seconds.leave), 's');
  report.figure('longestPause', 'Longest wait for an ack', pauseSeconds, 's');
}
