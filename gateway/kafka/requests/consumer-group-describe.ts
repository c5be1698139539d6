/** ConsumerGroupDescribe 0–1. A group of another type is not found, on which clients ask DescribeGroups. */
import { consumerGroupDescribeApi } from '#protocol/generated/consumer-group-describe';
import { describeEpochGroups } from '../group-answers.ts';
import { defineHandler } from '../handler.ts';

export const consumerGroupDescribe = defineHandler({
  api: consumerGroupDescribeApi,
  versions: [0, 1],
  handle: (request, context) => describeEpochGroups('consumer', request, context),
});
