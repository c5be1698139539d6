/**
 * Publishing through any broker.
 *
 * - The publications of one run reach each partition in the order of their submission. A partition has one call under
 *   way for the run, and the next call carries all that has queued up behind it, to share an fsync.
 * - Once a batch has failed for good, the run writes no later one to that partition.
 * - A batch whose outcome is unknown is sent again only if it has a producer.
 */
import type { TopicRow } from '#metadata/rows';
import { baseSequenceOf, producerIdOf, setBaseOffset } from '#protocol/batch-header';
import { WeirError, retriable } from '#runtime/errors';
import { Queue } from '#runtime/queue';
import type { Node } from '../cluster/types.ts';
import type { BrokerContext } from '../context.ts';
import type { Principal } from '../principal.ts';
import { NUMBERED_IDS_FROM, REMEMBERED_REQUESTS } from '../topics/numbered-producers.ts';
import type { Topics } from '../topics/topics.ts';
import type { Holder } from '../transactions/types.ts';
import { type Forwarding, type Packed, type Remote, inDoubt, pack, unpack, unwrap } from './forwarding.ts';
import { FORWARD_TIMEOUT_MS, MAX_FORWARDED_BYTES, MAX_PUBLISHING_BYTES } from './limits.ts';
import type { Partitions } from './partitions.ts';
import {
  type NumberedProducer,
  type PlanOptions,
  type PlannedBatch,
  type Publication,
  planPublication,
} from './publish-plan.ts';

/** Shorter than the whole wait, so that an owner which holds writes back gets to say why. */
const OWNER_TIMEOUT_MS = FORWARD_TIMEOUT_MS - 5000;

export interface Published {
  /** Both by the index of the record. */
  partitions: number[];
  offsets: number[];
  partitionCount: number;
}

export interface PublishRun {
  /**
   * Resolves once the publication has been checked and has its place in the order; submit the next only then. `stored`
   * resolves when its records are safe. If this rejects, nothing was written.
   */
  submit(publication: Publication): Promise<{ stored: Promise<Published> }>;
}

interface Write {
  readonly batch: Buffer;
  readonly memory: Buffer;
  readonly settle: (result: { baseOffset: number } | { failure: unknown }) => void;
}

interface Lane {
  readonly place: { topic: { id: string }; partition: number };
  readonly queue: Queue<Write>;
  failure?: unknown;
}

interface Run {
  readonly principal: Principal;
  readonly signal: AbortSignal;
  /** By shard. A lane is here while it is being worked off, and for ever once it has failed. */
  readonly lanes: Map<number, Lane>;
  /** With the next sequence for each shard. */
  readonly transaction?: Holder & { readonly sequences: Map<number, number> };
}

export class Publishing {
  private readonly appendThere: Remote<
    Lane['place'] & { batches: Buffer[]; transactionalId: string | null },
    Packed<number>[]
  >;
  /** Of each topic, so that publishing to several in turn does not favour some partitions. */
  private readonly turns = new WeakMap<TopicRow, number>();
  private pendingBytes = 0;

  constructor(
    private readonly context: BrokerContext,
    private readonly forwarding: Forwarding,
    private readonly topics: Topics,
    private readonly partitions: Partitions,
  ) {
    this.appendThere = forwarding.serve('append', async (principal, { batches, transactionalId, ...place }) => {
      const writes = batches.map((batch) => ({ ...place, batch }));
      const request = { writes, timeoutMs: OWNER_TIMEOUT_MS, answerWhen: 'safe', onRefusal: 'stop' } as const;
      const transaction = transactionalId === null ? undefined : ({ transactionalId, joining: 'implicit' } as const);
      const outcomes = await topics.produce(principal, { ...request, transaction });
      return outcomes.map((outcome) => pack(outcome instanceof WeirError ? outcome : outcome.baseOffset));
    });
  }

  async newProducer(
    principal: Principal,
    name: string,
    options: { missing?: 'refuse' | 'create'; signal: AbortSignal },
  ): Promise<NumberedProducer> {
    const topic = await this.partitions.find(principal, name, options);
    return {
      id: NUMBERED_IDS_FROM + (await this.topics.newProducerId(principal)),
      partitionCount: topic.shardIds.length,
    };
  }

  async publish(principal: Principal, publication: Publication, signal: AbortSignal): Promise<Published> {
    return (await this.open(principal, signal).submit(publication)).stored;
  }

  /** `signal` ends the run, and fails what is unanswered. With `holder`, the run is all that one epoch writes. */
  open(principal: Principal, signal: AbortSignal, holder?: Holder): PublishRun {
    const run: Run = {
      principal,
      signal,
      lanes: new Map(),
      transaction: holder && { ...holder, sequences: new Map() },
    };
    return { submit: (publication) => this.submit(run, publication) };
  }

  private async submit(run: Run, publication: Publication): Promise<{ stored: Promise<Published> }> {
    const { principal, signal } = run;
    const { clock, random, buffers } = this.context.runtime;
    const topic = await this.topicOf(principal, publication, signal);
    if (this.pendingBytes >= MAX_PUBLISHING_BYTES) {
      throw retriable('BROKER_NOT_AVAILABLE', `${this.pendingBytes} bytes wait to be stored at this broker already`);
    }
    const turn = this.turns.get(topic) ?? Math.floor(random.fraction() * topic.shardIds.length);
    this.turns.set(topic, turn + 1);
    const plan = planPublication(publication, {
      topic,
      buffers,
      nowMs: Math.floor(clock.nowMs()),
      turn,
      stamp: stampOf(run, topic),
    });
    return { stored: this.store(run, topic, plan, publication.records.length) };
  }

  private topicOf(principal: Principal, publication: Publication, signal: AbortSignal): Promise<TopicRow> {
    const { topic, missing, producer, records } = publication;
    let expectedCount = producer?.partitionCount ?? 0;
    for (const { partition = 0 } of records) expectedCount = Math.max(expectedCount, partition + 1);
    return this.partitions.find(principal, topic, { missing, expectedCount, signal });
  }

  private store(run: Run, topic: TopicRow, plan: readonly PlannedBatch[], recordCount: number): Promise<Published> {
    const partitions = new Array<number>(recordCount).fill(0);
    const offsets = new Array<number>(recordCount).fill(0);
    const failures: unknown[] = [];
    let unanswered = plan.length;
    return new Promise((resolve, reject) => {
      for (const { partition, batch, memory, indexes } of plan) {
        this.pendingBytes += batch.length;
        const settle: Write['settle'] = (result) => {
          this.pendingBytes -= batch.length;
          if ('failure' in result) failures.push(result.failure);
          else {
            indexes.forEach((index, at) => {
              partitions[index] = partition;
              offsets[index] = result.baseOffset + at;
            });
          }
          if (--unanswered > 0) return;
          if (failures.length > 0) reject(failureOf(failures, plan.length));
          else resolve({ partitions, offsets, partitionCount: topic.shardIds.length });
        };
        this.enqueue(run, topic, partition, { batch, memory, settle });
      }
    });
  }

  private enqueue(run: Run, topic: TopicRow, partition: number, write: Write): void {
    const shardId = topic.shardIds[partition]!;
    const busy = run.lanes.get(shardId);
    if (busy) return busy.failure ? write.settle({ failure: busy.failure }) : busy.queue.push(write);
    const lane: Lane = { place: { topic: { id: topic.id }, partition }, queue: new Queue() };
    lane.queue.push(write);
    run.lanes.set(shardId, lane);
    // The other batches of this publication join the first call.
    queueMicrotask(() => void this.workOff(run, shardId, lane));
  }

  /** Never rejects. It ends at the latest when the run's signal aborts. */
  private async workOff(run: Run, shardId: number, lane: Lane): Promise<void> {
    try {
      while (lane.queue.length > 0) await this.send(run, lane);
      run.lanes.delete(shardId);
    } catch (failure) {
      lane.failure = failure;
      for (let write; (write = lane.queue.shift());) write.settle({ failure });
    }
  }

  /** Stores the first batches of the lane, and takes each out once it is safe. */
  private send({ principal, signal, transaction }: Run, { place, queue }: Lane): Promise<void> {
    let writes = firstCallOf(queue);
    let attempts = 0;
    const transactionalId = transaction?.transactionalId ?? null;
    const repeat = producerIdOf(writes[0]!.batch) < 0 ? 'never' : 'harmless';
    const locate = (): Node | undefined => this.forwarding.leaderOf(place);
    return this.forwarding.persist(locate, { repeat, signal }, async (node, limit) => {
      const isRetry = attempts++ > 0;
      const batches = writes.map(({ batch }) => (isRetry ? asNew(batch) : batch));
      const outcomes = await this.appendThere(principal, node, { ...place, batches, transactionalId }, limit);
      // The lane has been failed already.
      limit.throwIfAborted();
      const sent = writes;
      for (const [index, outcome] of outcomes.entries()) {
        const baseOffset = unpack(outcome);
        if (baseOffset instanceof WeirError) writes = sent.slice(index);
        sent[index]!.settle({ baseOffset: unwrap(baseOffset) });
        queue.shift();
        // An attempt that failed may still be using the batch.
        if (!isRetry) this.context.runtime.buffers.giveBack(sent[index]!.memory);
      }
    });
  }
}

function stampOf({ transaction }: Run, topic: TopicRow): PlanOptions['stamp'] {
  if (!transaction) return undefined;
  const { producerId: id, producerEpoch: epoch, sequences } = transaction;
  return (partition, recordCount) => {
    const shardId = topic.shardIds[partition]!;
    const baseSequence = sequences.get(shardId) ?? 0;
    sequences.set(shardId, (baseSequence + recordCount) & 0x7fffffff);
    return { id, epoch, baseSequence };
  };
}

/** One producer's batches, or those of none, and few enough that a partition would know them all again. */
function firstCallOf(queue: Queue<Write>): Write[] {
  const writes: Write[] = [];
  const producerId = producerIdOf(queue.peek()!.batch);
  const sequences = new Set<number>();
  let sizeBytes = 0;
  for (let write; (write = queue.at(writes.length)) && producerIdOf(write.batch) === producerId;) {
    sizeBytes += write.batch.length;
    sequences.add(baseSequenceOf(write.batch));
    if (writes.length > 0 && (sizeBytes > MAX_FORWARDED_BYTES || sequences.size > REMEMBERED_REQUESTS)) break;
    writes.push(write);
  }
  return writes;
}

/** A batch that this broker appended itself has its offset in it, and still belongs to that stream. */
function asNew(batch: Buffer): Buffer {
  const copy = Buffer.from(batch);
  setBaseOffset(copy, 0, 0);
  return copy;
}

/** The failure of a publication. It says that nothing was written only if that is so. */
function failureOf(failures: readonly unknown[], batchCount: number): unknown {
  const first =
    failures.find((failure) => !(failure instanceof WeirError) || failure.kind === 'invalid') ?? failures[0];
  const isDefinite = (failure: unknown): boolean => failure instanceof WeirError && failure.kind !== 'unknown-outcome';
  if (!(first instanceof WeirError) || (failures.length === batchCount && failures.every(isDefinite))) return first;
  if (first.kind !== 'invalid') return inDoubt(first);
  return new WeirError('invalid', `${first.message}. Other records of the request may be stored`, { code: first.code });
}
