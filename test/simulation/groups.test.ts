import { describe, expect, test } from 'vitest';
import * as limits from '#broker/groups/limits';
import { buildBatch } from '#protocol/records';
import { MiB } from '#runtime/sizes';
import { PRINCIPAL, startSimulatedBroker } from '../support/simulated-broker.ts';
import { joinRequest, SESSION_MS } from '../unit/groups/group-driver.ts';
import { SimulatedEtcd } from './world/etcd.ts';
import { World } from './world/world.ts';

const OUTSIDER = { memberId: '', instanceId: null, generation: -1 };
const PARTITION = { topic: 'events', partition: 0 };
const NO_FILTER = { states: [], types: [] };
const ROOMY = { walBytes: 64 * MiB, tuning: { walFileBytes: 4 * MiB, segmentBytes: 16 * MiB } };
const DAY_MS = 86_400_000;

const codeOf = (work: Promise<unknown>) =>
  work.then(
    () => 'NONE',
    (error) => error.code ?? Promise.reject(error),
  );

/** A real broker, with short forms of the operations on the group `g` and the topic `events`. */
async function start(world: World, options = {}) {
  const started = await startSimulatedBroker(world, options);
  const { groups, topics } = started.broker;
  return {
    ...started,
    groups,
    topics,
    createTopic: (partitions = 2) => topics.create(PRINCIPAL, [{ name: 'events', partitions }]),
    commit(offset: number, { groupId = 'g', claim = OUTSIDER, ...fields } = {}) {
      const positions = [{ ...PARTITION, offset, leaderEpoch: -1, metadata: '', ...fields }];
      return groups.commitOffsets(PRINCIPAL, groupId, { claim, positions });
    },
    position: async (groupId = 'g') => (await groups.fetchOffsets(PRINCIPAL, groupId, [PARTITION]))[0],
    /** Makes a stable group of one member, and returns its claim. */
    async stabilize(fields = {}) {
      const { memberId, generation } = await groups.join(PRINCIPAL, 'g', joinRequest(fields));
      const claim = { memberId, generation, instanceId: null };
      const assignments = [{ memberId, assignment: Buffer.from('work') }];
      await groups.sync(PRINCIPAL, 'g', { ...claim, protocolType: null, protocolName: null, assignments });
      return claim;
    },
  };
}

/** A test that starts with a lone broker and its topic. */
function scenario(name: string, body, options = {}) {
  test(name, async () => {
    const world = new World(1);
    const main = async () => {
      const broker = await start(world, options);
      await broker.createTopic();
      await body(world, broker);
    };
    await world.run(main, { limitMs: 30 * DAY_MS });
  });
}

describe('offsets', () => {
  scenario('nothing stored reads as -1, and a commit comes back with its epoch and metadata', async (_, broker) => {
    expect(await broker.position()).toEqual({ ...PARTITION, offset: -1, leaderEpoch: -1, metadata: '' });
    await broker.commit(5, { leaderEpoch: 3, metadata: 'née' });
    expect(await broker.position()).toEqual({ ...PARTITION, offset: 5, leaderEpoch: 3, metadata: 'née' });
  });

  scenario('a bad partition or metadata is refused alone', async (_, { groups }) => {
    const good = { ...PARTITION, offset: 1, leaderEpoch: -1, metadata: '' };
    const tooLong = 'x'.repeat(limits.MAX_OFFSET_METADATA_LENGTH + 1);
    const positions = [{ ...good, partition: -1 }, good, { ...good, partition: 1, metadata: tooLong }];
    const refusals = await groups.commitOffsets(PRINCIPAL, 'g', { claim: OUTSIDER, positions });
    expect(refusals.map((refusal) => refusal?.code)).toEqual([
      'UNKNOWN_TOPIC_OR_PARTITION',
      undefined,
      'OFFSET_METADATA_TOO_LARGE',
    ]);
    expect(await groups.fetchAllOffsets(PRINCIPAL, 'g')).toEqual([good]);
  });

  scenario('a topic that is made again has none', async (_, broker) => {
    await broker.commit(5);
    await broker.topics.delete(PRINCIPAL, ['events']);
    await broker.createTopic();
    expect((await broker.position()).offset).toBe(-1);
    expect(await broker.groups.fetchAllOffsets(PRINCIPAL, 'g')).toEqual([]);
  });

  test.each([1, 2, 3])('none that was acknowledged or read is lost to a power cut (seed %i)', async (seed) => {
    const world = new World(seed);
    await world.run(async () => {
      let [shown, sent] = [-1, -1];
      for (let life = 0; life < 5; life++) {
        const broker = await start(world);
        if (life === 0) await broker.createTopic();
        const { offset } = await broker.position();
        expect(offset).toBeGreaterThanOrEqual(shown);
        expect(offset).toBeLessThanOrEqual(sent);
        const repeat = async (step: () => Promise<number>) => {
          while (!broker.process.dead) {
            const seen = await step();
            shown = Math.max(shown, seen);
            await world.sleep(world.random.fraction() * 3);
          }
        };
        const commitNext = async (next = ++sent) => (await broker.commit(next, { metadata: 'x'.repeat(200) })) && next;
        const loops = [repeat(commitNext), repeat(async () => (await broker.position()).offset)];
        const ended = broker.process.unlessEnded(Promise.all(loops));
        await world.sleep(200 + world.random.fraction() * 300);
        world.machine('a').powerCut();
        await ended;
      }
      expect(shown).toBeGreaterThan(100);
    });
  });

  scenario('a position beyond an accepted loss moves back to it, but a later commit does not', async (world, first) => {
    const produce = ({ topics }) => {
      const batch = buildBatch({
        records: [{ timestamp: world.runtime.clock.nowMs(), key: null, value: Buffer.from('v') }],
      });
      return topics.produce(PRINCIPAL, { writes: [{ ...PARTITION, batch }], timeoutMs: 10_000, answerWhen: 'safe' });
    };
    await produce(first);
    await first.stop();
    const second = await start(world, { flushIntervalMs: DAY_MS });
    await second.commit(3, { leaderEpoch: 1 });
    await second.stop();
    const third = await start(world, { flushIntervalMs: DAY_MS });
    await produce(third);
    await produce(third);
    world.machine('a').wipe();

    const survivor = await start(world, { onLoss: 'accept' });
    expect(await survivor.position()).toMatchObject({ offset: 1, leaderEpoch: -1 });
    await survivor.commit(3);
    expect((await survivor.position()).offset).toBe(3);
  });

  scenario('they are deleted only for topics that no member reads', async (_, broker) => {
    const { groups } = broker;
    await broker.topics.create(PRINCIPAL, [{ name: 'old' }]);
    await broker.commit(1);
    await broker.commit(2, { topic: 'old' });
    const metadata = Buffer.concat([Buffer.from('0000' + '00000001' + '0006', 'hex'), Buffer.from('events')]);
    await broker.stabilize({ protocols: [{ name: 'range', metadata }] });
    const refusals = await groups.deleteOffsets(PRINCIPAL, 'g', [PARTITION, { topic: 'old', partition: 0 }]);
    expect(refusals.map((refusal) => refusal?.code)).toEqual(['GROUP_SUBSCRIBED_TO_TOPIC', undefined]);
    expect(await groups.fetchAllOffsets(PRINCIPAL, 'g')).toMatchObject([{ topic: 'events', offset: 1 }]);
  });

  scenario('an idle group expires after its retention, across a restart', async (world, first) => {
    await first.commit(1, { groupId: 'idle' });
    await first.stop();
    await world.sleep(limits.OFFSETS_RETENTION_MS);
    const second = await start(world);
    await second.commit(1, { groupId: 'busy' });
    expect(await second.groups.list(PRINCIPAL, NO_FILTER)).toHaveLength(2);
    await world.sleep(limits.SWEEP_INTERVAL_MS + 1000);
    expect(await second.groups.list(PRINCIPAL, NO_FILTER)).toMatchObject([{ groupId: 'busy' }]);
  });
});

describe('membership', () => {
  scenario('a stable group goes on after a power cut, and a silent member then expires', async (world, first) => {
    const claim = await first.stabilize();
    world.machine('a').powerCut();
    await world.sleep(10 * SESSION_MS);
    const second = await start(world);
    await second.groups.heartbeat(PRINCIPAL, 'g', claim);
    expect((await second.groups.describe(PRINCIPAL, 'g')).members[0].assignment.toString()).toBe('work');
    await world.sleep(SESSION_MS + 1000);
    world.machine('a').powerCut();
    expect(await (await start(world)).groups.describe(PRINCIPAL, 'g')).toMatchObject({ state: 'Empty', members: [] });
  });

  scenario('the bucket alone brings back groups, offsets and deletions', async (world, first) => {
    const claim = await first.stabilize();
    for (let offset = 1; offset <= 300; offset++) await first.commit(offset, { claim });
    await first.commit(1, { groupId: 'gone' });
    await first.groups.delete(PRINCIPAL, 'gone');
    expect(await codeOf(first.groups.delete(PRINCIPAL, 'g'))).toBe('NON_EMPTY_GROUP');
    await first.stop();
    world.machine('a').wipe();
    const second = await start(world);
    expect(await second.groups.list(PRINCIPAL, { states: ['STABLE', 'empty'], types: ['Classic'] })).toEqual([
      { groupId: 'g', type: 'classic', state: 'Stable', protocolType: 'consumer' },
    ]);
    expect((await second.position()).offset).toBe(300);
  });

  scenario('a join that waits is sent to find its coordinator when the broker stops', async (world, broker) => {
    await broker.stabilize();
    const joining = codeOf(broker.groups.join(PRINCIPAL, 'g', joinRequest()));
    await world.sleep(100);
    await broker.broker.stop(new AbortController().signal);
    expect(await joining).toBe('NOT_COORDINATOR');
  });

  scenario(
    'while commits cannot become safe nothing is shown or acknowledged, but heartbeats keep the group',
    async (world, broker) => {
      const claim = await broker.stabilize();
      world.bucket.down = true;
      const committing = codeOf(broker.commit(5, { claim }));
      await world.sleep(10);
      const reading = codeOf(broker.position());
      for (let beat = 0; beat < 20; beat++) {
        await broker.groups.heartbeat(PRINCIPAL, 'g', claim);
        await world.sleep(SESSION_MS / 4);
      }
      expect([await committing, await reading]).toEqual(['COORDINATOR_NOT_AVAILABLE', 'COORDINATOR_NOT_AVAILABLE']);
      world.bucket.down = false;
      await broker.commit(6, { claim });
      expect((await broker.position()).offset).toBe(6);
    },
    { durability: 'object' },
  );

  test('in a cluster only the coordinator answers, and its successor goes on in the same generation', async () => {
    const world = new World(1);
    await world.run(async () => {
      const server = new SimulatedEtcd(world.scheduler, world.random.fork());
      const etcd = (process) => server.attach(process.life);
      const brokers = new Map();
      for (const nodeId of [1, 2, 3]) brokers.set(nodeId, await start(world, { machine: `n${nodeId}`, nodeId, etcd }));
      await brokers.get(1).createTopic();
      const findCoordinator = async () => {
        let found;
        await world.until(async () => {
          for (const [nodeId, broker] of brokers) if ((await codeOf(broker.position())) === 'NONE') found = nodeId;
          return found;
        });
        return found;
      };
      let nodeId = await findCoordinator();
      const claim = await brokers.get(nodeId).stabilize();
      expect(await codeOf(brokers.get((nodeId % 3) + 1).commit(1, { claim }))).toBe('NOT_COORDINATOR');

      for (const end of [() => world.machine(`n${nodeId}`).wipe(), (broker) => broker.stop()]) {
        const broker = brokers.get(nodeId);
        const offset = 100 + nodeId;
        await broker.commit(offset, { claim });
        brokers.delete(nodeId);
        await end(broker);
        nodeId = await findCoordinator();
        await brokers.get(nodeId).groups.heartbeat(PRINCIPAL, 'g', claim);
        expect((await brokers.get(nodeId).position()).offset).toBe(offset);
      }
    });
  });
});

describe('limits', () => {
  scenario('a refused join makes no group', async (_, { groups }) => {
    const join = (groupId, fields) => codeOf(groups.join(PRINCIPAL, groupId, joinRequest(fields)));
    const tooLong = 'x'.repeat(limits.MAX_ID_BYTES + 1);
    expect([await join('', {}), await join(tooLong, {})]).toEqual(['INVALID_GROUP_ID', 'INVALID_GROUP_ID']);
    expect(await join('g', { sessionTimeoutMs: limits.MIN_SESSION_TIMEOUT_MS - 1 })).toBe('INVALID_SESSION_TIMEOUT');
    expect(await join('g', { sessionTimeoutMs: limits.MAX_SESSION_TIMEOUT_MS + 1 })).toBe('INVALID_SESSION_TIMEOUT');
    expect(await join('g', { instanceId: tooLong })).toBe('INVALID_REQUEST');
    expect(await join('g', { protocols: [] })).toBe('INCONSISTENT_GROUP_PROTOCOL');
    expect(await groups.list(PRINCIPAL, NO_FILTER)).toEqual([]);
  });

  scenario(
    'a full slot refuses growth, still takes commits that replace, and survives a restart',
    async (world, broker) => {
      const partitions = 9000;
      await broker.topics.create(PRINCIPAL, [{ name: 'wide', partitions }]);
      const metadata = 'x'.repeat(limits.MAX_OFFSET_METADATA_LENGTH);
      const commitRun = (first: number, length: number) => {
        const positions = Array.from({ length }, (_, index) => ({
          topic: 'wide',
          partition: first + index,
          offset: 1,
          leaderEpoch: -1,
          metadata,
        }));
        return codeOf(broker.groups.commitOffsets(PRINCIPAL, 'g', { claim: OUTSIDER, positions }));
      };
      expect(await commitRun(0, 2000)).toBe('INVALID_COMMIT_OFFSET_SIZE');
      const codes = [];
      for (let first = 0; first < partitions; first += 1000) codes.push(await commitRun(first, 1000));
      expect(codes).toEqual([...Array(8).fill('NONE'), 'INVALID_COMMIT_OFFSET_SIZE']);
      expect(await commitRun(0, 1000)).toBe('NONE');
      world.machine('a').powerCut();
      const restarted = await start(world, ROOMY);
      expect(await restarted.groups.fetchAllOffsets(PRINCIPAL, 'g')).toHaveLength(8000);
    },
    ROOMY,
  );
});
