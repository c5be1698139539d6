/** What brokers remember of fetch and share sessions is bounded, and the room comes back. */
import { describe, expect, test } from 'vitest';
import * as share from '#broker/share/sessions';
import { FetchSessions, MAX_SESSION_PARTITIONS } from '#gateway/kafka/fetch-sessions';

const partitionsUpTo = (length) => Array.from({ length }, (_, partition) => ({ topicId: 't', partition }));
const refusal = (code) => expect.objectContaining({ code });

test('past the partitions of all fetch sessions, a consumer is served without one', () => {
  const sessions = new FetchSessions();
  const connect = () => {
    const connection = new AbortController();
    const context = { signal: connection.signal, version: 13, runtime: { random: { fraction: () => 0.5 } } };
    const fetch = (count, session = { sessionId: 0, sessionEpoch: 0 }) => {
      const topics = [{ topic: '', topicId: 't', partitions: partitionsUpTo(count) }];
      return sessions.plan({ ...session, topics, forgottenTopicsData: [] }, context);
    };
    return { connection, fetch };
  };
  const [wide, growing, late] = [connect(), connect(), connect()];
  expect(wide.fetch(MAX_SESSION_PARTITIONS - 1).sessionId).not.toBe(0);
  const { sessionId } = growing.fetch(1);
  expect(late.fetch(1)).toMatchObject({ sessionId: 0, wanted: [{ partition: 0 }] });
  expect(() => growing.fetch(2, { sessionId, sessionEpoch: 1 })).toThrow(refusal('FETCH_SESSION_ID_NOT_FOUND'));
  expect([late.fetch(2).sessionId, late.fetch(1).sessionId]).toEqual([0, sessionId]);
  wide.connection.abort();
  expect(growing.fetch(2).sessionId).not.toBe(0);
});

describe('share sessions', () => {
  const open = (sessions, memberId, connection = new AbortController()) =>
    sessions.enter({ groupId: 'g', memberId, epoch: 0, connection: connection.signal });

  test('are refused past their number, but for members that have one, until a connection ends', () => {
    const [sessions, first] = [new share.ShareSessions(), new AbortController()];
    for (let id = 0; id < share.MAX_SHARE_SESSIONS; id++) open(sessions, `${id}`, id === 0 ? first : undefined);
    expect(() => open(sessions, 'late')).toThrow(refusal('SHARE_SESSION_LIMIT_REACHED'));
    open(sessions, '1');
    first.abort();
    open(sessions, 'late');
    expect(sessions.size).toBe(share.MAX_SHARE_SESSIONS);
  });

  test('are closed if they would pass the partitions of all, which frees what they had', () => {
    const sessions = new share.ShareSessions();
    sessions.update(open(sessions, 'wide'), partitionsUpTo(share.MAX_SESSION_PARTITIONS - 1), []);
    const growing = open(sessions, 'growing');
    sessions.update(growing, partitionsUpTo(1), []);
    expect(() => sessions.update(growing, partitionsUpTo(2), [])).toThrow(refusal('SHARE_SESSION_LIMIT_REACHED'));
    sessions.update(open(sessions, 'late'), partitionsUpTo(1), []);
    expect([growing.isClosed, sessions.size]).toEqual([true, 2]);
  });
});
