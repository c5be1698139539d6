import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { byTopic, keysOf } from '#broker/groups/assignment';
import { ASSIGNORS } from '#broker/groups/assignors';
import { decodeEntry, encodeEntry } from '#broker/groups/entries';
import { EpochGroup } from '#broker/groups/epoch-group';
import { GroupTable } from '#broker/groups/group-table';
import { heartbeat, routineHeartbeat } from '#broker/groups/heartbeats';
import { MAX_PATTERNS_PER_GROUP } from '#broker/groups/limits';

const SEEDED = { seed: 848, numRuns: process.env.WEIR_TEST_FULL === '1' ? 150 : 50 };
const fresh = (count) => Array.from({ length: count }, (_, at) => ({ name: `m${at}`, target: new Set() }));
const withTargets = (targets) => targets.map((keys, at) => ({ name: `m${at}`, target: new Set(keys) }));
const readByAll = (sizes, members) =>
  sizes.map((partitions, at) => ({ id: `t${at}`, partitions, subscribers: [...members.keys()] }));
const everyKey = (topics) =>
  topics.flatMap(({ id, partitions }) => Array.from({ length: partitions }, (_, at) => `${id}/${at}`));
const sizes = fc.array(fc.integer({ min: 1, max: 12 }), { minLength: 1, maxLength: 5 });

describe('assignors', () => {
  const mixed = fc.array(fc.tuple(fc.integer({ min: 1, max: 12 }), fc.subarray([0, 1, 2, 3, 4], { minLength: 1 })), {
    maxLength: 6,
  });
  const topicsOf = (shapes) =>
    shapes.map(([partitions, subscribers], at) => ({ id: `t${at}`, partitions, subscribers }));
  const subscribersOf = (topics, key) => topics.find(({ id }) => key.startsWith(`${id}/`)).subscribers;

  test.each(['uniform', 'range'])('%s gives each partition to one subscriber, whatever the targets were', (name) => {
    const property = fc.property(mixed, mixed, (before, after) => {
      const topics = topicsOf(after);
      const targets = ASSIGNORS[name](withTargets(ASSIGNORS[name](fresh(5), topicsOf(before))), topics);
      expect(targets.flat().sort()).toEqual(everyKey(topics).sort());
      expect(targets.every((keys, member) => keys.every((key) => subscribersOf(topics, key).includes(member)))).toBe(
        true,
      );
    });
    fc.assert(property, SEEDED);
  });

  test('uniform leaves no move that would even out two members, and then moves nothing', () => {
    const property = fc.property(mixed, (shapes) => {
      const topics = topicsOf(shapes);
      const targets = ASSIGNORS.uniform(fresh(5), topics);
      const isStuck = (keys, key) =>
        subscribersOf(topics, key).every((other) => targets[other].length >= keys.length - 1);
      expect(targets.every((keys) => keys.every((key) => isStuck(keys, key)))).toBe(true);
      expect(withTargets(ASSIGNORS.uniform(withTargets(targets), topics))).toEqual(withTargets(targets));
    });
    fc.assert(property, SEEDED);
  });

  test('uniform moves only the least that a new member needs', () => {
    const property = fc.property(sizes, fc.integer({ min: 1, max: 8 }), (counts, members) => {
      const before = withTargets(ASSIGNORS.uniform(fresh(members), readByAll(counts, fresh(members))));
      const grown = [...before, { name: 'new', target: new Set() }];
      const topics = readByAll(counts, grown);
      const moved = ASSIGNORS.uniform(grown, topics).flatMap((keys, at) =>
        keys.filter((key) => !grown[at].target.has(key)),
      );
      expect(moved).toHaveLength(Math.floor(everyKey(topics).length / grown.length));
    });
    fc.assert(property, SEEDED);
  });

  test('uniform shares 100,000 partitions among 5,000 members', () => {
    const targets = ASSIGNORS.uniform(fresh(5000), readByAll([50_000, 50_000], fresh(5000)));
    expect(new Set(targets.map(({ length }) => length))).toEqual(new Set([20]));
  });

  test('simple covers every partition, and gives every member some of every topic', () => {
    const property = fc.property(sizes, fc.integer({ min: 1, max: 20 }), (counts, members) => {
      const topics = readByAll(counts, fresh(members));
      const targets = ASSIGNORS.simple(fresh(members), topics);
      expect(new Set(targets.flat())).toEqual(new Set(everyKey(topics)));
      expect(
        targets.every((keys) => byTopic(keys).length === topics.length && new Set(keys).size === keys.length),
      ).toBe(true);
    });
    fc.assert(property, SEEDED);
  });
});

/** A group, its journal and its clients. A client that is refused drops its partitions and joins again. */
class Rig {
  group = EpochGroup.empty('consumer');
  readonly journal = [];
  readonly clients = new Map();
  readonly rows = ['a', 'b'].map((name) => ({
    id: Buffer.alloc(16, name).toString('base64url'),
    name,
    shardIds: [0, 1, 2],
  }));
  readonly topics = { version: 0, byName: (name) => this.rows.find((row) => row.name === name), matching: () => [] };
  readonly call = { nowMs: 0, spareBytes: Infinity, topics: this.topics, sessionTimeoutMs: 1000 };

  beat(memberId, { fate = 'heard', leaves = false, ...fields } = {}) {
    const client = this.clients.get(memberId) ?? { epoch: 0, owned: [], isFull: true, topicNames: ['a', 'b'] };
    this.clients.set(memberId, Object.assign(client, fields));
    const isFull = client.isFull || fields.topicNames;
    const request = {
      ...{ type: 'consumer', memberId, instanceId: null, clientId: '', clientHost: '', rackId: null, assignor: null },
      ...{ epoch: leaves ? -1 : client.epoch, owned: client.owned, pattern: client.pattern ?? null },
      ...{ rebalanceTimeoutMs: isFull ? 1000 : -1, topicNames: isFull ? client.topicNames : null },
    };
    if (leaves) this.clients.delete(memberId);
    try {
      const { epoch, assignment } =
        routineHeartbeat(this.group, request, this.call) ?? heartbeat(this.group, request, this.call);
      if (fate === 'lost') client.isFull = true;
      else Object.assign(client, { epoch, owned: assignment ?? client.owned, isFull: false });
    } catch (error) {
      if (!/FENCED_MEMBER_EPOCH|UNKNOWN_MEMBER_ID/.test(error.code)) throw error;
      Object.assign(client, { epoch: 0, owned: [], isFull: true });
    }
    this.journal.push(
      ...this.group.takeChanges().map((change) => encodeEntry({ ...change, groupId: 'g', activeAtMs: 0 })),
    );
  }

  /** Through the journal, and then through a checkpoint. */
  restart() {
    if (this.journal.length === 0) return;
    const replay = (entries) =>
      entries.reduce((table, entry) => (table.apply(decodeEntry(entry)), table), new GroupTable());
    const { epochs } = replay(replay(this.journal).checkpoint().map(encodeEntry)).get('g');
    expect([epochs.header, epochs.members(), epochs.sizeBytes]).toEqual([
      this.group.header,
      this.group.members(),
      this.group.sizeBytes,
    ]);
    this.group = epochs;
    epochs.resume(this.call);
  }

  get owned() {
    return [...this.clients.values()].flatMap(({ owned }) => [...keysOf(owned)]);
  }
}

describe('a consumer group', () => {
  const member = fc.constantFrom('w', 'x', 'y', 'z');
  const step = fc.oneof(
    { weight: 6, arbitrary: fc.tuple(member, fc.constant({})) },
    { weight: 2, arbitrary: fc.tuple(member, fc.constant({ fate: 'lost' })) },
    fc.tuple(member, fc.constant({ leaves: true })),
    fc.tuple(member, fc.record({ topicNames: fc.subarray(['a', 'b']) })),
    fc.constantFrom('grow', 'restart'),
  );

  test('never has two clients own a partition, and settles, through lost answers, growth and restarts', () => {
    const property = fc.property(fc.array(step, { minLength: 20, maxLength: 80 }), (steps) => {
      const rig = new Rig();
      for (const each of steps) {
        if (each === 'restart') rig.restart();
        else if (each === 'grow') rig.topics.version = rig.rows[0].shardIds.push(0);
        else rig.beat(...each);
        expect(new Set(rig.owned).size).toBe(rig.owned.length);
      }
      for (let round = 0; round < 5; round++) for (const id of rig.clients.keys()) rig.beat(id);
      const read = rig.rows.filter(({ name }) =>
        [...rig.clients.values()].some(({ topicNames }) => topicNames.includes(name)),
      );
      expect(rig.owned.sort()).toEqual(
        everyKey(read.map(({ id, shardIds }) => ({ id, partitions: shardIds.length }))).sort(),
      );
      expect(rig.group.state).toBe(rig.clients.size > 0 ? 'Stable' : 'Empty');
    });
    fc.assert(property, SEEDED);
  });

  test('refuses what does not fit, and stays as it was', () => {
    const rig = new Rig();
    for (let at = 0; at < MAX_PATTERNS_PER_GROUP; at++) rig.beat(`m${at}`, { pattern: `p${at}` });
    const full = expect.objectContaining({ code: 'GROUP_MAX_SIZE_REACHED' });
    expect(() => rig.beat('late', { pattern: 'another' })).toThrow(full);
    rig.call.spareBytes = 0;
    expect(() => rig.beat('later')).toThrow(full);
    expect([rig.group.size, rig.group.takeChanges()]).toEqual([MAX_PATTERNS_PER_GROUP, []]);
  });
});
