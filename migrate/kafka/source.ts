/** The Kafka cluster that topics come from: its brokers, topics, offsets and batches. Nothing here retries. */
import type { Api, Outgoing } from '#protocol/api';
import { type PartitionData, fetchApi } from '#protocol/generated/fetch';
import { ErrorCode } from '#protocol/generated/error-codes';
import { listOffsetsApi } from '#protocol/generated/list-offsets';
import { metadataApi } from '#protocol/generated/metadata';
import { WeirError, invalid, isTransient, retriable } from '#runtime/errors';
import { type Address, formatAddress } from '#runtime/network';
import { type Allocate, KafkaConnection, type Versions, checkCode } from './connection.ts';
import type { SourceSettings } from './properties.ts';

const NO_TOPIC_ID = /^A*$/;
const LAST_FETCH_BY_NAME = 12;
const TIMES = { start: -2, end: -1, stable: -1 };

export interface SourcePartition {
  topic: string;
  /** Empty before Kafka 2.8. */
  topicId: string;
  partition: number;
  /** Undefined while it has none. */
  leader: Address | undefined;
  leaderEpoch: number;
}

export interface SourceTopic {
  name: string;
  id: string;
  isInternal: boolean;
  /** By number. */
  partitions: SourcePartition[];
}

export interface Layout {
  clusterId: string;
  brokers: Address[];
  topics: Map<string, SourceTopic>;
}

export interface FetchOptions {
  maxBytes: number;
  maxWaitMs?: number;
  isolation?: 'uncommitted' | 'committed';
  /** Keeps a fetch that waits from holding up other requests. */
  line?: 'copy';
  allocate?: Allocate;
}

export function nameOf({ topic, partition }: { topic: string; partition: number }): string {
  return `${topic}-${partition}`;
}

export function leaderOf(partition: SourcePartition): Address {
  if (partition.leader) return partition.leader;
  throw retriable('LEADER_NOT_AVAILABLE', `${nameOf(partition)} has no leader on Kafka`);
}

export function groupedBy<T>(items: Iterable<T>, keyOf: (item: T) => string): T[][] {
  const groups = new Map<string, T[]>();
  for (const item of items) if (!groups.get(keyOf(item))?.push(item)) groups.set(keyOf(item), [item]);
  return [...groups.values()];
}

export function byLeader<T extends SourcePartition>(partitions: readonly T[]): T[][] {
  return groupedBy(partitions, (partition) => formatAddress(leaderOf(partition)));
}

export class Source {
  private readonly connections = new Map<string, Promise<KafkaConnection>>();
  private known: Address[] = [];
  private isClosed = false;

  constructor(readonly settings: SourceSettings) {}

  async call<Request, Response>(
    to: Address & { line?: string },
    api: Api<Request, Response>,
    versions: Versions,
    request: Outgoing<NoInfer<Request>>,
    allocate?: Allocate,
  ): Promise<Response> {
    const key = `${formatAddress(to)} ${to.line}`;
    const earlier = this.connections.get(key);
    const usable = await earlier?.then(
      (connection) => (connection.isUsable ? connection : connection.close()),
      () => undefined,
    );
    // A call that is left over must not connect again: that would keep the process alive until the connection times out.
    if (this.isClosed) throw invalid('NETWORK_EXCEPTION', 'the client of Kafka is closed');
    if (!usable && this.connections.get(key) === earlier) {
      this.connections.set(key, KafkaConnection.open({ host: to.host, port: to.port }, this.settings));
    }
    return (usable ?? (await this.connections.get(key)!)).call(api, versions, request, allocate);
  }

  /** Asks the first broker that answers. */
  async callAny<Request, Response>(
    api: Api<Request, Response>,
    versions: Versions,
    request: Outgoing<NoInfer<Request>>,
  ): Promise<Response> {
    let failure: unknown;
    for (const address of [...this.known, ...this.settings.bootstrap]) {
      try {
        const response = await this.call(address, api, versions, request);
        this.known = [address, ...this.known.filter((other) => formatAddress(other) !== formatAddress(address))];
        return response;
      } catch (error) {
        if (!isTransient(error)) throw error;
        failure = error;
      }
    }
    throw failure;
  }

  /** Of the topics that exist among `names`; by default of all that the client may see. */
  async layout(names?: readonly string[]): Promise<Layout> {
    const request = { topics: names?.map((name) => ({ name })) ?? null, allowAutoTopicCreation: false };
    const answer = await this.callAny(metadataApi, [4, 12], request).catch((error: unknown) => {
      if (!(error instanceof WeirError) || !/closed|ECONNRESET/.test(error.message)) throw error;
      throw retriable(
        'NETWORK_EXCEPTION',
        `${error.message}; if it is up, check security.protocol in --command-config`,
      );
    });
    const brokers = new Map(answer.brokers.map(({ nodeId, host, port }) => [nodeId, { host, port }]));
    this.known = [...this.known.slice(0, 1), ...brokers.values()];
    const topics = new Map<string, SourceTopic>();
    for (const found of answer.topics) {
      if (found.errorCode === ErrorCode.UNKNOWN_TOPIC_OR_PARTITION) continue;
      const name = found.name!;
      checkCode(found, `describe the topic ${name}`);
      const id = NO_TOPIC_ID.test(found.topicId) ? '' : found.topicId;
      const partitions = found.partitions.map(({ partitionIndex: partition, leaderId, leaderEpoch }) => ({
        ...{ topic: name, topicId: id, partition, leaderEpoch },
        leader: brokers.get(leaderId),
      }));
      partitions.sort((a, b) => a.partition - b.partition);
      topics.set(name, { name, id, isInternal: found.isInternal, partitions });
    }
    return { clusterId: answer.clusterId ?? '', brokers: [...brokers.values()], topics };
  }

  /** In the order of `partitions`. `stable` is where the first open transaction starts, or else the end. */
  async offsets(partitions: readonly SourcePartition[], at: keyof typeof TIMES): Promise<number[]> {
    const offsets = new Map<string, number>();
    const ask = async (led: SourcePartition[]): Promise<void> => {
      const topics = groupedBy(led, ({ topic }) => topic).map((same) => ({
        name: same[0]!.topic,
        partitions: same.map(({ partition }) => ({ partitionIndex: partition, timestamp: TIMES[at] })),
      }));
      const request = { replicaId: -1, isolationLevel: Number(at === 'stable'), topics };
      for (const answer of (await this.call(leaderOf(led[0]!), listOffsetsApi, [2, 7], request)).topics) {
        for (const found of answer.partitions) {
          const name = nameOf({ topic: answer.name, partition: found.partitionIndex });
          checkCode(found, `give the ${at} of ${name}`);
          offsets.set(name, found.offset);
        }
      }
    };
    await Promise.all(byLeader(partitions).map(ask));
    return partitions.map((partition) => offsets.get(nameOf(partition))!);
  }

  /** The reads have one leader. It refuses them if its epoch is another than theirs. Each answer has its own error code. */
  async fetch(
    reads: readonly (SourcePartition & { offset: number })[],
    { maxBytes, maxWaitMs = 0, isolation, line, allocate }: FetchOptions,
  ): Promise<(PartitionData | undefined)[]> {
    const topics = groupedBy(reads, ({ topic }) => topic).map((same) => ({
      topic: same[0]!.topic,
      topicId: same[0]!.topicId || undefined,
      partitions: same.map(({ partition, leaderEpoch, offset }) => ({
        ...{ partition, currentLeaderEpoch: leaderEpoch },
        ...{ fetchOffset: offset, partitionMaxBytes: maxBytes },
      })),
    }));
    const newest = reads.every(({ topicId }) => topicId) ? LAST_FETCH_BY_NAME + 1 : LAST_FETCH_BY_NAME;
    const request = { maxWaitMs, minBytes: 1, maxBytes, isolationLevel: Number(isolation === 'committed'), topics };
    const answer = await this.call({ ...leaderOf(reads[0]!), line }, fetchApi, [4, newest], request, allocate);
    checkCode(answer, 'be read');
    const found = new Map<string, PartitionData>();
    for (const { topic, topicId, partitions } of answer.responses) {
      for (const data of partitions) found.set(`${topic || topicId} ${data.partitionIndex}`, data);
    }
    return reads.map(
      (read) => found.get(`${read.topicId} ${read.partition}`) ?? found.get(`${read.topic} ${read.partition}`),
    );
  }

  close(): void {
    this.isClosed = true;
    for (const opening of this.connections.values())
      opening.then(
        (connection) => connection.close(),
        () => undefined,
      );
    this.connections.clear();
  }
}
