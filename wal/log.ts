/**
 * A log that is open for appending, and its group commit.
 *
 * - `durablePosition <= writtenPosition <= endPosition`. One write is in flight at a time, and takes all that came
 *   during the last one.
 * - Commits are not padded. Each starts by rewriting the last partial block, whose durable bytes are the same in the old
 *   and the new version, so a torn write cannot harm them. That block is written from a copy, as appends go on in it.
 * - After any failure but a full disk, nothing is written or reported durable again.
 */
import { alignDown, alignUp, BLOCK_BYTES } from '#runtime/aligned';
import { assert } from '#runtime/assert';
import { sleep, type Timer } from '#runtime/clock';
import type { DurableFile } from '#runtime/disk';
import { kindOf, messageOf, retriable } from '#runtime/errors';
import { Queue } from '#runtime/queue';
import type { Runtime } from '#runtime/runtime';
import { KiB, MiB } from '#runtime/sizes';
import { Tasks, type TaskRuntime } from '#runtime/tasks';
import { abortable } from '#runtime/waiting';
import { MAX_HEAD_BYTES } from './frame.ts';
import { descriptorPath, encodeDescriptor, framesPath } from './layout.ts';
import { type LogFile, LogFiles } from './log-files.ts';
import { scrubFiles } from './scrub.ts';
import { Tail } from './tail.ts';
import type { FrameContent, FrameLog, LogOptions } from './types.ts';

export type WalRuntime = TaskRuntime & Pick<Runtime, 'disk'>;

/** A backlog is written in steps of this, so that acknowledgements keep coming. */
const MAX_WRITE_BYTES = 8 * MiB;
const STOP_EVERY_BYTES = MiB;
/** A commit below this that grows its file also writes zeros ahead, so that the next ones only overwrite. */
const SMALL_WRITE_BYTES = 128 * KiB;
const LEAST_RUNWAY_BYTES = 64 * KiB;
const MOST_RUNWAY_BYTES = MiB;
/** The next file is made once this share of the present one is written: late enough for a spare to have come free. */
const PREPARE_AT_SHARE = 0.75;
const FULL_DISK_RETRY_MS = 100;
/** How long the descriptor may lag behind `durablePosition`. */
const DESCRIPTOR_LAG_MS = 250;
const KEEP_SPARES_MS = 10_000;

/** A log's descriptor and first file, open, and the memory for its writes. */
export interface LogParts {
  readonly tag: number;
  readonly fileBytes: number;
  readonly descriptor: DurableFile;
  readonly firstFile: DurableFile;
  readonly memory: Readonly<Record<'ring' | 'lastBlock' | 'descriptor' | 'zeros', Buffer>>;
}

/** Durably makes an empty log in the empty folder `path`. */
export async function makeLogParts({ disk, random }: WalRuntime, path: string, options: LogOptions): Promise<LogParts> {
  const tag = random.bytes(4).readUInt32LE();
  const fileBytes = alignUp(Math.max(options.fileBytes, 1));
  const ringBytes = alignUp(Math.max(options.cacheBytes, 2 * BLOCK_BYTES));
  const all = disk.allocate(ringBytes + 2 * BLOCK_BYTES + Math.min(fileBytes, MOST_RUNWAY_BYTES));
  const memory = {
    ring: all.subarray(0, ringBytes),
    lastBlock: all.subarray(ringBytes, ringBytes + BLOCK_BYTES),
    descriptor: all.subarray(ringBytes + BLOCK_BYTES, ringBytes + 2 * BLOCK_BYTES),
    zeros: all.subarray(ringBytes + 2 * BLOCK_BYTES),
  };
  encodeDescriptor(memory.descriptor, { tag, fileBytes, durablePosition: 0, startPosition: 0 });
  const descriptor = await disk.openDurable(descriptorPath(path));
  let firstFile: DurableFile | undefined;
  try {
    firstFile = await disk.openDurable(framesPath(path, 0));
    await descriptor.write([memory.descriptor], 0);
    await disk.syncFolder(path);
    return { tag, fileBytes, descriptor, firstFile, memory };
  } catch (error) {
    await Promise.all([descriptor.close(), firstFile?.close()]);
    throw error;
  }
}

export class OpenLog implements FrameLog {
  readonly tag: number;
  durablePosition = 0;
  releasedPosition = 0;
  onProgress = (): void => {};

  private writtenPosition = 0;
  private describedPosition = 0;
  private scrubbedPosition = 0;
  /** A step of a scrub, which waits for the write in flight. */
  private chore: (() => Promise<void>) | undefined;
  private startPosition = 0;
  /** Ends of frames, in order, to which `durablePosition` will advance. */
  private readonly stops = new Queue<number>();
  private lastStop = 0;
  private disk: 'working' | 'full' | 'failed' = 'working';
  private committing = false;
  private describing = false;
  private idleTimer: Timer | undefined;
  private closing: Promise<void> | undefined;
  private readonly tail: Tail;
  private readonly files: LogFiles;
  private readonly tasks: Tasks;

  constructor(
    private readonly runtime: WalRuntime,
    private readonly path: string,
    private readonly parts: LogParts,
  ) {
    this.tag = parts.tag;
    this.tail = new Tail(parts.memory.ring);
    this.tasks = new Tasks(runtime);
    this.files = new LogFiles(runtime.disk, this.tasks, { path, fileBytes: parts.fileBytes }, parts.firstFile);
  }

  get endPosition(): number {
    return this.tail.endPosition;
  }

  get cachedPosition(): number {
    return Math.max(this.tail.startPosition, this.scrubbedPosition);
  }

  get congested(): boolean {
    return this.disk !== 'working' || this.tail.endPosition - this.writtenPosition > this.tail.capacityBytes / 2;
  }

  get closed(): boolean {
    return this.closing !== undefined;
  }

  append(content: FrameContent): number {
    assert(!this.closed && content.head.length <= MAX_HEAD_BYTES, 'a log is open, and a frame head is short');
    this.tail.append(content, this);
    if (this.endPosition - this.lastStop >= STOP_EVERY_BYTES) this.noteStop();
    this.commitSoon();
    return this.endPosition;
  }

  copyCached(position: number, length: number, target: Buffer, targetStart: number): void {
    this.tail.copy(position, length, target, targetStart);
  }

  async read(position: number, target: Buffer): Promise<void> {
    const diskBytes = Math.min(Math.max(0, this.cachedPosition - position), target.length);
    if (diskBytes < target.length) this.tail.copy(position + diskBytes, target.length - diskBytes, target, diskBytes);
    if (diskBytes === 0) return;
    if (this.closed) throw retriable('NOT_LEADER_OR_FOLLOWER', `the WAL ${this.path} is closed`);
    assert(position >= this.releasedPosition, 'released bytes are not read from the disk');
    await this.files.read(position, target.subarray(0, diskBytes));
  }

  release(position: number): void {
    assert(position <= this.endPosition, 'only what has been appended is released');
    if (position <= this.releasedPosition || this.closed) return;
    this.releasedPosition = position;
    this.retireFiles();
    this.dropSparesWhenIdle();
  }

  trim(position: number): void {
    assert(position <= this.durablePosition, 'only what is durable is trimmed');
    if (position <= this.startPosition) return;
    this.startPosition = position;
    this.describeSoon();
  }

  scrub(): Promise<void> {
    const position = Math.min(this.releasedPosition, this.writtenPosition);
    const { fileBytes, memory } = this.parts;
    const { tail, files, betweenCommits } = this;
    const work = async (): Promise<void> => {
      this.scrubbedPosition = position;
      await files.whenRead();
      await betweenCommits(() => {
        for (const bytes of tail.views(tail.startPosition, position)) bytes.fill(0);
        return Promise.resolve();
      });
      const scratch = { zeros: memory.zeros, block: memory.lastBlock };
      const writtenPosition = (): number => this.writtenPosition;
      await scrubFiles({ files, fileBytes, memory: scratch, writtenPosition, betweenCommits }, position);
    };
    return abortable(work(), this.tasks.signal);
  }

  close(): Promise<void> {
    return (this.closing ??= this.stop());
  }

  private async stop(): Promise<void> {
    this.idleTimer?.cancel();
    await this.tasks.stop();
    if (this.disk !== 'failed' && this.describedPosition < this.durablePosition) await this.describe();
    await Promise.all([this.files.close(), this.parts.descriptor.close()]);
  }

  private commitSoon(): void {
    if (this.committing) return;
    this.committing = true;
    this.runtime.clock.defer(this.startCommitting);
  }

  private readonly betweenCommits = (step: () => Promise<void>): Promise<void> =>
    new Promise((resolve, reject) => {
      this.chore = () =>
        step().then(resolve, (error: unknown) => {
          this.survives(error);
          reject(error);
        });
      this.commitSoon();
    });

  private readonly startCommitting = (): void => this.tasks.spawn('writing the WAL', this.commitAll);

  private readonly commitAll = async (signal: AbortSignal): Promise<void> => {
    for (let isChoresTurn = true; this.disk !== 'failed' && !signal.aborted; isChoresTurn = !isChoresTurn) {
      const { chore } = this;
      const isWritten = this.writtenPosition === this.endPosition;
      if (chore && (isChoresTurn || isWritten)) {
        this.chore = undefined;
        await chore();
        continue;
      }
      if (isWritten) break;
      let written: number;
      try {
        const index = Math.floor(this.writtenPosition / this.parts.fileBytes);
        written = await this.write(this.files.get(index) ?? (await this.files.prepareNext()));
      } catch (error) {
        if (this.survives(error)) await this.waitForSpace(error, signal);
        continue;
      }
      this.advance(written);
    }
    this.committing = false;
  };

  /** Writes as much of the backlog as `file` and one write take. Returns the position reached. */
  private async write(file: LogFile): Promise<number> {
    const { fileBytes, memory } = this.parts;
    const fileStart = file.index * fileBytes;
    const start = alignDown(this.writtenPosition);
    const end = Math.min(this.tail.ringEnd, start + MAX_WRITE_BYTES, fileStart + fileBytes);
    this.noteStop();

    const blocks = this.tail.views(start, alignDown(end));
    const partialBytes = end % BLOCK_BYTES;
    if (partialBytes > 0) {
      this.tail.copy(end - partialBytes, partialBytes, memory.lastBlock, 0);
      blocks.push(memory.lastBlock.fill(0, partialBytes));
    }
    let filledBytes = alignUp(end) - fileStart;
    if (filledBytes > file.filledBytes && end - start < SMALL_WRITE_BYTES && this.disk === 'working') {
      const runway = memory.zeros.subarray(0, Math.min(Math.max(start, LEAST_RUNWAY_BYTES), fileBytes - filledBytes));
      if (runway.length > 0) blocks.push(runway);
      filledBytes += runway.length;
    }
    await file.handle.write(blocks, start - fileStart);
    file.filledBytes = Math.max(file.filledBytes, filledBytes);
    if (end - fileStart >= fileBytes * PREPARE_AT_SHARE) this.files.anticipate(file.index + 1);
    return end;
  }

  private noteStop(): void {
    if (this.endPosition > this.lastStop) this.stops.push((this.lastStop = this.endPosition));
  }

  private advance(written: number): void {
    if (this.disk === 'failed') return;
    const { congested, durablePosition } = this;
    if (this.disk === 'full') this.runtime.log.info({ path: this.path }, 'the WAL is being written again');
    this.disk = 'working';
    this.writtenPosition = written;
    this.tail.keepFrom(alignDown(written));
    while ((this.stops.peek() ?? Infinity) <= written) this.durablePosition = this.stops.shift()!;
    this.retireFiles();
    this.describeSoon();
    if (this.durablePosition > durablePosition || (congested && !this.congested)) this.onProgress();
  }

  /** Whether a write may be tried again after `error`. If not, the process is told to stop. */
  private survives(error: unknown): boolean {
    if (kindOf(error) === 'retriable') return true;
    this.disk = 'failed';
    this.runtime.fatal(error);
    return false;
  }

  private async waitForSpace(error: unknown, signal: AbortSignal): Promise<void> {
    if (this.disk === 'working') {
      this.disk = 'full';
      this.runtime.log.warn({ cause: messageOf(error) }, 'the WAL cannot be written; writers are held back');
    }
    this.files.dropSpares();
    await sleep(this.runtime.clock, FULL_DISK_RETRY_MS, signal);
  }

  /** The file of the last byte written always stays: a log without files has lost some. */
  private retireFiles(): void {
    this.files.retireBelow(Math.min(this.releasedPosition, this.writtenPosition - 1));
  }

  private dropSparesWhenIdle(): void {
    if (this.idleTimer) return;
    const position = this.endPosition;
    this.idleTimer = this.runtime.clock.after(KEEP_SPARES_MS, () => {
      this.idleTimer = undefined;
      const isBusy = this.endPosition - position >= this.parts.fileBytes / 8;
      if (isBusy) this.dropSparesWhenIdle();
      else this.files.dropSpares();
    });
  }

  private describeSoon(): void {
    if (this.describing) return;
    this.describing = true;
    this.tasks.spawn('writing the WAL descriptor', async (signal) => {
      while (
        (this.describedPosition < this.durablePosition || this.releasedPosition < this.startPosition) &&
        this.disk !== 'failed'
      ) {
        await sleep(this.runtime.clock, DESCRIPTOR_LAG_MS, signal);
        await this.describe();
      }
      this.describing = false;
    });
  }

  private async describe(): Promise<void> {
    const { tag, fileBytes, memory, descriptor } = this.parts;
    const { durablePosition, startPosition } = this;
    encodeDescriptor(memory.descriptor, { tag, fileBytes, durablePosition, startPosition });
    try {
      await descriptor.write([memory.descriptor], 0);
      this.describedPosition = durablePosition;
      this.release(startPosition);
    } catch (error) {
      this.survives(error);
    }
  }
}
