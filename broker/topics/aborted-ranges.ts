/**
 * A partition's aborted transactions, and the journal section that keeps them.
 *
 * - Ranges are in the order of their markers. Adding one again changes nothing, so a replay may overlap what is stored.
 * - They are part of the producer checkpoint: those below its offset are stored before it, each only once.
 *
 * An entry is a version byte, the offset below which ranges are forgotten (int64), and ranges.
 */
import { Reader } from '#protocol/reader';
import { Writer } from '#protocol/writer';
import { corrupt } from '#runtime/errors';
import { type Journal, type JournalSection, SECTIONS } from '../streams/types.ts';

const VERSION = 1;
const RANGES_PER_ENTRY = 10_000;

/** The producer's transactional batches from `firstOffset` to the marker are aborted. */
export interface AbortedRange {
  readonly producerId: number;
  readonly firstOffset: number;
  readonly markerOffset: number;
}

/** The index of the first range whose marker is at or above `offset`. */
function firstReaching(ranges: readonly AbortedRange[], offset: number): number {
  let low = 0;
  for (let high = ranges.length; low < high;) {
    const middle = (low + high) >>> 1;
    if (ranges[middle]!.markerOffset < offset) low = middle + 1;
    else high = middle;
  }
  return low;
}

function readRange(reader: Reader): AbortedRange {
  return { producerId: reader.int64(), firstOffset: reader.int64(), markerOffset: reader.int64() };
}

export class AbortedRanges implements JournalSection {
  readonly id = SECTIONS.aborted;
  /** No range whose marker is below this is held. */
  forgottenBelow = 0;
  private readonly ranges: AbortedRange[] = [];
  private readonly byProducer = new Map<number, AbortedRange[]>();
  /** No range is longer, which bounds a search for those that overlap some offsets. */
  private longestSpan = 0;
  /** The journal has the ranges whose markers are below this. */
  private storedBelow = 0;

  get size(): number {
    return this.ranges.length;
  }

  add(range: AbortedRange): void {
    const { producerId, firstOffset, markerOffset } = range;
    if (markerOffset < this.forgottenBelow || markerOffset <= (this.ranges.at(-1)?.markerOffset ?? -1)) return;
    this.ranges.push(range);
    const own = this.byProducer.get(producerId);
    if (own) own.push(range);
    else this.byProducer.set(producerId, [range]);
    this.longestSpan = Math.max(this.longestSpan, markerOffset - firstOffset);
  }

  /** Whether the producer's transactional batch at `offset` is aborted. */
  covers(producerId: number, offset: number): boolean {
    const own = this.byProducer.get(producerId);
    return own !== undefined && (own[firstReaching(own, offset)]?.firstOffset ?? Infinity) <= offset;
  }

  overlapping(startOffset: number, endOffset: number): AbortedRange[] {
    const { ranges } = this;
    const candidates = ranges.slice(
      firstReaching(ranges, startOffset),
      firstReaching(ranges, endOffset + this.longestSpan),
    );
    return candidates.filter(({ firstOffset }) => firstOffset < endOffset);
  }

  /** Drops, from memory, the ranges whose markers are below `offset`. */
  forgetBelow(offset: number): void {
    if (offset <= this.forgottenBelow) return;
    this.forgottenBelow = offset;
    const dropped = this.ranges.splice(0, firstReaching(this.ranges, offset));
    for (const producerId of new Set(dropped.map((range) => range.producerId))) {
      const own = this.byProducer.get(producerId)!;
      own.splice(0, firstReaching(own, offset));
      if (own.length === 0) this.byProducer.delete(producerId);
    }
    if (this.ranges.length === 0) this.longestSpan = 0;
  }

  /** Journals the ranges whose markers are below `offset`, which is safe. The WAL has room. */
  storeBelow(journal: Journal, offset: number): void {
    journal.append(this, ...this.entries(this.storedBelow, offset));
    this.storedBelow = Math.max(this.storedBelow, offset);
  }

  /** Journals what has been forgotten. The WAL has room. */
  storeForgetting(journal: Journal): void {
    journal.append(this, this.entry([]));
  }

  replay(entry: Buffer): void {
    const reader = Reader.ofStored(entry, 'a list of aborted transactions');
    const version = reader.int8();
    if (version !== VERSION) {
      throw corrupt(`a list of aborted transactions has version ${version}, which this release cannot read`);
    }
    this.forgetBelow(reader.int64());
    for (const range of reader.compactArray(readRange)) {
      this.add(range);
      this.storedBelow = Math.max(this.storedBelow, range.markerOffset + 1);
    }
  }

  checkpoint(): Iterable<Buffer> {
    const entries = this.entries(0, this.storedBelow);
    return entries.length === 0 && this.forgottenBelow > 0 ? [this.entry([])] : entries;
  }

  private entries(startOffset: number, endOffset: number): Buffer[] {
    const { ranges } = this;
    const entries: Buffer[] = [];
    const end = firstReaching(ranges, endOffset);
    for (let first = firstReaching(ranges, startOffset); first < end; first += RANGES_PER_ENTRY) {
      entries.push(this.entry(ranges.slice(first, Math.min(end, first + RANGES_PER_ENTRY))));
    }
    return entries;
  }

  private entry(ranges: readonly AbortedRange[]): Buffer {
    const writer = new Writer().int8(VERSION).int64(this.forgottenBelow);
    writer.compactArray(ranges, (_, range) =>
      writer.int64(range.producerId).int64(range.firstOffset).int64(range.markerOffset),
    );
    return writer.toBuffer();
  }
}
