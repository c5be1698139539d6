/** The one request by which members of consumer and share groups join, stay, get partitions and leave. Pure. */
import { invalid } from '#runtime/errors';
import { byTopic, keysOf, sameKeys, type PartitionKey } from './assignment.ts';
import type { EpochCall, EpochGroup } from './epoch-group.ts';
import {
  AWAY_EPOCH,
  distinctNames,
  hasReachedTarget,
  JOIN_EPOCH,
  newMember,
  NO_HOLDINGS,
  subscribeAlike,
  type EpochMember,
} from './epoch-member.ts';
import type { EpochHeartbeat, HeartbeatOutcome } from './types.ts';

/**
 * Renews the session of a member that is at the request's epoch. Answers too, if the request brings no news and gets
 * none, and so needs no journal.
 */
export function routineHeartbeat(
  group: EpochGroup,
  request: EpochHeartbeat,
  call: EpochCall,
): HeartbeatOutcome | undefined {
  const member = group.find(request);
  if (member?.memberId !== request.memberId || member.epoch !== request.epoch || member.epoch <= 0) return undefined;
  group.renewSession(member, call);
  const isSettled = group.isCurrent(call.topics) && hasReachedTarget(member, group.header.targetEpoch);
  if (!isSettled || isFull(request) || updated(member, request) !== member) return undefined;
  return {
    memberId: member.memberId,
    epoch: member.epoch,
    assignment: null,
    topicNames: member.topicNames,
    isWaiting: false,
  };
}

/** If it throws, nothing has changed. */
export function heartbeat(group: EpochGroup, request: EpochHeartbeat, call: EpochCall): HeartbeatOutcome {
  const { memberId, epoch } = request;
  if (epoch < JOIN_EPOCH) {
    const member = group.identify(request);
    if (epoch === AWAY_EPOCH) group.put({ ...member, epoch, previousEpoch: member.epoch, revoking: NO_HOLDINGS });
    else group.evict(member);
    return { memberId, epoch, assignment: null, topicNames: [], isWaiting: false };
  }
  const owned = request.owned ? keysOf(request.owned) : undefined;
  const former = epoch === JOIN_EPOCH ? predecessorOf(group, request) : group.identify(request);
  if (former && epoch !== JOIN_EPOCH) checkEpoch(former, request, owned);
  const next = updated(epoch === JOIN_EPOCH ? joined(former, request) : former!, request);
  const member = group.advance({ former, next }, owned, call);
  const isNews = epoch !== member.epoch || isFull(request) || !sameKeys(member.assigned, next.assigned);
  return {
    memberId,
    epoch: member.epoch,
    assignment: isNews ? byTopic(member.assigned.keys()) : null,
    topicNames: member.topicNames,
    isWaiting: member.revoking.size === 0 && member.assigned.size < member.target.size,
  };
}

/** A client sends every field when it joins, and after an error or a lost answer. */
function isFull({ type, rebalanceTimeoutMs, topicNames, pattern, owned }: EpochHeartbeat): boolean {
  if (type === 'share') return topicNames !== null;
  return rebalanceTimeoutMs >= 0 && (topicNames !== null || pattern !== null) && owned !== null;
}

/** The member whose place a joiner takes: itself before it was fenced, or its static former self. */
function predecessorOf(group: EpochGroup, request: EpochHeartbeat): EpochMember | undefined {
  const { memberId, instanceId } = request;
  const namesake = group.find({ memberId, instanceId: null });
  if (namesake && instanceId !== null && namesake.instanceId !== instanceId) {
    throw invalid('INVALID_REQUEST', 'the member id is in use, with another group instance id or none');
  }
  const former = group.find(request);
  if (former && former !== namesake && former.epoch !== AWAY_EPOCH && !former.classic) {
    throw invalid('UNRELEASED_INSTANCE_ID', `the member ${former.memberId} still has this group instance id`);
  }
  return former;
}

/** A joiner keeps its predecessor's partitions, and starts again from epoch 0. */
function joined(former: EpochMember | undefined, request: EpochHeartbeat): EpochMember {
  if (!former) return newMember(request);
  const { instanceId, target, assigned, revoking } = former;
  return { ...newMember({ memberId: request.memberId, instanceId }), target, assigned, revoking };
}

/** The epoch before the present one is good if the answer that raised it may have been lost. */
function checkEpoch(member: EpochMember, request: EpochHeartbeat, owned: ReadonlySet<PartitionKey> | undefined): void {
  const { type, epoch } = request;
  if (epoch === member.epoch && !member.classic) return;
  const ownsNoMore = type === 'share' || (owned !== undefined && [...owned].every((key) => member.assigned.has(key)));
  if (epoch === member.previousEpoch && epoch < member.epoch && ownsNoMore && !member.classic) return;
  throw invalid('FENCED_MEMBER_EPOCH', `the member is at epoch ${member.epoch}, not ${epoch}; it must join again`);
}

/** What a request leaves out stays as it is. Returns `member` if nothing changes. */
function updated(member: EpochMember, request: EpochHeartbeat): EpochMember {
  const next = {
    ...member,
    clientId: request.clientId,
    clientHost: request.clientHost,
    rackId: request.rackId ?? member.rackId,
    rebalanceTimeoutMs: request.rebalanceTimeoutMs < 0 ? member.rebalanceTimeoutMs : request.rebalanceTimeoutMs,
    topicNames: request.topicNames ? distinctNames(request.topicNames) : member.topicNames,
    pattern: request.pattern ?? member.pattern,
    assignor: request.assignor ?? member.assignor,
  };
  const fields = ['clientId', 'clientHost', 'rackId', 'rebalanceTimeoutMs'] as const;
  return subscribeAlike(member, next) && fields.every((field) => member[field] === next[field]) ? member : next;
}
