import { crc32c } from '@node-rs/crc32';
import type { Frame, FrameContent, FrameLog, WalFolder } from '#wal/types';

export function content(body: Buffer, head: Buffer = Buffer.from('head')): FrameContent {
  return { head, body, bodyCrc: crc32c(body) };
}

/** Appends, and returns the frame that a scan should give back. */
export function append(log: FrameLog, frame: FrameContent): Frame {
  return { ...frame, position: log.endPosition, endPosition: log.append(frame) };
}

export function whenDurable(log: FrameLog): Promise<void> {
  return new Promise((resolve) => {
    log.onProgress = () => log.durablePosition === log.endPosition && resolve();
    log.onProgress();
  });
}

export async function scanAll(folder: WalFolder, name: string, fromPosition?: number): Promise<Frame[]> {
  const frames: Frame[] = [];
  for await (const run of folder.scan(name, fromPosition)) frames.push(...run);
  return frames;
}

/** One line for each frame, which compares much faster than buffers do. */
export function summary(frames: readonly Frame[]): string[] {
  return frames.map((frame) => [frame.position, frame.endPosition, crc32c(frame.head), crc32c(frame.body)].join());
}
