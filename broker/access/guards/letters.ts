/** The broker copies dead letters in its own name, so whoever says where they go must be able to make that copy itself. */
import type { Principal } from '#broker/principal';
import { shareGroupOf } from '#broker/share/naming';
import { DEAD_LETTER_COPYING, DEAD_LETTER_TOPIC } from '#broker/share/subscriptions';
import type { ConfigChange } from '#broker/topics/decisions';
import type { WeirError } from '#runtime/errors';
import { groupNamed, inWords, topicNamed } from '../model.ts';
import { type GuardParts, topicRefusal } from './guard.ts';
import { creationRefusal } from './ownership.ts';

export function letterTopicRefusal(parts: GuardParts, principal: Principal, name: string): WeirError | undefined {
  const refusal = parts.access.refusal(principal, 'write', topicNamed(name));
  if (refusal || parts.context.metadata.view.topicByName(name)) return refusal;
  return creationRefusal(parts, principal, { name });
}

/** A share group may take up any topic later, so a replay limit on any topic counts. */
export function shareLettersRefusal(
  parts: GuardParts,
  principal: Principal,
  { name: groupId, edits }: ConfigChange,
): WeirError | undefined {
  const { access, context } = parts;
  const valueOf = (config: string): string | undefined => edits.find(({ name }) => name === config)?.value?.trim();
  const letterTopic = valueOf(DEAD_LETTER_TOPIC);
  if (!letterTopic && valueOf(DEAD_LETTER_COPYING)?.toLowerCase() !== 'true') return undefined;
  let refusal = letterTopic ? letterTopicRefusal(parts, principal, letterTopic) : undefined;
  for (const row of context.metadata.view.subscriptions.all()) {
    if (shareGroupOf(row) === groupId) refusal ??= topicRefusal(parts, principal, 'read', { id: row.topicId });
  }
  if (refusal || !access.hasReplayLimit(principal)) return refusal;
  const resource = groupNamed(groupId);
  return access.deny(
    principal,
    resource,
    `set up the dead letters of ${inWords(resource)}, since it has a replay limit`,
  );
}
