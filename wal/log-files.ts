/**
 * The files of an open log. Overwriting a file is much cheaper than growing one, so released files are kept as spares
 * and renamed to come next.
 *
 * - A file's name is durable before anything is written under it, and files are made in order.
 * - A file is neither reused nor removed while it is being read.
 */
import { present } from '#runtime/assert';
import type { Disk, DurableFile } from '#runtime/disk';
import { corrupt } from '#runtime/errors';
import type { Tasks } from '#runtime/tasks';
import { framesPath, spansOf } from './layout.ts';

const MAX_SPARES = 2;

export interface LogFile {
  index: number;
  readonly handle: DurableFile;
  /** How much of it has ever been written. */
  filledBytes: number;
  readers: number;
}

function emptyFile(index: number, handle: DurableFile): LogFile {
  return { index, handle, filledBytes: 0, readers: 0 };
}

export class LogFiles {
  /** In order of index. */
  private readonly live = new Map<number, LogFile>();
  private readonly spares: LogFile[] = [];
  private nextIndex = 1;
  /** The file that is becoming `nextIndex`. It outlives a failed attempt. */
  private upcoming: LogFile | undefined;
  private preparing: Promise<LogFile> | undefined;
  private unneededBelow = 0;
  private readonly removals = new Set<Promise<void>>();
  private readonly reads = new Set<Promise<void>>();

  constructor(
    private readonly disk: Disk,
    private readonly tasks: Tasks,
    private readonly place: { path: string; fileBytes: number },
    first: DurableFile,
  ) {
    this.live.set(0, emptyFile(0, first));
  }

  get(index: number): LogFile | undefined {
    return this.live.get(index);
  }

  /** Makes the file after the last, or joins the attempt under way. */
  prepareNext(): Promise<LogFile> {
    this.preparing ??= this.makeNext().finally(() => (this.preparing = undefined));
    return this.preparing;
  }

  /** Starts on the file `index` in the background, so that no commit has to wait for it. */
  anticipate(index: number): void {
    if (index === this.nextIndex && !this.preparing) this.tasks.spawn('making a WAL file', () => this.prepareNext());
  }

  /** Gives up the files that lie wholly below `position`. */
  retireBelow(position: number): void {
    this.unneededBelow = Math.floor(position / this.place.fileBytes);
    this.retire();
  }

  dropSpares(keeping = 0): void {
    if (this.tasks.signal.aborted) return;
    for (const { handle, index } of this.spares.splice(keeping)) {
      const removal = handle
        .close()
        .then(() => this.disk.remove(framesPath(this.place.path, index)))
        .finally(() => this.removals.delete(removal));
      this.removals.add(removal);
      this.tasks.spawn('removing a WAL file', () => removal);
    }
  }

  /** Resolves once every file that has been given up by now is durably gone, or live again. */
  async removeSpares(): Promise<void> {
    this.dropSpares();
    await Promise.all([...this.removals, this.upcoming && this.prepareNext()]);
    await this.disk.syncFolder(this.place.path);
  }

  /** Works on the files that are live now, in turn. None of them is given up meanwhile. */
  async withEachLive(work: (file: LogFile) => Promise<void>): Promise<void> {
    const files = [...this.live.values()];
    for (const file of files) file.readers++;
    try {
      for (const file of files) await work(file);
    } finally {
      for (const file of files) file.readers--;
      this.retire();
    }
  }

  /** Resolves once the reads that are under way have ended. */
  async whenRead(): Promise<void> {
    await Promise.allSettled(this.reads);
  }

  /** Fills `target` with bytes that have been written and not given up. */
  read(position: number, target: Buffer): Promise<void> {
    const read = this.readPinned(position, target).finally(() => this.reads.delete(read));
    this.reads.add(read);
    return read;
  }

  /** Call it once the tasks have stopped. */
  async close(): Promise<void> {
    await this.whenRead();
    for (const file of [...this.live.values(), ...this.spares, this.upcoming]) await file?.handle.close();
  }

  private async readPinned(position: number, target: Buffer): Promise<void> {
    const spans = spansOf(target, position, this.place.fileBytes);
    const files = spans.map(({ index }) => present(this.live.get(index), 'the WAL file to read'));
    for (const file of files) file.readers++;
    try {
      for (const [at, { index, filePosition, bytes }] of spans.entries()) {
        if ((await files[at]!.handle.read(bytes, filePosition)) < bytes.length) {
          throw corrupt(`the WAL file ${framesPath(this.place.path, index)} has been cut short`);
        }
      }
    } finally {
      for (const file of files) file.readers--;
      this.retire();
    }
  }

  private retire(): void {
    for (const file of this.live.values()) {
      if (file.index >= this.unneededBelow || file.readers > 0) break;
      this.live.delete(file.index);
      this.spares.push(file);
    }
    if (this.spares.length > MAX_SPARES) this.dropSpares(MAX_SPARES);
  }

  private async makeNext(): Promise<LogFile> {
    const index = this.nextIndex;
    const path = framesPath(this.place.path, index);
    const file = (this.upcoming ??= this.spares.pop() ?? emptyFile(index, await this.disk.openDurable(path)));
    if (file.index !== index) await this.disk.rename({ from: framesPath(this.place.path, file.index), to: path });
    file.index = index;
    await this.disk.syncFolder(this.place.path);
    this.upcoming = undefined;
    this.nextIndex++;
    this.live.set(index, file);
    return file;
  }
}
