import type { Loss } from '#metadata/rows';
import type { Position } from './types.ts';

/** By topic id, so that a topic that is deleted and made again starts without offsets. */
export interface OffsetKey {
  readonly topicId: string;
  readonly partition: number;
}

export interface GivenOffset extends OffsetKey, Position {
  /** The epoch of the partition's shard at the commit. It tells which losses came later. */
  readonly shardEpoch: number;
}

export interface StoredOffset extends GivenOffset {
  /** The wall time at which it was sent. */
  readonly sentAtMs: number;
  /** Where the slot's journal stood then. Of two commits the one sent later counts, whenever their transactions end. */
  readonly journalOffset: number;
}

export const NO_POSITION: Position = { offset: -1, leaderEpoch: -1, metadata: '' };

const OFFSET_OVERHEAD_BYTES = 80;

/** At least the stored size. */
export function offsetBytes({ metadata }: Position): number {
  return OFFSET_OVERHEAD_BYTES + Buffer.byteLength(metadata);
}

/** Past an accepted loss the offsets hold other records, which a position from before the loss must not skip. */
export function positionAfter(stored: StoredOffset, losses: readonly Loss[]): Position {
  let { offset, leaderEpoch } = stored;
  for (const loss of losses) {
    if (loss.epoch <= stored.shardEpoch || loss.offset >= offset) continue;
    offset = loss.offset;
    leaderEpoch = NO_POSITION.leaderEpoch;
  }
  return { offset, leaderEpoch, metadata: stored.metadata };
}

/** The committed offsets of one group. Pure. */
export class Offsets {
  private readonly byTopic = new Map<string, Map<number, StoredOffset>>();
  private heldBytes = 0;

  get sizeBytes(): number {
    return this.heldBytes;
  }

  get({ topicId, partition }: OffsetKey): StoredOffset | undefined {
    return this.byTopic.get(topicId)?.get(partition);
  }

  all(): StoredOffset[] {
    return [...this.byTopic.values()].flatMap((partitions) => [...partitions.values()]);
  }

  /** How much `sizeBytes` would grow by storing these. */
  growthBytes(offsets: readonly GivenOffset[]): number {
    const latest = new Map<string, Map<number, GivenOffset>>();
    let growthBytes = 0;
    for (const offset of offsets) {
      const partitions = partitionsOf(latest, offset.topicId);
      growthBytes += offsetBytes(offset) - bytesOf(partitions.get(offset.partition) ?? this.get(offset));
      partitions.set(offset.partition, offset);
    }
    return growthBytes;
  }

  put(offset: StoredOffset): void {
    const partitions = partitionsOf(this.byTopic, offset.topicId);
    this.heldBytes += offsetBytes(offset) - bytesOf(partitions.get(offset.partition));
    partitions.set(offset.partition, offset);
  }

  delete({ topicId, partition }: OffsetKey): void {
    const partitions = this.byTopic.get(topicId);
    this.heldBytes -= bytesOf(partitions?.get(partition));
    if (partitions?.delete(partition) && partitions.size === 0) this.byTopic.delete(topicId);
  }
}

function bytesOf(position: Position | undefined): number {
  return position ? offsetBytes(position) : 0;
}

function partitionsOf<T>(byTopic: Map<string, Map<number, T>>, topicId: string): Map<number, T> {
  let partitions = byTopic.get(topicId);
  if (!partitions) byTopic.set(topicId, (partitions = new Map<number, T>()));
  return partitions;
}
