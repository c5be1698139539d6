/** `weir cluster status` */
import {
  type Broker,
  BrokerState,
  ClusterService,
  type GetClusterStatusResponse,
  type Unavailable,
} from '#proto/generated/weir/v1/cluster_pb';
import { withBroker } from '../remote/call.ts';
import type { RemoteOptions } from '../remote/options.ts';
import { counted, printResult, table } from '../remote/output.ts';

/** What `--json` prints. */
export interface Status extends Pick<
  GetClusterStatusResponse,
  'clusterId' | 'clustered' | 'nodeId' | 'unavailableCount'
> {
  etcdProblem: string | null;
  bucketProblem: string | null;
  brokers: (Pick<Broker, 'nodeId' | 'controller' | 'formats'> & {
    zone: string | null;
    state: string;
    mirrorNodeId: number | null;
    partitions: number;
    slots: number;
    kafka: string;
    grpc: string | null;
  })[];
  unavailable: (Pick<Unavailable, 'partition' | 'cause' | 'next'> & { topic: string | null })[];
}

function brokerOf(broker: Broker): Status['brokers'][number] {
  return {
    nodeId: broker.nodeId,
    zone: broker.zone ?? null,
    state: (BrokerState[broker.state] ?? 'unknown').toLowerCase(),
    controller: broker.controller,
    mirrorNodeId: broker.mirrorNodeId ?? null,
    partitions: broker.partitionCount,
    slots: broker.slotCount,
    kafka: broker.kafkaAddress,
    grpc: broker.grpcAddress || null,
    formats: broker.formats,
  };
}

function unavailableOf({ topic, partition, cause, next }: Unavailable): Status['unavailable'][number] {
  return { topic: topic ?? null, partition, cause, next };
}

function statusOf(answer: GetClusterStatusResponse): Status {
  return {
    clusterId: answer.clusterId,
    clustered: answer.clustered,
    nodeId: answer.nodeId,
    etcdProblem: answer.etcdProblem ?? null,
    bucketProblem: answer.bucketProblem ?? null,
    brokers: answer.brokers.map(brokerOf),
    unavailable: answer.unavailable.map(unavailableOf),
    unavailableCount: answer.unavailableCount,
  };
}

function groupBy<T, Key>(items: readonly T[], keyOf: (item: T) => Key): Map<Key, T[]> {
  const groups = new Map<Key, T[]>();
  for (const item of items) {
    const group = groups.get(keyOf(item));
    if (group) group.push(item);
    else groups.set(keyOf(item), [item]);
  }
  return groups;
}

/** Such as `0-3, 7`. */
function asRanges(numbers: number[]): string {
  const runs: [first: number, last: number][] = [];
  for (const number of numbers.sort((a, b) => a - b)) {
    const run = runs.at(-1);
    if (run?.[1] === number - 1) run[1] = number;
    else runs.push([number, number]);
  }
  return runs.map(([first, last]) => (first === last ? `${first}` : `${first}-${last}`)).join(', ');
}

function unavailableLines({ unavailable, unavailableCount }: Status): string[] {
  if (unavailableCount === 0) return ['All partitions are available.'];
  const paragraphs = [...groupBy(unavailable, ({ cause, next }) => `${cause}\n${next}`).values()].flatMap((alike) => [
    '',
    ...[...groupBy(alike, ({ topic }) => topic)].map(([topic, places]) => {
      const what = topic === null ? 'coordinator slot' : `topic ${topic}, partition`;
      return `  ${what}${places.length > 1 ? 's' : ''} ${asRanges(places.map(({ partition }) => partition))}`;
    }),
    `    Cause: ${alike[0]!.cause}`,
    `    Next:  ${alike[0]!.next}`,
  ]);
  const unlisted = unavailableCount - unavailable.length;
  const rest = unlisted > 0 ? ['', `  and ${counted(unlisted, 'other')}`] : [];
  return [`Unavailable: ${unavailableCount.toLocaleString('en-US')}`, ...paragraphs, ...rest];
}

export function statusLines(status: Status): string[] {
  const rows = status.brokers.map((broker) => [
    broker.nodeId,
    broker.zone,
    broker.state + (broker.controller && status.clustered ? ', controller' : ''),
    broker.partitions,
    broker.slots,
    broker.mirrorNodeId,
    broker.kafka,
    broker.grpc,
  ]);
  return [
    `Cluster ${status.clusterId}, as broker ${status.nodeId} sees it`,
    `etcd    ${status.clustered ? (status.etcdProblem ?? 'ok') : 'none: this is a lone broker'}`,
    `Bucket  ${status.bucketProblem ?? 'ok'}`,
    '',
    ...table(['BROKER', 'ZONE', 'STATE', 'PARTITIONS', 'SLOTS', 'MIRROR', 'KAFKA', 'GRPC'], rows),
    '',
    ...unavailableLines(status),
  ];
}

export function showStatus(options: RemoteOptions): Promise<void> {
  return withBroker(options, async ({ call }) => {
    printResult(options, statusOf(await call(ClusterService.method.getClusterStatus, {})), statusLines);
  });
}
