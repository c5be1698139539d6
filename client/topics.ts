import type * as wire from '#proto/generated/weir/v1/topic_pb';
import { ErasureStage, TopicService } from '#proto/generated/weir/v1/topic_pb';
import { checkWhole, MAX_INT32, type PartitionOffset, type Position, wirePosition } from './arguments.ts';
import type { Link } from './link.ts';
import { pagesOf, type Plain, plain } from './plain.ts';

export type Topic = Plain<wire.Topic>;
export type TopicConfig = Plain<wire.Config>;

export interface TopicDescription extends Topic {
  partitions: Plain<wire.Partition>[];
  configs: TopicConfig[];
}

/** By Kafka's names, such as `retention.ms`, and Weir's, which start with `weir.`. */
export type Configs<Value = never> = Readonly<Record<string, string | number | boolean | Value>>;

const ERASURE_STAGES = {
  [ErasureStage.UNSPECIFIED]: 'records',
  [ErasureStage.RECORDS]: 'records',
  [ErasureStage.DEAD_LETTERS]: 'dead-letters',
  [ErasureStage.DISKS]: 'disks',
  [ErasureStage.BUCKET]: 'bucket',
  [ErasureStage.DONE]: 'done',
} as const;

export interface Erasure extends Omit<Plain<wire.Erasure>, 'stage'> {
  stage: (typeof ERASURE_STAGES)[ErasureStage];
}

const { method } = TopicService;

function erasureOf({ erasure }: { erasure?: wire.Erasure }): Erasure {
  return { ...plain(erasure!), stage: ERASURE_STAGES[erasure!.stage] };
}

function entriesOf(configs: Configs<null>): { name: string; value: string }[] {
  return Object.entries(configs).flatMap(([name, value]) => (value === null ? [] : { name, value: String(value) }));
}

export class Topics {
  constructor(private readonly link: Link) {}

  /** Fails with TOPIC_ALREADY_EXISTS if it does. */
  async create(name: string, options: { partitions?: number; configs?: Configs } = {}): Promise<Topic> {
    const partitionCount = checkWhole('partitions', options.partitions, 1, MAX_INT32);
    const request = { name, partitionCount, configs: entriesOf(options.configs ?? {}) };
    return plain((await this.link.callOnce(method.createTopic, request)).topic!);
  }

  async list(): Promise<Topic[]> {
    const topics: Topic[] = [];
    for await (const page of pagesOf((pageToken) => this.link.call(method.listTopics, { pageToken }))) {
      topics.push(...plain(page.topics));
    }
    return topics;
  }

  async describe(name: string): Promise<TopicDescription> {
    const { topic, partitions, configs } = plain(await this.link.call(method.describeTopic, { name }));
    return { ...topic!, partitions, configs };
  }

  /** Null puts a config back to its default. Resolves with every config in force. */
  async configure(name: string, configs: Configs<null>): Promise<TopicConfig[]> {
    const unset = Object.keys(configs).filter((config) => configs[config] === null);
    return plain((await this.link.call(method.configureTopic, { name, set: entriesOf(configs), unset })).configs);
  }

  /** Adds partitions, up to this total. Keys then map to other partitions than before. */
  async grow(name: string, partitions: number): Promise<Topic> {
    const partitionCount = checkWhole('partitions', partitions, 1, MAX_INT32);
    return plain((await this.link.callOnce(method.addPartitions, { name, partitionCount })).topic!);
  }

  /** The offsets of a position; by default the partitions' ends. */
  async offsets(name: string, at?: Position): Promise<PartitionOffset[]> {
    return plain((await this.link.call(method.listOffsets, { name, at: wirePosition(at) })).offsets);
  }

  /** Deletes the records before a position. Resolves with where the partitions start now. */
  async trim(name: string, before: Position): Promise<PartitionOffset[]> {
    return plain((await this.link.callOnce(method.deleteRecords, { name, before: wirePosition(before) })).startOffsets);
  }

  /** Starts to remove a key's records from a topic and its dead-letter topics. `erasure` tells when that is done. */
  async erase(name: string, key: string | Uint8Array): Promise<Erasure> {
    return erasureOf(await this.link.callOnce(method.eraseKey, { name, key: Buffer.from(key) }));
  }

  async erasure(id: number): Promise<Erasure> {
    return erasureOf(await this.link.call(method.getErasure, { id: BigInt(id) }));
  }

  /** Deletes a topic with its records and subscriptions. */
  async delete(name: string): Promise<void> {
    await this.link.callOnce(method.deleteTopic, { name });
  }
}
