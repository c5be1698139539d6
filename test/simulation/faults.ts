/** The faults that a random run deals out. Each lasts a while and then heals. */
import { mustProgress } from './audit.ts';
import { MAX_SKEW_MS } from './checker/partition.ts';
import { asksToAcceptLoss, type Fleet, type Node } from './fleet.ts';
import type { Workload } from './workload.ts';
import type { Range } from './world/random.ts';

export interface Stage {
  readonly fleet: Fleet;
  readonly workload: Workload;
  /** The nodes that are meant to run. The operator restarts any of them that ends. */
  readonly members: Node[];
  /** Members that the operator leaves down for now. */
  readonly held: Set<Node>;
}

export type Fault = (stage: Stage, node: Node) => Promise<void>;

/** How long a flush may take once it is due, when the bucket works. */
const FLUSH_MS = 3000;

export function wait({ fleet: { world } }: Stage, rangeMs: Range = [10, 5000]): Promise<void> {
  return world.sleep(world.random.latency(rangeMs));
}

/** Most of a run is idle, so sudden faults are aimed at a write to the disk or the bucket, or just after an admin's change. */
export async function aim({ fleet: { world, history } }: Stage, node: Node): Promise<void> {
  const { bucket, random } = world;
  const { disk } = node.machine;
  const changes = ['durability changes', 'record deletions', 'topics deleted'];
  const [read, [, slowestMs], skipped] = random.pick<[() => number, Range, number]>([
    [() => disk.counts.write, disk.latencyMs, 2],
    [() => bucket.counts.put, bucket.latencyMs, 2],
    [() => bucket.counts.create + bucket.counts.delete, bucket.latencyMs, 2],
    [() => changes.reduce((sum, what) => sum + (history.counts[what] ?? 0), 0), bucket.latencyMs, 0],
  ]);
  const target = read() + 1 + random.integer(0, skipped);
  const stepMs = Math.max(1, slowestMs / 4);
  for (let waitedMs = 0; read() < target && waitedMs < 2000; waitedMs += stepMs) await world.sleep(stepMs);
  await world.sleep(random.latency([0, 2 * slowestMs]));
}

/** Keeps the operator away from `node` while `work` runs. */
export async function holding(stage: Stage, node: Node, work: () => Promise<void>): Promise<void> {
  stage.held.add(node);
  await work();
  stage.held.delete(node);
}

export async function stopCleanly(node: Node): Promise<void> {
  do await node.bringUp();
  while (!(await node.stop()));
}

/** Faults that any set-up must ride out. */
export const COMMON_FAULTS: Record<string, Fault> = {
  async crash(stage, node) {
    await aim(stage, node);
    node.run?.process.crash();
  },

  async 'power cut'(stage, node) {
    await aim(stage, node);
    node.machine.powerCut();
  },

  async 'power cut during recovery'(stage, node) {
    await aim(stage, node);
    node.run?.process.crash();
    await wait(stage, [50, 1500]);
    node.machine.powerCut();
  },

  async pause(stage, node) {
    await aim(stage, node);
    const process = node.run?.process;
    process?.pause();
    await wait(stage);
    process?.resume();
  },

  async restart(stage, node) {
    if (node.serving) await holding(stage, node, async () => void (await node.stop()));
  },

  async 'crash while stopping'(stage, node) {
    if (!node.serving) return;
    const { process } = node.run!;
    await Promise.all([node.stop(), wait(stage, [1, 500]).then(() => process.crash())]);
  },

  async 'full disk'(stage, { machine: { disk } }) {
    disk.capacityBytes = disk.usedBytes - stage.fleet.world.random.integer(0, 20_000);
    await wait(stage);
    disk.capacityBytes = Infinity;
  },

  async 'failing fsync'(stage, { machine }) {
    machine.disk.fsync = 'fails';
    await wait(stage, [10, 1000]);
    machine.powerCut();
    machine.disk.fsync = 'works';
  },

  async 'slow disk'(stage, { machine: { disk } }) {
    const { latencyMs } = disk;
    disk.latencyMs = [20, 400];
    await wait(stage);
    disk.latencyMs = latencyMs;
  },

  async 'bucket outage'(stage) {
    stage.fleet.world.bucket.down = true;
    await wait(stage, [500, 8000]);
    stage.fleet.world.bucket.down = false;
  },

  async 'flaky bucket'(stage) {
    const { bucket, random } = stage.fleet.world;
    bucket.faultChance = random.pick([0.05, 0.2, 0.5]);
    await wait(stage, [500, 8000]);
    bucket.faultChance = 0;
  },

  async 'connection resets'(stage, node) {
    await aim(stage, node);
    stage.fleet.world.network.reset({ host: node.name, share: 0.7 });
  },

  async 'one-way partition'(stage, node) {
    const { network, random } = stage.fleet.world;
    for (const { name } of stage.workload.clients) {
      if (random.chance(0.5))
        network.block(random.chance(0.5) ? { from: name, to: node.name } : { from: node.name, to: name });
    }
    await wait(stage);
    network.heal();
  },

  async 'clock jump'({ fleet }, node) {
    if (node.run) node.run.process.life.skewMs = fleet.world.random.integer(-MAX_SKEW_MS, MAX_SKEW_MS);
  },
};

/** Faults whose outcome is particular to a broker that is alone on its bucket. */
export const LONE_FAULTS: Record<string, Fault> = {
  async 'stop and wipe'(stage, node) {
    if (!node.serving) return;
    await holding(stage, node, async () => {
      const flushed = stage.fleet.history.expectFlush();
      if (await node.stop()) flushed();
      else node.mayLackWal = true;
      node.machine.wipe();
    });
  },

  async 'lost disk'(stage, node) {
    await aim(stage, node);
    node.mayLackWal = true;
    node.machine.wipe();
  },

  /** It is refused or it takes over. The first, which may be paused, goes on for a while either way. */
  async 'second broker'(stage, node) {
    const { fleet, members } = stage;
    const { random } = fleet.world;
    if (!node.serving) return;
    const first = node.run!;
    const rival = fleet.nodes.find((other) => !members.includes(other)) ?? fleet.addNode(random.integer(1, 2));
    await holding(stage, node, async () => {
      first.mayBeStale = rival.mayLackWal = true;
      if (random.chance(0.5)) first.process.pause();
      const refusal = await rival.start();
      if (!asksToAcceptLoss(refusal) || random.chance(0.6)) {
        await mustProgress(fleet, 'taking the bucket over', rival.bringUp());
        members[members.indexOf(node)] = rival;
      }
      await wait(stage);
      first.process.resume();
      await wait(stage, [100, 3000]);
      if (members.includes(rival)) first.process.crash();
      else first.mayBeStale = false;
    });
  },
};

/** A spell without faults. What was known at its start must be in the bucket by its end. */
export async function calm({ fleet, members }: Stage): Promise<void> {
  const { world, history, settings } = fleet;
  await mustProgress(fleet, 'starting', fleet.untilWhole(members));
  const flushed = history.expectFlush();
  await world.sleep(settings.flushIntervalMs + world.bucket.timeoutMs + FLUSH_MS);
  flushed();
}
