/**
 * The segment format: data, index, footer. docs/formats.md has the layout.
 *
 * Every byte is under a checksum, yet sealing hashes no bulk data: a batch's own CRC covers its body, a block's checksum
 * covers what lies before the body in each of its batches, and the footer's covers the index.
 */
import {
  CRC_START,
  baseOffsetOf,
  batchSizeBytes,
  crcOf,
  endOffsetOf,
  hasValidCrc,
  isWholeBatch,
  maxTimestampOf,
} from '#protocol/batch-header';
import { Reader } from '#protocol/reader';
import { Writer } from '#protocol/writer';
import { assert } from '#runtime/assert';
import { crc32c, joinCrc32c } from '#runtime/crc32c';
import { corrupt } from '#runtime/errors';
import { KiB } from '#runtime/sizes';
import { readRanges, writeRanges } from './packed-ranges.ts';
import type { Block, SegmentRange, SegmentRun } from './segment-types.ts';

/** A block ends with the batch that takes it to this size, or with its range. */
export const BLOCK_BYTES = 128 * KiB;
export const FOOTER_BYTES = 16;

const VERSION = 1;
/** "WSEG". */
const MAGIC = 0x57534547;
const LARGEST_INDEX_ENTRY_BYTES = 48;
const LARGEST_INDEX_HEAD_BYTES = 6;
/** Joining the CRC of a batch costs about as much as hashing a quarter of this. */
const JOIN_FROM_BYTES = 16 * KiB;

export interface SealedSegment {
  /** The index and the footer. The object is `data` followed by this. */
  trailer: Buffer;
  /** One for each run. */
  ranges: SegmentRange[];
}

/** Describes `data`, which holds `runs` back to back, sorted by stream id and then by offset. None is empty. */
export function sealSegment(data: Buffer, runs: readonly SegmentRun[]): SealedSegment {
  const blocks: Block[] = [];
  const ranges: SegmentRange[] = [];
  let position = 0;
  for (const { streamId, startOffset, sizeBytes } of runs) {
    const previous = ranges.at(-1);
    assert(sizeBytes > 0, 'a run holds a batch');
    assert(
      !previous ||
        previous.streamId < streamId ||
        (previous.streamId === streamId && previous.endOffset <= startOffset),
      'runs are sorted',
    );
    const range = { streamId, startOffset, endOffset: startOffset, position, sizeBytes, maxTimestamp: -1 };
    while (position < range.position + sizeBytes) {
      const block = cutBlock(data, range, position);
      blocks.push(block);
      position += block.sizeBytes;
      range.endOffset = block.endOffset;
      range.maxTimestamp = Math.max(range.maxTimestamp, block.maxTimestamp);
    }
    ranges.push(range);
  }
  assert(position === data.length, 'runs cover the data');
  return { trailer: writeTrailer(blocks), ranges };
}

/** The block at `position`, which continues what `range` has so far. */
function cutBlock(data: Buffer, range: SegmentRange, position: number): Block {
  const runEnd = range.position + range.sizeBytes;
  const limit = Math.min(runEnd, position + BLOCK_BYTES);
  let { endOffset } = range;
  let maxTimestamp = -1;
  let checksum = 0;
  let at = position;
  for (; at < limit; at += batchSizeBytes(data, at)) {
    assert(isWholeBatch(data, at), 'a run holds whole batches');
    // A run may start inside its first batch, where the stream was trimmed.
    const firstOffset = at === range.position ? endOffsetOf(data, at) - 1 : baseOffsetOf(data, at);
    assert(firstOffset >= endOffset, 'the offsets of a run rise');
    endOffset = endOffsetOf(data, at);
    maxTimestamp = Math.max(maxTimestamp, maxTimestampOf(data, at));
    checksum = crc32c(data, at, at + CRC_START, checksum);
  }
  assert(at <= runEnd, 'a run ends with a batch');
  const { streamId, endOffset: startOffset } = range;
  return { streamId, startOffset, endOffset, position, sizeBytes: at - position, maxTimestamp, checksum };
}

function writeTrailer(blocks: readonly Block[]): Buffer {
  const writer = writeRanges(new Writer(FOOTER_BYTES + (blocks.length + 1) * LARGEST_INDEX_ENTRY_BYTES), blocks);
  for (const block of blocks) writer.int32(block.checksum);
  const indexBytes = writer.sizeBytes;
  const trailer = writer.int32(indexBytes).int32(0).int32(VERSION).int32(MAGIC).toBuffer();
  trailer.writeUInt32BE(crc32c(trailer, 0, indexBytes + 4), indexBytes + 4);
  return trailer;
}

/**
 * The CRC32C of the object, from the CRCs that its batches carry. A store that checks it thereby also refuses a batch that
 * was damaged in memory. Undefined if the batches are so small that hashing them is quicker.
 */
export function segmentChecksum(data: Buffer, trailer: Buffer): number | undefined {
  let checksum = 0;
  for (let at = 0, count = 0; at < data.length; at += batchSizeBytes(data, at)) {
    if (++count * JOIN_FROM_BYTES > data.length) return undefined;
    checksum = crc32c(data, at, at + CRC_START, checksum);
    checksum = joinCrc32c(checksum, crcOf(data, at), batchSizeBytes(data, at) - CRC_START);
  }
  return crc32c(trailer, 0, trailer.length, checksum);
}

/** No trailer of a segment with just these ranges is larger. */
export function largestTrailerBytes(ranges: readonly SegmentRun[]): number {
  let blockCount = 0;
  for (const range of ranges) blockCount += Math.ceil(range.sizeBytes / BLOCK_BYTES);
  return LARGEST_INDEX_HEAD_BYTES + blockCount * LARGEST_INDEX_ENTRY_BYTES + FOOTER_BYTES;
}

/** The size of the trailer, from the footer that ends `tail`. */
export function trailerBytesOf(tail: Buffer, key: string): number {
  if (tail.length < FOOTER_BYTES || tail.readUInt32BE(tail.length - 4) !== MAGIC) {
    throw corrupt(`segment ${key} does not end in a footer`);
  }
  const version = tail.readUInt32BE(tail.length - 8);
  if (version !== VERSION) throw corrupt(`segment ${key} has version ${version}, and this release reads ${VERSION}`);
  return tail.readUInt32BE(tail.length - FOOTER_BYTES) + FOOTER_BYTES;
}

/** The blocks of a segment, in order of position, from the trailer that ends `tail`. */
export function readIndex(tail: Buffer, key: string): Block[] {
  const start = tail.length - trailerBytesOf(tail, key);
  const end = tail.length - FOOTER_BYTES;
  if (start < 0 || crc32c(tail, start, end + 4) !== tail.readUInt32BE(end + 4)) {
    throw corrupt(`the index of segment ${key} is damaged`);
  }
  const reader = Reader.ofStored(tail.subarray(start, end), `the index of segment ${key}`);
  return readRanges(reader).map(({ streamId, startOffset, endOffset, position, sizeBytes, maxTimestamp }) => {
    return { streamId, startOffset, endOffset, position, sizeBytes, maxTimestamp, checksum: reader.uint32() };
  });
}

/** Throws `corrupt` unless `bytes` are just what was sealed as `block`. */
export function verifyBlock(bytes: Buffer, block: Block, key: string): void {
  let checksum = 0;
  let at = 0;
  for (; hasValidCrc(bytes, at); at += batchSizeBytes(bytes, at))
    checksum = crc32c(bytes, at, at + CRC_START, checksum);
  if (at !== block.sizeBytes || checksum !== block.checksum) {
    const offsets = `offsets ${block.startOffset} to ${block.endOffset - 1} of stream ${block.streamId}`;
    throw corrupt(`segment ${key} is damaged in the block at byte ${block.position} (${offsets})`);
  }
}

/** Where in `blocks` the first block of `range` is that ends above `offset`. `offset` is below the range's end. */
export function findBlock(blocks: readonly Block[], range: SegmentRange & { key: string }, offset: number): number {
  const rangeEnd = range.position + range.sizeBytes;
  let low = 0;
  for (let high = blocks.length; low < high;) {
    const middle = (low + high) >>> 1;
    const { position, endOffset } = blocks[middle]!;
    if (position < range.position || (position < rangeEnd && endOffset <= offset)) low = middle + 1;
    else high = middle;
  }
  const block = blocks[low];
  if (block?.streamId !== range.streamId || block.position >= rangeEnd || block.endOffset > range.endOffset) {
    throw corrupt(`segment ${range.key} does not hold offset ${offset} of stream ${range.streamId}, as it should`);
  }
  return low;
}
