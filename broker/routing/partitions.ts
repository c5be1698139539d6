/** Questions about a topic's partitions, put to their owners. */
import type { TopicRow } from '#metadata/rows';
import { WeirError, invalid } from '#runtime/errors';
import type { Node } from '../cluster/types.ts';
import type { BrokerContext } from '../context.ts';
import type { Principal } from '../principal.ts';
import type { Position } from '../queues/types.ts';
import { notLeader, requireShardId } from '../topics/lookup.ts';
import type { OffsetQuery, RecordDeletion } from '../topics/offsets.ts';
import { type Outcome, asRefusal } from '../topics/outcome.ts';
import type { Topics } from '../topics/topics.ts';
import { type Forwarding, type Packed, type Remote, pack, unpack, unwrap } from './forwarding.ts';
import type { Visibility } from './topic-reader.ts';

/** A description is also for finding out what is wrong, so it does not wait for a takeover. */
const DESCRIBE_TIMEOUT_MS = 2000;

export interface PartitionOffset {
  partition: number;
  offset: number;
}

export interface Extent {
  startOffset: number;
  endOffset: number;
  sizeBytes: number;
}

export interface PartitionDescription {
  partition: number;
  leaderNodeId: number | null;
  mirrorNodeId: number | null;
  /** Undefined while the partition is unavailable. */
  extent: Extent | undefined;
}

export interface OffsetsRequest {
  at: Position;
  /** By default all of them, or all that `at` names. */
  partitions?: readonly number[];
  /** `uncommitted` by default. With `committed`, a partition ends before its first open transaction. */
  visibility?: Visibility;
  signal: AbortSignal;
}

export interface FindOptions {
  missing?: 'refuse' | 'create';
  /** The partitions that the caller has heard of, perhaps from a broker that knows more than this one. */
  expectedCount?: number;
  signal: AbortSignal;
}

type Asking<Question, Answer> = Remote<Question[], Packed<Answer>[]>;
type Place = { topic: { id: string }; partition: number };

export function allPartitions(topic: TopicRow): number[] {
  return [...topic.shardIds.keys()];
}

export function checkPartitions(topic: TopicRow, partitions: readonly number[]): void {
  for (const partition of partitions) requireShardId(topic, partition);
  if (new Set(partitions).size < partitions.length) throw invalid('INVALID_REQUEST', 'A partition is named twice');
}

export class Partitions {
  private readonly listThere: Asking<OffsetQuery, number>;
  private readonly deleteThere: Asking<RecordDeletion, number>;
  private readonly measureThere: Asking<Place, Extent>;

  constructor(
    private readonly context: BrokerContext,
    private readonly forwarding: Forwarding,
    private readonly topics: Topics,
  ) {
    this.listThere = forwarding.serve('listOffsets', (principal, queries) => this.listHere(principal, queries));
    this.deleteThere = forwarding.serve('deleteRecords', async (principal, deletions) =>
      (await topics.deleteRecords(principal, deletions)).map((outcome) => pack(outcome)),
    );
    this.measureThere = forwarding.serve('measure', (principal, places) => this.measureHere(principal, places));
  }

  /** Rejects if there is no such topic, unless it is to be created. */
  async find(
    principal: Principal,
    name: string,
    { missing, expectedCount = 0, signal }: FindOptions,
  ): Promise<TopicRow> {
    const knownCount = this.context.metadata.view.topicByName(name)?.shardIds.length ?? Infinity;
    if (knownCount < expectedCount) await this.forwarding.catchUp(signal);
    const look = async (): Promise<Outcome<TopicRow>> => (await this.topics.find(principal, [name], { missing }))[0]!;
    const isBeingMade = (found: unknown): boolean =>
      found instanceof WeirError && found.code === 'LEADER_NOT_AVAILABLE';
    const found = await look();
    if (!isBeingMade(found)) return unwrap(found);
    const here = (): Node => this.context.directory.self;
    const made = await this.forwarding.persist(here, { repeat: 'harmless', signal }, async () => {
      const outcome = await look();
      return isBeingMade(outcome) ? unwrap(outcome) : outcome;
    });
    return unwrap(made);
  }

  /** Where a position lies in each partition. Offsets that it names are returned as they are. */
  async offsets(principal: Principal, topic: TopicRow, request: OffsetsRequest): Promise<PartitionOffset[]> {
    const { at: position, partitions = allPartitions(topic), visibility: isolation, signal } = request;
    if (position.at === 'offsets') return checkedOffsets(topic, position.offsets);
    if (position.at === 'time' && position.timestamp < 0) throw invalid('INVALID_REQUEST', 'A time cannot be negative');
    const at = position.at === 'time' ? position.timestamp : position.at;
    const queries = partitions.map((partition) => ({ topic: { id: topic.id }, partition, at, isolation }));
    const offsets = await this.ask(principal, this.listThere, queries, { signal });
    return partitions.map((partition, index) => ({ partition, offset: unwrap(offsets[index]!) }));
  }

  /** Gives the new start of each partition that it touched. */
  async deleteRecords(
    principal: Principal,
    topic: TopicRow,
    { before, signal }: { before: Position; signal: AbortSignal },
  ): Promise<PartitionOffset[]> {
    const offsets = await this.offsetsWithin(principal, topic, { at: before, signal });
    const deletions = offsets.map((each) => ({ topic: { id: topic.id }, ...each }));
    const starts = await this.ask(principal, this.deleteThere, deletions, { signal });
    return offsets.map(({ partition }, index) => ({ partition, offset: unwrap(starts[index]!) }));
  }

  /** As `offsets`, and refuses one that lies past its partition's end. */
  async offsetsWithin(principal: Principal, topic: TopicRow, request: OffsetsRequest): Promise<PartitionOffset[]> {
    const offsets = await this.offsets(principal, topic, request);
    if (request.at.at !== 'offsets') return offsets;
    const partitions = offsets.map(({ partition }) => partition);
    const ends = await this.offsets(principal, topic, { at: { at: 'latest' }, partitions, signal: request.signal });
    offsets.forEach(({ partition, offset }, index) => {
      const end = ends[index]!.offset;
      if (offset > end) throw invalid('OFFSET_OUT_OF_RANGE', `Partition ${partition} ends at ${end}, before ${offset}`);
    });
    return offsets;
  }

  async describe(principal: Principal, topic: TopicRow, signal: AbortSignal): Promise<PartitionDescription[]> {
    const places = allPartitions(topic).map((partition) => ({ topic: { id: topic.id }, partition }));
    const extents = await this.ask(principal, this.measureThere, places, { signal, timeoutMs: DESCRIBE_TIMEOUT_MS });
    return extents.map((extent, partition) => {
      const location = this.topics.locate(principal, places[partition]!);
      return {
        partition,
        leaderNodeId: location?.leader?.nodeId ?? null,
        mirrorNodeId: location?.mirror?.nodeId ?? null,
        extent: extent instanceof WeirError ? undefined : extent,
      };
    });
  }

  /** One call to each owner. What an owner does not answer is asked again, wherever it has gone. */
  async ask<Question extends Place, Answer>(
    principal: Principal,
    remote: Asking<NoInfer<Question>, Answer>,
    questions: readonly Question[],
    options: { signal: AbortSignal; timeoutMs?: number },
  ): Promise<Outcome<Answer>[]> {
    const { forwarding } = this;
    const answers = new Array<Outcome<Answer>>(questions.length);
    const shares = new Map<number | undefined, number[]>();
    questions.forEach((question, index) => {
      const nodeId = forwarding.leaderOf(question)?.nodeId;
      if (!shares.get(nodeId)?.push(index)) shares.set(nodeId, [index]);
    });
    const askShare = async (open: number[]): Promise<void> => {
      const locate = (): Node | undefined => forwarding.leaderOf(questions[open[0]!]!);
      const attempt = async (node: Node, signal: AbortSignal): Promise<void> => {
        const asked = open.map((index) => questions[index]!);
        const packed = await remote(principal, node, asked, signal);
        open.forEach((index, at) => (answers[index] = unpack(packed[at]!)));
        open = open.filter((index) => answers[index] instanceof WeirError && answers[index].kind !== 'invalid');
        if (open.length > 0) unwrap(answers[open[0]!]);
      };
      await forwarding.persist(locate, { ...options, repeat: 'harmless' }, attempt).catch((error: unknown) => {
        for (const index of open) answers[index] = asRefusal(error);
      });
    };
    await Promise.all([...shares.values()].map(askShare));
    return answers;
  }

  /** A time after the last record means the end, as it was before the search, so that no later record is passed over. */
  private async listHere(principal: Principal, queries: OffsetQuery[]): Promise<Packed<number>[]> {
    const endQueries = queries.map((query): OffsetQuery => ({ ...query, at: 'latest' }));
    const ends = await this.topics.listOffsets(principal, endQueries);
    const found = await this.topics.listOffsets(principal, queries);
    return found.map((outcome, index) => {
      const answer = outcome instanceof WeirError || outcome.offset >= 0 ? outcome : ends[index]!;
      return pack(answer instanceof WeirError ? answer : answer.offset);
    });
  }

  private measureHere(principal: Principal, places: Place[]): Packed<Extent>[] {
    return places.map((place) => {
      const log = this.context.shards.get(this.topics.locate(principal, place)?.shardId ?? 0)?.log;
      if (!log) return pack<Extent>(notLeader());
      return pack({ startOffset: log.startOffset, endOffset: log.safeOffset, sizeBytes: log.sizeBytes });
    });
  }
}

function checkedOffsets(topic: TopicRow, offsets: readonly PartitionOffset[]): PartitionOffset[] {
  checkPartitions(
    topic,
    offsets.map(({ partition }) => partition),
  );
  const bad = offsets.find(({ offset }) => offset < 0 || !Number.isSafeInteger(offset));
  if (bad) throw invalid('OFFSET_OUT_OF_RANGE', `Partition ${bad.partition} has no offset ${bad.offset}`);
  return offsets.map(({ partition, offset }) => ({ partition, offset }));
}
