/** The most keys that S3 lists or deletes in one request. */
export const KEYS_PER_REQUEST = 1000;

export interface ListedObject {
  key: string;
  sizeBytes: number;
}

export interface CallOptions {
  signal?: AbortSignal;
  /** Cold calls (replay, upkeep) use connections of their own, so they never queue before live ones. */
  lane?: 'live' | 'cold';
}

export interface PutOptions extends CallOptions {
  /** The object's CRC32C, if the caller has it without hashing. Only a store that checks uploads asks. */
  checksum?: () => number | undefined;
}

/**
 * A bucket. Keys are `/`-separated and made by Weir.
 *
 * Each call ends by a deadline of its own. It fails as `retriable` when nothing was written, as `unknown-outcome` when
 * a write may still land, and as `corrupt` when the answer is unreadable. Absence is reported only when the store says
 * so. Once a call has settled, the store no longer touches the caller's buffers.
 */
export interface ObjectStore {
  /** Where this is, for messages: a folder or an `s3://` URL. */
  readonly location: string;
  /** Writes or replaces an object, durably and all at once. It is tried once: data objects never reuse a key. */
  put(key: string, parts: readonly Buffer[], options?: PutOptions): Promise<void>;
  /** Writes an object only if the key is free. `exists` may be the caller's own earlier try: read it to tell. */
  create(key: string, body: Buffer, options?: CallOptions): Promise<'created' | 'exists'>;
  get(key: string, options?: CallOptions): Promise<Buffer | undefined>;
  /** Fills `target` from `position`. False if there is no such object; `corrupt` if it is too short. */
  read(key: string, position: number, target: Buffer, options?: CallOptions): Promise<boolean>;
  /** Every object whose key starts with `prefix`, in key order. */
  list(prefix: string, options?: CallOptions): AsyncIterable<ListedObject>;
  /** Deletes any number of objects. A missing one is no error. */
  delete(keys: readonly string[], options?: CallOptions): Promise<void>;
  /** Whether deleted objects may live on as old versions. Absent in a store that has no versions. */
  isVersioned?(options?: CallOptions): Promise<boolean>;
  close(): Promise<void>;
}
