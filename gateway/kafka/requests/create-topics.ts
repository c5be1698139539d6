/** CreateTopics, all versions. */
import { ErrorCode } from '#protocol/generated/error-codes';
import { topicNamed } from '#broker/access/model';
import { createTopicsApi } from '#protocol/generated/create-topics';
import { WeirError } from '#runtime/errors';
import { SOURCE_CODES } from '../config-resources.ts';
import { defineHandler } from '../handler.ts';
import { NO_ERROR } from '../topic-answers.ts';

export const createTopics = defineHandler({
  api: createTopicsApi,
  versions: [0, 7],
  async handle({ topics: asked, timeoutMs, validateOnly }, { broker, principal, errorOf }) {
    const wanted = asked.map(({ name, numPartitions, replicationFactor, assignments, configs }) => ({
      name,
      partitions: numPartitions,
      replicationFactor,
      assignments: assignments.map(({ partitionIndex, brokerIds }) => ({
        partition: partitionIndex,
        nodeIds: brokerIds,
      })),
      configs,
    }));
    const outcomes = await broker.topics.create(principal, wanted, { timeoutMs, validateOnly });
    const topics = outcomes.map((topic, index) => {
      const { name } = asked[index]!;
      if (topic instanceof WeirError) return { name, ...errorOf(topic) };
      if (!broker.access.allows(principal, 'describe-configs', topicNamed(name))) {
        return {
          name,
          topicId: topic.id ?? undefined,
          ...NO_ERROR,
          topicConfigErrorCode: ErrorCode.TOPIC_AUTHORIZATION_FAILED,
        };
      }
      const configs = broker.topics
        .describeConfigs(principal, { name, configs: topic.configs })
        .map((config) => ({ name: config.name, value: config.value, configSource: SOURCE_CODES[config.source] }));
      return {
        name,
        topicId: topic.id ?? undefined,
        ...NO_ERROR,
        numPartitions: topic.partitions,
        replicationFactor: 1,
        configs,
      };
    });
    // A name that was asked for twice has one answer.
    return { topics: [...new Map(topics.map((topic) => [topic.name, topic])).values()] };
  },
});
