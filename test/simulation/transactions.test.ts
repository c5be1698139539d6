/** The orders of events that the random runs are unlikely to hit, or cannot judge. */
import { expect, test } from 'vitest';
import { TRANSACTIONAL } from '#protocol/batch-header';
import { committedRecordsIn } from '../support/fetched-records.ts';
import { keyedBatch } from '../support/keyed-records.ts';
import { HOUR_MS, MINUTE_MS } from '../support/upkept-bucket.ts';
import { Cluster } from './cluster/rig.ts';
import { onBench, recordsIn, user } from './topics/harness.ts';

const OUTSIDER = { memberId: '', instanceId: null, generation: -1 };

/** A producer that reaches its coordinator through `front()`, and each partition of the topic `t` at `leaderOf`. */
class Producer {
  holder;
  private sequences = [];

  constructor(
    private readonly world,
    public front,
    private readonly leaderOf = front,
    readonly transactionalId = 'id',
  ) {}

  async init(timeoutMs = 10 * MINUTE_MS) {
    return this.adopt(
      await this.front().transactions.anywhere.init(user, { transactionalId: this.transactionalId, timeoutMs }),
    );
  }

  async write(pair, partition = 0) {
    const { transactionalId, producerId: id, producerEpoch: epoch } = this.holder;
    const baseSequence = (this.sequences[partition] = (this.sequences[partition] ?? -1) + 1);
    const timestamp = Math.floor(this.world.runtime.clock.nowMs());
    const batch = keyedBatch([pair], { timestamp, producer: { id, epoch, baseSequence }, attributes: TRANSACTIONAL });
    const transaction = { transactionalId, joining: 'implicit' };
    const request = { writes: [{ topic: 't', partition, batch }], timeoutMs: 30_000, answerWhen: 'safe', transaction };
    return (await this.leaderOf(partition).topics.produce(user, request))[0];
  }

  commitOffset(offset) {
    const positions = [0, 99].map((partition) => ({ topic: 't', partition, offset, leaderEpoch: -1, metadata: '' }));
    const request = { ...this.holder, groupId: 'group', claim: OUTSIDER, positions, joining: 'implicit' };
    return this.front().transactions.anywhere.commitOffsets(user, request);
  }

  async end(verdict, epochs = 'bump') {
    return this.adopt(await this.front().transactions.anywhere.end(user, { ...this.holder, verdict, epochs }));
  }

  private adopt(identity) {
    this.holder = { transactionalId: this.transactionalId, ...identity };
    this.sequences = [];
    return this;
  }
}

/** Reads both as Kafka's clients do and with the broker's own filter, which must agree. */
async function committed(broker, partition = 0) {
  const read = async (isolation) => {
    const reads = [{ topic: 't', partition, offset: 0, maxBytes: 1e6 }];
    return (await broker.topics.fetch(user, { reads, minBytes: 0, maxBytes: 1e6, maxWaitMs: 0, isolation }))[0];
  };
  const { batches, aborted, stableOffset, endOffset } = await read('committed');
  const values = committedRecordsIn({ records: batches, abortedTransactions: aborted }).map(({ value }) =>
    String(value),
  );
  expect(recordsIn((await read('committed-data')).batches).map(({ value }) => String(value))).toEqual(values);
  return { values, isSettled: stableOffset === endOffset };
}

const settledWith = (...values) => ({ values, isSettled: true });

async function alone(b, options?) {
  await b.create(options);
  return new Producer(b.world, () => b.broker);
}

/** A topic with a partition on each of three brokers, and a producer that goes through one that is not its coordinator. */
async function inCluster(cluster) {
  await cluster.createTopic('t', 3);
  const brokerOf = (nodeId) => cluster.nodes.get(nodeId).broker;
  const leaderIdOf = (partition) => cluster.locate('t', partition).leader?.nodeId;
  const coordinatorId = (await cluster.any.groups.findCoordinator(user, 'id')).nodeId;
  const frontId = 1 + (coordinatorId % 3);
  const leaderOf = (partition) => brokerOf(leaderIdOf(partition));
  const producer = await new Producer(cluster.world, () => brokerOf(frontId), leaderOf).init();
  const partitionOn = (nodeId) => [0, 1, 2].find((partition) => leaderIdOf(partition) === nodeId);
  return { producer, coordinatorId, brokerOf, leaderOf, partitionOn };
}

test('a coordinator that dies with its disk between the prepare and the last marker is finished by its successor', () =>
  Cluster.run(async (cluster, world) => {
    const { producer, coordinatorId, brokerOf, leaderOf, partitionOn } = await inCluster(cluster);
    for (const partition of [0, 1, 2]) await producer.write(`k=${partition}`, partition);
    expect(await producer.commitOffset(7)).toMatchObject([undefined, { code: 'UNKNOWN_TOPIC_OR_PARTITION' }]);
    const { mirror } = cluster.locate('t', partitionOn(coordinatorId));
    const cutOffId = 6 - coordinatorId - mirror.nodeId;
    world.network.block({ from: `n${coordinatorId}`, to: `n${cutOffId}` });
    producer.front = () => brokerOf(coordinatorId);
    await producer.end('commit');
    expect(await committed(brokerOf(mirror.nodeId), partitionOn(mirror.nodeId))).toMatchObject({ isSettled: true });
    expect(await committed(brokerOf(cutOffId), partitionOn(cutOffId))).toEqual({ values: [], isSettled: false });

    cluster.wipe(coordinatorId);
    await world.sleep(15_000);
    for (const partition of [0, 1, 2])
      expect(await committed(leaderOf(partition), partition)).toEqual(settledWith(`${partition}`));
    const { groups } = brokerOf((await cluster.any.groups.findCoordinator(user, 'group')).nodeId);
    expect(await groups.fetchAllOffsets(user, 'group')).toEqual([
      { topic: 't', partition: 0, offset: 7, leaderEpoch: -1, metadata: '' },
    ]);
  }));

test('a producer whose coordinator does not answer holds up no other writer of the partition', () =>
  Cluster.run(async (cluster, world) => {
    const { brokerOf } = await inCluster(cluster);
    const { leader, mirror } = cluster.locate('t', 0);
    const thirdId = 6 - leader.nodeId - mirror.nodeId;
    let id = 'id';
    while ((await cluster.any.groups.findCoordinator(user, id)).nodeId !== thirdId) id += '+';
    const producer = await new Producer(world, () => brokerOf(leader.nodeId), undefined, id).init();
    world.network.block({ from: `n${leader.nodeId}`, to: `n${thirdId}` });
    const waiting = producer.write('k=waiting');
    expect(await cluster.tryProduce(leader.nodeId, 't', 0, 'plain')).toBe(0);
    expect(await waiting).toMatchObject({ kind: 'retriable', code: 'NOT_ENOUGH_REPLICAS' });
  }));

test('a replaced coordinator that wakes does not fence the producer that its successor has served', () =>
  Cluster.run(async (cluster, world) => {
    const { producer, coordinatorId } = await inCluster(cluster);
    const { broker, process } = cluster.nodes.get(coordinatorId);
    process.pause();
    await world.sleep(10_000);
    await producer.init();
    const asking = broker.transactions
      .end(user, { ...producer.holder, verdict: 'abort', epochs: 'bump' })
      .catch((error) => error);
    process.onFatal = () => undefined;
    process.resume();
    const answer = await Promise.race([asking, world.sleep(20_000)]);
    expect(answer?.kind ?? 'no answer').toMatch(/retriable|unknown-outcome|no answer/);
  }));

test('a replaced coordinator that wakes does not take the end of a later transaction for a repeat', () =>
  Cluster.run(async (cluster, world) => {
    const { producer, coordinatorId, partitionOn } = await inCluster(cluster);
    const { broker, process } = cluster.nodes.get(coordinatorId);
    const [first, second] = [1, 2, 3].filter((nodeId) => nodeId !== coordinatorId).map(partitionOn);
    await producer.write('k=first', first);
    await producer.end('commit', 'keep');
    await world.sleep(1000);
    process.pause();
    await world.sleep(10_000);
    expect(await producer.write('k=second', second)).toMatchObject({ baseOffset: 0 });
    const asking = broker.transactions.end(user, { ...producer.holder, verdict: 'commit', epochs: 'keep' }).then(
      () => ({ kind: 'committed' }),
      (error) => error,
    );
    process.onFatal = () => undefined;
    process.resume();
    const answer = await Promise.race([asking, world.sleep(20_000)]);
    expect(answer?.kind ?? 'no answer').toMatch(/retriable|unknown-outcome|no answer/);
  }));

test.for(['nothing', 'powerCut', 'replace'])('the offset that was sent last counts, after %s', (between) =>
  onBench(async (b) => {
    const producer = await (await alone(b)).init();
    const commit = (offset) => {
      const positions = [{ topic: 't', partition: 0, offset, leaderEpoch: -1, metadata: '' }];
      return b.broker.groups.commitOffsets(user, 'group', { claim: OUTSIDER, positions });
    };
    const stored = async () => (await b.broker.groups.fetchAllOffsets(user, 'group')).map(({ offset }) => offset);
    await producer.commitOffset(1);
    // Enough for a checkpoint.
    for (let round = 0; round < 100; round++) await commit(2);
    await b[between]?.();
    await producer.end('commit');
    expect(await stored()).toEqual([2]);
    await b[between]?.();
    await producer.commitOffset(3);
    await producer.end('commit');
    expect(await stored()).toEqual([3]);
  })(),
);

test(
  'a transaction times out after a power cut, although nobody asks for its coordinator',
  onBench(async (b) => {
    const producer = await (await alone(b)).init(MINUTE_MS);
    await producer.write('k=open');
    await b.send(b.batch(['behind']));
    await b.world.sleep(30_000);
    await b.powerCut();
    await b.world.sleep(25_000);
    expect(await committed(b.broker)).toEqual({ values: [], isSettled: false });
    expect(b.process.metrics.value('weir_open_transactions')).toBe(1);
    await b.world.sleep(10_000);
    expect(await committed(b.broker)).toEqual(settledWith('behind'));
    expect(b.process.metrics.value('weir_open_transactions')).toBe(0);
    await expect(producer.end('commit')).rejects.toMatchObject({ code: 'PRODUCER_FENCED' });
  }),
);

test.for(['nothing', 'powerCut', 'replace'])(
  'a marker that comes again, after %s, does not end the next transaction',
  (between) =>
    onBench(async (b) => {
      await b.create();
      const open = () => b.topics.openPartition(b.topics.list(user)[0].shardIds[0]);
      const write = async (baseSequence, number) =>
        (await open()).append(
          b.batch([`${number}`], { producer: { id: 1, epoch: 0, baseSequence }, attributes: TRANSACTIONAL }),
          b.nowMs,
          number,
        );
      const mark = async (verdict, number, coordinatorEpoch = 1) => {
        (await open()).appendMarker({ producerId: 1, producerEpoch: 0, verdict, number, coordinatorEpoch }, b.nowMs);
        await b.world.sleep(100);
      };
      await write(0, 1);
      await mark('commit', 1);
      await expect(write(1, 1)).rejects.toMatchObject({ code: 'INVALID_TXN_STATE' });
      await write(1, 2);
      await b.world.sleep(100);
      await b[between]?.();
      await mark('commit', 1);
      await mark('commit', 2, 0);
      expect(await committed(b.broker)).toEqual({ values: ['1'], isSettled: false });
      await mark('abort', 2);
      expect(await committed(b.broker)).toEqual(settledWith('1'));
    })(),
);

test(
  'an owner that has missed a marker, as a replaced one does, sends the next transaction to look for the leader',
  onBench(async (b) => {
    await b.create();
    const partition = await b.topics.openPartition(b.topics.list(user)[0].shardIds[0]);
    const write = async (epoch, number) =>
      partition.append(
        b.batch(['x'], { producer: { id: 1, epoch, baseSequence: 0 }, attributes: TRANSACTIONAL }),
        b.nowMs,
        number,
      );
    await write(0, 1);
    await expect(write(1, 2)).rejects.toMatchObject({ kind: 'retriable', code: 'NOT_LEADER_OR_FOLLOWER' });
  }),
);

test(
  'two aborts stay hidden when read from the bucket, before and after compaction',
  onBench(async (b) => {
    const configs = {
      'cleanup.policy': 'compact',
      'segment.ms': MINUTE_MS,
      'delete.retention.ms': MINUTE_MS,
      'min.cleanable.dirty.ratio': 0,
    };
    const producer = await (await alone(b, { configs })).init();
    for (const [pair, verdict] of [
      ['a=1', 'commit'],
      ['a=no', 'abort'],
      ['b=no', 'abort'],
      ['c=2', 'commit'],
    ]) {
      await producer.write(pair);
      await producer.end(verdict);
    }
    for (let minutes = 0; minutes < 4; minutes++) {
      await b.replace();
      expect(await committed(b.broker)).toEqual(settledWith('1', '2'));
      await b.world.sleep(1.5 * MINUTE_MS);
    }
    expect(await b.values()).not.toContain('no');
  }),
);

test(
  'a transactional id that has been idle for seven days is forgotten, and its producer starts anew',
  onBench(
    async (b) => {
      const producer = await (await alone(b)).init();
      const { producerId } = producer.holder;
      const ids = () => b.broker.transactions.list(user, { states: [], producerIds: [], olderThanMs: -1, pattern: '' });
      await b.world.sleep(HOUR_MS + MINUTE_MS);
      expect(await ids()).toHaveLength(1);
      b.process.life.skewMs = 7 * 24 * HOUR_MS;
      await b.world.sleep(HOUR_MS);
      await b.powerCut();
      expect(await ids()).toEqual([]);
      await expect(producer.end('abort')).rejects.toMatchObject({ code: 'INVALID_PRODUCER_ID_MAPPING' });
      expect((await producer.init()).holder.producerId).not.toBe(producerId);
    },
    { tuning: { upkeepIntervalMs: 10 * MINUTE_MS } },
  ),
);

test(
  'a partition forgets a producer that has been idle for a day, which goes on, but not one with an open transaction',
  onBench(async (b) => {
    const idle = await (await alone(b)).init();
    const known = async () =>
      (await b.broker.transactions.describeProducers(user, { topic: 't', partition: 0 })).map(
        ({ producerId }) => producerId,
      );
    await idle.write('k=before');
    await idle.end('commit');
    const busy = await new Producer(b.world, () => b.broker, undefined, 'busy').init();
    await busy.write('k=open');
    expect(await known()).toHaveLength(2);
    b.process.life.skewMs = 25 * HOUR_MS;
    await b.world.sleep(10_000);
    expect(await known()).toEqual([busy.holder.producerId]);
    await idle.write('k=after');
    for (const producer of [idle, busy]) await producer.end('commit');
    expect(await committed(b.broker)).toEqual(settledWith('before', 'open', 'after'));
  }),
);
