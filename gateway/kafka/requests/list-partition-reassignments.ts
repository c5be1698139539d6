/** ListPartitionReassignments, which `kafka-topics --describe` sends. No replica is ever being copied, so it lists none. */
import { listPartitionReassignmentsApi } from '#protocol/generated/list-partition-reassignments';
import { defineHandler } from '../handler.ts';
import { NO_ERROR } from '../topic-answers.ts';

export const listPartitionReassignments = defineHandler({
  api: listPartitionReassignmentsApi,
  versions: [0, 0],
  handle: () => ({ ...NO_ERROR, topics: [] }),
});
