import { CODECS } from '#protocol/compression/payload';
import { describe, expect, it } from 'vitest';
import { PRINCIPAL } from '../../support/simulated-broker.ts';
import { Queue, numbered, values } from './rig.ts';

const DAY_MS = 86_400_000;
const scheduled = (value, timeMs) => ({ value, headers: { 'weir-deliver-at': timeMs } });

function commit({ broker }, group, offsets) {
  const commits = offsets.map((offset, partition) => ({
    topic: 'jobs',
    partition,
    offset,
    leaderEpoch: -1,
    metadata: '',
  }));
  return broker.groups.commitOffsets(PRINCIPAL, group, {
    claim: { memberId: '', instanceId: null, generation: -1 },
    positions: commits,
  });
}

describe('a subscription', () => {
  it('has defaults, and refuses what is out of range by name', () =>
    Queue.run({}, async (queue) => {
      const defaults = { mode: 'shared', leaseMs: 30_000, maxAttempts: 5, deadLetterTopic: 'dlq.work' };
      expect(await queue.call('describe')).toMatchObject({ topic: 'jobs', partitions: 1, settings: defaults });
      await expect(queue.create()).rejects.toMatchObject({ code: 'SUBSCRIPTION_ALREADY_EXISTS' });
      await expect(queue.sibling('a b')).rejects.toThrow('not a valid subscription name');
      await expect(queue.sibling('b', {}, 'nowhere')).rejects.toThrow('There is no topic "nowhere"');
      for (const [settings, message] of [
        [{ leaseMs: 5 }, 'leaseMs is 5'],
        [{ maxAttempts: 1.5 }, 'maxAttempts'],
        [{ backoffJitter: NaN }, 'backoffJitter'],
        [{ mode: 'failover' }, 'cannot change'],
        [{ deadLetterTopic: 'jobs' }, 'own topic'],
        [{ filters: [{ header: 'h', test: 'equals', values: [] }] }, 'needs a value'],
        [{ constructor: 1 }, 'no setting'],
      ]) {
        await expect(queue.call('update', settings)).rejects.toThrow(message);
      }
      await queue.call('update', { leaseMs: 500, maxAttempts: undefined });
      expect(await queue.broker.queues.list(PRINCIPAL)).toMatchObject([{ settings: { leaseMs: 500, maxAttempts: 5 } }]);
    }));

  it('starts at the end by default, and seeks to an offset or a time', () =>
    Queue.run({}, async (queue) => {
      await queue.publish(numbered(4).map((value) => ({ value, timestamp: 10 * Number(value) })));
      await queue.broker.queues.create(PRINCIPAL, { name: 'late', topic: 'jobs' });
      expect(await queue.broker.queues.stats(PRINCIPAL, 'late')).toMatchObject({ ready: 0 });
      const held = await queue.receive();
      await queue.call('seek', { at: 'time', timestamp: 15 });
      expect(await queue.receive()).toMatchObject([{ offset: 2, attempt: 1 }, { offset: 3 }]);
      expect((await queue.trySettle('ack', held)).map(({ code }) => code)).toEqual(Array(4).fill('LEASE_LOST'));
      await queue.call('seek', { at: 'offsets', offsets: [{ partition: 0, offset: 1 }] });
      await queue.crash();
      expect(values(await queue.receive())).toEqual(['1', '2', '3']);
      await expect(queue.call('seek', { at: 'offsets', offsets: [{ partition: 0, offset: 5 }] })).rejects.toThrow(
        'ends at',
      );
    }));

  it('pauses, resumes and purges', () =>
    Queue.run({}, async (queue) => {
      await queue.publish(['a', 'b', 'c', scheduled('d', queue.nowMs + DAY_MS)]);
      const held = await queue.receive(1);
      await queue.call('pause');
      await queue.settle('ack', held);
      expect(await queue.receive(1, 3000)).toEqual([]);
      const waiting = queue.receive(1, 60_000);
      await queue.call('resume');
      expect(values(await waiting)).toEqual(['b']);
      expect(await queue.call('purge')).toEqual({ purged: 3 });
      await queue.publish(['e']);
      expect(values(await queue.receive(9, 60_000))).toEqual(['e']);
    }));

  it('ends its workers when it or its topic is deleted, and leaves nothing to a namesake', () =>
    Queue.run({}, async (queue) => {
      await queue.publish(['a']);
      await queue.drain();
      for (const remove of [() => queue.call('delete'), () => queue.broker.topics.delete(PRINCIPAL, ['jobs'])]) {
        const ended = queue.receive(1, 60_000).catch((error) => error.code);
        await queue.sleep(100);
        await remove();
        expect(await ended).toBe('SUBSCRIPTION_NOT_FOUND');
        if (!queue.broker.topics.list(PRINCIPAL).some(({ name }) => name === 'jobs')) break;
        await queue.create();
        expect(await queue.drain()).toBe(1);
      }
      expect(await queue.broker.queues.list(PRINCIPAL)).toEqual([]);
    }));

  it('moves on, and counts the loss, when unfinished records are removed', () =>
    Queue.run({}, async (queue) => {
      await queue.publish(numbered(5));
      await queue.settle('nack', await queue.receive(1), { delayMs: DAY_MS });
      const held = await queue.receive(1);
      await queue.broker.topics.deleteRecords(PRINCIPAL, [{ topic: 'jobs', partition: 0, offset: 4 }]);
      await queue.settle('ack', held);
      expect(values(await queue.receive())).toEqual(['4']);
      expect(await queue.stats()).toMatchObject({
        lost: 3,
        delayed: 0,
        warnings: [expect.stringMatching(/^3 records/)],
      });
    }));

  it('counts what compaction removes', () => {
    const configs = { 'cleanup.policy': 'compact', 'max.compaction.lag.ms': '1000' };
    return Queue.run({ configs }, async (queue, world) => {
      for (const value of ['old', 'new']) await queue.publish([{ key: 'k', value }]);
      const reads = [{ topic: 'jobs', partition: 0, offset: 0, maxBytes: 1e6 }];
      const read = () => queue.broker.topics.fetch(PRINCIPAL, { reads, minBytes: 0, maxBytes: 1e6, maxWaitMs: 0 });
      await world.until(async () => !(await read())[0].batches.includes('old'));
      await queue.crash();
      const late = await queue.sibling('late');
      expect([values(await queue.receive()), values(await late.receive())]).toEqual([['new'], ['new']]);
      expect([(await queue.stats()).lost, (await late.stats()).lost]).toEqual([1, 0]);
    });
  });
});

describe('publishing', () => {
  it.each([undefined, CODECS[0]])('refuses a malformed header, or a time past retention', (compression) =>
    Queue.run({}, async (queue) => {
      for (const [name, value, message] of [
        ['weir-deliver-at', 'tomorrow', 'neither epoch milliseconds nor'],
        ['weir-deliver-at', '2031-02-30T00:00:00Z', 'neither epoch milliseconds nor'],
        ['weir-deliver-at', queue.nowMs + 8 * DAY_MS, "past the topic's retention"],
        ['weir-expires-at', '', 'weir-expires-at'],
        ['weir-priority', '10', 'not a digit'],
        ['weir-dedup-id', 'x'.repeat(1025), 'longer than'],
      ]) {
        const publishing = queue.publish(['fine', { value: 'v', headers: { [name]: value } }], { compression });
        await expect(publishing).rejects.toThrow(new RegExp(`record 1 is refused: .*${message}`));
      }
      await queue.publish([{ value: 'v', headers: { 'weir-priority-of-mine': 'high', weirdo: '' } }], { compression });
      expect(await queue.drain()).toBe(1);
    }),
  );

  it('is refused while a subscription is weir.max.backlog behind', () =>
    Queue.run({ configs: { 'weir.max.backlog': '3' } }, async (queue) => {
      await queue.publish(numbered(3));
      await expect(queue.publish(['x'])).rejects.toThrow('work has 3 unfinished records in partition 0');
      await queue.settle('ack', await queue.receive(1));
      await queue.publish(['x']);
      await queue.crash();
      await expect(queue.publish(['y'])).rejects.toMatchObject({ code: 'POLICY_VIOLATION' });
    }));
});

describe('weir.retention=acked', () => {
  const configs = { 'weir.retention': 'acked', 'retention.ms': '1000' };

  it('frees what every subscription has finished, and nothing while there is none', () =>
    Queue.run({ configs }, async (queue, world) => {
      const slow = await queue.sibling('slow');
      await queue.publish(numbered(6));
      await queue.drain();
      await slow.settle('ack', await slow.receive(2));
      await world.until(async () => (await queue.startOffset) === 2);
      await queue.call('delete');
      await slow.call('delete');
      await queue.sleep(10_000);
      expect(await queue.startOffset).toBe(2);
    }));

  it('frees what follows a record that is delayed 30 days, which still arrives', () =>
    Queue.run({ configs }, async (queue, world) => {
      await queue.publish([
        scheduled('month', queue.nowMs + 30 * DAY_MS),
        scheduled('year', queue.nowMs + 365 * DAY_MS),
      ]);
      await queue.publish(numbered(500));
      expect(await queue.drain()).toBe(500);
      await world.until(async () => (await queue.startOffset) === 502);
      await queue.crash({ downMs: 30 * DAY_MS });
      expect(values(await queue.receive())).toEqual(['month']);
      expect(await queue.stats()).toMatchObject({ lost: 0, delayed: 1 });
    }));

  it('warns when a group reads the topic', () =>
    Queue.run({ configs }, async (queue) => {
      expect((await queue.stats()).warnings).toEqual([]);
      await commit(queue, 'ledger', [0]);
      expect((await queue.stats()).warnings).toEqual([expect.stringContaining('"ledger"')]);
    }));
});

describe('stats', () => {
  it('tell the age of the first unfinished record', () =>
    Queue.run({}, async (queue) => {
      await queue.publish([60_000, 20_000].map((ageMs) => ({ value: 'v', timestamp: queue.nowMs - ageMs })));
      await queue.settle('ack', await queue.receive(1));
      expect(Math.floor((await queue.stats()).oldestAgeMs / 1000)).toBe(20);
    }));

  it("tell a group's lag, its skew and the time until retention overtakes it", () =>
    Queue.run({ partitions: 2, configs: { 'retention.ms': String(DAY_MS) } }, async (queue) => {
      const jobs = numbered(10).map((value) => ({ value, timestamp: queue.nowMs - DAY_MS / 4 }));
      for (const partition of [0, 1]) await queue.publish(jobs, { partition });
      await commit(queue, 'ledger', [4, 10]);
      const stats = await queue.broker.queues.groupStats(PRINCIPAL, 'ledger');
      expect(stats).toMatchObject({ lag: 6, skew: 2, partitions: [{ lag: 6 }, { lag: 0, retentionLeftMs: null }] });
      expect(stats.retentionLeftMs / DAY_MS).toBeCloseTo(0.75, 3);
      await expect(queue.broker.queues.groupStats(PRINCIPAL, 'nobody')).rejects.toMatchObject({
        code: 'GROUP_ID_NOT_FOUND',
      });
    }));
});
