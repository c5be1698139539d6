/** A share group reads each of its topics through one subscription, whose name no user can take. */

const PREFIX = 'share:';

export function subscriptionName(groupId: string, topicName: string): string {
  return `${PREFIX}${groupId}:${topicName}`;
}

/** Undefined for an ordinary subscription. A topic's name has no colon, though a group's may. */
export function shareGroupOf({ name }: { name: string }): string | undefined {
  return name.startsWith(PREFIX) ? name.slice(PREFIX.length, name.lastIndexOf(':')) : undefined;
}
