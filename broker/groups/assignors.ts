/** The server-side assignors. Pure. Each gives every member's new target, in the order of the members. */
import { keyOf, listIn, type PartitionKey } from './assignment.ts';

export interface Assignee {
  /** A static member's instance id, which outlives its member id. */
  readonly name: string;
  readonly target: ReadonlySet<PartitionKey>;
}

export interface SubscribedTopic {
  readonly id: string;
  readonly partitions: number;
  /** Places in the list of members, rising. Never empty. */
  readonly subscribers: readonly number[];
}

export type Assignor = (members: readonly Assignee[], topics: readonly SubscribedTopic[]) => PartitionKey[][];

/** Levelling one pool can unbalance another. Past this many rounds the result is valid, if not the most even. */
const MAX_LEVELLING_ROUNDS = 16;

/** The partitions of all the topics that have the same subscribers. */
interface Pool {
  readonly subscribers: readonly number[];
  /** By place in `subscribers`. */
  readonly shares: PartitionKey[][];
  readonly free: PartitionKey[];
  readonly size: number;
}

/** Evens out the members' counts, and moves as few partitions as that allows. */
function uniform(members: readonly Assignee[], topics: readonly SubscribedTopic[]): PartitionKey[][] {
  const holders = new Map<PartitionKey, number>();
  members.forEach(({ target }, index) => target.forEach((key) => holders.set(key, index)));
  const alike = new Map<string, SubscribedTopic[]>();
  for (const topic of topics) listIn(alike, topic.subscribers.join()).push(topic);
  const pools = Array.from(alike.values(), (each) => poolOf(each, holders));
  pools.sort((a, b) => a.subscribers.length - b.subscribers.length);

  const loads = members.map(() => 0);
  for (const { subscribers, shares } of pools) {
    subscribers.forEach((member, place) => (loads[member]! += shares[place]!.length));
  }
  for (let round = 0, moved = 1; moved > 0 && round < MAX_LEVELLING_ROUNDS; round++) {
    moved = pools.reduce((sum, pool) => sum + level(pool, loads), 0);
  }
  const targets = members.map((): PartitionKey[][] => []);
  for (const { subscribers, shares } of pools) {
    subscribers.forEach((member, place) => targets[member]!.push(shares[place]!));
  }
  return targets.map((shares) => shares.flat());
}

/** The topics' partitions are interleaved, so that any run of them is a part of each topic. */
function poolOf(topics: readonly SubscribedTopic[], holders: ReadonlyMap<PartitionKey, number>): Pool {
  const { subscribers } = topics[0]!;
  const shares = new Map(subscribers.map((member): [number, PartitionKey[]] => [member, []]));
  const free: PartitionKey[] = [];
  let size = 0;
  for (let partition = 0, left = topics; left.length > 0; partition++) {
    left = left.filter(({ partitions }) => partition < partitions);
    size += left.length;
    for (const { id } of left) {
      const key = keyOf(id, partition);
      (shares.get(holders.get(key) ?? -1) ?? free).push(key);
    }
  }
  return { subscribers, shares: [...shares.values()], free, size };
}

/** Shares out one pool as evenly as its members' other loads allow. Returns how many partitions got a new holder. */
function level({ subscribers, shares, free, size }: Pool, loads: number[]): number {
  const others = subscribers.map((member, place) => loads[member]! - shares[place]!.length);
  const quotasAt = (height: number): number[] => others.map((load) => Math.max(0, height - load));
  const sum = (counts: readonly number[]): number => counts.reduce((total, count) => total + count, 0);
  let height = Math.min(...others);
  for (let step = 2 ** Math.floor(Math.log2(size)); step >= 1; step /= 2) {
    if (sum(quotasAt(height + step)) <= size) height += step;
  }
  const quotas = quotasAt(height);
  const surplus = (place: number): number => shares[place]!.length - quotas[place]!;
  const atHeight = [...others.keys()].filter((place) => others[place]! <= height);
  atHeight.sort((a, b) => surplus(b) - surplus(a));
  for (const place of atHeight.slice(0, size - sum(quotas))) quotas[place]!++;

  shares.forEach((share, place) => share.splice(quotas[place]!).forEach((key) => free.push(key)));
  let moved = 0;
  shares.forEach((share, place) => {
    while (share.length < quotas[place]!) share.push(free[moved++]!);
    loads[subscribers[place]!] = others[place]! + share.length;
  });
  free.length = 0;
  return moved;
}

/** Cuts each topic into runs, so that members with the same subscription get the same numbers of every topic. */
function range(members: readonly Assignee[], topics: readonly SubscribedTopic[]): PartitionKey[][] {
  const targets = members.map((): PartitionKey[] => []);
  for (const { id, partitions, subscribers } of topics) {
    const ordered = subscribers.toSorted((a, b) => (members[a]!.name < members[b]!.name ? -1 : 1));
    let next = 0;
    ordered.forEach((member, place) => {
      const end = next + Math.ceil((partitions - next) / (ordered.length - place));
      while (next < end) targets[member]!.push(keyOf(id, next++));
    });
  }
  return targets;
}

/** For share groups: every member gets a part of each of its topics, and a topic's partitions equally many members. */
function simple(members: readonly Assignee[], topics: readonly SubscribedTopic[]): PartitionKey[][] {
  const targets = members.map((): PartitionKey[] => []);
  let seat = 0;
  for (const { id, partitions, subscribers } of topics) {
    const sharing = Math.ceil(subscribers.length / partitions);
    for (let partition = 0; partition < partitions; partition++) {
      const key = keyOf(id, partition);
      for (let copy = 0; copy < sharing; copy++) targets[subscribers[seat++ % subscribers.length]!]!.push(key);
    }
  }
  return targets;
}

export const ASSIGNORS = { uniform, range, simple } satisfies Record<string, Assignor>;
export type AssignorName = keyof typeof ASSIGNORS;

/** What a consumer may ask for. The first is the default. */
export const CONSUMER_ASSIGNORS = ['uniform', 'range'] as const;
