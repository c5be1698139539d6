import { describe, expect, test } from 'vitest';
import { PRINCIPAL, startSimulatedBroker } from '../../support/simulated-broker.ts';
import { Cluster } from './rig.ts';

const inCluster = (name, body, options) => test(name, () => Cluster.run(body, options));

describe('a cluster', () => {
  inCluster('spreads a new topic, and acknowledges without the bucket', async (cluster, world) => {
    await cluster.createTopic('t', 6);
    expect(cluster.spread('t')).toEqual({ 1: 2, 2: 2, 3: 2 });
    for (let partition = 0; partition < 6; partition++) await cluster.produce('t', partition, 'a');
    world.bucket.down = true;
    cluster.etcd.down = true;
    await world.sleep(30_000);
    for (let partition = 0; partition < 6; partition++) expect(await cluster.produce('t', partition, 'b')).toBe(1);
  });

  for (const victim of [1, 2, 3]) {
    inCluster(
      `loses nothing with the disk of broker ${victim}, and writes again within 6 s`,
      async (cluster, world) => {
        await cluster.createTopic('t', 3);
        await world.sleep(5000);
        for (const partition of [0, 1, 2]) await cluster.produce('t', partition, 'before');
        cluster.wipe(victim);
        const killedAtMs = world.elapsedMs;
        for (const partition of [0, 1, 2]) await cluster.produce('t', partition, 'after');
        expect(world.elapsedMs - killedAtMs).toBeLessThan(6000);
        for (const partition of [0, 1, 2]) expect(await cluster.values('t', partition)).toEqual(['before', 'after']);
      },
    );
  }

  inCluster('keeps partitions closed when both copies are gone, until the loss is accepted', async (cluster, world) => {
    await cluster.createTopic('t', 1);
    await cluster.produce('t', 0, 'flushed');
    await world.sleep(3000);
    await cluster.produce('t', 0, 'lost');
    const { leader, mirror } = cluster.locate('t', 0);
    cluster.wipe(leader.nodeId);
    cluster.wipe(mirror.nodeId);
    await world.sleep(20_000);
    expect((await cluster.status()).unavailable).toEqual([
      {
        topic: 't',
        partition: 0,
        cause: expect.stringContaining('only on the disk'),
        next: expect.stringContaining('--accept-loss'),
      },
    ]);
    expect(await cluster.any.cluster.acceptLoss(PRINCIPAL, {})).toEqual([
      { nodeId: leader.nodeId, atStake: 'topic "t"' },
    ]);
    expect(await cluster.produce('t', 0, 'new')).toBe(1);
    expect(cluster.any.topics.endOfEpoch(PRINCIPAL, { topic: 't', partition: 0 }, 0)).toMatchObject({ endOffset: 1 });
  });

  inCluster('opens them when a copy returns', async (cluster, world) => {
    await cluster.createTopic('t', 1);
    await cluster.produce('t', 0, 'kept');
    const { leader, mirror } = cluster.locate('t', 0);
    cluster.wipe(leader.nodeId);
    world.machine(`n${mirror.nodeId}`).powerCut();
    await world.sleep(20_000);
    await cluster.start(mirror.nodeId);
    expect(await cluster.values('t', 0)).toEqual(['kept']);
  });

  inCluster('reopens an object topic by itself when both are gone', async (cluster) => {
    await cluster.createTopic('t', 1, [{ name: 'weir.durability', value: 'object' }]);
    await cluster.produce('t', 0, 'kept');
    const { leader, mirror } = cluster.locate('t', 0);
    cluster.wipe(leader.nodeId);
    cluster.wipe(mirror.nodeId);
    expect(await cluster.values('t', 0)).toEqual(['kept']);
  });

  inCluster('says so when an outage of the bucket has filled a WAL', async (cluster, world) => {
    await cluster.createTopic('t', 1);
    await cluster.produce('t', 0, 'first');
    const { nodeId } = cluster.locate('t', 0).leader;
    world.bucket.down = true;
    expect(await cluster.status()).toMatchObject({ bucketProblem: expect.any(String), unavailable: [] });
    while (typeof (await cluster.tryProduce(nodeId, 't', 0, 'x'.repeat(500_000))) === 'number');
    expect((await cluster.status()).unavailable).toEqual([
      {
        topic: 't',
        partition: 0,
        cause: expect.stringContaining(`the WAL of broker ${nodeId} is full`),
        next: 'bring the bucket back',
      },
    ]);
  });

  inCluster('says why partitions are unavailable while etcd is down', async (cluster, world) => {
    await cluster.createTopic('t', 3);
    cluster.etcd.down = true;
    cluster.wipe(3);
    await world.sleep(10_000);
    const status = await cluster.status();
    expect(status.etcdProblem).toBeTruthy();
    expect(status.brokers.map(({ state }) => state)).toEqual(['serving', 'serving', 'unreachable']);
    expect(status.unavailable).toContainEqual(
      expect.objectContaining({ cause: 'broker 3 does not answer, and etcd is unreachable' }),
    );
  });

  inCluster(
    'mirrors to another zone as soon as one is up',
    async (cluster, world) => {
      await cluster.start(3, { zone: 'b' });
      await world.sleep(3000);
      const { brokers } = await cluster.status();
      expect(brokers.slice(0, 2).map(({ mirrorNodeId }) => mirrorNodeId)).toEqual([3, 3]);
    },
    { zones: ['a', 'a'] },
  );

  inCluster('moves a partition on request, and leaves it there', async (cluster, world) => {
    await cluster.createTopic('t', 3);
    await cluster.produce('t', 0, 'a');
    const toNodeId = (cluster.locate('t', 0).leader.nodeId % 3) + 1;
    await cluster.any.cluster.move(PRINCIPAL, { topic: 't', partition: 0, toNodeId });
    await world.sleep(60_000);
    expect(cluster.locate('t', 0)).toMatchObject({ leader: { nodeId: toNodeId }, epoch: 1 });
    expect(cluster.any.cluster.pendingMoves(PRINCIPAL)).toEqual([]);
    expect(await cluster.values('t', 0)).toEqual(['a']);
  });

  inCluster('drains a stopping broker, which takes its share again when it returns', async (cluster, world) => {
    await cluster.createTopic('t', 9);
    for (let partition = 0; partition < 9; partition++) await cluster.produce('t', partition, 'a');
    await cluster.nodes.get(3).stop();
    expect(Object.keys(cluster.spread('t'))).toEqual(['1', '2']);
    expect((await cluster.status()).brokers.map(({ mirrorNodeId }) => mirrorNodeId)).not.toContain(3);
    await cluster.start(3);
    await world.sleep(30_000);
    expect(cluster.spread('t')).toEqual({ 1: 3, 2: 3, 3: 3 });
    for (let partition = 0; partition < 9; partition++) expect(await cluster.values('t', partition)).toEqual(['a']);
  });

  inCluster('stops all at once and starts on empty disks', async (cluster) => {
    await cluster.createTopic('t', 3);
    for (const partition of [0, 1, 2]) await cluster.produce('t', partition, 'a');
    await Promise.all(cluster.live.map((node) => node.stop()));
    for (const nodeId of [1, 2, 3]) cluster.wipe(nodeId);
    await cluster.start(2);
    for (const partition of [0, 1, 2]) expect(await cluster.values('t', partition)).toEqual(['a']);
  });

  inCluster('refuses a second live broker with the same id', async (cluster) => {
    await expect(cluster.start(2, { machine: 'twin' })).rejects.toThrow(/broker 2 is already running/);
  });

  inCluster('refuses a broker with another secret', async (cluster) => {
    await expect(cluster.start(4, { secret: 'another' })).rejects.toThrow(/refuses this broker's --cluster-secret/);
    expect((await cluster.status()).brokers.map(({ nodeId }) => nodeId)).toEqual([1, 2, 3]);
  });

  inCluster(
    'does not mirror to a broker with another secret that came while nobody answered',
    async (cluster, world) => {
      const paused = cluster.live.map(({ process }) => process);
      for (const process of paused) process.pause();
      const stranger = await cluster.start(4, { secret: 'another' });
      for (const process of paused) process.resume();
      await world.sleep(10_000);
      const { brokers } = await cluster.status();
      expect(brokers.map(({ mirrorNodeId }) => mirrorNodeId)).not.toContain(4);
      expect(brokers.at(-1)).toMatchObject({ nodeId: 4, mirrorNodeId: null, state: 'unreachable' });
      expect(JSON.stringify(stranger.process.logged)).toContain('the cluster secret or the cluster id differs');
    },
  );

  inCluster('serves a new topic and a new group through every broker at once, though replicas lag', async (cluster) => {
    cluster.etcd.watchLagMs = [2000, 2000];
    await cluster.any.topics.create(PRINCIPAL, [{ name: 't', partitions: 3 }]);
    for (const { broker } of cluster.live) expect(broker.topics.list(PRINCIPAL)).toMatchObject([{ name: 't' }]);
    for (const partition of [0, 1, 2]) {
      expect(await cluster.tryProduce(cluster.locate('t', partition).leader.nodeId, 't', partition, 'a')).toBe(0);
    }
    for (const groupId of ['a', 'b', 'c']) {
      const { nodeId } = await cluster.any.groups.findCoordinator(PRINCIPAL, groupId);
      const { groups } = cluster.nodes.get(nodeId).broker;
      expect(await groups.fetchAllOffsets(PRINCIPAL, groupId)).toEqual([]);
    }
  });

  inCluster(
    'grows out of a lone broker that was killed with unflushed writes',
    async (cluster, world) => {
      cluster.nodes.set(1, await startSimulatedBroker(world, { machine: 'n1' }));
      await cluster.createTopic('t', 1);
      await cluster.produce('t', 0, 'a');
      world.machine('n1').powerCut();
      await cluster.start(2);
      await world.sleep(20_000);
      expect(cluster.locate('t', 0).leader).toBeUndefined();
      await cluster.start(1);
      expect(await cluster.values('t', 0)).toEqual(['a']);
    },
    { zones: [] },
  );

  inCluster('evens out a skewed load within two minutes, and then stops moving', async (cluster, world) => {
    await cluster.createTopic('t', 24);
    const hot = [...Array(24).keys()].filter((partition) => cluster.locate('t', partition).leader.nodeId === 1);
    const weights = new Map(hot.map((partition, at) => [partition, 1 + (at % 3)]));
    let running = true;
    const writers = hot.map(async (partition) => {
      while (running) {
        await Promise.all([
          cluster.produce('t', partition, 'x'.repeat(24_000 * weights.get(partition))),
          world.sleep(1000),
        ]);
      }
    });
    await world.sleep(120_000);
    const loads = [1, 2, 3].map((nodeId) =>
      hot.reduce((sum, p) => sum + (cluster.locate('t', p).leader.nodeId === nodeId ? weights.get(p) : 0), 0),
    );
    for (const load of loads) expect(Math.abs(load / 5 - 1)).toBeLessThanOrEqual(0.25);
    const epochs = () => [...Array(24).keys()].map((partition) => cluster.locate('t', partition).epoch);
    const settled = epochs();
    await world.sleep(60_000);
    expect(epochs()).toEqual(settled);
    running = false;
    await Promise.all(writers);
  });
});
