/**
 * What a partition's owner does for an import.
 *
 * - A batch goes in at its own offsets, and only where the partition has reached the end that the caller names. What the
 *   partition has is passed over. So a repeat, or a second copier, leaves neither a gap nor a duplicate.
 * - Markers go in like any batch, so the partition finds its aborted transactions as it does its own.
 */
import {
  BATCH_MAGIC,
  baseOffsetOf,
  batchSizeBytes,
  codecOf,
  endOffsetOf,
  hasValidCrc,
  isControl,
  magicOf,
  producerIdOf,
  recordCountOf,
  setProducerId,
} from '#protocol/batch-header';
import { codecById } from '#protocol/compression/payload';
import { readMarker } from '#protocol/markers';
import { buildBatch } from '#protocol/records';
import { type WeirError, invalid, messageOf } from '#runtime/errors';
import { abortable } from '#runtime/waiting';
import type { BrokerContext } from '../context.ts';
import { requireShardId, requireTopic } from '../topics/lookup.ts';
import type { Partition } from '../topics/partition.ts';
import { importOfShard } from './closure.ts';
import { importedId, isImported } from './producer-ids.ts';

const ROOM_WAIT_MS = 10_000;

export interface Place {
  topic: { id: string };
  partition: number;
}

export interface Delivery {
  /** The source has nothing between this and the batches. */
  fromOffset: number;
  /** Their headers are changed in place. */
  batches: Buffer;
  startOffset: number;
}

export interface Ends {
  startOffset: number;
  endOffset: number;
  stableOffset: number;
}

function unfit(problem: string): WeirError {
  return invalid('INVALID_RECORD', `An imported batch is refused: ${problem}`);
}

function checkMarker(batch: Buffer): void {
  if (codecOf(batch) !== 0) throw unfit('it is a compressed marker');
  try {
    readMarker(batch);
  } catch (error) {
    throw unfit(messageOf(error));
  }
}

/** The source checked the records when it took them, and the CRC shows that they are the same. */
function checkedBatches(bytes: Buffer): Buffer[] {
  const batches: Buffer[] = [];
  for (let at = 0, endOffset = 0; at < bytes.length; at += batchSizeBytes(bytes, at)) {
    if (magicOf(bytes, at) !== BATCH_MAGIC) throw unfit(`it is not of message format ${BATCH_MAGIC}`);
    if (!hasValidCrc(bytes, at)) throw unfit('it is cut short, or its CRC does not match');
    const batch = bytes.subarray(at, at + batchSizeBytes(bytes, at));
    const baseOffset = baseOffsetOf(batch);
    if (baseOffset < endOffset) throw unfit(`its offset ${baseOffset} does not follow ${endOffset}`);
    endOffset = endOffsetOf(batch);
    const count = recordCountOf(batch);
    if (!Number.isSafeInteger(endOffset) || count < 0 || Math.max(count, 1) > endOffset - baseOffset) {
      throw unfit(`it claims ${count} records from offset ${baseOffset} to ${endOffset}`);
    }
    if (codecOf(batch) !== 0 && !codecById(codecOf(batch))) throw unfit('its compression type is unknown');
    if (isControl(batch)) checkMarker(batch);
    batches.push(batch);
  }
  return batches;
}

export class ImportOwner {
  constructor(
    private readonly context: BrokerContext,
    private readonly openShard: (shardId: number) => Promise<Partition>,
  ) {}

  /** Resolves once the batches are safe. */
  async append(place: Place, { fromOffset, batches, startOffset }: Delivery, signal: AbortSignal): Promise<null> {
    const checked = checkedBatches(batches);
    const partition = await this.open(place, signal);
    const { log } = partition.shard;
    if (log.nextOffset < fromOffset) {
      throw invalid('OFFSET_OUT_OF_RANGE', `Partition ${place.partition} ends at ${log.nextOffset}, not ${fromOffset}`);
    }
    // A log can start only where it has had a batch, so a source that holds no record any more is given an empty one.
    if (checked.length === 0 && log.nextOffset === 0 && startOffset > 0) {
      checked.push(buildBatch({ baseOffset: startOffset - 1, endOffset: startOffset, records: [] }));
    }
    this.checkCopying(partition);
    for (const batch of checked) {
      const room = this.context.shards.room('records', ROOM_WAIT_MS);
      if (room) await room;
      this.appendOne(partition, batch);
    }
    await abortable(log.whenSafe(log.nextOffset), signal);
    const newStart = Math.min(startOffset, log.safeOffset);
    if (newStart > log.startOffset) await abortable(partition.trim(newStart), signal);
    return null;
  }

  async measure(place: Place, signal: AbortSignal): Promise<Ends> {
    const { shard, committed } = await this.open(place, signal);
    const { log } = shard;
    await abortable(log.whenSafe(log.nextOffset), signal);
    return { startOffset: log.startOffset, endOffset: log.safeOffset, stableOffset: committed.stableOffset };
  }

  private appendOne(partition: Partition, batch: Buffer): void {
    this.checkCopying(partition);
    const { nextOffset } = partition.shard.log;
    if (endOffsetOf(batch) <= nextOffset) return;
    if (baseOffsetOf(batch) < nextOffset) throw unfit(`it reaches across the partition's end at ${nextOffset}`);
    const producerId = producerIdOf(batch);
    if (producerId >= 0 && !isImported(producerId)) setProducerId(batch, importedId(producerId));
    partition.appendImported(batch, this.context.runtime.clock.nowMs());
  }

  private checkCopying({ shard }: Partition): void {
    if (importOfShard(this.context.metadata.view, shard.id)?.stage === 'copying') return;
    throw invalid('INVALID_REQUEST', 'The topic is not being imported');
  }

  private open({ topic, partition }: Place, signal: AbortSignal): Promise<Partition> {
    const shardId = requireShardId(requireTopic(this.context.metadata.view, topic), partition);
    return abortable(this.openShard(shardId), signal);
  }
}
