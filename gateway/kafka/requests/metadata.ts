/** Metadata, all versions. */
import { CLUSTER, topicNamed } from '#broker/access/model';
import type { TopicRef } from '#broker/topics/lookup';
import { type MetadataRequestTopic, metadataApi } from '#protocol/generated/metadata';
import { ZERO_UUID } from '#protocol/writer';
import { WeirError } from '#runtime/errors';
import { operationBits } from '../acl-codes.ts';
import { defineHandler } from '../handler.ts';
import { addressOf, placeOf } from '../topic-answers.ts';

/** Each topic once, so that repeating a name cannot multiply the answer. */
function refsOf(topics: readonly MetadataRequestTopic[]): TopicRef[] {
  const ids = new Set<string>();
  const names = new Set<string>();
  for (const { name, topicId } of topics) {
    if (topicId !== ZERO_UUID || name === null) ids.add(topicId);
    else names.add(name);
  }
  return [...names, ...[...ids].map((id) => ({ id }))];
}

export const metadata = defineHandler({
  api: metadataApi,
  versions: [0, 13],
  async handle(request, context) {
    const { broker, principal, version } = context;
    // Version 0 has no null: there, an empty list asks for every topic.
    const refs = request.topics && (version > 0 || request.topics.length > 0) ? refsOf(request.topics) : undefined;
    const missing = request.allowAutoTopicCreation ? 'create' : 'refuse';
    const outcomes = refs ? await broker.topics.find(principal, refs, { missing }) : broker.topics.list(principal);
    const topics = outcomes.map((topic, index) => {
      if (topic instanceof WeirError) {
        const ref = refs![index]!;
        const { errorCode } = context.errorOf(topic);
        return typeof ref === 'string' ? { errorCode, name: ref } : { errorCode, name: null, topicId: ref.id };
      }
      const partitions = topic.shardIds.map((_, partition) => placeOf(topic, partition, context));
      const resource = topicNamed(topic.name);
      const topicAuthorizedOperations = request.includeTopicAuthorizedOperations
        ? operationBits(context, resource)
        : undefined;
      return {
        name: topic.name,
        topicId: topic.id,
        isInternal: broker.access.isAuditTopic(resource),
        partitions,
        topicAuthorizedOperations,
      };
    });
    const { clusterId, controllerId, nodes } = broker.topics.describeCluster(principal);
    const clusterAuthorizedOperations = request.includeClusterAuthorizedOperations
      ? operationBits(context, CLUSTER)
      : undefined;
    return {
      brokers: nodes.map((node) => addressOf(node, context)),
      clusterId,
      controllerId,
      topics,
      clusterAuthorizedOperations,
    };
  },
});
