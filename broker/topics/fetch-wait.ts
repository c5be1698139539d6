/** The waiting half of a fetch: until enough bytes are safe, something goes wrong, or the time is up. */
import type { Clock } from '#runtime/clock';
import type { Shard } from '../streams/types.ts';
import type { CommittedLog } from './committed-log.ts';

/** One partition of a fetch, on the shard that served it when the fetch looked. */
export interface Position {
  readonly shard: Shard;
  readonly offset: number;
  readonly maxBytes: number;
  /** Present if the fetch sees only what is committed. */
  readonly committed: CommittedLog | undefined;
}

/** The end of what the fetch may see. */
export function visibleEnd({ shard, committed }: Position): number {
  return committed ? committed.stableOffset : shard.log.safeOffset;
}

/** What a partition adds towards a fetch's minimum. */
export function readyBytes(position: Position): number {
  const { shard, offset, maxBytes } = position;
  const { log } = shard;
  const endOffset = visibleEnd(position);
  if (offset >= endOffset) return 0;
  const hiddenBytes = endOffset < log.safeOffset ? log.bytesAfter(endOffset) : 0;
  return Math.max(1, Math.min(log.bytesAfter(offset) - hiddenBytes, maxBytes));
}

export class FetchWaits {
  private readonly enders = new Set<() => void>();
  private stopped = false;

  constructor(private readonly clock: Clock) {}

  /** Never rejects: the caller looks at its partitions again. An append costs the same however many are watched. */
  until(
    positions: readonly Position[],
    goal: { minBytes: number; maxWaitMs: number; signal?: AbortSignal },
  ): Promise<void> {
    const { minBytes, maxWaitMs, signal } = goal;
    if (this.stopped || signal?.aborted) return Promise.resolve();
    return new Promise((resolve) => {
      const end = (): void => {
        if (!this.enders.delete(end)) return;
        timer.cancel();
        signal?.removeEventListener('abort', end);
        for (const unwatch of watches) unwatch();
        resolve();
      };
      let totalBytes = 0;
      const watches = positions.map((position) => {
        const { shard, offset } = position;
        let ownBytes = readyBytes(position);
        totalBytes += ownBytes;
        return shard.log.watch(() => {
          if (shard.signal.aborted || offset < shard.log.startOffset) return end();
          totalBytes -= ownBytes;
          totalBytes += ownBytes = readyBytes(position);
          if (totalBytes >= minBytes) end();
        });
      });
      const timer = this.clock.after(maxWaitMs, end);
      signal?.addEventListener('abort', end);
      this.enders.add(end);
    });
  }

  stop(): void {
    this.stopped = true;
    for (const end of this.enders) end();
  }
}
