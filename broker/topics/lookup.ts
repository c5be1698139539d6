/** From what a request names to a topic, a shard, or the error that says why not. */
import type { TopicRow } from '#metadata/rows';
import type { View } from '#metadata/types';
import { type WeirError, retriable } from '#runtime/errors';
import type { BrokerContext } from '../context.ts';
import type { Shard } from '../streams/types.ts';
import { quoted } from './outcome.ts';

/** A topic's name, or its id. */
export type TopicRef = string | { readonly id: string };

export interface PartitionRef {
  readonly topic: TopicRef;
  readonly partition: number;
}

export interface LedPartitionRef extends PartitionRef {
  /** The leader epoch that the client believes in. Absent or -1 skips the check. */
  readonly leaderEpoch?: number;
}

export function findTopic(view: View, ref: TopicRef): TopicRow | undefined {
  return typeof ref === 'string' ? view.topicByName(ref) : view.topics.get(ref.id);
}

export function unknownTopic(ref: TopicRef): WeirError {
  return typeof ref === 'string'
    ? retriable('UNKNOWN_TOPIC_OR_PARTITION', `There is no topic ${quoted(ref)}`)
    : retriable('UNKNOWN_TOPIC_ID', `There is no topic with the id ${quoted(ref.id)}`);
}

export function requireTopic(view: View, ref: TopicRef): TopicRow {
  const topic = findTopic(view, ref);
  if (!topic) throw unknownTopic(ref);
  return topic;
}

export function requireShardId(topic: TopicRow, partition: number): number {
  const shardId = topic.shardIds[partition];
  if (shardId === undefined) {
    throw retriable('UNKNOWN_TOPIC_OR_PARTITION', `The topic ${topic.name} has no partition ${partition}`);
  }
  return shardId;
}

export function notLeader(): WeirError {
  return retriable('NOT_LEADER_OR_FOLLOWER', 'This broker does not lead the partition');
}

/** The shard of a partition that this broker serves, at the epoch that the client expects. */
export function requireShard({ metadata, shards }: BrokerContext, ref: LedPartitionRef): Shard {
  const shard = shards.get(requireShardId(requireTopic(metadata.view, ref.topic), ref.partition));
  if (!shard) throw notLeader();
  const { leaderEpoch = -1 } = ref;
  if (leaderEpoch < 0 || leaderEpoch === shard.epoch) return shard;
  const code = leaderEpoch < shard.epoch ? 'FENCED_LEADER_EPOCH' : 'UNKNOWN_LEADER_EPOCH';
  throw retriable(code, `The partition is at leader epoch ${shard.epoch}, not ${leaderEpoch}`);
}
