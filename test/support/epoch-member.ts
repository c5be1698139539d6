/** Members of consumer and share groups, over a KafkaWire. */
import { randomBytes } from 'node:crypto';
import { expect } from 'vitest';
import { commit } from './kafka-groups.ts';
import { retry } from './kafka-requests.ts';

export const GROUP_RESOURCE = 32;

/** Sets group configs, or deletes those that are null. Returns the error's name, once the broker shows the change. */
export async function configureGroup(wire, groupId, values) {
  const configs = Object.entries(values).map(([name, value]) => ({
    name,
    value: value === null ? null : String(value),
    configOperation: value === null ? 1 : 0,
  }));
  const resources = [{ resourceType: GROUP_RESOURCE, resourceName: groupId, configs }];
  const { error } = (await wire.call('IncrementalAlterConfigs', { resources })).responses[0];
  const set = Object.fromEntries(configs.flatMap(({ name, value }) => (value === null ? [] : [[name, { value }]])));
  if (error === 'NONE') await retry(async () => expect(await groupConfigs(wire, groupId)).toMatchObject(set));
  return error;
}

export async function groupConfigs(wire, groupId) {
  const resources = [{ resourceType: GROUP_RESOURCE, resourceName: groupId, configurationKeys: null }];
  const { configs } = (await wire.call('DescribeConfigs', { resources })).results[0];
  return Object.fromEntries(configs.map((config) => [config.name, config]));
}

export async function describeConsumers(wire, groupId, version?) {
  return (await wire.call('ConsumerGroupDescribe', { groupIds: [groupId] }, version)).groups[0];
}

/** A member of a consumer group. It owns at once whatever it was last told. */
export class EpochMember {
  memberId = randomBytes(16).toString('base64url').replace(/^-/, 'a');
  memberEpoch = 0;
  assignment = [];
  protected api = 'ConsumerGroupHeartbeat';

  /** `settings` are the fields of its first heartbeat. */
  constructor(
    public wire,
    readonly groupId: string,
    readonly settings = {},
    readonly version?: number,
  ) {}

  partitionsOf({ topicId }) {
    return this.assignment.find((topic) => topic.topicId === topicId)?.partitions.toSorted((a, b) => a - b) ?? [];
  }

  get count() {
    return this.assignment.reduce((sum, { partitions }) => sum + partitions.length, 0);
  }

  async heartbeat(fields = {}) {
    const { groupId, memberId, memberEpoch, assignment: topicPartitions } = this;
    const request = {
      groupId,
      memberId,
      memberEpoch,
      instanceId: this.settings.instanceId,
      topicPartitions,
      ...fields,
    };
    const answer = await this.wire.call(this.api, request, this.version);
    if (answer.error !== 'NONE') return answer;
    this.memberId = answer.memberId ?? memberId;
    this.memberEpoch = answer.memberEpoch;
    this.assignment = answer.assignment?.topicPartitions ?? this.assignment;
    return answer;
  }

  join(fields = {}) {
    return this.heartbeat({
      memberEpoch: 0,
      rebalanceTimeoutMs: 120_000,
      topicPartitions: [],
      ...this.settings,
      ...fields,
    });
  }

  /** Joins if need be, and heartbeats until it has `count` partitions. */
  async holding(count: number) {
    if (this.memberEpoch === 0) expect(await this.join()).toMatchObject({ error: 'NONE' });
    await retry(async () => expect([(await this.heartbeat()).error, this.count]).toEqual(['NONE', count]));
    return this;
  }

  commit(topic, committedOffset: number, { partitionIndex = 0, epoch = this.memberEpoch } = {}) {
    const member = { memberId: this.memberId, generationIdOrMemberEpoch: epoch };
    return commit(this.wire, this.groupId, topic, { partitionIndex, committedOffset }, member);
  }
}
