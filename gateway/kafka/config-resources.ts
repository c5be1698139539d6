/** Kafka's numbers for configs and their resources, and the routing that both ways to alter them share. */
import type { ConfigSource, ConfigType } from '#broker/topics/config-values';
import type { ConfigChange } from '#broker/topics/decisions';
import { type WeirError, invalid } from '#runtime/errors';
import type { RequestContext } from './handler.ts';
import { statusOf } from './topic-answers.ts';

export const TOPIC_RESOURCE = 2;
export const BROKER_RESOURCE = 4;
export const GROUP_RESOURCE = 32;

export const SOURCE_CODES: Record<ConfigSource, number> = { topic: 1, 'static-broker': 4, default: 5, group: 8 };
export const TYPE_CODES: Record<ConfigType, number> = { boolean: 1, string: 2, int: 3, long: 5, double: 6, list: 7 };

export interface Resource {
  resourceType: number;
  resourceName: string;
}

export function unknownResourceType({ resourceType }: Resource): WeirError {
  return invalid(
    'INVALID_REQUEST',
    `Only topics, groups and brokers have configs, not resources of type ${resourceType}`,
  );
}

/** `changeOf` reads a topic's or group's part of the request, or says what is wrong with it. */
export async function alterResources<R extends Resource>(
  { resources, validateOnly }: { resources: R[]; validateOnly: boolean },
  context: RequestContext,
  changeOf: (resource: R) => ConfigChange | WeirError,
): Promise<{ responses: (Resource & ReturnType<typeof statusOf>)[] }> {
  const { broker, principal } = context;
  const parts = resources.map((resource) => {
    if (resource.resourceType === TOPIC_RESOURCE || resource.resourceType === GROUP_RESOURCE) return changeOf(resource);
    if (resource.resourceType !== BROKER_RESOURCE) return unknownResourceType(resource);
    const change = changeOf(resource);
    return change instanceof Error ? change : broker.topics.configureBroker(principal, change);
  });
  const changesOf = (type: number): ConfigChange[] =>
    parts.filter(
      (part, index): part is ConfigChange => !(part instanceof Error) && resources[index]!.resourceType === type,
    );
  const topics = (await broker.topics.configure(principal, changesOf(TOPIC_RESOURCE), { validateOnly })).values();
  const groups = (
    await broker.groups.configs.configure(principal, changesOf(GROUP_RESOURCE), { validateOnly })
  ).values();
  const responses = resources.map(({ resourceType, resourceName }, index) => {
    const part = parts[index];
    const outcome: unknown =
      part instanceof Error ? part : (resourceType === TOPIC_RESOURCE ? topics : groups).next().value;
    return { resourceType, resourceName, ...statusOf(outcome, context) };
  });
  return { responses };
}
