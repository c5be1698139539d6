/** ShareGroupDescribe 1. */
import { shareGroupDescribeApi } from '#protocol/generated/share-group-describe';
import { describeEpochGroups } from '../group-answers.ts';
import { defineHandler } from '../handler.ts';

export const shareGroupDescribe = defineHandler({
  api: shareGroupDescribeApi,
  versions: [1, 1],
  handle: (request, context) => describeEpochGroups('share', request, context),
});
