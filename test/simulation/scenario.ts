/** For scripted cases: the fleet, clients and checker of a random run, with the faults in the test's hands. */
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

/** Plays `script` under several seeds, and audits the fleet after each. */
export async function play(settings: Partial<FleetSettings>, script: (scene: Scene) => Promise<void>): Promise<void> {
  for (let seed = 1; seed <= 5; seed++) {
    const world = new World(seed);
    const fleet = new Fleet(world, { ...TINY_SETTINGS, ...settings });
    const node = fleet.addNode();
    const client = new Client(fleet, 'client');
    const produce: Scene['produce'] = async (partition, ...sizes) =>
      (await Producer.start(client, partition)).send(sizes);
    const run = async (): Promise<void> => {
      await node.bringUp();
      await script({ world, fleet, node, client, admin: new Admin(client), produce });
      await audit(fleet);
    };
    await world.run(run, { limitMs: 600_000 });
  }
}
