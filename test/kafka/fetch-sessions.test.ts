/** KIP-227: requests and answers that name only what has changed. */
import { expect, test } from 'vitest';
import { createTopic, fetchRequest, produceValues, valuesIn } from '../support/kafka-requests.ts';
import { connect, weirOnly, wire } from './broker.ts';

/** A session on three empty partitions. `next` gives the values of each partition that the answer names. */
async function openSession(version?) {
  const [connection, topic] = [await connect(), await createTopic(wire, { partitions: 3 })];
  const all = [0, 1, 2].map((partition) => ({ partition }));
  const { sessionId, responses } = await connection.call(
    'Fetch',
    fetchRequest(topic, all, { sessionEpoch: 0 }),
    version,
  );
  expect([sessionId === 0, responses[0].partitions.length]).toEqual([false, 3]);
  let sessionEpoch = 1;
  const send = (changed = [], fields = {}) => {
    const session = { sessionId, sessionEpoch: sessionEpoch++, ...(changed.length === 0 && { topics: [] }), ...fields };
    return connection.call('Fetch', fetchRequest(topic, changed, session), version);
  };
  async function next(changed?, fields?) {
    const answer = await send(changed, fields);
    expect(answer).toMatchObject({ error: 'NONE', sessionId });
    const partitions = answer.responses.flatMap((each) => each.partitions);
    return Object.fromEntries(partitions.map((each) => [each.partitionIndex, valuesIn(each)]));
  }
  return { connection, topic, sessionId, send, next };
}

test.for([7, 12, 18])('version %i names only partitions with news, and forgets on request', async (version) => {
  const { topic, next } = await openSession(version);
  expect(await next()).toEqual({});
  await produceValues(wire, topic, ['a'], { partition: 1 });
  expect(await next()).toEqual({ 1: ['a'] });
  expect(await next()).toEqual({ 1: ['a'] });
  expect(await next([{ partition: 1, fetchOffset: 1 }])).toEqual({});
  await produceValues(wire, topic, ['b'], { partition: 2 });
  const forgottenTopicsData = [{ topic: topic.name, topicId: topic.topicId, partitions: [2] }];
  expect(await next([], { forgottenTopicsData })).toEqual({});
});

test('partitions take turns when the answer has room for one', async () => {
  const { topic, next } = await openSession();
  for (const partition of [0, 1, 2]) await produceValues(wire, topic, [`from ${partition}`], { partition });
  const served = [];
  for (let round = 0; round < 3; round++) served.push(...Object.values(await next([], { maxBytes: 1 })).flat());
  expect(served.sort()).toEqual(['from 0', 'from 1', 'from 2']);
});

test('a wrong epoch is refused, and a closed session is gone', async () => {
  const { send } = await openSession();
  expect(await send([], { sessionEpoch: 9 })).toMatchObject({ error: 'INVALID_FETCH_SESSION_EPOCH' });
  expect(await send([{}], { sessionEpoch: -1 })).toMatchObject({ error: 'NONE', sessionId: 0 });
  expect(await send([], { sessionEpoch: 1 })).toMatchObject({ error: 'FETCH_SESSION_ID_NOT_FOUND' });
});

weirOnly('a session is of no use on another connection', async () => {
  const { sessionId } = await openSession();
  expect(await wire.call('Fetch', { sessionId, sessionEpoch: 1 })).toMatchObject({
    error: 'FETCH_SESSION_ID_NOT_FOUND',
  });
});
