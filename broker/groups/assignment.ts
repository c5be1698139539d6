/** Sets of partitions, as groups with server-side assignment hold them. Pure. */

/** A partition as `<topic id>/<number>`, so that sets and maps can hold it. */
export type PartitionKey = string;

export interface TopicPartitions {
  readonly topicId: string;
  readonly partitions: readonly number[];
}

export function keyOf(topicId: string, partition: number): PartitionKey {
  return `${topicId}/${partition}`;
}

export function keysOf(topics: readonly TopicPartitions[]): Set<PartitionKey> {
  return new Set(topics.flatMap(({ topicId, partitions }) => partitions.map((each) => keyOf(topicId, each))));
}

/** In the order of the topics' first keys, and of the partitions' numbers. */
export function byTopic(keys: Iterable<PartitionKey>): { topicId: string; partitions: number[] }[] {
  const topics = new Map<string, number[]>();
  for (const key of keys) {
    const slash = key.lastIndexOf('/');
    listIn(topics, key.slice(0, slash)).push(Number(key.slice(slash + 1)));
  }
  return Array.from(topics, ([topicId, partitions]) => ({ topicId, partitions: partitions.sort((a, b) => a - b) }));
}

export function sameKeys(
  left: ReadonlySet<PartitionKey> | ReadonlyMap<PartitionKey, number>,
  right: ReadonlySet<PartitionKey> | ReadonlyMap<PartitionKey, number>,
): boolean {
  return left === right || (left.size === right.size && [...left.keys()].every((key) => right.has(key)));
}

/** The list under `key`, which is made if need be. */
export function listIn<Key, Item>(lists: Map<Key, Item[]>, key: Key): Item[] {
  let list = lists.get(key);
  if (!list) lists.set(key, (list = []));
  return list;
}
