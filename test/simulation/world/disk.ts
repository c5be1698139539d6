import { posix } from 'node:path';
import { BLOCK_BYTES } from '#runtime/aligned';
import { assert } from '#runtime/assert';
import type { Disk, DurableFile, File, Lock } from '#runtime/disk';
import { retriable, WeirError } from '#runtime/errors';
import { FileNode, FolderNode, type Inode } from './inodes.ts';
import type { Life } from './life.ts';
import type { Range, SeededRandom } from './random.ts';

/** A machine's disk and page cache. Set the public fields at any time to inject faults. */
export class SimulatedDisk {
  latencyMs: Range = [0.05, 1];
  /** A write that would grow the files past this writes what fits and fails as a full disk does. */
  capacityBytes = Infinity;
  /** `fails`: syncs and durable writes report an I/O error. `lies`: overwrites of a file succeed but stay unsynced. */
  fsync: 'works' | 'fails' | 'lies' = 'works';
  /** Completed calls, by method. */
  readonly counts = { read: 0, write: 0, sync: 0, rename: 0, remove: 0 };
  private root = new FolderNode();
  private readonly allocations = new WeakSet<ArrayBufferLike>();
  private readonly locks = new Set<string>();

  constructor(private readonly random: SeededRandom) {}

  get usedBytes(): number {
    return this.root.sizeBytes;
  }

  /** The path of every file, sorted. */
  paths(folder = '/'): string[] {
    const node = this.find(folder);
    if (!(node instanceof FolderNode)) return node ? [folder] : [];
    return [...node.entries.keys()].sort().flatMap((name) => this.paths(posix.join(folder, name)));
  }

  /** Durably inverts one byte of a file. */
  damage(path: string, position: number): void {
    const node = this.find(path);
    assert(node instanceof FileNode && position < node.sizeBytes, `${path} has a byte at ${position}`);
    node.write(Buffer.of(~node.bytes[position]), position);
    node.sync();
  }

  /** Use `Machine.powerCut`, which also ends the processes. */
  dropUnsynced(): void {
    this.root.powerCut(this.random, this.random.pick([0, 0.5, 0.9, this.random.fraction()]));
  }

  /** Use `Machine.wipe`, which also ends the processes. */
  erase(): void {
    this.root = new FolderNode();
  }

  /** The disk as one process uses it. */
  attach(life: Life): Disk {
    return {
      open: (path) => this.call(life, () => this.handle(life, this.openNode(path))),
      openDurable: (path) => this.call(life, () => this.durableHandle(life, this.openNode(path))),
      allocate: (sizeBytes) => {
        const memory = Buffer.alloc(sizeBytes);
        this.allocations.add(memory.buffer);
        return memory;
      },
      readFile: (path) =>
        this.call(life, () => {
          const node = this.find(path);
          return node instanceof FileNode ? Buffer.from(node.bytes) : undefined;
        }),
      list: (folder) =>
        this.call(life, () => {
          const node = this.find(folder);
          return node instanceof FolderNode ? [...node.entries.keys()].sort() : [];
        }),
      makeFolder: (folder) => this.call(life, () => this.makeFolder(folder)),
      rename: ({ from, to }) => this.call(life, () => this.rename(from, to)),
      remove: (path) => this.call(life, () => this.remove(path)),
      syncFolder: (folder) => this.call(life, () => this.sync(this.folder(folder))),
      lock: (path) => this.lock(life, posix.resolve('/', path)),
    };
  }

  /** The effect happens after one delay, unless the process has died, and the process learns of it after another. */
  private call<T>(life: Life, effect: () => T): Promise<T> {
    return new Promise((resolve, reject) => {
      const halfMs = this.random.latency(this.latencyMs) / 2;
      life.scheduler.after(halfMs, () => {
        if (life.dead) return;
        try {
          const result = effect();
          life.after(halfMs, () => resolve(result));
        } catch (error) {
          life.after(halfMs, () => reject(error));
        }
      });
    });
  }

  private handle(life: Life, node: FileNode): File {
    let closed = false;
    const call = <T>(effect: () => T): Promise<T> =>
      this.call(life, () => {
        assert(!closed, 'a file is open while it is used');
        return effect();
      });
    return {
      size: () => call(() => node.sizeBytes),
      read: (target, position) =>
        call(() => {
          this.counts.read++;
          return position < node.sizeBytes ? node.bytes.copy(target, 0, position) : 0;
        }),
      write: (parts, position) => call(() => this.write(node, Buffer.concat(parts), position)),
      sync: () => call(() => this.sync(node)),
      close: () => call(() => void (closed = true)),
    };
  }

  /** A write and then a sync, which is the weakest that a real driver may be, under the rules of direct I/O. */
  private durableHandle(life: Life, node: FileNode): DurableFile {
    const { size, read, write, sync, close } = this.handle(life, node);
    const isAligned = (part: Buffer): boolean =>
      this.allocations.has(part.buffer) && part.byteOffset % BLOCK_BYTES === 0 && part.length % BLOCK_BYTES === 0;
    return {
      size,
      read,
      close,
      write: async (parts, position) => {
        assert(position % BLOCK_BYTES === 0 && parts.every(isAligned), 'a direct write is aligned');
        const before = Buffer.concat(parts);
        await write([before], position);
        await sync();
        assert(before.equals(Buffer.concat(parts)), 'memory stays unchanged while it is being written');
      },
    };
  }

  private write(node: FileNode, bytes: Buffer, position: number): void {
    this.counts.write++;
    const freeBytes = this.capacityBytes === Infinity ? Infinity : Math.max(0, this.capacityBytes - this.usedBytes);
    const fitting = Math.max(0, node.sizeBytes + freeBytes - position);
    if (fitting > 0) node.write(bytes.subarray(0, Math.min(fitting, bytes.length)), position);
    if (fitting < bytes.length) throw retriable('KAFKA_STORAGE_ERROR', 'the disk is full');
  }

  private sync(node: Inode): void {
    this.counts.sync++;
    if (this.fsync === 'fails') throw new WeirError('bug', 'the disk failed: EIO: i/o error, fsync');
    // A disk that lost new files too would be refused at the next start, which loses nothing quietly.
    if (this.fsync === 'works' || node instanceof FolderNode || !node.wasEverSynced) node.sync();
  }

  private find(path: string): Inode | undefined {
    let node: Inode | undefined = this.root;
    for (const name of namesIn(path)) node = node instanceof FolderNode ? node.entries.get(name) : undefined;
    return node;
  }

  private folder(path: string): FolderNode {
    const node = this.find(path);
    assert(node instanceof FolderNode, `the folder ${path} exists`);
    return node;
  }

  private openNode(path: string): FileNode {
    if (!this.find(path)) this.folder(posix.dirname(path)).change([posix.basename(path), new FileNode()]);
    const node = this.find(path);
    assert(node instanceof FileNode, `${path} is a file`);
    return node;
  }

  private makeFolder(path: string): void {
    if (this.find(path)) return;
    this.makeFolder(posix.dirname(path));
    this.folder(posix.dirname(path)).change([posix.basename(path), new FolderNode()]);
  }

  private rename(from: string, to: string): void {
    this.counts.rename++;
    const node = this.find(from);
    assert(node && !(this.find(to) instanceof FolderNode), `${from} exists, and ${to} is no folder`);
    const source = this.folder(posix.dirname(from));
    const target = this.folder(posix.dirname(to));
    if (source === target) return source.change([posix.basename(from), undefined], [posix.basename(to), node]);
    source.change([posix.basename(from), undefined]);
    target.change([posix.basename(to), node]);
  }

  private remove(path: string): void {
    this.counts.remove++;
    const node = this.find(path);
    if (node instanceof FolderNode) for (const name of [...node.entries.keys()]) this.remove(posix.join(path, name));
    if (node) this.folder(posix.dirname(path)).change([posix.basename(path), undefined]);
  }

  private lock(life: Life, path: string): Lock | undefined {
    if (life.dead || this.locks.has(path)) return undefined;
    this.openNode(path);
    this.locks.add(path);
    let held = true;
    const release = (): void => {
      if (held) this.locks.delete(path);
      held = false;
    };
    life.atEnd(release);
    return { release };
  }
}

function namesIn(path: string): string[] {
  return path.split('/').filter((name) => name !== '' && name !== '.');
}
