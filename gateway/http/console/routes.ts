/** The API behind the console. It is the page's own, and may change with any release. */
import type { Broker } from '#broker/create-broker';
import { type Route, jsonReply } from '../routes.ts';
import { groupRoutes } from './groups.ts';
import { queueRoutes } from './queues.ts';
import { get } from './requests.ts';
import type { ClusterView, PulseView } from './shapes.ts';
import { topicRoutes } from './topics.ts';

const MAX_UNAVAILABLE = 20;

export function apiRoutes(broker: Broker): Route[] {
  return [
    { method: 'GET', path: '/api/principal', handle: ({ principal }) => jsonReply({ name: principal.name }) },
    get('/api/cluster', async ({ principal }): Promise<ClusterView> => {
      const { unavailable, ...status } = await broker.cluster.status(principal);
      return { ...status, unavailableCount: unavailable.length, unavailable: unavailable.slice(0, MAX_UNAVAILABLE) };
    }),
    get('/api/pulse', ({ principal }): Promise<PulseView[]> => broker.monitoring.pulse(principal)),
    ...topicRoutes(broker),
    ...groupRoutes(broker),
    ...queueRoutes(broker),
  ];
}
