/** Orders of events that lose or double a write if a cluster is any less careful. A is the owner, and B its mirror. */
import { afterEach, expect, test, vi } from 'vitest';
import { numberAt } from '#broker/cluster/mirror/messages';
import { Channel } from '#broker/cluster/peers/channel';
import { SEGMENT_PREFIX } from '#broker/streams/uploads';
import { decodeEntry } from '#metadata/log/entry';
import { deferred } from '#runtime/waiting';
import { fetchFrom, LATEST, listOffset } from '../clients/consumer.ts';
import { holdLogCopies, OPERATOR } from '../cluster-faults.ts';
import { Node } from '../fleet.ts';
import { type ClusterScene, playCluster } from '../scenario.ts';

afterEach(() => void vi.restoreAllMocks());

/** A's segments do not reach the bucket, which answers everything else. */
function loseUploads({ world, a }: ClusterScene): void {
  world.bucket.intercept = ({ method, key, host }) =>
    host === a.name && method === 'put' && key.startsWith(SEGMENT_PREFIX) ? 'lost' : undefined;
}

/** A's first entry with such an effect times out, and reaches etcd only when it is let through. */
function delayEntry({ fleet, a }: ClusterScene, matches: (effect) => unknown, tries: 'first try' | 'every try') {
  const gate = deferred();
  const delayed = { effect: undefined, land: gate.resolve };
  fleet.etcd.intercept = ({ host, writes }) => {
    const effect = host === a.name && writes && decodeEntry(writes[0].value, 'etcd').effects.find(matches);
    if (!effect || (delayed.effect && tries === 'first try')) return undefined;
    delayed.effect = effect;
    return { landsAfter: gate.promise };
  };
  return delayed;
}

const isCommit = ({ table }) => table === 'segments';

function cutOff({ world, a }: ClusterScene, ...peers: Node[]): void {
  for (const peer of peers) world.network.block({ from: a.name, to: peer.name });
}

const copiesAt = ({ run }: Node, owner: Node): string[] =>
  run!.ground!.folder.names().filter((name) => name.startsWith(`copy-${owner.run!.incarnationId}-`));

const metric = ({ run }: Node, name: string): number => run!.process.metrics.value(name);

test('A pauses, B recovers and deletes its copy, and A wakes and reconnects: it acknowledges nothing', () =>
  playCluster({}, async ({ world, fleet, a, b, partition, newProducer, untilTakenOver }) => {
    const [loyal, other] = [await newProducer('loyal'), await newProducer('other')];
    await loyal.send([100]);
    a.run!.process.pause();
    fleet.etcd.unreachableFrom.add(a.name);
    await untilTakenOver();
    await world.until(() => copiesAt(b, a).length === 0);
    const [taken] = await other.send([100]);

    const refuse = vi.spyOn(Channel.prototype, 'refuse');
    const pending = loyal.send([100]);
    await world.sleep(20);
    a.run!.process.resume();
    expect((await pending)[0].baseOffset).toBe(taken.baseOffset! + taken.recordCount);
    await world.until(() => refuse.mock.calls.some(([cause]) => cause === 'that incarnation is fenced'));
    expect(copiesAt(b, a)).toEqual([]);
    expect(partition.known.size).toBe(3);
  }));

test('A writes on while it is fenced unawares: all that B confirmed before the seal is kept', () =>
  playCluster({}, async ({ fleet, a, c, rowOf, newProducer }) => {
    const producer = await newProducer('producer');
    fleet.etcd.unreachableFrom.add(a.name);
    while (rowOf(a, c)?.state === 'live') {
      await producer.send([1]);
      await fleet.world.sleep(20);
    }
    for (let count = 0; count < 20; count++) await producer.send([1]);
    expect(fleet.history.counts['recoveries from mirror copy']).toBe(1);
  }));

for (const flush of ['hangs', 'lands'] as const) {
  test(`a record is shown, its ack still queued, and A gives up on B and is fenced while the flush ${flush}`, () =>
    playCluster({}, async (scene) => {
      const { world, a, b, c, client, partition, rowOf, newProducer } = scene;
      const producer = await newProducer('producer');
      world.network.block({ from: a.name, to: 'producer' });
      const pending = producer.send([100]);
      while (partition.known.size === 0) await fetchFrom(client, partition, { offset: 0, maxWaitMs: 1000 });
      if (flush === 'hangs') loseUploads(scene);
      cutOff(scene, b, c);
      await world.sleep(8000);
      expect(rowOf(a)!.mirror?.nodeId).toBe(flush === 'hangs' ? b.nodeId : undefined);
      a.machine.wipe();
      if (flush === 'lands') b.machine.wipe();
      expect((await pending)[0].baseOffset).toBe(0);
    }));
}

test("A pauses with a commit pending, and wakes to find the end advanced by the next owner's: that is not its own", () =>
  playCluster({ durability: 'object' }, async (scene) => {
    const { world, a, newProducer, untilTakenOver } = scene;
    const [loyal, other] = [await newProducer('loyal'), await newProducer('other')];
    const commit = delayEntry(scene, isCommit, 'every try');
    const pending = loyal.send([100]);
    await world.until(() => commit.effect);
    a.run!.process.pause();
    world.network.block({ from: 'loyal', to: scene.b.name });
    world.network.block({ from: 'loyal', to: scene.c.name });
    await untilTakenOver();
    expect((await other.send([100]))[0].baseOffset).toBe(0);
    commit.land();
    a.run!.process.resume();
    await world.until(() => !a.alive);
    world.network.heal();
    expect((await pending)[0].baseOffset).toBeGreaterThan(0);
  }));

test("A's request to drop B times out, and lands after A has named C: C stays the mirror", () =>
  playCluster({}, async (scene) => {
    const { world, a, b, c, partition, produce, rowOf } = scene;
    const drop = delayEntry(scene, ({ fields }) => fields?.mirror === null, 'first try');
    cutOff(scene, b);
    await world.until(() => rowOf(a)!.mirror?.nodeId === c.nodeId && metric(a, 'weir_mirror_up'));
    expect(drop.effect).toBeDefined();
    await produce(partition, 100);
    expect(metric(a, 'weir_wal_used_bytes')).toBeGreaterThan(100);
    drop.land();
    await world.sleep(1000);
    expect(rowOf(a, c)!.mirror?.nodeId).toBe(c.nodeId);
    a.machine.wipe();
  }));

test('the first frame of a mirror epoch is lost and the second arrives: B confirms neither', () =>
  playCluster({}, async (scene) => {
    const { world, a, b, partition, newProducer } = scene;
    const producers = [await newProducer('first'), await newProducer('second')];
    loseUploads(scene);
    const { sendLoan } = Channel.prototype;
    const refuse = vi.spyOn(Channel.prototype, 'refuse');
    vi.spyOn(Channel.prototype, 'sendLoan').mockImplementation(function (type, row, frames) {
      return numberAt(row, 0) === 0 || sendLoan.call(this, type, row, frames);
    });
    const pending = [producers[0].send([100])];
    await world.sleep(20);
    pending.push(producers[1].send([100]));
    await world.sleep(1000);
    expect(refuse).toHaveBeenCalledWith('frames are missing');
    expect([partition.known.size, metric(b, 'weir_mirror_held_bytes')]).toEqual([0, 0]);
    vi.restoreAllMocks();
    a.machine.wipe();
    await Promise.all(pending);
  }));

test("the new mirror holds a frame whose predecessor was never committed, and A's disk is lost: both are dropped", () =>
  playCluster({}, async (scene) => {
    const { world, a, b, c, client, partition, rowOf, newProducer, untilTakenOver } = scene;
    const producers = [await newProducer('first'), await newProducer('second')];
    cutOff(scene, b, c);
    await world.until(() => rowOf(a)!.mirror === null);
    loseUploads(scene);
    const pending = [producers[0].send([100])];
    await world.sleep(20);
    world.network.heal();
    await world.until(() => metric(a, 'weir_mirror_up'));
    pending.push(producers[1].send([100]));
    const mirror = [b, c].find(({ nodeId }) => nodeId === rowOf(a)!.mirror!.nodeId)!;
    await world.until(() => metric(mirror, 'weir_mirror_held_bytes') > 100);
    await world.sleep(500);
    expect(partition.known.size).toBe(0);

    for (const from of ['first', 'second']) for (const { name } of [b, c]) world.network.block({ from, to: name });
    a.machine.wipe();
    await untilTakenOver();
    expect(await client.retry(() => listOffset(client, partition, LATEST))).toBe(0);
    world.network.heal();
    await Promise.all(pending);
  }));

test('a second process on the WAL folder of a paused A is refused, and fences nobody', () =>
  playCluster({}, async ({ fleet, a, c, partition, produce, rowOf }) => {
    await produce(partition, 100);
    a.run!.process.pause();
    const twin = new Node(fleet, a.name, a.nodeId);
    twin.address.port++;
    await expect(twin.boot()).rejects.toThrow('another broker is using');
    expect(rowOf(a, c)!.state).toBe('live');
    a.run!.process.resume();
    await produce(partition, 100);
  }));

test("A's commit times out, its upload is deleted as an orphan, and then the commit reaches etcd", () =>
  playCluster({ flushIntervalMs: 200 }, async (scene) => {
    const { world, a, b, c, partition, produce, untilTakenOver } = scene;
    const commit = delayEntry(scene, isCommit, 'every try');
    await produce(partition, 100, 100);
    await world.until(() => commit.effect);
    const [key] = world.bucket.keys(SEGMENT_PREFIX);
    await world.sleep(10_000);
    expect(world.bucket.keys(), "a live broker's upload is no orphan").toContain(key);
    a.machine.wipe();
    await untilTakenOver();
    // A controller looks for orphans soon after its start.
    for (const node of [b, c]) {
      expect(await node.stop()).toBe(true);
      await node.bringUp();
    }
    await world.until(() => !world.bucket.objects.has(key));
    commit.land();
    await world.sleep(1000);
    expect(c.run!.ground!.metadata.view.segments.get(key)).toBeUndefined();
  }));

for (const moment of ['before', 'after'] as const) {
  test(`etcd is lost, and the copy of a commit reaches the bucket just ${moment} the restore`, () =>
    playCluster({ durability: 'object' }, async ({ world, fleet, a, b, c, partition, newProducer }) => {
      const producer = await newProducer('producer');
      const land = holdLogCopies(fleet);
      const pending = producer.send([100]);
      await world.sleep(1500);
      expect(a.run!.ground!.metadata.view.segments.size).toBe(1);
      expect(partition.known.size).toBe(0);
      fleet.loseEtcd();
      if (moment === 'before') land();
      await fleet.restoreEtcd();
      land();
      await world.until(() => !a.alive && !b.alive && !c.alive);
      a.machine.wipe();
      await c.bringUp();
      expect(c.run!.ground!.metadata.view.segments.size).toBe(moment === 'before' ? 1 : 0);
      expect((await pending)[0].baseOffset).toBe(0);
    }));
}

test('A pauses with a commit in etcd alone, which the restore cuts off, and wakes behind the log floor', () =>
  playCluster({ durability: 'object' }, async ({ world, fleet, a, b, c, partition, produce, newProducer }) => {
    const producer = await newProducer('producer');
    world.bucket.intercept = ({ method, host }) => (method === 'create' && host !== 'operator' ? 'lost' : undefined);
    for (const { name } of [b, c]) world.network.block({ from: 'producer', to: name });
    const pending = producer.send([100]);
    await world.until(() => a.run!.ground!.metadata.view.segments.size);
    a.run!.process.pause();
    fleet.loseEtcd();
    await fleet.restoreEtcd();
    world.bucket.intercept = undefined;
    await world.until(() => !b.alive && !c.alive);
    await c.bringUp();
    world.network.block({ from: 'client', to: a.name });
    for (const floors = world.bucket.keys('metadata/floor/').length; ; await produce(partition, 100)) {
      if (world.bucket.keys('metadata/floor/').length >= floors + 3) break;
    }
    a.run!.process.resume();
    await world.until(() => !a.alive);
    world.network.heal();
    expect((await pending)[0].baseOffset).toBeGreaterThan(0);
  }));

test('a topic recreated while its records are unflushed starts empty, and B recovers their neighbours', () =>
  playCluster({}, async ({ world, a, client, admin, partition, produce }) => {
    const plan = { name: 'passing', partitions: 3 };
    const old = await admin.createTopic(plan);
    for (const each of [partition, ...old.partitions, partition]) await produce(each, 100);
    await admin.deleteTopic(old);
    const fresh = await admin.createTopic(plan);
    for (const each of fresh.partitions) expect((await produce(each, 100))[0].baseOffset).toBe(0);
    expect(world.bucket.keys(SEGMENT_PREFIX)).toEqual([]);
    a.machine.wipe();
    for (const each of fresh.partitions) {
      expect(await client.retry(() => listOffset(client, each, LATEST))).toBe(each.knownEnd);
    }
  }));

test('B is drained and removed, and then A dies with its disk', () =>
  playCluster({}, async ({ a, b, partition, produce }) => {
    await produce(partition, 100);
    expect(await b.stop()).toBe(true);
    b.machine.wipe();
    a.machine.wipe();
  }));

test('B cannot finish its drain while A cannot flush, and the WAL that it keeps brings the writes back', () =>
  playCluster({}, async (scene) => {
    const { a, b, partition, produce } = scene;
    await produce(partition, 100);
    loseUploads(scene);
    expect(await b.stop()).toBe(false);
    a.machine.wipe();
    await b.bringUp();
  }));

test('B takes over from a copy that has long since reused its first files', () =>
  playCluster({}, async ({ world, a, b, partition, produce }) => {
    for (let count = 0; count < 12; count++) {
      await produce(partition, 5000);
      await world.sleep(300);
    }
    expect(b.machine.disk.paths(`/data/wal/${copiesAt(b, a)[0]}.log`).join()).not.toContain('0000000000.frames');
    a.machine.wipe();
  }));

test('a topic changes to durability wal, and etcd is lost before the bucket knows that its WAL counts', () =>
  playCluster({ durability: 'object' }, async (scene) => {
    const { world, fleet, a, b, c, admin, partition, newProducer } = scene;
    const producer = await newProducer('producer');
    const land = holdLogCopies(fleet);
    await admin.setDurability(partition.topic, 'wal');
    expect(a.run!.ground!.metadata.view.topicByName('orders')!.configs).toEqual({ 'weir.durability': 'wal' });
    const pending = producer.send([100]);
    await world.sleep(500);
    fleet.loseEtcd();
    await fleet.restoreEtcd();
    land();
    await world.until(() => !a.alive && !b.alive && !c.alive);
    await c.bringUp();
    await pending;
  }));

test('a deletion of records that is asked for again is not acknowledged on the word of etcd alone', () =>
  playCluster({}, async ({ world, fleet, a, admin, partition, produce }) => {
    await produce(partition, 100, 100);
    const gate = deferred();
    world.bucket.intercept = ({ method }) => {
      const isTrimmed = [...a.run!.ground!.metadata.view.shards.all()].some(({ logStart }) => logStart > 0);
      return method === 'create' && isTrimmed ? { landsAfter: gate.promise } : undefined;
    };
    for (let tries = 0; tries < 2; tries++) await admin.deleteRecords(partition, partition.knownEnd);
    expect(fleet.history.counts['record deletions']).toBeUndefined();
    gate.resolve();
    world.bucket.intercept = undefined;
    while (partition.confirmedStart === 0) await admin.deleteRecords(partition, partition.knownEnd);
  }));

test('a move that is asked for while the bucket is down waits, and the partition takes writes meanwhile', () =>
  playCluster({}, async ({ world, a, c, newProducer, untilTakenOver }) => {
    const producer = await newProducer('producer');
    await producer.send([100]);
    world.bucket.down = true;
    const move = { topic: 'orders', partition: 0, toNodeId: c.nodeId };
    const asked = c.run!.serving!.broker.cluster.move(OPERATOR, move);
    await world.until(() => a.run!.serving!.broker.cluster.pendingMoves(OPERATOR).length);
    await producer.send([100]);
    world.bucket.down = false;
    await asked;
    await untilTakenOver();
  }));

test('a mirror that answers but whose disk hangs is replaced', () =>
  playCluster({}, async ({ world, a, b, c, rowOf, newProducer }) => {
    const producer = await newProducer('producer');
    b.machine.disk.latencyMs = [100_000, 100_000];
    for (let count = 0; count < 8; count++) {
      await producer.send([100]);
      await world.sleep(500);
    }
    expect(rowOf(a)!.mirror?.nodeId).toBe(c.nodeId);
  }));
