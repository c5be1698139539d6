import type { Codec, Versioned } from '#protocol/api';
import {
  consumerProtocolAssignment,
  consumerProtocolSubscription,
  type ConsumerProtocolAssignment,
  type ConsumerProtocolSubscription,
} from '#protocol/generated/consumer-protocol';
import { Reader } from '#protocol/reader';
import { Writer } from '#protocol/writer';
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

/** Undefined if it cannot be read. */
export function readSubscription(bytes: Buffer): ConsumerProtocolSubscription | undefined {
  return readVersioned(consumerProtocolSubscription, bytes);
}

/** Undefined if it cannot be read. A member that has had no assignment yet has no bytes. */
export function readAssignment(bytes: Buffer): ConsumerProtocolAssignment | undefined {
  if (bytes.length === 0) return { assignedPartitions: [], userData: null };
  return readVersioned(consumerProtocolAssignment, bytes);
}

/** In version 0, which has every field and which every client reads. */
export function writeAssignment(assignedPartitions: ConsumerProtocolAssignment['assignedPartitions']): Buffer {
  const writer = new Writer().int16(0);
  consumerProtocolAssignment.write(writer, { assignedPartitions, userData: null }, 0);
  return writer.toBuffer();
}

/** Later versions only add fields at the end. */
function readVersioned<Message>(codec: Versioned & Codec<Message>, bytes: Buffer): Message | undefined {
  try {
    const reader = new Reader(bytes);
    const version = reader.int16();
    return version < 0 ? undefined : codec.read(reader, Math.min(version, codec.maxVersion));
  } catch (error) {
    if (kindOf(error) === 'invalid') return undefined;
    throw error;
  }
}
