import fc from 'fast-check';
import Decoder from 'kafkajs/src/protocol/decoder.js';
import decodeWithKafkajs from 'kafkajs/src/protocol/recordBatch/v0/decoder.js';
import { describe, expect, test } from 'vitest';
import * as header from '#protocol/batch-header';
import { inlineInspector } from '#protocol/batch-inspector';
import { CODECS, MAX_PLAIN_BYTES, plainPayloadOf } from '#protocol/compression/payload';
import { zstd } from '#protocol/compression/zstd';
import { hasQueueHeaders } from '#protocol/queue-headers';
import { RecordFinder, buildBatch, readRecords } from '#protocol/records';

const ANY_KEYS = { keys: 'optional' };
const COMPRESSIONS = [undefined, ...CODECS];
const field = fc.option(fc.uint8Array({ maxLength: 150 }).map((bytes) => Buffer.from(bytes)));
const anyRecords = fc.array(
  fc.record({
    timestamp: fc.integer({ min: 0, max: 2 ** 45 }),
    key: field,
    value: field,
    headers: fc.array(fc.record({ key: fc.string({ unit: 'grapheme' }), value: field }), { maxLength: 2 }),
  }),
  { minLength: 1, maxLength: 6 },
);
const anyCompression = fc.constantFrom(...COMPRESSIONS);

const at = (...timestamps) => timestamps.map((timestamp) => ({ timestamp, value: Buffer.from('value') }));
const read = (batch) => readRecords(batch, plainPayloadOf(batch, MAX_PLAIN_BYTES, Error));

function changed(batch, change) {
  change(batch);
  header.renewCrc(batch);
  return batch;
}

function verdict(batch, rules = ANY_KEYS) {
  try {
    inlineInspector.validate(batch, rules);
    return 'accepted';
  } catch (error) {
    if (error.kind !== 'invalid') throw error;
    return error.code;
  }
}

describe('a built batch', () => {
  test('is understood by KafkaJS', async () => {
    const property = fc.asyncProperty(anyRecords, async (records) => {
      const batch = buildBatch({ baseOffset: 2 ** 40, records, producer: { id: 7, epoch: 2, baseSequence: 11 } });
      const theirs = await decodeWithKafkajs(new Decoder(batch));
      expect(theirs).toMatchObject({ producerId: '7', producerEpoch: 2, firstSequence: 11 });
      expect(theirs.records.map((r) => [Number(r.offset), Number(r.timestamp), r.key, r.value])).toEqual(
        records.map((r, index) => [2 ** 40 + index, r.timestamp, r.key, r.value]),
      );
      expect(header.maxTimestampOf(batch)).toBe(Number(theirs.maxTimestamp));
      expect(header.endOffsetOf(batch)).toBe(2 ** 40 + records.length);
    });
    await fc.assert(property, { seed: 1, numRuns: 50 });
  });

  test('is accepted and read back with each codec', () => {
    const property = fc.property(anyRecords, anyCompression, (records, compression) => {
      const batch = buildBatch({ records, compression });
      expect(verdict(batch)).toBe('accepted');
      expect(read(batch)).toEqual(records.map((record, offset) => ({ ...record, offset })));
    });
    fc.assert(property, { seed: 1 });
  });

  test('keeps its CRC when it is given an offset and an epoch, anywhere in a buffer', () => {
    const bytes = Buffer.concat([Buffer.alloc(3), buildBatch({ records: at(1, 2) })]);
    header.setBaseOffset(bytes, 3, 50);
    header.setLeaderEpoch(bytes, 3, 4);
    expect([header.hasValidCrc(bytes, 3), header.endOffsetOf(bytes, 3), header.leaderEpochOf(bytes, 3)]).toEqual([
      true,
      52,
      4,
    ]);
    expect(header.hasValidCrc(bytes.subarray(0, -1), 3)).toBe(false);
  });

  test('wraps its last sequence to 0', () => {
    const batch = buildBatch({ records: at(1, 2), producer: { id: 1, epoch: 0, baseSequence: 2 ** 31 - 1 } });
    expect(header.lastSequenceOf(batch)).toBe(0);
  });
});

describe("a producer's batch", () => {
  const good = (options = {}) => buildBatch({ records: at(5, 9, 7), ...options });
  const claiming = (count) => (batch) => {
    batch.writeInt32BE(count - 1, 23);
    batch.writeInt32BE(count, 57);
  };

  test.each([
    ['a wrong CRC', good().fill(1, 70, 71), 'CORRUPT_MESSAGE'],
    ['a length below a header', good().fill(0, 8, 12), 'CORRUPT_MESSAGE'],
    ['an unknown format', good().fill(3, 16, 17), 'CORRUPT_MESSAGE'],
    ['an old format', good().fill(1, 16, 17), 'INVALID_RECORD'],
    ['no bytes', Buffer.alloc(0), 'INVALID_RECORD'],
    ['its end cut off', good().subarray(0, -1), 'INVALID_RECORD'],
    ['a second batch', Buffer.concat([good(), good()]), 'INVALID_RECORD'],
    ['no records', buildBatch({ records: [] }), 'INVALID_RECORD'],
    ['a base offset', good({ baseOffset: 3 }), 'INVALID_RECORD'],
    ['more offsets than records', good({ endOffset: 1000 }), 'INVALID_RECORD'],
    ['one offset twice', good({ records: at(1, 1).map((r) => ({ ...r, offset: 1 })) }), 'INVALID_RECORD'],
    ['the control flag', good({ attributes: header.CONTROL }), 'INVALID_RECORD'],
    ['a producer id and no sequence', good({ producer: { id: 1, epoch: 0, baseSequence: -1 } }), 'INVALID_RECORD'],
    ['an unknown codec', good({ attributes: 7 }), 'UNSUPPORTED_COMPRESSION_TYPE'],
  ])('with %s is refused', (_name, batch, code) => {
    expect(verdict(batch)).toBe(code);
  });

  describe.each(COMPRESSIONS.map((compression) => [compression?.name ?? 'no codec', compression]))(
    '%s',
    (_, compression) => {
      test.each([2, 4, 2 ** 31 - 1])('that claims %i records for 3 is refused', (count) => {
        expect(verdict(changed(good({ compression }), claiming(count)))).toBe('INVALID_RECORD');
      });

      test.each([-1, 8, 1000])('has a max timestamp of %i mended', (wrong) => {
        const batch = changed(good({ compression }), (bytes) => bytes.writeBigInt64BE(BigInt(wrong), 35));
        expect(verdict(batch)).toBe('accepted');
        expect(batch).toEqual(good({ compression }));
      });

      test("is held to its topic's rules", () => {
        expect(verdict(good({ compression }), { keys: 'required' })).toBe('INVALID_RECORD');
        expect(verdict(good({ compression }), { ...ANY_KEYS, timestamps: { min: 5, max: 8 } })).toBe(
          'INVALID_TIMESTAMP',
        );
        expect(verdict(good({ compression }), { ...ANY_KEYS, timestamps: { min: 5, max: 9 } })).toBe('accepted');
      });
    },
  );

  test("cannot pass its own time off as the broker's", () => {
    const batch = good({ attributes: header.LOG_APPEND_TIME });
    expect(verdict(batch)).toBe('accepted');
    expect(batch).toEqual(good());
  });

  test('that expands past the limit is refused', () => {
    const frame = zstd.compress(Buffer.alloc(2 ** 20));
    const bomb = good({ compression: { id: zstd.id, compress: () => Buffer.concat(Array(1000).fill(frame)) } });
    expect(verdict(bomb)).toBe('MESSAGE_TOO_LARGE');
  });

  test('with any byte changed under a valid CRC is refused or readable', () => {
    const property = fc.property(
      anyRecords,
      anyCompression,
      fc.nat(),
      fc.nat(255),
      (records, compression, place, byte) => {
        const batch = buildBatch({ records, compression });
        changed(batch, () => (batch[header.CRC_START + (place % (batch.length - header.CRC_START))] = byte));
        if (verdict(batch) === 'accepted') expect(read(batch).map((r) => r.offset)).toEqual([...records.keys()]);
      },
    );
    fc.assert(property, { seed: 1, numRuns: 400 });
  });
});

describe('finding by time', () => {
  test('gives the first record at or after the time and the offset', async () => {
    const times = fc.array(fc.nat(20), { minLength: 1 });
    const property = fc.asyncProperty(
      times,
      anyCompression,
      fc.nat(22),
      fc.nat(4),
      async (all, compression, time, skip) => {
        const batch = buildBatch({ baseOffset: 100, records: at(...all), compression });
        const index = all.findIndex((timestamp, place) => timestamp >= time && place >= skip);
        expect(await inlineInspector.findByTime(batch, time, 100 + skip)).toEqual(
          index < 0 ? undefined : { offset: 100 + index, timestamp: all[index] },
        );
      },
    );
    await fc.assert(property, { seed: 1 });
  });

  test("goes by the broker's time where that is set", async () => {
    const batch = buildBatch({ records: at(2, 4) });
    header.setLogAppendTime(batch, 0, 50);
    expect(await inlineInspector.findByTime(batch, 3)).toEqual({ offset: 0, timestamp: 50 });
  });

  test('reports damage, and does not take it for absence', async () => {
    const batch = buildBatch({ records: at(2, 4), compression: zstd }).fill(0, 61, 65);
    await expect(inlineInspector.findByTime(batch, 3)).rejects.toMatchObject({ kind: 'corrupt' });
  });
});

test('a finder gives a copy of the record at each offset, and nothing in a gap', () => {
  const anyGaps = fc.array(fc.constantFrom(1, 1, 2, 70), { minLength: 6, maxLength: 6 });
  fc.assert(
    fc.property(anyRecords, anyGaps, anyCompression, (given, gaps, compression) => {
      let last = 99;
      const records = given.map((record, index) => ({ ...record, offset: (last += gaps[index]) }));
      const batch = buildBatch({ baseOffset: 100, records, compression });
      const finder = new RecordFinder(batch, plainPayloadOf(batch, MAX_PLAIN_BYTES, Error));
      const found = Array.from({ length: last - 96 }, (_, at) => finder.find(98 + at));
      const expected = read(Buffer.from(batch));
      batch.fill(0);
      expect(found.filter(Boolean)).toEqual(expected);
      expect(found.every((record, at) => !record || record.offset === 98 + at)).toBe(true);
    }),
  );
});

test('a finder gives the same records in a row, and after any jump', () => {
  const records = Array.from({ length: 400 }, (_, at) => ({ timestamp: at, value: Buffer.alloc(at * 7, at) }));
  const batch = buildBatch({ records });
  const [finder, expected] = [new RecordFinder(batch), readRecords(batch)];
  const offsets = [...expected.keys(), 5, 6, 7, 8, 9, 9, 10, 11, 12, 14, 0, 1, 399];
  expect(offsets.filter((offset) => !finder.find(offset).value.equals(expected[offset].value))).toEqual([]);
});

test.each([
  ['weir-priority', true],
  ['weir-', true],
  ['weir', false],
  ['x-weir-priority', false],
])('a header named %s is for subscriptions: %s', (key, expected) => {
  const value = Buffer.from('-weir-');
  const headers = [
    { key: '', value: null },
    { key, value },
  ];
  const records = [
    { timestamp: 0, key: value, value },
    { timestamp: 2 ** 40, value: null, headers },
  ];
  expect(hasQueueHeaders(buildBatch({ records }))).toBe(expected);
});
