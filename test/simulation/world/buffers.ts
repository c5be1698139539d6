import { BufferPool } from '#runtime/buffer-pool';

/** Overwrites what was only lent, so that a view which was kept shows as damage. */
export function spoil(buffer: Buffer): void {
  buffer.fill(0xdd);
}

/** Lends even small buffers, as simulated batches are small. */
export class SpoilingPool extends BufferPool {
  constructor() {
    super(64);
  }

  override giveBack(buffer: Buffer): boolean {
    const wasLent = super.giveBack(buffer);
    if (wasLent) spoil(buffer);
    return wasLent;
  }
}
