/** Ranges as differences from their predecessor, in varints: about 12 bytes each. */
import { Reader } from '#protocol/reader';
import { Writer } from '#protocol/writer';
import type { SegmentRange } from './segment-types.ts';

const VERSION = 1;
const USUAL_RANGE_BYTES = 20;

/** Times come from clients. Beyond this, the difference of two of them may not be exact. */
const LARGEST_TIME_BASE = 2 ** 51;
const TIME_AS_DIFFERENCE = 0;
const TIME_IN_FULL = 1;

export function writeRanges(writer: Writer, ranges: readonly SegmentRange[]): Writer {
  let streamId = 0;
  let position = 0;
  let time = 0;
  writer.int8(VERSION).uvarint(ranges.length);
  for (const range of ranges) {
    writer.varlong(range.streamId - streamId).varlong(range.position - position);
    writer.varlong(range.sizeBytes).varlong(range.startOffset);
    writer.varlong(range.endOffset - range.startOffset);
    if (Math.abs(range.maxTimestamp) <= LARGEST_TIME_BASE) {
      writer.int8(TIME_AS_DIFFERENCE).varlong(range.maxTimestamp - time);
      time = range.maxTimestamp;
    } else {
      writer.int8(TIME_IN_FULL).int64(range.maxTimestamp);
    }
    streamId = range.streamId;
    position = range.position + range.sizeBytes;
  }
  return writer;
}

export function readRanges(reader: Reader): SegmentRange[] {
  const version = reader.uint8();
  if (version !== VERSION) throw reader.malformed(`it has version ${version}, and this release reads ${VERSION}`);
  let streamId = 0;
  let end = 0;
  let time = 0;
  return reader.elements(reader.uvarint(), () => {
    streamId += reader.varlong();
    const position = end + reader.varlong();
    const sizeBytes = reader.varlong();
    const startOffset = reader.varlong();
    const endOffset = startOffset + reader.varlong();
    const maxTimestamp = reader.uint8() === TIME_IN_FULL ? reader.int64() : (time += reader.varlong());
    end = position + sizeBytes;
    return { streamId, startOffset, endOffset, position, sizeBytes, maxTimestamp };
  });
}

export function packRanges(ranges: readonly SegmentRange[]): Buffer {
  return writeRanges(new Writer((ranges.length + 1) * USUAL_RANGE_BYTES), ranges).toBuffer();
}

/** Throws `corrupt` for bytes that `packRanges` of this release did not write. */
export function unpackRanges(packed: Buffer): SegmentRange[] {
  const reader = Reader.ofStored(packed, "a segment's list of ranges");
  const ranges = readRanges(reader);
  if (reader.remaining > 0) throw reader.malformed(`${reader.remaining} bytes follow its end`);
  return ranges;
}
