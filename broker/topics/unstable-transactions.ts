import { Queue } from '#runtime/queue';

/** A producer's transaction in one partition, from its first batch on. */
export interface OpenTransaction {
  readonly firstOffset: number;
  /** Its number, if this owner admitted it. Otherwise 0. */
  number: number;
}

/** The transactions that hold back a partition's last stable offset: the open ones, and those whose marker is not safe. */
export class UnstableTransactions {
  /** In the order of their first offsets. */
  private readonly all = new Set<OpenTransaction>();
  private readonly ending = new Queue<{ transaction: OpenTransaction; markerOffset: number }>();

  open(transaction: OpenTransaction): void {
    this.all.add(transaction);
  }

  end(transaction: OpenTransaction, markerOffset: number): void {
    this.ending.push({ transaction, markerOffset });
  }

  /** Lets go of the transactions whose markers are safe. */
  release(safeOffset: number): void {
    const { ending } = this;
    while ((ending.peek()?.markerOffset ?? Infinity) < safeOffset) this.all.delete(ending.shift()!.transaction);
  }

  /** Every transaction with a batch below the result has a safe marker. */
  stableOffset(safeOffset: number): number {
    if (this.all.size === 0) return safeOffset;
    this.release(safeOffset);
    return Math.min(safeOffset, this.all.values().next().value?.firstOffset ?? Infinity);
  }
}
