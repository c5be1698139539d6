/** ShareGroupHeartbeat 1 (KIP-932). */
import { shareGroupHeartbeatApi } from '#protocol/generated/share-group-heartbeat';
import { heartbeatAnswer } from '../group-answers.ts';
import { defineHandler } from '../handler.ts';

export const shareGroupHeartbeat = defineHandler({
  api: shareGroupHeartbeatApi,
  versions: [1, 1],
  async handle({ groupId, memberId, memberEpoch, rackId, subscribedTopicNames }, { broker, principal, clientId }) {
    const request = { memberId, epoch: memberEpoch, clientId, rackId, topicNames: subscribedTopicNames };
    return heartbeatAnswer(await broker.shares.heartbeat(principal, groupId, request));
  },
  refuse: (_, error) => error,
});
