/** Files and folders that know what of them is durable. Each keeps what a process sees, and the changes not yet synced. */
import type { SeededRandom } from './random.ts';

const SECTOR_BYTES = 512;

/** Bytes that grow on demand; a hole reads as zeros. */
class Image {
  private memory = Buffer.alloc(0);
  size = 0;

  get bytes(): Buffer {
    return this.memory.subarray(0, this.size);
  }

  write(bytes: Buffer, position: number): void {
    this.size = Math.max(this.size, position + bytes.length);
    if (this.size > this.memory.length) {
      const larger = Buffer.alloc(Math.max(this.size, 2 * this.memory.length));
      larger.set(this.memory);
      this.memory = larger;
    }
    this.memory.set(bytes, position);
  }
}

export class FileNode {
  private visible = new Image();
  private readonly durable = new Image();
  private unsynced: { bytes: Buffer; position: number }[] = [];

  /** What a process reads. */
  get bytes(): Buffer {
    return this.visible.bytes;
  }

  get sizeBytes(): number {
    return this.visible.size;
  }

  get wasEverSynced(): boolean {
    return this.durable.size > 0;
  }

  /** Keeps `bytes`. */
  write(bytes: Buffer, position: number): void {
    this.visible.write(bytes, position);
    this.unsynced.push({ bytes, position });
  }

  sync(): void {
    for (const { bytes, position } of this.unsynced) this.durable.write(bytes, position);
    this.unsynced = [];
  }

  /** Each sector of each unsynced write survives with the probability `survival`. */
  powerCut(random: SeededRandom, survival: number): void {
    if (this.unsynced.length === 0) return;
    for (const { bytes, position } of this.unsynced) {
      for (let at = 0; at < bytes.length;) {
        const end = at + SECTOR_BYTES - ((position + at) % SECTOR_BYTES);
        if (random.chance(survival)) this.durable.write(bytes.subarray(at, end), position + at);
        at = end;
      }
    }
    this.unsynced = [];
    this.visible = new Image();
    this.visible.write(this.durable.bytes, 0);
  }
}

export type Inode = FileNode | FolderNode;

/** Names that are set or removed together, as both halves of a rename are. */
type FolderChange = readonly (readonly [name: string, node: Inode | undefined])[];

export class FolderNode {
  entries = new Map<string, Inode>();
  private readonly durable = new Map<string, Inode>();
  private unsynced: FolderChange[] = [];

  get sizeBytes(): number {
    let total = 0;
    for (const node of this.entries.values()) total += node.sizeBytes;
    return total;
  }

  change(...change: FolderChange): void {
    apply(this.entries, change);
    this.unsynced.push(change);
  }

  sync(): void {
    for (const change of this.unsynced) apply(this.durable, change);
    this.unsynced = [];
  }

  /** Each unsynced change survives with the probability `survival`, whatever became of those before it. */
  powerCut(random: SeededRandom, survival: number): void {
    this.unsynced = this.unsynced.filter(() => random.chance(survival));
    this.sync();
    this.entries = new Map(this.durable);
    for (const node of this.entries.values()) node.powerCut(random, survival);
  }
}

function apply(entries: Map<string, Inode>, change: FolderChange): void {
  for (const [name, node] of change) {
    if (node) entries.set(name, node);
    else entries.delete(name);
  }
}
