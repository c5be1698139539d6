import { createRequire } from 'node:module';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { createTopicsApi } from '#protocol/generated/create-topics';
import { deleteTopicsApi } from '#protocol/generated/delete-topics';
import { describeConfigsApi } from '#protocol/generated/describe-configs';
import { fetchApi } from '#protocol/generated/fetch';
import { listOffsetsApi } from '#protocol/generated/list-offsets';
import { metadataApi } from '#protocol/generated/metadata';
import { offsetCommitApi } from '#protocol/generated/offset-commit';
import { produceApi } from '#protocol/generated/produce';
import { MAX_REQUEST_ELEMENTS, decodeRequest, encodeRequest, encodeResponse } from '#protocol/messages';
import { Reader } from '#protocol/reader';
import { Writer } from '#protocol/writer';

const kafkajs = (path) => createRequire(import.meta.url)(`kafkajs/src/protocol/requests/${path}`);
const frameOf = (parts) => Buffer.concat(parts).subarray(4);
const header = (api, version) => new Writer().int16(api.key).int16(version).int32(7).string(null);

describe('versions that Kafka 4 dropped, judged by KafkaJS', () => {
  async function decoded(api, folder, version, options) {
    const reader = new Reader((await kafkajs(`${folder}/v${version}/request`)(options).encode()).buffer);
    const request = api.request.read(reader, version);
    expect(reader.remaining).toBe(0);
    return request;
  }

  function understood(api, folder, version, response) {
    const body = frameOf(encodeResponse(api, { version, correlationId: 1 }, response)).subarray(4);
    return kafkajs(`${folder}/v${version}/response`).decode(body);
  }

  test('OffsetCommit 1 has a commit time before the metadata', async () => {
    const topics = [{ topic: 't', partitions: [{ partition: 2, offset: '9', timestamp: 5, metadata: 'm' }] }];
    const options = { groupId: 'g', groupGenerationId: 3, memberId: 'me', topics };
    expect(await decoded(offsetCommitApi, 'offsetCommit', 1, options)).toMatchObject({
      generationIdOrMemberEpoch: 3,
      topics: [{ name: 't', partitions: [{ committedOffset: 9, commitTimestamp: 5, committedMetadata: 'm' }] }],
    });
  });

  test('ListOffsets 0 asks for and gets a list', async () => {
    const topics = [{ topic: 't', partitions: [{ partition: 1, timestamp: -2, maxNumOffsets: 4 }] }];
    const request = await decoded(listOffsetsApi, 'listOffsets', 0, { replicaId: -1, topics });
    expect(request.topics[0].partitions).toMatchObject([{ partitionIndex: 1, timestamp: -2, maxNumOffsets: 4 }]);
    const answer = { topics: [{ name: 't', partitions: [{ partitionIndex: 1, oldStyleOffsets: [8, 3] }] }] };
    const response = await understood(listOffsetsApi, 'listOffsets', 0, answer);
    expect(response.responses[0].partitions).toEqual([{ partition: 1, errorCode: 0, offsets: ['8', '3'] }]);
  });

  test('DescribeConfigs 0 says whether a value is the default', async () => {
    const answer = { results: [{ resourceName: 't', configs: [{ name: 'a', value: 'b', isDefault: true }] }] };
    const response = await understood(describeConfigsApi, 'describeConfigs', 0, answer);
    expect(response.resources[0].configEntries).toMatchObject([
      { configName: 'a', configValue: 'b', readOnly: false, isDefault: true, isSensitive: false },
    ]);
  });

  test.each([0, 1])('CreateTopics %i', async (version) => {
    const options = { topics: [{ topic: 't', numPartitions: 3 }], timeout: 99, validateOnly: true };
    expect(await decoded(createTopicsApi, 'createTopics', version, options)).toMatchObject({
      topics: [{ name: 't', numPartitions: 3 }],
      timeoutMs: 99,
      validateOnly: version === 1,
    });
  });

  test('DeleteTopics 0', async () => {
    const request = await decoded(deleteTopicsApi, 'deleteTopics', 0, { topics: ['t'], timeout: 5 });
    expect(request).toMatchObject({ topicNames: ['t'], timeoutMs: 5 });
  });

  test.each([0, 1, 2])('Produce %i can be refused', async (version) => {
    const answer = { responses: [{ name: 't', partitionResponses: [{ index: 4, errorCode: 35, baseOffset: -1 }] }] };
    const response = await understood(produceApi, 'produce', version, answer);
    expect(response.topics[0].partitions).toMatchObject([{ partition: 4, errorCode: 35, offset: '-1' }]);
  });
});

describe('a request', () => {
  test('may have a null client id, unknown tagged fields and trailing bytes', () => {
    const unknownTags = (writer) => writer.uvarint(1).tagged(99, new Writer().int32(1));
    const writer = unknownTags(header(metadataApi, 12));
    unknownTags(writer.uvarint(0).bool(false).bool(true)).int8(0);
    expect(decodeRequest(metadataApi, writer.toBuffer())).toMatchObject({
      correlationId: 7,
      clientId: null,
      request: { topics: null, allowAutoTopicCreation: false, includeTopicAuthorizedOperations: true },
    });
  });

  test('keeps its records as a view of the frame', () => {
    const topicData = [{ name: 't', partitionData: [{ records: Buffer.alloc(10_000, 1) }] }];
    const frame = frameOf(encodeRequest(produceApi, { version: 9, correlationId: 1, clientId: 'c' }, { topicData }));
    expect(decodeRequest(produceApi, frame).request.topicData[0].partitionData[0].records.buffer).toBe(frame.buffer);
  });

  test('cannot claim more elements than it has bytes', () => {
    const frame = header(metadataApi, 1).int32(2_000_000_000).toBuffer();
    expect(() => decodeRequest(metadataApi, frame)).toThrow(/2000000000 elements with 0 bytes left/);
  });

  test('cannot pass the limit on elements', () => {
    const count = MAX_REQUEST_ELEMENTS + 1;
    const frame = header(metadataApi, 1)
      .int32(count)
      .raw(Buffer.alloc(2 * count));
    expect(() => decodeRequest(metadataApi, frame.toBuffer())).toThrow(/more than 250000 array elements/);
  });

  test('with any byte changed or cut off decodes or is invalid', () => {
    const request = { clusterId: 'c', topics: [{ partitions: [{ highWatermark: 1 }, {}] }], rackId: 'r' };
    const frame = frameOf(encodeRequest(fetchApi, { version: 18, correlationId: 1, clientId: 'c' }, request));
    const property = fc.property(fc.nat(frame.length - 1), fc.nat(255), fc.nat(3), (at, byte, cut) => {
      const damaged = Buffer.from(frame.subarray(0, frame.length - cut)).fill(
        byte,
        at,
        Math.min(at + 1, frame.length - cut),
      );
      try {
        return decodeRequest(fetchApi, damaged) !== undefined;
      } catch (error) {
        return error.kind === 'invalid';
      }
    });
    fc.assert(property, { seed: 1, numRuns: 2000 });
  });
});
