/** Kills brokers with their disks, the controller first, and freezes one until it is fenced. */
import { counted } from '#cli/remote/output';
import type { Drill } from './drill.ts';
import { Load } from './load/load.ts';
import type { LoadOptions } from './load/options.ts';
import { formatNumber } from './result.ts';
import { isWhole, statusOf } from './target.ts';

/** A lease of 3 s, the takeover, and a client's next try. */
const LONGEST_PAUSE_SECONDS = 8;

export async function run(drill: Drill<LoadOptions>): Promise<void> {
  const { report, quick } = drill;
  const calmMs = drill.options.duration ?? (quick ? 300 : 5000);
  const cluster = await drill.whole(await drill.startCluster({ tuning: quick ? { balanceIntervalMs: 500 } : {} }));
  const load = await Load.start(drill, cluster, { plannedMs: 5 * calmMs + 60_000 });
  const calm = await load.run(calmMs);

  const { brokers } = await statusOf(cluster);
  const inTurn = brokers.sort((a, b) => Number(b.controller) - Number(a.controller)).map(({ nodeId }) => nodeId);
  const pausesMs: number[] = [];
  for (const nodeId of quick ? inTurn.slice(0, 1) : inTurn) {
    const role = (await statusOf(cluster)).brokers.some((each) => each.controller && each.nodeId === nodeId)
      ? ', the controller,'
      : '';
    const fromMs = report.nowMs();
    const recovered = report.fault(`Broker ${nodeId}${role} is killed and its disk wiped`);
    await cluster.destroy(nodeId);
    await drill.whole(cluster);
    await load.progress();
    recovered();
    pausesMs.push(load.ackLatency(1, { fromMs: fromMs - 100, toMs: Infinity }));
    report.event(`An empty broker ${nodeId} starts`);
    await cluster.add(nodeId);
    await drill.whole(cluster);
    await load.run(calmMs);
  }

  if (!quick) {
    const frozen = cluster.broker(inTurn[0]!);
    const others = { servers: cluster.servers.filter((server) => !server.endsWith(`:${frozen.ports.grpc}`)) };
    const thawed = report.fault(`Broker ${frozen.nodeId} freezes until it is fenced, and then wakes`);
    await frozen.server.pause();
    await drill.until('the others to take over', async () => isWhole(await statusOf(others), others.servers.length));
    await frozen.server.resume();
    thawed();
    await drill.whole(cluster);
    await load.run(calmMs);
  }

  await load.verify();
  const pauseSeconds = Math.max(...pausesMs) / 1000;
  report.figure('kills', 'Brokers lost with their disks', pausesMs.length);
  report.figure('longestPause', 'Longest wait for an ack after a kill', pauseSeconds, 's');
  report.figure('ackP99', 'Ack p99 before the faults', load.ackLatency(0.99, calm), 'ms');
  report.checkSpeed(
    `Writes go on within ${LONGEST_PAUSE_SECONDS} s of a kill`,
    pauseSeconds <= LONGEST_PAUSE_SECONDS,
    `${pausesMs.map((pauseMs) => `${formatNumber(pauseMs / 1000)} s`).join(', ')} in ${counted(pausesMs.length, 'kill')}`,
  );
}
