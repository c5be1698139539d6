/** Orders of events that lose or double a write if a lone broker is any less careful. A cluster's are in cluster/. */
import { expect, test } from 'vitest';
import { SEGMENT_PREFIX } from '#broker/streams/uploads';
import { deferred } from '#runtime/waiting';
import { Client } from './clients/client.ts';
import { commitOffset, readCommit } from './clients/committer.ts';
import { fetchFrom, LATEST, listOffset } from './clients/consumer.ts';
import { Producer } from './clients/producer.ts';
import { asksToAcceptLoss, Node } from './fleet.ts';
import { play } from './scenario.ts';
import type { World } from './world/world.ts';

const LOG_PREFIX = 'metadata/log/';
const ONE = { name: 'orders', partitions: 1 };

/** The first log entry that `node` writes after its next upload, which is a commit, hangs until it is let through. */
function delayNextCommit({ bucket }: World, node: Node) {
  const gate = deferred();
  const land = (): void => {
    bucket.intercept = undefined;
    gate.resolve();
  };
  const commit = { segmentKey: '', entryKey: '', land };
  bucket.intercept = ({ method, key, host }) => {
    if (host !== node.name) return undefined;
    if (method === 'put' && key.startsWith(SEGMENT_PREFIX)) commit.segmentKey ||= key;
    if (method !== 'create' || !key.startsWith(LOG_PREFIX) || !commit.segmentKey) return undefined;
    commit.entryKey ||= key;
    return key === commit.entryKey ? { landsAfter: gate.promise } : undefined;
  };
  return commit;
}

test('a second process on the WAL folder of a paused broker is refused, and harms nothing', () =>
  play({}, async ({ world, fleet, node, admin, produce }) => {
    const [partition] = (await admin.createTopic(ONE)).partitions;
    await produce(partition, 100, 100);
    node.run!.process.pause();
    await world.sleep(500);
    const keys = world.bucket.keys();

    const twin = new Node(fleet, node.name, node.nodeId);
    twin.address.port++;
    await expect(twin.boot()).rejects.toMatchObject({
      kind: 'invalid',
      message: expect.stringContaining('another broker'),
    });
    expect(world.bucket.keys()).toEqual(keys);
    node.run!.process.resume();
    await produce(partition, 100);
  }));

test('a commit that times out and lands much later keeps its upload', () =>
  play({}, async ({ world, node, admin, produce }) => {
    const [partition] = (await admin.createTopic(ONE)).partitions;
    const commit = delayNextCommit(world, node);
    await produce(partition, 100, 100);
    await world.sleep(200_000);
    expect(world.bucket.keys()).toContain(commit.segmentKey);
    commit.land();
    await produce(partition, 100);
    expect(await node.stop()).toBe(true);
    node.machine.wipe();
    await node.bringUp();
  }));

test("a dead broker's commit that lands after its upload was collected as an orphan counts for nothing", () =>
  play({}, async ({ world, node, admin, produce }) => {
    const [partition] = (await admin.createTopic(ONE)).partitions;
    const commit = delayNextCommit(world, node);
    await produce(partition, 100, 100);
    await world.until(() => commit.entryKey);
    node.run!.process.crash();
    world.bucket.intercept = undefined;
    await node.bringUp();
    while ([commit.entryKey, commit.segmentKey].some((key) => world.bucket.objects.has(key))) {
      await produce(partition, 100);
      await world.sleep(1000);
    }
    commit.land();
    await world.until(() => world.bucket.objects.has(commit.entryKey));
    expect(await node.stop()).toBe(true);
    node.machine.wipe();
    await node.bringUp();
  }));

test('a paused broker that wakes behind the log floor acknowledges nothing, though its entry finds a free key', () =>
  play({ durability: 'object' }, async ({ world, fleet, node, admin, produce }) => {
    const [partition] = (await admin.createTopic(ONE)).partitions;
    const loyal = await Producer.start(new Client(fleet, 'loyal'), partition);
    await loyal.send([100]);
    const first = node.run!;
    first.mayBeStale = true;
    first.process.pause();

    const keysBefore = world.bucket.keys(LOG_PREFIX);
    await fleet.addNode().bringUp();
    const nextKey = world.bucket.keys(LOG_PREFIX).find((key) => !keysBefore.includes(key))!;
    while (world.bucket.objects.has(nextKey)) await produce(partition, 100);
    const pending = loyal.send([100]);
    await world.sleep(10);
    first.process.resume();
    await pending;
    expect(world.bucket.keys()).toContain(nextKey);
    expect(first.process.fatalError).toMatchObject({ kind: 'fenced' });
  }));

test('a paused broker whose successor has filled its next offset does not take that for its own commit', () =>
  play({ durability: 'object' }, async ({ world, fleet, node, client, admin }) => {
    const [partition] = (await admin.createTopic(ONE)).partitions;
    const producer = await Producer.start(client, partition);
    const first = node.run!;
    first.mayBeStale = true;
    const commit = delayNextCommit(world, node);
    const pending = producer.send([100]);
    await world.until(() => commit.entryKey);
    first.process.pause();

    await fleet.addNode().bringUp();
    const other = new Client(fleet, 'other');
    world.network.block({ from: 'other', to: node.name });
    await (await Producer.start(other, partition)).send([100]);
    commit.land();
    first.process.resume();
    await pending;
    await world.until(() => first.dead);
    expect(partition.known.size).toBe(2);
  }));

for (const ending of ['flushed', 'recovered from the WAL'] as const) {
  test(`a topic recreated while its records are unflushed starts empty, and their neighbours are ${ending}`, () =>
    play({ flushIntervalMs: 60_000 }, async ({ node, client, admin, produce }) => {
      const [neighbour] = (await admin.createTopic({ name: 'neighbour', partitions: 1 })).partitions;
      const old = await admin.createTopic(ONE);
      for (const partition of [neighbour, old.partitions[0], neighbour]) await produce(partition, 100);
      await admin.deleteTopic(old);
      const [fresh] = (await admin.createTopic(ONE)).partitions;
      expect(await client.retry(() => listOffset(client, fresh, LATEST))).toBe(0);
      expect((await produce(fresh, 100))[0].baseOffset).toBe(0);
      expect(node.run!.process.metrics.value('weir_wal_used_bytes')).toBeGreaterThan(400);

      if (ending === 'flushed') expect(await node.stop()).toBe(true);
      node.machine[ending === 'flushed' ? 'wipe' : 'powerCut']();
      await node.bringUp();
    }));
}

test('after a lost disk the broker names what is at stake, and an accepted loss takes only the unflushed tail', () =>
  play({ flushIntervalMs: 60_000 }, async ({ node, fleet, client, admin, produce }) => {
    const [exposed] = (await admin.createTopic(ONE)).partitions;
    const [sure] = (await admin.createTopic({ name: 'payments', partitions: 1, durability: 'object' })).partitions;
    const commits = fleet.history.commitsOf('group', exposed);
    await produce(exposed, 100);
    await client.retry(() => commitOffset(client, commits));
    const flushed = fleet.history.expectFlush();
    await produce(sure, 100);
    flushed();
    const flushedEnd = exposed.knownEnd;
    await produce(exposed, 100);
    node.mayLackWal = true;
    node.machine.wipe();

    const refusal = await node.start();
    expect(asksToAcceptLoss(refusal)).toBe(true);
    expect(String(refusal)).toContain('orders');
    expect(String(refusal)).not.toContain('payments');
    await node.bringUp();
    expect(await client.retry(() => listOffset(client, exposed, LATEST))).toBe(flushedEnd);
    expect(await client.retry(() => readCommit(client, commits))).toBe(flushedEnd);
  }));

test('damage among durable frames stops the start, and deletes nothing', () =>
  play({ flushIntervalMs: 60_000 }, async ({ fleet, node, admin, produce }) => {
    fleet.mayHoldDamage = true;
    const [partition] = (await admin.createTopic(ONE)).partitions;
    for (let count = 0; count < 3; count++) await produce(partition, 100);
    node.machine.powerCut();
    const { disk } = node.machine;
    const path = disk.paths().find((name) => name.endsWith('.frames'))!;
    disk.damage(path, 100);
    await expect(node.boot()).rejects.toMatchObject({ kind: 'corrupt', message: expect.stringContaining(path) });
    disk.damage(path, 100);
    await node.bringUp();
  }));

test('a topic that has just changed to durability object is still at stake for what it took before', () =>
  play({ flushIntervalMs: 60_000, durability: 'object' }, async ({ world, node, admin, produce }) => {
    const topic = await admin.createTopic({ ...ONE, durability: 'wal' });
    await produce(topic.partitions[0], 100);
    world.bucket.intercept = ({ key }) => (key.startsWith(SEGMENT_PREFIX) ? 'refused' : undefined);
    await admin.setDurability(topic, 'object');
    await world.sleep(5000);
    node.mayLackWal = true;
    node.machine.wipe();
    world.bucket.intercept = undefined;
    expect(String(await node.start())).toMatch(/orders.*--accept-loss/);
    await node.bringUp();
  }));

test('a retry is known for what it is after its original was deleted and the broker restarted', () =>
  play({ flushIntervalMs: 200 }, async ({ world, fleet, node, client, admin }) => {
    const [partition] = (await admin.createTopic(ONE)).partitions;
    const producer = await Producer.start(new Client(fleet, 'producer'), partition);
    await producer.send([100]);
    const offset = partition.knownEnd;
    world.network.block({ from: node.name, to: 'producer' });
    const pending = producer.send([100]);
    await fetchFrom(client, partition, { offset, maxWaitMs: 1000 });
    await admin.deleteRecords(partition, partition.knownEnd);
    expect(partition.knownStart).toBeGreaterThan(offset);
    world.network.reset({ host: 'producer' });
    node.machine.powerCut();
    await node.bringUp();
    world.network.heal();
    expect((await pending)[0].baseOffset).toBe(offset);
    expect(fleet.history.counts['batches sent again']).toBeGreaterThan(0);
  }));
