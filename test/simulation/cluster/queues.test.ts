import { describe, expect, it } from 'vitest';
import { Cluster } from './rig.ts';
import { Queue, numbered, values } from '../../unit/queues/rig.ts';

/** A subscription on three partitions, seen through each of three brokers. */
function onCluster(settings, body) {
  return Cluster.run(async (cluster, world) => {
    await cluster.createTopic('jobs', 3);
    const via = [1, 2, 3].map((nodeId) => new Queue(world, cluster.nodes.get(nodeId)));
    await via[0].create(settings);
    const publish = async (count) => {
      for (const partition of [0, 1, 2]) {
        await via[cluster.locate('jobs', partition).leader.nodeId - 1].publish(numbered(count, partition * count), {
          partition,
        });
      }
    };
    await body({ via, publish, cluster, world });
  });
}

/** Acks through every broker at once, until `count` are done. Gives the times of the deliveries. */
async function workEverywhere(via, count, handle = async (_deliveries) => {}) {
  const times = [];
  const work = async (queue) => {
    while (times.length < count) {
      const deliveries = await queue.receive(4, 500);
      times.push(...deliveries.map(() => queue.nowMs));
      await handle(deliveries);
      await queue.settle('ack', deliveries);
    }
  };
  await Promise.all(via.map(work));
  return times;
}

describe('in a cluster', () => {
  it('any broker delivers from every partition, and a lease settles through another', () =>
    onCluster({}, async ({ via, publish }) => {
      const waiting = via[0].receive(1, 60_000);
      await via[1].until(({ workers }) => workers === 1);
      await publish(2);
      await via[1].settle('ack', await waiting);
      expect(await via[2].drain((deliveries) => via[0].settle('ack', deliveries))).toBe(5);
      expect(await via[1].stats()).toMatchObject({ acked: 6, delivered: 6, ready: 0 });
    }));

  it.each(['dies with its disk', 'is drained'])('acks, leases and attempts outlive a broker that %s', (fate) =>
    onCluster({ leaseMs: 60_000, backoffMs: 20_000 }, async ({ via, publish, cluster }) => {
      await publish(3);
      const all = [];
      await via[0].drain((deliveries) => all.push(...deliveries));
      const at = (offset) => all.filter((delivery) => delivery.offset === offset);
      await via[0].settle('ack', at(0));
      await via[0].settle('nack', at(1));
      const session = await via[0].call('openWorker');
      const retried = session.receive({ maxRecords: 9 });
      if (fate === 'is drained') await via[2].node.stop();
      else {
        via[2].node.process.crash();
        cluster.wipe(3);
      }
      await via[1].settle('ack', at(2));
      const again = await retried;
      while (again.length < 3) again.push(...(await session.receive({ maxRecords: 9 })));
      expect(again).toMatchObject(Array(3).fill({ offset: 1, attempt: 2 }));
      expect(await via[1].stats()).toMatchObject({ acked: 6, inFlight: 3, ready: 0, delayed: 0 });
    }),
  );

  it('the rate limit holds for all brokers together', () =>
    onCluster({ maxPerSecond: 50 }, async ({ via, publish }) => {
      await publish(50);
      const times = await workEverywhere(via, 150);
      const busiest = Math.max(
        ...times.map((from) => times.filter((time) => time >= from && time < from + 1000).length),
      );
      expect(busiest).toBeLessThanOrEqual(57);
      expect(times.at(-1) - times[0]).toBeLessThan(3600);
    }));

  it('the in-flight cap holds for all brokers together, and starves no partition', () =>
    onCluster({ maxInFlight: 5 }, async ({ via, publish }) => {
      await publish(20);
      let [open, most] = [0, 0];
      const partitions = [];
      await workEverywhere(via, 60, async (deliveries) => {
        partitions.push(...deliveries.map(({ partition }) => partition));
        most = Math.max(most, (open += deliveries.length));
        await via[0].sleep(100);
        open -= deliveries.length;
      });
      expect(most).toBe(5);
      expect(new Set(partitions.slice(0, 25)).size).toBe(3);
    }));

  it('a worker that stands by at another broker takes over when the active one dies', () =>
    onCluster({ mode: 'failover' }, async ({ via, publish }) => {
      await via[2].call('openWorker');
      const standBy = await via[0].call('openWorker');
      await publish(1);
      expect(await standBy.receive({ maxRecords: 9, waitMs: 10_000 })).toEqual([]);
      via[2].node.process.crash();
      const taken = [];
      while (taken.length < 3) taken.push(...(await standBy.receive({ maxRecords: 9 })));
      expect(values(taken).sort()).toEqual(['0', '1', '2']);
    }));

  it('an exclusive subscription refuses a second worker at another broker, until the first has left', () =>
    onCluster({ mode: 'exclusive' }, async ({ via }) => {
      const first = await via[0].call('openWorker');
      await expect(via[1].call('openWorker')).rejects.toMatchObject({ code: 'SUBSCRIPTION_IN_USE' });
      await first.close();
      await via[1].call('openWorker');
    }));
});
