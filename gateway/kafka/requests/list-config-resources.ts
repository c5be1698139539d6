/** ListConfigResources 0–1. Version 0 asks only for client metrics subscriptions, of which there are none. */
import { CLUSTER } from '#broker/access/model';
import { listConfigResourcesApi } from '#protocol/generated/list-config-resources';
import { invalid } from '#runtime/errors';
import { BROKER_RESOURCE, GROUP_RESOURCE, TOPIC_RESOURCE } from '../config-resources.ts';
import { defineHandler, type RequestContext } from '../handler.ts';

const BROKER_LOGGER_RESOURCE = 8;
const CLIENT_METRICS_RESOURCE = 16;

const NAMES = new Map<number, (context: RequestContext) => string[]>([
  [TOPIC_RESOURCE, ({ broker, principal }) => broker.topics.list(principal).map(({ name }) => name)],
  [
    BROKER_RESOURCE,
    ({ broker, principal }) => broker.topics.describeCluster(principal).nodes.map(({ nodeId }) => String(nodeId)),
  ],
  [BROKER_LOGGER_RESOURCE, () => []],
  [CLIENT_METRICS_RESOURCE, () => []],
  [GROUP_RESOURCE, ({ broker, principal }) => broker.groups.configs.list(principal)],
]);

export const listConfigResources = defineHandler({
  api: listConfigResourcesApi,
  versions: [0, 1],
  handle({ resourceTypes }, context) {
    context.broker.access.require(context.principal, 'describe-configs', CLUSTER);
    if (context.version === 0) return {};
    const configResources = [...(resourceTypes.length > 0 ? new Set(resourceTypes) : NAMES.keys())].flatMap(
      (resourceType) => {
        const names = NAMES.get(resourceType);
        if (!names) throw invalid('UNSUPPORTED_VERSION', `There are no resources of type ${resourceType}`);
        return names(context).map((resourceName) => ({ resourceType, resourceName }));
      },
    );
    return { configResources };
  },
  refuse: (_, { errorCode }) => ({ errorCode }),
});
