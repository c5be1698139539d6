import { expect, test } from 'vitest';
import { InlineEvaluator } from '#broker/schemas/evaluator';
import { avroRecord, framed } from '../../support/registry.ts';
import { PRINCIPAL } from '../../support/simulated-broker.ts';
import { Cluster } from './rig.ts';

const inputOf = (type) => ({
  schemaType: 'AVRO',
  text: JSON.stringify(avroRecord({ a: type })),
  references: [],
  annotations: {},
});

// Loading a library takes real time, which the simulated clock does not wait for.
const evaluator = new InlineEvaluator();
await evaluator.run('', { kind: 'parse', source: { ...inputOf('int'), dependencies: [] } });

test.each([1, 2])('brokers agree on schemas at once, and keep them when one is lost (seed %i)', (seed) =>
  Cluster.run(
    async (cluster) => {
      for (const nodeId of [1, 2, 3]) await cluster.start(nodeId, { evaluator });
      await cluster.untilMirrored();
      await cluster.createTopic('orders', 1, [{ name: 'weir.schema.value', value: 'topic' }]);
      const registries = cluster.live.map(({ broker }) => broker.schemas);

      const clashing = ['int', 'string', 'boolean'].map(inputOf);
      const outcomes = await Promise.all(
        registries.map((each, at) => each.register(PRINCIPAL, 'clash', clashing[at]).catch((error) => error.code)),
      );
      expect(outcomes.filter((each) => each === 'INCOMPATIBLE_SCHEMA')).toHaveLength(2);
      const same = await Promise.all(registries.map((each) => each.register(PRINCIPAL, 'same', inputOf('float'))));
      expect(same).toEqual(Array(3).fill({ id: 2, version: 1 }));

      const leader = cluster.locate('orders', 0).leader.nodeId;
      const { id } = await registries[leader % 3].register(PRINCIPAL, 'orders-value', inputOf('long'));
      expect(await cluster.tryProduce(leader, 'orders', 0, framed(id, [2]))).toBe(0);

      cluster.wipe(leader);
      expect(await cluster.produce('orders', 0, framed(id, [4]))).toBe(1);
      const heir = cluster.locate('orders', 0).leader.nodeId;
      expect(await cluster.tryProduce(heir, 'orders', 0, framed(id, []))).toMatchObject({ code: 'INVALID_RECORD' });
      expect(await cluster.any.schemas.subjects(PRINCIPAL)).toEqual(['clash', 'orders-value', 'same']);
    },
    { seed, zones: [] },
  ),
);
