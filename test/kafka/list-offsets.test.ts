import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import {
  createTopic,
  deleteRecords,
  describeTopic,
  EARLIEST,
  endOfEpoch,
  fetchValues,
  LATEST,
  listOffset,
  MAX_TIMESTAMP,
  produceValues,
} from '../support/kafka-requests.ts';
import { MISSING_TOPIC, wire } from './broker.ts';

const NOT_FOUND = { error: 'NONE', offset: -1, timestamp: -1 };

/** A batch for each list of times. They are from 1970, so retention is off. */
async function topicWith(batches: number[][], compression?) {
  const topic = await createTopic(wire, { configs: { 'retention.ms': -1 } });
  for (const timestamps of batches)
    await produceValues(wire, topic, timestamps.map(String), { timestamps, compression });
  return topic;
}

const epochOf = async (topic) => (await describeTopic(wire, topic.name)).partitions[0].leaderEpoch;

describe('ListOffsets', () => {
  test.for([
    ['in one batch', [[2, 4, 6, 8]]],
    ['in one compressed batch', [[2, 4, 6, 8]], { id: 1, compress: gzipSync }],
    ['in a batch each', [[2], [4], [6], [8]]],
  ])('finds the first record at or after a time, %s', async ([, batches, compression]) => {
    const topic = await topicWith(batches, compression);
    const leaderEpoch = await epochOf(topic);
    expect(await listOffset(wire, topic, 0)).toMatchObject({ offset: 0, timestamp: 2 });
    expect(await listOffset(wire, topic, 3)).toMatchObject({ offset: 1, timestamp: 4, leaderEpoch });
    expect(await listOffset(wire, topic, 8)).toMatchObject({ offset: 3, timestamp: 8 });
    expect(await listOffset(wire, topic, 9)).toMatchObject(NOT_FOUND);
  });

  test('goes by offset, not by closeness, when times are out of order', async () => {
    const topic = await topicWith([[10, 50, 20], [30], [90, 90], [60]]);
    expect(await listOffset(wire, topic, 20)).toMatchObject({ offset: 1, timestamp: 50 });
    expect(await listOffset(wire, topic, 60)).toMatchObject({ offset: 4, timestamp: 90 });
    expect(await listOffset(wire, topic, MAX_TIMESTAMP)).toMatchObject({ offset: 4, timestamp: 90 });
  });

  test('gives the ends without a time', async () => {
    const topic = await topicWith([[2, 4]]);
    const leaderEpoch = await epochOf(topic);
    expect(await listOffset(wire, topic, EARLIEST)).toMatchObject({ offset: 0, timestamp: -1, leaderEpoch });
    expect(await listOffset(wire, topic, LATEST)).toMatchObject({ offset: 2, timestamp: -1, leaderEpoch });
  });

  test('finds no time in an empty partition', async () => {
    const topic = await topicWith([]);
    expect(await listOffset(wire, topic, 0)).toMatchObject(NOT_FOUND);
    expect(await listOffset(wire, topic, MAX_TIMESTAMP)).toMatchObject(NOT_FOUND);
  });

  test('never finds a deleted record', async () => {
    const topic = await topicWith([[2, 4, 6, 8]]);
    await deleteRecords(wire, topic, 2);
    expect(await listOffset(wire, topic, 0)).toMatchObject({ offset: 2, timestamp: 6 });
  });

  test('refuses an unknown topic or partition, and a leader epoch from the future', async () => {
    const topic = await topicWith([]);
    const unknown = { error: 'UNKNOWN_TOPIC_OR_PARTITION', offset: -1 };
    expect(await listOffset(wire, MISSING_TOPIC, LATEST)).toMatchObject(unknown);
    expect(await listOffset(wire, topic, LATEST, { partition: 1 })).toMatchObject(unknown);
    expect(await listOffset(wire, topic, LATEST, { currentLeaderEpoch: (await epochOf(topic)) + 1 })).toMatchObject({
      error: 'UNKNOWN_LEADER_EPOCH',
      offset: -1,
    });
  });
});

describe('OffsetForLeaderEpoch', () => {
  test('the current epoch ends where the log does, and a later one has no end', async () => {
    const topic = await topicWith([[2, 4], [6]]);
    const leaderEpoch = await epochOf(topic);
    expect(await endOfEpoch(wire, topic, leaderEpoch)).toMatchObject({ error: 'NONE', leaderEpoch, endOffset: 3 });
    expect(await endOfEpoch(wire, topic, leaderEpoch + 1)).toMatchObject({
      error: 'NONE',
      leaderEpoch: -1,
      endOffset: -1,
    });
  });

  test('refuses an unknown topic, and a current epoch from the future', async () => {
    const topic = await topicWith([]);
    const currentLeaderEpoch = (await epochOf(topic)) + 1;
    expect(await endOfEpoch(wire, MISSING_TOPIC, 0)).toMatchObject({ error: 'UNKNOWN_TOPIC_OR_PARTITION' });
    expect(await endOfEpoch(wire, topic, 0, { currentLeaderEpoch })).toMatchObject({ error: 'UNKNOWN_LEADER_EPOCH' });
  });
});

describe('DeleteRecords', () => {
  test('moves the start forward only, also into a batch', async () => {
    const topic = await topicWith([[1], [2, 3], [4]]);
    expect(await deleteRecords(wire, topic, 2)).toMatchObject({ error: 'NONE', lowWatermark: 2 });
    expect(await deleteRecords(wire, topic, 1)).toMatchObject({ error: 'NONE', lowWatermark: 2 });
    expect(await listOffset(wire, topic, EARLIEST)).toMatchObject({ offset: 2 });
    expect(await fetchValues(wire, topic, { fetchOffset: 2 })).toEqual(['2', '3', '4']);
  });

  test('with -1 empties the partition, whose offsets go on', async () => {
    const topic = await topicWith([[1, 2]]);
    expect(await deleteRecords(wire, topic, LATEST)).toMatchObject({ error: 'NONE', lowWatermark: 2 });
    expect(await produceValues(wire, topic, ['a'])).toMatchObject({ baseOffset: 2, logStartOffset: 2 });
  });

  test('refuses an offset outside the log, and an unknown topic', async () => {
    const topic = await topicWith([[1]]);
    const outside = { error: 'OFFSET_OUT_OF_RANGE', lowWatermark: -1 };
    expect(await deleteRecords(wire, topic, 2)).toMatchObject(outside);
    expect(await deleteRecords(wire, topic, -5)).toMatchObject(outside);
    expect(await deleteRecords(wire, MISSING_TOPIC, 0)).toMatchObject({ error: 'UNKNOWN_TOPIC_OR_PARTITION' });
    expect(await fetchValues(wire, topic)).toEqual(['1']);
  });
});
