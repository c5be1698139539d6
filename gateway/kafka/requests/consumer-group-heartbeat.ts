/** ConsumerGroupHeartbeat 0–1 (KIP-848). In version 1 a client makes its own member id, and may name a pattern. */
import { consumerGroupHeartbeatApi } from '#protocol/generated/consumer-group-heartbeat';
import { randomId } from '#runtime/random';
import { heartbeatAnswer } from '../group-answers.ts';
import { defineHandler } from '../handler.ts';

export const consumerGroupHeartbeat = defineHandler({
  api: consumerGroupHeartbeatApi,
  versions: [0, 1],
  async handle(request, { broker, principal, runtime, version, clientId }) {
    const needsId = version === 0 && request.memberEpoch === 0 && request.memberId === '';
    const outcome = await broker.groups.epochHeartbeat(principal, request.groupId, {
      type: 'consumer',
      memberId: needsId ? randomId(runtime.random) : request.memberId,
      instanceId: request.instanceId,
      epoch: request.memberEpoch,
      clientId,
      rackId: request.rackId,
      rebalanceTimeoutMs: request.rebalanceTimeoutMs,
      topicNames: request.subscribedTopicNames,
      pattern: request.subscribedTopicRegex,
      assignor: request.serverAssignor,
      owned: request.topicPartitions,
    });
    return heartbeatAnswer(outcome);
  },
  refuse: (_, error) => error,
});
