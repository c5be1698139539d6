/**
 * The log as etcd orders it.
 *
 * - One transaction compares the head and writes the entry, so entries form one chain.
 * - Only settled entries are dropped from etcd, so whatever is missing here is in the bucket.
 */
import { WeirError, corrupt } from '#runtime/errors';
import type { BucketLog } from '../log/bucket-log.ts';
import type { Image, LogDriver, Tail } from '../log/driver.ts';
import {
  type Cursor,
  type Entry,
  cursorAfter,
  decodeEntry,
  endOf,
  follows,
  nextPosition,
  positionKey,
} from '../log/entry.ts';
import type { LogPosition } from '../types.ts';
import { AFTER_HEAD_KEY, HEAD_KEY, type Head, decodeHead, encodeHead } from './head.ts';
import type { Etcd, KeyRange, KeyValue } from './types.ts';

export const ENTRY_KEYS: KeyRange = { from: 'log/entries/', to: 'log/entries0' };
const PAGE_ENTRIES = 32;

/** etcd does not continue the log that the bucket holds. A running broker waits for the operator. */
export class RestoreNeeded extends WeirError {
  constructor(etcd: Etcd, problem: string) {
    super(
      'retriable',
      `etcd at ${etcd.location} ${problem}; if this cluster's etcd was lost, run "weir metadata restore"`,
    );
  }
}

export class EtcdLog implements LogDriver {
  /** As of the last read. */
  revision = 0;

  constructor(
    readonly etcd: Etcd,
    private readonly bucket: BucketLog,
    private readonly clusterId: string,
  ) {}

  refusal(): undefined {
    return undefined;
  }

  async append(entry: Entry, signal: AbortSignal): Promise<Tail | 'unsure'> {
    const { clusterId } = this;
    const before = { generation: entry.generation, index: entry.index - 1, entryId: entry.previousId };
    const writes = [
      { key: keyOf(entry), value: entry.bytes },
      { key: HEAD_KEY, value: encodeHead({ clusterId, cursor: cursorAfter(entry) }) },
    ];
    const expected = encodeHead({ clusterId, cursor: before });
    const isAppended = await this.etcd.swap({ key: HEAD_KEY, expected, writes }, { signal });
    return isAppended ? { entries: [entry], settledIndex: 0 } : 'unsure';
  }

  async read(cursor: Cursor, signal: AbortSignal): Promise<Tail | 'rebuild'> {
    const { head, held } = await this.readKeys(cursor, signal);
    if (!head?.cursor) throw new RestoreNeeded(this.etcd, 'holds no metadata log');
    if (head.clusterId !== this.clusterId)
      throw new RestoreNeeded(this.etcd, `holds another cluster, ${head.clusterId}`);
    const end = head.cursor;
    if (end.generation > cursor.generation) return 'rebuild';
    if (end.generation < cursor.generation || end.index < cursor.index) throw this.outdated();
    let archived: Tail = { entries: [], settledIndex: 0 };
    if (held.length < end.index - cursor.index) {
      const tail = await this.bucket.read(cursor, signal);
      if (tail === 'rebuild' || endOf(cursor, tail.entries).generation !== cursor.generation) return 'rebuild';
      archived = tail;
    }
    const entries = [...archived.entries];
    for (const entry of held) {
      const last = endOf(cursor, entries);
      if (entry.index <= last.index) continue;
      if (entry.index > last.index + 1) break;
      if (!follows(entry, last)) throw this.outdated();
      entries.push(entry);
    }
    const last = endOf(cursor, entries);
    if (last.index < end.index)
      throw corrupt(`metadata entry ${last.index + 1} is neither in etcd nor in ${this.bucket.location}`);
    if (last.index === end.index && last.entryId !== end.entryId) throw this.outdated();
    return { entries, settledIndex: archived.settledIndex };
  }

  async load(cursor: Cursor, signal: AbortSignal): Promise<Image> {
    const image = await this.bucket.load(cursor, signal);
    try {
      await this.extend(image, signal);
    } catch (error) {
      // A restore has fenced this broker, whatever became of the etcd that it talks to.
      if (!(error instanceof RestoreNeeded && image.state.cursor.generation > cursor.generation)) throw error;
    }
    return image;
  }

  /** Adds to an image of the bucket what etcd holds beyond it. */
  async extend(image: Image, signal: AbortSignal): Promise<void> {
    const tail = await this.read(image.state.cursor, signal);
    if (tail === 'rebuild')
      throw new WeirError('retriable', `the metadata in ${this.bucket.location} is behind etcd's`);
    for (const entry of tail.entries) {
      image.entries.push(entry);
      image.state.advance(entry);
      image.settledIndex = Math.max(image.settledIndex, tail.settledIndex, entry.settledIndex);
    }
  }

  decode({ key, value }: KeyValue): Entry {
    return decodeEntry(value, `${key} in etcd at ${this.etcd.location}`);
  }

  /** Drops the entries up to a settled one, and those of earlier generations. */
  drop(settled: LogPosition, signal: AbortSignal): Promise<void> {
    return this.etcd.deleteRange({ from: ENTRY_KEYS.from, to: keyOf(nextPosition(settled)) }, { signal });
  }

  private async readKeys(cursor: Cursor, signal: AbortSignal): Promise<{ head: Head | undefined; held: Entry[] }> {
    const held: Entry[] = [];
    for (let from = keyOf(nextPosition(cursor)); ;) {
      const { items, revision } = await this.etcd.range({ from, to: AFTER_HEAD_KEY, limit: PAGE_ENTRIES }, { signal });
      this.revision = revision;
      for (const item of items) {
        if (item.key === HEAD_KEY) return { head: decodeHead(item.value, this.etcd), held };
        held.push(this.decode(item));
        from = `${item.key}\0`;
      }
      if (items.length < PAGE_ENTRIES) return { head: undefined, held };
    }
  }

  private outdated(): RestoreNeeded {
    return new RestoreNeeded(this.etcd, 'holds an outdated copy of the metadata log');
  }
}

function keyOf(position: LogPosition): string {
  return ENTRY_KEYS.from + positionKey(position);
}
