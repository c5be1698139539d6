import { constants, writev } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { alignDown, alignedBuffer, alignUp } from '../aligned.ts';
import type { DurableFile, File } from '../disk.ts';
import { MiB } from '../sizes.ts';
import { codeOf, diskError, diskFailure } from './disk-errors.ts';

const READ_WRITE = constants.O_RDWR | constants.O_CREAT;
const BOUNCE_BYTES = 2 * MiB;

class NodeFile implements File {
  constructor(
    protected readonly handle: FileHandle,
    private readonly path: string,
  ) {}

  protected readonly fail = (error: unknown): never => {
    throw diskError(this.path, error);
  };

  async size(): Promise<number> {
    return (await this.handle.stat().catch(this.fail)).size;
  }

  async read(target: Buffer, position: number): Promise<number> {
    let count = 0;
    while (count < target.length) {
      const read = this.handle.read(target, count, target.length - count, position + count);
      const { bytesRead } = await read.catch(this.fail);
      if (bytesRead === 0) break;
      count += bytesRead;
    }
    return count;
  }

  /** By callback, which costs a commit fewer promises than the handle's own method does. */
  write(parts: readonly Buffer[], position: number): Promise<void> {
    return new Promise((resolve, reject) => {
      const writeFrom = (rest: readonly Buffer[], at: number): void => {
        if (rest.length === 0) return resolve();
        writev(this.handle.fd, rest, at, (error, count) => {
          if (error) reject(diskError(this.path, error));
          else writeFrom(skipBytes(rest, count), at + count);
        });
      };
      writeFrom(parts, position);
    });
  }

  /** On macOS, Node turns this into F_FULLFSYNC, which also empties the drive's own cache. */
  async sync(): Promise<void> {
    await this.handle.datasync().catch((error: unknown) => Promise.reject(diskFailure(this.path, error)));
  }

  close(): Promise<void> {
    return this.handle.close().catch(this.fail);
  }
}

/** For systems without direct I/O. O_DSYNC would not do: on macOS it leaves the bytes in the drive's cache. */
class SyncedFile extends NodeFile {
  override async write(parts: readonly Buffer[], position: number): Promise<void> {
    await super.write(parts, position);
    await this.sync();
  }
}

/** Opened with O_DIRECT and O_DSYNC. Reads are direct too, as the page cache is not kept coherent with such writes. */
class DirectFile extends NodeFile {
  /** Aligned memory that all direct reads take turns with. */
  private static bounce: Buffer | undefined;
  private static lastRead: Promise<unknown> = Promise.resolve();

  override async read(target: Buffer, position: number): Promise<number> {
    let count = 0;
    while (count < target.length) {
      const read = DirectFile.lastRead.then(() => this.readOnce(target.subarray(count), position + count));
      DirectFile.lastRead = read.catch(() => {});
      const copied = await read;
      if (copied === 0) break;
      count += copied;
    }
    return count;
  }

  private async readOnce(target: Buffer, position: number): Promise<number> {
    const bounce = (DirectFile.bounce ??= alignedBuffer(BOUNCE_BYTES));
    const start = alignDown(position);
    const length = Math.min(alignUp(position + target.length) - start, BOUNCE_BYTES);
    const { bytesRead } = await this.handle.read(bounce, 0, length, start).catch(this.fail);
    return bounce.subarray(position - start, bytesRead).copy(target);
  }
}

function skipBytes(parts: readonly Buffer[], count: number): Buffer[] {
  const rest: Buffer[] = [];
  for (const part of parts) {
    if (count < part.length) rest.push(part.subarray(count));
    count = Math.max(0, count - part.length);
  }
  return rest;
}

export async function openFile(path: string): Promise<File> {
  return new NodeFile(await open(path, READ_WRITE), path);
}

export async function openSyncedFile(path: string): Promise<DurableFile> {
  return new SyncedFile(await open(path, READ_WRITE), path);
}

/** Direct where the system and the file system allow it. */
export async function openDurableFile(path: string): Promise<DurableFile> {
  if (process.platform !== 'linux') return openSyncedFile(path);
  try {
    return new DirectFile(await open(path, READ_WRITE | constants.O_DIRECT | constants.O_DSYNC), path);
  } catch (error) {
    if (codeOf(error) === 'EINVAL') return openSyncedFile(path);
    throw error;
  }
}
