/** The two topic configs that the right to alter configs is not enough for: the owner and the retention ceiling. */
import type { Principal } from '#broker/principal';
import { CEILING_CONFIG, OWNER_CONFIG } from '#broker/topics/config-table';
import type { ConfigChange, NewTopic } from '#broker/topics/decisions';
import type { ConfigEdit } from '#broker/topics/topic-configs';
import { ceilingOf } from '#broker/topics/topic-configs';
import type { WeirError } from '#runtime/errors';
import { CLUSTER, inWords, topicNamed } from '../model.ts';
import type { GuardParts } from './guard.ts';

export function ownedBy(principal: Principal): ConfigEdit[] {
  return principal.isBroker ? [] : [{ name: OWNER_CONFIG, value: principal.name }];
}

export function withOwner(principal: Principal, topic: NewTopic): NewTopic {
  const { configs = [] } = topic;
  if (configs.some(({ name }) => name === OWNER_CONFIG)) return topic;
  return { ...topic, configs: [...configs, ...ownedBy(principal)] };
}

export function creationRefusal({ access }: GuardParts, principal: Principal, topic: NewTopic): WeirError | undefined {
  const resource = topicNamed(topic.name);
  const mayCreateAny = !access.isAuditTopic(resource) && access.allows(principal, 'create', CLUSTER);
  const refusal = mayCreateAny ? undefined : access.refusal(principal, 'create', resource);
  if (refusal || access.isAdministrator(principal)) return refusal;
  const isForOther = topic.configs?.some(({ name, value }) => name === OWNER_CONFIG && value !== principal.name);
  return isForOther ? access.deny(principal, resource, `create ${inWords(resource)} for another owner`) : undefined;
}

/** The same change, which is refused where it is decided if it oversteps. Replacing all configs keeps these two. */
export function vetted({ access, context }: GuardParts, principal: Principal, change: ConfigChange): ConfigChange {
  const present = change.mode === 'replace' ? context.metadata.view.topicByName(change.name)?.configs : undefined;
  const kept = [OWNER_CONFIG, CEILING_CONFIG].flatMap((name) => {
    const value = present?.[name];
    return value === undefined || change.edits.some((edit) => edit.name === name) ? [] : { name, value };
  });
  const resource = topicNamed(change.name);
  const vet: ConfigChange['vet'] = (before, after) => {
    if (ceilingOf(after) > ceilingOf(before)) {
      throw access.deny(principal, resource, `lift the retention ceiling of ${inWords(resource)}`);
    }
    if (after[OWNER_CONFIG] !== before[OWNER_CONFIG] && before[OWNER_CONFIG] !== principal.name) {
      throw access.deny(principal, resource, `change the owner of ${inWords(resource)}`);
    }
  };
  return { ...change, edits: [...change.edits, ...kept], vet: access.isAdministrator(principal) ? undefined : vet };
}
