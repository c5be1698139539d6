const BASE_OFFSET = 0;
const END_OFFSET = 1;
const POSITION = 2;
const SIZE = 3;
const MAX_TIMESTAMP = 4;
const BYTES_BEFORE = 5;
const FIELDS = 6;
const NONE = new Float64Array(0);

export interface TailEntry {
  baseOffset: number;
  endOffset: number;
  /** Where the batch starts in the WAL. */
  position: number;
  sizeBytes: number;
  maxTimestamp: number;
}

/**
 * Where a stream's latest batches lie in the WAL. Entries are numbered from 0 and keep their numbers as older ones are
 * dropped. They live in one typed array, so a million small batches cost the garbage collector nothing.
 */
export class TailIndex {
  first = 0;
  end = 0;
  private fields = NONE;
  /** The number of the entry at the start of `fields`. */
  private origin = 0;
  private totalBytes = 0;

  push(entry: TailEntry): void {
    if ((this.end - this.origin) * FIELDS === this.fields.length) this.resize();
    const at = (this.end++ - this.origin) * FIELDS;
    this.fields[at + BASE_OFFSET] = entry.baseOffset;
    this.fields[at + END_OFFSET] = entry.endOffset;
    this.fields[at + POSITION] = entry.position;
    this.fields[at + SIZE] = entry.sizeBytes;
    this.fields[at + MAX_TIMESTAMP] = entry.maxTimestamp;
    this.fields[at + BYTES_BEFORE] = this.totalBytes;
    this.totalBytes += entry.sizeBytes;
  }

  /** Forgets the entries numbered below `entry`. */
  dropBefore(entry: number): void {
    this.first = Math.max(this.first, entry);
    if ((this.end - this.first) * FIELDS * 8 < this.fields.length) this.resize();
  }

  baseOffset(entry: number): number {
    return this.field(entry, BASE_OFFSET);
  }

  endOffset(entry: number): number {
    return this.field(entry, END_OFFSET);
  }

  position(entry: number): number {
    return this.field(entry, POSITION);
  }

  sizeBytes(entry: number): number {
    return this.field(entry, SIZE);
  }

  maxTimestamp(entry: number): number {
    return this.field(entry, MAX_TIMESTAMP);
  }

  /** The size of the entries from `from` up to `to`. */
  bytesBetween(from: number, to: number): number {
    return from >= to ? 0 : this.bytesBefore(to) - this.bytesBefore(from);
  }

  /** The first entry that ends above `offset`, or `end`. */
  firstEndingAbove(offset: number): number {
    return this.firstAbove(END_OFFSET, offset);
  }

  /** The first entry that starts at or above `position` in the WAL, or `end`. */
  firstFromPosition(position: number): number {
    return this.firstAbove(POSITION, position - 1);
  }

  private firstAbove(field: number, value: number): number {
    let low = this.first;
    let high = this.end;
    while (low < high) {
      const middle = low + ((high - low) >>> 1);
      if (this.field(middle, field) > value) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  private bytesBefore(entry: number): number {
    return entry === this.end ? this.totalBytes : this.field(entry, BYTES_BEFORE);
  }

  private field(entry: number, field: number): number {
    return this.fields[(entry - this.origin) * FIELDS + field]!;
  }

  /** Moves the entries to an array with as much room again. */
  private resize(): void {
    const kept = this.fields.subarray((this.first - this.origin) * FIELDS, (this.end - this.origin) * FIELDS);
    this.fields = new Float64Array(Math.max(kept.length * 2, FIELDS));
    this.fields.set(kept);
    this.origin = this.first;
  }
}
