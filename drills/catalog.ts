/** The drills that there are. This file loads with every command, so each drill is imported only when it runs. */
import type { Command } from 'commander';
import { parsedBy } from '#cli/arguments';
import type { CredentialOptions } from '#cli/remote/credentials';
import { refusal, sizeBetween } from '#cli/settings/values';
import { addCostOptions } from './cost/options.ts';
import type { Drill } from './drill.ts';
import { addLoadOptions, addPaceOptions } from './load/options.ts';

export const DEFAULT_TIMEOUT_MS = 120_000;

export interface DrillOptions extends CredentialOptions {
  quick?: boolean;
  /** The folder for the reports. */
  out: string;
  json?: boolean;
  /** In milliseconds. */
  timeout?: number;
  /** gRPC listeners of the user's own cluster. */
  server?: string[];
  /** The `/metrics` URLs of its brokers. */
  metrics?: string[];
}

export interface DrillEntry {
  /** One sentence: what a pass shows. */
  promise: string;
  /** `any`: it kills nothing, so it takes `--server`. */
  runsOn: 'local' | 'any';
  /** Its own flags. `weir drill all` runs it with their defaults. */
  addOptions?(command: Command): void;
  /** `run` reports through `drill.report`. An error that it throws is a miss, unless that is a `CannotRun`. */
  load(): Promise<{ run(drill: Drill): Promise<void> }>;
}

function addMetricsOption(command: Command): Command {
  const parseUrl = (text: string): string => {
    if (!/^https?:\/\//.test(text) || !URL.canParse(text)) throw refusal('expected URLs such as http://weir-0:9090');
    return new URL('/metrics', text).href;
  };
  const parse = parsedBy((text) => [...new Set(text.split(',').map((each) => parseUrl(each.trim())))]);
  return command.option('--metrics <url,...>', "with --server: every broker's HTTP listener", parse);
}

export const DRILLS: Readonly<Record<string, DrillEntry>> = {
  replay: {
    promise: 'A replay of cold history leaves live traffic alone.',
    runsOn: 'any',
    addOptions: (command) =>
      addMetricsOption(addLoadOptions(command, 'how long live traffic is measured alone (default: 20s)')).option(
        '--history <size>',
        'how much to write and replay (default: 1.5GiB)',
        parsedBy(sizeBetween('1MiB', '1TiB')),
      ),
    load: () => import('./replay/replay.ts'),
  },
  failover: {
    promise: 'Losing a broker with its disk loses no acknowledged record.',
    runsOn: 'local',
    addOptions: (command) => addLoadOptions(command, 'the calm between faults (default: 5s)'),
    load: () => import('./failover.ts'),
  },
  scale: {
    promise: 'Brokers join and leave under load, with no loss and no long pause.',
    runsOn: 'local',
    addOptions: (command) => addLoadOptions(command, 'the calm between changes (default: 5s)'),
    load: () => import('./scale.ts'),
  },
  outage: {
    promise: 'Writes and reads go on while the bucket is slow, failing or gone.',
    runsOn: 'local',
    addOptions: (command) => addLoadOptions(command, 'how long each fault lasts (default: 15s)'),
    load: () => import('./outage.ts'),
  },
  disaster: {
    promise: 'With every disk and etcd gone, the bucket brings back all that was flushed.',
    runsOn: 'local',
    addOptions: (command) => addLoadOptions(command, 'how long the load runs first (default: 15s)'),
    load: () => import('./disaster.ts'),
  },
  workers: {
    promise: 'A queue loses no job and no order to killed workers, a poison record or a hot key.',
    runsOn: 'any',
    addOptions: (command) => addPaceOptions(command, 'how long each phase lasts (default: 10s)'),
    load: () => import('./workers/workers.ts'),
  },
  watch: {
    promise: 'Whatever you do to the cluster meanwhile, no record is lost, doubled or reordered.',
    runsOn: 'any',
    addOptions: (command) => addLoadOptions(command, 'how long to watch (default: 10m)'),
    load: () => import('./watch.ts'),
  },
  cost: {
    promise: "Measured requests and bytes give a monthly bill below a three-replica Kafka's.",
    runsOn: 'any',
    addOptions: (command) => addCostOptions(addMetricsOption(command)),
    load: () => import('./cost/cost.ts'),
  },
  governance: {
    promise: 'Nobody writes, reads, replays or keeps more than they may, and a revocation ends running streams.',
    runsOn: 'local',
    load: () => import('./governance/governance.ts'),
  },
  compatibility: {
    promise: 'A stock Kafka client works unchanged, on the same log as gRPC clients.',
    runsOn: 'any',
    load: () => import('./compatibility.ts'),
  },
  migration: {
    promise: 'Live topics move in from Apache Kafka and back out, with no record lost or processed twice.',
    runsOn: 'local',
    load: () => import('./migration/migration.ts'),
  },
};
