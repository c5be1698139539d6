/**
 * All that the clients were told, as a model that every later answer must agree with. It sees nothing of the brokers
 * but their answers, and which process gave each.
 *
 * An answer is a fact for ever, with one exception: when an operator accepts a loss, a new era starts, and facts that
 * only a WAL vouched for are forgotten.
 */
import type { Durability } from '#metadata/rows';
import type { World } from '../world/world.ts';
import { CommitModel } from './commits.ts';
import { PartitionModel, type SentBatch } from './partition.ts';
import { check } from './violation.ts';

/** The broker process that gave an answer. */
export interface Witness {
  /** The era in which it started, or in a cluster, the last that it lived to see. */
  era: number;
  readonly dead: boolean;
  /** Another broker may have replaced it without its knowing, so what it shows may be old. It still may not lie. */
  readonly mayBeStale: boolean;
}

export interface TopicPlan {
  readonly name: string;
  readonly partitions: number;
  readonly durability?: Durability;
  readonly retentionBytes?: number;
  readonly retentionMs?: number;
  /** It is deleted and made again. Requests that go by name, which could reach its successor, leave it alone. */
  readonly churns?: boolean;
}

export class TopicModel {
  readonly partitions: PartitionModel[];
  state: 'live' | 'deleting' | 'deleted' = 'live';
  /** Since when its durability is certainly `object`. */
  objectSinceMs: number;

  constructor(
    history: History,
    readonly plan: TopicPlan,
    readonly id: string,
  ) {
    this.objectSinceMs = (plan.durability ?? history.defaultDurability) === 'object' ? 0 : Infinity;
    this.partitions = Array.from({ length: plan.partitions }, (_, index) => new PartitionModel(history, this, index));
  }
}

export class History {
  era = 0;
  /** Then a deletion of records that was shown, and not acknowledged, may have been undone. */
  hasLostEtcd = false;
  readonly topics = new Map<string, TopicModel>();
  readonly commits = new Map<string, CommitModel>();
  /** By the number that their records carry. */
  readonly batches: SentBatch[] = [];
  /** How often each thing of note has happened. */
  readonly counts: Record<string, number> = {};
  /** Runs when a new era starts. */
  onLoss: () => void = () => {};
  private readonly producerIds = new Set<number>();

  constructor(
    readonly world: World,
    readonly defaultDurability: Durability,
  ) {}

  count(what: string, amount = 1): void {
    this.counts[what] = (this.counts[what] ?? 0) + amount;
  }

  /** The partitions of the topics that nobody has tried to delete. */
  livePartitions(): PartitionModel[] {
    return [...this.topics.values()].flatMap((topic) => (topic.state === 'live' ? topic.partitions : []));
  }

  sawTopic(plan: TopicPlan, id: string): TopicModel {
    if (!this.topics.has(id)) this.topics.set(id, new TopicModel(this, plan, id));
    const topic = this.topics.get(id)!;
    check(topic.plan === plan, `the topic id ${id} was given to both ${topic.plan.name} and ${plan.name}`);
    return topic;
  }

  sawProducerId(id: number): void {
    check(!this.producerIds.has(id), `the producer id ${id} was given out twice`);
    this.producerIds.add(id);
  }

  commitsOf(groupId: string, partition: PartitionModel): CommitModel {
    const key = `${groupId} on ${partition.name}`;
    if (!this.commits.has(key)) this.commits.set(key, new CommitModel(this, groupId, partition));
    return this.commits.get(key)!;
  }

  /** Notes what is known now. Call the result once all of that must have reached the bucket. */
  expectFlush(): () => void {
    const { era } = this;
    const atMs = this.world.elapsedMs;
    const ends = this.livePartitions().map((partition) => [partition, partition.knownEnd] as const);
    return () => {
      if (era !== this.era) return;
      for (const [partition, end] of ends) partition.flushedBelow = Math.max(partition.flushedBelow, end);
      for (const commits of this.commits.values()) commits.flushedAtMs = atMs;
    };
  }

  /** `survivors` are brokers that run on, and have lost nothing. */
  acceptLoss(survivors: readonly Witness[] = []): void {
    this.era++;
    for (const witness of survivors) witness.era = this.era;
    this.count('accepted losses');
    for (const topic of this.topics.values()) for (const partition of topic.partitions) partition.forgetUnflushed();
    for (const commits of this.commits.values()) commits.forgetUnflushed();
    this.onLoss();
  }
}
