/**
 * Reading a log back. It ends at the first frame that does not verify. That is a torn tail, which nobody was promised,
 * unless the descriptor or a later frame says that the log was durable beyond it.
 */
import { present } from '#runtime/assert';
import type { Disk, File } from '#runtime/disk';
import { corrupt } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import { checkHeader, durablePositionOf, FRAME_OVERHEAD_BYTES, MAX_HEAD_BYTES, readFrames, TAG_AT } from './frame.ts';
import { decodeDescriptor, type Descriptor, descriptorPath, framesIndexOf, framesPath, spansOf } from './layout.ts';
import type { Frame } from './types.ts';

const RUN_BYTES = 4 * MiB;

export async function* scanLog(disk: Disk, path: string, knownStart: number | undefined): AsyncGenerator<Frame[]> {
  const descriptor = decodeDescriptor(await disk.readFile(descriptorPath(path)), descriptorPath(path));
  const fromPosition = knownStart ?? descriptor.startPosition;
  const log = new StoredLog(descriptor);
  try {
    await log.open(disk, path, fromPosition);
    let position = fromPosition;
    for (let neededBytes: number | undefined = 0; neededBytes !== undefined;) {
      const bytes = await log.read(position, Math.max(neededBytes, log.runBytes));
      const isLast = position + bytes.length >= log.limitPosition;
      const run = readFrames(bytes, position, descriptor.tag);
      if (run.frames.length > 0) yield run.frames;
      position = run.endPosition;
      neededBytes = isLast ? undefined : run.neededBytes;
    }
    if (descriptor.durablePosition > position || (await log.laterFrameVouchesFor(position))) {
      const { fileBytes } = descriptor;
      const place = `${framesPath(path, Math.floor(position / fileBytes))} at byte ${position % fileBytes}`;
      throw corrupt(`the WAL is damaged or missing in ${place}, among writes that were durable`);
    }
  } finally {
    await log.close();
  }
}

/** The files of a log from some position on, as one run of bytes. */
class StoredLog {
  /** Where the last file ends. */
  limitPosition = 0;
  readonly runBytes: number;
  private readonly files = new Map<number, File>();

  constructor(private readonly descriptor: Descriptor) {
    this.runBytes = Math.min(RUN_BYTES, descriptor.fileBytes);
  }

  /** Also makes the files durable: after a crash, the page cache may hold frames that the disk does not. */
  async open(disk: Disk, path: string, fromPosition: number): Promise<void> {
    const { fileBytes } = this.descriptor;
    const indexes = (await disk.list(path)).flatMap((name) => framesIndexOf(name) ?? []);
    if (indexes.length === 0) throw corrupt(`the WAL files in ${path} are missing`);
    const lastIndex = Math.max(...indexes);
    for (let index = Math.floor(fromPosition / fileBytes); index <= lastIndex; index++) {
      if (!indexes.includes(index)) throw corrupt(`the WAL file ${framesPath(path, index)} is missing`);
      const file = await disk.open(framesPath(path, index));
      this.files.set(index, file);
      await file.sync();
      this.limitPosition = index * fileBytes + Math.min(await file.size(), fileBytes);
    }
  }

  /** Fewer bytes only at `limitPosition`. What a short file lacks reads as zeros. */
  async read(position: number, length: number): Promise<Buffer> {
    const buffer = Buffer.allocUnsafe(Math.max(0, Math.min(length, this.limitPosition - position)));
    for (const { index, filePosition, bytes } of spansOf(buffer, position, this.descriptor.fileBytes)) {
      bytes.fill(0, await present(this.files.get(index), 'a WAL file').read(bytes, filePosition));
    }
    return buffer;
  }

  async laterFrameVouchesFor(position: number): Promise<boolean> {
    const { tag } = this.descriptor;
    const tagBytes = Buffer.alloc(4);
    tagBytes.writeUInt32LE(tag);
    for (let start = position; start < this.limitPosition; start += this.runBytes) {
      const bytes = await this.read(start, this.runBytes + FRAME_OVERHEAD_BYTES + MAX_HEAD_BYTES);
      for (let found = bytes.indexOf(tagBytes, TAG_AT); found >= 0; found = bytes.indexOf(tagBytes, found + 1)) {
        const at = found - TAG_AT;
        if (checkHeader(bytes, at, start + at, tag) === 'sound' && durablePositionOf(bytes, at) > position) return true;
      }
    }
    return false;
  }

  async close(): Promise<void> {
    await Promise.all([...this.files.values()].map((file) => file.close()));
  }
}
