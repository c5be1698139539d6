/** What each administrative request does to the metadata. Nothing here waits, and a refusal drafts nothing. */
import type { TopicRow } from '#metadata/rows';
import type { Draft, View } from '#metadata/types';
import { invalid } from '#runtime/errors';
import type { BrokerContext } from '../context.ts';
import { MAX_NEW_PARTITIONS_PER_REQUEST, MAX_PARTITIONS_PER_CLUSTER, MAX_PARTITIONS_PER_TOPIC } from './limits.ts';
import { type TopicRef, requireTopic } from './lookup.ts';
import { checkTopicName, collisionKey, isReservedName } from './names.ts';
import { quoted } from './outcome.ts';
import { type ConfigEdit, durabilityOf, editConfigs } from './topic-configs.ts';

export interface NewTopic {
  name: string;
  /** Absent or -1 for the default, or for the number of `assignments`. */
  partitions?: number;
  /** Checked as Kafka does, apart from the number of brokers; it has no effect. */
  replicationFactor?: number;
  /** They give the number of partitions. Weir places the partitions itself. */
  assignments?: readonly { partition: number; nodeIds: readonly number[] }[];
  configs?: readonly ConfigEdit[];
}

export interface CreatedTopic {
  /** Null if the request was only validated. */
  id: string | null;
  partitions: number;
  configs: TopicRow['configs'];
}

export interface TopicGrowth {
  name: string;
  /** The new total. */
  partitions: number;
  /** The brokers of each new partition. Checked, then ignored. */
  assignments?: readonly (readonly number[])[] | null;
}

export interface ConfigChange {
  name: string;
  /** `replace` starts from no configs; `edit` from those that are set. */
  mode: 'replace' | 'edit';
  edits: readonly ConfigEdit[];
  /** May refuse a topic's change, by throwing, where it is decided. */
  vet?: (before: TopicRow['configs'], after: TopicRow['configs']) => void;
}

function badAssignment(message: string): Error {
  return invalid('INVALID_REPLICA_ASSIGNMENT', message);
}

/** One run of a request against one view. No topic is named twice. Without a draft it only validates. */
export class Decision {
  private newPartitions = 0;
  private namesByKey: Map<string, string> | undefined;

  constructor(
    private readonly context: BrokerContext,
    private readonly view: View,
    private readonly draft: Draft | undefined,
  ) {}

  create(topic: NewTopic, fresh: { id: string; nowMs: number; defaultPartitions: number }): CreatedTopic {
    const { name } = topic;
    this.checkNewName(name);
    const configs = editConfigs({}, topic.configs ?? []);
    const partitions = this.partitionCount(topic) ?? fresh.defaultPartitions;
    const row: TopicRow = { id: fresh.id, name, shardIds: [], configs, createdAtMs: fresh.nowMs };
    const shardIds = this.draftPartitions(row, partitions);
    this.namesByKey?.set(collisionKey(name), name);
    this.draft?.put('topics', { ...row, shardIds });
    return { id: this.draft ? row.id : null, partitions, configs };
  }

  grow({ name, partitions, assignments }: TopicGrowth): undefined {
    const topic = requireTopic(this.view, name);
    const count = partitions - topic.shardIds.length;
    if (count <= 0) {
      const message = `The topic ${name} has ${topic.shardIds.length} partitions; ${partitions} would not be more`;
      throw invalid('INVALID_PARTITIONS', message);
    }
    if (assignments) {
      if (assignments.length !== count) {
        throw badAssignment(`${count} partitions would be added, but ${assignments.length} are assigned`);
      }
      this.checkReplicas(assignments);
    }
    const shardIds = topic.shardIds.concat(this.draftPartitions(topic, count));
    this.draft?.patch('topics', [topic.id], { shardIds });
  }

  configure({ name, mode, edits, vet }: ConfigChange): undefined {
    const topic = requireTopic(this.view, name);
    // Kafka answers a missing value with this code here, and with INVALID_CONFIG at creation.
    const unset = edits.find(({ value, operation }) => value === null && operation !== 'delete');
    if (unset) throw invalid('INVALID_REQUEST', `The config ${quoted(unset.name)} needs a value`);
    const configs = editConfigs(mode === 'edit' ? topic.configs : {}, edits);
    vet?.(topic.configs, configs);
    this.draft?.patch('topics', [topic.id], { configs });
    if (durabilityOf(configs, this.context.defaultDurability) !== 'wal') return;
    // The metadata must say that a lost WAL can cost these shards, before any is acknowledged from it.
    const sheltered = topic.shardIds.filter((id) => !this.view.shards.get(id)?.exposed);
    if (sheltered.length > 0) this.draft?.patch('shards', sheltered, { exposed: true });
  }

  delete(ref: TopicRef): TopicRow {
    const topic = requireTopic(this.view, ref);
    this.draft?.delete('shards', topic.shardIds);
    this.draft?.delete('topics', [topic.id]);
    if (this.view.imports.get(topic.id)) this.draft?.delete('imports', [topic.id]);
    const subscriptionIds = [...this.view.subscriptions.all()].flatMap((row) =>
      row.topicId === topic.id ? row.id : [],
    );
    if (subscriptionIds.length > 0) this.draft?.delete('subscriptions', subscriptionIds);
    return topic;
  }

  private checkNewName(name: string): void {
    checkTopicName(name);
    if (isReservedName(name)) throw invalid('INVALID_REQUEST', `The topic name ${name} is reserved`);
    if (this.view.topicByName(name)) throw invalid('TOPIC_ALREADY_EXISTS', `Topic '${name}' already exists.`);
    if (!/[._]/.test(name)) return;
    this.namesByKey ??= new Map([...this.view.topics.all()].map((topic) => [collisionKey(topic.name), topic.name]));
    const rival = this.namesByKey.get(collisionKey(name));
    if (rival) throw invalid('INVALID_TOPIC_EXCEPTION', `The name ${name} collides with that of the topic ${rival}`);
  }

  private partitionCount({ partitions = -1, replicationFactor = -1, assignments = [] }: NewTopic): number | undefined {
    if (assignments.length > 0) {
      if (partitions !== -1 || replicationFactor !== -1) {
        throw invalid('INVALID_REQUEST', 'With assignments, the partition count and replication factor must be -1');
      }
      const numbers = assignments.map(({ partition }) => partition).sort((a, b) => a - b);
      if (numbers.some((number, index) => number !== index)) {
        throw badAssignment('Assigned partitions must be numbered from 0, each once');
      }
      this.checkReplicas(assignments.map(({ nodeIds }) => nodeIds));
      return assignments.length;
    }
    if (replicationFactor < 1 && replicationFactor !== -1) {
      throw invalid('INVALID_REPLICATION_FACTOR', 'The replication factor must be positive, or -1 for the default');
    }
    if (partitions < 1 && partitions !== -1) {
      throw invalid('INVALID_PARTITIONS', 'The number of partitions must be positive, or -1 for the default');
    }
    return partitions === -1 ? undefined : partitions;
  }

  private checkReplicas(assignments: readonly (readonly number[])[]): void {
    const known = new Set(this.context.directory.nodes().map((node) => node.nodeId));
    for (const nodeIds of assignments) {
      if (nodeIds.length === 0) throw badAssignment('A partition is assigned to no broker');
      if (new Set(nodeIds).size < nodeIds.length) throw badAssignment('A partition is assigned to one broker twice');
      const stranger = nodeIds.find((nodeId) => !known.has(nodeId));
      if (stranger !== undefined) throw badAssignment(`A partition is assigned to broker ${stranger}, which is not up`);
    }
  }

  private draftPartitions(topic: TopicRow, count: number): number[] {
    const firstNumber = topic.shardIds.length;
    if (firstNumber + count > MAX_PARTITIONS_PER_TOPIC) {
      throw invalid('POLICY_VIOLATION', `A topic may have at most ${MAX_PARTITIONS_PER_TOPIC} partitions`);
    }
    if (this.newPartitions + count > MAX_NEW_PARTITIONS_PER_REQUEST) {
      throw invalid('POLICY_VIOLATION', `One request may add at most ${MAX_NEW_PARTITIONS_PER_REQUEST} partitions`);
    }
    const { directory, defaultDurability } = this.context;
    const existing = this.view.shards.size - directory.slotShardIds().length;
    if (existing + this.newPartitions + count > MAX_PARTITIONS_PER_CLUSTER) {
      throw invalid('POLICY_VIOLATION', `A cluster may have at most ${MAX_PARTITIONS_PER_CLUSTER} partitions`);
    }
    this.newPartitions += count;
    if (!this.draft) return [];
    const exposed = durabilityOf(topic.configs, defaultDurability) === 'wal';
    return directory.draftPartitions(this.draft, this.view, { topicId: topic.id, exposed, firstNumber, count });
  }
}
