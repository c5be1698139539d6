/**
 * The journal section that holds a partition's newest producer checkpoint: its `ProducerState` as of one safe offset.
 *
 * Each entry is a version byte, the offset (int64), the chunk's index (int32) and the chunk's producers. The chunks of
 * one checkpoint are appended together, so all survive or none.
 */
import { Reader } from '#protocol/reader';
import { corrupt } from '#runtime/errors';
import { type Journal, type JournalSection, SECTIONS } from '../streams/types.ts';
import { ProducerState, type TransactionIndex } from './producer-state.ts';

const VERSION = 1;
const PRODUCERS_PER_CHUNK = 2000;

export interface Snapshot {
  /** The state reflects exactly the batches below this. */
  readonly offset: number;
  readonly entries: Buffer[];
}

export function takeSnapshot(state: ProducerState, offset: number): Snapshot {
  const entries = state.save(PRODUCERS_PER_CHUNK, (writer, index) => writer.int8(VERSION).int64(offset).int32(index));
  return { offset, entries };
}

function openEntry(entry: Buffer): { offset: number; index: number; reader: Reader } {
  const reader = Reader.ofStored(entry, 'a producer checkpoint');
  const version = reader.int8();
  if (version !== VERSION)
    throw corrupt(`a producer checkpoint has version ${version}, which this release cannot read`);
  return { offset: reader.int64(), index: reader.int32(), reader };
}

export class ProducerCheckpoint implements JournalSection {
  readonly id = SECTIONS.producers;
  private stored: Snapshot = { offset: 0, entries: [] };

  get offset(): number {
    return this.stored.offset;
  }

  get sizeBytes(): number {
    return this.stored.entries.reduce((sum, entry) => sum + entry.length, 0);
  }

  replay(entry: Buffer): void {
    const { offset, index } = openEntry(entry);
    if (index === 0) this.stored = { offset, entries: [] };
    if (offset !== this.stored.offset || index !== this.stored.entries.length) {
      throw corrupt(`chunk ${index} of the producer checkpoint at offset ${offset} is out of place`);
    }
    // A copy, so that a few bytes do not keep a whole read alive.
    this.stored.entries.push(Buffer.from(entry));
  }

  checkpoint(): Iterable<Buffer> {
    return this.stored.entries;
  }

  restore(transactions?: TransactionIndex): ProducerState {
    const state = new ProducerState(transactions);
    for (const entry of this.stored.entries) state.load(openEntry(entry).reader);
    state.finishLoading();
    return state;
  }

  /** The snapshot's offset is safe, and the WAL has room. */
  store(journal: Journal, snapshot: Snapshot): void {
    this.stored = snapshot;
    journal.append(this, ...snapshot.entries);
  }
}
