/**
 * A live switch between the classic and the consumer protocol. Pure.
 *
 * While a group has a member of the new protocol it is a consumer group, and its classic members are walked to their
 * targets through joins and syncs that are answered at once. Their member epoch serves as their generation.
 */
import { invalid, type WeirError } from '#runtime/errors';
import { byTopic, keysOf, type PartitionKey } from './assignment.ts';
import { inconsistent, rebalancing, type JoinCall } from './classic-group.ts';
import { EpochGroup, type EpochCall } from './epoch-group.ts';
import { AWAY_EPOCH, distinctNames, newMember, type EpochMember, type Holdings } from './epoch-member.ts';
import { CONSUMER_PROTOCOL, readAssignment, readSubscription, writeAssignment } from './subscription.ts';
import type { TopicSource } from './topic-index.ts';
import type { Generation, JoinRequest, JoinResult, MemberClaim, Protocol, SyncRequest, SyncResult } from './types.ts';

type ClassicMember = EpochMember & { readonly classic: NonNullable<EpochMember['classic']> };

function isClassic(member: EpochMember): member is ClassicMember {
  return member.classic !== null;
}

/** The consumer group that goes on where a classic group with members stands. */
export function upgrade(generation: Generation, topics: TopicSource): EpochGroup {
  const refuse = (why: string): WeirError =>
    invalid('GROUP_ID_NOT_FOUND', `the classic group cannot become a consumer group while it has members: ${why}`);
  if (generation.protocolType !== CONSUMER_PROTOCOL) throw refuse('they are not consumers');
  const epoch = Math.max(1, generation.number);
  const group = new EpochGroup({ type: 'consumer', epoch, targetEpoch: epoch, topicsHash: '' });
  const stillFree = (member: EpochMember, keys: Iterable<PartitionKey>): Holdings =>
    new Map([...keys].filter((key) => group.isFreeFor(member, key)).map((key) => [key, generation.number]));
  const claims = generation.members.map(({ protocols, sessionTimeoutMs, assignment: bytes, ...record }) => {
    const subscription = readSubscription(protocols[0]!.metadata);
    const assignment = readAssignment(bytes);
    if (!subscription || !assignment) throw refuse(`a member's subscription or assignment cannot be read`);
    if (assignment.userData?.length) throw refuse('its assignor keeps data of its own');
    const joined: EpochMember = {
      ...newMember(record),
      ...record,
      rackId: subscription.rackId,
      topicNames: distinctNames(subscription.topics),
      classic: { sessionTimeoutMs, protocols },
      epoch: generation.number,
    };
    const assigned = stillFree(joined, keysByName(assignment.assignedPartitions, topics));
    const member = { ...joined, assigned, target: new Set(assigned.keys()) };
    group.put(member);
    return { member, owned: keysByName(subscription.ownedPartitions, topics) };
  });
  // A cooperative member may still hold what the last assignment took from it and has given to nobody yet.
  for (const { member, owned } of claims) {
    const taken = [...owned].filter((key) => !member.assigned.has(key));
    group.put({ ...member, revoking: stillFree(member, taken) });
  }
  return group;
}

/** Once only classic members are left: the generation that they go on in. It has no leader, so it rebalances. */
export function downgrade(group: EpochGroup, topics: TopicSource): Generation | undefined {
  const members = group.members();
  if (members.length === 0 || !members.every(isClassic)) return undefined;
  return {
    number: Math.max(...members.map(({ epoch }) => epoch)),
    protocolType: CONSUMER_PROTOCOL,
    protocolName: members[0]!.classic.protocols[0]!.name,
    leaderId: '',
    members: members.map((member) => {
      const { memberId, instanceId, clientId, clientHost, rebalanceTimeoutMs, classic } = member;
      const assignment = assignmentOf(member, topics);
      return { memberId, instanceId, clientId, clientHost, rebalanceTimeoutMs, ...classic, assignment };
    }),
  };
}

export function classicJoin(group: EpochGroup, request: JoinRequest, call: EpochCall & JoinCall): JoinResult {
  const { instanceId, protocols, sessionTimeoutMs } = request;
  checkProtocols(group, request);
  const subscription = readSubscription(protocols[0]!.metadata);
  if (!subscription) throw inconsistent(`the member's subscription cannot be read`);
  const isNew = request.memberId === '';
  const memberId = isNew ? call.freshMemberId : request.memberId;
  if (isNew && instanceId === null && request.admission === 'confirm-id')
    return { kind: 'member-id-required', memberId };

  const former = isNew || instanceId === null ? group.find({ memberId, instanceId }) : group.identify(request);
  const next: EpochMember = {
    ...(former ?? newMember(request)),
    ...((isNew || former?.epoch === AWAY_EPOCH) && { epoch: 0 }),
    memberId,
    rackId: subscription.rackId,
    clientId: request.clientId,
    clientHost: call.clientHost,
    rebalanceTimeoutMs: request.rebalanceTimeoutMs < 0 ? sessionTimeoutMs : request.rebalanceTimeoutMs,
    topicNames: distinctNames(subscription.topics),
    pattern: '',
    assignor: null,
    classic: { sessionTimeoutMs, protocols },
  };
  const member = group.advance({ former, next }, keysByName(subscription.ownedPartitions, call.topics), call);
  group.expectBy(member, call.nowMs);
  return {
    kind: 'joined',
    memberId,
    generation: member.epoch,
    protocolType: CONSUMER_PROTOCOL,
    protocolName: protocols[0]!.name,
    leaderId: '',
    skipAssignment: false,
    members: [],
  };
}

export function classicSync(group: EpochGroup, request: SyncRequest, call: EpochCall): SyncResult {
  const member = identifyInGeneration(group, request);
  const [protocolType, protocolName] = [CONSUMER_PROTOCOL, member.classic.protocols[0]!.name];
  if (
    (request.protocolType ?? protocolType) !== protocolType ||
    (request.protocolName ?? protocolName) !== protocolName
  ) {
    throw inconsistent(`the member joined with the ${protocolType} protocol ${protocolName}`);
  }
  // A member with partitions to give up must learn of them, however old its epoch is.
  if (member.epoch < group.header.epoch && member.revoking.size === 0) throw rebalancing();
  group.renewSession(member, call);
  group.stopExpecting(member);
  return { protocolType, protocolName, assignment: assignmentOf(member, call.topics) };
}

/** Tells the member to join again whenever that would take it further. */
export function classicHeartbeat(group: EpochGroup, claim: MemberClaim, call: EpochCall): void {
  const member = identifyInGeneration(group, claim);
  group.renewSession(member, call);
  const missing = [...member.target].filter((key) => !member.assigned.has(key));
  const canTakeRest = missing.length > 0 && missing.every((key) => group.isFreeFor(member, key));
  if (member.epoch === group.header.epoch && member.revoking.size === 0 && !canTakeRest) return;
  group.expectBy(member, call.nowMs);
  throw rebalancing();
}

function identifyInGeneration(group: EpochGroup, claim: MemberClaim): ClassicMember {
  const member = group.identify(claim);
  if (!isClassic(member)) throw invalid('UNKNOWN_MEMBER_ID', 'the member does not use the classic protocol');
  if (member.epoch === claim.generation) return member;
  throw invalid('ILLEGAL_GENERATION', `the member is at generation ${member.epoch}, not ${claim.generation}`);
}

/** The classic members keep a protocol in common, for the day when they are alone again. */
function checkProtocols(group: EpochGroup, { protocolType, protocols }: JoinRequest): void {
  if (protocolType !== CONSUMER_PROTOCOL) throw inconsistent(`the group's protocol type is ${CONSUMER_PROTOCOL}`);
  const others = group.members().filter(isClassic);
  const allSupport = ({ name }: Protocol): boolean =>
    others.every(({ classic }) => classic.protocols.some((protocol) => protocol.name === name));
  if (!protocols.some(allSupport)) throw inconsistent('the member offers no protocol that all members support');
}

function keysByName(named: readonly { topic: string; partitions: number[] }[], topics: TopicSource): Set<PartitionKey> {
  return keysOf(
    named.flatMap(({ topic, partitions }) => {
      const topicId = topics.byName(topic)?.id;
      return topicId === undefined ? [] : { topicId, partitions };
    }),
  );
}

function assignmentOf({ assigned }: ClassicMember, topics: TopicSource): Buffer {
  return writeAssignment(
    byTopic(assigned.keys()).flatMap(({ topicId, partitions }) => {
      const topic = topics.byId(topicId)?.name;
      return topic === undefined ? [] : { topic, partitions };
    }),
  );
}
