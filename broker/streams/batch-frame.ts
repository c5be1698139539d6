/**
 * How a batch lies in a WAL frame. The head is a label and then the bytes that the batch's own CRC leaves out; the body
 * is the rest, under that CRC. So the batch is contiguous in the log, and is not hashed again.
 */
import { CRC_START, crcOf, endOffsetOf } from '#protocol/batch-header';
import { readInt64, writeInt64 } from '#protocol/int64';
import { corrupt } from '#runtime/errors';
import type { Frame, FrameContent } from '#wal/types';
import { FORMATS } from '../formats.ts';

const LABEL_BYTES = 17;

export interface BatchLabel {
  streamId: number;
  epoch: number;
  /** The stream's end before this batch. Recovery goes by it, since base offsets may have gaps. */
  startOffset: number;
}

const head = Buffer.alloc(LABEL_BYTES + CRC_START);

/** The result is valid until the next call. */
export function frameBatch(label: BatchLabel, batch: Buffer): FrameContent {
  head[0] = FORMATS.walFrame;
  head.writeUInt32BE(label.streamId, 1);
  head.writeUInt32BE(label.epoch, 5);
  writeInt64(head, 9, label.startOffset);
  for (let at = 0; at < CRC_START; at++) head[LABEL_BYTES + at] = batch[at]!;
  return { head, body: batch.subarray(CRC_START), bodyCrc: crcOf(batch) };
}

export interface FramedBatch extends BatchLabel {
  endOffset: number;
  batch: Buffer;
}

export function unframeBatch(frame: Frame): FramedBatch {
  if (frame.head[0] !== FORMATS.walFrame) {
    throw corrupt(`the WAL holds a frame of format ${frame.head[0]}, which this release does not read`);
  }
  const batch = Buffer.concat([frame.head.subarray(LABEL_BYTES), frame.body]);
  return {
    streamId: frame.head.readUInt32BE(1),
    epoch: frame.head.readUInt32BE(5),
    startOffset: readInt64(frame.head, 9),
    endOffset: endOffsetOf(batch),
    batch,
  };
}
