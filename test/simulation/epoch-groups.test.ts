/** Consumer and share groups through time, power cuts and takeovers. */
import { describe, expect, test } from 'vitest';
import { OFFSETS_RETENTION_MS, SWEEP_INTERVAL_MS } from '#broker/groups/limits';
import { writeAssignment } from '#broker/groups/subscription';
import { ACKNOWLEDGE } from '#broker/share/types';
import { consumerProtocolSubscription } from '#protocol/generated/consumer-protocol';
import { Writer } from '#protocol/writer';
import { PRINCIPAL, startSimulatedBroker } from '../support/simulated-broker.ts';
import { joinRequest } from '../unit/groups/group-driver.ts';
import { batchOf, numbered } from '../unit/queues/rig.ts';
import { World } from './world/world.ts';

const JOIN = { type: 'consumer', instanceId: null, epoch: 0, clientId: 'c', rackId: null, assignor: null, owned: [] };
const SUBSCRIPTION = { rebalanceTimeoutMs: 60_000, topicNames: [], pattern: 'job.*' };

/** A lone broker with the topic `jobs`, and the group `g`. */
class Rig {
  node;
  topicId;

  constructor(
    readonly world: World,
    readonly options,
  ) {}

  static run(seed: number, body, options = {}) {
    const rig = new Rig(new World(seed), options);
    const main = async () => {
      rig.node = await startSimulatedBroker(rig.world, options);
      await rig.node.broker.topics.create(PRINCIPAL, [{ name: 'jobs', partitions: 2 }]);
      rig.topicId = rig.node.broker.topics.list(PRINCIPAL)[0].id;
      await body(rig, rig.world);
    };
    return rig.world.run(main, { limitMs: 2 * OFFSETS_RETENTION_MS });
  }

  get groups() {
    return this.node.broker.groups;
  }

  async cutPower() {
    this.world.machine('a').powerCut();
    this.node = await startSimulatedBroker(this.world, this.options);
  }

  sleep(delayMs) {
    return this.world.sleep(delayMs);
  }

  beat(memberId, fields = {}) {
    return this.groups.epochHeartbeat(PRINCIPAL, 'g', { ...JOIN, ...SUBSCRIPTION, memberId, ...fields });
  }

  async configure(values) {
    const edits = Object.entries(values).map(([name, value]) => ({ name, value: String(value) }));
    expect(await this.groups.configs.configure(PRINCIPAL, [{ name: 'g', mode: 'edit', edits }])).toEqual([undefined]);
  }

  async state() {
    return (await this.groups.summary(PRINCIPAL, 'g').catch(({ code }) => ({ state: code }))).state;
  }

  /** A share group that has `count` jobs in partition 0 before it. */
  async share(count, configs = {}) {
    await this.configure({ 'share.auto.offset.reset': 'earliest', ...configs });
    for (let at = 0; at < count; at += 20) {
      const writes = [
        {
          topic: 'jobs',
          partition: 0,
          batch: batchOf(numbered(Math.min(20, count - at), at), this.world.runtime.clock.nowMs()),
        },
      ];
      await this.node.broker.topics.produce(PRINCIPAL, { writes, timeoutMs: 30_000, answerWhen: 'safe' });
    }
    await this.node.broker.shares.heartbeat(PRINCIPAL, 'g', { ...JOIN, memberId: 'm', topicNames: ['jobs'] });
  }

  /** A share session. It takes `[offset, type]` pairs, and gives the same for what it acquires, with delivery counts. */
  session(memberId) {
    const { broker, process } = this.node;
    const fixed = { groupId: 'g', memberId, renews: false, connection: new AbortController().signal, forgotten: [] };
    let epoch = 0;
    return async (acknowledgements = [], fields = {}) => {
      const batches = acknowledgements.map(([offset, type]) => ({
        firstOffset: offset,
        lastOffset: offset,
        acknowledgeTypes: [type],
      }));
      const appetite = { maxRecords: 7, maxBytes: 1 << 20, minBytes: 1, maxWaitMs: 100, mode: 'record-limit' };
      const request = {
        ...fixed,
        ...appetite,
        epoch: epoch++,
        partitions: [{ topicId: this.topicId, partition: 0, batches }],
        ...fields,
      };
      const [{ acquired, refusal }] = (await process.unlessEnded(broker.shares.fetch(PRINCIPAL, request))).partitions;
      if (refusal || acquired instanceof Error) throw refusal ?? acquired;
      return (acquired?.ranges ?? []).flatMap(({ firstOffset, lastOffset, deliveryCount }) =>
        numbered(lastOffset - firstOffset + 1, firstOffset).map((offset) => [Number(offset), deliveryCount]),
      );
    };
  }
}

describe('a consumer group', () => {
  test('goes on at the same epoch after a power cut, and loses a member only to its own session time-out', () =>
    Rig.run(1, async (rig) => {
      await rig.configure({ 'consumer.session.timeout.ms': 10_000 });
      const { epoch, assignment } = await rig.beat('m');
      await rig.cutPower();
      for (let round = 0; round < 3; round++) {
        await rig.sleep(9000);
        expect(await rig.beat('m', { epoch, owned: assignment })).toMatchObject({ epoch, assignment });
      }
      await rig.sleep(10_100);
      expect(await rig.state()).toBe('Empty');
    }));

  test('keeps its offsets while it has members, and for the retention after the last', () =>
    Rig.run(
      1,
      async (rig) => {
        await rig.configure({ 'consumer.session.timeout.ms': 30 * 60_000 });
        const { epoch, assignment } = await rig.beat('m');
        const positions = [{ topic: 'jobs', partition: 0, offset: 0, leaderEpoch: -1, metadata: '' }];
        await rig.groups.commitOffsets(PRINCIPAL, 'g', {
          claim: { memberId: 'm', instanceId: null, generation: epoch },
          positions,
        });
        const stateAfter = async (jumpMs) => {
          rig.node.process.life.skewMs += jumpMs;
          await rig.sleep(SWEEP_INTERVAL_MS + 1000);
          return rig.state();
        };
        expect(await stateAfter(2 * OFFSETS_RETENTION_MS)).toBe('Stable');
        await rig.beat('m', { epoch: -1, owned: assignment });
        expect([await stateAfter(0), await stateAfter(OFFSETS_RETENTION_MS)]).toEqual(['Empty', 'GROUP_ID_NOT_FOUND']);
      },
      { tuning: { upkeepIntervalMs: 600_000 } },
    ));

  test('that has gone back to the classic protocol still rebalances after a power cut', () =>
    Rig.run(1, async (rig) => {
      const writer = new Writer().int16(0);
      consumerProtocolSubscription.write(writer, { topics: ['jobs'] }, 0);
      const protocols = [{ name: 'range', metadata: writer.toBuffer() }];
      const { memberId, generation } = await rig.groups.join(
        PRINCIPAL,
        'g',
        joinRequest({ protocolType: 'consumer', protocols }),
      );
      const claim = { memberId, generation, instanceId: null };
      const assignments = [{ memberId, assignment: writeAssignment([{ topic: 'jobs', partitions: [0, 1] }]) }];
      await rig.groups.sync(PRINCIPAL, 'g', { ...claim, protocolType: null, protocolName: null, assignments });
      await rig.beat('new');
      await rig.cutPower();
      expect(await rig.beat('new')).toMatchObject({ assignment: [], isWaiting: true });
      await rig.beat('new', { epoch: -1 });
      await rig.cutPower();
      await expect(rig.groups.heartbeat(PRINCIPAL, 'g', claim)).rejects.toMatchObject({
        code: 'REBALANCE_IN_PROGRESS',
      });
      expect(await rig.groups.summary(PRINCIPAL, 'g')).toMatchObject({ type: 'classic' });
    }));
});

describe('a share group', () => {
  test.for([1, 2, 3])('loses no job, confirmed acknowledgement or delivery count to power cuts (seed %i)', (seed) =>
    Rig.run(seed, async (rig, world) => {
      await rig.share(300, { 'share.record.lock.duration.ms': 1000, 'share.delivery.count.limit': 1000 });
      const [counts, offered, confirmed, faults] = [new Map(), new Set(), new Set(), []];
      const { random } = world.runtime;
      async function work(fetch) {
        for (let verdicts = []; ;) {
          const accepted = verdicts.flatMap(([offset, type]) => (type === ACKNOWLEDGE.accept ? offset : []));
          accepted.forEach((offset) => offered.add(offset));
          const got = await fetch(verdicts);
          accepted.forEach((offset) => confirmed.add(offset));
          for (const [offset, count] of got) {
            if (confirmed.has(offset) || count <= (counts.get(offset) ?? 0)) faults.push({ offset, count });
            counts.set(offset, count);
          }
          verdicts = got.map(([offset]) => [
            offset,
            random.fraction() < 0.3 ? ACKNOWLEDGE.accept : ACKNOWLEDGE.release,
          ]);
        }
      }
      const position = async () =>
        (await rig.node.broker.shares.positions(PRINCIPAL, 'g', null))[0].partitions[0].position;
      let cuts = 0;
      for (; (await position()).lag > 0; cuts++) {
        const workers = ['a', 'b'].map((id) => work(rig.session(id)).catch(() => undefined));
        await rig.sleep(cuts < 8 ? 8 * random.fraction() : 2000);
        await rig.cutPower();
        await Promise.all(workers);
      }
      expect([faults, offered.size, cuts > 8, (await position()).startOffset]).toEqual([[], 300, true, 300]);
    }),
  );

  test('drains a backlog from the bucket with one commit a fetch, and is not slowed down for its own commits', () =>
    Rig.run(
      1,
      async (rig, world) => {
        const { disk } = world.machine('a');
        disk.latencyMs = [0.1, 0.1];
        await rig.share(0);
        const { topics } = rig.node.broker;
        const produce = (count) => {
          const batch = batchOf(Array(count).fill('x'.repeat(1000)), world.runtime.clock.nowMs());
          return topics.produce(PRINCIPAL, {
            writes: [{ topic: 'jobs', partition: 0, batch }],
            timeoutMs: 30_000,
            answerWhen: 'safe',
          });
        };
        for (let at = 0; at < 20; at++) await produce(100);
        await rig.sleep(5000);
        disk.latencyMs = [5, 5];
        world.bucket.latencyMs = [20, 20];
        const { clock } = world.runtime;
        const fetch = rig.session('a');
        const waitsMs = [];
        const budgets = new Set();
        for (let verdicts = [], done = 0; done < 2000; done += verdicts.length) {
          const startMs = clock.monotonicMs();
          verdicts = (await fetch(verdicts, { maxRecords: 100 })).map(([offset]) => [offset, ACKNOWLEDGE.accept]);
          waitsMs.push(clock.monotonicMs() - startMs);
          budgets.add(rig.node.process.metrics.value('weir_cold_read_budget_ratio'));
          await rig.sleep(60);
        }
        const commitStartMs = clock.monotonicMs();
        await produce(1);
        const commitMs = clock.monotonicMs() - commitStartMs;
        expect([...budgets]).toEqual([1]);
        expect(waitsMs.slice(1).filter((waitMs) => waitMs > 1.2 * commitMs)).toEqual([]);
      },
      { tuning: { blockCacheBytes: 128 * 1024 } },
    ));

  test('keeps a lock for as long as it is renewed, and backs a released record off', () =>
    Rig.run(1, async (rig) => {
      await rig.share(1, { 'weir.backoff.ms': 60_000, 'weir.backoff.jitter': 0 });
      const [holder, other] = [rig.session('a'), rig.session('b')];
      expect(await holder()).toEqual([[0, 1]]);
      for (let round = 0; round < 3; round++) {
        expect(await other([], { maxWaitMs: 29_000 })).toEqual([]);
        await holder([[0, ACKNOWLEDGE.renew]], { renews: true, maxRecords: 0, maxBytes: 0, maxWaitMs: 0 });
      }
      expect(await holder([[0, ACKNOWLEDGE.release]], { maxWaitMs: 59_000 })).toEqual([]);
      expect(await other([], { maxWaitMs: 2000 })).toEqual([[0, 2]]);
    }));

  test("is a subscription, whose copied dead letters Weir's own calls list and redrive", () =>
    Rig.run(1, async (rig) => {
      await rig.share(1, {
        'errors.deadletterqueue.topic.name': 'dlq.g',
        'errors.deadletterqueue.copy.record.enable': true,
      });
      const [fetch, { queues }, name] = [rig.session('a'), rig.node.broker, 'share:g:jobs'];
      await fetch();
      await fetch([[0, ACKNOWLEDGE.reject]], { maxWaitMs: 5000 });
      expect((await queues.deadLetters(PRINCIPAL, name)).deadLetters).toMatchObject([
        { value: Buffer.from('0'), headers: [] },
      ]);
      expect(await queues.redrive(PRINCIPAL, name)).toEqual({ redriven: 1 });
      expect(await fetch()).toEqual([[0, 1]]);
      await expect(queues.update(PRINCIPAL, name, { maxInFlight: 1 })).rejects.toThrow(/group configs/);
    }));
});
