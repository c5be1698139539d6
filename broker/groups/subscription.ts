import { Reader } from '#protocol/reader';
import { kindOf } from '#runtime/errors';

/** The protocol type whose metadata the broker can read. */
export const CONSUMER_PROTOCOL = 'consumer';

/**
 * The topics named in consumers' metadata, every version of which starts with a version and the topics. Undefined if
 * one cannot be read, and so might name any topic.
 */
export function subscribedTopics(subscriptions: readonly Buffer[]): Set<string> | undefined {
  try {
    return new Set(
      subscriptions.flatMap((subscription) => {
        const reader = new Reader(subscription);
        reader.int16();
        return reader.elements(reader.int32(), () => reader.string());
      }),
    );
  } catch (error) {
    if (kindOf(error) === 'invalid') return undefined;
    throw error;
  }
}
