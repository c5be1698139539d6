import { ColdReader } from '#broker/streams/cold-reader';
import type { ReadOptions } from '#broker/streams/types';
import { MiB } from '#runtime/sizes';
import { World } from '../simulation/world/world.ts';
import { type ModelStream, endOfBatches, sealInto } from './segments.ts';

/** A cold reader on a simulated bucket, and consumers for it. */
export function coldReading({ seed = 1, cacheBytes = 64 * MiB } = {}) {
  const world = new World(seed);
  const reader = new ColdReader({ runtime: world.runtime, store: world.store, cacheBytes });

  function read(stream: ModelStream, offset: number, options: Partial<ReadOptions> = {}): Promise<Buffer> {
    const at = stream.ranges.findIndex(({ endOffset }) => endOffset > offset);
    return reader.read(stream.ranges, at, offset, { maxBytes: MiB, oversized: 'whole', ...options });
  }

  /** Each `step` reads on, and fails unless it gets the stream's next bytes. */
  function consumer(stream: ModelStream, { offset = 0, maxBytes = MiB } = {}) {
    let next = stream.batches.findIndex(({ endOffset }) => endOffset > offset);
    return {
      isDone: () => offset >= stream.endOffset,
      async step(): Promise<number> {
        const bytes = await read(stream, offset, { maxBytes });
        for (let at = 0; at < bytes.length; next++) {
          const expected = stream.batches[next].bytes;
          if (!expected.equals(bytes.subarray(at, (at += expected.length))))
            throw new Error(`wrong bytes at ${offset}`);
        }
        offset = endOfBatches(bytes);
        return bytes.length;
      },
    };
  }

  async function replay(stream: ModelStream, options?: { offset?: number; maxBytes?: number }): Promise<void> {
    for (const reading = consumer(stream, options); !reading.isDone();) await reading.step();
  }

  return {
    world,
    reader,
    read,
    consumer,
    replay,
    seal: (...streams: ModelStream[]) => sealInto(world.bucket.objects, streams),
    metric: (name: string) => world.process.metrics.value(name),
  };
}
