/**
 * A journal is a stream of record batches. A record's key is the format version and a section id; its value is an entry.
 *
 * - A checkpoint is a begin mark, every section's entries and an end mark, appended in one turn. One without its end
 *   mark is ignored. It waits for room in the WAL as any write does.
 * - The commit that holds an end mark trims the journal to the begin mark. If that was a recovery's, the next opening does.
 */
import { baseOffsetOf, batchSizeBytes, endOffsetOf } from '#protocol/batch-header';
import { buildBatch, readRecords, type NewRecord } from '#protocol/records';
import { assert } from '#runtime/assert';
import type { Clock } from '#runtime/clock';
import { corrupt } from '#runtime/errors';
import { KiB, MiB } from '#runtime/sizes';
import type { Tasks } from '#runtime/tasks';
import { FORMATS } from '../formats.ts';
import type { Room } from './room.ts';
import type { OwnedStream } from './stream.ts';
import { MAX_JOURNAL_ENTRY_BYTES, type Journal, type JournalSection } from './types.ts';

const READ_BYTES = 4 * MiB;
const CHUNK_BYTES = 256 * KiB;
/** An opening pays a request for each stored range. So deltas in this many ranges are due a checkpoint, however small. */
const RANGES_PER_CHECKPOINT = 16;
/** A checkpoint that finds no room in this time is left to the next delta. */
const ROOM_TIMEOUT_MS = 60_000;

/** What a batch is, in the third byte of its records' keys. */
const DELTA = 0;
const BEGIN = 1;
const CHUNK = 2;
const END = 3;
const NO_SECTION = 0;
const NOTHING = Buffer.alloc(0);

interface Entry {
  sectionId: number;
  bytes: Buffer;
}

export interface JournalServices {
  readonly clock: Clock;
  readonly tasks: Tasks;
  readonly room: Room;
  readonly journalCheckpointBytes: number;
}

export class StreamJournal implements Journal {
  private sections: readonly JournalSection[] | undefined;
  private checkpointBytes = 0;
  private checkpointEndOffset = 0;
  private deltaBytes = 0;
  private checkpointDue = false;

  constructor(
    private readonly stream: OwnedStream,
    private readonly options: JournalServices,
  ) {}

  get nextOffset(): number {
    return this.stream.nextOffset;
  }

  async open(sections: readonly JournalSection[]): Promise<void> {
    await this.whenSafe();
    const { entries, startOffset } = await this.readSinceCheckpoint();
    for (const { sectionId, bytes } of entries) {
      const section = sections.find(({ id }) => id === sectionId);
      if (!section)
        throw corrupt(`journal ${this.stream.id} has a section ${sectionId} that this release does not read`);
      section.replay(bytes);
    }
    this.sections = sections;
    if (startOffset <= this.stream.startOffset) return;
    this.options.tasks.spawn('trimming a journal', async () => {
      await this.whenCommitted();
      await this.stream.trim(startOffset);
    });
  }

  append(section: JournalSection, ...entries: Buffer[]): void {
    assert(this.sections, 'a journal is opened before it is appended to');
    if (entries.length === 0) return;
    const records = entries.map((bytes) => ({ sectionId: section.id, bytes }));
    this.deltaBytes += this.write(DELTA, records);
    if (this.checkpointDue || !this.deltasOutweighCheckpoint()) return;
    // The caller may be between two deltas of one change, so the checkpoint waits for the next turn.
    this.checkpointDue = true;
    this.options.clock.defer(this.checkpointWithRoom);
  }

  whenSafe(): Promise<void> {
    return this.stream.whenSafe(this.stream.nextOffset);
  }

  whenCommitted(): Promise<void> {
    return this.stream.whenCommitted(this.stream.nextOffset);
  }

  async renew(): Promise<void> {
    await this.options.room.ask('reserved', ROOM_TIMEOUT_MS);
    if (this.stream.owner.refusal) throw this.stream.owner.refusal;
    this.checkpoint();
    await this.whenCommitted();
  }

  private deltasOutweighCheckpoint(): boolean {
    const { stored } = this.stream;
    const leastBytes = this.options.journalCheckpointBytes;
    const ranges = stored.ranges.length - stored.firstEndingAbove(this.checkpointEndOffset);
    const weight = Math.max(this.deltaBytes, (ranges * leastBytes) / RANGES_PER_CHECKPOINT);
    return weight >= Math.max(this.checkpointBytes, leastBytes);
  }

  private readonly checkpointWithRoom = (): void => {
    const waiting = this.options.room.ask('reserved', ROOM_TIMEOUT_MS);
    if (!waiting) return this.checkpoint();
    this.options.tasks.spawn('writing a checkpoint', () =>
      waiting.then(
        () => this.checkpoint(),
        () => (this.checkpointDue = false),
      ),
    );
  };

  private checkpoint(): void {
    const { stream } = this;
    this.checkpointDue = false;
    if (stream.owner.refusal) return;
    const startOffset = stream.nextOffset;
    const mark = [{ sectionId: NO_SECTION, bytes: NOTHING }];
    let sizeBytes = this.write(BEGIN, mark);
    let chunk: Entry[] = [];
    let chunkBytes = 0;
    for (const section of this.sections ?? []) {
      for (const bytes of section.checkpoint()) {
        chunk.push({ sectionId: section.id, bytes });
        chunkBytes += bytes.length;
        if (chunkBytes < CHUNK_BYTES) continue;
        sizeBytes += this.write(CHUNK, chunk);
        chunk = [];
        chunkBytes = 0;
      }
    }
    if (chunk.length > 0) sizeBytes += this.write(CHUNK, chunk);
    this.checkpointBytes = sizeBytes + this.write(END, mark);
    this.checkpointEndOffset = stream.nextOffset;
    this.deltaBytes = 0;
    (stream.trimsOnCommit ??= []).push({ startOffset, whenEndOffset: stream.nextOffset });
  }

  private write(kind: number, entries: readonly Entry[]): number {
    const timestamp = this.options.clock.nowMs();
    const records = entries.map(({ sectionId, bytes }): NewRecord => {
      assert(bytes.length <= MAX_JOURNAL_ENTRY_BYTES, 'a journal entry is within its bound');
      return { timestamp, key: Buffer.from([FORMATS.journal, sectionId, kind]), value: bytes };
    });
    const batch = buildBatch({ baseOffset: this.stream.nextOffset, records });
    this.stream.append(batch);
    return batch.length;
  }

  /** The entries of the last whole checkpoint, and the deltas after it, with the offset at which they start. */
  private async readSinceCheckpoint(): Promise<{ entries: Entry[]; startOffset: number }> {
    const { stream } = this;
    let entries: Entry[] = [];
    let checkpoint: Entry[] = [];
    let checkpointBytes = 0;
    let { startOffset } = stream;
    let beginOffset = startOffset;
    this.deltaBytes = this.checkpointBytes = 0;
    for (let offset = stream.startOffset; offset < stream.safeOffset;) {
      const bytes = await stream.read(offset, { maxBytes: READ_BYTES, oversized: 'whole' });
      if (bytes.length === 0) throw corrupt(`journal ${stream.id} has no entry at offset ${offset}`);
      for (let at = 0; at < bytes.length; at += batchSizeBytes(bytes, at)) {
        const batch = bytes.subarray(at, at + batchSizeBytes(bytes, at));
        const { kind, found } = this.decode(batch);
        offset = endOffsetOf(batch);
        if (kind === DELTA) {
          for (const entry of found) entries.push(entry);
          this.deltaBytes += batch.length;
        } else if (kind === BEGIN) {
          beginOffset = baseOffsetOf(batch);
          checkpoint = [];
          checkpointBytes = 0;
        } else if (kind === CHUNK) {
          for (const entry of found) checkpoint.push(entry);
          checkpointBytes += batch.length;
        } else {
          entries = checkpoint;
          startOffset = beginOffset;
          this.checkpointBytes = checkpointBytes;
          this.checkpointEndOffset = offset;
          this.deltaBytes = 0;
        }
      }
    }
    return { entries, startOffset };
  }

  private decode(batch: Buffer): { kind: number; found: Entry[] } {
    let kind = DELTA;
    const found = readRecords(batch).map(({ key, value }) => {
      if (key?.[0] !== FORMATS.journal || key.length !== 3 || key[2]! > END || !value) {
        throw corrupt(`journal ${this.stream.id} has an entry of format ${key?.[0]}, which this release does not read`);
      }
      kind = key[2]!;
      // A copy, so that a section which keeps part of an entry does not keep the whole read alive.
      return { sectionId: key[1]!, bytes: Buffer.from(value) };
    });
    return { kind, found };
  }
}
