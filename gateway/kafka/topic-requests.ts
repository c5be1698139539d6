import type { Handler } from './handler.ts';
import { createAcls, deleteAcls, describeAcls } from './requests/acls.ts';
import { alterConfigs } from './requests/alter-configs.ts';
import { alterPartitionReassignments } from './requests/alter-partition-reassignments.ts';
import { alterReplicaLogDirs } from './requests/alter-replica-log-dirs.ts';
import { createPartitions } from './requests/create-partitions.ts';
import { createTopics } from './requests/create-topics.ts';
import { deleteRecords } from './requests/delete-records.ts';
import { deleteTopics } from './requests/delete-topics.ts';
import { describeCluster } from './requests/describe-cluster.ts';
import { describeConfigs } from './requests/describe-configs.ts';
import { describeLogDirs } from './requests/describe-log-dirs.ts';
import { describeQuorum } from './requests/describe-quorum.ts';
import { describeTopicPartitions } from './requests/describe-topic-partitions.ts';
import { electLeaders } from './requests/elect-leaders.ts';
import { fetch } from './requests/fetch.ts';
import { incrementalAlterConfigs } from './requests/incremental-alter-configs.ts';
import { initProducerId } from './requests/init-producer-id.ts';
import { listConfigResources } from './requests/list-config-resources.ts';
import { listOffsets } from './requests/list-offsets.ts';
import { listPartitionReassignments } from './requests/list-partition-reassignments.ts';
import { metadata } from './requests/metadata.ts';
import { offsetForLeaderEpoch } from './requests/offset-for-leader-epoch.ts';
import { produce } from './requests/produce.ts';
import { updateFeatures } from './requests/update-features.ts';

export const topicRequests: readonly Handler[] = [
  alterConfigs,
  alterPartitionReassignments,
  createPartitions,
  createTopics,
  deleteRecords,
  deleteTopics,
  describeCluster,
  describeConfigs,
  describeLogDirs,
  describeTopicPartitions,
  electLeaders,
  fetch,
  incrementalAlterConfigs,
  initProducerId,
  listConfigResources,
  listOffsets,
  listPartitionReassignments,
  metadata,
  offsetForLeaderEpoch,
  produce,
  describeQuorum,
  updateFeatures,
  alterReplicaLogDirs,
  createAcls,
  deleteAcls,
  describeAcls,
];
