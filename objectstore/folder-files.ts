/** Durable file writes for the folder store. */
import { constants } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { alignDown } from '#runtime/aligned';
import { KiB, MiB } from '#runtime/sizes';

/** Below this, a second open costs more than the copy into the page cache. */
const DIRECT_FROM_BYTES = 256 * KiB;
/** The WAL is usually on the same disk, and its writes queue behind whatever has been handed to the disk. */
const STEP_BYTES = MiB;
/** macOS has no such flag. */
const O_DIRECT = (constants as Partial<typeof constants>).O_DIRECT;

export function errnoOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}

export async function syncFolder(folder: string): Promise<void> {
  const handle = await open(folder, 'r');
  try {
    await handle.sync();
  } finally {
    await handle.close();
  }
}

/** Creates a file that holds `parts`, and syncs it. */
export async function writeNewFile(path: string, parts: readonly Buffer[]): Promise<void> {
  const file = await open(path, 'wx');
  try {
    let position = 0;
    for (const part of parts) {
      const directBytes = position === 0 ? await writeDirect(path, part) : 0;
      await writeAll(file, part.subarray(directBytes), position + directBytes);
      position += part.length;
    }
    await file.datasync();
  } finally {
    await file.close();
  }
}

async function writeAll(file: FileHandle, bytes: Buffer, position: number): Promise<void> {
  for (let written = 0; written < bytes.length;) {
    const stepBytes = Math.min(bytes.length - written, STEP_BYTES);
    written += (await file.write(bytes, written, stepBytes, position + written)).bytesWritten;
  }
}

/**
 * Writes the whole pages of `bytes` to the start of the file without the page cache, and returns how much that was. Only
 * the kernel knows whether the memory is aligned and the file system willing: EINVAL says no.
 */
async function writeDirect(path: string, bytes: Buffer): Promise<number> {
  if (O_DIRECT === undefined || bytes.length < DIRECT_FROM_BYTES || alignDown(bytes.byteOffset) !== bytes.byteOffset)
    return 0;
  const pages = bytes.subarray(0, alignDown(bytes.length));
  let file: FileHandle | undefined;
  try {
    file = await open(path, constants.O_WRONLY | O_DIRECT);
    await writeAll(file, pages, 0);
    return pages.length;
  } catch (error) {
    if (errnoOf(error) === 'EINVAL' || errnoOf(error) === 'ENOTSUP') return 0;
    throw error;
  } finally {
    await file?.close();
  }
}
