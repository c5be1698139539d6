/** LeaveGroup 0–5. Version 3 removes many members at once, by member id or instance id. */
import { leaveGroupApi } from '#protocol/generated/leave-group';
import { codeOf } from '../group-answers.ts';
import { defineHandler } from '../handler.ts';

export const leaveGroup = defineHandler({
  api: leaveGroupApi,
  versions: [0, 5],
  async handle(request, { broker, principal, version }) {
    const members = version < 3 ? [{ memberId: request.memberId, groupInstanceId: null }] : request.members;
    const leavers = members.map(({ memberId, groupInstanceId }) => ({ memberId, instanceId: groupInstanceId }));
    const refusals = await broker.groups.leave(principal, request.groupId, leavers);
    if (version < 3) return { errorCode: codeOf(refusals[0]) };
    return { members: members.map((member, index) => ({ ...member, errorCode: codeOf(refusals[index]) })) };
  },
  refuse: (_, { errorCode }) => ({ errorCode }),
});
