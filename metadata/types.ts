import type { Rows } from './rows.ts';

export type TableName = keyof Rows;
export type IdOf<T extends TableName> = Rows[T]['id'];

/** Rows are immutable: a change replaces the object. Lookups are cheap enough for a request path, bar `segments`. */
export interface Table<Row extends { id: string | number }> {
  get(id: Row['id']): Row | undefined;
  /** In an order that depends only on the log. Do not keep the iterator across an `await`. */
  all(): Iterable<Row>;
  readonly size: number;
}

export type Tables = { readonly [T in TableName]: Table<Rows[T]> };

/** The replica, as a decision or a request reads it. */
export interface View extends Tables {
  topicByName(name: string): Rows['topics'] | undefined;
  /** The segments that may hold a stream with an id in the inclusive range. */
  segmentsOfStreams(firstStreamId: number, lastStreamId: number): Iterable<Rows['segments']>;
}

/** Collects the effects of one decision. The view does not show them until they are applied. */
export interface Draft {
  put<T extends TableName>(table: T, row: Rows[T]): void;
  /** Sets the same fields on each of these rows, which exist. */
  patch<T extends TableName>(table: T, ids: readonly IdOf<T>[], fields: Partial<Omit<Rows[T], 'id'>>): void;
  delete<T extends TableName>(table: T, ids: readonly IdOf<T>[]): void;
  /** Takes `count` numbers from a named counter that starts at 1, and returns the first. */
  allocate(counter: string, count: number): number;
}

export type RowChange = {
  [T in TableName]: { table: T; before: Rows[T] | undefined; after: Rows[T] | undefined };
}[TableName];

export interface LogPosition {
  generation: number;
  index: number;
}

export interface ChangeOptions {
  /**
   * Bounds the wait. Aborting rejects as `retriable` if the entry cannot land any more, and otherwise as
   * `unknown-outcome`. Without a signal, a change waits out any outage, until `close`.
   */
  signal?: AbortSignal;
  /** `reserved` is never refused for the number of changes that wait. It is for loops that make one at a time. */
  lane?: 'reserved';
}

/** A replica of the metadata, and the way to change it. */
export interface Metadata {
  readonly clusterId: string;
  readonly view: View;
  /** The last entry applied. */
  readonly position: LogPosition;

  /**
   * From now on, changes are made in this incarnation's name: each is refused as `fenced` unless the view that it is
   * decided against shows that incarnation live.
   */
  actAs(incarnationId: number): void;

  /**
   * Runs `decide` against the replica, and appends its effects only if the log is still there; on a conflict it catches
   * up and decides again. So `decide` is pure and may run many times. If it throws or drafts nothing, that outcome
   * stands only once the replica is known to have been current and settled. Resolves when the entry is applied here and settled.
   * Changes from one process are appended in the order of the calls.
   */
  change<T>(decide: (draft: Draft, view: View) => T, options?: ChangeOptions): Promise<T>;

  /** Resolves once the replica holds every entry that was appended before the call. Tries once. */
  catchUp(signal?: AbortSignal): Promise<void>;
  /** Resolves once the bucket holds every entry that the replica has applied by now. */
  whenSettled(signal?: AbortSignal): Promise<void>;

  /**
   * `listener` runs right after each entry is applied, before anything else sees the view. A rebuild of the replica is
   * reported the same way, as the difference that it made. Returns the way to stop listening.
   */
  onChange(listener: (changes: readonly RowChange[]) => void): () => void;

  close(): Promise<void>;
}
