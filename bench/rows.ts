/** The rows of the table. To add one, write a scenario whose sides give samples, and name its figure here. */
import { BUCKET_DELAY_MS, farAcks, farReplay } from './cloud.ts';
import * as times from './cluster-times.ts';
import { replayDrill } from './drills.ts';
import type { Scenario } from './measure.ts';
import { entries, segments } from './metadata.ts';
import { delayed } from './queues/delayed.ts';
import { jobs } from './queues/scenario.ts';
import { ranges } from './ranges.ts';
import * as scenarios from './scenarios.ts';
import { shareJobs } from './share.ts';
import * as size from './size.ts';
import { soak, SOAK_GAUGES } from './soak.ts';

export interface Row {
  name: string;
  /** `--row` also takes this, for all the rows that have it. */
  part: 'one-broker' | 'cluster' | 'queues' | 'share-groups' | 'cluster-times' | 'drills' | 'cloud' | 'size' | 'soak';
  scenario: Scenario;
  /** The sides to compare: Weir's, then the peer's. */
  sides: [string, string];
  /** The field of their samples. A prefix that ends in a dot also selects the CPU figures. */
  figure: string;
  unit: string;
  better: 'higher' | 'lower';
  /** Bounds on Weir ÷ peer. */
  floor: number;
  goal: number;
  /** Stands in for the peer, where there is none. */
  bound?: number;
}

const RATE = { figure: 'megabytesPerSecond', unit: 'MB/s', better: 'higher' } as const;
const RECORDS = { figure: 'recordsPerSecond', unit: 'records/s', better: 'higher' } as const;
const JOBS = { figure: 'jobsPerSecond', unit: 'jobs/s', better: 'higher' } as const;
const REPLAY = { ...RATE, figure: 'replay.megabytesPerSecond' } as const;
const ACK = { figure: 'ackP99Ms', unit: 'ms', better: 'lower' } as const;
const END_TO_END = { ...ACK, figure: 'endToEndP99Ms' } as const;
const MEMORY = { figure: 'peakMegabytes', unit: 'MB', better: 'lower' } as const;
const SECONDS = { figure: 'seconds', unit: 's', better: 'lower' } as const;
const SKEW = { figure: 'percentFromMean', unit: '% from mean', better: 'lower' } as const;
const GROWTH = { figure: 'ratio', unit: '× p99 before', better: 'lower' } as const;
const REQUESTS = { figure: 'bucketRequests', unit: 'requests', better: 'lower' } as const;

type Line = [
  name: string,
  Scenario,
  peer: string,
  Pick<Row, 'figure' | 'unit' | 'better'>,
  floor: number,
  goal: number,
];

/** Weir's side is the scenario's first. */
function rowsOf(part: Row['part'], lines: Line[]): Row[] {
  return lines.map(([name, scenario, peer, figure, floor, goal]) => {
    return { name, part, scenario, sides: [Object.keys(scenario.sides)[0], peer], ...figure, floor, goal };
  });
}

function bounded(name: string, scenario: Scenario, side: string, figure: Line[3], bound: number): Row {
  return { name, part: 'cluster-times', scenario, sides: [side, 'the bound'], ...figure, floor: 1, goal: 1, bound };
}

/** A figure at ten times the usual size, over that at the usual size. */
function tenfold(name: string, scenario: Scenario, figure: string, unit: string): Row {
  const [large, usual] = Object.keys(scenario.sides);
  return { name, part: 'size', scenario, sides: [large, usual], figure, unit, better: 'lower', floor: 10, goal: 10 };
}

/** A figure at ten times the usual size, against a bound. */
function atSize(name: string, scenario: Scenario, figure: string, unit: string, bound: number): Row {
  const [large] = Object.keys(scenario.sides);
  return { ...bounded(name, scenario, large, { figure, unit, better: 'lower' }, bound), part: 'size' };
}

export const ROWS: Row[] = [
  ...rowsOf('one-broker', [
    ['bulk-produce', scenarios.bulk, 'Kafka', RATE, 0.8, 1.5],
    ['small-produce', scenarios.small, 'Kafka', RECORDS, 0.5, 1],
    ['small-produce-fsync', scenarios.small, 'Kafka+fsync', RECORDS, 1.5, 3],
    ['ack-p99', scenarios.steady, 'Kafka+fsync', ACK, 1, 0.5],
    ['end-to-end-p99', scenarios.steady, 'Kafka+fsync', END_TO_END, 1, 0.5],
    ['tail-consume', scenarios.tail, 'Kafka', RATE, 0.6, 1],
    ['minio-produce', scenarios.minio, 'raw MinIO', RATE, 0.4, 0.65],
    ['cold-replay', scenarios.minio, 'raw MinIO', REPLAY, 0.4, 0.7],
    ['peak-memory', scenarios.bulk, 'Kafka', MEMORY, 0.6, 0.33],
    ['launch', scenarios.launch, 'Kafka', SECONDS, 0.3, 0.1],
    ['bucket-requests', scenarios.partitions, 'Weir, 10 partitions', REQUESTS, 1.2, 1.1],
  ]),
  ...rowsOf('cluster', [
    ['cluster-bulk-produce', scenarios.clusterBulk, 'Kafka ×3', RATE, 1, 2],
    ['cluster-ack-p99', scenarios.clusterSteady, 'Kafka ×3', ACK, 2, 1],
  ]),
  ...rowsOf('queues', [
    ['queue-rabbitmq', jobs, 'RabbitMQ', JOBS, 1, 3],
    ['queue-nats', jobs, 'NATS', JOBS, 0.7, 1.5],
  ]),
  ...rowsOf('share-groups', [['share-group', shareJobs, 'Kafka', JOBS, 0.8, 1.5]]),
  { ...bounded('replay-drill', replayDrill, 'Weir', GROWTH, 1), part: 'drills', floor: 2, goal: 1.2 },
  bounded('takeover', times.takeover, 'Weir', SECONDS, 6),
  bounded('takeover-controller', times.takeover, 'Weir, the controller', SECONDS, 6),
  bounded('move-10mb', times.move, 'Weir, 10 MB', SECONDS, 1),
  bounded('move-5gb', times.move, 'Weir, 5 GB', SECONDS, 1),
  bounded('join', times.join, 'Weir', SECONDS, 3),
  bounded('balance-last-move', times.balance, 'Weir', SECONDS, 120),
  bounded('balance-skew', times.balance, 'Weir', SKEW, 25),
  ...[
    bounded('cloud-ack-p50', farAcks, 'Weir', { ...ACK, figure: 'ackP50Ms' }, 10),
    bounded('cloud-ack-p99', farAcks, 'Weir', ACK, BUCKET_DELAY_MS),
    bounded('cloud-replay', farReplay, 'Weir, 1 partition', RATE, 100),
    bounded('cloud-replay-wide', farReplay, 'Weir, 16 partitions', RATE, 100),
  ].map((row): Row => ({ ...row, part: 'cloud' })),
  ...[size.partitions, size.connections, size.groups, size.subscriptions, delayed].flatMap((scenario) => [
    tenfold(`${scenario.name}-cpu`, scenario, 'cpuSeconds', 'CPU s'),
    tenfold(`${scenario.name}-memory`, scenario, 'peakMegabytes', 'MB'),
    tenfold(`${scenario.name}-restart`, scenario, 'restartSeconds', 's'),
  ]),
  atSize('idle-cpu', size.partitions, 'idlePercent', '% of a core', 2),
  atSize('idle-requests', size.partitions, 'idleRequests', 'requests', 5),
  tenfold('ranges-memory', ranges, 'peakMegabytes', 'MB'),
  tenfold('ranges-start', ranges, 'startSeconds', 's'),
  tenfold('ranges-takeover', ranges, 'takeoverSeconds', 's'),
  atSize('ranges-move', ranges, 'moveSeconds', 's', 1),
  atSize('ranges-join', ranges, 'joinSeconds', 's', 3),
  tenfold('segments-start', segments, 'startSeconds', 's'),
  tenfold('segments-memory', segments, 'peakMegabytes', 'MB'),
  atSize('segments-ack-wait', segments, 'longestWaitSeconds', 's', 1),
  atSize('entry-apply', entries, 'applyMs1000', 'ms', 1),
  ...SOAK_GAUGES.map((gauge): Row => {
    const figure = { figure: `${gauge}.growth`, unit: '× the third before', better: 'lower' } as const;
    return { ...bounded(`soak-${gauge}`, soak, 'Weir', figure, 1.2), part: 'soak' };
  }),
];
