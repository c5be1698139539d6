/** SyncGroup 0–5. Version 3 has static members; 5 names the protocol. */
import { syncGroupApi } from '#protocol/generated/sync-group';
import { memberErrorCode, whileConnected } from '../group-answers.ts';
import { defineHandler } from '../handler.ts';

export const syncGroup = defineHandler({
  api: syncGroupApi,
  versions: [0, 5],
  handle(request, { broker, principal, signal }) {
    const syncing = broker.groups.sync(principal, request.groupId, {
      memberId: request.memberId,
      instanceId: request.groupInstanceId,
      generation: request.generationId,
      protocolType: request.protocolType,
      protocolName: request.protocolName,
      assignments: request.assignments,
    });
    return whileConnected(syncing, signal);
  },
  refuse: (_, error) => ({ errorCode: memberErrorCode(error) }),
});
