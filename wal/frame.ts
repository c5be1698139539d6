/** The frame format. docs/formats.md has its layout. */
import { crc32c } from '#runtime/crc32c';
import { corrupt } from '#runtime/errors';
import type { Frame, FrameContent } from './types.ts';

const CHECKSUM_AT = 0;
export const TAG_AT = 4;
const POSITION_AT = 8;
const DURABLE_AT = 16;
const BODY_LENGTH_AT = 24;
const BODY_CRC_AT = 28;
const HEAD_LENGTH_AT = 32;

/** A frame takes exactly this, its head and its body. */
export const FRAME_OVERHEAD_BYTES = 33;
export const MAX_HEAD_BYTES = 255;

/** What a log stamps on each of its frames. */
export interface FrameStamp {
  /** Random for each log and never shown to clients, so that no payload can pass for a frame. */
  readonly tag: number;
  /** Where the frame starts, which tells it from an older one left in a reused file. */
  readonly endPosition: number;
  /** A later frame thereby proves that an earlier one was not merely torn. */
  readonly durablePosition: number;
}

export function frameBytes({ head, body }: FrameContent): number {
  return FRAME_OVERHEAD_BYTES + head.length + body.length;
}

/** Writes the frame that comes next in `log`. */
export function encodeFrame(target: Buffer, at: number, content: FrameContent, log: FrameStamp): void {
  const { head, body } = content;
  const bodyAt = at + FRAME_OVERHEAD_BYTES + head.length;
  target.writeUInt32LE(log.tag, at + TAG_AT);
  target.writeDoubleLE(log.endPosition, at + POSITION_AT);
  target.writeDoubleLE(log.durablePosition, at + DURABLE_AT);
  target.writeUInt32LE(body.length, at + BODY_LENGTH_AT);
  target.writeUInt32LE(content.bodyCrc, at + BODY_CRC_AT);
  target.writeUInt8(head.length, at + HEAD_LENGTH_AT);
  target.set(head, at + FRAME_OVERHEAD_BYTES);
  target.set(body, bodyAt);
  target.writeUInt32LE(crc32c(target, at + TAG_AT, bodyAt), at + CHECKSUM_AT);
}

/** Judges the header and head at `at` as those of a frame at `position`. Without a `tag`, any log's frame will do. */
export function checkHeader(bytes: Buffer, at: number, position: number, tag?: number): 'sound' | 'short' | 'bad' {
  if (at + FRAME_OVERHEAD_BYTES > bytes.length) return 'short';
  if (bytes.readDoubleLE(at + POSITION_AT) !== position) return 'bad';
  if (tag !== undefined && bytes.readUInt32LE(at + TAG_AT) !== tag) return 'bad';
  const bodyAt = at + FRAME_OVERHEAD_BYTES + bytes.readUInt8(at + HEAD_LENGTH_AT);
  if (bodyAt > bytes.length) return 'short';
  return crc32c(bytes, at + TAG_AT, bodyAt) === bytes.readUInt32LE(at + CHECKSUM_AT) ? 'sound' : 'bad';
}

/** How far the log was durable when the frame with this sound header was appended. */
export function durablePositionOf(bytes: Buffer, at: number): number {
  return bytes.readDoubleLE(at + DURABLE_AT);
}

export interface FrameRun {
  /** Views of the bytes given. */
  frames: Frame[];
  endPosition: number;
  /** How many bytes from `endPosition` it takes to judge the next frame. Undefined if that frame is bad. */
  neededBytes: number | undefined;
}

/** The whole, verified frames at the start of `bytes`, which lie at `position` in their log. */
export function readFrames(bytes: Buffer, position: number, tag?: number): FrameRun {
  const frames: Frame[] = [];
  const stop = (neededBytes?: number): FrameRun => ({ frames, endPosition: position, neededBytes });
  for (let at = 0; ;) {
    const header = checkHeader(bytes, at, position, tag);
    if (header !== 'sound') return stop(header === 'short' ? FRAME_OVERHEAD_BYTES + MAX_HEAD_BYTES : undefined);
    const bodyAt = at + FRAME_OVERHEAD_BYTES + bytes.readUInt8(at + HEAD_LENGTH_AT);
    const end = bodyAt + bytes.readUInt32LE(at + BODY_LENGTH_AT);
    if (end > bytes.length) return stop(end - at);
    const bodyCrc = bytes.readUInt32LE(at + BODY_CRC_AT);
    if (crc32c(bytes, bodyAt, end) !== bodyCrc) return stop();
    const head = bytes.subarray(at + FRAME_OVERHEAD_BYTES, bodyAt);
    const endPosition = position + end - at;
    frames.push({ head, body: bytes.subarray(bodyAt, end), bodyCrc, position, endPosition });
    position = endPosition;
    at = end;
  }
}

/** Splits raw log bytes from `position` into verified frames, without copying. Anything but whole frames is `corrupt`. */
export function parseFrames(bytes: Buffer, position: number): Frame[] {
  const { frames, endPosition } = readFrames(bytes, position);
  if (endPosition !== position + bytes.length) throw corrupt(`the WAL frame at ${endPosition} is damaged or cut short`);
  return frames;
}
