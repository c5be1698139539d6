/**
 * The latest offset of each key, for compaction: a hash table of fixed size, in memory that threads share.
 *
 * It holds 128 bits of a salted SHA-256 of each key, so its size does not depend on the keys', and nobody can make two
 * keys collide. One thread uses it at a time.
 */
import { hash } from 'node:crypto';

const HEAD_BYTES = 8;
const DIGEST_WORDS = 4;
const SLOT_BYTES = 8 + 4 * DIGEST_WORDS;
const MOST_LOAD = 0.75;

const scratch = Buffer.allocUnsafeSlow(1024);

/** One character for each byte. A `Hash` object or a `Buffer` for each key would cost several times what hashing does. */
export function digestKey(salt: Uint8Array, key: Uint8Array): string {
  const sizeBytes = salt.length + key.length;
  if (sizeBytes > scratch.length) return hash('sha256', Buffer.concat([salt, key]), 'binary');
  scratch.set(salt);
  scratch.set(key, salt.length);
  return hash('sha256', new Uint8Array(scratch.buffer, 0, sizeBytes), 'binary');
}

function wordOf(digest: string, word: number): number {
  const at = 4 * word;
  const low = digest.charCodeAt(at) | (digest.charCodeAt(at + 1) << 8);
  return low | (digest.charCodeAt(at + 2) << 16) | (digest.charCodeAt(at + 3) << 24);
}

export class KeyMap {
  /** The number of keys that it still has room for. */
  private readonly room: Float64Array;
  /** Each is one above the offset, so that 0 is an empty slot. */
  private readonly offsets: Float64Array;
  private readonly digests: Int32Array;

  constructor(readonly memory: SharedArrayBuffer) {
    const slots = (memory.byteLength - HEAD_BYTES) / SLOT_BYTES;
    this.room = new Float64Array(memory, 0, 1);
    this.offsets = new Float64Array(memory, HEAD_BYTES, slots);
    this.digests = new Int32Array(memory, HEAD_BYTES + 8 * slots);
  }

  /** Takes 32 bytes for each key. */
  static withRoomFor(keyCount: number): KeyMap {
    const map = new KeyMap(new SharedArrayBuffer(HEAD_BYTES + SLOT_BYTES * (Math.ceil(keyCount / MOST_LOAD) + 1)));
    map.room[0] = keyCount;
    return map;
  }

  /** -1 for an unknown key. */
  latest(digest: string): number {
    return this.offsets[this.slotOf(digest)]! - 1;
  }

  /** Offsets may come in any order. False if the key is new and there is no room for it. */
  note(digest: string, offset: number): boolean {
    const slot = this.slotOf(digest);
    if (this.offsets[slot] === 0) {
      if (this.room[0] === 0) return false;
      this.room[0]!--;
      for (let word = 0; word < DIGEST_WORDS; word++) {
        this.digests[slot * DIGEST_WORDS + word] = wordOf(digest, word);
      }
    }
    this.offsets[slot] = Math.max(this.offsets[slot]!, offset + 1);
    return true;
  }

  /** The key's slot, or the empty one where it would go. */
  private slotOf(digest: string): number {
    const { offsets, digests } = this;
    for (let slot = (wordOf(digest, 0) >>> 0) % offsets.length; ; slot = (slot + 1) % offsets.length) {
      if (offsets[slot] === 0) return slot;
      let word = 0;
      while (word < DIGEST_WORDS && digests[slot * DIGEST_WORDS + word] === wordOf(digest, word)) word++;
      if (word === DIGEST_WORDS) return slot;
    }
  }
}
