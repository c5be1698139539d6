/** etcd and the bucket stop, and etcd and the disks lose their data, under load. */
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { describeCluster, OUTAGE_MS, sharedCluster, waitFor, wireTo } from '../support/cluster.ts';
import { fetchValues, produceValues } from '../support/kafka-requests.ts';
import { lastWords, loadOn, refusalOf } from '../support/system.ts';

const OBJECT = { 'weir.durability': 'object' };

await describeCluster('a cluster whose etcd or bucket fails', () => {
  const shared = sharedCluster();

  // This one is first, since it looks at the list of all topics.
  test('gets back all that was flushed, and all of an object topic, from the bucket alone', async () => {
    const cluster = shared();
    const brokers = cluster.running;
    const flushed = await loadOn(brokers, { topic: 'flushed', pauseMs: 10 });
    await flushed.finish();
    await waitFor(async () => {
      for (const weir of brokers) expect(await weir.metric('weir_unflushed_age_seconds')).toBe(0);
    });
    const [tail, object] = await Promise.all([
      loadOn(brokers, { topic: 'tail', pauseMs: 10, commits: 'none' }),
      loadOn(brokers, { topic: 'object', pauseMs: 10, commits: 'none', configs: OBJECT }),
    ]);
    await cluster.whole();

    await Promise.all([...cluster.brokers.keys()].map((nodeId) => cluster.destroy(nodeId)));
    await Promise.all([cluster.destroyEtcd(), tail.abandon(), object.abandon()]);
    await cluster.etcd.start();
    expect(await cluster.restoreMetadata()).toMatchObject({ code: 0 });
    await Promise.all(brokers.map((weir) => weir.start()));
    await object.verify();

    const { stdout } = await cluster.command('status');
    expect(stdout).toMatch(
      /topic tail, partition.*\n(.*\n)*? +Cause: its latest writes are only on the disk of broker/,
    );
    expect(stdout).toContain('weir cluster recover --accept-loss');
    expect(stdout).not.toContain('topic object');
    expect((await cluster.command('recover')).stdout).toMatch(
      /broker \d: topics "flushed", "tail"[^]*Nothing was changed/,
    );
    expect((await cluster.command('recover', '--accept-loss')).stdout).toContain('Gave up');
    await cluster.whole();
    await Promise.all([flushed.verify(), tail.verify({ loss: 'tail' })]);
    expect((await cluster.command('recover', '--accept-loss')).stdout).toContain('Nothing to give up');
  });

  test(`rides out the death of etcd's leader, and ${OUTAGE_MS / 1000} s without etcd and without MinIO`, async () => {
    const cluster = shared();
    const { load, verify } = await cluster.underLoad();
    const { topic: mirrored } = await cluster.pinnedTopic(1);
    const { topic: bucketed } = await cluster.pinnedTopic(1, OBJECT);
    const wire = await wireTo(cluster.brokers.get(1));
    await produceValues(wire, mirrored, ['first']);

    const leader = await cluster.etcdLeader();
    await leader.kill();
    await load.progress();
    await leader.start();

    for (const [service, name, problem] of [
      [cluster.etcd, 'etcd', 'etcdProblem'],
      [cluster.minio, 'the bucket', 'bucketProblem'],
    ]) {
      await cluster.whole();
      await load.progress();
      await service.kill();
      const outage = sleep(OUTAGE_MS);
      const status = await cluster.status();
      expect(status[problem]).toEqual(expect.any(String));
      expect(status.unavailable).toContainEqual({
        topic: bucketed.name,
        partition: 0,
        cause: expect.stringContaining(`${name} is unreachable`),
        next: expect.stringContaining(`bring ${name} back`),
      });
      await outage;
      const { baseOffset } = await produceValues(wire, mirrored, [`without ${name}`]);
      expect(await fetchValues(wire, mirrored, { fetchOffset: baseOffset })).toEqual([`without ${name}`]);
      await service.start();
      await waitFor(() => produceValues(wire, bucketed, [`with ${name}`]));
      await waitFor(async () => {
        expect(await cluster.status()).toMatchObject({ etcdProblem: null, bucketProblem: null });
      });
    }
    await verify();
  });

  test('loses nothing when all of etcd is destroyed and restored', async () => {
    const cluster = shared();
    const { load, verify } = await cluster.underLoad();
    expect(lastWords(await cluster.restoreMetadata())).toContain('nothing to restore');

    const rejoins = (weir) => weir.output().split('joining the cluster again').length;
    const before = cluster.running.map(rejoins);
    await cluster.destroyEtcd();
    await cluster.etcd.start();
    await waitFor(async () => expect((await cluster.status()).etcdProblem).toContain('weir metadata restore'));
    expect(await refusalOf(await cluster.prepare(4))).toContain('weir metadata restore');
    expect(await cluster.restoreMetadata()).toMatchObject({ code: 0, stdout: expect.stringContaining('Restored') });
    await waitFor(() => {
      [...cluster.brokers.values()].forEach((weir, at) => expect(rejoins(weir)).toBeGreaterThan(before[at]));
    });
    await cluster.whole();
    await load.progress();
    await verify();
  });
});
