/**
 * The write path.
 *
 * - Writes reach a partition in the order of the calls. A write that cannot be appended in the turn of its call joins
 *   that partition's lane, and while there is a lane every later write joins it too. A transactional producer has a
 *   lane of its own, so that nobody else waits for its coordinator.
 * - A write is answered once. One that was refused as `invalid` or `retriable` is never appended afterwards, and one
 *   that was appended fails only as `unknown-outcome`.
 */
import type { TopicRow } from '#metadata/rows';
import {
  NO_TIMESTAMP,
  isTransactional,
  lastOffsetDeltaOf,
  producerEpochOf,
  producerIdOf,
  recordCountOf,
  setLogAppendTime,
} from '#protocol/batch-header';
import type { Clock, Timer } from '#runtime/clock';
import { WeirError, invalid, kindOf, messageOf, retriable } from '#runtime/errors';
import type { Histogram } from '#runtime/metrics';
import type { Tasks } from '#runtime/tasks';
import { abortable } from '#runtime/waiting';
import type { BrokerContext } from '../context.ts';
import { checkWritable } from '../imports/closure.ts';
import type { Host } from '../streams/types.ts';
import { MAX_PRODUCE_TIMEOUT_MS, MIN_PRODUCE_TIMEOUT_MS } from './limits.ts';
import { type PartitionRef, notLeader, requireShardId, requireTopic } from './lookup.ts';
import type { Outcome } from './outcome.ts';
import type { Partition } from './partition.ts';
import { RefusedSequences } from './refused-sequences.ts';
import { type TopicSettings, settingsOf } from './topic-configs.ts';

const DEADLINE_CHECK_MS = 100;
const ACK_BOUNDS_SECONDS = [0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10];

export interface BatchWrite extends PartitionRef {
  /** Exactly one record batch. The broker changes its header in place. */
  readonly batch: Buffer;
}

export interface ProduceRequest {
  writes: readonly BatchWrite[];
  timeoutMs: number;
  /** `appended` answers before the writes are safe, and so promises nothing. */
  answerWhen: 'safe' | 'appended';
  /** `stop`: once a write is refused, so is each later one that has not been appended. */
  onRefusal?: 'stop';
  /** Needed for transactional batches. */
  transaction?: TransactionRef;
}

export interface TransactionRef {
  readonly transactionalId: string;
  /** Whether a write adds its partition to the transaction (KIP-890), or the producer must have added it. */
  readonly joining: 'implicit' | 'explicit';
}

/** Asks the coordinator whether a producer may write to a shard, and gives the number of its transaction. */
export type Admit = (
  request: TransactionRef & { producerId: number; producerEpoch: number; shardIds: number[] },
) => Promise<number>;

/** Rejects a well-formed batch whose records do not fit the schemas that their topic requires. */
export type CheckRecords = (topic: TopicRow, batch: Buffer) => Promise<void>;

export interface Appended {
  baseOffset: number;
  /** -1 unless the topic stamps records with the broker's time. */
  appendTimeMs: number;
  startOffset: number;
}

interface Call {
  readonly request: ProduceRequest;
  readonly startedMs: number;
  readonly deadlineMs: number;
  /** Both by the index of the write. */
  readonly outcomes: Outcome<Appended>[];
  readonly stages: ('new' | Waiting | 'appended' | 'answered')[];
  readonly resolve: (outcomes: Outcome<Appended>[]) => void;
  unanswered: number;
}

/** A write in a lane. */
interface Waiting {
  readonly call: Call;
  readonly index: number;
  readonly settings: TopicSettings;
  readonly lane: Set<Waiting>;
  readonly validation: Promise<void> | void;
  /** The place that the first write of a new lane may already have taken in the wait for the WAL. */
  readonly room?: Promise<void>;
}

function heldBack(cause = 'storage is not keeping up'): WeirError {
  // Clients retry this code and know that nothing was written; a time-out would leave them in doubt.
  return retriable('NOT_ENOUGH_REPLICAS', `The write was held back until its time-out: ${cause}`);
}

function inDoubt(message: string, cause?: unknown): WeirError {
  return new WeirError('unknown-outcome', message, { code: 'REQUEST_TIMED_OUT', cause });
}

function laneKey(shardId: number, batch: Buffer): number | string {
  return isTransactional(batch) ? `${shardId} ${producerIdOf(batch)}` : shardId;
}

export class Producing {
  admit: Admit | undefined;
  checkRecords: CheckRecords | undefined;
  private readonly clock: Clock;
  private readonly calls = new Set<Call>();
  private readonly lanes = new Map<number | string, Set<Waiting>>();
  private readonly refused = new RefusedSequences();
  private readonly ackSeconds: Histogram;
  /** One timer watches the deadlines of all calls. */
  private timer: Timer | undefined;
  private stopped = false;
  private recordsIn = 0;
  private bytesIn = 0;

  constructor(
    private readonly context: BrokerContext,
    private readonly tasks: Tasks,
    private readonly partitions: Host<Partition>,
  ) {
    const { clock, metrics } = context.runtime;
    this.clock = clock;
    metrics.counter({ name: 'weir_records_in_total', help: 'Records appended to topics.' }, () => this.recordsIn);
    metrics.counter({ name: 'weir_bytes_in_total', help: 'Bytes of batches appended to topics.' }, () => this.bytesIn);
    this.ackSeconds = metrics.histogram(
      { name: 'weir_ack_seconds', help: 'Time from taking a produce request to its answer.' },
      ACK_BOUNDS_SECONDS,
    );
  }

  produce(request: ProduceRequest): Promise<Outcome<Appended>[]> {
    return new Promise((resolve) => {
      const count = request.writes.length;
      if (count === 0) return resolve([]);
      const startedMs = this.clock.monotonicMs();
      const timeoutMs = Math.min(Math.max(request.timeoutMs, MIN_PRODUCE_TIMEOUT_MS), MAX_PRODUCE_TIMEOUT_MS);
      const call: Call = {
        request,
        startedMs,
        deadlineMs: startedMs + timeoutMs,
        outcomes: new Array<Outcome<Appended>>(count),
        stages: new Array<Call['stages'][number]>(count).fill('new'),
        resolve,
        unanswered: count,
      };
      const nowMs = this.clock.nowMs();
      for (let index = 0; index < count; index++) {
        try {
          if (call.stages[index] === 'new') this.start(call, index, nowMs);
        } catch (error) {
          this.fail(call, index, error);
        }
      }
      if (call.unanswered === 0) return;
      this.calls.add(call);
      this.watchDeadlines();
    });
  }

  /** Refuses the writes that wait in lanes, and all later ones. Appended writes are still answered when safe. */
  stop(): void {
    this.stopped = true;
    this.timer?.cancel();
    for (const lane of this.lanes.values()) for (const { call, index } of lane) this.fail(call, index, notLeader());
  }

  private start(call: Call, index: number, nowMs: number): void {
    if (this.stopped) throw notLeader();
    const write = call.request.writes[index]!;
    const topic = requireTopic(this.context.metadata.view, write.topic);
    const shardId = requireShardId(topic, write.partition);
    checkWritable(this.context.metadata.view, shardId);
    const settings = settingsOf(topic);
    let validation = this.validate(write.batch, settings, nowMs);
    if (settings.schemaRules) validation = this.holdToSchemas(topic, write.batch, validation);
    const partition =
      validation || this.lanes.has(laneKey(shardId, write.batch)) ? undefined : this.partitions.peek(shardId);
    if (!partition || partition.opensTransaction(write.batch))
      return this.enqueue(shardId, { call, index, settings, validation });
    if (this.answerRetry(call, index, partition, settings)) return;
    const room = this.context.shards.room('records', call.deadlineMs - call.startedMs);
    if (room) this.enqueue(shardId, { call, index, settings, validation, room });
    else this.append(call, index, partition, settings, nowMs);
  }

  private validate(batch: Buffer, settings: TopicSettings, nowMs: number): Promise<void> | void {
    const { maxBatchBytes } = settings;
    if (batch.length > maxBatchBytes) {
      throw invalid('MESSAGE_TOO_LARGE', `The batch has ${batch.length} bytes; max.message.bytes is ${maxBatchBytes}`);
    }
    const keys = settings.compacts ? 'required' : 'optional';
    const isStamped = settings.timestampType === 'LogAppendTime';
    const schedule = { nowMs, retentionMs: settings.deletes ? settings.retentionMs : Infinity, isStamped };
    if (isStamped) return this.context.inspector.validate(batch, { keys, schedule });
    const timestamps = { min: nowMs - settings.maxTimestampBehindMs, max: nowMs + settings.maxTimestampAheadMs };
    return this.context.inspector.validate(batch, { keys, timestamps, schedule });
  }

  private async holdToSchemas(topic: TopicRow, batch: Buffer, validation: Promise<void> | void): Promise<void> {
    await validation;
    await this.checkRecords?.(topic, batch);
  }

  private enqueue(shardId: number, write: Omit<Waiting, 'lane'>): void {
    const key = laneKey(shardId, write.call.request.writes[write.index]!.batch);
    const lane = this.lanes.get(key) ?? new Set();
    const waiting = { ...write, lane };
    lane.add(waiting);
    write.call.stages[write.index] = waiting;
    // The failure is met again when the write's turn comes, if it does.
    if (write.validation) write.validation.catch(() => undefined);
    if (this.lanes.has(key)) return;
    this.lanes.set(key, lane);
    this.tasks.spawn('appending', async (signal) => {
      for (const next of lane) {
        try {
          await this.appendWhenReady(shardId, next, signal);
        } catch (error) {
          this.fail(next.call, next.index, error);
        }
      }
      this.lanes.delete(key);
    });
  }

  private async appendWhenReady(shardId: number, waiting: Waiting, signal: AbortSignal): Promise<void> {
    const { call, index, settings, lane, validation } = waiting;
    if (validation) await validation;
    const partition = this.partitions.peek(shardId) ?? (await abortable(this.partitions.open(shardId), signal));
    if (!lane.has(waiting) || this.answerRetry(call, index, partition, settings)) return;
    const { batch } = call.request.writes[index]!;
    const number = partition.opensTransaction(batch) ? await this.seekAdmission(call, partition, batch, signal) : 0;
    const leftMs = Math.max(1, call.deadlineMs - this.clock.monotonicMs());
    const room = waiting.room ?? this.context.shards.room('records', leftMs);
    try {
      // Awaited bare: the next writer is let in as soon as this one has had its turn to append.
      if (room) await room;
    } catch (error) {
      throw error instanceof WeirError && error.code === 'REQUEST_TIMED_OUT' ? heldBack(error.message) : error;
    }
    if (!lane.has(waiting)) return;
    partition.shard.signal.throwIfAborted();
    this.append(call, index, partition, settings, this.clock.nowMs(), number);
  }

  private seekAdmission(call: Call, partition: Partition, batch: Buffer, signal: AbortSignal): Promise<number> {
    const { transaction } = call.request;
    const producerId = producerIdOf(batch);
    const producerEpoch = producerEpochOf(batch);
    if (!transaction || !this.admit) {
      throw invalid('TRANSACTIONAL_ID_AUTHORIZATION_FAILED', 'A transactional batch needs a transactional id');
    }
    if (producerEpoch < (partition.producers.get(producerId)?.epoch ?? 0)) {
      throw invalid('INVALID_PRODUCER_EPOCH', `Epoch ${producerEpoch} of producer ${producerId} is over`);
    }
    return abortable(this.admit({ ...transaction, producerId, producerEpoch, shardIds: [partition.shard.id] }), signal);
  }

  /** A retry takes no room. It gets the original's offset, once the original is safe. */
  private answerRetry(call: Call, index: number, partition: Partition, settings: TopicSettings): boolean {
    const original = partition.producers.findOriginal(call.request.writes[index]!.batch);
    if (!original) return false;
    const appendTimeMs = settings.timestampType === 'LogAppendTime' ? original.maxTimestamp : NO_TIMESTAMP;
    this.answerAppended(call, index, partition, original.baseOffset, appendTimeMs);
    return true;
  }

  private append(
    call: Call,
    index: number,
    partition: Partition,
    settings: TopicSettings,
    nowMs: number,
    admittedNumber = 0,
  ): void {
    const write = call.request.writes[index]!;
    const { batch } = write;
    const producerId = producerIdOf(batch);
    if (producerId >= 0 && !partition.producers.knows(producerId)) this.refused.check(write, batch, nowMs);
    const appendTimeMs = settings.timestampType === 'LogAppendTime' ? Math.floor(nowMs) : NO_TIMESTAMP;
    if (appendTimeMs !== NO_TIMESTAMP) setLogAppendTime(batch, 0, appendTimeMs);
    const baseOffset = partition.append(batch, nowMs, admittedNumber);
    this.recordsIn += recordCountOf(batch);
    this.bytesIn += batch.length;
    this.answerAppended(call, index, partition, baseOffset, appendTimeMs);
  }

  private answerAppended(
    call: Call,
    index: number,
    partition: Partition,
    baseOffset: number,
    appendTimeMs: number,
  ): void {
    const { log } = partition.shard;
    const appended = { baseOffset, appendTimeMs, startOffset: log.startOffset };
    if (call.request.answerWhen === 'appended') return this.answer(call, index, appended);
    this.advance(call, index, 'appended');
    log.whenSafe(baseOffset + lastOffsetDeltaOf(call.request.writes[index]!.batch) + 1).then(
      () => this.answer(call, index, appended),
      (error: unknown) => this.fail(call, index, error),
    );
  }

  private fail(call: Call, index: number, error: unknown): void {
    const kind = kindOf(error);
    if (kind === 'bug') this.context.runtime.fatal(error);
    const stage = call.stages[index];
    if (stage === 'answered') return;
    if (stage === 'appended' || kind === 'bug' || !(error instanceof WeirError)) {
      return this.answer(call, index, inDoubt(`The write may or may not be kept: ${messageOf(error)}`, error));
    }
    const write = call.request.writes[index]!;
    if (kind !== 'invalid') this.refused.note(write, write.batch, this.clock.nowMs());
    this.answer(call, index, error);
    if (call.request.onRefusal !== 'stop') return;
    for (let later = index + 1; later < call.stages.length; later++) {
      if (call.stages[later] !== 'appended') this.answer(call, later, error);
    }
  }

  private answer(call: Call, index: number, outcome: Outcome<Appended>): void {
    if (call.stages[index] === 'answered') return;
    this.advance(call, index, 'answered');
    call.outcomes[index] = outcome;
    if (--call.unanswered > 0) return;
    this.calls.delete(call);
    if (call.request.answerWhen === 'safe') this.ackSeconds.observe((this.clock.monotonicMs() - call.startedMs) / 1000);
    call.resolve(call.outcomes);
  }

  private advance(call: Call, index: number, next: 'appended' | 'answered'): void {
    const stage = call.stages[index];
    if (typeof stage === 'object') stage.lane.delete(stage);
    call.stages[index] = next;
  }

  private watchDeadlines(): void {
    this.timer ??= this.clock.after(DEADLINE_CHECK_MS, () => {
      this.timer = undefined;
      const nowMs = this.clock.monotonicMs();
      for (const call of this.calls) if (call.deadlineMs <= nowMs) this.timeOut(call);
      if (this.calls.size > 0) this.watchDeadlines();
    });
  }

  private timeOut(call: Call): void {
    call.stages.forEach((stage, index) => {
      if (stage === 'appended') this.answer(call, index, inDoubt('The write was not yet safe at its time-out'));
      else if (stage !== 'answered') this.fail(call, index, heldBack());
    });
  }
}
