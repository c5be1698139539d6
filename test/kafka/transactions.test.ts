import { describe, expect, test } from 'vitest';
import { isControl, producerEpochOf } from '#protocol/batch-header';
import { readMarker } from '#protocol/markers';
import { EpochMember } from '../support/epoch-member.ts';
import { committedRecordsIn } from '../support/fetched-records.ts';
import { commit, fetchOffset } from '../support/kafka-groups.ts';
import {
  batchesIn,
  createTopic,
  deleteRecords,
  deleteTopic,
  eventually,
  fetchPartition,
  LATEST,
  listOffset,
  produceValues,
  valuesIn,
} from '../support/kafka-requests.ts';
import { TARGET, uniqueName } from '../support/kafka-target.ts';
import {
  committedValues,
  describeProducers,
  forceAbort,
  PROTOCOLS,
  READ_COMMITTED,
  TransactionalProducer,
} from '../support/kafka-transactions.ts';
import { connect, newMember, weirOnly, wire } from './broker.ts';

const OK = { error: 'NONE' };

async function setUp(versions = PROTOCOLS['KIP-890'], fields?) {
  return {
    topic: await createTopic(wire, { partitions: 2 }),
    producer: await new TransactionalProducer(wire, versions).start(fields),
  };
}

async function stableOffsetOf(groupId, topic) {
  const request = { groupId, topics: [{ name: topic.name, partitionIndexes: [0] }], requireStable: true };
  return (await wire.call('OffsetFetch', request, 7)).topics[0].partitions[0];
}

const successorOf = ({ versions, transactionalId }) =>
  new TransactionalProducer(wire, versions, transactionalId).start();

describe.for(Object.entries(PROTOCOLS))('in the %s protocol', ([, versions]) => {
  test('a commit shows the records of all partitions, each followed by a marker', async () => {
    const { topic, producer } = await setUp(versions);
    await producer.send(topic, ['a', 'b']);
    await producer.send(topic, ['c'], { partition: 1 });
    await producer.finish('commit');
    expect(await committedValues(wire, topic)).toEqual(['a', 'b']);
    expect(await committedValues(wire, topic, { partition: 1 })).toEqual(['c']);
    const fetched = await fetchPartition(wire, topic, {}, READ_COMMITTED);
    expect(fetched).toMatchObject({ highWatermark: 3, lastStableOffset: 3, abortedTransactions: [] });
    const marker = batchesIn(fetched.records)[1];
    expect([isControl(marker), readMarker(marker).verdict]).toEqual([true, 'commit']);
    expect(producerEpochOf(marker)).toBe(producer.producerEpoch);
  });

  test('read_committed stops at an open transaction and never shows it once aborted; read_uncommitted does', async () => {
    const { topic, producer } = await setUp(versions);
    await produceValues(wire, topic, ['before']);
    await producer.send(topic, ['doomed']);
    await produceValues(wire, topic, ['after']);
    const view = { highWatermark: 3, lastStableOffset: 1 };
    const [committed, uncommitted] = [
      await fetchPartition(wire, topic, {}, READ_COMMITTED),
      await fetchPartition(wire, topic),
    ];
    expect([committed, uncommitted]).toMatchObject([view, { ...view, abortedTransactions: null }]);
    expect([valuesIn(committed), valuesIn(uncommitted)]).toEqual([['before'], ['before', 'doomed', 'after']]);
    expect(await committedValues(wire, topic, { fetchOffset: 2 })).toEqual([]);

    await producer.finish('abort');
    expect(await committedValues(wire, topic)).toEqual(['before', 'after']);
    expect(await fetchPartition(wire, topic, { fetchOffset: 2 }, READ_COMMITTED)).toMatchObject({
      lastStableOffset: 4,
      abortedTransactions: [{ producerId: producer.producerId, firstOffset: 1 }],
    });
    expect(await fetchPartition(wire, topic)).toMatchObject({ abortedTransactions: null });
  });

  test('interleaved transactions are told apart from every offset on', async () => {
    const { topic, producer: one } = await setUp(versions);
    const two = await new TransactionalProducer(wire, versions).start();
    await one.send(topic, ['x']);
    await two.send(topic, ['1']);
    await one.send(topic, ['x']);
    await one.finish('abort');
    await one.send(topic, ['4']);
    await two.finish('commit');
    await two.send(topic, ['x']);
    await one.finish('commit');
    await two.finish('abort');
    await two.send(topic, ['9']);
    await two.finish('commit');
    for (let fetchOffset = 0; fetchOffset <= 11; fetchOffset++) {
      const expected = ['1', '4', '9'].filter((value) => Number(value) >= fetchOffset);
      expect(await committedValues(wire, topic, { fetchOffset })).toEqual(expected);
    }
  });

  test('an end may be repeated, but not reversed', async () => {
    const { topic, producer } = await setUp(versions);
    await producer.send(topic, ['a']);
    const [repeating, reversing] = [producer.frozen(), producer.frozen()];
    await producer.finish('commit');
    expect([await repeating.end('commit'), await reversing.end('abort')]).toEqual(['NONE', 'INVALID_TXN_STATE']);
    expect(repeating.holder).toEqual(producer.holder);
    expect(await listOffset(wire, topic, LATEST)).toMatchObject({ offset: 2 });
  });

  test('nothing can be committed before anything is written', async () => {
    expect(await (await setUp(versions)).producer.end('commit')).toBe('INVALID_TXN_STATE');
  });

  test('a new producer with the same id aborts what is open, and fences the old one everywhere', async () => {
    const { topic, producer: old } = await setUp(versions);
    const groupId = uniqueName();
    await old.send(topic, ['old']);
    await old.sendOffset(groupId, topic, 5);
    const successor = await successorOf(old);
    expect(successor.producerId).toBe(old.producerId);
    expect((await old.produce(topic, ['late'])).error).toBe('INVALID_PRODUCER_EPOCH');
    expect((await old.produce(topic, ['late'], { partition: 1 })).error).toBe('INVALID_PRODUCER_EPOCH');
    expect((await old.commitOffset(groupId, topic, 6)).error).toBe('INVALID_PRODUCER_EPOCH');
    expect((await old.addPartitions(topic)).error).toBe('PRODUCER_FENCED');
    expect((await old.addGroup(groupId)).error).toBe('PRODUCER_FENCED');
    expect([await old.end('commit'), await old.end('abort')]).toEqual(['PRODUCER_FENCED', 'PRODUCER_FENCED']);
    expect((await old.init(old.holder)).error).toBe('PRODUCER_FENCED');
    await successor.send(topic, ['new']);
    await successor.finish('commit');
    expect(await committedValues(wire, topic)).toEqual(['new']);
    expect(await stableOffsetOf(groupId, topic)).toMatchObject({ ...OK, committedOffset: -1 });
  });

  test('a transaction that outlives its time-out is aborted, and cannot be committed', async () => {
    const { topic, producer } = await setUp(versions, { transactionTimeoutMs: 1 });
    await producer.addPartitions(topic);
    await eventually(() => producer.describe()).toMatchObject({ transactionState: 'CompleteAbort' });
    expect((await producer.produce(topic, ['late'])).error).toBe('INVALID_PRODUCER_EPOCH');
    // Kafka 4.4 gives its own code here for KIP-890. Weir keeps the one on which Kafka Streams recovers.
    const refusal = TARGET === 'kafka' && versions.EndTxn === 5 ? 'INVALID_TXN_STATE' : 'PRODUCER_FENCED';
    expect(await producer.end('commit')).toBe(refusal);
    expect(await fetchPartition(wire, topic)).toMatchObject({ highWatermark: 1, lastStableOffset: 1 });
  });

  test('offsets are unstable until the end, and count only after a commit', async () => {
    const { topic, producer } = await setUp(versions);
    const groupId = uniqueName();
    await commit(wire, groupId, topic, { committedOffset: 1 });
    for (const [verdict, committedOffset] of [
      ['abort', 1],
      ['commit', 9],
    ]) {
      expect(await producer.sendOffset(groupId, topic, 9)).toBe('NONE');
      expect(await fetchOffset(wire, groupId, topic)).toMatchObject({ ...OK, committedOffset: 1 });
      expect(await stableOffsetOf(groupId, topic)).toMatchObject({
        error: 'UNSTABLE_OFFSET_COMMIT',
        committedOffset: -1,
      });
      await producer.finish(verdict);
      expect(await stableOffsetOf(groupId, topic)).toMatchObject({ ...OK, committedOffset });
    }
  });

  test('the offset that was sent last counts, whenever its transaction or another ends', async () => {
    const { topic, producer } = await setUp(versions);
    const [groupId, other] = [uniqueName(), await new TransactionalProducer(wire, versions).start()];
    expect(await producer.sendOffset(groupId, topic, 1)).toBe('NONE');
    expect(await commit(wire, groupId, topic, { committedOffset: 2 })).toBe('NONE');
    await producer.finish('commit');
    expect(await stableOffsetOf(groupId, topic)).toMatchObject({ ...OK, committedOffset: 2 });

    expect(await producer.sendOffset(groupId, topic, 3)).toBe('NONE');
    expect(await other.sendOffset(groupId, topic, 4)).toBe('NONE');
    await other.finish('commit');
    await producer.finish('commit');
    expect(await stableOffsetOf(groupId, topic)).toMatchObject({ ...OK, committedOffset: 4 });
  });

  test('offsets of a member of the consumer protocol are taken at its epoch, and not once it has left', async () => {
    const { topic, producer } = await setUp(versions);
    const member = await new EpochMember(wire, uniqueName(), { subscribedTopicNames: [topic.name] }).holding(2);
    const { groupId, memberId, memberEpoch: generationId } = member;
    const send = (offset, claim) => producer.sendOffset(groupId, topic, offset, { memberId, generationId, ...claim });
    expect([
      await send(1, {}),
      await send(2, { generationId: generationId + 1 }),
      await send(3, { memberId: 'stranger' }),
    ]).toEqual(['NONE', 'ILLEGAL_GENERATION', 'UNKNOWN_MEMBER_ID']);
    await member.heartbeat({ memberEpoch: -1 });
    expect(await send(4, {})).toBe('UNKNOWN_MEMBER_ID');
    await producer.finish('commit');
    expect(await stableOffsetOf(groupId, topic)).toMatchObject({ ...OK, committedOffset: 1 });
  });

  test('offsets are refused for a consumer that is no longer a member, and taken from one that names none', async () => {
    const { topic, producer } = await setUp(versions);
    const { groupId, memberId, generationId } = await (await newMember()).lead();
    const send = (member) => producer.sendOffset(groupId, topic, 3, member);
    expect(await send({ memberId, generationId: generationId - 1 })).toBe('ILLEGAL_GENERATION');
    expect(await send({ memberId: 'stranger', generationId })).toBe('UNKNOWN_MEMBER_ID');
    expect([await send({ memberId, generationId }), await send({})]).toEqual(['NONE', 'NONE']);
    expect(await producer.sendOffset(uniqueName(), topic, 3, { memberId, generationId })).toBe('ILLEGAL_GENERATION');
  });
});

describe('delayed requests', () => {
  test('with KIP-890, a write, an offset or an end from the last transaction cannot touch the next', async () => {
    const { topic, producer } = await setUp();
    await producer.send(topic, ['first']);
    const delayed = producer.frozen();
    await producer.finish('abort');
    expect(producer.producerEpoch).toBe(delayed.producerEpoch + 1);
    await producer.send(topic, ['second']);
    expect((await delayed.produce(topic, ['late'])).error).toBe('INVALID_PRODUCER_EPOCH');
    expect((await delayed.produce(topic, ['late'], { partition: 1 })).error).toBe('INVALID_PRODUCER_EPOCH');
    expect((await delayed.commitOffset(uniqueName(), topic, 1)).error).toBe('INVALID_PRODUCER_EPOCH');
    expect(await delayed.end('abort')).toBe('PRODUCER_FENCED');
    await producer.finish('commit');
    expect(await committedValues(wire, topic)).toEqual(['second']);
  });

  test('with KIP-890, aborting an empty transaction still fences a write that is on its way', async () => {
    const { topic, producer } = await setUp();
    const delayed = producer.frozen();
    await producer.finish('abort');
    expect((await delayed.produce(topic, ['late'])).error).toBe('INVALID_PRODUCER_EPOCH');
  });

  test.for([
    ['TRANSACTION_ABORTABLE', PROTOCOLS.older],
    ['INVALID_TXN_STATE', { Produce: 10, TxnOffsetCommit: 3, EndTxn: 3 }],
  ])('an older client that writes after its abort gets %s, and leaves nothing hanging', async ([error, versions]) => {
    const { topic, producer } = await setUp(versions);
    const groupId = uniqueName();
    await producer.send(topic, ['first']);
    await producer.finish('abort');
    expect((await producer.produce(topic, ['late'])).error).toBe(error);
    expect((await producer.commitOffset(groupId, topic, 1)).error).toBe(error);
    expect(await fetchPartition(wire, topic)).toMatchObject({ highWatermark: 2, lastStableOffset: 2 });
    expect(await stableOffsetOf(groupId, topic)).toMatchObject({ ...OK, committedOffset: -1 });
  });

  test('a retried batch of an open transaction is written once', async () => {
    const { topic, producer } = await setUp();
    const retrying = producer.frozen();
    await producer.send(topic, ['a']);
    expect(await retrying.send(topic, ['a'])).toMatchObject({ baseOffset: 0 });
    await producer.finish('commit');
    expect(await committedValues(wire, topic)).toEqual(['a']);
  });
});

describe('readers', () => {
  test('a fetch that waits at an open transaction is answered by its commit', async () => {
    const { topic, producer } = await setUp();
    await producer.send(topic, ['a']);
    const waiting = fetchPartition(await connect(), topic, {}, { ...READ_COMMITTED, maxWaitMs: 600_000 });
    await producer.send(topic, ['b']);
    await producer.end('commit');
    expect(committedRecordsIn(await waiting).map(({ value }) => String(value))).toEqual(['a', 'b']);
  });

  test('ListOffsets finds nothing past the last stable offset for read_committed', async () => {
    const { topic, producer } = await setUp();
    const nowMs = Date.now();
    await produceValues(wire, topic, ['plain'], { timestamps: [nowMs - 10] });
    await producer.send(topic, ['open'], { timestamps: [nowMs] });
    const offsetsAt = (isolationLevel) =>
      Promise.all(
        [LATEST, nowMs].map(async (timestamp) => {
          const topics = [{ name: topic.name, partitions: [{ partitionIndex: 0, timestamp }] }];
          return (await wire.call('ListOffsets', { replicaId: -1, isolationLevel, topics }, 7)).topics[0].partitions[0]
            .offset;
        }),
      );
    expect([await offsetsAt(0), await offsetsAt(1)]).toEqual([
      [2, 1],
      [1, -1],
    ]);
    await producer.finish('commit');
    expect(await offsetsAt(1)).toEqual([3, 1]);
  });

  test('a transaction whose first records were deleted still holds readers back, and is still aborted', async () => {
    const { topic, producer } = await setUp();
    await producer.send(topic, ['a']);
    await producer.send(topic, ['b']);
    await deleteRecords(wire, topic, 1);
    expect(await fetchPartition(wire, topic, { fetchOffset: 1 }, READ_COMMITTED)).toMatchObject({
      lastStableOffset: 1,
    });
    await producer.finish('abort');
    expect(await committedValues(wire, topic, { fetchOffset: 1 })).toEqual([]);
  });
});

describe('producers', () => {
  test.for([
    ['INVALID_REQUEST', { transactionalId: '' }],
    ['INVALID_REQUEST', { producerId: 7 }],
    ['INVALID_TRANSACTION_TIMEOUT', { transactionTimeoutMs: 0 }],
    ['INVALID_TRANSACTION_TIMEOUT', { transactionTimeoutMs: 900_001 }],
  ])('InitProducerId answers %s to %o', async ([error, fields]) => {
    expect(await new TransactionalProducer(wire).init(fields)).toMatchObject({ error, producerId: -1 });
  });

  test('a producer bumps its own epoch, and gets the same one if it asks again', async () => {
    const { producer } = await setUp();
    const before = producer.holder;
    for (let asked = 0; asked < 2; asked++)
      expect(await producer.init(before)).toMatchObject({ ...OK, producerId: before.producerId, producerEpoch: 1 });
  });

  test('an id that was never given, or another producer id, is refused', async () => {
    const { producer } = await setUp();
    for (const wrong of [{ transactionalId: uniqueName() }, { producerId: producer.producerId + 1 }]) {
      expect(await Object.assign(producer.frozen(), wrong).end('abort')).toBe('INVALID_PRODUCER_ID_MAPPING');
    }
  });

  test('partitions are added all or not at all', async () => {
    const { topic, producer } = await setUp(PROTOCOLS.older);
    expect((await producer.addPartitions(topic, [0, 7])).errors).toEqual([
      'OPERATION_NOT_ATTEMPTED',
      'UNKNOWN_TOPIC_OR_PARTITION',
    ]);
    expect(await producer.describe()).toMatchObject({ transactionState: 'Empty', topics: [] });
  });

  test('a batch outside the open transaction of its producer is refused', async () => {
    const { topic, producer } = await setUp(PROTOCOLS.older);
    await producer.send(topic, ['inside']);
    expect((await producer.produce(topic, ['outside'], { attributes: 0 })).error).toBe('INVALID_TXN_STATE');
  });

  test('a transaction ends although one of its topics has been deleted', async () => {
    const [{ topic, producer }, doomed] = [await setUp(), await createTopic(wire)];
    await producer.send(topic, ['kept']);
    await producer.send(doomed, ['gone']);
    await deleteTopic(wire, { name: doomed.name });
    await producer.finish('commit');
    expect(await committedValues(wire, topic)).toEqual(['kept']);
  });
});

describe('operators', () => {
  test('KIP-890 is announced', async () => {
    const { finalizedFeatures } = await wire.call(
      'ApiVersions',
      { clientSoftwareName: 'wire', clientSoftwareVersion: '1' },
      3,
    );
    expect(finalizedFeatures).toContainEqual({ name: 'transaction.version', minVersionLevel: 2, maxVersionLevel: 2 });
  });

  test('an open transaction is described by its coordinator and by its partition', async () => {
    const { topic, producer } = await setUp();
    const startMs = Date.now();
    await produceValues(wire, topic, ['plain'], { partition: 1 });
    await producer.send(topic, ['a', 'b'], { partition: 1, timestamps: [startMs, startMs] });
    const described = await producer.describe();
    expect(described).toMatchObject({
      ...producer.holder,
      transactionState: 'Ongoing',
      transactionTimeoutMs: 600_000,
      topics: [{ topic: topic.name, partitions: [1] }],
    });
    expect(described.transactionStartTimeMs).toBeGreaterThanOrEqual(startMs);
    const { producerId } = producer;
    expect((await describeProducers(wire, topic, 1)).activeProducers).toEqual([
      {
        producerId,
        producerEpoch: 0,
        lastSequence: 1,
        lastTimestamp: startMs,
        coordinatorEpoch: -1,
        currentTxnStartOffset: 1,
      },
    ]);
    await producer.finish('commit');
    expect(await describeProducers(wire, topic, 1)).toMatchObject({
      activeProducers: [{ producerEpoch: 1, currentTxnStartOffset: -1 }],
    });
    expect((await describeProducers(wire, topic, 2)).error).toBe('UNKNOWN_TOPIC_OR_PARTITION');
    expect((await new TransactionalProducer(wire).describe()).error).toBe('TRANSACTIONAL_ID_NOT_FOUND');
  });

  test('transactions are listed by state, producer, age and pattern', async () => {
    const [{ topic, producer: open }, { producer: idle }] = [await setUp(), await setUp()];
    await open.send(topic, ['a']);
    const list = (filter) =>
      wire.call('ListTransactions', { producerIdFilters: [open.producerId, idle.producerId], ...filter });
    const idsOf = async (filter) =>
      (await list(filter)).transactionStates.map(({ transactionalId }) => transactionalId).sort();
    expect(await idsOf({})).toEqual([open.transactionalId, idle.transactionalId].sort());
    expect(await idsOf({ stateFilters: ['Ongoing'] })).toEqual([open.transactionalId]);
    expect(await idsOf({ stateFilters: ['Ongoing'], durationFilter: 3_600_000 })).toEqual([]);
    expect(await idsOf({ transactionalIdPattern: `.*${idle.transactionalId.slice(-8)}` })).toEqual([
      idle.transactionalId,
    ]);
    expect(await idsOf({ transactionalIdPattern: 'test' })).toEqual([]);
    expect(await list({ stateFilters: ['Asleep'] })).toMatchObject({
      unknownStateFilters: ['Asleep'],
      transactionStates: [],
    });
    expect((await list({ transactionalIdPattern: '(' })).error).toBe('INVALID_REGULAR_EXPRESSION');
  });

  test('a forced abort frees the readers of one partition, unless it names an old epoch', async () => {
    const { topic, producer } = await setUp();
    await producer.init(producer.holder);
    await producer.send(topic, ['stuck']);
    await produceValues(wire, topic, ['behind']);
    expect(await forceAbort(wire, topic, { ...producer.holder, producerEpoch: 0 })).toBe('INVALID_PRODUCER_EPOCH');
    expect(await forceAbort(wire, topic, producer.holder)).toBe('NONE');
    expect(await committedValues(wire, topic)).toEqual(['behind']);
  });

  weirOnly('unlike Kafka, no client can force a commit', async () => {
    const { topic, producer } = await setUp();
    await producer.send(topic, ['open']);
    expect(await forceAbort(wire, topic, { ...producer.holder, transactionResult: true })).toBe('INVALID_REQUEST');
    expect(await committedValues(wire, topic)).toEqual([]);
  });
});
