import type { Broker } from '#broker/create-broker';
import type { Position } from '#broker/queues/types';
import type { GroupTarget } from '#broker/routing/group-calls';
import { HttpError } from '../errors.ts';
import type { HttpRequest, Route } from '../routes.ts';
import { PAGE_SIZE, get, post, required } from './requests.ts';
import type { GroupItem, GroupView, Page } from './shapes.ts';

function targetOf(request: HttpRequest): GroupTarget {
  return { principal: request.principal, groupId: required(request, 'name'), signal: request.signal };
}

function isWhole(value: unknown): value is number {
  return Number.isSafeInteger(value) && (value as number) >= 0;
}

function isPlace(value: unknown): value is { partition: number; offset: number } {
  const { partition, offset } = (value ?? {}) as Record<string, unknown>;
  return isWhole(partition) && isWhole(offset);
}

function positionOf(to: unknown): Position {
  if (to === 'earliest' || to === 'latest') return { at: to };
  if (isWhole(to)) return { at: 'time', timestamp: to };
  if (Array.isArray(to) && to.length > 0 && to.every(isPlace)) return { at: 'offsets', offsets: to };
  throw new HttpError(
    400,
    '"to" must be earliest, latest, a time in milliseconds, or a list of partitions with offsets',
  );
}

export function groupRoutes({ routing, queues, monitoring }: Broker): Route[] {
  return [
    get('/api/groups', async ({ principal, query, signal }): Promise<Page<GroupItem>> => {
      const [groups, lags] = await Promise.all([
        routing.groups.list(principal, { after: query.get('after') ?? undefined, limit: PAGE_SIZE + 1 }, signal),
        monitoring.groupLags(principal),
      ]);
      const byGroup = new Map(lags.map((each) => [each.group, each]));
      return {
        items: groups.slice(0, PAGE_SIZE).map((group) => ({ ...group, stats: byGroup.get(group.groupId) })),
        next: groups.length > PAGE_SIZE ? groups[PAGE_SIZE - 1]!.groupId : null,
      };
    }),
    get('/api/group', async (request): Promise<GroupView> => {
      const target = targetOf(request);
      const group = await routing.groups.describe(target);
      return { ...group, stats: await queues.groupStats(target.principal, target.groupId, { signal: target.signal }) };
    }),
    post('/api/group/reset', (request, { topic, to, effect }) => {
      if (typeof topic !== 'string') throw new HttpError(400, '"topic" must be a name');
      if (effect !== 'plan' && effect !== 'store') throw new HttpError(400, '"effect" must be plan or store');
      return routing.groups.resetOffsets(targetOf(request), { topic, to: positionOf(to), effect });
    }),
  ];
}
