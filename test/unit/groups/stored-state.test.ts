import { describe, expect, test } from 'vitest';
import { decodeEntry, encodeEntry } from '#broker/groups/entries';
import { emptyGroup, GroupTable } from '#broker/groups/group-table';
import * as limits from '#broker/groups/limits';
import { positionAfter } from '#broker/groups/offsets';
import { subscribedTopics } from '#broker/groups/subscription';
import { MAX_JOURNAL_ENTRY_BYTES } from '#broker/streams/types';
import { GroupDriver } from './group-driver.ts';

const offsetOf = (fields = {}) => ({
  topicId: 't',
  partition: 0,
  offset: 7,
  leaderEpoch: 2,
  shardEpoch: 3,
  sentAtMs: 1000,
  journalOffset: 5,
  metadata: '',
  ...fields,
});
const commit = (groupId, ...offsets) => ({ kind: 'offsets', groupId, activeAtMs: 1000, offsets });

function tableOf(entries) {
  const table = new GroupTable();
  for (const entry of entries) table.apply(decodeEntry(encodeEntry(entry)));
  return table;
}

describe('journal entries', () => {
  // Version 1, offsets, "g", the time 1000, one offset: "t", partition 0, offset 7, epochs 2 and 3, sent at
  // 1000 and 5, "m".
  const stored = Buffer.from(
    '0102026700000000000003e802027400000000000000000000000700000002' +
      '00000003' +
      '00000000000003e8' +
      '0000000000000005026d',
    'hex',
  );

  test('version 1 stays readable', () => {
    expect(decodeEntry(stored)).toEqual(commit('g', offsetOf({ metadata: 'm' })));
  });

  test.each([
    ['an unknown version', Buffer.concat([Buffer.of(2), stored.subarray(1)]), /version 2/],
    ['an unknown kind', Buffer.concat([Buffer.of(1, 9), stored.subarray(2)]), /kind 9/],
    ['a cut entry', stored.subarray(0, -3), /expected/],
    ['bytes after the end', Buffer.concat([stored, Buffer.of(0)]), /follow/],
  ])('%s is damage', (_, bytes, message) => {
    expect(() => decodeEntry(bytes)).toThrow(
      expect.objectContaining({ kind: 'corrupt', message: expect.stringMatching(message) }),
    );
  });
});

describe('a checkpoint', () => {
  test('holds the last settled generation, not a rebalance under way, and leaves out what was deleted', () => {
    const driver = new GroupDriver().stabilize({ instanceId: 'ünï' }, {});
    driver.join();
    const table = tableOf([
      commit('__proto__', offsetOf(), offsetOf({ partition: 1, offset: 2 ** 52, metadata: '😀' })),
      { kind: 'offsets-deleted', groupId: '__proto__', keys: [{ topicId: 't', partition: 0 }] },
      commit('gone', offsetOf()),
      { kind: 'group-deleted', groupId: 'gone' },
    ]);
    table.get('__proto__').classic = driver.group;

    const [group, ...others] = tableOf(table.checkpoint()).all();
    expect(others).toEqual([]);
    expect([group.id, group.activeAtMs, group.classic.state]).toEqual(['__proto__', 1000, 'Stable']);
    expect(group.classic.settled).toEqual(driver.stored[0]);
    expect(group.offsets.all()).toEqual([offsetOf({ partition: 1, offset: 2 ** 52, metadata: '😀' })]);
  });

  test('of the largest offsets is cut into entries that fit the journal', () => {
    const metadata = '€'.repeat(limits.MAX_OFFSET_METADATA_LENGTH);
    const table = new GroupTable();
    table.apply(commit('g', ...Array.from({ length: 800 }, (_, partition) => offsetOf({ partition, metadata }))));
    const sizes = table.checkpoint().map((entry) => encodeEntry(entry).length);
    expect(sizes.reduce((sum, size) => sum + size)).toBeGreaterThan(MAX_JOURNAL_ENTRY_BYTES);
    expect(Math.max(...sizes)).toBeLessThan(MAX_JOURNAL_ENTRY_BYTES);
  });
});

describe('the room in a slot', () => {
  test('comes back when offsets shrink and groups go', () => {
    const newcomer = emptyGroup('new', 0);
    const table = tableOf([commit('g', offsetOf({ metadata: 'x'.repeat(100) }))]);
    const beforeBytes = table.spareBytes(newcomer);
    table.apply(commit('g', offsetOf()));
    expect(table.spareBytes(newcomer)).toBe(beforeBytes + 100);
    table.apply({ kind: 'group-deleted', groupId: 'g' });
    expect(table.spareBytes(newcomer)).toBe(new GroupTable().spareBytes(newcomer));
  });

  test('is closed to new groups at the limit of their number', () => {
    const table = new GroupTable();
    for (let id = 0; id < limits.MAX_GROUPS_PER_SLOT; id++) table.recount(emptyGroup(`${id}`, 0));
    expect(table.spareBytes(emptyGroup('new', 0))).toBe(0);
    expect(table.spareBytes(table.get('0'))).toBeGreaterThan(0);
  });
});

describe('a sweep', () => {
  const dueMs = 1000 + limits.OFFSETS_RETENTION_MS;
  const topics = { byId: (id) => (id === 'deleted' ? undefined : { id, name: id }) };
  const kindsAt = (table, nowMs) => table.sweep('g', nowMs, topics).map(({ kind }) => kind);

  test('deletes a deserted group at the end of its retention', () => {
    const table = tableOf([commit('g', offsetOf())]);
    expect([kindsAt(table, dueMs - 1), kindsAt(table, dueMs)]).toEqual([[], ['group-deleted']]);
  });

  test('keeps the offsets of members whose subscriptions it cannot read', () => {
    const table = tableOf([commit('g', offsetOf())]);
    table.get('g').classic = new GroupDriver().stabilize({}).group;
    expect(kindsAt(table, 10 * dueMs)).toEqual([]);
  });

  const sweptAt = (table, nowMs) => {
    for (const entry of table.sweep('g', nowMs, topics)) table.apply(entry);
    return table
      .get('g')
      .offsets.all()
      .map(({ topicId }) => topicId);
  };

  test('expires one by one the offsets of a group that only stores them', () => {
    const table = tableOf([
      commit('g', offsetOf()),
      { ...commit('g', offsetOf({ topicId: 'u', sentAtMs: 2000 })), activeAtMs: 2000 },
    ]);
    expect([sweptAt(table, dueMs - 1), sweptAt(table, dueMs)]).toEqual([['t', 'u'], ['u']]);
  });

  test('expires the offsets of topics that the members do not read, and none while they are away', () => {
    const table = tableOf([commit('g', offsetOf(), offsetOf({ topicId: 'u' }))]);
    const metadata = Buffer.from('0000' + '00000001' + '000174' + 'ffffffff', 'hex');
    const { group } = new GroupDriver().stabilize({ protocols: [{ name: 'range', metadata }] });
    Object.assign(table.get('g'), { classic: group, activeAtMs: dueMs });
    expect([sweptAt(table, dueMs - 1), sweptAt(table, dueMs)]).toEqual([['t', 'u'], ['t']]);
    group.leave(group.settled.members, 0);
    expect([group.state, sweptAt(table, dueMs + 1)]).toEqual(['Empty', ['t']]);
  });

  test('deletes the offsets of deleted topics', () => {
    const table = tableOf([commit('g', offsetOf(), offsetOf({ topicId: 'deleted' }))]);
    for (const entry of table.sweep('g', 1000, topics)) table.apply(entry);
    expect(table.get('g').offsets.all()).toEqual([offsetOf()]);
  });
});

test.each([
  ['a loss before the commit', [{ epoch: 3, offset: 1 }], 7, 2],
  ['a later loss at or above the position', [{ epoch: 4, offset: 7 }], 7, 2],
  ['a later loss below it', [{ epoch: 4, offset: 5 }], 5, -1],
  [
    'several later losses',
    [
      { epoch: 4, offset: 2 },
      { epoch: 6, offset: 5 },
    ],
    2,
    -1,
  ],
])('the position read after %s', (_, losses, offset, leaderEpoch) => {
  expect(positionAfter(offsetOf({ metadata: 'm' }), losses)).toEqual({ offset, leaderEpoch, metadata: 'm' });
});

test('subscriptions of any version give their topics, and an unreadable one gives no answer', () => {
  const future = Buffer.from('0063' + '00000002' + '000161' + '000162' + 'ffffffff' + 'beef', 'hex');
  expect(subscribedTopics([future])).toEqual(new Set(['a', 'b']));
  expect(subscribedTopics([future, Buffer.from('00007fffffff', 'hex')])).toBeUndefined();
});
