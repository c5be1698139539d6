/** Brokers join and leave on purpose. */
import { expect, onTestFinished, test } from 'vitest';
import { describeCluster, IS_FULL, SECRET, startCluster } from '../support/cluster.ts';
import { layoutFrom } from '../support/kafka-layout.ts';
import { makeCertificate, startSecureEtcd } from '../support/etcd-secure.ts';
import { loadOn, refusalOf, runningWeir, scratchFolder, testWeir } from '../support/system.ts';

/** Merging also writes objects, so it is kept out of the way. */
const WITHOUT_UPKEEP = { upkeepIntervalMs: 3_600_000 };

await describeCluster('a cluster that changes its brokers', () => {
  test('grows from a lone broker to 3, shrinks, grows and restarts in turn, with no failed send and no copy', async () => {
    const cluster = await startCluster({ brokers: 0, etcdMembers: IS_FULL ? 3 : 1, tuning: WITHOUT_UPKEEP });
    const first = await cluster.prepare(1, []);
    cluster.brokers.set(1, first);
    await first.start();
    const { load, verify } = await cluster.underLoad();
    const settle = () => cluster.spread().then(() => load.progress());

    await first.restart({ args: cluster.joinArgs });
    await settle();
    await Promise.all([cluster.add(2), cluster.add(3)]);
    await settle();
    await cluster.brokers.get(3).stop();
    await settle();
    await cluster.brokers.get(3).start();
    await settle();
    for (const weir of cluster.running) {
      await weir.restart({ args: cluster.joinArgs });
      await load.progress();
    }
    await verify();

    await Promise.all(cluster.running.map((weir) => weir.stop()));
    const copies = await cluster.bucket.recordCopies();
    expect(load.ackedIds().filter((id) => copies.get(id) !== 1)).toEqual([]);
    expect(await refusalOf(first)).toMatch(/--etcd/);
  });

  test('joins through an etcd with TLS and a password, and turns away wrong secrets, wrong certificates and a twin', async () => {
    const etcd = await startSecureEtcd();
    onTestFinished(() => etcd.close());
    const { urls, username, password } = etcd.options;
    const { cert, key } = etcd.files;
    const shared = [
      ...['--bucket', await scratchFolder(), '--cluster-secret', SECRET, '--etcd', urls[0]],
      ...['--etcd-ca', cert, '--etcd-cert', cert, '--etcd-key', key, '--etcd-user', username],
    ];
    const as = (nodeId, ...args) => ({
      args: [...shared, '--node-id', `${nodeId}`, ...args],
      env: { WEIR_ETCD_PASSWORD: password },
    });
    const brokers = await Promise.all([runningWeir(as(1)), runningWeir(as(2))]);
    const load = await loadOn(brokers, { pauseMs: 100 });

    // A twin waits for two of its own leases, in case the other broker has just died.
    const twin = { ...as(2), tuning: { leaseMs: 1000 } };
    const strangers = [as(3, '--cluster-secret', 'another'), twin, as(4, '--etcd-password', 'wrong')];
    const other = makeCertificate(await scratchFolder());
    strangers.push(as(5, '--etcd-ca', other.cert), as(6, '--etcd-cert', other.cert, '--etcd-key', other.key));
    const refusals = await Promise.all(strangers.map(async (options) => refusalOf(await testWeir(options))));
    expect(refusals).toEqual([
      expect.stringMatching(/broker [12] at .* refuses this broker's --cluster-secret/),
      expect.stringContaining(`broker 2 is already running, at ${brokers[1].bootstrap}`),
      expect.stringMatching(/etcd.*password/),
      expect.stringMatching(/^weir: TLS with etcd .* check --etcd-ca/),
      expect.stringMatching(/^weir: TLS with etcd .* check --etcd-cert/),
    ]);
    expect((await layoutFrom(brokers[0])).nodeIds).toEqual([1, 2]);
    await load.progress();
    await load.finish();
    await load.verify();
  });
});
