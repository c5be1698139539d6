/** Finds rows by a whole number that they hold, in 4 to 12 bytes a row. Open addressing, with linear probing. */
export const NO_ROW = -1;

const MIN_SLOTS = 16;

export class RowIndex {
  /** A row's number plus one; 0 is free. */
  private slots = new Int32Array(MIN_SLOTS);
  private count = 0;

  constructor(private readonly keyOf: (row: number) => number) {}

  get sizeBytes(): number {
    return this.slots.byteLength;
  }

  get(key: number): number {
    return this.slots[this.slotOf(key)]! - 1;
  }

  /** The row that the key named before, if any, must still hold that key. */
  set(key: number, row: number): void {
    const slot = this.slotOf(key);
    if (this.slots[slot] === 0) this.count++;
    this.slots[slot] = row + 1;
    if (this.count * 3 > this.slots.length * 2) this.resize(this.slots.length * 2);
  }

  /** The key is in the index. */
  delete(key: number): void {
    const { slots } = this;
    const mask = slots.length - 1;
    let hole = this.slotOf(key);
    for (let slot = (hole + 1) & mask; slots[slot] !== 0; slot = (slot + 1) & mask) {
      const home = this.homeOf(this.keyOf(slots[slot]! - 1));
      if (((slot - home) & mask) < ((slot - hole) & mask)) continue;
      slots[hole] = slots[slot]!;
      hole = slot;
    }
    slots[hole] = 0;
    if (--this.count * 16 < slots.length && slots.length > 256 * MIN_SLOTS) this.resize(slots.length / 4);
  }

  private homeOf(key: number): number {
    const mixed = Math.imul((key | 0) ^ Math.imul((key / 2 ** 32) | 0, 0x85ebca6b), 0x9e3779b1);
    return mixed >>> (Math.clz32(this.slots.length) + 1);
  }

  private slotOf(key: number): number {
    const { slots } = this;
    let slot = this.homeOf(key);
    while (slots[slot] !== 0 && this.keyOf(slots[slot]! - 1) !== key) slot = (slot + 1) & (slots.length - 1);
    return slot;
  }

  private resize(length: number): void {
    const old = this.slots;
    this.slots = new Int32Array(length);
    for (const entry of old) if (entry !== 0) this.slots[this.slotOf(this.keyOf(entry - 1))] = entry;
  }
}
