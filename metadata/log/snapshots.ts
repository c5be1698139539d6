import type { ObjectStore } from '#objectstore/store';
import { kindOf } from '#runtime/errors';
import type { Logger } from '#runtime/log';
import type { Effect } from '../replica/effects.ts';
import { numberKey } from './entry.ts';
import { type Contents, decodeEnvelope, EnvelopeBuilder } from './envelope.ts';
import type { FloorStep } from './floor.ts';
import type { StoredLogState } from './log-state.ts';

const PREFIX = 'metadata/snapshots/';

export interface SnapshotHeader {
  state: StoredLogState;
  /** Where a reader starts on the floor's chain. */
  floor: FloorStep;
}

/** The snapshots in a bucket, each named by the index of its last entry. Only settled entries go into one. */
export class Snapshots {
  /** The newest intact one that this process knows of. */
  newest = { index: 0, sizeBytes: 0 };
  private readonly damaged = new Set<number>();

  constructor(
    private readonly store: ObjectStore,
    private readonly log: Logger,
  ) {}

  /** Their indexes, oldest first, leaving out those found damaged. */
  async list(signal: AbortSignal): Promise<number[]> {
    const indexes: number[] = [];
    for await (const { key, sizeBytes } of this.store.list(PREFIX, { signal })) {
      const index = Number(key.slice(PREFIX.length));
      if (key !== keyOf(index) || this.damaged.has(index)) continue;
      indexes.push(index);
      if (index > this.newest.index) this.newest = { index, sizeBytes };
    }
    return indexes;
  }

  /** The newest that can be read. Damage is reported; the floor tells whether the log makes up for it. */
  async readNewest(signal: AbortSignal): Promise<Contents<SnapshotHeader> | undefined> {
    this.damaged.clear();
    for (const index of (await this.list(signal)).reverse()) {
      try {
        const bytes = await this.store.get(keyOf(index), { signal });
        if (!bytes) continue;
        const snapshot = decodeEnvelope<SnapshotHeader>('snapshot', bytes, `${keyOf(index)} in ${this.store.location}`);
        this.newest = { index, sizeBytes: bytes.length };
        return snapshot;
      } catch (error) {
        if (kindOf(error) !== 'corrupt') throw error;
        this.log.error({ err: error }, 'a metadata snapshot is unreadable; trying an older one');
        this.damaged.add(index);
      }
    }
    this.newest = { index: 0, sizeBytes: 0 };
    return undefined;
  }

  async write(header: SnapshotHeader, effects: AsyncIterable<Effect>, signal: AbortSignal): Promise<void> {
    const { index } = header.state.cursor;
    const builder = new EnvelopeBuilder('snapshot', header);
    for await (const effect of effects) builder.add(effect);
    const bytes = builder.finish();
    await this.store.create(keyOf(index), bytes, { signal, lane: 'cold' });
    if (index > this.newest.index) this.newest = { index, sizeBytes: bytes.length };
  }

  async delete(indexes: readonly number[], signal: AbortSignal): Promise<void> {
    if (indexes.length > 0) await this.store.delete(indexes.map(keyOf), { signal, lane: 'cold' });
  }
}

function keyOf(index: number): string {
  return PREFIX + numberKey(index);
}
