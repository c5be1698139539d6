/**
 * Overwrites with zeros what a log's files still hold of released frames: the part below a position, and the part past
 * the end, which a reused file has from its earlier life.
 *
 * It writes in small steps between commits, so no write of its own is in flight with one of theirs. The block that holds
 * the position keeps its later bytes, so tearing it harms nothing.
 */
import { BLOCK_BYTES, alignDown, alignUp } from '#runtime/aligned';
import type { LogFile, LogFiles } from './log-files.ts';

export interface ScrubbedLog {
  readonly files: LogFiles;
  readonly fileBytes: number;
  /** Both are for durable writes. `block` is the scrub's during a step. */
  readonly memory: { zeros: Buffer; block: Buffer };
  writtenPosition(): number;
  betweenCommits(step: () => Promise<void>): Promise<void>;
}

export async function scrubFiles(log: ScrubbedLog, position: number): Promise<void> {
  const { files, fileBytes } = log;
  await files.withEachLive(async (file) => {
    const end = Math.min(position - file.index * fileBytes, fileBytes);
    await zero(log, file, () => 0, alignDown(Math.max(0, end)));
    if (end > 0 && end % BLOCK_BYTES > 0) await log.betweenCommits(() => zeroStartOfBlock(log, file, end));
  });
  await files.removeSpares();
  await files.withEachLive((file) => {
    const start = (): number => alignUp(log.writtenPosition()) - file.index * fileBytes;
    return zero(log, file, start, file.filledBytes);
  });
}

/** `start` may rise between the steps. */
async function zero(log: ScrubbedLog, file: LogFile, start: () => number, end: number): Promise<void> {
  for (let at = 0; at < end;) {
    await log.betweenCommits(async () => {
      at = Math.max(at, start());
      const zeros = log.memory.zeros.subarray(0, Math.max(0, end - at));
      if (zeros.length > 0) await file.handle.write([zeros], at);
      at += zeros.length;
    });
  }
}

async function zeroStartOfBlock({ memory: { block } }: ScrubbedLog, { handle }: LogFile, end: number): Promise<void> {
  await handle.read(block, alignDown(end));
  await handle.write([block.fill(0, 0, end % BLOCK_BYTES)], alignDown(end));
}
