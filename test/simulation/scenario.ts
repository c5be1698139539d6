/** For scripted cases: the fleet, clients and checker of a random run, with the faults in the test's hands. */
import type { IncarnationRow } from '#metadata/rows';
import { audit } from './audit.ts';
import type { PartitionModel } from './checker/partition.ts';
import { Admin } from './clients/admin.ts';
import { Client } from './clients/client.ts';
import { Producer } from './clients/producer.ts';
import { Fleet, type FleetSettings, type Node, TINY_SETTINGS } from './fleet.ts';
import { World } from './world/world.ts';

export interface Scene {
  world: World;
  fleet: Fleet;
  /** It is serving. */
  node: Node;
  client: Client;
  admin: Admin;
  /** Starts a producer, and has it send one batch of each size. */
  produce(partition: PartitionModel, ...valueSizes: number[]): ReturnType<Producer['send']>;
}

/** Three brokers. `a` owns the one partition of the topic `orders`, and `b` is its mirror. */
export interface ClusterScene extends Omit<Scene, 'node'> {
  a: Node;
  b: Node;
  c: Node;
  partition: PartitionModel;
  /** The row of a node's latest incarnation, by its own replica or by that of `seenBy`. */
  rowOf(node: Node, seenBy?: Node): IncarnationRow | undefined;
  /** A producer of its own, whose route leads to the partition's present owner until that fails it. */
  newProducer(name: string): Promise<Producer>;
  /** Resolves once another broker than `a` serves the partition. */
  untilTakenOver(): Promise<void>;
}

/** Nothing is flushed or moved unless the script causes it. */
const STILL = {
  flushIntervalMs: 600_000,
  tuning: { ...TINY_SETTINGS.tuning, leaseMs: 2000, balanceIntervalMs: 600_000 },
};

function setUp(seed: number, settings: Partial<FleetSettings>): Omit<Scene, 'node'> {
  const world = new World(seed, process.env.WEIR_TRACE ? { trace: console.log } : {});
  const fleet = new Fleet(world, { ...TINY_SETTINGS, ...settings });
  const client = new Client(fleet, 'client');
  const produce: Scene['produce'] = async (partition, ...sizes) =>
    (await Producer.start(client, partition)).send(sizes);
  return { world, fleet, client, admin: new Admin(client), produce };
}

/** Plays `script` under several seeds, and audits the fleet after each. */
export async function play(settings: Partial<FleetSettings>, script: (scene: Scene) => Promise<void>): Promise<void> {
  for (let seed = 1; seed <= 5; seed++) {
    const scene = setUp(seed, settings);
    const node = scene.fleet.addNode();
    const run = async (): Promise<void> => {
      await node.bringUp();
      await script({ ...scene, node });
      await audit(scene.fleet);
    };
    await scene.world.run(run, { limitMs: 600_000 });
  }
}

/** As `play`, in a cluster. Whatever the script leaves in force is healed before the audit. */
export async function playCluster(
  settings: Partial<FleetSettings>,
  script: (scene: ClusterScene) => Promise<void>,
): Promise<void> {
  for (let seed = 1; seed <= 2; seed++) {
    const scene = setUp(seed, { ...STILL, ...settings });
    const { world, fleet } = scene;
    const run = async (): Promise<void> => {
      await script(await formCluster(scene));
      world.network.heal();
      fleet.etcd.unreachableFrom.clear();
      world.bucket.intercept = fleet.etcd.intercept = undefined;
      await world.until(() => fleet.running().every((run) => !run.mayBeStale));
      await audit(fleet);
    };
    await world.run(run, { limitMs: 200_000 });
  }
}

async function formCluster(scene: Omit<Scene, 'node'>): Promise<ClusterScene> {
  const { world, fleet, admin } = scene;
  fleet.isCluster = true;
  const nodes = [fleet.addNode(), fleet.addNode(), fleet.addNode()];
  await Promise.all(nodes.map((node) => node.bringUp()));
  const [partition] = (await admin.createTopic({ name: 'orders', partitions: 1 })).partitions;
  const ownerAt = ({ serving, run }: Node): Node | undefined => {
    const shardId = serving && run!.ground!.metadata.view.topics.get(partition.topic.id)?.shardIds[0];
    const leader = shardId && run!.serving!.broker.directory.locate(shardId)?.leader;
    return leader ? nodes[leader.nodeId - 1] : undefined;
  };
  await world.until(() => nodes.every((node) => ownerAt(node) && node.run!.process.metrics.value('weir_mirror_up')));
  const rowOf: ClusterScene['rowOf'] = (node, seenBy = node) =>
    seenBy.run!.ground!.metadata.view.incarnations.get(node.run!.incarnationId);
  const a = ownerAt(nodes[0])!;
  const b = nodes[rowOf(a)!.mirror!.nodeId - 1];
  const c = nodes.find((node) => node !== a && node !== b)!;
  const newProducer = async (name: string): Promise<Producer> => {
    const client = new Client(fleet, name);
    const producer = await Producer.start(client, partition);
    await client.retry(() => client.leaderOf(partition));
    return producer;
  };
  const untilTakenOver = () => world.until(() => [b, c].some((node) => ownerAt(node) === node));
  return { ...scene, a, b, c, partition, rowOf, newProducer, untilTakenOver };
}
