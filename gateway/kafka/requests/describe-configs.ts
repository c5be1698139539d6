/** DescribeConfigs, all versions, for topics, groups and brokers. */
import { topicNamed } from '#broker/access/model';
import { asBroker } from '#broker/principal';
import type { ConfigDescription } from '#broker/topics/config-values';
import { type Outcome, attempt, quoted } from '#broker/topics/outcome';
import { describeConfigsApi } from '#protocol/generated/describe-configs';
import { WeirError, invalid } from '#runtime/errors';
import {
  BROKER_RESOURCE,
  GROUP_RESOURCE,
  type Resource,
  SOURCE_CODES,
  TOPIC_RESOURCE,
  TYPE_CODES,
  unknownResourceType,
} from '../config-resources.ts';
import { type RequestContext, defineHandler } from '../handler.ts';
import { NO_ERROR } from '../topic-answers.ts';

/** Each resource's answer is some kilobytes, for a few bytes of request. */
const MAX_RESOURCES = 10_000;

function describeOther(resource: Resource, { broker, principal }: RequestContext): Outcome<ConfigDescription[]> {
  const { resourceType, resourceName } = resource;
  if (resourceType === GROUP_RESOURCE) return attempt(() => broker.groups.configs.describe(principal, resourceName));
  if (resourceType !== BROKER_RESOURCE) return unknownResourceType(resource);
  // The empty name asks for the defaults that were set for all brokers while they ran. There are none.
  if (resourceName === '') return [];
  if (!/^\d+$/.test(resourceName)) return invalid('INVALID_REQUEST', `${quoted(resourceName)} is not a broker id`);
  return attempt(() => broker.topics.describeBrokerConfigs(principal, Number(resourceName)));
}

export const describeConfigs = defineHandler({
  api: describeConfigsApi,
  versions: [0, 4],
  async handle({ resources, includeSynonyms, includeDocumentation }, context) {
    const { broker, principal } = context;
    if (resources.length > MAX_RESOURCES) {
      throw invalid('POLICY_VIOLATION', `One request may describe at most ${MAX_RESOURCES} resources`);
    }
    const names = resources.filter((each) => each.resourceType === TOPIC_RESOURCE).map((each) => each.resourceName);
    // The right to describe configs is enough, without that to describe the topic.
    const topics = (await broker.topics.find(asBroker('configs'), names)).map((topic, index) =>
      topic instanceof WeirError
        ? (broker.access.refusal(principal, 'describe-configs', topicNamed(names[index]!)) ?? topic)
        : attempt(() => broker.topics.describeConfigs(principal, topic)),
    );
    let next = 0;
    const results = resources.map((resource) => {
      const { resourceType, resourceName, configurationKeys } = resource;
      const outcome = resourceType === TOPIC_RESOURCE ? topics[next++]! : describeOther(resource, context);
      if (outcome instanceof WeirError) return { resourceType, resourceName, ...context.errorOf(outcome) };
      const keys = new Set(configurationKeys);
      const configs = outcome
        .filter(({ name }) => keys.size === 0 || keys.has(name))
        .map(({ name, value, source, type, readOnly, synonyms, documentation }) => ({
          name,
          value,
          readOnly,
          isDefault: source === 'default',
          configSource: SOURCE_CODES[source],
          configType: TYPE_CODES[type],
          synonyms: includeSynonyms ? synonyms.map((each) => ({ ...each, source: SOURCE_CODES[each.source] })) : [],
          documentation: includeDocumentation ? documentation : null,
        }));
      return { resourceType, resourceName, ...NO_ERROR, configs };
    });
    return { results };
  },
  refuse: ({ resources }, error) => ({
    results: resources.map(({ resourceType, resourceName }) => ({ resourceType, resourceName, ...error })),
  }),
});
