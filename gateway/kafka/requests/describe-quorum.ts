/**
 * DescribeQuorum 0–2, by which UIs tell a KRaft cluster from one on ZooKeeper. Weir's consensus is etcd's, so the
 * controller is shown as the one voter, and the other brokers as observers whose progress is unknown.
 */
import { CLUSTER } from '#broker/access/model';
import { describeQuorumApi } from '#protocol/generated/describe-quorum';
import { ErrorCode } from '#protocol/generated/error-codes';
import { defineHandler } from '../handler.ts';

const METADATA_TOPIC = '__cluster_metadata';

export const describeQuorum = defineHandler({
  api: describeQuorumApi,
  versions: [0, 2],
  handle({ topics }, { broker, principal }) {
    broker.access.require(principal, 'describe', CLUSTER);
    const { controllerId, nodes, position } = broker.topics.describeCluster(principal);
    const isVoter = ({ nodeId }: { nodeId: number }): boolean => nodeId === controllerId;
    const quorum = {
      leaderId: controllerId,
      leaderEpoch: position.generation,
      highWatermark: position.index,
      currentVoters: [{ replicaId: controllerId, logEndOffset: position.index }],
      observers: nodes.filter((node) => !isVoter(node)).map(({ nodeId }) => ({ replicaId: nodeId, logEndOffset: -1 })),
    };
    const isOneQuestion = topics.length === 1 && topics[0]!.partitions.length === 1;
    return {
      topics: topics.map(({ topicName, partitions }) => ({
        topicName,
        partitions: partitions.map(({ partitionIndex }) =>
          isOneQuestion && topicName === METADATA_TOPIC && partitionIndex === 0
            ? { partitionIndex, ...quorum }
            : { partitionIndex, errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION },
        ),
      })),
      nodes: nodes
        .filter(isVoter)
        .map(({ nodeId, endpoints }) => ({ nodeId, listeners: [{ name: 'PLAINTEXT', ...endpoints.kafka }] })),
    };
  },
  refuse: (_, error) => error,
});
