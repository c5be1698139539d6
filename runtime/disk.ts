/** An open file. A full disk rejects with a `retriable` error; any other I/O failure means that the process must stop. */
export interface File {
  size(): Promise<number>;
  /** Fills `target` from `position`, and returns the count read, which is less only at the end of the file. */
  read(target: Buffer, position: number): Promise<number>;
  /** Writes every byte of `parts`. They may be lost or torn until `sync`. */
  write(parts: readonly Buffer[], position: number): Promise<void>;
  sync(): Promise<void>;
  close(): Promise<void>;
}

/** A file whose writes are durable when they resolve. Where the system allows, it bypasses the page cache. */
export interface DurableFile extends Omit<File, 'write' | 'sync'> {
  /**
   * `position` is a multiple of `BLOCK_BYTES`, and each part is whole blocks of memory from `Disk.allocate`, which must
   * not change until the call settles. A power cut meanwhile leaves each 512-byte sector either old or new.
   */
  write(parts: readonly Buffer[], position: number): Promise<void>;
}

export interface Lock {
  release(): void;
}

export interface Disk {
  /** Opens a file for reading and writing, and creates it if it is missing. */
  open(path: string): Promise<File>;
  /** As `open`. */
  openDurable(path: string): Promise<DurableFile>;
  /** Zeroed memory for the writes of a `DurableFile`. Make a few and keep them. */
  allocate(sizeBytes: number): Buffer;
  /** The whole file, or undefined if there is none. */
  readFile(path: string): Promise<Buffer | undefined>;
  /** Names in a folder, sorted. A missing folder has none. */
  list(folder: string): Promise<string[]>;
  /** Makes the missing parents too. */
  makeFolder(folder: string): Promise<void>;
  /** Moves a file over any other, or a folder to a free name. */
  rename(paths: { from: string; to: string }): Promise<void>;
  /** Removes a file, or a folder with its contents. A missing one is no error. */
  remove(path: string): Promise<void>;
  /** Makes the creations, renames and removals in a folder durable. */
  syncFolder(folder: string): Promise<void>;
  /** An exclusive lock that the operating system holds until release or exit. Undefined if another has it. */
  lock(path: string): Lock | undefined;
}
