import { expect, test } from 'vitest';
import { KiB } from '#runtime/sizes';
import { decodeBatches, keyedBatch, showRecord } from '../support/keyed-records.ts';
import { PRINCIPAL } from '../support/simulated-broker.ts';
import { Cluster } from './cluster/rig.ts';
import { onBench } from './topics/harness.ts';

const KEY = '<secret key>';
const erase = (broker, topic = 't') => broker.erasures.start(PRINCIPAL, { topic, key: Buffer.from(KEY) });

/** Every object and file that holds `text`. */
async function placesOf(world, machines, text = '<secret') {
  const places = [...world.bucket.objects].flatMap(([key, object]) => (object.includes(text) ? key : []));
  for (const name of machines) {
    const reader = world.machine(name).start();
    for (const path of world.machine(name).disk.paths()) {
      if ((await reader.runtime.disk.readFile(path))?.includes(text)) places.push(`${name}:${path}`);
    }
    reader.crash();
  }
  return places;
}

async function untilDone(world, brokerOf, id) {
  let erasure;
  await world.until(async () => {
    await world.sleep(200);
    return (erasure = await brokerOf().erasures.describe(PRINCIPAL, id)).stage === 'done';
  });
  return erasure;
}

async function shown(b, topic = 't') {
  const records = [];
  for (let offset = (await b.offset('earliest', { topic })).offset; ;) {
    const read = decodeBatches((await b.fetch([{ topic, offset }]))[0].batches);
    if (read.endOffset === undefined) return records.filter((text) => !text.includes('filler'));
    records.push(...read.records.map(showRecord));
    offset = read.endOffset;
  }
}

test(
  'an erased key is in no object and no WAL file, reused or trimmed; other and later records keep their offsets',
  onBench(async (b) => {
    const put = (...pairs) => b.send(keyedBatch(pairs, { timestamp: b.nowMs }));
    await b.create();
    await put(`${KEY}=<secret trimmed>`, `filler=${'x'.repeat(KiB)}`);
    // Enough to fill WAL files, and to reuse them.
    for (let count = 0; count < 20; count++) {
      await put(`filler=${'x'.repeat(40 * KiB)}`, `${KEY}=<secret ${count}>`);
      await b.world.sleep(500);
    }
    await b.topics.deleteRecords(PRINCIPAL, [{ topic: 't', partition: 0, offset: 1 }]);
    await put('a=1', `${KEY}=<secret unflushed>`, 'b=2');
    expect(await shown(b)).toHaveLength(24);
    expect((await placesOf(b.world, ['a'])).filter((place) => place.startsWith('a:')).length).toBeGreaterThan(1);

    const { id } = await erase(b.broker);
    expect(await untilDone(b.world, () => b.broker, id)).toMatchObject({ erasedRecords: 21, warnings: [] });
    expect(await placesOf(b.world, ['a'])).toEqual([]);
    expect(await shown(b)).toEqual(['42:a=1', '44:b=2']);
    await put(`${KEY}=again`);
    await b.powerCut();
    expect(await shown(b)).toEqual(['42:a=1', '44:b=2', `45:${KEY}=again`]);
  }),
);

test(
  "it reaches dead letters and a subscription's cache, and spares another topic's letters",
  onBench(async (b) => {
    const { queues } = b.broker;
    const receive = (name) => queues.receive(PRINCIPAL, name, { maxRecords: 10, waitMs: 1000 });
    for (const name of ['t', 'other']) {
      await b.create({ name });
      await queues.create(PRINCIPAL, { name, topic: name, settings: { mode: 'key_shared', deadLetterTopic: 'dead' } });
      const value = name === 't' ? '<secret value>' : 'kept';
      await b.send(keyedBatch([`${KEY}=${value}`], { timestamp: b.nowMs }), { topic: name });
      await queues.settle(PRINCIPAL, name, [{ action: 'reject', lease: (await receive(name))[0].lease }]);
    }
    await b.send(keyedBatch([`${KEY}=<secret waiting>`, 'a=1'], { timestamp: b.nowMs }));
    const releases = (await receive('t')).map(({ lease }) => ({ action: 'release', lease }));
    await queues.settle(PRINCIPAL, 't', releases);
    expect(releases).toHaveLength(2);

    const { id } = await erase(b.broker);
    await expect(queues.redrive(PRINCIPAL, 't')).rejects.toThrow('Erasure 1 is under way');
    expect(await untilDone(b.world, () => b.broker, id)).toMatchObject({ erasedRecords: 3, topics: ['t', 'dead'] });
    expect((await receive('t')).map(({ key }) => String(key))).toEqual(['a']);
    expect(await shown(b, 'dead')).toEqual([`1:${KEY}=kept`]);
    expect(await placesOf(b.world, ['a'], '<secret value>')).toEqual([]);
    expect(await placesOf(b.world, ['a'], '<secret waiting>')).toEqual([]);
  }),
);

test.for(['erased', 'acked'])('a record that a queue carries in its journal leaves the bucket once %s', (fate) =>
  onBench(async (b) => {
    const { queues } = b.broker;
    const receive = () => queues.receive(PRINCIPAL, 'q', { maxRecords: 100, waitMs: 1000 });
    const settle = (deliveries, fields) =>
      queues.settle(
        PRINCIPAL,
        'q',
        deliveries.map(({ lease }) => ({ lease, ...fields })),
      );
    await b.create({ configs: { 'weir.retention': 'acked' } });
    await queues.create(PRINCIPAL, { name: 'q', topic: 't' });
    await b.send(keyedBatch([`${KEY}=<secret>`, ...Array(50).fill('a=1')], { timestamp: b.nowMs }));
    const [straggler, ...others] = await receive();
    await settle([straggler], { action: 'nack', delayMs: 120_000 });
    await settle(others, { action: 'ack' });
    await b.world.sleep(100_000);
    expect(await b.offset('earliest')).toMatchObject({ offset: 51 });
    expect(await placesOf(b.world, [])).not.toEqual([]);

    if (fate === 'erased') await untilDone(b.world, () => b.broker, (await erase(b.broker)).id);
    await b.world.sleep(30_000);
    const deliveries = await receive();
    expect(deliveries).toHaveLength(fate === 'erased' ? 0 : 1);
    await settle(deliveries, { action: 'ack' });
    if (fate === 'acked') await b.world.sleep(75 * 60_000);
    expect(await placesOf(b.world, fate === 'erased' ? ['a'] : [])).toEqual([]);
    expect(await queues.stats(PRINCIPAL, 'q')).toMatchObject({ ready: 0, lost: fate === 'erased' ? 1 : 0 });
  })(),
);

test(
  'damage holds an erasure up, and says so; bad requests are refused',
  onBench(async (b) => {
    await b.create();
    await b.send(keyedBatch([`${KEY}=1`], { timestamp: b.nowMs }));
    await b.world.sleep(5000);
    const [key] = await placesOf(b.world, []);
    b.world.bucket.damage(key, 30);
    const { id } = await erase(b.broker);
    await b.world.sleep(10_000);
    const { erasures } = b.broker;
    expect(await erasures.describe(PRINCIPAL, id)).toMatchObject({
      stage: 'records',
      problem: expect.stringContaining(key),
    });
    await expect(erase(b.broker, 'missing')).rejects.toMatchObject({ code: 'UNKNOWN_TOPIC_OR_PARTITION' });
    await expect(erasures.describe(PRINCIPAL, 9)).rejects.toMatchObject({ code: 'RESOURCE_NOT_FOUND' });
    await expect(erasures.start(PRINCIPAL, { topic: 't', key: Buffer.alloc(2 ** 21) })).rejects.toThrow('limit');
  }),
);

test(
  'an erasure whose topic is deleted under it ends, and says that the bytes go later',
  onBench(async (b) => {
    await b.create();
    await b.send(keyedBatch([`${KEY}=1`], { timestamp: b.nowMs }));
    const [{ id }] = await Promise.all([
      erase(b.broker),
      b.world.sleep(1).then(() => b.topics.delete(PRINCIPAL, ['t'])),
    ]);
    expect(await untilDone(b.world, () => b.broker, id)).toMatchObject({
      warnings: [expect.stringContaining('deleted')],
    });
  }),
);

const SEEDS = Array.from({ length: process.env.WEIR_TEST_FULL === '1' ? 60 : 6 }, (_, at) => at + 1);

test.for(SEEDS)('in a cluster it outlasts a power cut or a move, and scrubs mirror copies (seed %i)', (seed) =>
  Cluster.run(
    async (cluster, world) => {
      const machines = ['n1', 'n2', 'n3'];
      await cluster.createTopic('t', 3);
      const put = (partition, pair) =>
        world.until(async () => {
          const node = cluster.nodes.get(cluster.locate('t', partition).leader?.nodeId);
          const writes = [
            { topic: 't', partition, batch: keyedBatch([pair], { timestamp: world.runtime.clock.nowMs() }) },
          ];
          const request = { writes, timeoutMs: 5000, answerWhen: 'safe' };
          return node && 'baseOffset' in (await node.broker.topics.produce(PRINCIPAL, request))[0];
        });
      for (const partition of [0, 1, 2])
        for (const pair of ['a=1', `${KEY}=<secret>`, 'b=2']) await put(partition, pair);
      expect((await placesOf(world, machines)).filter((place) => /^n/.test(place))).toHaveLength(6);

      const { id } = await erase(cluster.any);
      await world.sleep(world.random.integer(0, 1500));
      const victim = world.random.integer(1, 3);
      if (seed % 3 === 0) await cluster.nodes.get(victim).stop();
      else world.machine(`n${victim}`).powerCut();
      await cluster.start(victim);
      await cluster.untilMirrored();
      for (const partition of [0, 1, 2]) await put(partition, 'c=3');
      expect(await untilDone(world, () => cluster.any, id)).toMatchObject({ erasedRecords: 3 });
      expect(await placesOf(world, machines)).toEqual([]);

      // Scrubbed copies must still serve a takeover.
      for (const partition of [0, 1, 2]) await put(partition, 'd=4');
      cluster.wipe(victim);
      for (const partition of [0, 1, 2]) expect(await cluster.values('t', partition)).toEqual(['1', '2', '3', '4']);
    },
    { seed },
  ),
);
