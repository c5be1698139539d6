/**
 * The log as the bucket holds it: a lone broker's driver, and a cluster's archive.
 *
 * - An entry is one create-only object. The floor is raised before any is deleted.
 * - A deleted key can be written again by a broker that was paused. So whatever is read or written counts only if the
 *   floor, read afterwards, is below it.
 */
import type { ObjectStore } from '#objectstore/store';
import { WeirError, corrupt, isTransient, messageOf } from '#runtime/errors';
import type { Logger } from '#runtime/log';
import type { LogPosition } from '../types.ts';
import type { Image, LogDriver, Tail } from './driver.ts';
import { type Cursor, type Entry, cursorAfter, decodeEntry, follows, nextPosition, positionKey } from './entry.ts';
import { Floor } from './floor.ts';
import { LogState } from './log-state.ts';
import { Snapshots } from './snapshots.ts';

const PREFIX = 'metadata/log/';
const CONCURRENT_READS = 32;

export class BucketLog implements LogDriver {
  readonly floor: Floor;
  readonly snapshots: Snapshots;
  readonly location: string;

  constructor(
    private readonly store: ObjectStore,
    log: Logger,
  ) {
    this.floor = new Floor(store);
    this.snapshots = new Snapshots(store, log);
    this.location = store.location;
  }

  refusal({ claim }: LogState): string | undefined {
    if (claim === null) return undefined;
    return `the bucket ${this.location} belongs to a cluster, whose metadata has moved to etcd; start with --etcd`;
  }

  async append(entry: Entry, signal: AbortSignal): Promise<Tail | 'unsure'> {
    if ((await this.store.create(keyOf(entry), entry.bytes, { signal })) === 'exists') return 'unsure';
    try {
      return (await this.floor.read(signal)) < entry.index ? { entries: [entry], settledIndex: entry.index } : 'unsure';
    } catch (cause) {
      throw isTransient(cause) ? new WeirError('unknown-outcome', messageOf(cause), { cause }) : cause;
    }
  }

  read(cursor: Cursor, signal: AbortSignal): Promise<Tail | 'rebuild'> {
    return this.readOn(cursor, [], signal);
  }

  async load(_cursor: Cursor, signal: AbortSignal): Promise<Image> {
    for (;;) {
      const floorBefore = this.floor.known.index;
      const [snapshot, listed] = await Promise.all([this.snapshots.readNewest(signal), this.list(signal)]);
      if (snapshot) this.floor.learn(snapshot.header.floor);
      const state = snapshot ? LogState.from(snapshot.header.state) : new LogState();
      const tail = await this.readOn(state.cursor, listed, signal);
      if (tail !== 'rebuild') {
        for (const entry of tail.entries) state.advance(entry);
        return { ...tail, snapshot: snapshot?.effects ?? [], state };
      }
      // Unless the floor has risen meanwhile, no newer snapshot can have been missed.
      if (this.floor.known.index === floorBefore) {
        throw corrupt(`${this.location} has no readable metadata snapshot for the entries up to ${floorBefore}`);
      }
    }
  }

  /**
   * Makes the bucket hold these entries from etcd, which follow a settled one. Those of `writer` are written at once;
   * the others are most likely there. `rebuild`: the bucket holds another history, or can no longer tell.
   */
  async archive(entries: readonly Entry[], writer: string, signal: AbortSignal): Promise<'settled' | 'rebuild'> {
    const matches = await Promise.all(
      entries.map(async (entry) => {
        const key = keyOf(entry);
        let held = entry.writer === writer ? undefined : await this.store.get(key, { signal });
        if (!held && (await this.store.create(key, entry.bytes, { signal })) === 'created') return true;
        held ??= await this.store.get(key, { signal });
        return held !== undefined && decodeEntry(held, this.placeOf(entry)).id === entry.id;
      }),
    );
    const floor = await this.floor.read(signal);
    return matches.every(Boolean) && entries.every(({ index }) => index > floor) ? 'settled' : 'rebuild';
  }

  /** Keeps the two newest snapshots, the entries after the older of them, and the entries that closed a generation. */
  async trim(closings: readonly LogPosition[], current: LogPosition, signal: AbortSignal): Promise<void> {
    const indexes = (await this.snapshots.list(signal)).filter((index) => index <= current.index);
    const floor = indexes.at(-2);
    if (floor === undefined) return;
    await this.floor.raise(floor, signal);
    const kept = new Set(closings.map(keyOf));
    const old = (await this.list(signal)).filter(({ index }) => index <= floor).map(keyOf);
    await this.store.delete(
      old.filter((key) => !kept.has(key)),
      { signal, lane: 'cold' },
    );
    await this.snapshots.delete(indexes.slice(0, -2), signal);
  }

  /** Reads to the first free index. `listed` tells how far to read ahead, and exposes an entry that has gone missing. */
  private async readOn(start: Cursor, listed: readonly LogPosition[], signal: AbortSignal): Promise<Tail | 'rebuild'> {
    const lastListed = new Map(listed.map((position) => [position.generation, position]));
    const entries: Entry[] = [];
    let cursor = start;
    let damage: string | undefined;
    for (let isAtEnd = false; !isAtEnd;) {
      const { generation, index } = cursor;
      const last = lastListed.get(generation);
      const count = Math.min(Math.max(last ? last.index - index : entries.length, 0) + 1, CONCURRENT_READS);
      const batch = await Promise.all(
        Array.from({ length: count }, (_, at) => this.get({ generation, index: index + 1 + at }, signal)),
      );
      for (const entry of batch) {
        if (cursor.generation !== generation) break;
        if (!entry || !follows(entry, cursor)) {
          if (entry) damage = 'does not follow the entry before it';
          isAtEnd = true;
          break;
        }
        entries.push(entry);
        cursor = cursorAfter(entry);
      }
    }
    // Copies from etcd arrive in any order, so a gap is damage only if a later entry says that it was filled.
    const last = lastListed.get(cursor.generation);
    if (last && last.index > cursor.index) {
      const witness = await this.get(last, signal);
      if (witness && witness.settledIndex > cursor.index) damage ??= 'is missing, although later entries are there';
    }
    if ((await this.floor.read(signal)) > start.index) return 'rebuild';
    if (damage) throw corrupt(`${this.placeOf(nextPosition(cursor))} ${damage}`);
    return { entries, settledIndex: cursor.index };
  }

  private async get(position: LogPosition, signal: AbortSignal): Promise<Entry | undefined> {
    const bytes = await this.store.get(keyOf(position), { signal });
    return bytes && decodeEntry(bytes, this.placeOf(position));
  }

  private async list(signal: AbortSignal): Promise<LogPosition[]> {
    const positions: LogPosition[] = [];
    for await (const { key } of this.store.list(PREFIX, { signal })) {
      const [generation = 0, index = 0] = key.slice(PREFIX.length).split('/').map(Number);
      if (key === keyOf({ generation, index })) positions.push({ generation, index });
    }
    return positions;
  }

  private placeOf(position: LogPosition): string {
    return `${keyOf(position)} in ${this.location}`;
  }
}

function keyOf(position: LogPosition): string {
  return PREFIX + positionKey(position);
}
