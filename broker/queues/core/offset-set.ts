/**
 * A set of integers, held as runs: a billion in a row cost what one does.
 *
 * - A block is `[start, end, start, end, …]`, never empty. Ends are exclusive.
 * - Runs and blocks are in order and do not overlap. Runs of different blocks may touch.
 * - In a very large set, blocks are packed until they are next used. So hold one block at a time.
 */
import { type PackedBlock, pack, unpack } from './packed-block.ts';

const MAX_BLOCK_LENGTH = 256;
/** Two numbers, and the slack of a growing array. */
const RUN_BYTES = 24;
const PACKED_RUN_BYTES = 5;
const OPEN_BLOCKS = 2048;

/** The index of the first run that ends above `offset`. */
function runAbove(block: readonly number[], offset: number): number {
  let low = 0;
  for (let high = block.length >> 1; low < high;) {
    const middle = (low + high) >> 1;
    if (block[2 * middle + 1]! > offset) high = middle;
    else low = middle + 1;
  }
  return 2 * low;
}

export class OffsetSet {
  size = 0;
  runCount = 0;
  private readonly blocks: (number[] | PackedBlock)[] = [];
  private packedBlocks = 0;
  private packedRuns = 0;
  private maxOpenBlocks: number;
  /** How many blocks have been unpacked for an `add` since the last packing. */
  private reopened = 0;

  constructor(private readonly leastOpenBlocks = OPEN_BLOCKS) {
    this.maxOpenBlocks = leastOpenBlocks;
  }

  get sizeBytes(): number {
    return (this.runCount - this.packedRuns) * RUN_BYTES + this.packedRuns * PACKED_RUN_BYTES;
  }

  /** Infinity if the set is empty. */
  get first(): number {
    return this.open(0)?.[0] ?? Infinity;
  }

  /** The first member at or above `offset`, or Infinity. */
  next(offset: number): number {
    const block = this.open(this.blockAbove(offset));
    return block ? Math.max(offset, block[runAbove(block, offset)]!) : Infinity;
  }

  has(offset: number): boolean {
    return this.next(offset) === offset;
  }

  hasAll(start: number, end: number): boolean {
    for (let offset = start; offset < end;) {
      const block = this.open(this.blockAbove(offset));
      const at = block ? runAbove(block, offset) : 0;
      if (!block || block[at]! > offset) return false;
      offset = block[at + 1]!;
    }
    return true;
  }

  /** The members from `offset` on, at most `limit` of them. */
  list(offset: number, limit: number): number[] {
    const members: number[] = [];
    for (const [start, end] of this.runs(offset)) {
      for (let member = start; member < end && members.length < limit; member++) members.push(member);
      if (members.length >= limit) break;
    }
    return members;
  }

  /** Do not change the set while iterating. */
  *runs(offset = -Infinity): Iterable<[start: number, end: number]> {
    for (let index = this.blockAbove(offset); index < this.blocks.length; index++) {
      const block = this.open(index)!;
      for (let at = runAbove(block, offset); at < block.length; at += 2) {
        yield [Math.max(offset, block[at]!), block[at + 1]!];
      }
    }
  }

  add(start: number, end = start + 1): void {
    const packedBefore = this.packedBlocks;
    this.remove(start, end);
    if (this.packedBlocks < packedBefore) this.reopened++;
    this.size += end - start;
    if (this.blocks.length === 0) {
      this.blocks.push([start, end]);
      this.runCount++;
      this.maxOpenBlocks = this.leastOpenBlocks;
      return;
    }
    const index = Math.min(this.blockAbove(start - 1), this.blocks.length - 1);
    const block = this.open(index)!;
    const at = runAbove(block, start - 1);
    if (block[at + 1] === start) {
      block[at + 1] = end;
      if (block[at + 2] !== end) return;
      block.splice(at + 1, 2);
      this.runCount--;
    } else if (block[at] === end) {
      block[at] = start;
    } else {
      this.insert(index, at, start, end);
    }
  }

  remove(start: number, end = start + 1): void {
    for (let index = this.blockAbove(start); index < this.blocks.length;) {
      const block = this.open(index)!;
      let at = runAbove(block, start);
      if (block[at]! >= end) return;
      if (block[at]! < start) {
        const runEnd = block[at + 1]!;
        this.size -= Math.min(runEnd, end) - start;
        if (runEnd > end) return this.insert(index, at + 1, start, end);
        block[at + 1] = start;
        at += 2;
      }
      let to = at;
      for (; to < block.length && block[to + 1]! <= end; to += 2) this.size -= block[to + 1]! - block[to]!;
      const endsHere = to < block.length;
      if (endsHere && block[to]! < end) {
        this.size -= end - block[to]!;
        block[to] = end;
      }
      if (to > at) block.splice(at, to - at);
      this.runCount -= (to - at) / 2;
      if (endsHere) return;
      if (block.length === 0) this.blocks.splice(index, 1);
      else index++;
    }
  }

  /** Two more bounds make one more run, whether they add a run or cut a hole in one. */
  private insert(index: number, at: number, low: number, high: number): void {
    const block = this.open(index)!;
    block.splice(at, 0, low, high);
    this.runCount++;
    if (block.length <= MAX_BLOCK_LENGTH) return;
    const half = MAX_BLOCK_LENGTH / 2;
    this.blocks.splice(index, 1, block.slice(0, half), block.slice(half));
    this.packIfCrowded();
  }

  private open(index: number): number[] | undefined {
    const found = this.blocks[index];
    if (!found || Array.isArray(found)) return found;
    this.packIfCrowded();
    const block = unpack(found);
    this.packedBlocks--;
    this.packedRuns -= block.length / 2;
    return (this.blocks[index] = block);
  }

  private packIfCrowded(): void {
    const { blocks } = this;
    if (blocks.length - this.packedBlocks <= this.maxOpenBlocks) return;
    // Members that arrive in no order would each unpack a block, and have it packed again.
    const isThrashing = 2 * this.reopened > this.maxOpenBlocks;
    this.reopened = 0;
    if (isThrashing) return void (this.maxOpenBlocks *= 2);
    for (const [index, block] of blocks.entries()) if (Array.isArray(block)) blocks[index] = pack(block);
    this.packedBlocks = blocks.length;
    this.packedRuns = this.runCount;
  }

  private blockAbove(offset: number): number {
    const { blocks } = this;
    let low = 0;
    for (let high = blocks.length; low < high;) {
      const middle = (low + high) >> 1;
      const block = blocks[middle]!;
      if ((Array.isArray(block) ? block[block.length - 1]! : block.last) > offset) high = middle;
      else low = middle + 1;
    }
    return low;
  }
}
