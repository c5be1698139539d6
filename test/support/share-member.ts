/** A member of a share group with its share session, over a KafkaWire. */
import { expect } from 'vitest';
import { readRecords } from '#protocol/records';
import { configureGroup, EpochMember } from './epoch-member.ts';
import { batchesIn, retry } from './kafka-requests.ts';
import { uniqueName } from './kafka-target.ts';

export const [ACCEPT, RELEASE, REJECT, RENEW] = [1, 2, 3, 4];
export const RECORD_LIMIT = { shareAcquireMode: 1 };

/** The id of a new group that starts at the earliest record. */
export async function shareGroup(wire, configs = {}) {
  const groupId = uniqueName();
  expect(await configureGroup(wire, groupId, { 'share.auto.offset.reset': 'earliest', ...configs })).toBe('NONE');
  return groupId;
}

/** `{ startOffset, lag }` of a topic's first partition. */
export async function sharePosition(wire, groupId, topic, version?) {
  const groups = [{ groupId, topics: [{ topicName: topic.name, partitions: [0] }] }];
  return (await wire.call('DescribeShareGroupOffsets', { groups }, version)).groups[0].topics[0].partitions[0];
}

/** It reads the first partition of one topic. An acknowledgement is `[firstOffset, lastOffset, ...types]`. */
export class ShareMember extends EpochMember {
  protected api = 'ShareGroupHeartbeat';
  sessionEpoch = 0;

  constructor(
    wire,
    groupId: string,
    readonly topic,
    readonly versions = {},
  ) {
    super(wire, groupId, { subscribedTopicNames: [topic.name] });
  }

  /** The partition's answer, or else the whole one, with `got`: "value@deliveryCount" for each acquired record. */
  async fetch(fields = {}, acknowledgements = []) {
    const limits = { maxWaitMs: 0, minBytes: 1, maxBytes: 1 << 20, maxRecords: 500, batchSize: 500 };
    const answer = await this.exchange('ShareFetch', acknowledgements, { ...limits, ...fields });
    const records = batchesIn(answer.records ?? Buffer.alloc(0)).flatMap((batch) => readRecords(batch));
    const got = records.flatMap(({ offset, value }) => {
      const range = answer.acquiredRecords.find(
        ({ firstOffset, lastOffset }) => firstOffset <= offset && offset <= lastOffset,
      );
      return range ? `${value}@${range.deliveryCount}` : [];
    });
    return { ...answer, got };
  }

  /** Fetches until there are records. */
  next(fields = {}) {
    return retry(async () => {
      const { got, error } = await this.fetch({ maxWaitMs: 500, ...fields });
      expect([error, got.length > 0]).toEqual(['NONE', true]);
      return got;
    });
  }

  async acknowledge(...acknowledgements) {
    const isRenewAck = acknowledgements.some(([, , ...types]) => types.includes(RENEW));
    return (await this.exchange('ShareAcknowledge', acknowledgements, { isRenewAck })).error;
  }

  async closeSession(...acknowledgements) {
    const { error } = await this.exchange('ShareAcknowledge', acknowledgements, { shareSessionEpoch: -1 });
    this.sessionEpoch = 0;
    return error;
  }

  private async exchange(api, acknowledgements, fields) {
    const acknowledgementBatches = acknowledgements.map(([firstOffset, lastOffset, ...acknowledgeTypes]) => {
      return { firstOffset, lastOffset, acknowledgeTypes };
    });
    const topics = [{ topicId: this.topic.topicId, partitions: [{ partitionIndex: 0, acknowledgementBatches }] }];
    const { groupId, memberId, sessionEpoch: shareSessionEpoch } = this;
    const answer = await this.wire.call(
      api,
      { groupId, memberId, shareSessionEpoch, topics, ...fields },
      this.versions[api],
    );
    if (answer.error === 'NONE') this.sessionEpoch++;
    return { ...answer, ...answer.responses[0]?.partitions[0] };
  }
}
