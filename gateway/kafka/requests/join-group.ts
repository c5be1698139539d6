/** JoinGroup 0–9. Version 0 has no rebalance time-out; 4 confirms member ids; 5 has static members. */
import { ErrorCode } from '#protocol/generated/error-codes';
import { joinGroupApi } from '#protocol/generated/join-group';
import { whileConnected } from '../group-answers.ts';
import { defineHandler } from '../handler.ts';

export const joinGroup = defineHandler({
  api: joinGroupApi,
  versions: [0, 9],
  async handle(request, { broker, principal, version, clientId, signal }) {
    const joining = broker.groups.join(principal, request.groupId, {
      memberId: request.memberId,
      instanceId: request.groupInstanceId,
      clientId,
      sessionTimeoutMs: request.sessionTimeoutMs,
      rebalanceTimeoutMs: request.rebalanceTimeoutMs,
      protocolType: request.protocolType,
      protocols: request.protocols,
      admission: version >= 4 ? 'confirm-id' : 'at-once',
      canSkipAssignment: version >= 9,
    });
    const result = await whileConnected(joining, signal);
    if (result.kind === 'member-id-required') {
      return { errorCode: ErrorCode.MEMBER_ID_REQUIRED, protocolName: null, memberId: result.memberId };
    }
    return {
      generationId: result.generation,
      protocolType: result.protocolType,
      protocolName: result.protocolName,
      leader: result.leaderId,
      skipAssignment: result.skipAssignment,
      memberId: result.memberId,
      members: result.members.map(({ memberId, instanceId, metadata }) => ({
        memberId,
        groupInstanceId: instanceId,
        metadata,
      })),
    };
  },
  refuse: ({ memberId }, { errorCode }) => ({ errorCode, protocolName: null, memberId }),
});
