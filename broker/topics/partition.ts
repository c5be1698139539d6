/**
 * A partition that this broker owns and has opened for writing.
 *
 * - `producers` reflects exactly the batches below `log.nextOffset`.
 * - The stored checkpoint is as of a safe offset, and the log is trimmed only up to a committed checkpoint. So the
 *   checkpoint and the batches after it always rebuild `producers`.
 * - A transaction opens only with a number from its coordinator that no marker here has reached. So its marker is still
 *   to come, and it cannot hang.
 */
import {
  baseOffsetOf,
  baseSequenceOf,
  batchSizeBytes,
  endOffsetOf,
  isTransactional,
  producerEpochOf,
  producerIdOf,
  setBaseOffset,
  setLeaderEpoch,
} from '#protocol/batch-header';
import { type Marker, buildMarker } from '#protocol/markers';
import { corrupt, invalid, retriable } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import type { Tasks } from '#runtime/tasks';
import { abortable } from '#runtime/waiting';
import type { BrokerContext } from '../context.ts';
import { checkWritable, importOfShard } from '../imports/closure.ts';
import type { JournalSection, Shard, Tenant } from '../streams/types.ts';
import { CommittedLog } from './committed-log.ts';
import { MAX_ABORTED_PER_PARTITION } from './limits.ts';
import { notLeader } from './lookup.ts';
import { isNumbered } from './numbered-producers.ts';
import { ProducerCheckpoint, takeSnapshot } from './producer-checkpoint.ts';
import type { ProducerState } from './producer-state.ts';

/** Bounds what opening replays after a crash. */
const CHECKPOINT_EVERY_BYTES = 16 * MiB;
/** A trickle that is smaller than its checkpoint is replayed cheaply, so it waits this many rounds of upkeep. */
const TRICKLE_ROUNDS = 12;
const REPLAY_READ_BYTES = 4 * MiB;
const ROOM_WAIT_MS = 10_000;

/** Another feature's state on a partition: a section of its journal, which opens and moves with it. */
export interface Attachment {
  readonly section: JournalSection;
  /** Runs once the journal has been replayed, before the partition serves. */
  start?(partition: Partition): Promise<void>;
  /** Throws to refuse a producer's batch. */
  admit?(batch: Buffer): void;
  /** As `Tenant.handOver`. */
  handOver?(): Promise<void>;
  /** Compaction or erasure has taken records out of the log: drop any copies of records. */
  recordsRemoved?(): void;
  /** Durably drops the journal's copies of the records that an erasure removes, and trims what held them. */
  erase?(isErased: (batch: Buffer) => boolean): Promise<void>;
}

/** `committed` answers from `start` on. */
export type AttachmentFactory<T extends Attachment = Attachment> = (shard: Shard, committed: CommittedLog) => T;

export class Partition implements Tenant {
  private handingOver = false;
  private checkpointing: Promise<void> | undefined;
  private committedCheckpointOffset = 0;
  private bytesSinceCheckpoint = 0;
  private roundsSinceCheckpoint = 0;
  readonly producers: ProducerState;

  private constructor(
    private readonly context: BrokerContext,
    private readonly tasks: Tasks,
    readonly shard: Shard,
    readonly committed: CommittedLog,
    private readonly checkpoint: ProducerCheckpoint,
    readonly attachments: ReadonlyMap<AttachmentFactory, Attachment>,
  ) {
    this.producers = checkpoint.restore(committed);
  }

  static async open(
    context: BrokerContext,
    tasks: Tasks,
    shard: Shard,
    factories: readonly AttachmentFactory[],
  ): Promise<Partition> {
    const checkpoint = new ProducerCheckpoint();
    const committed = new CommittedLog(shard.log);
    const attachments = new Map(factories.map((create) => [create, create(shard, committed)]));
    await shard.journal.open([
      checkpoint,
      committed.aborted,
      ...[...attachments.values()].map(({ section }) => section),
    ]);
    const partition = new Partition(context, tasks, shard, committed, checkpoint, attachments);
    await partition.replay();
    for (const attachment of attachments.values()) await attachment.start?.(partition);
    return partition;
  }

  /**
   * Gives a validated batch, which is no retry, its offsets and appends it. Returns its base offset. If it throws,
   * nothing was written. The WAL has room. A batch that opens a transaction comes with that transaction's number.
   */
  append(batch: Buffer, nowMs: number, admittedNumber = 0): number {
    if (this.handingOver) throw notLeader();
    checkWritable(this.context.metadata.view, this.shard.id);
    this.producers.check(batch, nowMs);
    const opens = this.opensTransaction(batch);
    if (opens) this.checkAdmission(producerIdOf(batch), admittedNumber);
    // A log that never held a record has forgotten no producer, so an earlier batch is missing (KAFKA-15591).
    const hasSequences = producerIdOf(batch) >= 0 && !isNumbered(producerIdOf(batch));
    if (this.shard.log.nextOffset === 0 && hasSequences && baseSequenceOf(batch) !== 0) {
      throw invalid('OUT_OF_ORDER_SEQUENCE_NUMBER', 'The first batch of a new partition must have sequence 0');
    }
    for (const attachment of this.attachments.values()) attachment.admit?.(batch);
    const baseOffset = this.write(batch, nowMs);
    if (opens) this.producers.get(producerIdOf(batch))!.open!.number = admittedNumber;
    return baseOffset;
  }

  /** Appends another cluster's batch at its own base offset, which is at or above `nextOffset`. The WAL has room. */
  appendImported(batch: Buffer, nowMs: number): void {
    if (this.handingOver) throw notLeader();
    this.write(batch, nowMs, baseOffsetOf(batch));
    this.committed.unstable.release(this.shard.log.safeOffset);
  }

  /** Whether the batch is transactional, and its producer has no transaction open here at its epoch. */
  opensTransaction(batch: Buffer): boolean {
    if (!isTransactional(batch)) return false;
    const producer = this.producers.get(producerIdOf(batch));
    return !producer?.open || producer.epoch !== producerEpochOf(batch);
  }

  /** Ends a transaction here, unless the marker is stale or a repeat. Either way it stands once the log is safe. */
  appendMarker(marker: Marker, nowMs: number): void {
    if (this.handingOver) throw notLeader();
    // Nothing of the transaction is here, and the next offset is the source's.
    if (importOfShard(this.context.metadata.view, this.shard.id)?.stage === 'copying') return;
    const producer = this.producers.get(marker.producerId);
    const isStale =
      producer &&
      (marker.number <= producer.endedNumber ||
        marker.number < (producer.open?.number ?? 0) ||
        marker.producerEpoch < producer.epoch ||
        marker.coordinatorEpoch < producer.coordinatorEpoch);
    if (isStale) return;
    this.write(buildMarker(marker, nowMs), nowMs);
    this.committed.unstable.release(this.shard.log.safeOffset);
  }

  /**
   * Durably forgets the aborted transactions whose markers are below `offset`. Their batches must be gone already, and
   * their markers may go only afterwards: a consumer that is told of an abort discards until it meets the marker.
   */
  async forgetAborted(offset: number): Promise<void> {
    const { journal } = this.shard;
    const room = this.context.shards.room('reserved', ROOM_WAIT_MS);
    if (room) await room;
    this.committed.aborted.forgetBelow(offset);
    this.committed.aborted.storeForgetting(journal);
    await journal.whenCommitted();
  }

  private checkAdmission(producerId: number, number: number): void {
    const producer = this.producers.get(producerId);
    if (number <= (producer?.endedNumber ?? 0)) {
      throw invalid('INVALID_TXN_STATE', `The batch of producer ${producerId} belongs to no open transaction`);
    }
    if (producer?.open) {
      // The coordinator has seen that one's marker become safe. So this owner has been replaced, and does not know yet.
      const message = `Producer ${producerId} has an open transaction from epoch ${producer.epoch}`;
      throw retriable('NOT_LEADER_OR_FOLLOWER', message);
    }
    if (this.committed.aborted.size < MAX_ABORTED_PER_PARTITION) return;
    const message = `The partition holds ${MAX_ABORTED_PER_PARTITION} aborted transactions, which is the limit`;
    throw retriable('NOT_ENOUGH_REPLICAS', message);
  }

  private write(batch: Buffer, nowMs: number, baseOffset = this.shard.log.nextOffset): number {
    const { log, epoch } = this.shard;
    setBaseOffset(batch, 0, baseOffset);
    setLeaderEpoch(batch, 0, epoch);
    log.append(batch);
    this.producers.record(batch, 0, nowMs);
    this.bytesSinceCheckpoint += batch.length;
    if (this.bytesSinceCheckpoint >= CHECKPOINT_EVERY_BYTES) this.checkpointSoon();
    return baseOffset;
  }

  /** Readies the records below `offset`, which is safe, to be taken out of the bucket's segments. */
  async prepareRemoval(offset: number): Promise<void> {
    const { log } = this.shard;
    await Promise.all([this.commitCheckpoint(offset), log.whenCommitted(offset)]);
    log.uncache(offset);
  }

  /** Compaction or erasure has taken records out. */
  recordsRemoved(): void {
    for (const attachment of this.attachments.values()) attachment.recordsRemoved?.();
  }

  /** As `Attachment.erase`. */
  async eraseCopies(isErased: (batch: Buffer) => boolean): Promise<void> {
    for (const attachment of this.attachments.values()) await attachment.erase?.(isErased);
  }

  /** Durably drops the records below `offset`, which is safe. */
  async trim(offset: number): Promise<void> {
    await this.commitCheckpoint(offset);
    await this.shard.log.trim(offset);
    this.committed.aborted.forgetBelow(this.shard.log.startOffset);
  }

  /** One round of periodic work. It costs an idle partition two comparisons. */
  upkeep(nowMs: number): void {
    this.producers.expire(nowMs);
    if (this.checkpoint.offset >= this.shard.log.nextOffset) return;
    const isTrickle = this.bytesSinceCheckpoint < this.checkpoint.sizeBytes;
    if (!isTrickle || ++this.roundsSinceCheckpoint >= TRICKLE_ROUNDS) this.checkpointSoon();
  }

  async handOver(): Promise<void> {
    this.handingOver = true;
    const others = [...this.attachments.values()].map(async (attachment) => attachment.handOver?.());
    await Promise.all([this.checkpointThrough(this.shard.log.nextOffset), ...others]);
  }

  private async replay(): Promise<void> {
    const { log, id } = this.shard;
    const endOffset = log.nextOffset;
    if (this.checkpoint.offset > endOffset) {
      throw corrupt(`shard ${id} ends at offset ${endOffset}, before its checkpoint at ${this.checkpoint.offset}`);
    }
    if (log.safeOffset < endOffset) await log.whenSafe(endOffset);
    const nowMs = this.context.runtime.clock.nowMs();
    this.producers.expire(nowMs);
    for (let offset = Math.max(this.checkpoint.offset, log.startOffset); offset < endOffset;) {
      const bytes = await log.read(offset, { maxBytes: REPLAY_READ_BYTES, oversized: 'whole' });
      if (bytes.length === 0) break;
      for (let at = 0; at < bytes.length; at += batchSizeBytes(bytes, at)) {
        this.producers.record(bytes, at, nowMs);
        offset = endOffsetOf(bytes, at);
      }
      this.bytesSinceCheckpoint += bytes.length;
    }
    this.committed.aborted.forgetBelow(log.startOffset);
  }

  /** Resolves once the bucket has a checkpoint at or above `offset`, so that no opening replays the batches below. */
  private async commitCheckpoint(offset: number): Promise<void> {
    if (offset <= this.committedCheckpointOffset) return;
    await this.checkpointThrough(offset);
    const checkpointOffset = this.checkpoint.offset;
    await this.shard.journal.whenCommitted();
    this.committedCheckpointOffset = Math.max(this.committedCheckpointOffset, checkpointOffset);
  }

  private checkpointSoon(): void {
    if (this.checkpointing) return;
    const offset = this.shard.log.nextOffset;
    this.tasks.spawn('a producer checkpoint', (signal) =>
      abortable(this.checkpointThrough(offset), signal).catch((error: unknown) => {
        if (!this.shard.signal.aborted) throw error;
      }),
    );
  }

  /** Resolves once the journal has been given a checkpoint at or above `offset`, which is at most `nextOffset`. */
  private async checkpointThrough(offset: number): Promise<void> {
    while (this.checkpoint.offset < offset) {
      this.checkpointing ??= this.writeCheckpoint().finally(() => (this.checkpointing = undefined));
      await this.checkpointing;
    }
  }

  private async writeCheckpoint(): Promise<void> {
    const { log, journal } = this.shard;
    const snapshot = takeSnapshot(this.producers, log.nextOffset);
    this.bytesSinceCheckpoint = 0;
    this.roundsSinceCheckpoint = 0;
    await log.whenSafe(snapshot.offset);
    const room = this.context.shards.room('reserved', ROOM_WAIT_MS);
    if (room) await room;
    this.committed.aborted.storeBelow(journal, snapshot.offset);
    this.checkpoint.store(journal, snapshot);
  }
}
