import type { Effect } from '../replica/effects.ts';
import type { Cursor, Entry } from './entry.ts';
import type { LogState } from './log-state.ts';

/** Consecutive entries, and how far the log is known to be settled. */
export interface Tail {
  entries: Entry[];
  settledIndex: number;
}

/** A whole log: a snapshot's rows, the entries after it, and the state at their end. */
export interface Image extends Tail {
  snapshot: Effect[];
  state: LogState;
}

export function historyOf({ snapshot, entries }: Image): Effect[][] {
  return [snapshot, ...entries.map(({ effects }) => effects)];
}

/** Where the order of entries is decided. Each call tries once. */
export interface LogDriver {
  /** Why no entry may be appended through this driver in this state, if so. */
  refusal(state: LogState): string | undefined;
  /**
   * Appends `entry` if the log still ends just before it. After `unsure`, only reading the log tells whether it is
   * there, by this try or an earlier one. Fails as `retriable` only if this try wrote nothing.
   */
  append(entry: Entry, signal: AbortSignal): Promise<Tail | 'unsure'>;
  /** Every entry after `cursor` that was appended before the call, or `rebuild` if the log no longer leads on from it. */
  read(cursor: Cursor, signal: AbortSignal): Promise<Tail | 'rebuild'>;
  /** The whole log, for a replica that is now at `cursor`. */
  load(cursor: Cursor, signal: AbortSignal): Promise<Image>;
}
