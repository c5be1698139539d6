import type { Metadata } from '#metadata/types';
import { yieldToLoop, type Clock } from '#runtime/clock';
import { retriable } from '#runtime/errors';
import { shardIdOf, startColumnOf } from './stream-ids.ts';
import type { OwnedStream } from './stream.ts';

const MAX_TRIMS_IN_ENTRY = 4096;

interface Round {
  offsets: Map<OwnedStream, number>;
  done: Promise<void>;
}

/** Raises start offsets in the metadata. Trims that are asked for while one entry is under way share the next. */
export class Trimmer {
  private gathering: Round | undefined;
  private previous: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly clock: Clock,
    private readonly metadata: Metadata,
    private readonly signal: AbortSignal,
  ) {}

  /** `offset` is committed. */
  async trim(stream: OwnedStream, offset: number): Promise<void> {
    if (!this.gathering || this.gathering.offsets.size >= MAX_TRIMS_IN_ENTRY) this.gathering = this.startRound();
    const { offsets, done } = this.gathering;
    offsets.set(stream, Math.max(offset, offsets.get(stream) ?? 0));
    await done;
    if (stream.startOffset < offset) throw retriable('NOT_LEADER_OR_FOLLOWER', 'the partition moved before the trim');
  }

  /** A stream shows a new start as soon as the replica does. It is durable only once this resolves. */
  whenSettled(): Promise<void> {
    return this.metadata.whenSettled(this.signal);
  }

  private startRound(): Round {
    const offsets = new Map<OwnedStream, number>();
    const done = this.previous.then(async () => {
      await yieldToLoop(this.clock);
      if (this.gathering?.offsets === offsets) this.gathering = undefined;
      await this.commit(offsets);
    });
    this.previous = done.catch(() => {});
    return { offsets, done };
  }

  private commit(offsets: ReadonlyMap<OwnedStream, number>): Promise<void> {
    return this.metadata.change(
      (draft, view) => {
        for (const [stream, offset] of offsets) {
          const row = view.shards.get(shardIdOf(stream.id));
          const column = startColumnOf(stream.id);
          if (!row || stream.owner.closure || row[column] >= offset) continue;
          draft.patch('shards', [row.id], { [column]: offset });
        }
      },
      { signal: this.signal },
    );
  }
}
