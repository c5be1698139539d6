import { expect, test } from 'vitest';
import { buildBatch } from '#protocol/records';
import { startSimulatedBroker } from '../../support/simulated-broker.ts';
import { SimulatedEtcd } from '../world/etcd.ts';
import { World } from '../world/world.ts';
import { recordsIn, user } from './harness.ts';

const PARTITION = { topic: 't', partition: 0 };

async function startPair(world) {
  const etcd = new SimulatedEtcd(world.scheduler, world.random.fork());
  const brokers = [];
  for (const [index, machine] of ['a', 'b'].entries()) {
    const options = { machine, nodeId: index + 1, etcd: (process) => etcd.attach(process.life) };
    brokers.push((await startSimulatedBroker(world, options)).broker);
  }
  await world.until(() => brokers.every(({ directory }) => directory.nodes().length === 2));
  return { etcd, brokers };
}

test('a topic made through one broker is found at once through another, whose watch hangs', () => {
  const world = new World(1);
  return world.run(async () => {
    const { etcd, brokers } = await startPair(world);
    await world.sleep(2000);
    etcd.hangWatches();
    const [{ id }] = await brokers[0].topics.create(user, [{ name: 't' }]);
    expect(await brokers[1].topics.find(user, ['t'])).toMatchObject([{ id }]);
  });
});

test.each([1, 2, 3, 4, 5])(
  'a pipelining producer writes each record once, in order, across moves (seed %i)',
  (seed) => {
    const world = new World(seed);
    return world.run(async () => {
      const { brokers } = await startPair(world);
      await brokers[0].topics.create(user, [{ name: 't', configs: [{ name: 'retention.ms', value: '-1' }] }]);
      const id = await brokers[1].topics.newProducerId(user);
      const leader = () => brokers[(brokers[0].topics.locate(user, PARTITION).leader?.nodeId ?? 1) - 1];
      const send = async (baseSequence) => {
        const records = [{ timestamp: 1, value: Buffer.from(String(baseSequence)) }];
        const batch = buildBatch({ records, producer: { id, epoch: 0, baseSequence } });
        const request = { writes: [{ ...PARTITION, batch }], timeoutMs: 5000, answerWhen: 'safe' };
        return (await leader().topics.produce(user, request))[0];
      };

      let acknowledged = 0;
      let isMoving = true;
      const producing = (async () => {
        while (isMoving) {
          const first = acknowledged;
          const outcomes = await Promise.all([0, 1, 2, 3, 4].map((ahead) => send(first + ahead)));
          for (const outcome of outcomes) {
            if (outcome instanceof Error) break;
            expect(outcome.baseOffset).toBe(acknowledged);
            // One answer in ten is lost, so that the batch is sent again.
            if (world.random.chance(0.1)) break;
            acknowledged++;
          }
          await world.sleep(5);
        }
      })();
      for (let moves = 0; moves < 4; moves++) {
        const before = acknowledged;
        await world.until(() => acknowledged > before + 10);
        const toNodeId = 3 - leader().directory.self.nodeId;
        await brokers[0].cluster.move(user, { ...PARTITION, toNodeId });
        await world.until(() => brokers[0].topics.locate(user, PARTITION).leader?.nodeId === toNodeId);
      }
      const before = acknowledged;
      await world.until(() => acknowledged > before + 10);
      isMoving = false;
      await producing;

      const values = [];
      while (values.length < acknowledged) {
        const reads = [{ ...PARTITION, offset: values.length, maxBytes: 1 << 20 }];
        const [{ batches }] = await leader().topics.fetch(user, {
          reads,
          minBytes: 1,
          maxBytes: 1 << 20,
          maxWaitMs: 100,
        });
        values.push(...recordsIn(batches).map(({ value }) => Number(value.toString())));
      }
      expect(values).toEqual(values.map((_, index) => index));
    });
  },
);
