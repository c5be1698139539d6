import type { GroupSummary } from '#broker/groups/types';
import type { GroupTarget } from '#broker/routing/group-calls';
import { type GroupSchema, GroupService } from '#proto/generated/weir/v1/group_pb';
import { MAX_PAGE_BYTES } from '../limits.ts';
import { type CallContext, type Method, type Reply, unary } from '../method.ts';
import { fitting, pageOf, pageSizeOf, pageStartOf, requiredPosition } from '../shapes.ts';

const { method } = GroupService;

function groupOf({ groupId, state, protocolType }: GroupSummary): Reply<typeof GroupSchema> {
  return { group: groupId, state, protocolType };
}

function targetOf({ principal, signal }: CallContext, groupId: string): GroupTarget {
  return { principal, groupId, signal };
}

export const groupMethods: Method[] = [
  unary(method.listGroups, async ({ broker, principal, signal }, request) => {
    const page = { after: pageStartOf(request), limit: pageSizeOf(request) + 1 };
    const groups = await broker.routing.groups.list(principal, page, signal);
    const { items, nextPageToken } = pageOf(groups, request, ({ groupId }) => groupId);
    return { groups: items.map(groupOf), nextPageToken };
  }),

  unary(method.describeGroup, async (context, { group }) => {
    const { broker, principal, signal } = context;
    const overview = await broker.routing.groups.describe(targetOf(context, group));
    const { partitions, lag, skew, retentionLeftMs } = await broker.queues.groupStats(principal, group, { signal });
    const sizeOf = (item: object): number => Buffer.byteLength(JSON.stringify(item));
    const members = fitting(overview.members, MAX_PAGE_BYTES / 2, sizeOf);
    const lags = fitting(partitions, MAX_PAGE_BYTES / 2, ({ topic }) => topic.length + 64);
    return {
      ...{ group: groupOf(overview), assignor: overview.assignor, lag, skew, retentionLeftMs },
      members,
      partitions: lags,
      truncated: members.length < overview.members.length || lags.length < partitions.length,
    };
  }),

  unary(method.resetGroupOffsets, async (context, { group, topic, to, dryRun }) => {
    const reset = { topic, to: requiredPosition('to', to), effect: dryRun ? 'plan' : 'store' } as const;
    return { offsets: await context.broker.routing.groups.resetOffsets(targetOf(context, group), reset) };
  }),

  unary(method.deleteGroupOffsets, async (context, { group, topic }) => {
    await context.broker.routing.groups.deleteOffsets(targetOf(context, group), topic);
    return {};
  }),

  unary(method.deleteGroup, async (context, { group }) => {
    await context.broker.routing.groups.delete(targetOf(context, group));
    return {};
  }),
];
