/** One random run: a broker under load and faults, then healed and audited. Everything follows from the seed. */
import { KiB } from '#runtime/sizes';
import { ACTIVITIES } from './activities/table.ts';
import { audit, mustProgress } from './audit.ts';
import { calm, COMMON_FAULTS, LONE_FAULTS, type Stage } from './faults.ts';
import { asksToAcceptLoss, Fleet, type FleetSettings, type Node, TINY_SETTINGS } from './fleet.ts';
import { Workload } from './workload.ts';
import type { SeededRandom } from './world/random.ts';
import { World, type WorldOptions } from './world/world.ts';

export interface SimulationOptions extends WorldOptions {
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

const ALL_FAULTS = { ...COMMON_FAULTS, ...LONE_FAULTS };
/** These may be in force while another fault strikes. */
const BACKGROUND_FAULTS = ['bucket outage', 'flaky bucket', 'one-way partition', 'full disk'];

function chooseSettings(random: SeededRandom): FleetSettings {
  return {
    walBytes: random.pick([16, 64, 256]) * KiB,
    flushIntervalMs: random.pick([100, 500, 2000]),
    durability: random.pick(['wal', 'wal', 'object']),
    tuning: {
      ...TINY_SETTINGS.tuning,
      tailCacheBytes: random.pick([8, 8, 64]) * KiB,
      walFileBytes: random.pick([4, 16]) * KiB,
      segmentBytes: random.pick([4, 16, 64]) * KiB,
      journalCheckpointBytes: random.pick([128, 2048]),
      upkeepIntervalMs: random.pick([30, 200, 1000]),
      garbageGraceMs: random.pick([500, 3000]),
      snapshotEveryEntries: random.pick([8, 32]),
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
  for (let rounds = random.integer(2, 6); rounds > 0; rounds--) {
    await (random.chance(0.1) ? calm(stage) : world.sleep(random.latency([300, 3000])));
    const name = random.pick(names);
    const others = BACKGROUND_FAULTS.filter((other) => other !== name && names.includes(other));
    const background = others.length > 0 && random.chance(0.4) && deal(random.pick(others));
    if (background) await world.sleep(random.latency([0, 2000]));
    await Promise.all([deal(name), background]);
  }
}

/** Rejects with the first violation. */
export async function simulate(seed: number, options: SimulationOptions = {}): Promise<Outcome> {
  const world = new World(seed, options);
  const { random, bucket, network } = world;
  const fleet = new Fleet(world, chooseSettings(random));
  const workload = new Workload(fleet);
  const stage: Stage = { fleet, workload, members: [fleet.addNode()], held: new Set() };
  // A run with a few kinds of fault repeats them, and so gets deeper than one with all kinds.
  const drawn = Object.keys(ALL_FAULTS).filter((name) => name === 'power cut' || random.chance(0.4));
  const drawnActivity = random.pick(['none', ...Object.keys(ACTIVITIES)]);
  const activity = ACTIVITIES[options.activity ?? drawnActivity]?.create(fleet, workload);
  fleet.history.onLoss = () => activity?.acceptLoss?.();
  const mayLose = !activity || activity.acceptLoss !== undefined;
  const faults = options.faults ?? drawn.filter((name) => mayLose || !(name in LONE_FAULTS));
  bucket.latencyMs = [1, random.pick([10, 50, 150])];
  network.latencyMs = [0.05, random.pick([1, 20])];
  network.highWaterBytes = random.pick([1, 64]) * KiB;
  for (const { machine } of fleet.nodes) machine.disk.latencyMs = [0.05, random.pick([1, 5, 20])];
  options.sabotage?.(fleet);
  world.trace(`seed ${seed}: ${JSON.stringify(fleet.settings)}`);

  await world.run(async () => {
    void operate(stage);
    workload.start();
    activity?.start();
    await dealFaults(stage, faults);
    world.trace('all faults have healed');
    await world.sleep(random.latency([100, 2000]));
    await mustProgress(fleet, 'finishing the requests under way', workload.stop());
    await audit(fleet);
    await activity?.audit();

    world.trace('the bucket alone must now hold everything');
    const [node] = stage.members;
    stage.held.add(node);
    await mustProgress(fleet, 'stopping', stopCleanly(node));
    node.machine.wipe();
    await mustProgress(fleet, 'starting on an empty disk', node.bringUp());
    await audit(fleet);
    await activity?.audit();
  });
  fleet.history.count('log floors raised', bucket.keys('metadata/floor/').length);
  const requests = Object.entries(bucket.counts).map(([method, count]) => [`bucket ${method}`, count]);
  const counts = { ...fleet.history.counts, ...Object.fromEntries(requests), events: world.scheduler.eventCount };
  return { fingerprint: world.scheduler.fingerprint, simulatedMs: world.elapsedMs, counts };
}

async function stopCleanly(node: Node): Promise<void> {
  do await node.bringUp();
  while (!(await node.stop()));
}

/** Adds the counts of `outcome` to `totals`. */
export function addCounts(totals: Record<string, number>, { counts }: Outcome): void {
  for (const [what, count] of Object.entries(counts)) totals[what] = (totals[what] ?? 0) + count;
}
