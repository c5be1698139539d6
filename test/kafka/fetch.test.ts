import { describe, expect, test } from 'vitest';
import { baseOffsetOf } from '#protocol/batch-header';
import {
  batchOf,
  createTopic,
  deleteRecords,
  deleteTopic,
  describeTopic,
  fetchPartition,
  fetchRequest,
  fetchValues,
  produceValues,
  valuesIn,
} from '../support/kafka-requests.ts';
import { connect, MISSING_TOPIC, wire } from './broker.ts';

const NOTHING = Buffer.alloc(0);
/** Longer than any test may take, so an answer shows that the fetch did not wait it out. */
const FOR_EVER_MS = 600_000;

async function topicWith(...batches: string[][]) {
  const topic = await createTopic(wire);
  for (const values of batches) await produceValues(wire, topic, values);
  return topic;
}

async function timed(work) {
  const startMs = performance.now();
  return { answer: await work(), tookMs: performance.now() - startMs };
}

test('an empty partition has records of length 0, not null', async () => {
  expect(await fetchPartition(wire, await topicWith())).toMatchObject({
    error: 'NONE',
    highWatermark: 0,
    lastStableOffset: 0,
    logStartOffset: 0,
    preferredReadReplica: -1,
    records: NOTHING,
  });
});

test('an offset in the middle of a batch gets that whole batch, and those after it', async () => {
  const fetched = await fetchPartition(wire, await topicWith(['a'], ['b', 'c', 'd'], ['e']), { fetchOffset: 2 });
  expect([baseOffsetOf(fetched.records), fetched.highWatermark]).toEqual([1, 5]);
  expect(valuesIn(fetched)).toEqual(['b', 'c', 'd', 'e']);
});

test('a record can be read on another connection as soon as it is acknowledged', async () => {
  const [topic, reader] = [await topicWith(), await connect()];
  for (let offset = 0; offset < 50; offset++) {
    await produceValues(wire, topic, [String(offset)]);
    expect(await fetchValues(reader, topic, { fetchOffset: offset })).toEqual([String(offset)]);
  }
});

test('without transactions, read_committed sees everything; only it gets a list of aborts', async () => {
  const topic = await topicWith(['a', 'b']);
  const committed = await fetchPartition(wire, topic, {}, { isolationLevel: 1 });
  expect(committed).toMatchObject({ lastStableOffset: 2, abortedTransactions: [] });
  expect(valuesIn(committed)).toEqual(['a', 'b']);
  expect(await fetchPartition(wire, topic)).toMatchObject({ lastStableOffset: 2, abortedTransactions: null });
});

describe('size limits', () => {
  const big = (letter) => letter.repeat(1000);
  const BATCH_BYTES = batchOf([big('a')]).length;

  /** Partition 0 is empty; 1 and 2 have three batches each. */
  async function fetchAll(partitionMaxBytes, maxBytes) {
    const topic = await createTopic(wire, { partitions: 3 });
    for (const partition of [1, 2]) {
      for (const letter of 'abc') await produceValues(wire, topic, [big(letter)], { partition });
    }
    const wanted = [0, 1, 2].map((partition) => ({ partition, partitionMaxBytes }));
    const { partitions } = (await wire.call('Fetch', fetchRequest(topic, wanted, { maxBytes }))).responses[0];
    expect(partitions.map(({ highWatermark }) => highWatermark)).toEqual([0, 3, 3]);
    return partitions.map((fetched) =>
      valuesIn(fetched)
        .map((value) => value[0])
        .join(''),
    );
  }

  test('a first batch above both is sent whole, for the first partition with records only', async () => {
    expect(await fetchAll(10, 10)).toEqual(['', 'a', '']);
  });

  test("the partition's limit cuts each partition's tail", async () => {
    expect(await fetchAll(2 * BATCH_BYTES + 10, 1 << 20)).toEqual(['', 'ab', 'ab']);
  });

  test("the request's limit is spent in the order of the partitions", async () => {
    expect(await fetchAll(1 << 20, 4 * BATCH_BYTES)).toEqual(['', 'abc', 'a']);
  });

  test('a small batch is never sent in place of a large one before it', async () => {
    const topic = await topicWith(['a'], [big('b')], ['c']);
    expect(await fetchValues(wire, topic, { partitionMaxBytes: 500 })).toEqual(['a']);
  });
});

describe('waiting', () => {
  test('an idle fetch waits out its time', async () => {
    const topic = await topicWith(['a']);
    const { answer, tookMs } = await timed(() => fetchPartition(wire, topic, { fetchOffset: 1 }, { maxWaitMs: 400 }));
    expect(answer).toMatchObject({ error: 'NONE', highWatermark: 1, records: NOTHING });
    expect(tookMs).toBeGreaterThan(380);
  });

  test('a write to any of its partitions ends the wait', async () => {
    const [topic, reader] = [await createTopic(wire, { partitions: 2 }), await connect()];
    const waiting = reader.call('Fetch', fetchRequest(topic, [{}, { partition: 1 }], { maxWaitMs: FOR_EVER_MS }));
    await produceValues(wire, topic, ['a'], { partition: 1 });
    expect((await waiting).responses[0].partitions.map(valuesIn)).toEqual([[], ['a']]);
  });

  test('it goes on until there are min bytes', async () => {
    const [topic, reader] = [await topicWith(['a']), await connect()];
    const waiting = fetchPartition(reader, topic, {}, { minBytes: 1000, maxWaitMs: FOR_EVER_MS });
    for (const value of ['b', 'c'.repeat(1000)]) await produceValues(wire, topic, [value]);
    expect(valuesIn(await waiting)).toHaveLength(3);
  });

  test('at its end, less than min bytes is sent', async () => {
    const topic = await topicWith(['a']);
    const { answer, tookMs } = await timed(() => fetchPartition(wire, topic, {}, { minBytes: 1000, maxWaitMs: 400 }));
    expect(valuesIn(answer)).toEqual(['a']);
    expect(tookMs).toBeGreaterThan(380);
  });

  test('min bytes of 0 does not wait', async () => {
    const fetched = await fetchPartition(wire, await topicWith(), {}, { minBytes: 0, maxWaitMs: FOR_EVER_MS });
    expect(fetched).toMatchObject({ error: 'NONE', records: NOTHING });
  });

  test('deleting the topic ends the wait with an error', async () => {
    const [topic, reader] = [await topicWith(), await connect()];
    const waiting = fetchPartition(reader, topic, {}, { maxWaitMs: FOR_EVER_MS });
    await deleteTopic(wire, { name: topic.name });
    expect((await waiting).error).toMatch(/^(UNKNOWN_TOPIC_(ID|OR_PARTITION)|NOT_LEADER_OR_FOLLOWER)$/);
  });

  test('an idle consumer that asks for a session waits in its later fetches too', async () => {
    const topic = await topicWith();
    const { sessionId, error } = await wire.call('Fetch', fetchRequest(topic, [{}], { sessionEpoch: 0 }));
    expect(error).toBe('NONE');
    // A broker may decline the session. If it grants one, the next fetch names no topic.
    const session = sessionId === 0 ? { sessionEpoch: 0 } : { sessionId, sessionEpoch: 1, topics: [] };
    const { answer, tookMs } = await timed(() =>
      wire.call('Fetch', fetchRequest(topic, [{}], { maxWaitMs: 400, ...session })),
    );
    expect(answer.error).toBe('NONE');
    expect(tookMs).toBeGreaterThan(380);
  });
});

describe('errors come at once, with records of length 0:', () => {
  const failure = (topic, wanted, version?) => fetchPartition(wire, topic, wanted, { maxWaitMs: FOR_EVER_MS, version });

  test('an offset past the end, or before the start', async () => {
    const topic = await topicWith(['a'], ['b']);
    await deleteRecords(wire, topic, 1);
    for (const fetchOffset of [3, 2 ** 62, 0, -1]) {
      expect(await failure(topic, { fetchOffset })).toMatchObject({ error: 'OFFSET_OUT_OF_RANGE', records: NOTHING });
    }
  });

  test('an unknown topic name, topic id or partition', async () => {
    const unknown = { error: 'UNKNOWN_TOPIC_OR_PARTITION', highWatermark: -1, records: NOTHING };
    expect(await failure(MISSING_TOPIC, {}, 12)).toMatchObject(unknown);
    expect(await failure(MISSING_TOPIC, {})).toMatchObject({ ...unknown, error: 'UNKNOWN_TOPIC_ID' });
    expect(await failure(await topicWith(), { partition: 1 })).toMatchObject(unknown);
  });

  test('a leader epoch from the future', async () => {
    const topic = await topicWith(['a']);
    const { leaderEpoch } = (await describeTopic(wire, topic.name)).partitions[0];
    expect(await fetchValues(wire, topic, { currentLeaderEpoch: leaderEpoch })).toEqual(['a']);
    expect(await failure(topic, { currentLeaderEpoch: leaderEpoch + 1 })).toMatchObject({
      error: 'UNKNOWN_LEADER_EPOCH',
      records: NOTHING,
    });
  });

  test('a session that the broker does not have', async () => {
    const request = fetchRequest(await topicWith(), [{}], {
      sessionId: 12345,
      sessionEpoch: 3,
      maxWaitMs: FOR_EVER_MS,
    });
    expect(await wire.call('Fetch', request)).toMatchObject({ error: 'FETCH_SESSION_ID_NOT_FOUND', responses: [] });
  });
});
