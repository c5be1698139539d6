/** Brokers of a cluster die, freeze and lose their disks, under load. */
import { expect, test } from 'vitest';
import { describeCluster, KILLS, logged, sharedCluster, waitFor, wireTo } from '../support/cluster.ts';
import { layoutFrom } from '../support/kafka-layout.ts';
import { batchOf, fetchValues, produce, produceValues } from '../support/kafka-requests.ts';

await describeCluster('a cluster whose brokers fail', () => {
  // With small files, WALs and mirror copies have freed some by the time that they are recovered.
  const shared = sharedCluster({ tuning: { walFileBytes: 64 * 1024 } });

  test(`loses and doubles nothing when ${KILLS} in a row are killed with their disks and replaced`, async () => {
    const cluster = shared();
    const { load, verify } = await cluster.underLoad();
    for (let kill = 0; kill < KILLS; kill++) {
      // Each broker is also a mirror. The victims are the controller and the busiest of the others, by turns.
      const { controllerId, nodeIds, leaders } = await layoutFrom(cluster.running[0]);
      const owned = (nodeId) =>
        Object.values(leaders)
          .flat()
          .filter((leader) => leader === nodeId).length;
      const [busiest] = nodeIds.filter((nodeId) => nodeId !== controllerId).sort((a, b) => owned(b) - owned(a));
      const victim = kill % 2 === 0 ? controllerId : busiest;
      await cluster.destroy(victim);
      // Every third replacement comes at once, while the lease of the dead broker still runs.
      if (kill % 3 !== 2) await cluster.whole().then(() => load.progress());
      await cluster.brokers.get(victim).start();
      await cluster.deal();
      await load.progress();
    }
    await verify();
  });

  test('takes over from an owner that is frozen past its lease, which then acknowledges nothing and rejoins', async () => {
    const cluster = shared();
    const { load, verify } = await cluster.underLoad();
    const { topic, leaderId } = await cluster.pinnedTopic();
    const owner = cluster.brokers.get(leaderId);
    const other = cluster.running.find((weir) => weir !== owner);
    const stale = await wireTo(owner);
    await produceValues(stale, topic, ['before']);

    process.kill(owner.pid, 'SIGSTOP');
    // This write is waiting in the owner's socket when it wakes.
    const late = produce(stale, topic, batchOf(['late'])).catch(() => ({ error: 'CLOSED' }));
    await waitFor(async () => {
      expect([-1, leaderId]).not.toContain((await layoutFrom(other)).leaders[topic.name][0]);
    });
    await waitFor(async () => produceValues(await cluster.wireToLeader(topic, other), topic, ['after']));
    process.kill(owner.pid, 'SIGCONT');

    expect((await late).error).not.toBe('NONE');
    await cluster.deal();
    await load.progress();
    const read = (fetchOffset) =>
      waitFor(async () => fetchValues(await cluster.wireToLeader(topic, other), topic, { fetchOffset }));
    expect((await read(0))[0]).toBe('before');
    expect(await read(1)).toEqual(['after']);
    expect(cluster.running).toContain(owner);
    await verify();
  });

  test('needs no operator when a mirror is killed, nor when all brokers are and return on their disks', async () => {
    const cluster = shared();
    const { load, verify } = await cluster.underLoad();
    const [{ nodeId: mirrorId }] = logged(cluster.brokers.get(1), 'mirroring the WAL').slice(-1);
    await cluster.brokers.get(mirrorId).kill();
    await cluster.whole();
    await load.progress();
    await cluster.brokers.get(mirrorId).start();
    await cluster.deal();
    await load.progress();

    await Promise.all(cluster.running.map((weir) => weir.kill()));
    await Promise.all([...cluster.brokers.values()].map((weir) => weir.start()));
    await cluster.whole();
    await verify();
  });

  test("loses nothing with one zone's broker, disk and etcd member", async () => {
    const cluster = shared();
    const { verify } = await cluster.underLoad();
    const member = await cluster.etcdLeader();
    await Promise.all([cluster.destroy(cluster.etcd.members.indexOf(member) + 1), cluster.destroyEtcd([member])]);
    await cluster.whole();
    await verify();
  });
});
