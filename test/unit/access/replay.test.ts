import { expect, test } from 'vitest';
import { values } from '../queues/rig.ts';
import { ADMIN, ALICE, HOUR_MS, enforced, fetchValues, grant, outcomeOf } from './rig.ts';

const DENIED = 'TOPIC_AUTHORIZATION_FAILED';
const { signal } = new AbortController();

/** Alice may do anything to `jobs` and `work`, but reads back one hour. Values that start with `old` are two hours old. */
function limited(batches: string[][], body) {
  return enforced(async (queue) => {
    const { broker } = queue;
    await grant(broker, 'allow all topic jobs', 'allow all group *');
    const { rules } = broker.access;
    await rules.setReplayLimit(ADMIN, { principal: ALICE.name, patternType: 'prefixed', resourceName: 'jo' }, HOUR_MS);
    await rules.setReplayLimit(ADMIN, { principal: 'User:*', patternType: 'literal', resourceName: '*' }, 9 * HOUR_MS);
    const timeOf = (value) => queue.nowMs - (value.startsWith('old') ? 2 * HOUR_MS : 0);
    for (const batch of batches) await queue.publish(batch.map((value) => ({ value, timestamp: timeOf(value) })));
    await body(queue, broker);
  });
}

const offsetAt = async (broker, at) =>
  (await broker.topics.listOffsets(ALICE, [{ topic: 'jobs', partition: 0, at }]))[0].offset;

test('older records are left out, also inside a batch and behind younger ones', () =>
  limited([['old'], ['old', 'a', 'old'], ['old'], ['b']], async (queue, broker) => {
    for (const isolation of ['uncommitted', 'committed', 'committed-data']) {
      expect(await fetchValues(broker, ALICE, 'jobs', { isolation })).toEqual(['a', 'b']);
    }
    expect(await fetchValues(broker, ADMIN, 'jobs')).toHaveLength(6);
    expect(await Promise.all(['earliest', 0, 'latest'].map((at) => offsetAt(broker, at)))).toEqual([2, 2, 6]);
    await broker.access.rules.setReplayLimit(
      ADMIN,
      { principal: ALICE.name, patternType: 'literal', resourceName: 'jobs' },
      100,
    );
    await queue.sleep(200);
    expect(await fetchValues(broker, ALICE, 'jobs')).toEqual([]);
    expect(await Promise.all(['earliest', 0, 'max-timestamp'].map((at) => offsetAt(broker, at)))).toEqual([6, -1, -1]);
  }));

test('a reader jumps over a long run of old records, and reaches the end of a log that has no others', () =>
  limited(Array(20).fill(['old']), async (queue, broker) => {
    const request = {
      topic: 'jobs',
      from: { at: 'offsets', offsets: [{ partition: 0, offset: 0 }] },
      until: 'end',
      visibility: 'committed',
    };
    const pieces = [];
    for await (const piece of broker.routing.reading.read(ALICE, request, signal)) pieces.push(piece);
    expect([pieces.flatMap(({ records }) => records), pieces.at(-1).nextOffset]).toEqual([[], 20]);
    await queue.publish(['a']);
    const oneBatch = {
      reads: [{ topic: 'jobs', partition: 0, offset: 0, maxBytes: 1 }],
      minBytes: 1,
      maxBytes: 1,
      maxWaitMs: 0,
    };
    expect((await broker.topics.fetch(ALICE, { ...oneBatch, isolation: 'committed-data' }))[0].nextOffset).toBe(20);
  }));

test('a subscription cannot be started or moved past the limit', () =>
  limited([['old', 'a']], async (queue, broker) => {
    const at = (offset) => ({ at: 'offsets', offsets: [{ partition: 0, offset }] });
    const positions = [
      { at: 'earliest' },
      { at: 'time', timestamp: 0 },
      at(0),
      at(1),
      { at: 'time', timestamp: queue.nowMs - 1000 },
    ];
    for (const [index, to] of positions.entries()) {
      const wanted = index < 3 ? DENIED : 'ok';
      expect(await outcomeOf(broker.queues.seek(ALICE, 'work', to))).toBe(wanted);
      expect(await outcomeOf(broker.queues.create(ALICE, { name: `q${index}`, topic: 'jobs', from: to }))).toBe(wanted);
    }
    expect(await outcomeOf(broker.shares.seek(ALICE, 'g', [{ name: 'jobs', ...at(0) }]))).toBe(DENIED);
  }));

test('a worker gets no older record, which stays for others with its attempts uncounted', () =>
  limited([['old', 'a']], async (_, broker) => {
    const receive = (principal) => broker.queues.receive(principal, 'work', { maxRecords: 9, waitMs: 1000 });
    expect(values(await receive(ALICE))).toEqual(['a']);
    await expect(receive(ALICE)).rejects.toThrow('older than 3600000 ms');
    expect(await receive(ADMIN)).toMatchObject([{ offset: 0, attempt: 1 }]);
  }));

test('the dead letters of older records are neither listed nor redriven', () =>
  limited([['old', 'a']], async (queue, broker) => {
    const deliveries = await broker.queues.receive(ADMIN, 'work', { maxRecords: 2 });
    await broker.queues.settle(
      ADMIN,
      'work',
      deliveries.map(({ lease }) => ({ action: 'reject', lease })),
    );
    await queue.sleep(5000);
    const letters = async (principal) => values((await broker.queues.deadLetters(principal, 'work')).deadLetters);
    expect(await letters(ALICE)).toEqual(['a']);
    expect(await broker.queues.redrive(ALICE, 'work')).toEqual({ redriven: 1 });
    expect(await letters(ADMIN)).toEqual(['old']);
  }));

test('a limit does not make a trim take more than was asked', () =>
  limited([['old', 'a']], async (_, broker) => {
    const [topic] = await broker.topics.find(ALICE, ['jobs']);
    const starts = await broker.routing.partitions.deleteRecords(ALICE, topic, {
      before: { at: 'time', timestamp: 1 },
      signal,
    });
    expect(starts).toEqual([{ partition: 0, offset: 0 }]);
  }));

test('older records cannot be sent as dead letters to a topic that the principal reads', () =>
  limited([['old', 'a']], async (queue, broker) => {
    await grant(broker, 'allow all topic dlq.mine');
    const settings = { deadLetterTopic: 'dlq.mine', ttlMs: 1000, onExpiry: 'dead-letter' };
    const updated = await outcomeOf(broker.queues.update(ALICE, 'work', settings));
    await outcomeOf(broker.queues.receive(ALICE, 'work', { maxRecords: 9, waitMs: 1000 }));
    await queue.sleep(5000);
    expect([updated, await fetchValues(broker, ALICE, 'dlq.mine').catch(() => [])]).toEqual([DENIED, []]);
    expect(await outcomeOf(broker.queues.create(ALICE, { name: 'q', topic: 'jobs', settings }))).toBe(DENIED);
    for (const deadLetterTopic of ['', 'dlq.work']) {
      expect(await outcomeOf(broker.queues.update(ALICE, 'work', { deadLetterTopic }))).toBe('ok');
    }

    const configure = (principal, name, value) => {
      const edits = [{ name: `errors.deadletterqueue.${name}`, value }];
      return outcomeOf(broker.groups.configs.configure(principal, [{ name: 'g', mode: 'edit', edits }]));
    };
    expect(await configure(ALICE, 'topic.name', 'dlq.mine')).toBe('GROUP_AUTHORIZATION_FAILED');
    expect(await configure(ALICE, 'copy.record.enable', ' TRUE')).toBe('GROUP_AUTHORIZATION_FAILED');
    expect(await configure(ALICE, 'copy.record.enable', 'false')).toBe('ok');
    expect(await configure(ADMIN, 'topic.name', 'dlq.mine')).toBe('ok');
  }));
