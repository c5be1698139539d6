/**
 * What a frame carries. The body's checksum comes from the caller, who has already computed or verified it, so bulk
 * bytes are hashed once on their way in.
 */
export interface FrameContent {
  /** At most 255 bytes. */
  head: Buffer;
  body: Buffer;
  bodyCrc: number;
}

export interface Frame extends FrameContent {
  /** Where the frame starts and ends in its log. The head and then the body are its last bytes. */
  position: number;
  endPosition: number;
}

/**
 * An append-only run of frames on disk, addressed by byte position. Positions start at 0, and each frame starts where
 * the last one ended. The log does not bound its own size: its owner watches `endPosition - releasedPosition`.
 */
export interface FrameLog {
  readonly endPosition: number;
  /** Every frame that ends at or below this survives a power cut. Always the end of a frame. */
  readonly durablePosition: number;
  readonly releasedPosition: number;
  /** Bytes from here to the end are in memory, released or not. This memory is the tail cache. */
  readonly cachedPosition: number;
  /** True while the disk is behind or full. Appends are still taken, but the owner must hold its writers back. */
  readonly congested: boolean;
  /** Called whenever `durablePosition` has advanced or `congested` has cleared. */
  onProgress: () => void;

  /** Copies a frame in and schedules a group commit. Returns the frame's end position. */
  append(content: FrameContent): number;
  /** Copies `length` bytes from `position`, which is at or above `cachedPosition`. */
  copyCached(position: number, length: number, target: Buffer, targetStart: number): void;
  /**
   * Fills `target` from `position`, which is at or above `releasedPosition` or `cachedPosition` when the call is made.
   * A later release does not disturb it. The bytes are not verified.
   */
  read(position: number, target: Buffer): Promise<void>;
  /** Lets the files wholly below `position` be reused or removed. */
  release(position: number): void;
  /**
   * Soon records in the log itself that it starts at `position`, the end of a durable frame, and then releases what is
   * below. It is for a log whose reader will have no other way to know the start.
   */
  trim(position: number): void;
  /** Resolves once neither the files nor the memory hold a byte of what has been released by now. One call at a time. */
  scrub(): Promise<void>;
  /** Waits for writes in flight, and stops writing. The files stay. */
  close(): Promise<void>;
}

export interface LogOptions {
  /** The size of the in-memory tail. A frame may be larger than this. */
  cacheBytes: number;
  fileBytes: number;
}

/** A broker's WAL folder, locked. It holds named logs: the broker's own, and its copies of its peers'. */
export interface WalFolder {
  /** Random, made with the folder. An emptied disk is another WAL. */
  readonly id: string;
  /** The cluster that this folder belongs to, once bound. */
  readonly clusterId: string | undefined;
  bind(clusterId: string): Promise<void>;

  /** The logs on disk. A name is made of letters, digits and dashes. */
  names(): string[];
  /** Durably makes a new, empty log. Refuses a name that exists or is sealed. */
  create(name: string, options: LogOptions): Promise<FrameLog>;
  /**
   * Reads a log that is not open, in runs of verified frames, from `fromPosition`: the start of a frame at or above all
   * that was released, by default the last `trim`. A torn tail ends it. Damage before or among frames that were durable is a `corrupt` error, and
   * so are missing files. What it yields has been made durable first.
   */
  scan(name: string, fromPosition?: number): AsyncIterable<Frame[]>;
  /** Removes a log that is not open. Its seal stays. */
  remove(name: string): Promise<void>;

  /** Durably records that the log `name`, which need not exist, takes no more frames. Close the log first. */
  seal(name: string): Promise<void>;
  sealedNames(): string[];
  forgetSeal(name: string): Promise<void>;

  /** Resolves once the creations, removals and seals that have been asked for have ended. */
  whenQuiet(): Promise<void>;
  /** Releases the lock. */
  close(): Promise<void>;
}
