/** Reading a topic from a position, through any broker. */
import type { TopicRow } from '#metadata/rows';
import { invalid } from '#runtime/errors';
import type { BrokerContext } from '../context.ts';
import type { Principal } from '../principal.ts';
import type { Position } from '../queues/types.ts';
import { requireTopic } from '../topics/lookup.ts';
import type { Topics } from '../topics/topics.ts';
import { type Forwarding, pack } from './forwarding.ts';
import { READ_AHEAD_BYTES } from './limits.ts';
import { type PartitionOffset, type Partitions, allPartitions, checkPartitions } from './partitions.ts';
import {
  type FetchThere,
  type Piece,
  type Range,
  type ReaderOptions,
  TopicReader,
  type Visibility,
} from './topic-reader.ts';

const EARLIEST: Position = { at: 'earliest' };

export interface ReadRequest {
  topic: string;
  /** With offsets, the partitions that are not named start at the earliest. */
  from: Position;
  /** By default all of them, and when following, later ones too. */
  partitions?: readonly number[];
  /** `end` is where the partitions ended when the read began. */
  until: 'end' | 'ever';
  visibility: Visibility;
}

export class Reading {
  private readonly fetchThere: FetchThere;

  constructor(
    private readonly context: BrokerContext,
    private readonly forwarding: Forwarding,
    topics: Topics,
    private readonly partitions: Partitions,
  ) {
    const fetchThere: FetchThere = forwarding.serve(
      'fetch',
      async (principal, { reads, visibility, maxWaitMs }, signal) => {
        const isolation = visibility === 'committed' ? 'committed-data' : 'uncommitted';
        const limits = { minBytes: 1, maxBytes: READ_AHEAD_BYTES, maxWaitMs };
        return (await topics.fetch(principal, { reads, isolation, signal, ...limits })).map((outcome) => pack(outcome));
      },
    );
    this.fetchThere = async (principal, ...rest) => {
      const outcomes = await fetchThere(principal, ...rest);
      for (const each of outcomes) {
        if ('value' in each && each.value.isCold) context.meters.charge(principal, 'cold', each.value.batches.length);
      }
      return outcomes;
    };
  }

  newReader(options: ReaderOptions): TopicReader {
    return new TopicReader(this.context, this.forwarding, this.fetchThere, options);
  }

  async earliest(principal: Principal, { topic, partition }: Range, signal: AbortSignal): Promise<number> {
    const row = requireTopic(this.context.metadata.view, topic);
    return (await this.partitions.offsets(principal, row, { at: EARLIEST, partitions: [partition], signal }))[0]!
      .offset;
  }

  /**
   * Starts with an empty piece for each partition. A reader that retention overtakes fails with OFFSET_OUT_OF_RANGE, so
   * that it never passes over records unawares. `signal` must abort in the end.
   */
  async *read(principal: Principal, request: ReadRequest, signal: AbortSignal): AsyncGenerator<Piece, void> {
    const { until, visibility } = request;
    /** The partitions that are read from their earliest record, and have not given one yet. */
    const unstarted = new Set<number>();
    const reader = this.newReader({
      principal,
      visibility,
      signal,
      relocate: (range, error) =>
        unstarted.has(range.partition) ? this.earliest(principal, range, signal) : Promise.reject(error),
    });
    const start = async (topic: TopicRow, partitions: readonly number[], from: Position): Promise<Piece[]> => {
      const named = new Set(from.at === 'offsets' ? from.offsets.map((each) => each.partition) : []);
      const atEarliest = from.at === 'earliest' || from.at === 'offsets' ? partitions.filter((n) => !named.has(n)) : [];
      for (const partition of atEarliest) unstarted.add(partition);
      const starts = await this.starts(principal, topic, { from, partitions, atEarliest, visibility, signal });
      const ends = await this.partitions.offsets(principal, topic, {
        at: { at: 'latest' },
        partitions,
        visibility,
        signal,
      });
      return ends.map(({ partition, offset: endOffset }) => {
        const offset = starts.get(partition)!;
        reader.add({ topic, partition, offset, endOffset: until === 'end' ? Math.max(offset, endOffset) : undefined });
        return { topic: topic.name, partition, records: [], nextOffset: offset, endOffset };
      });
    };

    let topic = await this.partitions.find(principal, request.topic, { signal });
    checkPartitions(topic, request.partitions ?? []);
    yield* await start(topic, request.partitions ?? allPartitions(topic), request.from);
    while (!reader.isDone) {
      const piece = await reader.next();
      if (piece) {
        unstarted.delete(piece.partition);
        yield piece;
      }
      if (until === 'end' || request.partitions) continue;
      const knownCount = topic.shardIds.length;
      topic = requireTopic(this.context.metadata.view, { id: topic.id });
      if (topic.shardIds.length > knownCount)
        yield* await start(topic, allPartitions(topic).slice(knownCount), EARLIEST);
    }
  }

  private async starts(
    principal: Principal,
    topic: TopicRow,
    { from, partitions, atEarliest, ...options }: StartOptions,
  ): Promise<Map<number, number>> {
    const found: PartitionOffset[][] = await Promise.all([
      from.at === 'earliest'
        ? []
        : this.partitions.offsetsWithin(principal, topic, { at: from, partitions, ...options }),
      this.partitions.offsets(principal, topic, { at: EARLIEST, partitions: atEarliest, ...options }),
    ]);
    const starts = new Map(found.flat().map(({ partition, offset }) => [partition, offset]));
    if (starts.size > partitions.length)
      throw invalid('INVALID_REQUEST', 'An offset is for a partition that is not read');
    return starts;
  }
}

interface StartOptions {
  from: Position;
  partitions: readonly number[];
  atEarliest: readonly number[];
  visibility: Visibility;
  signal: AbortSignal;
}
