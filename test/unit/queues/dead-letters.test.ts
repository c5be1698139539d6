import { describe, expect, it } from 'vitest';
import { PRINCIPAL } from '../../support/simulated-broker.ts';
import { Queue, numbered, values } from './rig.ts';

const headersOf = ({ headers }) => Object.fromEntries(headers.map(({ key, value }) => [key, String(value)]));
const lettersOf = async (queue) => (await queue.call('deadLetters')).deadLetters;
const configure = (queue, topic, name, value) =>
  queue.broker.topics.configure(PRINCIPAL, [{ name: topic, mode: 'edit', edits: [{ name, value }] }]);

describe('a dead letter', () => {
  it('tells its story, and is redriven to its own subscription alone, under its id', () =>
    Queue.run({ maxAttempts: 2, backoffMs: 0 }, async (queue) => {
      const other = await queue.sibling('other');
      const morgue = await queue.sibling('morgue', {}, 'dlq.work');
      const headers = { trace: 't', 'weir-priority': '4', 'weir-dead-error': 'its own' };
      await queue.publish(['fine', { key: 'k', value: 'poison', headers, timestamp: 7 }]);
      await other.drain();
      for (const error of ['first', 'last']) await queue.settle('nack', await queue.receive(1), { error });
      const [copy] = await morgue.receive(1, 5000);
      expect(headersOf(copy)).toMatchObject({ trace: 't', 'weir-dead-error': 'last', 'weir-dead-topic': 'jobs' });
      await queue.drain();
      await queue.crash();

      const [letter] = await lettersOf(queue);
      expect(letter).toMatchObject({ id: '0-1', attempts: 2, reason: 'max-attempts', lastError: 'last' });
      expect(letter.origin).toEqual({ topic: 'jobs', partition: 0, offset: 1, timestamp: 7 });
      expect([String(letter.key), String(letter.value), headersOf(letter)]).toEqual(['k', 'poison', headers]);
      expect(await queue.call('redrive')).toEqual({ redriven: 1 });
      expect(await queue.call('redrive')).toEqual({ redriven: 0 });
      expect(await queue.receive()).toMatchObject([{ id: '0-1', attempt: 1, priority: 4 }]);
      expect(await lettersOf(queue)).toEqual([]);
      other.node = queue.node;
      expect(await other.receive()).toEqual([]);
    }));

  it.each([3, 5])(
    'is made of the record that kills every worker in %i attempts, not of its neighbours',
    (maxAttempts) =>
      Queue.run({ leaseMs: 1000, maxAttempts }, async (queue) => {
        await queue.publish(['a', 'b', 'poison', 'c']);
        const attempts = [];
        while ((await queue.stats()).deadLettered + (await queue.stats()).acked < 4) {
          // A streaming worker, which takes all that it is given before it starts.
          const session = await queue.call('openWorker');
          const held = await session.receive({ maxRecords: 10, waitMs: 2000 });
          held.push(...(await session.receive({ maxRecords: 10, waitMs: 0 })));
          const poison = held.find(({ value }) => String(value) === 'poison');
          if (poison) attempts.push(poison.attempt);
          await (poison ? queue.crash() : queue.settle('ack', held));
        }
        expect(attempts).toEqual(numbered(maxAttempts, 1).map(Number));
        expect(await lettersOf(queue)).toMatchObject([{ id: '0-2', attempts: maxAttempts, lastError: /lease/ }]);
      }),
  );

  it('is as durable as the job that it stands for', () =>
    Queue.run({ configs: { 'weir.durability': 'object' } }, async (queue) => {
      const { configs } = queue.broker.topics.list(PRINCIPAL).find(({ name }) => name === 'dlq.work');
      expect(configs['weir.durability']).toBe('object');
      await queue.publish(['poison']);
      await queue.settle('reject', await queue.receive());
      await queue.until(({ inFlight }) => inFlight === 0);
      expect(values(await lettersOf(queue))).toEqual(['poison']);
    }));

  it('is listed in pages, and redriven by id', () =>
    Queue.run({ partitions: 2 }, async (queue) => {
      for (const partition of [0, 1]) await queue.publish(numbered(4), { partition });
      await queue.settle('reject', await queue.receive());
      await queue.until(({ deadLettered }) => deadLettered === 8);
      expect(await queue.call('redrive', { ids: ['1-2', '0-0', '0-99'] })).toEqual({ redriven: 2 });
      const first = await queue.call('deadLetters', { limit: 4 });
      const second = await queue.call('deadLetters', { limit: 4, pageToken: first.nextPageToken });
      expect([first.deadLetters.length, second.nextPageToken]).toEqual([4, undefined]);
      const ids = [...first.deadLetters, ...second.deadLetters].map(({ id }) => id);
      expect(ids.sort()).toEqual(['0-1', '0-2', '0-3', '1-0', '1-1', '1-3']);
      await expect(queue.call('deadLetters', { pageToken: 'x' })).rejects.toThrow('not a page token');
    }));

  it('is redriven with its payload after the original has been freed, and does not expire again', () =>
    Queue.run({ configs: { 'weir.retention': 'acked' }, ttlMs: 1, onExpiry: 'dead-letter' }, async (queue, world) => {
      await queue.publish([{ value: 'old', timestamp: 1 }]);
      expect(await queue.receive()).toEqual([]);
      await world.until(async () => (await queue.startOffset) === 1);
      expect(await lettersOf(queue)).toMatchObject([{ reason: 'expired', attempts: 0 }]);
      await queue.call('redrive');
      await queue.crash();
      expect(values(await queue.receive())).toEqual(['old']);
    }));

  it('waits, with a warning, while its topic refuses it, and holds up no other', () =>
    Queue.run({}, async (queue) => {
      await configure(queue, 'dlq.work', 'max.message.bytes', '1000');
      await queue.publish(['x'.repeat(2000), 'small']);
      await queue.settle('reject', await queue.receive());
      await queue.until(({ deadLettered }) => deadLettered === 1);
      expect(await queue.stats()).toMatchObject({
        inFlight: 1,
        warnings: [expect.stringContaining('max.message.bytes')],
      });
      await queue.broker.topics.delete(PRINCIPAL, ['dlq.work']);
      await queue.until(({ deadLettered, warnings }) => deadLettered === 2 && warnings.length === 0);
      expect(await lettersOf(queue)).toMatchObject([{ id: '0-0' }]);
    }));

  it('is only counted where there is no dead-letter topic', () =>
    Queue.run({ deadLetterTopic: '' }, async (queue) => {
      await queue.publish(['a']);
      await queue.settle('reject', await queue.receive());
      await queue.until(({ deadLettered }) => deadLettered === 1);
      expect(queue.broker.topics.list(PRINCIPAL).map(({ name }) => name)).toEqual(['jobs']);
    }));
});
