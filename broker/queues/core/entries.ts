/**
 * Deltas as journal entries. An entry is a version, a byte that says whether more of it follows, and MessagePack of
 * `[subscription id, deltas]`. Null for the deltas drops the subscription.
 */
import { MAX_JOURNAL_ENTRY_BYTES } from '#broker/streams/types';
import { corrupt } from '#runtime/errors';
import { Packr } from 'msgpackr';
import { type Delta, Op } from './deltas.ts';

const PLAIN_VERSION = 1;
/** Of the entries that speak of parked records. */
export const PARKING_VERSION = 2;
const LAST_PART = 0;
const MORE_PARTS = 1;
const PART_BYTES = MAX_JOURNAL_ENTRY_BYTES / 2;
const DELTAS_PER_ENTRY = 4096;

const packr = new Packr({ useRecords: false, int64AsType: 'number' });

export type Entry = [subscriptionId: number, deltas: Delta[] | null];

function* parts(entry: Entry): Iterable<Buffer> {
  const bytes = packr.pack(entry);
  const version = entry[1]?.some(([op]) => op >= Op.park) ? PARKING_VERSION : PLAIN_VERSION;
  for (let at = 0; at < bytes.length; at += PART_BYTES) {
    const head = Buffer.from([version, at + PART_BYTES < bytes.length ? MORE_PARTS : LAST_PART]);
    yield Buffer.concat([head, bytes.subarray(at, at + PART_BYTES)]);
  }
}

export function encodeDrop(subscriptionId: number): Iterable<Buffer> {
  return parts([subscriptionId, null]);
}

export function* encodeDeltas(subscriptionId: number, deltas: Iterable<Delta>): Iterable<Buffer> {
  let group: Delta[] = [];
  let payloadBytes = 0;
  for (const delta of deltas) {
    group.push(delta);
    if (delta[0] === Op.carry) payloadBytes += delta[2].length;
    else if (delta[0] === Op.page) payloadBytes += delta[3].length;
    if (group.length < DELTAS_PER_ENTRY && payloadBytes < PART_BYTES / 8) continue;
    yield* parts([subscriptionId, group]);
    group = [];
    payloadBytes = 0;
  }
  if (group.length > 0) yield* parts([subscriptionId, group]);
}

export class EntryDecoder {
  private parts: Buffer[] = [];

  /** Undefined until the last part of an entry. */
  decode(part: Buffer): Entry | undefined {
    if (part[0] !== PLAIN_VERSION && part[0] !== PARKING_VERSION) {
      throw corrupt(`a subscription's journal has an entry of version ${part[0]}, which this release does not read`);
    }
    this.parts.push(part.subarray(2));
    if (part[1] === MORE_PARTS) return undefined;
    const bytes = Buffer.concat(this.parts);
    this.parts = [];
    try {
      return packr.unpack(bytes) as Entry;
    } catch (error) {
      throw corrupt(`a subscription's journal has an unreadable entry`, error);
    }
  }
}
