/** Keys from `from` up to, but not including, `to`. */
export interface KeyRange {
  from: string;
  to: string;
}

export interface KeyValue {
  key: string;
  value: Buffer;
}

export interface StoredKey extends KeyValue {
  /** The revision at which the key was made. */
  createRevision: number;
}

export interface Page {
  /** In key order. */
  items: StoredKey[];
  /** etcd's revision at the time of the read. */
  revision: number;
}

export interface WatchEvents {
  /** Changes from now on will be reported. */
  started(): void;
  /** Keys that were written, and those that were deleted. */
  changed(written: KeyValue[], deleted: string[]): void;
  /** Nothing more will be reported. A watch may also fall silent without this. */
  ended(): void;
}

export interface EtcdCall {
  signal?: AbortSignal;
}

/**
 * The part of etcd that Weir uses, below one key prefix. Reads are linearizable.
 *
 * Each call ends by a deadline of its own. It fails as `retriable` when nothing was written, as `unknown-outcome` when a
 * write may still land, and as `invalid` when etcd refuses this client.
 */
export interface Etcd {
  /** Where this is, for messages. */
  readonly location: string;
  range(range: KeyRange & { limit?: number }, call?: EtcdCall): Promise<Page>;
  /** Makes all `writes` if `key` holds `expected`, or is absent for undefined. False may be due to an earlier try. */
  swap(change: { key: string; expected: Buffer | undefined; writes: KeyValue[] }, call?: EtcdCall): Promise<boolean>;
  deleteRange(range: KeyRange, call?: EtcdCall): Promise<void>;
  /** Drops the history before a revision. One that is gone already, or not reached yet, is no error. */
  compact(revision: number, call?: EtcdCall): Promise<void>;
  /** Returns the way to stop watching, after which no event follows. */
  watch(range: KeyRange, events: WatchEvents): () => void;

  /** etcd rounds the time up to whole seconds, and to its own minimum. */
  grantLease(leaseMs: number, call?: EtcdCall): Promise<string>;
  /** Writes a key that is deleted when the lease ends. False if it has ended. */
  putLeased(item: KeyValue, leaseId: string, call?: EtcdCall): Promise<boolean>;
  /** False if the lease has ended. */
  keepAlive(leaseId: string, call?: EtcdCall): Promise<boolean>;
  /** A lease that has ended is no error. */
  revokeLease(leaseId: string, call?: EtcdCall): Promise<void>;

  close(): Promise<void>;
}

/** Who is alive, as etcd's leases tell. It is a hint: no guarantee rests on it. */
export interface Presence {
  /** The incarnations that held a lease at the last contact. */
  alive(): ReadonlySet<number>;
  /** The incarnation with the oldest lease key, as in etcd's election recipe. */
  controller(): number | undefined;
  /** The monotonic time at which the last successful keep-alive was sent. */
  readonly heardAtMs: number;
  /** The monotonic time since which contact has been unbroken and the view current. Undefined while out of contact. */
  readonly steadySinceMs: number | undefined;
  /** `listener` runs when `alive`, `controller` or `steadySinceMs` changes. Returns the way to stop listening. */
  onChange(listener: () => void): () => void;
  /** Stops, and revokes the lease if etcd can be reached. */
  leave(): Promise<void>;
}
