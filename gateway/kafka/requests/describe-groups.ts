/** DescribeGroups 0–6. A group that does not exist, or is not classic, is `Dead`, and from version 6 also an error (KIP-1043). */
import { groupNamed } from '#broker/access/model';
import type { Outgoing } from '#protocol/api';
import { describeGroupsApi, type DescribedGroup } from '#protocol/generated/describe-groups';
import { ErrorCode } from '#protocol/generated/error-codes';
import { operationBits } from '../acl-codes.ts';
import { defineHandler, type RequestContext } from '../handler.ts';

async function describe(groupId: string, context: RequestContext): Promise<Outgoing<DescribedGroup>> {
  try {
    const group = await context.broker.groups.describe(context.principal, groupId);
    return {
      groupId,
      groupState: group.state,
      protocolType: group.protocolType,
      protocolData: group.protocolName,
      members: group.members.map((member) => ({
        memberId: member.memberId,
        groupInstanceId: member.instanceId,
        clientId: member.clientId,
        // Kafka prints a Java InetAddress, and tools strip the slash.
        clientHost: `/${member.clientHost}`,
        memberMetadata: member.metadata,
        memberAssignment: member.assignment,
      })),
    };
  } catch (error) {
    const failure = context.errorOf(error);
    if (failure.errorCode !== ErrorCode.GROUP_ID_NOT_FOUND) return { groupId, ...failure };
    return { groupId, groupState: 'Dead', ...(context.version >= 6 && failure) };
  }
}

export const describeGroups = defineHandler({
  api: describeGroupsApi,
  versions: [0, 6],
  async handle({ groups: groupIds, includeAuthorizedOperations }, context) {
    const groups = await Promise.all(Array.from(new Set(groupIds), (groupId) => describe(groupId, context)));
    if (!includeAuthorizedOperations) return { groups };
    return {
      groups: groups.map((group) =>
        group.errorCode
          ? group
          : { ...group, authorizedOperations: operationBits(context, groupNamed(group.groupId!)) },
      ),
    };
  },
});
