import { describe, expect, test } from 'vitest';
import { gzip } from '#protocol/compression/gzip';
import { TRANSACTIONAL, leaderEpochOf } from '#protocol/batch-header';
import { KiB, MiB } from '#runtime/sizes';
import { onBench, recordsIn, user } from './harness.ts';

const HOUR_MS = 3_600_000;
const from = (baseSequence, id = 7, epoch = 0) => ({ producer: { id, epoch, baseSequence } });
const codes = (outcomes) => outcomes.map((outcome) => outcome?.code);
const sizes = (outcomes) => outcomes.map(({ batches }) => recordsIn(batches).length);

describe('administration', () => {
  test(
    'each topic of a request succeeds or fails on its own',
    onBench(async (b) => {
      await b.create({ name: 'a.b' });
      const cases = [
        [{ name: '__proto__', replicationFactor: 3 }, undefined],
        [{ name: 'placed', assignments: [1, 0].map((partition) => ({ partition, nodeIds: [1] })) }, undefined],
        [{ name: 'a.b' }, 'TOPIC_ALREADY_EXISTS'],
        [{ name: 'a_b' }, 'INVALID_TOPIC_EXCEPTION'],
        [{ name: 'a b' }, 'INVALID_TOPIC_EXCEPTION'],
        [{ name: 'x'.repeat(250) }, 'INVALID_TOPIC_EXCEPTION'],
        [{ name: '__consumer_offsets' }, 'INVALID_REQUEST'],
        [{ name: 'twice' }, 'INVALID_REQUEST'],
        [{ name: 'twice' }, 'INVALID_REQUEST'],
        [{ name: 'none', partitions: 0 }, 'INVALID_PARTITIONS'],
        [{ name: 'huge', partitions: 2 ** 31 - 1 }, 'POLICY_VIOLATION'],
        [{ name: 'unreplicated', replicationFactor: 0 }, 'INVALID_REPLICATION_FACTOR'],
        [{ name: 'gap', assignments: [{ partition: 1, nodeIds: [1] }] }, 'INVALID_REPLICA_ASSIGNMENT'],
        [{ name: 'stranger', assignments: [{ partition: 0, nodeIds: [9] }] }, 'INVALID_REPLICA_ASSIGNMENT'],
        [{ name: 'odd', configs: [{ name: 'retention.ms', value: 'x' }] }, 'INVALID_CONFIG'],
      ];
      const topics = cases.map(([topic]) => topic);
      const expected = cases.map(([, code]) => code);
      expect(codes(await b.topics.create(user, topics, { validateOnly: true }))).toEqual(expected);
      expect(b.topics.list(user)).toHaveLength(1);
      expect(codes(await b.topics.create(user, topics))).toEqual(expected);
      expect(b.topics.list(user).map(({ name, shardIds }) => [name, shardIds.length])).toEqual([
        ['__proto__', 1],
        ['a.b', 1],
        ['placed', 2],
      ]);
    }),
  );

  test(
    'clients that ask for a new topic together share one change',
    onBench(async (b) => {
      const before = b.world.bucket.counts.create;
      const answers = await Promise.all(
        Array.from({ length: 20 }, () => b.topics.find(user, ['new'], { missing: 'create' })),
      );
      expect(new Set(answers.map(([topic]) => topic.id))).toEqual(new Set([b.topics.list(user)[0].id]));
      expect(b.world.bucket.counts.create - before).toBe(1);
      expect(codes(await b.topics.find(user, ['other', 'no good']))).toEqual([
        'UNKNOWN_TOPIC_OR_PARTITION',
        'INVALID_TOPIC_EXCEPTION',
      ]);
    }),
  );

  test(
    'while the bucket is down, changes end at their deadline and known topics are still found',
    onBench(async (b) => {
      await b.create();
      b.world.bucket.down = true;
      const [[outcome], tookMs] = await b.timed(b.topics.create(user, [{ name: 'late' }], { timeoutMs: 3000 }));
      expect(['retriable', 'unknown-outcome']).toContain(outcome.kind);
      expect(tookMs).toBeLessThan(3500);
      expect(codes(await b.topics.find(user, ['t', 'new'], { missing: 'create' }))).toEqual([
        undefined,
        'LEADER_NOT_AVAILABLE',
      ]);
    }),
  );

  test(
    'partitions can be added but not removed, and a recreated topic is empty',
    onBench(async (b) => {
      const { id } = await b.create();
      expect(codes(await b.topics.addPartitions(user, [{ name: 't', partitions: 3 }]))).toEqual([undefined]);
      expect(codes(await b.topics.addPartitions(user, [{ name: 't', partitions: 3 }]))).toEqual(['INVALID_PARTITIONS']);
      expect(await b.send(b.batch(['old']), { partition: 2 })).toMatchObject({ baseOffset: 0 });
      await b.send(b.batch(['old']));
      await b.topics.delete(user, [{ id }]);
      await b.create();
      expect(await b.send(b.batch(['stale']), { topic: { id } })).toMatchObject({ code: 'UNKNOWN_TOPIC_ID' });
      await b.send(b.batch(['new']));
      await b.powerCut();
      expect(await b.values()).toEqual(['new']);
    }),
  );

  test(
    'a lost disk costs an object topic nothing, and is noticed once the topic is changed to wal',
    onBench(
      async (b) => {
        await b.create();
        await b.send(b.batch(['kept']));
        b.world.machine('a').wipe();
        await b.start();
        expect(await b.values()).toEqual(['kept']);
        await b.topics.configure(user, [
          { name: 't', mode: 'edit', edits: [{ name: 'weir.durability', value: 'wal' }] },
        ]);
        await b.send(b.batch(['lost']));
        b.world.machine('a').wipe();
        await expect(b.start()).rejects.toThrow(/accept-loss/);
        b.world.machine('a').powerCut();
        await b.start({ onLoss: 'accept' });
        await b.send(b.batch(['other', 'records']));
        const { leaderEpoch } = await b.offset('latest');
        const ref = { topic: 't', partition: 0 };
        expect(b.topics.endOfEpoch(user, ref, leaderEpoch - 1)).toMatchObject({ endOffset: 1 });
        expect(b.topics.endOfEpoch(user, ref, leaderEpoch)).toEqual({ leaderEpoch, endOffset: 3 });
        expect(b.topics.endOfEpoch(user, ref, leaderEpoch + 1)).toEqual({ leaderEpoch: -1, endOffset: -1 });
      },
      { durability: 'object' },
    ),
  );
});

describe('producing', () => {
  test(
    'writes that are sent together keep their order while the partition opens',
    onBench(async (b) => {
      await b.create();
      await b.send(b.batch(['first']));
      await b.powerCut();
      const values = Array.from({ length: 50 }, (_, index) => String(index));
      const outcomes = await Promise.all(values.map((value, index) => b.send(b.batch([value], from(index)))));
      expect(outcomes.map(({ baseOffset }) => baseOffset)).toEqual(values.map((_, index) => index + 1));
      expect(await b.values()).toEqual(['first', ...values]);
      expect(b.process.metrics.value('weir_records_in_total')).toBe(50);
    }),
  );

  test(
    'a bad batch is refused, takes no offset and spoils nothing beside it',
    onBench(async (b) => {
      await b.create({ configs: { 'max.message.bytes': 1000 } });
      const damaged = b.batch(['x']);
      damaged[damaged.length - 2] ^= 1;
      const batches = [
        damaged,
        b.batch([1000]),
        b.batch(['x'], { times: [b.nowMs + 2 * HOUR_MS] }),
        b.batch(['x'], { ...from(0), attributes: TRANSACTIONAL }),
        Buffer.alloc(0),
        b.batch(['good'], { leaderEpoch: 99 }),
      ];
      const writes = batches.map((batch) => ({ topic: 't', partition: 0, batch }));
      const outcomes = await b.topics.produce(user, { writes, timeoutMs: 1000, answerWhen: 'safe' });
      expect(codes(outcomes)).toEqual([
        'CORRUPT_MESSAGE',
        'MESSAGE_TOO_LARGE',
        'INVALID_TIMESTAMP',
        'TRANSACTIONAL_ID_AUTHORIZATION_FAILED',
        'INVALID_RECORD',
        undefined,
      ]);
      expect(outcomes.at(-1).baseOffset).toBe(0);
      expect(leaderEpochOf((await b.fetch([{}]))[0].batches)).toBe(b.topics.locate(user, writes[0]).epoch);
    }),
  );

  test(
    "LogAppendTime gives records the broker's time, and a retry the original's",
    onBench(async (b) => {
      await b.create({ configs: { 'message.timestamp.type': 'LogAppendTime' } });
      const batch = b.batch(['a', 'b'], { ...from(0), times: [1, 2] });
      const sentMs = b.nowMs;
      const { appendTimeMs } = await b.send(batch);
      expect(appendTimeMs).toBeGreaterThanOrEqual(sentMs);
      expect(recordsIn((await b.fetch([{}]))[0].batches).map(({ timestamp }) => timestamp)).toEqual([
        appendTimeMs,
        appendTimeMs,
      ]);
      await b.world.sleep(1000);
      expect(await b.send(batch)).toMatchObject({ baseOffset: 0, appendTimeMs });
    }),
  );

  test.each([
    ['a power cut', (b) => b.powerCut()],
    ['a checkpoint and a power cut', (b) => b.world.sleep(11_000).then(() => b.powerCut())],
    ['a move to an empty disk', (b) => b.replace()],
    [
      'deleting the records and losing power',
      (b) => b.topics.deleteRecords(user, [{ topic: 't', partition: 0, offset: -1 }]).then(() => b.powerCut()),
    ],
  ])('the last five batches are recognised after %s', (_, disturb) =>
    onBench(async (b) => {
      await b.create();
      const batches = Array.from({ length: 7 }, (_, index) => b.batch(['a', 'b'], from(2 * index)));
      for (const [index, batch] of batches.entries()) {
        await b.send(batch);
        if (index === 3) await b.world.sleep(6000);
      }
      await disturb(b);
      const retries = await Promise.all(batches.map((batch) => b.send(batch)));
      expect(retries.map((retry) => retry.code ?? retry.baseOffset)).toEqual([
        'OUT_OF_ORDER_SEQUENCE_NUMBER',
        'OUT_OF_ORDER_SEQUENCE_NUMBER',
        4,
        6,
        8,
        10,
        12,
      ]);
      expect(await b.send(b.batch(['next'], from(14)))).toMatchObject({ baseOffset: 14 });
    })(),
  );

  test(
    'a write that is not safe in time is in doubt and unseen, and its retry waits for it',
    onBench(async (b) => {
      await b.create({ configs: { 'weir.durability': 'object' } });
      await b.send(b.batch(['first']));
      b.world.bucket.down = true;
      const batch = b.batch(['once'], from(0));
      expect(await b.send(batch, { timeoutMs: 2000 })).toMatchObject({
        kind: 'unknown-outcome',
        code: 'REQUEST_TIMED_OUT',
      });
      const retry = b.timed(b.send(batch));
      await b.world.sleep(5000);
      expect(await b.values()).toEqual(['first']);
      b.world.bucket.down = false;
      expect(await retry).toEqual([expect.objectContaining({ baseOffset: 1 }), expect.toSatisfy((ms) => ms >= 5000)]);
      expect(await b.values()).toEqual(['first', 'once']);
    }),
  );

  test(
    "a held-back write is refused for certain, and the producer's next one cannot overtake it",
    onBench(async (b) => {
      await b.create();
      const early = b.batch(['early'], from(0, 8));
      await b.send(early);
      b.world.bucket.down = true;
      let endOffset = 1;
      while (!(await b.send(b.batch([MiB / 2]), { timeoutMs: 1000 })).code) endOffset++;
      expect(await b.send(early, { timeoutMs: 1000 })).toMatchObject({ baseOffset: 0 });
      const [first, second] = [b.batch(['a'], from(0)), b.batch(['b'], from(1))];
      const [refused, waiting] = [b.send(first, { timeoutMs: 1000 }), b.send(second)];
      expect(await refused).toMatchObject({ kind: 'retriable', code: 'NOT_ENOUGH_REPLICAS' });
      b.world.bucket.down = false;
      expect(await waiting).toMatchObject({ code: 'OUT_OF_ORDER_SEQUENCE_NUMBER' });
      expect(await b.send(first)).toMatchObject({ baseOffset: endOffset });
      expect(await b.send(second)).toMatchObject({ baseOffset: endOffset + 1 });
    }),
  );

  test(
    'a new partition takes only sequence 0; one with records takes a stranger at any',
    onBench(async (b) => {
      await b.create();
      expect(await b.send(b.batch(['b'], from(1)))).toMatchObject({ code: 'OUT_OF_ORDER_SEQUENCE_NUMBER' });
      expect(await b.send(b.batch(['a'], from(0)))).toMatchObject({ baseOffset: 0 });
      expect(await b.send(b.batch(['c'], from(41, 8)))).toMatchObject({ baseOffset: 1 });
    }),
  );

  test(
    'producer ids are never given twice, even after a lost process',
    onBench(async (b) => {
      const take = () => Promise.all([1, 2, 3].map(() => b.topics.newProducerId(user)));
      const ids = await take();
      await b.powerCut();
      expect(new Set([...ids, ...(await take())]).size).toBe(6);
    }),
  );

  test(
    'an idle partition writes nothing, and opens without reading its records',
    onBench(async (b) => {
      await b.create();
      for (let sequence = 0; sequence < 4; sequence++) await b.send(b.batch([MiB / 2], from(sequence)));
      await b.world.sleep(20_000);
      const { bucket } = b.world;
      const puts = bucket.counts.put;
      await b.world.sleep(120_000);
      expect(bucket.counts.put).toBe(puts);
      await b.powerCut();
      const readKeys = [];
      bucket.intercept = ({ method, key }) => void (method === 'read' && readKeys.push(key));
      expect(await b.send(b.batch(['x'], from(9)))).toMatchObject({ code: 'OUT_OF_ORDER_SEQUENCE_NUMBER' });
      expect(readKeys.length).toBeGreaterThan(0);
      for (const key of readKeys) expect(bucket.objects.get(key).length).toBeLessThan(MiB / 2);
    }),
  );

  test(
    "another feature's journal section lives beside the producers'",
    onBench(async (b) => {
      await b.create();
      const attach = () =>
        b.topics.attach((shard) => {
          const notes = [];
          const section = {
            id: 99,
            replay: (entry) => notes.push(entry.toString()),
            checkpoint: () => notes.map((note) => Buffer.from(note)),
          };
          const note = (text) => notes.push(text) && shard.journal.append(section, Buffer.from(text));
          return { section, notes, handOver: async () => note('handed over') };
        });
      const { shardId } = b.topics.locate(user, { topic: 't', partition: 0 });
      await attach()(shardId);
      await b.send(b.batch(['a'], from(0)));
      await b.replace();
      expect((await attach()(shardId)).notes).toEqual(['handed over']);
      expect(await b.send(b.batch(['a'], from(0)))).toMatchObject({ baseOffset: 0 });
    }),
  );
});

describe('fetching', () => {
  test(
    'a long poll ends with enough bytes, its time, its signal or its partition',
    onBench(async (b) => {
      await b.create({ partitions: 2 });
      const both = [{ partition: 0 }, { partition: 1 }];
      expect((await b.timed(b.fetch([], { maxWaitMs: 500 })))[1]).toBeCloseTo(500, -1);
      expect((await b.timed(b.fetch(both, { maxWaitMs: 500 })))[1]).toBeCloseTo(500, -1);

      const poll = b.timed(b.fetch(both, { minBytes: 1500, maxWaitMs: 60_000 }));
      await b.send(b.batch([1000]));
      await b.world.sleep(1000);
      await b.send(b.batch([1000]), { partition: 1 });
      const [outcomes, tookMs] = await poll;
      expect(sizes(outcomes)).toEqual([1, 1]);
      expect(tookMs).toBeLessThan(2000);

      const controller = new AbortController();
      const abandoned = b.fetch([{ offset: 1 }], { maxWaitMs: 60_000, signal: controller.signal });
      controller.abort(new Error('closed'));
      await expect(abandoned).rejects.toThrow('closed');

      const orphaned = b.timed(b.fetch([{ offset: 1 }], { maxWaitMs: 60_000 }));
      await b.topics.delete(user, ['t']);
      expect(await orphaned).toEqual([
        [expect.objectContaining({ code: 'UNKNOWN_TOPIC_OR_PARTITION' })],
        expect.toSatisfy((ms) => ms < 1000),
      ]);
    }),
  );

  test.each(['memory', 'the bucket'])('only the first batch may pass the limits, read from %s', (source) =>
    onBench(async (b) => {
      await b.create({ partitions: 3 });
      for (const partition of [1, 1, 1, 2, 2]) await b.send(b.batch([10 * KiB]), { partition });
      const fetched = async (maxBytes, totalBytes) => {
        if (source === 'the bucket') await b.replace();
        return sizes(
          await b.fetch(
            [0, 1, 2].map((partition) => ({ partition, maxBytes })),
            { maxBytes: totalBytes },
          ),
        );
      };
      expect(await fetched(1, 1)).toEqual([0, 1, 0]);
      expect(await fetched(1, MiB)).toEqual([0, 1, 0]);
      expect(await fetched(MiB, 25 * KiB)).toEqual([0, 2, 0]);
      expect(await fetched(25 * KiB, MiB)).toEqual([0, 2, 2]);
    })(),
  );

  test(
    'offsets and leader epochs are checked for each partition',
    onBench(async (b) => {
      await b.create();
      await b.send(b.batch(['a', 'b']));
      await b.powerCut();
      const { epoch } = b.topics.locate(user, { topic: 't', partition: 0 });
      const reads = [
        { offset: 3 },
        { offset: -1 },
        { leaderEpoch: epoch - 1 },
        { leaderEpoch: epoch + 1 },
        { partition: 1 },
        { offset: 1, leaderEpoch: epoch },
      ];
      const outcomes = await b.fetch(reads, { maxWaitMs: HOUR_MS });
      expect(codes(outcomes)).toEqual([
        'OFFSET_OUT_OF_RANGE',
        'OFFSET_OUT_OF_RANGE',
        'FENCED_LEADER_EPOCH',
        'UNKNOWN_LEADER_EPOCH',
        'UNKNOWN_TOPIC_OR_PARTITION',
        undefined,
      ]);
      expect(sizes(outcomes.slice(-1))).toEqual([2]);
      expect(b.topics.endOfEpoch(user, { topic: 't', partition: 0 }, epoch - 1)).toMatchObject({ endOffset: 2 });
    }),
  );

  test(
    'a failing bucket is retriable, and does not hold up live partitions',
    onBench(async (b) => {
      await b.create({ partitions: 2 });
      await b.send(b.batch(['cold']));
      await b.replace();
      await b.send(b.batch(['hot']), { partition: 1 });
      b.world.bucket.down = true;
      expect(await b.fetch([{}])).toMatchObject([{ kind: 'retriable', code: 'KAFKA_STORAGE_ERROR' }]);
      const [[, hot], tookMs] = await b.timed(b.fetch([{}, { partition: 1 }]));
      expect(sizes([hot])).toEqual([1]);
      expect(tookMs).toBeLessThan(1100);
      b.world.bucket.down = false;
      expect(await b.values()).toEqual(['cold']);
    }),
  );
});

describe('offsets and retention', () => {
  test.each(['memory', 'the bucket'])('a search by time agrees with a scan, in %s and after a trim', (source) =>
    onBench(async (b) => {
      await b.create({ configs: { 'retention.ms': -1 } });
      const batches = [[2, 90, 6, 8], [30, 10], [20, 40, 40], [15]];
      for (const [index, times] of batches.entries())
        await b.send(b.batch(times.map(String), { times, compression: index % 2 ? undefined : gzip }));
      if (source === 'the bucket') await b.replace();
      for (const start of [0, 2, 9]) {
        await b.topics.deleteRecords(user, [{ topic: 't', partition: 0, offset: start }]);
        const records = batches
          .flat()
          .map((timestamp, offset) => ({ offset, timestamp }))
          .slice(start);
        const scan = (time) => records.find(({ timestamp }) => timestamp >= time) ?? { offset: -1, timestamp: -1 };
        for (const time of [0, 3, 9, 31, 40, 41, 91]) expect(await b.offset(time)).toMatchObject(scan(time));
        expect(await b.offset('max-timestamp')).toMatchObject(
          scan(Math.max(...records.map(({ timestamp }) => timestamp))),
        );
        expect(await b.offset('earliest')).toMatchObject({ offset: start });
      }
    })(),
  );

  test(
    'DeleteRecords is durable, never moves the start back and stays within the log',
    onBench(async (b) => {
      await b.create();
      await b.send(b.batch(['a', 'b', 'c']));
      const trim = async (offset) =>
        (await b.topics.deleteRecords(user, [{ topic: 't', partition: 0, offset }], { timeoutMs: 5000 }))[0];
      expect(await trim(2)).toBe(2);
      await b.powerCut();
      expect(await trim(1)).toBe(2);
      expect(await trim(4)).toMatchObject({ code: 'OFFSET_OUT_OF_RANGE' });
      expect(codes(await b.fetch([{ offset: 1 }, { offset: 2 }]))).toEqual(['OFFSET_OUT_OF_RANGE', undefined]);
      await b.send(b.batch(['d']));
      b.world.bucket.down = true;
      expect(await trim(3)).toMatchObject({ code: 'REQUEST_TIMED_OUT' });
    }),
  );

  test(
    'retention by time drops only what has expired, also records without a time',
    onBench(async (b) => {
      await b.create({ partitions: 2, configs: { 'retention.ms': 60_000 } });
      await b.create({ name: 'kept', configs: { 'retention.ms': 1, 'cleanup.policy': '' } });
      await b.send(b.batch(['kept']), { topic: 'kept' });
      await b.world.sleep(70_000);
      await b.send(b.batch(['old']));
      await b.send(b.batch(['timeless'], { times: [-1] }), { partition: 1 });
      const starts = async () =>
        [
          await b.offset('earliest'),
          await b.offset('earliest', { partition: 1 }),
          await b.offset('earliest', { topic: 'kept' }),
        ].map(({ offset }) => offset);
      await b.world.sleep(59_000);
      expect(await starts()).toEqual([0, 0, 0]);
      await b.send(b.batch(['new']));
      await b.world.sleep(25_000);
      expect(await starts()).toEqual([1, 1, 0]);
      expect(await b.values()).toEqual(['new']);
    }),
  );

  test(
    'retention by size keeps at least its limit',
    onBench(async (b) => {
      await b.create({ configs: { 'retention.bytes': 250 * KiB } });
      for (let count = 0; count < 6; count++) {
        await b.send(b.batch([100 * KiB]));
        await b.world.sleep(3000);
      }
      await b.world.sleep(10_000);
      expect(await b.offset('earliest')).toMatchObject({ offset: 3 });
    }),
  );
});
