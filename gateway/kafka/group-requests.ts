import type { Handler } from './handler.ts';
import { alterShareGroupOffsets } from './requests/alter-share-group-offsets.ts';
import { consumerGroupDescribe } from './requests/consumer-group-describe.ts';
import { consumerGroupHeartbeat } from './requests/consumer-group-heartbeat.ts';
import { deleteGroups } from './requests/delete-groups.ts';
import { deleteShareGroupOffsets } from './requests/delete-share-group-offsets.ts';
import { describeGroups } from './requests/describe-groups.ts';
import { describeShareGroupOffsets } from './requests/describe-share-group-offsets.ts';
import { findCoordinator } from './requests/find-coordinator.ts';
import { heartbeat } from './requests/heartbeat.ts';
import { joinGroup } from './requests/join-group.ts';
import { leaveGroup } from './requests/leave-group.ts';
import { listGroups } from './requests/list-groups.ts';
import { offsetCommit } from './requests/offset-commit.ts';
import { offsetDelete } from './requests/offset-delete.ts';
import { offsetFetch } from './requests/offset-fetch.ts';
import { shareAcknowledge } from './requests/share-acknowledge.ts';
import { shareFetch } from './requests/share-fetch.ts';
import { shareGroupDescribe } from './requests/share-group-describe.ts';
import { shareGroupHeartbeat } from './requests/share-group-heartbeat.ts';
import { syncGroup } from './requests/sync-group.ts';

export const groupRequests: readonly Handler[] = [
  findCoordinator,
  joinGroup,
  syncGroup,
  heartbeat,
  leaveGroup,
  offsetCommit,
  offsetFetch,
  offsetDelete,
  describeGroups,
  listGroups,
  deleteGroups,
  consumerGroupHeartbeat,
  consumerGroupDescribe,
  shareGroupHeartbeat,
  shareGroupDescribe,
  shareFetch,
  shareAcknowledge,
  describeShareGroupOffsets,
  alterShareGroupOffsets,
  deleteShareGroupOffsets,
];
