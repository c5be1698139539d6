/** The group requests, over a KafkaWire. */
import { expect } from 'vitest';
import { retry } from './kafka-requests.ts';

export const MIN_SESSION_TIMEOUT_MS = 6000;

/** Apache Kafka creates and loads its offsets topic when it is first asked for a coordinator. */
export function untilCoordinating(wire) {
  return retry(async () => {
    await wire.call('FindCoordinator', { key: 'any', coordinatorKeys: ['any'] });
    expect(await fetchOffsets(wire, 'any', null)).toMatchObject({ error: 'NONE' });
  });
}

/** Commits for one partition, from outside the group unless `fields` name a member. Returns the error's name. */
export async function commit(wire, groupId, topic, committed, { version, ...fields } = {}) {
  const topics = [{ ...topic, partitions: [{ partitionIndex: 0, ...committed }] }];
  return (await wire.call('OffsetCommit', { groupId, topics, ...fields }, version)).topics[0].partitions[0].error;
}

/** `{ error, topics }` at any version. Null `topics` asks for all. */
export async function fetchOffsets(wire, groupId, topics, version = wire.newestVersionOf('OffsetFetch')) {
  const answer = await wire.call('OffsetFetch', { groupId, topics, groups: [{ groupId, topics }] }, version);
  return version >= 8 ? answer.groups[0] : answer;
}

export async function fetchOffset(wire, groupId, topic, version?) {
  return (await fetchOffsets(wire, groupId, [{ ...topic, partitionIndexes: [0] }], version)).topics[0].partitions[0];
}

export async function describeGroup(wire, groupId, version?) {
  return (await wire.call('DescribeGroups', { groups: [groupId] }, version)).groups[0];
}

/** One member of a classic group, on a connection of its own. Its metadata and assignments are text. */
export class Member {
  memberId = '';
  generationId = -1;
  private protocol = {};

  /** `settings` are JoinGroup's fields; `versions` fixes the version of some requests, by name. */
  constructor(
    readonly wire,
    readonly groupId: string,
    readonly settings = {},
    readonly versions = {},
  ) {}

  get identity() {
    const { groupId, memberId, generationId } = this;
    return { groupId, memberId, generationId, groupInstanceId: this.settings.groupInstanceId };
  }

  /** One JoinGroup. */
  async requestJoin(fields = {}) {
    const request = {
      sessionTimeoutMs: 120_000,
      rebalanceTimeoutMs: 120_000,
      protocolType: 'test',
      protocols: protocols('first'),
      ...this.settings,
      ...fields,
    };
    const answer = await this.call('JoinGroup', request);
    if (answer.error === 'NONE' || answer.error === 'MEMBER_ID_REQUIRED') this.memberId = answer.memberId;
    if (answer.error === 'NONE') {
      this.generationId = answer.generationId;
      this.protocol = { protocolType: request.protocolType, protocolName: answer.protocolName };
    }
    return answer;
  }

  /** Joins, asking again if the first answer only gives an id. */
  async join(fields?) {
    const answer = await this.requestJoin(fields);
    return answer.error === 'MEMBER_ID_REQUIRED' ? this.requestJoin(fields) : answer;
  }

  /** A leader passes `[member, text]` pairs. */
  sync(shares = [], fields = {}) {
    const assignments = shares.map(([{ memberId }, text]) => ({ memberId, assignment: Buffer.from(text) }));
    return this.call('SyncGroup', { ...this.protocol, assignments, ...fields });
  }

  async heartbeat(fields = {}) {
    return (await this.call('Heartbeat', fields)).error;
  }

  /** Heartbeats until the answer is `error`. */
  heartbeatUntil(error: string) {
    return retry(async () => expect(await this.heartbeat()).toBe(error));
  }

  async leave() {
    const answer = await this.call('LeaveGroup', { members: [this.identity] });
    return answer.members[0]?.error ?? answer.error;
  }

  commit(topic, committedOffset: number, fields = {}) {
    const member = { ...this.identity, generationIdOrMemberEpoch: this.generationId, ...fields };
    return commit(this.wire, this.groupId, topic, { committedOffset }, member);
  }

  /** Joins an empty group, and assigns itself "all". */
  async lead() {
    expect(await this.join()).toMatchObject({ error: 'NONE', leader: this.memberId });
    expect(await this.sync([[this, 'all']])).toMatchObject({ error: 'NONE', assignment: Buffer.from('all') });
    return this;
  }

  /** As the only member, lets `other` in. Each is then assigned its role. */
  async admit(other: Member) {
    const joining = other.join();
    await this.heartbeatUntil('REBALANCE_IN_PROGRESS');
    expect(await Promise.all([this.join(), joining])).toMatchObject([{ error: 'NONE' }, { error: 'NONE' }]);
    const shares = [
      [this, 'leader'],
      [other, 'follower'],
    ];
    expect(await Promise.all([this.sync(shares), other.sync()])).toMatchObject([{ error: 'NONE' }, { error: 'NONE' }]);
    return other;
  }

  private call(name, fields) {
    return this.wire.call(name, { ...this.identity, ...fields }, this.versions[name]);
  }
}

export function protocols(...names: string[]) {
  return names.map((name) => ({ name, metadata: Buffer.from(`for ${name}`) }));
}
