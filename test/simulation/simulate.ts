/** One random run: a broker or a cluster under load and faults, then healed and audited. Everything follows from the seed. */
import { KiB } from '#runtime/sizes';
import { ACTIVITIES } from './activities/table.ts';
import { audit, mustProgress } from './audit.ts';
import { CLUSTER_DISASTERS, CLUSTER_FAULTS, CLUSTER_WEATHER, moveAPartition } from './cluster-faults.ts';
import { calm, COMMON_FAULTS, holding, LONE_FAULTS, type Stage, stopCleanly } from './faults.ts';
import { asksToAcceptLoss, Fleet, type FleetSettings, type Node, TINY_SETTINGS } from './fleet.ts';
import { Workload } from './workload.ts';
import type { SeededRandom } from './world/random.ts';
import { World, type WorldOptions } from './world/world.ts';

type SetUp = 'lone' | 'cluster';

export interface SimulationOptions extends WorldOptions {
  /** By default odd seeds run one broker, and even seeds a cluster. */
  setUp?: SetUp;
  /** The names of the faults to draw from. By default the seed chooses. */
  faults?: readonly string[];
  /** One of `ACTIVITIES`, or `none`. By default the seed chooses. */
  activity?: string;
  /** Changes the surroundings before the run starts, to show that the checker notices. */
  sabotage?: (fleet: Fleet) => void;
}

export interface Outcome {
  /** The same for every run of a seed. */
  fingerprint: number;
  simulatedMs: number;
  /** How often each thing of note happened. */
  counts: Record<string, number>;
}

export const ALL_FAULTS = {
  ...COMMON_FAULTS,
  ...LONE_FAULTS,
  ...CLUSTER_WEATHER,
  ...CLUSTER_FAULTS,
  ...CLUSTER_DISASTERS,
};
/** For each set-up: the faults that must cost nothing, those that may end in an accepted loss, and how many are drawn. */
const FAULTS = {
  lone: { survivable: COMMON_FAULTS, costly: LONE_FAULTS, share: 0.4, always: ['power cut'] },
  cluster: {
    survivable: { ...COMMON_FAULTS, ...CLUSTER_WEATHER, ...CLUSTER_FAULTS },
    costly: CLUSTER_DISASTERS,
    share: 0.25,
    always: ['lost broker'],
  },
};
/** These may be in force while another fault strikes. */
const BACKGROUND_FAULTS = [
  ...['bucket outage', 'flaky bucket', 'one-way partition', 'full disk'],
  ...Object.keys(CLUSTER_WEATHER),
];

function chooseSettings(random: SeededRandom, setUp: SetUp): FleetSettings {
  return {
    walBytes: random.pick([16, 64, 256]) * KiB,
    flushIntervalMs: random.pick(setUp === 'lone' ? [100, 500, 2000] : [300, 1000, 4000]),
    durability: random.pick(['wal', 'wal', 'object']),
    tuning: {
      ...TINY_SETTINGS.tuning,
      tailCacheBytes: random.pick([8, 8, 64]) * KiB,
      walFileBytes: random.pick([4, 16]) * KiB,
      segmentBytes: random.pick([4, 16, 64]) * KiB,
      journalCheckpointBytes: random.pick([128, 2048]),
      upkeepIntervalMs: random.pick(setUp === 'lone' ? [30, 200, 1000] : [150, 500, 1000]),
      garbageGraceMs: random.pick([500, 3000]),
      snapshotEveryEntries: random.pick([8, 32]),
      leaseMs: 2000,
      balanceIntervalMs: random.pick([500, 5000, 5000]),
    },
  };
}

/** Restarts members that have ended, as a service manager would, and accepts a loss when a refusal asks for that. */
async function operate({ fleet: { world }, members, held }: Stage): Promise<never> {
  const restart = async (node: Node): Promise<void> => {
    if (asksToAcceptLoss(await node.start())) node.acceptLoss();
  };
  for (;;) {
    for (const node of members) if (!node.alive && !held.has(node)) void restart(node);
    await world.sleep(world.random.latency([50, 1000]));
  }
}

async function dealFaults(stage: Stage, names: readonly string[]): Promise<void> {
  const { world, history } = stage.fleet;
  const { random } = world;
  const deal = async (name: string): Promise<void> => {
    const node = random.pick(stage.members);
    world.trace(`FAULT ${name} on ${node.name}`);
    history.count(`fault: ${name}`);
    await ALL_FAULTS[name](stage, node);
    world.trace(`FAULT ${name} is over`);
  };
  for (let rounds = random.integer(2, stage.fleet.isCluster ? 4 : 6); rounds > 0; rounds--) {
    await (random.chance(0.1) ? calm(stage) : world.sleep(random.latency([300, 3000])));
    const name = random.pick(names);
    const others = BACKGROUND_FAULTS.filter((other) => other !== name && names.includes(other));
    const background: Promise<void>[] = [];
    while (others.length > 0 && background.length < 2 && random.chance(stage.fleet.isCluster ? 0.55 : 0.4)) {
      background.push(deal(others.splice(random.integer(0, others.length - 1), 1)[0]));
      await world.sleep(random.latency([0, 2000]));
    }
    await Promise.all([deal(name), ...background]);
  }
}

/** Brings up a cluster of two or three, at times out of a lone broker that has been at work, and keeps moving partitions. */
async function formCluster(stage: Stage): Promise<void> {
  const { fleet, members, workload } = stage;
  const { world, etcd } = fleet;
  const { random } = world;
  etcd.latencyMs = [0.5, random.pick([5, 50])];
  etcd.watchLagMs = [0.5, random.pick([5, 5, 400])];
  if (random.chance(0.15)) {
    await world.sleep(random.integer(1000, 3000));
    const [first] = members;
    await holding(stage, first, async () => {
      if (first.serving && random.chance(0.5)) await first.stop();
      first.machine.powerCut();
    });
    fleet.history.count('lone brokers turned into clusters');
  }
  fleet.isCluster = true;
  fleet.zones = random.pick([[null], ['a', 'b'], ['a', 'b', 'c']]);
  for (let count = random.pick([1, 2, 2, 2]); count > 0; count--) members.push(fleet.addNode());
  for (const { machine } of members) machine.disk.latencyMs = [0.05, random.pick([1, 5, 20])];
  await mustProgress(fleet, 'forming a cluster', fleet.untilWhole(members));
  const restMs = random.pick([1000, 4000, 20_000]);
  void (async () => {
    for (await world.sleep(500); !workload.stopping; await world.sleep(random.integer(0, restMs))) {
      await moveAPartition(stage);
    }
  })();
}

/** Rejects with the first violation. */
export async function simulate(seed: number, options: SimulationOptions = {}): Promise<Outcome> {
  const { setUp = seed % 2 === 1 ? 'lone' : 'cluster' } = options;
  const world = new World(seed, options);
  const { random, bucket, network } = world;
  const fleet = new Fleet(world, chooseSettings(random, setUp));
  const workload = new Workload(fleet);
  const stage: Stage = { fleet, workload, members: [fleet.addNode()], held: new Set() };
  const drawnActivity = random.pick(['none', ...Object.keys(ACTIVITIES)]);
  const activity = ACTIVITIES[options.activity ?? drawnActivity]?.create(fleet, workload);
  fleet.history.onLoss = () => activity?.acceptLoss?.();
  const { survivable, costly, share, always } = FAULTS[setUp];
  const possible = Object.keys({ ...survivable, ...(!activity || activity.acceptLoss ? costly : {}) });
  // A run with a few kinds of fault repeats them, and so gets deeper than one with all kinds.
  const faults = options.faults ?? possible.filter((name) => always.includes(name) || random.chance(share));
  bucket.latencyMs = [1, random.pick([10, 50, 150])];
  network.latencyMs = [0.05, random.pick([1, 20])];
  network.highWaterBytes = random.pick([1, 64]) * KiB;
  for (const { machine } of fleet.nodes) machine.disk.latencyMs = [0.05, random.pick([1, 5, 20])];
  options.sabotage?.(fleet);
  world.trace(`seed ${seed}: ${JSON.stringify(fleet.settings)}`);

  await world.run(async () => {
    workload.start();
    activity?.start();
    const forming = setUp === 'cluster' && formCluster(stage);
    void operate(stage);
    await forming;
    await dealFaults(stage, faults);
    world.trace('all faults have healed');
    await world.sleep(random.latency([100, 2000]));
    await mustProgress(fleet, 'finishing the requests under way', workload.stop());
    await mustProgress(fleet, 'healing', fleet.untilWhole(stage.members));
    await audit(fleet);
    await activity?.audit();

    world.trace('the bucket alone must now hold everything');
    for (const node of stage.members) stage.held.add(node);
    await mustProgress(fleet, 'stopping', Promise.all(stage.members.map(stopCleanly)));
    for (const { machine } of fleet.nodes) machine.wipe();
    if (fleet.isCluster) {
      fleet.loseEtcd();
      await mustProgress(fleet, 'restoring etcd', fleet.restoreEtcd());
    }
    await mustProgress(fleet, 'starting on an empty disk', stage.members[0].bringUp());
    await audit(fleet);
    await activity?.audit();
  });
  fleet.history.count('log floors raised', bucket.keys('metadata/floor/').length);
  const requests = Object.entries(bucket.counts).map(([method, count]) => [`bucket ${method}`, count]);
  const counts = { ...fleet.history.counts, ...Object.fromEntries(requests), events: world.scheduler.eventCount };
  return { fingerprint: world.scheduler.fingerprint, simulatedMs: world.elapsedMs, counts };
}

/** Adds the counts of `outcome` to `totals`. */
export function addCounts(totals: Record<string, number>, { counts }: Outcome): void {
  for (const [what, count] of Object.entries(counts)) totals[what] = (totals[what] ?? 0) + count;
}
