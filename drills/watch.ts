/** The checked load and nothing else. The user does the harm, and what the cluster says of it is marked. */
import { setTimeout as delay } from 'node:timers/promises';
import { formatDuration } from '#cli/remote/values';
import { BrokerState } from '#proto/generated/weir/v1/cluster_pb';
import type { Drill } from './drill.ts';
import { Load } from './load/load.ts';
import type { LoadOptions } from './load/options.ts';
import { LocalCluster } from './local-cluster.ts';
import { type Status, statusOf } from './target.ts';

const LOOK_MS = 500;
const RESTART_DELAY_MS = 10_000;

/** `known` are the brokers that have been seen so far. */
function troublesOf(status: Status, known: Set<number>): string[] {
  for (const { nodeId } of status.brokers) known.add(nodeId);
  const serves = (nodeId: number): boolean =>
    status.brokers.some((broker) => broker.nodeId === nodeId && broker.state === BrokerState.SERVING);
  return [
    ...[...known].filter((nodeId) => !serves(nodeId)).map((nodeId) => `Broker ${nodeId} does not serve`),
    ...(status.etcdProblem === undefined ? [] : ['etcd does not answer']),
    ...(status.bucketProblem === undefined ? [] : ['The bucket does not answer']),
    ...(status.unavailableCount === 0 ? [] : ['Some partitions are unavailable']),
  ];
}

export async function run(drill: Drill<LoadOptions>): Promise<void> {
  const { report, quick } = drill;
  const durationMs = drill.options.duration ?? (quick ? 1000 : 600_000);
  const target = await drill.target({ brokers: quick ? 2 : 3 });
  const load = await Load.start(drill, target, { rate: quick ? 100 : 200, plannedMs: durationMs });

  const known = new Set<number>();
  /** The troubles that last, each with the end of its mark. */
  const open = new Map<string, () => void>();
  const stopLooking = drill.every(LOOK_MS, async () => {
    const troubles = await statusOf(target).then(
      (status) => troublesOf(status, known),
      () => [...open.keys(), 'No broker answers'],
    );
    for (const trouble of troubles) if (!open.has(trouble)) open.set(trouble, report.fault(trouble));
    for (const [trouble, end] of open) {
      if (!troubles.includes(trouble)) open.delete(trouble);
      end();
    }
  });
  const over = new AbortController();
  drill.defer(() => over.abort());
  for (const { nodeId, server } of target instanceof LocalCluster ? target.all : []) {
    report.step(
      `To kill broker ${nodeId}, which starts again after ${RESTART_DELAY_MS / 1000} s: kill -9 ${server.pid}`,
    );
    drill.every(LOOK_MS, async () => {
      await server.exited();
      await delay(RESTART_DELAY_MS, undefined, { signal: over.signal });
      await server.start();
      report.step(`Broker ${nodeId} is back, with pid ${server.pid}`);
    });
  }

  const fromMs = report.nowMs();
  report.step(`Watching topic ${load.topic} for ${formatDuration(durationMs)}. Ctrl-C goes on to the verdict.`);
  await drill.sleepOrInterrupt(durationMs);
  await load.finish();
  stopLooking();
  await load.verify();
  const span = { fromMs, toMs: Infinity };
  report.figure('ackP50', 'Median ack', load.ackLatency(0.5, span), 'ms');
  report.figure('ackP99', 'Ack p99', load.ackLatency(0.99, span), 'ms');
  report.figure('longestPause', 'Longest wait for an ack', load.ackLatency(1, span) / 1000, 's');
}
