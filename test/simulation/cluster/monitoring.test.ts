import { expect, test } from 'vitest';
import { PRINCIPAL } from '../../support/simulated-broker.ts';
import { Cluster } from './rig.ts';

test('while an owner is dead a scrape does not wait for it, and lag is reported once or not at all', () =>
  Cluster.run(async (cluster, world) => {
    await cluster.createTopic('t', 3);
    for (const partition of [0, 1, 2]) await cluster.produce('t', partition, 'x');
    const groups = ['a', 'b', 'c', 'd', 'e', 'f'];
    for (const groupId of groups) {
      const target = { principal: PRINCIPAL, groupId, signal: new AbortController().signal };
      await cluster.any.routing.groups.resetOffsets(target, { topic: 't', to: { at: 'earliest' }, effect: 'store' });
    }
    const { clock } = world.runtime;
    const total = (name) => cluster.live.reduce((sum, { process }) => sum + process.metrics.value(name), 0);
    let mostUnmeasured = 0;
    const isAllMeasured = async () => {
      const startMs = clock.monotonicMs();
      await Promise.all(cluster.live.map(({ broker }) => broker.monitoring.refresh()));
      expect(clock.monotonicMs() - startMs).toBeLessThan(600);
      mostUnmeasured = Math.max(mostUnmeasured, total('weir_unmeasured_groups'));
      const lags = await cluster.any.monitoring.groupLags(PRINCIPAL);
      expect(lags.filter(({ lag }) => lag !== 3)).toEqual([]);
      return String(lags.map(({ group }) => group).sort()) === String(groups);
    };
    await world.until(isAllMeasured);
    expect([total('weir_group_lag_records'), total('weir_partitions'), mostUnmeasured]).toEqual([18, 3, 0]);

    cluster.nodes.get(3).process.crash();
    await world.sleep(600);
    expect((await cluster.any.monitoring.pulse(PRINCIPAL)).map(({ nodeId }) => nodeId).sort()).toEqual([1, 2]);
    await world.until(async () => (await isAllMeasured()) && total('weir_partitions') === 3);
    expect([total('weir_group_lag_records'), total('weir_unavailable_partitions')]).toEqual([18, 0]);

    // With an owner and its mirror both gone, the partitions stay closed.
    await cluster.start(4);
    await cluster.untilMirrored();
    const { leader, mirror } = cluster.locate('t', 0);
    for (const { nodeId } of [leader, mirror]) cluster.nodes.get(nodeId).process.crash();
    await world.until(async () => !(await isAllMeasured()) && total('weir_unavailable_partitions') > 0);
    await world.until(async () => !(await isAllMeasured()) && total('weir_group_lag_records') === 0);
  }));
