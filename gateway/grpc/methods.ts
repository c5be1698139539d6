import type { Method } from './method.ts';
import { accessMethods } from './services/access.ts';
import { clusterMethods } from './services/cluster.ts';
import { groupMethods } from './services/groups.ts';
import { migrationMethods } from './services/migration.ts';
import { publishMethods } from './services/publish.ts';
import { queueMethods } from './services/queues.ts';
import { streamMethods } from './services/streams.ts';
import { subscriptionMethods } from './services/subscriptions.ts';
import { topicMethods } from './services/topics.ts';
import { userMethods } from './services/users.ts';

/** Every method of `weir.v1`. The server and reflection know of no others. */
export const METHODS: readonly Method[] = [
  ...accessMethods,
  ...clusterMethods,
  ...groupMethods,
  ...migrationMethods,
  ...publishMethods,
  ...queueMethods,
  ...streamMethods,
  ...subscriptionMethods,
  ...topicMethods,
  ...userMethods,
];
