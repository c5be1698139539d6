/**
 * ElectLeaders 0–2, which tools send after a reassignment. A leader is its partition's only replica and so the preferred
 * one: there is never anything to elect. An unclean election is `weir cluster recover --accept-loss`.
 */
import { CLUSTER } from '#broker/access/model';
import type { TopicRow } from '#metadata/rows';
import { electLeadersApi, type PartitionResult } from '#protocol/generated/elect-leaders';
import { ErrorCode } from '#protocol/generated/error-codes';
import { WeirError } from '#runtime/errors';
import { defineHandler } from '../handler.ts';
import { placeOf } from '../topic-answers.ts';

const PREFERRED = 0;

export const electLeaders = defineHandler({
  api: electLeadersApi,
  versions: [0, 2],
  async handle({ electionType, topicPartitions }, context) {
    const { broker, principal } = context;
    broker.access.require(principal, 'alter', CLUSTER);
    const resultOf = (topic: TopicRow | WeirError, partitionId: number): PartitionResult => {
      if (topic instanceof WeirError) return { partitionId, ...context.errorOf(topic) };
      if (topic.shardIds[partitionId] === undefined) {
        return { partitionId, errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, errorMessage: null };
      }
      if (placeOf(topic, partitionId, context).leaderId >= 0) {
        return { partitionId, errorCode: ErrorCode.ELECTION_NOT_NEEDED, errorMessage: null };
      }
      const errorCode =
        electionType === PREFERRED
          ? ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE
          : ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE;
      return { partitionId, errorCode, errorMessage: 'To see why it has no leader, run: weir cluster status' };
    };

    if (topicPartitions) {
      const names = topicPartitions.map(({ topic }) => topic);
      const topics = await broker.topics.find(principal, names, { missing: 'refuse' });
      const replicaElectionResults = topicPartitions.map(({ topic, partitions }, at) => ({
        topic,
        partitionResult: partitions.map((partition) => resultOf(topics[at]!, partition)),
      }));
      return { replicaElectionResults };
    }
    // Asked about all partitions, Kafka leaves out those that need no election.
    const replicaElectionResults = broker.topics.list(principal).map((topic) => ({
      topic: topic.name,
      partitionResult: topic.shardIds
        .map((_, partition) => resultOf(topic, partition))
        .filter(({ errorCode }) => errorCode !== ErrorCode.ELECTION_NOT_NEEDED),
    }));
    return { replicaElectionResults };
  },
  refuse: ({ topicPartitions }, error) => ({
    ...error,
    replicaElectionResults: topicPartitions?.map(({ topic, partitions }) => ({
      topic,
      partitionResult: partitions.map((partitionId) => ({ partitionId, ...error })),
    })),
  }),
});
