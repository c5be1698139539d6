/**
 * The transactional ids of one slot, and how journal entries change them. Pure.
 *
 * Applying `checkpoint()` to an empty table gives what applying every entry so far would give.
 */
import { corrupt } from '#runtime/errors';
import type { Status, TransactionEntry } from './entries.ts';
import { MAX_SLOT_BYTES } from './limits.ts';

const ID_OVERHEAD_BYTES = 128;
export const SHARD_BYTES = 16;

export interface Transaction {
  readonly transactionalId: string;
  status: Status;
  /** Empty unless the transaction is ongoing or prepared. */
  readonly shardIds: Set<number>;
}

export function idBytes(transactionalId: string): number {
  return ID_OVERHEAD_BYTES + Buffer.byteLength(transactionalId);
}

export function isPrepared({ state }: Status): boolean {
  return state === 'PrepareCommit' || state === 'PrepareAbort';
}

export function isIdle(status: Status): boolean {
  return status.state !== 'Ongoing' && !isPrepared(status);
}

export class TransactionTable {
  private readonly rows = new Map<string, Transaction>();
  private sizeBytes = 0;

  get spareBytes(): number {
    return MAX_SLOT_BYTES - this.sizeBytes;
  }

  get(transactionalId: string): Transaction | undefined {
    return this.rows.get(transactionalId);
  }

  all(): Transaction[] {
    return [...this.rows.values()];
  }

  apply(entry: TransactionEntry): void {
    if (entry.kind === 'probe') return;
    const { transactionalId } = entry;
    let row = this.rows.get(transactionalId);
    if (row) this.sizeBytes -= bytesOf(row);
    if (entry.kind === 'status') {
      row ??= { transactionalId, status: entry.status, shardIds: new Set() };
      row.status = entry.status;
      if (isIdle(entry.status)) row.shardIds.clear();
      this.rows.set(transactionalId, row);
    } else if (entry.kind === 'joined') {
      if (!row) throw corrupt('a journal adds partitions to a transaction that it never began');
      for (const shardId of entry.shardIds) row.shardIds.add(shardId);
    } else {
      return void this.rows.delete(transactionalId);
    }
    this.sizeBytes += bytesOf(row);
  }

  *checkpoint(): Iterable<TransactionEntry> {
    for (const { transactionalId, status, shardIds } of this.rows.values()) {
      yield { kind: 'status', transactionalId, status };
      if (shardIds.size > 0) yield { kind: 'joined', transactionalId, shardIds: [...shardIds] };
    }
  }
}

function bytesOf({ transactionalId, shardIds }: Transaction): number {
  return idBytes(transactionalId) + shardIds.size * SHARD_BYTES;
}
