/** Heartbeat 0–4. Version 3 has static members. */
import { heartbeatApi } from '#protocol/generated/heartbeat';
import { memberErrorCode } from '../group-answers.ts';
import { defineHandler } from '../handler.ts';

export const heartbeat = defineHandler({
  api: heartbeatApi,
  versions: [0, 4],
  async handle({ groupId, memberId, groupInstanceId, generationId }, { broker, principal }) {
    await broker.groups.heartbeat(principal, groupId, {
      memberId,
      instanceId: groupInstanceId,
      generation: generationId,
    });
    return {};
  },
  refuse: (_, error) => ({ errorCode: memberErrorCode(error) }),
});
