/**
 * The index at or below which entries may have been deleted, so that their keys prove nothing.
 *
 * It is a chain of create-only steps that are never deleted. One object that is overwritten would not do: a paused
 * broker's write could lower it again. Checking it costs one read, of the step that does not exist yet.
 */
import type { ObjectStore } from '#objectstore/store';
import { numberKey } from './entry.ts';
import { decodeEnvelope, encodeEnvelope } from './envelope.ts';

export interface FloorStep {
  number: number;
  index: number;
}

export class Floor {
  private step: FloorStep = { number: 0, index: 0 };

  constructor(private readonly store: ObjectStore) {}

  /** The highest step seen so far. */
  get known(): FloorStep {
    return this.step;
  }

  learn(step: FloorStep): void {
    if (step.number > this.step.number) this.step = step;
  }

  async read(signal: AbortSignal): Promise<number> {
    for (;;) {
      const key = keyOf(this.step.number + 1);
      const bytes = await this.store.get(key, { signal });
      if (!bytes) return this.step.index;
      this.learn(decodeEnvelope<FloorStep>('floor', bytes, `${key} in ${this.store.location}`).header);
    }
  }

  async raise(index: number, signal: AbortSignal): Promise<void> {
    while ((await this.read(signal)) < index && this.step.index < index) {
      const step = { number: this.step.number + 1, index };
      await this.store.create(keyOf(step.number), encodeEnvelope('floor', step), { signal });
    }
  }
}

function keyOf(number: number): string {
  return `metadata/floor/${numberKey(number)}`;
}
