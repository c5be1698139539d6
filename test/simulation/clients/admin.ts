import type { Durability } from '#metadata/rows';
import { createTopicsApi } from '#protocol/generated/create-topics';
import { deleteRecordsApi } from '#protocol/generated/delete-records';
import { deleteTopicsApi } from '#protocol/generated/delete-topics';
import { incrementalAlterConfigsApi } from '#protocol/generated/incremental-alter-configs';
import type { TopicModel, TopicPlan } from '../checker/history.ts';
import type { PartitionModel } from '../checker/partition.ts';
import { type Client, REQUEST_TIMEOUT_MS as timeoutMs } from './client.ts';

const TOPIC_RESOURCE = 2;
const SET_CONFIG = 0;

export class Admin {
  /** Topics for which a change to `wal` went unanswered. It may land at any time. */
  private readonly inDoubt = new Set<TopicModel>();

  constructor(private readonly client: Client) {}

  /** Makes a topic that the common clients use and the common checker follows. */
  createTopic(plan: TopicPlan): Promise<TopicModel> {
    const { client } = this;
    const configs = {
      'weir.durability': plan.durability,
      'retention.bytes': plan.retentionBytes,
      'retention.ms': plan.retentionMs,
    };
    return client.retry(async () => {
      const topic = client.history.sawTopic(plan, await this.createOwnTopic(plan.name, plan.partitions, configs));
      return topic.state === 'live' ? topic : undefined;
    });
  }

  /** Makes a topic that they leave alone, or finds the one that an earlier try made. Returns its id. */
  createOwnTopic(name: string, numPartitions: number, settings: Record<string, unknown> = {}): Promise<string> {
    const { client } = this;
    const configs = Object.entries(settings).flatMap(([config, value]) =>
      value === undefined ? [] : [{ name: config, value: String(value) }],
    );
    return client.retry(async () => {
      const request = { topics: [{ name, numPartitions, replicationFactor: -1, configs }], timeoutMs };
      const answer = (await (await client.anyBroker())?.call(createTopicsApi, request))?.topics[0];
      const outcome = client.outcome(`creating ${name}`, answer, 'TOPIC_ALREADY_EXISTS');
      if (outcome === 'retry') return undefined;
      const found = outcome === 'NONE' ? answer : (await client.fetchMetadata())?.topics.find((t) => t.name === name);
      return found?.topicId;
    });
  }

  async deleteTopic(topic: TopicModel): Promise<void> {
    const { client } = this;
    topic.state = 'deleting';
    await client.retry(async () => {
      const connection = await client.anyBroker();
      const answer = (await connection?.call(deleteTopicsApi, { topics: [{ topicId: topic.id }], timeoutMs }))
        ?.responses[0];
      return client.outcome(`deleting ${topic.plan.name}`, answer, 'UNKNOWN_TOPIC_ID') === 'retry' ? undefined : true;
    });
    topic.state = 'deleted';
    client.history.count('topics deleted');
  }

  /** Tries once. */
  async deleteRecords(partition: PartitionModel, offset: number): Promise<void> {
    const { client } = this;
    partition.deletableBelow = Math.max(partition.deletableBelow, offset);
    const topics = [{ name: partition.topic.plan.name, partitions: [{ partitionIndex: partition.index, offset }] }];
    const response = await (await client.leaderOf(partition))?.call(deleteRecordsApi, { topics, timeoutMs });
    const what = `deleting ${partition.name} below ${offset}`;
    const outcome = client.outcome(what, response?.topics[0].partitions[0], 'OFFSET_OUT_OF_RANGE');
    if (outcome === 'retry') return client.backOff();
    if (outcome !== 'NONE') return;
    partition.sawStart(offset);
    partition.confirmedStart = Math.max(partition.confirmedStart, offset);
    client.history.count('record deletions');
  }

  /** Tries once. */
  async setDurability(topic: TopicModel, value: Durability): Promise<void> {
    const { client } = this;
    const connection = await client.anyBroker();
    if (!connection) return;
    if (value === 'wal') topic.objectSinceMs = Infinity;
    const configs = [{ name: 'weir.durability', configOperation: SET_CONFIG, value }];
    const resources = [{ resourceType: TOPIC_RESOURCE, resourceName: topic.plan.name, configs }];
    const answer = (await connection.call(incrementalAlterConfigsApi, { resources }))?.responses[0];
    if (client.outcome(`setting ${topic.plan.name} to ${value}`, answer) !== 'NONE') {
      if (value === 'wal') this.inDoubt.add(topic);
      return;
    }
    client.history.count('durability changes');
    // In a cluster the owners hear of it a little later.
    if (value === 'wal' || this.inDoubt.has(topic) || connection.witness.ground) return;
    topic.objectSinceMs = Math.min(topic.objectSinceMs, client.history.world.elapsedMs);
  }
}
