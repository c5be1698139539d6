/**
 * A partition that this broker owns and has opened for writing.
 *
 * - `producers` reflects exactly the batches below `log.nextOffset`.
 * - The stored checkpoint is as of a safe offset, and the log is trimmed only up to a committed checkpoint. So the
 *   checkpoint and the batches after it always rebuild `producers`.
 */
import {
  baseSequenceOf,
  batchSizeBytes,
  endOffsetOf,
  producerIdOf,
  setBaseOffset,
  setLeaderEpoch,
} from '#protocol/batch-header';
import { corrupt, invalid } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import type { Tasks } from '#runtime/tasks';
import { abortable } from '#runtime/waiting';
import type { BrokerContext } from '../context.ts';
import type { JournalSection, Shard, Tenant } from '../streams/types.ts';
import { notLeader } from './lookup.ts';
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
  start?(): Promise<void>;
  /** As `Tenant.handOver`. */
  handOver?(): Promise<void>;
}

export type AttachmentFactory<T extends Attachment = Attachment> = (shard: Shard) => T;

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
    private readonly checkpoint: ProducerCheckpoint,
    readonly attachments: ReadonlyMap<AttachmentFactory, Attachment>,
  ) {
    this.producers = checkpoint.restore();
  }

  static async open(
    context: BrokerContext,
    tasks: Tasks,
    shard: Shard,
    factories: readonly AttachmentFactory[],
  ): Promise<Partition> {
    const checkpoint = new ProducerCheckpoint();
    const attachments = new Map(factories.map((create) => [create, create(shard)]));
    await shard.journal.open([checkpoint, ...[...attachments.values()].map(({ section }) => section)]);
    const partition = new Partition(context, tasks, shard, checkpoint, attachments);
    await partition.replay();
    for (const attachment of attachments.values()) await attachment.start?.();
    return partition;
  }

  /**
   * Gives a validated batch, which is no retry, its offsets and appends it. Returns its base offset. If it throws,
   * nothing was written. The WAL has room.
   */
  append(batch: Buffer, nowMs: number): number {
    if (this.handingOver) throw notLeader();
    this.producers.check(batch, nowMs);
    const { log, epoch } = this.shard;
    const baseOffset = log.nextOffset;
    // A log that never held a record has forgotten no producer, so an earlier batch is missing (KAFKA-15591).
    if (baseOffset === 0 && producerIdOf(batch) >= 0 && baseSequenceOf(batch) !== 0) {
      throw invalid('OUT_OF_ORDER_SEQUENCE_NUMBER', 'The first batch of a new partition must have sequence 0');
    }
    setBaseOffset(batch, 0, baseOffset);
    setLeaderEpoch(batch, 0, epoch);
    log.append(batch);
    this.producers.record(batch, 0, nowMs);
    this.bytesSinceCheckpoint += batch.length;
    if (this.bytesSinceCheckpoint >= CHECKPOINT_EVERY_BYTES) this.checkpointSoon();
    return baseOffset;
  }

  /** Durably drops the records below `offset`, which is safe. */
  async trim(offset: number): Promise<void> {
    if (offset > this.committedCheckpointOffset) {
      await this.checkpointThrough(offset);
      const checkpointOffset = this.checkpoint.offset;
      await this.shard.journal.whenCommitted();
      this.committedCheckpointOffset = Math.max(this.committedCheckpointOffset, checkpointOffset);
    }
    await this.shard.log.trim(offset);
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
    this.checkpoint.store(journal, snapshot);
  }
}
