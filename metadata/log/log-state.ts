import type { LogPosition } from '../types.ts';
import { type Cursor, type Entry, LOG_START, cursorAfter } from './entry.ts';

const MAX_REMEMBERED_WRITERS = 1024;

interface LastEntry {
  id: string;
  index: number;
}

export interface StoredLogState {
  clusterId: string;
  cursor: Cursor;
  claim: string | null;
  closings: LogPosition[];
  writers: [string, LastEntry][];
  forgottenIndex: number;
}

/** What a log's entries say about the log itself. Snapshots carry it, so it outlives them. */
export class LogState {
  /** Empty until the first entry. */
  clusterId = '';
  cursor = LOG_START;
  /** Set once the log has moved to etcd. */
  claim: string | null = null;
  /** The entries that closed a generation. */
  closings: LogPosition[] = [];
  /** Each writer's last entry, oldest first. */
  private writers = new Map<string, LastEntry>();
  /** The last entry of the last writer that was dropped from `writers`. */
  private forgottenIndex = 0;

  static from(stored: StoredLogState): LogState {
    return Object.assign(new LogState(), stored, { writers: new Map(stored.writers) });
  }

  store(): StoredLogState {
    const { clusterId, cursor, claim, closings, forgottenIndex } = this;
    return { clusterId, cursor, claim, closings, writers: [...this.writers], forgottenIndex };
  }

  advance(entry: Entry): void {
    const { purpose, generation, index } = entry;
    if (purpose.kind === 'created') this.clusterId = purpose.clusterId;
    if (purpose.kind === 'moved-to-etcd') this.claim = purpose.claim;
    if (purpose.kind === 'closed') this.closings = [...this.closings, { generation, index }];
    this.cursor = cursorAfter(entry);
    this.writers.delete(entry.writer);
    this.writers.set(entry.writer, { id: entry.id, index });
    for (const [writer, last] of this.writers) {
      if (this.writers.size <= MAX_REMEMBERED_WRITERS) break;
      this.writers.delete(writer);
      this.forgottenIndex = last.index;
    }
  }

  /** What became of a writer's newest entry. `open`: its place is still free. */
  fateOf(entry: Entry): 'landed' | 'refused' | 'open' | 'forgotten' {
    const last = this.writers.get(entry.writer);
    if (last?.id === entry.id) return 'landed';
    if (this.cursor.generation === entry.generation && this.cursor.entryId === entry.previousId) return 'open';
    return !last && this.forgottenIndex >= entry.index ? 'forgotten' : 'refused';
  }

  /** Whether this position lies beyond the end of a closed generation. */
  isCutOff({ generation, index }: LogPosition): boolean {
    return this.closings.some((closing) => closing.generation === generation && closing.index <= index);
  }
}
