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
  private readonly byKey = new Map<string, StoredOffset>();
  private heldBytes = 0;

  get sizeBytes(): number {
    return this.heldBytes;
  }

  get(key: OffsetKey): StoredOffset | undefined {
    return this.byKey.get(nameOf(key));
  }

  all(): StoredOffset[] {
    return [...this.byKey.values()];
  }

  /** How much `sizeBytes` would grow by storing these. */
  growthBytes(offsets: readonly GivenOffset[]): number {
    let growthBytes = 0;
    for (const [name, next] of new Map(offsets.map((offset) => [nameOf(offset), offset]))) {
      growthBytes += offsetBytes(next) - this.bytesOf(name);
    }
    return growthBytes;
  }

  put(offset: StoredOffset): void {
    const name = nameOf(offset);
    this.heldBytes += offsetBytes(offset) - this.bytesOf(name);
    this.byKey.set(name, offset);
  }

  delete(key: OffsetKey): void {
    const name = nameOf(key);
    this.heldBytes -= this.bytesOf(name);
    this.byKey.delete(name);
  }

  private bytesOf(name: string): number {
    const stored = this.byKey.get(name);
    return stored ? offsetBytes(stored) : 0;
  }
}

function nameOf({ topicId, partition }: OffsetKey): string {
  return `${topicId}/${partition}`;
}
