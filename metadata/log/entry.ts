import { corrupt, invalid } from '#runtime/errors';
import { KiB, MiB } from '#runtime/sizes';
import { type Random, randomId } from '#runtime/random';
import type { Effect } from '../replica/effects.ts';
import type { LogPosition } from '../types.ts';
import { decodeEnvelope, encodeEnvelope } from './envelope.ts';

/** etcd takes requests of up to 1.5 MiB; the rest is room for the keys and the head. */
export const MAX_ENTRY_BYTES = 1.5 * MiB - 16 * KiB;

/** What an entry means to the log itself. */
export type Purpose =
  | { kind: 'change' }
  | { kind: 'created'; clusterId: string }
  /** `claim` names the etcd that was prepared to take over. */
  | { kind: 'moved-to-etcd'; claim: string }
  /** The last entry of its generation. The next index belongs to the next one. */
  | { kind: 'closed' };

const KINDS: readonly string[] = ['change', 'created', 'moved-to-etcd', 'closed'] satisfies Purpose['kind'][];

/** The end of a log: where its next entry goes, and what that entry follows. */
export interface Cursor extends LogPosition {
  entryId: string;
}

export const LOG_START: Cursor = { generation: 1, index: 0, entryId: '' };

interface EntryHeader extends LogPosition {
  id: string;
  previousId: string;
  writer: string;
  /** The writer knew the log to be settled up to here. */
  settledIndex: number;
  purpose: Purpose;
}

export interface Entry extends EntryHeader {
  effects: Effect[];
  bytes: Buffer;
}

export interface Proposal {
  after: Cursor;
  /** By default, everything before the entry is settled. */
  settledIndex?: number;
  purpose: Purpose;
  effects?: readonly Effect[];
}

/** Makes entries with ids that no other process uses. */
export class EntryWriter {
  readonly id: string;
  private sequence = 0;

  constructor(random: Random) {
    this.id = randomId(random);
  }

  write({ after, settledIndex = after.index, purpose, effects }: Proposal): Entry {
    const header: EntryHeader = {
      ...nextPosition(after),
      id: `${this.id}.${++this.sequence}`,
      previousId: after.entryId,
      writer: this.id,
      settledIndex,
      purpose,
    };
    const bytes = encodeEnvelope('entry', header, effects);
    if (bytes.length > MAX_ENTRY_BYTES) {
      const sizes = `${bytes.length} bytes, over the limit of ${MAX_ENTRY_BYTES}`;
      throw invalid('INVALID_REQUEST', `this metadata change takes ${sizes}; split it into smaller ones`);
    }
    // The writer applies what the bytes say, as every other replica does.
    return decodeEntry(bytes, 'a new metadata entry');
  }
}

export function decodeEntry(bytes: Buffer, place: string): Entry {
  const { header, effects } = decodeEnvelope<EntryHeader>('entry', bytes, place);
  if (!KINDS.includes(header.purpose.kind))
    throw corrupt(`${place} is of a kind that this release does not know; upgrade Weir`);
  return { ...header, effects, bytes };
}

export function nextPosition({ generation, index }: LogPosition): LogPosition {
  return { generation, index: index + 1 };
}

export function follows(entry: Entry, cursor: Cursor): boolean {
  return (
    entry.generation === cursor.generation && entry.index === cursor.index + 1 && entry.previousId === cursor.entryId
  );
}

export function cursorAfter({ generation, index, id, purpose }: Entry): Cursor {
  return { generation: purpose.kind === 'closed' ? generation + 1 : generation, index, entryId: id };
}

/** The end of a log that was at `start` before `entries`. */
export function endOf(start: Cursor, entries: readonly Entry[]): Cursor {
  const last = entries.at(-1);
  return last ? cursorAfter(last) : start;
}

/** Sorts as the log does. The bucket and etcd both name an entry this way. */
export function positionKey({ generation, index }: LogPosition): string {
  return `${String(generation).padStart(6, '0')}/${numberKey(index)}`;
}

export function numberKey(value: number): string {
  return String(value).padStart(16, '0');
}
