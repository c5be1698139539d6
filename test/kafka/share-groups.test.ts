/** KIP-932: queues for Kafka's clients. */
import { describe, expect, test } from 'vitest';
import { buildBatch, readRecords } from '#protocol/records';
import { configureGroup, EpochMember } from '../support/epoch-member.ts';
import { commit } from '../support/kafka-groups.ts';
import {
  batchesIn,
  createTopic,
  eventually,
  fetchPartition,
  produce,
  produceValues,
  retry,
} from '../support/kafka-requests.ts';
import { uniqueName } from '../support/kafka-target.ts';
import {
  ACCEPT,
  RECORD_LIMIT,
  REJECT,
  RELEASE,
  RENEW,
  shareGroup,
  ShareMember,
  sharePosition,
} from '../support/share-member.ts';
import { TransactionalProducer } from '../support/kafka-transactions.ts';
import { connect, MISSING_TOPIC, newMember, weirOnly, wire } from './broker.ts';

const SHORT_LOCK = { 'share.record.lock.duration.ms': 1000 };

/** A topic with these batches, and a member of a new group that reads it. `another` adds a member. */
async function queueOf(batches = [], configs = {}) {
  const [topic, groupId] = [await createTopic(wire), await shareGroup(wire, configs)];
  for (const values of batches) await produceValues(wire, topic, values);
  const another = async () => new ShareMember(await connect(), groupId, topic).holding(1);
  const position = () => sharePosition(wire, groupId, topic);
  return { topic, groupId, another, position, member: await another() };
}

async function deadLettersIn(topic, count) {
  return retry(async () => {
    const letters = batchesIn((await fetchPartition(wire, topic)).records).flatMap((batch) => readRecords(batch));
    expect(letters).toHaveLength(count);
    return letters.map(({ value, headers }) => ({
      value: value && String(value),
      ...Object.fromEntries(headers.map((header) => [header.key.replace('__dlq.errors.', ''), String(header.value)])),
    }));
  });
}

describe('delivery', () => {
  test('members share a partition; only a released record comes back, with its count', async () => {
    const { member, another, position } = await queueOf([['a', 'b', 'c'], ['d']]);
    const other = await another();
    expect(await member.next({ maxRecords: 3 })).toEqual(['a@1', 'b@1', 'c@1']);
    expect(await other.next()).toEqual(['d@1']);
    expect(await member.acknowledge([0, 2, ACCEPT, RELEASE, REJECT])).toBe('NONE');
    await eventually(position).toMatchObject({ lag: 2 });
    expect(await other.next()).toEqual(['b@2']);
    expect(
      await other.fetch({}, [
        [1, 1, ACCEPT],
        [3, 3, ACCEPT],
      ]),
    ).toMatchObject({ acknowledgeErrorCode: 0, got: [] });
    await eventually(position).toMatchObject({ lag: 0 });
  });

  test('a fetch goes on to the end of a batch, unless it asks for the record limit', async () => {
    const { member } = await queueOf([
      ['a', 'b', 'c'],
      ['d', 'e', 'f'],
    ]);
    expect(await member.next({ maxRecords: 2 })).toEqual(['a@1', 'b@1', 'c@1']);
    expect(await member.next({ maxRecords: 2, ...RECORD_LIMIT })).toEqual(['d@1', 'e@1']);
    expect(await member.next({ maxRecords: 2, ...RECORD_LIMIT })).toEqual(['f@1']);
  });

  test('acquired ranges end with the stored batch in which they reach the batch size', async () => {
    const { member } = await queueOf([['a'], ['b', 'c'], ['d', 'e'], ['f']]);
    expect(
      (
        await retry(async () => {
          const { acquiredRecords } = await member.fetch({ maxWaitMs: 500, batchSize: 2 });
          expect(acquiredRecords).not.toEqual([]);
          return acquiredRecords;
        })
      ).map(({ firstOffset, lastOffset }) => [firstOffset, lastOffset]),
    ).toEqual([
      [0, 2],
      [3, 4],
      [5, 5],
    ]);
  });

  test('a fetch waits for its least size, and at the end of its wait takes what there is', async () => {
    const { topic, member } = await queueOf([['a']]);
    expect(await member.next({ minBytes: 1000, maxWaitMs: 200 })).toEqual(['a@1']);
    await produceValues(wire, topic, ['b']);
    const waiting = member.fetch({ minBytes: 1000, maxWaitMs: 120_000 });
    const large = 'c'.repeat(1000);
    await produceValues(wire, topic, [large]);
    expect((await waiting).got).toEqual(['b@1', `${large}@1`]);
  });

  test('a new group starts at the end, and a waiting fetch gets what is produced', async () => {
    const { topic, member } = await queueOf([['old']], { 'share.auto.offset.reset': 'latest' });
    expect(await member.fetch({ maxWaitMs: 500 })).toMatchObject({ error: 'NONE', got: [] });
    const waiting = member.fetch({ maxWaitMs: 120_000 });
    await produceValues(wire, topic, ['new']);
    expect((await waiting).got).toEqual(['new@1']);
  });

  weirOnly('records of an open transaction wait for it, and those of an aborted one never come', async () => {
    const { topic, member, position } = await queueOf();
    const producer = await new TransactionalProducer(wire).start();
    await producer.send(topic, ['aborted']);
    await producer.finish('abort');
    await producer.send(topic, ['open']);
    expect(await member.fetch({ maxWaitMs: 100 })).toMatchObject({ error: 'NONE', got: [] });
    await producer.finish('commit');
    expect(await member.next()).toEqual(['open@1']);
    expect(await member.acknowledge([2, 2, ACCEPT])).toBe('NONE');
    await eventually(position).toMatchObject({ startOffset: 4, lag: 0 });
  });

  test('a group can start a duration ago', async () => {
    const topic = await createTopic(wire);
    await produceValues(wire, topic, ['old'], { timestamps: [Date.now() - 2 * 3_600_000] });
    await produceValues(wire, topic, ['recent']);
    const groupId = await shareGroup(wire, { 'share.auto.offset.reset': 'by_duration:PT1H' });
    expect(await (await new ShareMember(await connect(), groupId, topic).holding(1)).next()).toEqual(['recent@1']);
  });

  test('a lock that runs out passes to another member, and the late acknowledgement is refused', async () => {
    const { member, another } = await queueOf([['a']], SHORT_LOCK);
    expect(await member.next()).toEqual(['a@1']);
    expect(await (await another()).next()).toEqual(['a@2']);
    expect(await member.acknowledge([0, 0, ACCEPT])).toBe('INVALID_RECORD_STATE');
  });

  test('a renewed lock is still held, unless the group forbids renewing', async () => {
    const { member, groupId } = await queueOf([['a']]);
    await member.next();
    expect(await member.acknowledge([0, 0, RENEW])).toBe('NONE');
    const renewal = { isRenewAck: true, maxRecords: 0, maxBytes: 0, minBytes: 0 };
    expect(await member.fetch(renewal, [[0, 0, RENEW]])).toMatchObject({
      acknowledgeErrorCode: 0,
      acquisitionLockTimeoutMs: 30_000,
    });
    await configureGroup(wire, groupId, { 'share.renew.acknowledge.enable': false });
    await eventually(() => member.acknowledge([0, 0, RENEW])).toBe('INVALID_RECORD_STATE');
    expect(await member.acknowledge([0, 0, ACCEPT])).toBe('NONE');
  });

  test('what a member holds comes back when its session or its connection closes', async () => {
    const { member, another } = await queueOf([['a', 'b']], { 'share.record.lock.duration.ms': 60_000 });
    const [second, third] = [await another(), await another()];
    await member.next();
    expect(await member.closeSession([0, 0, ACCEPT])).toBe('NONE');
    expect(await second.next()).toEqual(['b@2']);
    second.wire.close();
    expect(await third.next()).toEqual(['b@3']);
  });

  test.each([
    ['a record that another member holds', [[0, 1, ACCEPT]], 'INVALID_RECORD_STATE'],
    [
      'ranges that overlap',
      [
        [0, 1, ACCEPT],
        [0, 0, ACCEPT],
      ],
      'INVALID_REQUEST',
    ],
    ['too many types', [[0, 0, ACCEPT, ACCEPT]], 'INVALID_REQUEST'],
    ['an unknown type', [[0, 0, 9]], 'INVALID_REQUEST'],
  ])('acknowledging %s changes nothing', async (_, acknowledgements, error) => {
    const { member, another } = await queueOf([['a'], ['b']]);
    await member.next({ maxRecords: 1 });
    await (await another()).next();
    expect(await member.acknowledge(...acknowledgements)).toBe(error);
    expect(await member.acknowledge([0, 0, RELEASE])).toBe('NONE');
    expect(await member.next()).toEqual(['a@2']);
  });

  test('a session must exist, and be at the epoch', async () => {
    const { member, groupId } = await queueOf();
    expect((await member.fetch({ shareSessionEpoch: 4 })).error).toBe('SHARE_SESSION_NOT_FOUND');
    expect(await member.acknowledge()).toBe('INVALID_SHARE_SESSION_EPOCH');
    await member.fetch();
    expect((await member.fetch({ shareSessionEpoch: 4 })).error).toBe('INVALID_SHARE_SESSION_EPOCH');
    expect((await new ShareMember(wire, groupId, MISSING_TOPIC).fetch()).error).toBe('UNKNOWN_TOPIC_ID');
  });
});

describe('giving up', () => {
  test.for([false, true])('a rejected or exhausted record gets a dead letter (copying records: %s)', async (copies) => {
    const configs = { 'errors.deadletterqueue.group.enable': true };
    const letters = await createTopic(wire, { name: uniqueName('dlq.test'), configs });
    const { member, topic, groupId, position } = await queueOf([['a', 'b']], {
      'share.delivery.count.limit': 2,
      'errors.deadletterqueue.topic.name': letters.name,
      'errors.deadletterqueue.copy.record.enable': copies,
    });
    await member.next();
    await member.acknowledge([0, 1, REJECT, RELEASE]);
    await deadLettersIn(letters, 1);
    expect(await member.next()).toEqual(['b@2']);
    await member.acknowledge([1, 1, RELEASE]);
    const origin = { topic: topic.name, partition: '0', group: groupId };
    expect(await deadLettersIn(letters, 2)).toMatchObject([
      { ...origin, offset: '0', 'delivery.count': '1', value: copies ? 'a' : null },
      { ...origin, offset: '1', 'delivery.count': '2', value: copies ? 'b' : null },
    ]);
    await eventually(position).toMatchObject({ lag: 0 });
  });

  weirOnly('a topic that has not allowed it is refused as the dead-letter topic', async () => {
    const closed = await createTopic(wire, { name: uniqueName('dlq.test') });
    for (const name of [closed.name, 'payments']) {
      expect(await configureGroup(wire, uniqueName(), { 'errors.deadletterqueue.topic.name': name })).toBe(
        'INVALID_CONFIG',
      );
    }
  });
});

describe('the group', () => {
  test('gives each member a part of every topic, and every partition a member', async () => {
    const [wide, narrow] = [await createTopic(wire, { partitions: 4 }), await createTopic(wire)];
    const groupId = await shareGroup(wire);
    const members = [new ShareMember(wire, groupId, wide), new ShareMember(wire, groupId, wide)];
    for (const member of members) await member.join({ subscribedTopicNames: [wide.name, narrow.name] });
    await retry(async () => {
      for (const member of members) await member.heartbeat();
      const covered = (topic) => [...new Set(members.flatMap((member) => member.partitionsOf(topic)))].sort();
      expect([covered(wide), covered(narrow), members.every(({ count }) => count >= 2)]).toEqual([
        [0, 1, 2, 3],
        [0],
        true,
      ]);
    });
  });

  test('shares its id with no other type of group', async () => {
    const { groupId, topic } = await queueOf();
    const consumer = new EpochMember(wire, groupId, { subscribedTopicNames: [topic.name] });
    expect((await consumer.join()).error).toBe('GROUP_ID_NOT_FOUND');
    expect((await (await newMember(groupId)).join()).error).toBe('INCONSISTENT_GROUP_PROTOCOL');
    expect(await commit(wire, groupId, topic, { committedOffset: 0 })).toBe('GROUP_ID_NOT_FOUND');
    const classic = await (await newMember()).lead();
    expect((await new ShareMember(wire, classic.groupId, topic).join()).error).toBe('GROUP_ID_NOT_FOUND');
  });

  test('is reset or deleted only when empty, and then delivers again', async () => {
    const { member, groupId, topic, another, position } = await queueOf([['a'], ['b']]);
    const topics = [{ topicName: topic.name, partitions: [{ partitionIndex: 0, startOffset: 1 }] }];
    const reset = async () => (await wire.call('AlterShareGroupOffsets', { groupId, topics })).error;
    const deleteGroup = async () => (await wire.call('DeleteGroups', { groupsNames: [groupId] })).results[0].error;
    const finish = async (each, firstOffset) => {
      expect(await each.closeSession([firstOffset, 1, ACCEPT])).toBe('NONE');
      await each.heartbeat({ memberEpoch: -1 });
      // Apache Kafka keeps its cached state of a partition until the group's last connection closes.
      each.wire.close();
    };
    await member.next();
    expect([await reset(), await deleteGroup()]).toEqual(['NON_EMPTY_GROUP', 'NON_EMPTY_GROUP']);
    await finish(member, 0);
    expect(await reset()).toBe('NONE');
    const successor = await another();
    expect(await successor.next()).toEqual(['b@1']);
    await finish(successor, 1);
    expect(await deleteGroup()).toBe('NONE');
    expect(await position()).toMatchObject({ startOffset: -1 });
  });
});

describe('what Apache Kafka lacks:', () => {
  /** One batch of `[value, key, headers]`. */
  async function publish(topic, ...records) {
    const toRecord = ([value, key, headers = {}]) => ({
      timestamp: Date.now(),
      key: key && Buffer.from(key),
      value: Buffer.from(value),
      headers: Object.entries(headers).map(([name, text]) => ({ key: name, value: Buffer.from(String(text)) })),
    });
    expect(await produce(wire, topic, buildBatch({ records: records.map(toRecord) }))).toMatchObject({ error: 'NONE' });
  }

  weirOnly('one held record stalls no other', async () => {
    const { member, another, position } = await queueOf([['slow'], Array(10_000).fill('x')]);
    const other = await another();
    await member.next({ maxRecords: 1 });
    for (let next = 1; next <= 10_000;) {
      const { length } = await other.next({ maxRecords: 1000, ...RECORD_LIMIT });
      expect(await other.acknowledge([next, (next += length) - 1, ACCEPT])).toBe('NONE');
    }
    expect(await position()).toMatchObject({ startOffset: 0, lag: 1 });
  });

  weirOnly('a delayed record waits, an urgent one goes first, and a repeat is dropped', async () => {
    const { member, topic } = await queueOf([], { 'weir.priorities': 'strict' });
    const dueMs = Date.now() + 500;
    await publish(
      topic,
      ['tomorrow', null, { 'weir-deliver-at': dueMs + 86_400_000 }],
      ['plain', null, { 'weir-dedup-id': 'x' }],
      ['repeat', null, { 'weir-dedup-id': 'x' }],
      ['urgent', null, { 'weir-priority': 9 }],
      ['soon', null, { 'weir-deliver-at': dueMs }],
    );
    const one = { maxRecords: 1, ...RECORD_LIMIT };
    expect([await member.next(one), await member.next(one), await member.next()]).toEqual([
      ['urgent@1'],
      ['plain@1'],
      ['soon@1'],
    ]);
    expect(Date.now()).toBeGreaterThanOrEqual(dueMs);
  });

  weirOnly('a batch without headers still yields to an urgent record, and still expires', async () => {
    const { member, topic, groupId, position } = await queueOf([['a', 'b']], { 'weir.priorities': 'strict' });
    await publish(topic, ['urgent', null, { 'weir-priority': 9 }]);
    await eventually(position).toMatchObject({ lag: 3 });
    expect(await member.next({ maxRecords: 1 })).toEqual(['urgent@1']);
    expect(await member.next({ maxRecords: 1 })).toEqual(['a@1', 'b@1']);
    expect(await configureGroup(wire, groupId, { 'weir.ttl.ms': 60_000 })).toBe('NONE');
    await produceValues(wire, topic, ['stale', 'fresh'], { timestamps: [Date.now() - 120_000, Date.now()] });
    expect(await member.next()).toEqual(['fresh@1']);
  });

  weirOnly('a released record backs off, and holds up only its own key', async () => {
    const { member, topic, groupId } = await queueOf([], { 'weir.order': 'key', 'weir.backoff.ms': 3_600_000 });
    await publish(topic, ['a1', 'a'], ['a2', 'a'], ['b1', 'b'], ['b2', 'b']);
    expect(await member.next()).toEqual(['a1@1', 'b1@1']);
    expect(
      (
        await member.fetch({}, [
          [0, 0, RELEASE],
          [2, 2, ACCEPT],
        ])
      ).got,
    ).toEqual(['b2@1']);
    expect(await configureGroup(wire, groupId, { 'weir.order': 'none' })).toBe('INVALID_CONFIG');
    expect(await configureGroup(wire, groupId, { 'weir.backoff.ms': 0 })).toBe('NONE');
    expect((await member.fetch({}, [[3, 3, RELEASE]])).got).toEqual(['b2@2']);
  });

  weirOnly('a record that kills its consumers is given up, and its neighbours are not', async () => {
    const { member, another, position } = await queueOf([['a', 'poison', 'c']]);
    const done = [];
    let consumer = member;
    await retry(async () => {
      const { got, acquiredRecords } = await consumer.fetch({ maxWaitMs: 50 });
      if (got.some((each) => each.startsWith('poison'))) {
        consumer.wire.close();
        consumer = await another();
      } else if (got.length > 0) {
        done.push(...got.map((each) => each[0]));
        await consumer.acknowledge(
          ...acquiredRecords.map(({ firstOffset, lastOffset }) => [firstOffset, lastOffset, ACCEPT]),
        );
      }
      expect(await position()).toMatchObject({ lag: 0 });
    });
    expect(done.sort()).toEqual(['a', 'c']);
  });

  weirOnly('a retry costs its own bytes, not those of its batch', async () => {
    const { member } = await queueOf([Array(100).fill('x'.repeat(1000))]);
    await member.next();
    const { records, got } = await member.fetch({}, [[7, 7, RELEASE]]);
    expect([got.length, records.length < 1200]).toEqual([1, true]);
  });
});
