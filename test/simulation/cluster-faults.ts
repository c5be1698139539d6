/** What befalls a cluster, and what its operator does to it. Each lasts a while, and ends with the cluster able to heal. */
import { anonymous } from '#broker/principal';
import { isTransient, kindOf } from '#runtime/errors';
import { deferred } from '#runtime/waiting';
import { mustProgress } from './audit.ts';
import { aim, type Fault, holding, type Stage, stopCleanly, wait } from './faults.ts';
import type { Fleet, Node, Run } from './fleet.ts';
import type { Range } from './world/random.ts';

export const OPERATOR = anonymous('operator');
const MAX_MEMBERS = 4;
/** From less than a lease to long enough for a takeover. */
const SPELL_MS: Range = [1000, 9000];

function spell({ fleet: { world } }: Stage): Promise<void> {
  return world.sleep(world.random.integer(...SPELL_MS));
}

function untilWhole({ fleet, members }: Stage, after: string): Promise<void> {
  return mustProgress(fleet, `healing after ${after}`, fleet.untilWhole(members));
}

/** An operator's command to any broker. Undefined if it was refused or not answered. */
async function command<T>(
  fleet: Fleet,
  work: (admin: NonNullable<Run['serving']>['broker']['cluster']) => Promise<T>,
): Promise<T | undefined> {
  const run = fleet.world.random.pick(fleet.running());
  return run?.process.unlessEnded(work(run.serving!.broker.cluster)).catch((error: unknown) => {
    if (!isTransient(error) && !['invalid', 'fenced'].includes(kindOf(error))) throw error;
    return undefined;
  });
}

/** Asks for any partition, of any topic, to go to any member. */
export async function moveAPartition({ fleet, members }: Stage): Promise<void> {
  const { random } = fleet.world;
  const topics = random.pick(fleet.running())?.ground?.metadata.view.topics;
  const topic = random.pick([...(topics?.all() ?? [])]);
  if (!topic) return;
  const partition = random.integer(0, topic.shardIds.length - 1);
  const move = { topic: topic.name, partition, toNodeId: random.chance(0.1) ? null : random.pick(members).nodeId };
  if (await command(fleet, (admin) => admin.move(OPERATOR, move).then(() => true))) fleet.history.count('moves asked');
}

/** Holds back the brokers' copies of log entries, so that etcd alone has them. Returns the way to let them land. */
export function holdLogCopies({ world: { bucket } }: Fleet): () => void {
  const gate = deferred();
  bucket.intercept = ({ method, key, host }) =>
    method === 'create' && key.startsWith('metadata/log/') && host !== 'operator'
      ? { landsAfter: gate.promise }
      : undefined;
  return () => {
    bucket.intercept = undefined;
    gate.resolve();
  };
}

/** Faults that may be in force while any other strikes. */
export const CLUSTER_WEATHER: Record<string, Fault> = {
  async 'long pause'(stage, node) {
    await aim(stage, node);
    const process = node.run?.process;
    process?.pause();
    await spell(stage);
    process?.resume();
  },

  async 'partition between brokers'(stage) {
    const { network, random } = stage.fleet.world;
    for (const { name: from } of stage.members) {
      for (const { name: to } of stage.members) if (from !== to && random.chance(0.4)) network.block({ from, to });
    }
    await spell(stage);
    network.heal();
  },

  /** It is fenced without knowing, while its clients and perhaps its mirror still hear it. */
  async 'cut off from etcd'(stage, node) {
    const { etcd, world } = stage.fleet;
    const { random } = world;
    const cut = stage.members.filter((other) => other === node || random.chance(0.15));
    await aim(stage, node);
    for (const { name } of cut) etcd.unreachableFrom.add(name);
    await spell(stage);
    etcd.unreachableFrom.clear();
  },

  async 'cut off from the bucket'(stage, node) {
    const { unreachableFrom } = stage.fleet.world.bucket;
    unreachableFrom.add(node.name);
    await spell(stage);
    unreachableFrom.delete(node.name);
  },

  async 'etcd outage'(stage) {
    stage.fleet.etcd.down = true;
    await wait(stage, [500, 8000]);
    stage.fleet.etcd.down = false;
  },

  async 'flaky etcd'(stage) {
    const { etcd, world } = stage.fleet;
    etcd.faultChance = world.random.pick([0.05, 0.2, 0.5]);
    await wait(stage, [500, 8000]);
    etcd.faultChance = 0;
  },

  async 'duplicated requests'(stage) {
    const { etcd, world } = stage.fleet;
    etcd.repeatChance = world.bucket.repeatChance = world.random.pick([0.2, 0.8]);
    await wait(stage, [500, 5000]);
    etcd.repeatChance = world.bucket.repeatChance = 0;
  },

  async 'slow network'(stage) {
    const { network, random } = stage.fleet.world;
    const { latencyMs } = network;
    network.latencyMs = [1, random.pick([200, 2000])];
    await wait(stage, [500, 6000]);
    network.latencyMs = latencyMs;
  },

  /** It keeps its lease, and hears nothing of the log. */
  async 'lagging replica'(stage, node) {
    const { deafTo } = stage.fleet.etcd;
    deafTo.set(node.name, 'log/');
    await spell(stage);
    deafTo.delete(node.name);
  },

  async 'lost etcd'(stage, node) {
    const { fleet } = stage;
    const land = fleet.world.random.chance(0.7) ? holdLogCopies(fleet) : undefined;
    await wait(stage, [200, 3000]);
    await aim(stage, node);
    fleet.loseEtcd();
    fleet.history.hasLostEtcd = true;
    await wait(stage, [1, 3000]);
    await Promise.all([fleet.restoreEtcd(), wait(stage, [100, 3000]).then(land)]);
  },
};

/** Faults that need the operator, and so come one at a time. None may lose an acknowledged write. */
export const CLUSTER_FAULTS: Record<string, Fault> = {
  async 'lost broker'(stage, node) {
    await aim(stage, node);
    await holding(stage, node, async () => {
      node.machine.wipe();
      await wait(stage, [1, 8000]);
    });
    await untilWhole(stage, 'a lost disk');
  },

  async 'long absence'(stage, node) {
    await aim(stage, node);
    await holding(stage, node, async () => {
      node.machine.powerCut();
      await spell(stage);
    });
  },

  async 'power cut everywhere'(stage, node) {
    await aim(stage, node);
    for (const { machine } of stage.members) machine.powerCut();
  },

  async 'stop everywhere'(stage) {
    await Promise.all(
      stage.members.map(async (node) => {
        await wait(stage, [0, 300]);
        if (node.serving) await holding(stage, node, async () => void (await node.stop()));
      }),
    );
  },

  async drain(stage, node) {
    await command(stage.fleet, (admin) => admin.drain(OPERATOR, node.nodeId));
    await wait(stage, [100, 4000]);
    if (node.serving) await holding(stage, node, async () => void (await node.stop()));
  },

  /** The newcomer may be a broker that left earlier, on its old disk. */
  async 'scale out'({ fleet, members }) {
    if (members.length >= MAX_MEMBERS) return;
    members.push(fleet.nodes.find((node) => !members.includes(node)) ?? fleet.addNode());
  },

  async 'scale in'(stage, node) {
    const { fleet, members } = stage;
    if (members.length < 2) return;
    await holding(stage, node, async () => {
      await mustProgress(fleet, 'scaling in', stopCleanly(node));
      members.splice(members.indexOf(node), 1);
      if (fleet.world.random.chance(0.5)) node.machine.wipe();
    });
  },
};

/** More than a cluster promises to survive. The operator accepts a loss if, and only if, the cluster asks. */
export const CLUSTER_DISASTERS: Record<string, Fault> = {
  async 'lost brokers'(stage, node) {
    const { fleet, members } = stage;
    const { world, history } = fleet;
    await aim(stage, node);
    const lost = members.filter((other) => other === node || world.random.chance(0.7));
    for (const { machine } of lost) machine.wipe();
    let isWhole = false;
    const healing = untilWhole(stage, 'lost disks').finally(() => (isWhole = true));
    for (let isAccepted = false; !isWhole; await Promise.race([healing, world.sleep(500)])) {
      if (!isEveryDiskBack(stage)) continue;
      if (!(await command(fleet, async (admin) => admin.lostBrokers(OPERATOR)))?.length) continue;
      if (!isAccepted) history.acceptLoss(members.flatMap(({ run }) => run ?? []));
      isAccepted = true;
      await command(fleet, (admin) => admin.acceptLoss(OPERATOR, {}));
    }
  },
};

function isEveryDiskBack({ members }: Stage): boolean {
  const isLiveAt = (node: Node, { run }: Node): boolean =>
    run!.ground!.metadata.view.incarnations.get(node.run!.incarnationId)?.state === 'live';
  return members.every((node) => node.serving) && members.every((a) => members.every((b) => isLiveAt(a, b)));
}
