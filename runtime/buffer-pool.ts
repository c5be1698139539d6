import { KiB, MiB } from './sizes.ts';

/** Smaller buffers die young and cost little. */
const SMALLEST_BYTES = 16 * KiB;
const LARGEST_BYTES = 16 * MiB;
/** Above what a few busy clients have on loan at once, or buffers would be dropped and made again in every burst. */
const CAPACITY_BYTES = 80 * MiB;
/** Sizes rise by a quarter of a doubling, and a loan may come from up to one doubling above its own. */
const STEPS_IN_DOUBLING = 4;

/**
 * Large buffers that are used again. V8 marks its whole heap for every 64 MiB of buffers that outlive a few milliseconds,
 * which at full load costs more than all the rest of a broker's work.
 *
 * Giving back is optional, so the rule on any doubtful path is not to: the buffer is then garbage like any other.
 */
export class BufferPool {
  private spareBytes = 0;
  /** By step of size. */
  private readonly spares: ArrayBufferLike[][] = [];
  private readonly loans = new WeakSet<Buffer>();

  constructor(private readonly smallestBytes = SMALLEST_BYTES) {}

  /** Holds old bytes, as `Buffer.allocUnsafe` does. */
  take(sizeBytes: number): Buffer {
    if (sizeBytes < this.smallestBytes || sizeBytes > LARGEST_BYTES) return Buffer.allocUnsafe(sizeBytes);
    const step = Math.ceil(Math.log2(sizeBytes) * STEPS_IN_DOUBLING);
    const memory = this.takeSpare(step) ?? Buffer.allocUnsafeSlow(Math.ceil(2 ** (step / STEPS_IN_DOUBLING))).buffer;
    const loan = Buffer.from(memory, 0, sizeBytes);
    this.loans.add(loan);
    return loan;
  }

  /** Nobody may use `buffer`, or a view of it, afterwards. Returns false for anything but an open loan from `take`. */
  giveBack(buffer: Buffer): boolean {
    if (!this.loans.delete(buffer)) return false;
    const memory = buffer.buffer;
    (this.spares[Math.floor(Math.log2(memory.byteLength) * STEPS_IN_DOUBLING)] ??= []).push(memory);
    this.spareBytes += memory.byteLength;
    while (this.spareBytes > CAPACITY_BYTES) this.dropSpare();
    return true;
  }

  private takeSpare(fromStep: number): ArrayBufferLike | undefined {
    for (let step = fromStep; step <= fromStep + STEPS_IN_DOUBLING; step++) {
      const memory = this.spares[step]?.pop();
      if (!memory) continue;
      this.spareBytes -= memory.byteLength;
      return memory;
    }
    return undefined;
  }

  /** From the size whose spares hold the most. */
  private dropSpare(): void {
    const heldBy = (spares: ArrayBufferLike[]): number => spares.length * (spares[0]?.byteLength ?? 0);
    const fullest = this.spares.reduce((a, b) => (heldBy(b) > heldBy(a) ? b : a));
    this.spareBytes -= fullest.shift()!.byteLength;
  }
}
