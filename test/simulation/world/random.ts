import type { Random } from '#runtime/random';

/** The least and the most, both included. */
export type Range = readonly [number, number];

/** A generator that gives one sequence for one seed: a counter through a 32-bit mixer, keyed twice. */
export class SeededRandom implements Random {
  private counter: number;
  private readonly key: number;

  constructor(seed: number, key = 0) {
    this.counter = mix(seed);
    this.key = mix(key ^ this.counter);
  }

  /** An independent generator, so that the draws of one part do not shift those of another. */
  fork(): SeededRandom {
    return new SeededRandom(this.word(), this.word());
  }

  fraction(): number {
    return this.word() / 2 ** 32;
  }

  bytes(count: number): Buffer {
    const bytes = Buffer.allocUnsafe(count);
    for (let at = 0, word = 0; at < count; at++, word >>>= 8) {
      if (at % 4 === 0) word = this.word();
      bytes[at] = word;
    }
    return bytes;
  }

  /** A whole number from `least` to `most`, both included. */
  integer(least: number, most: number): number {
    return least + Math.floor(this.fraction() * (most - least + 1));
  }

  /** Mostly near the low end, with a tail that reaches the high one, as latencies are. */
  latency([least, most]: Range): number {
    return least + (most - least) * this.fraction() ** 3;
  }

  chance(probability: number): boolean {
    return probability > 0 && this.fraction() < probability;
  }

  pick<T>(items: readonly T[]): T {
    return items[this.integer(0, items.length - 1)];
  }

  private word(): number {
    this.counter = (this.counter + 0x9e3779b9) | 0;
    return mix(mix(this.counter) ^ this.key);
  }
}

function mix(value: number): number {
  value = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  value = Math.imul(value ^ (value >>> 13), 0xc2b2ae35);
  return (value ^ (value >>> 16)) >>> 0;
}
